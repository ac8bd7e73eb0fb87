// A tiled matrix product. It sees its operands and its result only through functions, so an
// implicit-GEMM convolution can use it too. src/cuda/tiling.rs picks the tiles and launches it.
#pragma once
#include "cursor.cuh"
#include "teams.cuh"

// The block's threads form a 16 by 16 square, and each keeps SPAN by SPAN sums in registers.
template <int SPAN_, int DEPTH_>
struct Tile {
    static constexpr int SPAN = SPAN_;
    static constexpr int SIDE = 16 * SPAN;
    // How much of the inner dimension is in shared memory at a time: a slice.
    static constexpr int DEPTH = DEPTH_;
    // How many elements of each operand's slice a thread brings there.
    static constexpr int LOADS = SIDE * DEPTH / BLOCK_THREADS;

    // A thread owns runs of 4 rows or columns, 64 apart, so that a warp reads adjacent vectors.
    static INLINE int position(int thread, int index) { return index / 4 * 64 + thread * 4 + index % 4; }
};
using SmallTile = Tile<4, 16>;
using LargeTile = Tile<8, 8>;

// Operands are told of this much of the inner dimension at a time, one position for each thread, so
// that they can do their index arithmetic outside the main loop.
constexpr int CHUNK = BLOCK_THREADS;

// The elements of a slice that a thread loads. Load `i` is at `outer + i * outer_step` among the rows of
// the left operand or the columns of the right, and at `depth + i * depth_step` in the inner dimension.
template <typename Tile>
struct Loads {
    int outer, depth, outer_step, depth_step;

    // Adjacent threads go the way in which addresses are adjacent.
    INLINE explicit Loads(bool depth_is_contiguous) {
        outer = depth_is_contiguous ? threadIdx.x / Tile::DEPTH : threadIdx.x % Tile::SIDE;
        depth = depth_is_contiguous ? threadIdx.x % Tile::DEPTH : threadIdx.x / Tile::SIDE;
        outer_step = depth_is_contiguous ? BLOCK_THREADS / Tile::DEPTH : 0;
        depth_step = depth_is_contiguous ? 0 : BLOCK_THREADS / Tile::SIDE;
    }
};

// `count`, or `most` if that is less.
INLINE int at_most(int64 count, int most) { return int(min(count, int64(most))); }

// The sums of one tile. An Operand has:
//   Loads<Tile> loads;
//   void prepare(int64 first, int64 end)  starts the chunk at `first`; a barrier follows
//   void load(int slice, T values[])      its loads of the chunk's next slice, which starts that far into it
// A load must give zero from `end` on. Past the last row or column, it may give any value.
template <typename T, typename Tile>
struct TileSums {
    using Sum = Accumulator<T>;
    // The padding spreads a transposing store over the banks, and keeps rows aligned for vectors.
    using Row = Sum[Tile::SIDE + 4];
    static constexpr int WIDTH = 16 / sizeof(Sum);

    Sum sums[Tile::SPAN][Tile::SPAN] = {};

    // Each operand has room for two slices, so that one barrier a slice is enough.
    static INLINE Row* shared(int operand) {
        __shared__ __align__(16) Row rows[2][2 * Tile::DEPTH];
        return rows[operand];
    }

    // Adds left(row, k) * right(column, k) for first <= k < end. The whole block must call it.
    template <typename Left, typename Right>
    INLINE void add(Left left, Right right, int64 first, int64 end) {
        // Each pass loads one slice while it multiplies the one before, so there is a pass more than slices.
        ROLLED for (int64 chunk = first; chunk < end + Tile::DEPTH; chunk += CHUNK) {
            left.prepare(chunk, end);
            right.prepare(chunk, end);
            __syncthreads();
            const int length = at_most(end + Tile::DEPTH - chunk, CHUNK);
            // Nothing has been loaded before the very first pass.
            const int first_slice = chunk == first ? 0 : -1;
            ROLLED for (int slice = 0; slice < length; slice += Tile::DEPTH) {
                T lefts[Tile::LOADS], rights[Tile::LOADS];
                left.load(slice, lefts);
                right.load(slice, rights);
                // A chunk has an even number of slices, so the buffers alternate across chunks too.
                const int buffer = slice & Tile::DEPTH, other = buffer ^ Tile::DEPTH;
                if (slice != first_slice) multiply(shared(0) + other, shared(1) + other);
                publish(lefts, left.loads, shared(0) + buffer);
                publish(rights, right.loads, shared(1) + buffer);
                __syncthreads();
            }
        }
    }

