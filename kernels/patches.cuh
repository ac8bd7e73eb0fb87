// What a tap of a window reads, split into a term of the output and a term of the tap. Each is worked out
// once, and then a read costs two additions and a test, with 64-bit offsets throughout.
#pragma once
#include "window.cuh"

// A tap, on some plane. `place` is packed by `Patches::pack`.
struct alignas(16) Tap {
    int64 offset;
    uint64 place;
};

// All that one output reads. `offset` is that of its first tap, even if this falls on the padding. `first`
// and `last` are the corners of the box of taps that miss the padding.
struct Patch {
    int64 offset;
    uint64 first, last;
};

struct Patches {
    Window window;
    // The size of the dilation on each axis.
    Divisor spacings[3];
    // The top bit of each field of `pack`.
    uint64 sign_bits;

    // Puts a number for each axis into a field with one bit more than the axis's taps need. When packed
    // numbers are subtracted, the lowest field that goes negative sets that bit. So three comparisons
    // take one subtraction. The fields fit, since they need at most 6 bits more than a weight's size.
    INLINE uint64 pack(int64 z, int64 y, int64 x) const {
        const uint32 height = window.height.kernel.shift + 1, width = window.width.kernel.shift + 1;
        return (((uint64(z) << height) + y) << width) + x;
    }

    INLINE Tap tap(const Point& at) const {
        return {window.input_index(at.plane, at.z * window.depth.dilation, at.y * window.height.dilation,
                                   at.x * window.width.dilation),
                pack(at.z, at.y, at.x)};
    }

    // `output.plane` is the first plane of the input that it reads.
    INLINE Patch patch(const Point& output) const {
        const Reach z(window.depth, spacings[0], output.z), y(window.height, spacings[1], output.y),
            x(window.width, spacings[2], output.x);
        return {window.input_index(output.plane, z.start, y.start, x.start), pack(z.first, y.first, x.first),
                pack(z.last, y.last, x.last)};
    }

    // The place of a tap that is in no patch, and a patch that holds no tap.
    INLINE uint64 no_tap() const { return 1ull << uint32(window.width.kernel.shift); }
    static INLINE Patch no_patch() { return {0, 0, ~0ull}; }

    INLINE bool holds(const Patch& patch, const Tap& tap) const {
        return (((tap.place - patch.first) | (patch.last - tap.place)) & sign_bits) == 0;
    }

  private:
    // On one axis: the input of an output's tap 0, and the taps that miss the padding. `last` is -1 only
    // if `first` is 0, which `no_tap` relies on.
    struct Reach {
        int64 start, first, last;

        INLINE Reach(const Axis& axis, const Divisor& spacing, int64 output) {
            start = axis.input_of(output, 0);
            // Taps that go backwards go forwards along the mirrored input.
            const int64 from = axis.dilation < 0 ? axis.input.value - 1 - start : start;
            const auto taps_before = [&](int64 bound) {
                return min(spacing.quotient(max(bound - from, 0ll) + spacing.value - 1), axis.kernel.value);
            };
            first = taps_before(0);
            last = taps_before(axis.input.value) - 1;
        }
    };
};
