// What kernels/sorting.cu sorts.
#pragma once
#include "layers.cuh"

// No two keys of a line are equal, which makes the sort stable.
struct alignas(16) Key {
    uint64 rank;
    int64 index;

    INLINE bool operator<(const Key& other) const {
        return rank < other.rank || (rank == other.rank && index < other.index);
    }
};

constexpr uint64 TOP_BIT = 1ull << 63, LAST_RANK = ~0ull;

// As `rank_of` in src/ops/indexing/order: both zeros are equal, and NaN comes last.
INLINE uint64 ascending(double value) {
    const uint64 bits = __double_as_longlong(value);
    return is_nan(value) ? LAST_RANK : value < 0 ? ~bits : bits | TOP_BIT;
}

// The order of `keep_best` in src/ops/detection.
INLINE uint64 best_first(double score) { return ascending(-score); }
