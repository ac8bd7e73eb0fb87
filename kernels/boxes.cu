// Arithmetic on lists of boxes, as in src/ops/detection/boxes.rs.
#include "geometry.cuh"

template <typename T>
struct Overlaps {
    const T *left, *right;
    T* overlaps;
    int64 count, is_centred;
    Divisor others;

    INLINE void run() const {
        FOR_EACH_ELEMENT(index, count) {
            const Box<T> own = four(left + 4 * others.quotient(index));
            const Box<T> other = four(right + 4 * others.remainder(index));
            overlaps[index] = overlap(is_centred ? cornered(own) : own, is_centred ? cornered(other) : other);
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
            Box<T> code = four(codes + 4 * index);
            FOR_FOUR(at) {
                const T scaled = product(code[at], T(factors[at]));
                code[at] = scaled > T(most[at]) ? T(most[at]) : scaled < lowest<T>() ? lowest<T>() : scaled;
            }
            const Box<T> anchor = four(anchors + 4 * anchor_count.remainder(index));
            const Box<T> box = cornered(decode(code, is_centred ? anchor : centered(anchor)));
            FOR_FOUR(at) corners[4 * index + at] = box[at];
        }
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, decode, Decode)

template <typename T>
struct Encode {
    const T *samples, *matches, *anchors, *boxes, *means, *deviations;
    T *targets, *masks;
    // It is lowered to the first positive anchor whose match is no box.
    uint64* first_bad;
    int64 count, choices;
    Divisor anchor_count;

    INLINE void run() const {
        FOR_EACH_ELEMENT(index, count) {
            const int64 match = cast<int64>(matches[index]);
            const bool is_positive = samples[index] > T(0.5);
            Box<T> code = {};
            if (is_positive && uint64(match) >= uint64(choices)) {
                atomicMin(first_bad, uint64(index));
            } else if (is_positive) {
                const T* box = boxes + 4 * (anchor_count.quotient(index) * choices + match);
                code = encode(centered(four(box)), centered(four(anchors + 4 * index)));
                FOR_FOUR(at) code[at] = (code[at] - means[at]) / deviations[at];
            }
            FOR_FOUR(at) targets[4 * index + at] = code[at], masks[4 * index + at] = is_positive;
        }
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, encode, Encode)
