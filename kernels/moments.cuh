// A mean and a variance from one pass over the data.
#pragma once
#include "packs.cuh"

// Of the elements that one thread has seen. It measures from the first, so a large mean costs no digits.
template <typename T>
struct RunningMoments {
    using Real = Accumulator<T>;
    // The mean is `origin + offset`. `squares` is the sum of squared distances from it.
    Real count = 0, origin = 0, offset = 0, squares = 0;

    // Welford's update, for several elements at once.
    INLINE void add(const Pack<T>& pack, const Values<T>& values) {
        if (count == 0) FOR_PACK(slot) if (pack.has(PACK<T> - 1 - slot)) origin = values[PACK<T> - 1 - slot];
        Real gaps = 0, squared_gaps = 0;
        FOR_PACK(slot) {
            const Real gap = pack.has(slot) ? values[slot] - origin - offset : 0;
            gaps += gap, squared_gaps += gap * gap;
        }
        count += pack.count();
        const Real shift = gaps / count;
        offset += shift;
        squares += squared_gaps - gaps * shift;
    }
};
