// The gradients that output layers start, and the cross-entropy.
#include "layers.cuh"

// Adds to `count` how many elements are above the threshold, or else differ from the ignored label.
struct CountValid {
    Elements values;
    int64 size;
    uint64* count;
    int64 has_threshold;
    double threshold;
    int64 ignored;

    INLINE void run() const {
        uint64 own = 0;
        FOR_EACH_ELEMENT(index, size) {
            own +=
                has_threshold ? values.get<double>(index) > threshold : values.get<int64>(index) != ignored;
        }
        own = block_sum(own);
        if (threadIdx.x == 0) atomicAdd(count, own);
    }
};
STRUCT_KERNEL(count_valid, CountValid)

// A factor, divided by what `CountValid` found unless that is null.
struct Scale {
    double factor;
    const uint64* count;

    INLINE double value() const { return count ? factor / max(*count, 1ull) : factor; }
};

struct Seed {
    Elements gradient;
    int64 size;
    Scale scale;

    INLINE void run() const {
        const double value = scale.value();
        FOR_EACH_ELEMENT(index, size) gradient.set(index, value);
    }
};
STRUCT_KERNEL(seed, Seed)

template <typename T>
struct SoftmaxGradient {
    using Real = Accumulator<T>;
    const T *probabilities, *labels;
    T* gradient;
    int64 size;
    Divisor classes, inner;
    int64 uses_ignored, ignored;
    // The probabilities that the label and each other class should have.
    double right, wrong;
    Scale scale;

    INLINE void run() const {
        const Real factor = scale.value();
        FOR_EACH_ELEMENT(index, size) {
            int64 sample = index;
            const int64 position = inner.peel(sample), own = classes.peel(sample);
            const int64 label = cast<int64>(labels[sample * inner.value + position]);
            const Real error = probabilities[index] - Real(label == own ? right : wrong);
            gradient[index] = T(uses_ignored && label == ignored ? 0 : error * factor);
        }
    }
};
FOR_FLOATS(TYPED_KERNEL, softmax_gradient, SoftmaxGradient)

// For one block. The host has checked the places.
template <typename Real>
struct CrossEntropy {
    const Real* probabilities;
    const int64* places;
    int64 count;
    double least;
    Real* loss;

    INLINE void run() const {
        Real sum = 0;
        FOR_EACH_ELEMENT(index, count) {
            const Real probability = probabilities[places[index]];
            sum -= log(probability < Real(least) ? Real(least) : probability);
        }
        sum = block_sum(sum);
        if (threadIdx.x == 0) *loss = sum;
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, cross_entropy, CrossEntropy)
