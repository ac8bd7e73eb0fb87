// A merge sort of each line of (outer, length, inner). A thread finds the place of one key by itself, so no
// kernel needs a barrier. Only the first `wanted` keys of each run are kept up.
#include "keys.cuh"
#include "words.cuh"

// Writes the keys as (outer, inner, length).
struct Rank {
    Elements data;
    Key* keys;
    int64 size;
    uint64 flip;
    Divisor length, inner;

    INLINE void run() const {
        FOR_EACH_ELEMENT(at, size) {
            int64 outer = at;
            const int64 within = inner.peel(outer), index = length.peel(outer);
            const uint64 rank = data.dtype == INT64 ? data.get<int64>(at) ^ TOP_BIT : ascending(data.get<double>(at));
            keys[(outer * inner.value + within) * length.value + index] = {rank ^ flip, index};
        }
    }
};
STRUCT_KERNEL(rank, Rank)

// Makes sorted runs of `run_length`, a power of two. If it MERGES, their halves are sorted already.
template <bool MERGES>
struct Runs {
    const Key* source;
    Key* target;
    // How many keys each line has, or null if all are full.
    const int64* counts;
    int64 size, run_length, wanted;
    Divisor length;

    INLINE void run() const {
        FOR_EACH_ELEMENT(at, size) {
            const int64 own = length.remainder(at), line = at - own, start = own & -run_length;
            const int64 half = run_length / 2, other = (own & -half) ^ half;
            int64 place = MERGES ? own & (half - 1) : 0;
            if (place >= wanted) continue;
            const int64 count = counts ? counts[length.quotient(at)] : length.value;
            if (own >= count) continue;
            const Key key = source[at];
            if (MERGES) {
                int64 before = 0;
                for (int64 end = min(min(half, wanted), count - other); before < end;) {
                    const int64 middle = (before + end) / 2;
                    if (source[line + other + middle] < key) before = middle + 1;
                    else end = middle;
                }
                place += before;
            } else {
                const int64 end = min(start + run_length, count);
                ROLLED for (int64 rival = start; rival < end; ++rival) place += source[line + rival] < key;
            }
            if (place < wanted) target[line + start + place] = key;
        }
    }
};
STRUCT_KERNEL(sort_runs, Runs<false>)
STRUCT_KERNEL(merge_runs, Runs<true>)

// Writes the results (outer, count, inner), and marks them in a mask of zeros. Any of the three may be absent.
struct Report {
    const Key* keys;
    const void* data;
    void *values, *mask;
    Elements indices;
    uint64 one;
    int64 word_size, size, length;
    Divisor count, inner;

    INLINE void run() const {
        FOR_EACH_ELEMENT(at, size) {
            int64 outer = at;
            const int64 within = inner.peel(outer), place = count.peel(outer);
            const int64 index = keys[(outer * inner.value + within) * length + place].index;
            const int64 position = (outer * length + index) * inner.value + within;
            if (values) move_word(data, position, values, at, word_size);
            if (mask) store_word(mask, position, word_size, one);
            if (indices.exists()) indices.set(at, index);
        }
    }
};
STRUCT_KERNEL(report, Report)

struct Locate {
    Elements indices;
    int64* positions;
    int64 size, length;
    Divisor count, inner;

    INLINE void run() const {
        FOR_EACH_ELEMENT(at, size) {
            const int64 outer = count.quotient(inner.quotient(at));
            positions[at] = (outer * length + indices.get<int64>(at)) * inner.value + inner.remainder(at);
        }
    }
};
STRUCT_KERNEL(locate, Locate)
