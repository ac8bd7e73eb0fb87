// A window that slides over three spatial axes, as in src/cpu/window.rs.
#pragma once
#include "teams.cuh"

// Tap `t` of output `o` reads input `o * stride + t * dilation - pad`, if there is one.
struct Axis {
    Divisor input, output, kernel, stride;
    int64 dilation, pad;

    INLINE int64 input_of(int64 position, int64 tap) const {
        return position * stride.value + tap * dilation - pad;
    }
    INLINE bool has_input(int64 position) const { return uint64(position) < uint64(input.value); }
    // The output whose `tap` reads this input, or -1.
    INLINE int64 output_of(int64 position, int64 tap) const {
        int64 found = position + pad - tap * dilation;
        return found >= 0 && stride.peel(found) == 0 && found < output.value ? found : -1;
    }
};

// A place in an array (planes, depth, height, width).
struct Point {
    int64 plane, z, y, x;
};

struct Window {
    Axis depth, height, width;
    // The sizes of a plane.
    Divisor inputs, outputs, taps;

    template <Divisor Axis::*extent>
    INLINE Point split(int64 index) const {
        Point point;
        point.x = (width.*extent).peel(index);
        point.y = (height.*extent).peel(index);
        point.z = (depth.*extent).peel(index);
        point.plane = index;
        return point;
    }
    INLINE Point input_at(int64 index) const { return split<&Axis::input>(index); }
    INLINE Point output_at(int64 index) const { return split<&Axis::output>(index); }
    INLINE Point tap_at(int64 index) const { return split<&Axis::kernel>(index); }

    INLINE int64 input_index(int64 plane, int64 z, int64 y, int64 x) const {
        return plane * inputs.value + (z * height.input.value + y) * width.input.value + x;
    }
    INLINE int64 output_index(int64 plane, int64 z, int64 y, int64 x) const {
        return plane * outputs.value + (z * height.output.value + y) * width.output.value + x;
    }

    // What a tap of an output reads from a plane of `image`. The padding is zero.
    template <typename T>
    INLINE Accumulator<T> read(const T* image, int64 plane, const Point& output, const Point& tap) const {
        const int64 z = depth.input_of(output.z, tap.z), y = height.input_of(output.y, tap.y);
        const int64 x = width.input_of(output.x, tap.x);
        const bool is_inside = depth.has_input(z) && height.has_input(y) && width.has_input(x);
        return is_inside ? Accumulator<T>(image[input_index(plane, z, y, x)]) : 0;
    }
};
