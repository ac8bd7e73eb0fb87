// An affine map for each channel of (outer, channels, inner), a pack at a time.
#pragma once
#include "packs.cuh"

// From x and head to (x - center) * scale + shift + head * gain.
template <typename Real>
struct Affine {
    Real center, scale, shift, gain;
};

template <typename T>
struct Planes {
    // The head may be null.
    const T *data, *head;
    T* output;
    int64 size;
    Divisor channels, inner;

    template <typename AffineOf>
    INLINE void apply(AffineOf affine_of) const {
        FOR_EACH_ELEMENT(index, (size + PACK<T> - 1) / PACK<T>) {
            const auto pack = Pack<T>::in_line(0, 1, size, index * PACK<T>);
            Values<T> values = pack.load(data);
            const Values<T> heads = head ? pack.load(head) : Values<T>{};
            int64 plane = pack.start;
            int left = int(min(inner.value - inner.peel(plane), int64(PACK<T>)));
            int64 channel = channels.remainder(plane);
            auto map = affine_of(channel);
            FOR_PACK(slot) {
                if (slot > 0 && --left == 0) {
                    left = int(min(inner.value, int64(PACK<T>)));
                    channel = channel + 1 == channels.value ? 0 : channel + 1;
                    map = affine_of(channel);
                }
                values[slot] = (values[slot] - map.center) * map.scale + map.shift + heads[slot] * map.gain;
            }
            pack.store(output, values);
        }
    }
};
