// Batched matrix products, for machines without cuBLAS. src/cuda/gemm.rs launches them.
#include "gemm.cuh"

// Strides count elements.
template <typename T>
struct Strided {
    T* data;
    int64 batch_stride, row_stride, column_stride;
};

template <typename T>
struct Dense {
    const T* data;
    int64 extent, outer_stride, depth_stride;
    bool depth_is_contiguous;

    INLINE Dense(const T* data, int64 extent, int64 outer_stride, int64 depth_stride)
        : data(data), extent(extent), outer_stride(outer_stride), depth_stride(depth_stride),
          depth_is_contiguous(depth_stride == 1) {}
    INLINE T operator()(int64 outer, int64 depth) const {
        return data[outer * outer_stride + depth * depth_stride];
    }
};

template <typename T, typename Tile>
INLINE void gemm(Strided<const T> a, Strided<const T> b, Strided<T> c, int64 batches, int64 m, int64 n,
                 int64 k, Accumulator<T> alpha, Accumulator<T> beta) {
    using Sum = Accumulator<T>;
    const int64 down = (m + Tile::SIDE - 1) / Tile::SIDE, across = (n + Tile::SIDE - 1) / Tile::SIDE;
    FOR_EACH_BLOCK(tile, batches * down * across) {
        const int64 batch = tile / across / down;
        const Dense<T> left(a.data + batch * a.batch_stride, m, a.row_stride, a.column_stride);
        const Dense<T> right(b.data + batch * b.batch_stride, n, b.column_stride, b.row_stride);
        T* result = c.data + batch * c.batch_stride;
        const auto store = [=](int64 row, int64 column, Sum sum) {
            T& element = result[row * c.row_stride + column * c.column_stride];
            // With a beta of zero the result may hold anything, NaN included.
            element = T(beta == 0 ? alpha * sum : alpha * sum + beta * Sum(element));
        };
        const int64 row = tile / across % down * Tile::SIDE, column = tile % across * Tile::SIDE;
        multiply_tile<Sum, Tile>(left, right, row, column, 0, k, store);
    }
}

#define GEMM(suffix, T, name, Tile) \
    KERNEL __launch_bounds__(GEMM_THREADS) \
        name##_##suffix(Strided<const T> a, Strided<const T> b, Strided<T> c, int64 batches, int64 m, \
                        int64 n, int64 k, double alpha, double beta) { \
        gemm<T, Tile>(a, b, c, batches, m, n, k, alpha, beta); \
    }

FOR_FLOATS(GEMM, gemm_small, SmallTile)
// A large tile of float64 sums would take half of a thread's registers.
GEMM(float16, float16, gemm_large, LargeTile)
GEMM(float32, float32, gemm_large, LargeTile)
