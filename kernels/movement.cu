// Copies and sums between strided views. src/ops/movement/gpu.rs launches them.
#include "lists.cuh"
#include "words.cuh"

// An axis of both views. Strides count elements.
struct Axis {
    Divisor length;
    int64 from, to;
};

struct Offsets {
    int64 from, to;
};

// The innermost axis comes first.
struct Walk {
    static constexpr int INNER_AXES = 6;
    int64 count, rank;
    Axis inner[INNER_AXES];
    // Any others.
    const Axis* outer;

    INLINE Offsets offsets(int64 index) const {
        Offsets sum = {};
        const auto step = [&](const Axis& axis) {
            const int64 position = axis.length.peel(index);
            sum.from += position * axis.from;
            sum.to += position * axis.to;
        };
#pragma unroll
        for (int axis = 0; axis < INNER_AXES; ++axis) {
            if (axis >= rank) return sum;
            step(inner[axis]);
        }
        ROLLED for (int axis = INNER_AXES; axis < rank; ++axis) step(outer[axis - INNER_AXES]);
        return sum;
    }
};

struct Copy {
    // Without a source, every element becomes `word`.
    const void* source;
    uint64 word;
    void* target;
    int64 size;
    Walk walk;

    INLINE void run() const {
        FOR_EACH_ELEMENT(index, walk.count) {
            const Offsets at = walk.offsets(index);
            if (source) move_word(source, at.from, target, at.to, size);
            else store_word(target, at.to, size, word);
        }
    }
};
STRUCT_KERNEL(copy, Copy)
LIST_KERNEL(copy_all, Copy, job.run())

// Goes through squares in shared memory, so that both the reads and the writes coalesce.
struct Transpose {
    static constexpr int SIDE = WARP, ROWS = BLOCK_THREADS / SIDE;
    const void* source;
    void* target;
    int64 size;
    // The axes that are contiguous in the source and in the target, and the squares along each.
    Axis read, written;
    Divisor read_squares, written_squares;
    Walk others;

    INLINE void run() const {
        // The padding spreads a column over the banks.
        __shared__ uint64 square[SIDE][SIDE + 1];
        const int lane = threadIdx.x % SIDE, first_row = threadIdx.x / SIDE;
        FOR_EACH_BLOCK(block, others.count * read_squares.value * written_squares.value) {
            int64 rest = block;
            const int64 w = written_squares.peel(rest) * SIDE, r = read_squares.peel(rest) * SIDE;
            const Offsets start = others.offsets(rest);
#pragma unroll
            for (int step = 0; step < SIDE; step += ROWS) {
                const int row = first_row + step;
                if (w + row < written.length.value && r + lane < read.length.value) {
                    square[row][lane] =
                        load_word(source, start.from + (w + row) * written.from + r + lane, size);
                }
            }
            __syncthreads();
#pragma unroll
            for (int step = 0; step < SIDE; step += ROWS) {
                const int row = first_row + step;
                if (w + lane < written.length.value && r + row < read.length.value) {
                    store_word(target, start.to + (r + row) * read.to + w + lane, size, square[lane][row]);
                }
            }
            __syncthreads();
        }
    }
};
STRUCT_KERNEL(transpose, Transpose)

template <typename T>
struct Add {
    const T* source;
    T* target;
    // The target stays in place along `terms`.
    Walk walk, terms;

    INLINE void run() const {
        FOR_EACH_ELEMENT(index, walk.count) {
            const Offsets at = walk.offsets(index);
            Accumulator<T> sum = target[at.to];
            ROLLED for (int64 term = 0; term < terms.count; ++term) {
                sum += source[at.from + terms.offsets(term).from];
            }
            target[at.to] = T(sum);
        }
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, add, Add)
FOR_INTEGERS(TYPED_KERNEL, add, Add)
