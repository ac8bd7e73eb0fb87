// Batched matrix products, for machines without cuBLAS. src/cuda/gemm.rs launches them.
#include "gemm.cuh"

// Strides count elements.
template <typename T>
struct Strided {
    T* data;
    int64 batch_stride, row_stride, column_stride;

    INLINE T* at(int64 batch, int64 row, int64 column) const {
        return data + batch * batch_stride + row * row_stride + column * column_stride;
    }
};

// An operand of `TileSums` whose elements are evenly spaced.
template <typename T, typename Tile>
struct Dense {
    Loads<Tile> loads;
    // This thread's first element of the next slice.
    Cursor<T> next;
    int64 depth_stride, load_stride;
    // How much is in range from its first element of the chunk on.
    int outers, depths;

    INLINE Dense(const T* corner, int count, int64 outer_stride, int64 depth_stride)
        : loads(depth_stride == 1), next(corner + loads.outer * outer_stride + loads.depth * depth_stride),
          depth_stride(depth_stride),
          load_stride(loads.outer_step * outer_stride + loads.depth_step * depth_stride),
          outers(count - loads.outer) {}

    INLINE void prepare(int64 first, int64 end) { depths = at_most(end - first, CHUNK) - loads.depth; }

    INLINE void load(int slice, T (&values)[Tile::LOADS]) {
        Cursor<T> element = next;
#pragma unroll
        for (int i = 0; i < Tile::LOADS; ++i, element += load_stride) {
            const bool has_outer = i * loads.outer_step < outers;
            values[i] = element.load_if(has_outer & (slice + i * loads.depth_step < depths));
        }
        next += Tile::DEPTH * depth_stride;
    }
};

template <typename T>
struct Gemm {
    using Sum = Accumulator<T>;
    Strided<const T> a, b;
    Strided<T> c;
    double alpha, beta;

    template <typename Tile>
    INLINE Dense<T, Tile> left(int64 batch, int64 row, int count, int64 depth) const {
        return {a.at(batch, row, depth), count, a.row_stride, a.column_stride};
    }

    template <typename Tile>
    INLINE Dense<T, Tile> right(int64 batch, int64 column, int count, int64 depth) const {
        return {b.at(batch, depth, column), count, b.column_stride, b.row_stride};
    }

    INLINE auto column(int64 batch, int64 column) const {
        return [top = c.at(batch, 0, column), stride = c.row_stride, alpha = Sum(alpha),
                beta = Sum(beta)](int64 row, Sum sum) {
            T& element = top[row * stride];
            // With a beta of zero the result may hold anything, NaN included.
            element = T(beta == 0 ? alpha * sum : alpha * sum + beta * Sum(element));
        };
    }
};
PRODUCT_KERNELS(gemm, Gemm)

// A product with one row or one column would leave a tile nearly empty, and uses each element of its matrix
// once. So each result is a channel of `parts`, which runs along the inner dimension.
template <typename T>
struct Gemv {
    Gemm<T> product;
    Results results;
    Channels parts;

    INLINE void run() const {
        using Sum = Accumulator<T>;
        // How many loads of each operand a thread has in flight.
        constexpr int LOADS = 8;
        FOR_EACH_BLOCK(block, parts.teams.blocks) {
            const Part part(parts, block);
            const auto at = results.at(part.channel);
            const int64 first = part.first + part.member;
            Cursor<T> a(product.a.at(at.batch, at.row, first)), b(product.b.at(at.batch, first, at.column));
            const int64 a_step = product.a.column_stride * part.size;
            const int64 b_step = product.b.row_stride * part.size;
            Sum sum = 0;
            ROLLED for (int64 left = part.end - first; left > 0; left -= LOADS * part.size) {
                const int count = at_most(left, LOADS * BLOCK_THREADS);
                T lefts[LOADS], rights[LOADS];
#pragma unroll
                for (int i = 0; i < LOADS; ++i, a += a_step, b += b_step) {
                    lefts[i] = a.load_if(i * part.size < count);
                    rights[i] = b.load_if(i * part.size < count);
                }
#pragma unroll
                for (int i = 0; i < LOADS; ++i) sum += Sum(lefts[i]) * Sum(rights[i]);
            }
            sum = part.sum(sum);
            if (!part.leads()) continue;
            if (results.partial_sums) static_cast<Sum*>(results.partial_sums)[part.index] = sum;
            else product.column(at.batch, at.column)(at.row, sum);
        }
    }
};
FOR_FLOATS(TYPED_KERNEL, gemv, Gemv)
