// `bipartite_matching`.
#include "matching.cuh"

template <typename T>
struct Matrices {
    const T* scores;
    int64 height, width, is_ascend;
    double threshold;

    INLINE int64 columns(int64) const { return width; }

    INLINE uint64 rank(int64 image, int64 row, int64 column) const {
        const T sign = is_ascend ? -1 : 1, score = scores[(image * height + row) * width + column] * sign;
        return score > T(threshold) * sign ? best_first(score) : LAST_RANK;
    }
};
FOR_WIDE_FLOATS(MATCHING_KERNELS, Matrices)
