// The twin of src/ops/detection/geometry.rs. It rounds as that does, so that an overlap at a threshold falls on the
// same side of it on every device.
#pragma once
#include "layers.cuh"

#define FOR_FOUR(at) _Pragma("unroll") for (int at = 0; at < 4; ++at)

// A product that no compiler fuses with an addition.
INLINE float product(float a, float b) { return __fmul_rn(a, b); }
INLINE double product(double a, double b) { return __dmul_rn(a, b); }

// Left, top, right and bottom, or the centre, the width and the height.
template <typename T>
using Box = Quad<T>;

template <typename T>
INLINE Box<T> four(const T* values) {
    return {{values[0], values[1], values[2], values[3]}};
}

template <typename T>
INLINE Box<T> centered(Box<T> box) {
    return {{product(box[0] + box[2], T(0.5)), product(box[1] + box[3], T(0.5)), box[2] - box[0], box[3] - box[1]}};
}

template <typename T>
INLINE Box<T> cornered(Box<T> box) {
    const T across = product(box[2], T(0.5)), down = product(box[3], T(0.5));
    return {{box[0] - across, box[1] - down, box[0] + across, box[1] + down}};
}

// For a box that includes its last row and column of pixels.
template <typename T>
INLINE Box<T> spanned(Box<T> box) {
    return {{box[0], box[1], box[2] + 1, box[3] + 1}};
}

template <typename T>
INLINE T overlap(Box<T> a, Box<T> b) {
    const auto shared = [&](int axis) {
        return (a[axis + 2] < b[axis + 2] ? a[axis + 2] : b[axis + 2]) - (a[axis] > b[axis] ? a[axis] : b[axis]);
    };
    const auto area = [](Box<T> box) { return product(box[2] - box[0], box[3] - box[1]); };
    const T width = shared(0), height = shared(1), both = product(width, height);
    return width > 0 && height > 0 ? both / (area(a) + area(b) - both) : 0;
}

template <typename T>
INLINE Box<T> encode(Box<T> target, Box<T> anchor) {
    Box<T> code;
    FOR_FOUR(at) {
        code[at] = at < 2 ? (target[at] - anchor[at]) / anchor[at + 2] : T(log(double(target[at] / anchor[at])));
    }
    return code;
}

template <typename T>
INLINE Box<T> decode(Box<T> code, Box<T> anchor) {
    Box<T> box;
    FOR_FOUR(at) {
        box[at] = at < 2 ? product(code[at], anchor[at + 2]) + anchor[at]
                         : product(T(exp(double(code[at]))), anchor[at]);
    }
    return box;
}

template <typename T>
INLINE T confined(T value, T most) {
    value = value > most ? most : value;
    return value < 0 ? 0 : value;
}