    // The column of the tile that this thread stores.
    static INLINE int own_column() { return threadIdx.x % Tile::SIDE; }

    // Calls store(row in the tile, sum) for this thread's share of `own_column`, in the first `rows`
    // rows. The sums pass through shared memory, 16 rows at a time, so that a warp stores adjacent columns.
    // The whole block must call it. Passes alternate between two buffers, so each needs one barrier.
    template <typename Store>
    INLINE void for_each(int rows, Store store) const {
        constexpr int ROW_STEP = BLOCK_THREADS / Tile::SIDE;
        ROLLED for (int pass = 0; pass < Tile::SPAN; ++pass) {
            Row* staged = shared(pass % 2);
#pragma unroll
            for (int i = 0; i < Tile::SPAN; ++i) {
                if (i == pass) write(sums[i], staged[threadIdx.x / 16], threadIdx.x % 16);
            }
            __syncthreads();
#pragma unroll
            for (int step = 0; step < 16; step += ROW_STEP) {
                const int owner = step + threadIdx.x / Tile::SIDE, row = Tile::position(owner, pass);
                if (row < rows) store(row, staged[owner][own_column()]);
            }
        }
    }

  private:
    static INLINE void publish(const T (&values)[Tile::LOADS], const Loads<Tile>& loads, Row* slice) {
#pragma unroll
        for (int i = 0; i < Tile::LOADS; ++i) {
            slice[loads.depth + i * loads.depth_step][loads.outer + i * loads.outer_step] = values[i];
        }
    }

    static INLINE void read(const Sum* row, int thread, Sum (&values)[Tile::SPAN]) {
#pragma unroll
        for (int first = 0; first < Tile::SPAN; first += WIDTH) {
            const auto vector = *reinterpret_cast<const Vector<Sum>*>(row + Tile::position(thread, first));
#pragma unroll
            for (int i = 0; i < WIDTH; ++i) values[first + i] = vector.elements[i];
        }
    }

    static INLINE void write(const Sum (&values)[Tile::SPAN], Sum* row, int thread) {
#pragma unroll
        for (int first = 0; first < Tile::SPAN; first += WIDTH) {
            Vector<Sum> vector;
#pragma unroll
            for (int i = 0; i < WIDTH; ++i) vector.elements[i] = values[first + i];
            *reinterpret_cast<Vector<Sum>*>(row + Tile::position(thread, first)) = vector;
        }
    }

    INLINE void multiply(const Row* left, const Row* right) {
#pragma unroll
        for (int k = 0; k < Tile::DEPTH; ++k) {
            Sum a[Tile::SPAN], b[Tile::SPAN];
            read(left[k], threadIdx.x / 16, a);
            read(right[k], threadIdx.x % 16, b);
#pragma unroll
            for (int i = 0; i < Tile::SPAN; ++i) {
#pragma unroll
                for (int j = 0; j < Tile::SPAN; ++j) sums[i][j] += a[i] * b[j];
            }
        }
    }
};

// The results of a batch of products.
struct Results {
    Divisor batches, rows, columns;
    // Null unless the inner dimension is cut into parts. Its shape is (parts, batches, rows, columns).
    void* partial_sums;

    struct Place {
        int64 batch, row, column;
    };

    INLINE Place at(int64 index) const {
        const int64 column = columns.peel(index), row = rows.peel(index);
        return {index, row, column};
    }
};

