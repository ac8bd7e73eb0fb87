// Lists of boxes whose lengths only the device knows, so that the host need not wait to learn them.
// src/ops/detection/ranking.rs makes and sorts them.
#pragma once
#include "keys.cuh"

// Spreads images over the rows of a grid, within which FOR_EACH_ELEMENT and FOR_EACH_BLOCK work; see `by_image`.
#define FOR_EACH_IMAGE(image, images) ROLLED for (int64 image = blockIdx.y; image < (images); image += gridDim.y)

INLINE uint32 lane() { return threadIdx.x % WARP; }

// A loop over this many elements keeps the lanes of each warp together.
INLINE int64 whole_warps(int64 count) { return (count + WARP - 1) & -WARP; }

// How many of the lanes in `lanes` come before this one.
INLINE int lanes_before(uint32 lanes) { return __popc(lanes & ((1u << lane()) - 1)); }

// Adds to a counter how many lanes vote yes, and gives each of those a number of its own. All lanes must call it.
INLINE int64 take_numbers(uint64* counter, bool wants_one) {
    const uint32 voters = __ballot_sync(WHOLE_WARP, wants_one);
    uint64 first = 0;
    if (lane() == 0 && voters != 0) first = atomicAdd(counter, uint64(__popc(voters)));
    return __shfl_sync(WHOLE_WARP, first, 0) + lanes_before(voters);
}

struct Ranking {
    // Each image has room for `length` keys.
    Key* keys;
    uint64* counts;
    int64 images, length;

    INLINE Key& at(int64 image, int64 place) const { return keys[image * length + place]; }

    // Lists the box with its score(), if it passes. All lanes must call it, for one image. The order of a list is
    // arbitrary until it is sorted.
    template <typename Score>
    INLINE void append(int64 image, int64 index, bool passes, Score score) const {
        const int64 place = take_numbers(counts + image, passes);
        if (passes) at(image, place) = {best_first(score()), index};
    }
};

// What suppression leaves of a sorted ranking, of which the first `room` boxes of each image take part.
struct Survivors {
    Ranking ranking;
    int64 room;
    // For each place in the ranking.
    uint32* is_dropped;
    // The places that are not dropped, in order, and their number in each image.
    int64 *places, *counts;

    INLINE int64 candidates(int64 image) const { return min(int64(ranking.counts[image]), room); }

    // Which of the image's boxes its nth survivor is.
    INLINE int64 source(int64 image, int64 nth) const { return ranking.at(image, places[image * room + nth]).index; }
};
