// Random values. Each takes the words of the stream that it takes on the CPU.
#include "generator.cuh"

// Box and Muller's pair of normal values. The two lowest bits of `angle` choose its quadrant.
INLINE void normal_pair(uint32 length, uint32 angle, double& first, double& second) {
    const float radius = sqrtf(-2 * logf(1 - unit(length))) * (angle & 2 ? -1 : 1);
    float sine, cosine;
    sincospif((unit(angle) - 0.5f) * 0.5f, &sine, &cosine);
    first = radius * (angle & 1 ? -sine : cosine);
    second = radius * (angle & 1 ? cosine : sine);
}

INLINE void normal_pair(uint64 length, uint64 angle, double& first, double& second) {
    const double radius = sqrt(-2 * log(1 - unit(length)));
    sincospi(2 * unit(angle), &second, &first);
    first *= radius;
    second *= radius;
}

// The greatest value of `dtype` under `bound`, so that rounding can't reach the bound.
INLINE double just_below(double bound, DType dtype) {
    if (dtype == FLOAT64) return nextafter(bound, -infinity<double>());
    if (dtype == FLOAT32) return nextafterf(float(bound), -infinity<float>());
    float16 rounded(bound);
    rounded.bits = rounded > 0 ? rounded.bits - 1 : (rounded.bits | 0x8000) + 1;
    return float(rounded);
}

// Four values from `start`: uniform from 0 to 1, or normal with a deviation of 1.
template <typename T>
INLINE Quad<double> standard(Stream stream, bool is_normal, int64 start) {
    const auto words = [&] {
        if constexpr (IS_SAME<T, float64>) return stream.double_words(start);
        else return stream.block(start / QUAD);
    }();
    Quad<double> values;
    if (is_normal) {
        normal_pair(words[0], words[1], values[0], values[1]);
        normal_pair(words[2], words[3], values[2], values[3]);
    } else {
        FOR_QUAD(at) values[at] = unit(words[at]);
    }
    return values;
}

// Shifts and scales a standard value, given a mean and a deviation, or the bounds of an interval.
struct Law {
    double offset, scale, most;

    INLINE Law(bool is_normal, double first, double second, DType dtype)
        : offset(first),
          scale(is_normal ? second : second - first),
          most(!is_normal && first < second ? fmax(just_below(second, dtype), first) : infinity<double>()) {}

    INLINE double operator()(double standard) const {
        const double value = offset + scale * standard;
        return value > most ? most : value;
    }
};

template <typename T>
INLINE void draw(Stream stream, int is_normal, double first, double second, Elements output, int64 size) {
    const Law law(is_normal, first, second, output.dtype);
    FOR_EACH_QUAD(start, count, size) {
        Quad<double> values = standard<T>(stream, is_normal, start);
        FOR_QUAD(at) values[at] = law(values[at]);
        output.store<true>(start, count, values);
    }
}

// Each `group` of results has its own parameters.
template <typename T>
INLINE void sample(Stream stream, int is_normal, Elements first, Elements second, int64 group, Elements output,
                   int64 size) {
    FOR_EACH_ELEMENT(at, size) {
        const Law law(is_normal, first.get<double>(at / group), second.get<double>(at / group), output.dtype);
        const Quad<double> values = standard<T>(stream, is_normal, at / QUAD * QUAD);
        output.set(at, law(at & 2 ? (at & 1 ? values[3] : values[2]) : (at & 1 ? values[1] : values[0])));
    }
}

#define DEFINE(T) \
    KERNEL draw_##T(Stream stream, int is_normal, double first, double second, Elements output, int64 size) { \
        draw<T>(stream, is_normal, first, second, output, size); \
    } \
    KERNEL sample_##T(Stream stream, int is_normal, Elements first, Elements second, int64 group, \
                      Elements output, int64 size) { \
        sample<T>(stream, is_normal, first, second, group, output, size); \
    }
FOR_REALS(DEFINE)

KERNEL draw_integers(Stream stream, int64 low, uint64 span, Elements output, int64 size) {
    FOR_EACH_QUAD(start, count, size) {
        const Quad<uint64> words = stream.double_words(start);
        Quad<int64> values;
        FOR_QUAD(at) values[at] = uint64(low) + __umul64hi(words[at], span);
        output.store(start, count, values);
    }
}

KERNEL draw_mask(Stream stream, uint32 threshold, Elements mask, int64 size) {
    mask.dtype = UINT8;
    FOR_EACH_QUAD(start, count, size) {
        const Quad<uint32> words = stream.block(start / QUAD);
        Quad<uint8> kept;
        FOR_QUAD(at) kept[at] = words[at] > threshold;
        mask.store(start, count, kept);
    }
}
