// An affine map for each channel of (outer, channels, inner), four elements at a time.
#pragma once
#include "layers.cuh"

// From x and head to (x - center) * scale + shift + head * gain.
template <typename Real>
struct Affine {
    Real center, scale, shift, gain;
};

struct Planes {
    // There need not be a head.
    Elements data, head, output;
    int64 size;
    Divisor channels, inner;

    template <typename Real, typename AffineOf>
    INLINE void apply(AffineOf affine_of) const {
        FOR_EACH_QUAD(start, count, size) {
            Quad<Real> values = data.load<Real, true>(start, count);
            const Quad<Real> heads = head.exists() ? head.load<Real, true>(start, count) : repeated<Real>(0);
            int64 plane = start;
            int64 left = inner.value - inner.peel(plane);
            Affine<Real> map = affine_of(channels.remainder(plane));
            FOR_QUAD(at) {
                if (at > 0 && --left == 0) {
                    left = inner.value;
                    map = affine_of(channels.remainder(++plane));
                }
                values[at] = (values[at] - map.center) * map.scale + map.shift + heads[at] * map.gain;
            }
            output.store<true>(start, count, values);
        }
    }
};
