// Arithmetic on boxes, as in src/ops/detection/geometry.rs.
#include "layers.cuh"

// A box along one axis.
template <typename T>
struct Side {
    T start, end, centre, size;

    INLINE Side(const T* box, int axis, bool is_centred) {
        const T first = box[axis], second = box[axis + 2];
        start = is_centred ? first - second / 2 : first, end = is_centred ? first + second / 2 : second;
        centre = is_centred ? first : (first + second) / 2, size = is_centred ? second : second - first;
    }
};

template <typename T>
struct Overlaps {
    const T *left, *right;
    T* overlaps;
    int64 count, is_centred;
    Divisor others;

    INLINE void run() const {
        FOR_EACH_ELEMENT(index, count) {
            T shared = 1, own_area = 1, other_area = 1;
            for (int axis = 0; axis < 2; ++axis) {
                const Side<T> own(left + 4 * others.quotient(index), axis, is_centred);
                const Side<T> other(right + 4 * others.remainder(index), axis, is_centred);
                shared *= fmax(fmin(own.end, other.end) - fmax(own.start, other.start), T(0));
                own_area *= own.size, other_area *= other.size;
            }
            overlaps[index] = shared > 0 ? shared / (own_area + other_area - shared) : 0;
        }
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, overlaps, Overlaps)

template <typename T>
struct Decode {
    const T *codes, *anchors;
    T* corners;
    int64 count, is_centred;
    Divisor anchor_count;
    double factors[4], most[4];

    INLINE void run() const {
        FOR_EACH_ELEMENT(index, count) {
            for (int axis = 0; axis < 2; ++axis) {
                const Side<T> anchor(anchors + 4 * anchor_count.remainder(index), axis, is_centred);
                const T centre = codes[4 * index + axis] * T(factors[axis]) * anchor.size + anchor.centre;
                const T growth = codes[4 * index + axis + 2] * T(factors[axis + 2]), limit = T(most[axis + 2]);
                const T half = exp(growth > limit ? limit : growth) * anchor.size / 2;
                corners[4 * index + axis] = centre - half;
                corners[4 * index + axis + 2] = centre + half;
            }
        }
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, decode, Decode)
