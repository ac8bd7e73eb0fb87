// The main loop of a tiled matrix product. It sees its operands only through functions, so an
// implicit-GEMM convolution can use it with operands that gather from an image.
#pragma once
#include "common.cuh"

constexpr int GEMM_THREADS = 256;

// The block's threads form a 16 by 16 square, and each keeps SPAN by SPAN sums in registers.
template <int SPAN_, int DEPTH_>
struct Tile {
    static constexpr int SPAN = SPAN_;
    static constexpr int SIDE = 16 * SPAN;
    // How much of the inner dimension is in shared memory at a time.
    static constexpr int DEPTH = DEPTH_;
    // How many elements of each operand a thread brings there.
    static constexpr int LOADS = SIDE * DEPTH / GEMM_THREADS;

    // A thread owns runs of 4 rows or columns, 64 apart, so that a warp reads adjacent vectors.
    static INLINE int position(int thread, int index) { return index / 4 * 64 + thread * 4 + index % 4; }
};
using SmallTile = Tile<4, 8>;
using LargeTile = Tile<8, 8>;

// A tile's slice of one operand, on its way from global memory through registers to shared memory.
// An Operand has:
//   int64 extent;                       its rows (left operand) or columns (right operand)
//   bool depth_is_contiguous;           which way adjacent threads should go to read adjacent addresses
//   operator()(int64 outer, int64 depth)  an element; it is only asked for those in range
template <typename Sum, typename Tile>
struct Slice {
    // The padding spreads a transposing store over the banks, and keeps rows aligned for vectors.
    using Shared = Sum[Tile::DEPTH][Tile::SIDE + 4];

    Sum held[Tile::LOADS];
    int outer, depth, outer_step, depth_step;

    INLINE explicit Slice(bool depth_is_contiguous) {
        outer = depth_is_contiguous ? threadIdx.x / Tile::DEPTH : threadIdx.x % Tile::SIDE;
        depth = depth_is_contiguous ? threadIdx.x % Tile::DEPTH : threadIdx.x / Tile::SIDE;
        outer_step = depth_is_contiguous ? GEMM_THREADS / Tile::DEPTH : 0;
        depth_step = depth_is_contiguous ? 0 : GEMM_THREADS / Tile::SIDE;
    }

    template <typename Operand>
    INLINE void fetch(const Operand& operand, int64 first_outer, int64 first_depth, int64 end_depth) {
#pragma unroll
        for (int load = 0; load < Tile::LOADS; ++load) {
            const int64 i = first_outer + (outer + load * outer_step);
            const int64 k = first_depth + (depth + load * depth_step);
            held[load] = i < operand.extent && k < end_depth ? Sum(operand(i, k)) : Sum(0);
        }
    }

    INLINE void publish(Shared& shared) const {
#pragma unroll
        for (int load = 0; load < Tile::LOADS; ++load) {
            shared[depth + load * depth_step][outer + load * outer_step] = held[load];
        }
    }

    static INLINE void read(const Sum* line, int thread, Sum (&values)[Tile::SPAN]) {
        constexpr int WIDTH = 16 / sizeof(Sum);
#pragma unroll
        for (int first = 0; first < Tile::SPAN; first += WIDTH) {
            const auto vector = *reinterpret_cast<const Vector<Sum>*>(line + Tile::position(thread, first));
#pragma unroll
            for (int i = 0; i < WIDTH; ++i) values[first + i] = vector.elements[i];
        }
    }
};

// Sums left(row, k) * right(column, k) over first_depth <= k < end_depth for the tile at (first_row,
// first_column), and calls store(row, column, sum) for each element of it that is in range.
// All GEMM_THREADS threads of the block must call it.
template <typename Sum, typename Tile, typename Left, typename Right, typename Store>
INLINE void multiply_tile(const Left& left, const Right& right, int64 first_row, int64 first_column,
                          int64 first_depth, int64 end_depth, Store store) {
    using Part = Slice<Sum, Tile>;
    // With two buffers, one barrier a step is enough.
    __shared__ __align__(16) typename Part::Shared left_shared[2], right_shared[2];
    const int thread_row = threadIdx.x / 16, thread_column = threadIdx.x % 16;
    Part left_part(left.depth_is_contiguous), right_part(right.depth_is_contiguous);
    Sum sums[Tile::SPAN][Tile::SPAN] = {};

    left_part.fetch(left, first_row, first_depth, end_depth);
    right_part.fetch(right, first_column, first_depth, end_depth);
    int buffer = 0;
#pragma unroll 1
    for (int64 depth = first_depth; depth < end_depth; depth += Tile::DEPTH, buffer ^= 1) {
        left_part.publish(left_shared[buffer]);
        right_part.publish(right_shared[buffer]);
        __syncthreads();
        // The next slice's loads are in flight while this one is multiplied.
        left_part.fetch(left, first_row, depth + Tile::DEPTH, end_depth);
        right_part.fetch(right, first_column, depth + Tile::DEPTH, end_depth);
#pragma unroll
        for (int k = 0; k < Tile::DEPTH; ++k) {
            Sum a[Tile::SPAN], b[Tile::SPAN];
            Part::read(left_shared[buffer][k], thread_row, a);
            Part::read(right_shared[buffer][k], thread_column, b);
#pragma unroll
            for (int i = 0; i < Tile::SPAN; ++i) {
#pragma unroll
                for (int j = 0; j < Tile::SPAN; ++j) sums[i][j] += a[i] * b[j];
            }
        }
    }
    // The block's next tile starts by writing a buffer that a slower warp may still be reading.
    __syncthreads();

#pragma unroll
    for (int i = 0; i < Tile::SPAN; ++i) {
#pragma unroll
        for (int j = 0; j < Tile::SPAN; ++j) {
            const int64 row = first_row + Tile::position(thread_row, i);
            const int64 column = first_column + Tile::position(thread_column, j);
            if (row < left.extent && column < right.extent) store(row, column, sums[i][j]);
        }
    }
}