// A block for each part of each tile. A Product<T> has:
//   left<Tile>(batch, first row, rows, first depth)         an Operand
//   right<Tile>(batch, first column, columns, first depth)  an Operand
//   column(batch, column)                                   a function store(row, sum)
template <template <typename> typename Product, typename T, typename Tile>
struct Tiles {
    Product<T> product;
    Results results;
    Divisor down, across;
    int64 depth, part_size, blocks;

    // Where a tile starts, and how much of it is in range.
    struct Corner {
        int64 row, column, batch, part;
        int rows, columns;
    };

    // Adjacent blocks take the same columns, and so find each other's right operand in the cache.
    INLINE Corner corner(int64 block) const {
        const int64 row = down.peel(block) * Tile::SIDE, column = across.peel(block) * Tile::SIDE;
        const int64 batch = results.batches.peel(block);
        return {row, column, batch, block, at_most(results.rows.value - row, Tile::SIDE),
                at_most(results.columns.value - column, Tile::SIDE)};
    }

    INLINE void store(const TileSums<T, Tile>& sums, const Corner& at) const {
        using Sum = Accumulator<T>;
        const int64 column = at.column + sums.own_column();
        const int64 first_row = (at.part * results.batches.value + at.batch) * results.rows.value + at.row;
        Sum* const partial_sums = static_cast<Sum*>(results.partial_sums);
        const auto store_result = product.column(at.batch, column);
        sums.for_each(sums.own_column() < at.columns ? at.rows : 0, [&](int row, Sum sum) {
            if (partial_sums) partial_sums[(first_row + row) * results.columns.value + column] = sum;
            else store_result(at.row + row, sum);
        });
    }

    // A loop over tiles would take registers from the main loop, so a second axis extends the grid.
    static INLINE int64 block() { return int64(blockIdx.y) * gridDim.x + blockIdx.x; }

    INLINE void run() const {
        if (block() >= blocks) return;
        const Corner at = corner(block());
        const int64 first = at.part * part_size;
        TileSums<T, Tile> sums;
        sums.add(product.template left<Tile>(at.batch, at.row, at.rows, first),
                 product.template right<Tile>(at.batch, at.column, at.columns, first), first,
                 min(first + part_size, depth));
        // Working out the corner again frees its registers, too.
        store(sums, corner(opaque(block())));
    }
};

// Adds up the parts of each result in a fixed order, and stores it.
template <template <typename> typename Product, typename T>
struct SumParts {
    Product<T> product;
    Results results;
    Lines lines;

    INLINE void run() const {
        using Sum = Accumulator<T>;
        const Sum* partial_sums = static_cast<const Sum*>(results.partial_sums);
        FOR_EACH_BLOCK(block, lines.teams.blocks) {
            const Line line(lines, block);
            const Sum sum = line.sum_of<Sum>([&](int64, int64 at) { return partial_sums[at]; });
            const auto at = results.at(line.index);
            if (line.leads()) product.column(at.batch, at.column)(at.row, sum);
        }
    }
};

// How many blocks a processor should hold: two leave each thread 128 registers, and three leave it 80.
template <typename T, typename Tile>
constexpr int RESIDENT_BLOCKS = sizeof(TileSums<T, Tile>) > 64 ? 2 : 3;

#define TILE_KERNEL(suffix, T, name, Product, Tile) \
    KERNEL __launch_bounds__(BLOCK_THREADS, (RESIDENT_BLOCKS<T, Tile>)) \
        name##_##suffix(const Tiles<Product, T, Tile> work) { work.run(); }
#define SUM_PARTS_KERNEL(suffix, T, name, Product) STRUCT_KERNEL(name##_##suffix, SumParts<Product, T>)

// There is no large tile of float64 sums, which would take all of those registers.
#define PRODUCT_KERNELS(name, Product) \
    FOR_FLOATS(TILE_KERNEL, name##_small, Product, SmallTile) \
    TILE_KERNEL(float16, float16, name##_large, Product, LargeTile) \
    TILE_KERNEL(float32, float32, name##_large, Product, LargeTile) \
    FOR_FLOATS(SUM_PARTS_KERNEL, name##_sum_parts, Product)
