// Philox4x32-10, word for word as src/ops/random/generator.rs computes it.
#pragma once
#include "elements.cuh"

struct Stream {
    uint64 key, number;

    // The four words from `4 * index`.
    INLINE Quad<uint32> block(uint64 index) const {
        Quad<uint32> words = {{uint32(index), uint32(index >> 32), uint32(number), uint32(number >> 32)}};
        uint32 low = uint32(key), high = uint32(key >> 32);
#pragma unroll
        for (int round = 0; round < 10; ++round) {
            const uint64 first = uint64(words[0]) * 0xD2511F53u, second = uint64(words[2]) * 0xCD9E8D57u;
            words = {{uint32(second >> 32) ^ words[1] ^ low, uint32(second),
                      uint32(first >> 32) ^ words[3] ^ high, uint32(first)}};
            low += 0x9E3779B9u;
            high += 0xBB67AE85u;
        }
        return words;
    }

    // The four double words from `start`, which is a multiple of 4.
    INLINE Quad<uint64> double_words(int64 start) const {
        const Quad<uint32> a = block(start / 2), b = block(start / 2 + 1);
        return {{a[0] | uint64(a[1]) << 32, a[2] | uint64(a[3]) << 32,
                 b[0] | uint64(b[1]) << 32, b[2] | uint64(b[3]) << 32}};
    }
};

// From 0 up to but excluding 1.
INLINE float unit(uint32 word) { return float(word >> 8) * 0x1p-24f; }
INLINE double unit(uint64 word) { return double(word >> 11) * 0x1p-53; }
