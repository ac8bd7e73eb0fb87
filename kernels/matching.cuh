// Pairs the rows of matrices with their columns greedily, as `pair` in src/ops/detection/matching.rs does, but
// sorts nothing: it keeps each column's best free row, and looks again when that row turns out to be taken.
#pragma once
#include "keys.cuh"

// `Scores` has:
//   columns(image), how many of an image's columns take part, which a whole block calls;
//   rank(image, row, column), which is LAST_RANK for two that can't be a pair.
template <typename T, typename Scores>
struct Matching {
    // (images, columns). An index is a position in the matrix, so that ties go to the first.
    Key* best;
    // Both start as -1.
    T *row_partners, *column_partners;
    int64 images, rows, most;
    Divisor columns;
    Scores scores;

    static INLINE Key none() { return {LAST_RANK, 0}; }
    static INLINE Key better(Key a, Key b) { return b < a ? b : a; }
    static INLINE Key block_best(Key own) {
        return block_reduce(own, none(), [](Key a, Key b) { return better(a, b); });
    }

    INLINE Key best_free_row(int64 image, int64 column) const {
        Key own = none();
        ROLLED for (int64 row = threadIdx.x; row < rows; row += blockDim.x) {
            if (row_partners[image * rows + row] >= 0) continue;
            own = better(own, {scores.rank(image, row, column), row * columns.value + column});
        }
        return block_best(own);
    }

    // A block for each column.
    INLINE void start() const {
        FOR_EACH_BLOCK(at, images * columns.value) {
            const int64 image = columns.quotient(at), column = columns.remainder(at);
            if (column >= scores.columns(image)) continue;
            const Key found = best_free_row(image, column);
            if (threadIdx.x == 0) best[at] = found;
        }
    }

    // A block for each image. No column's best free row is better than the one in `best`, so the best of those is
    // the next pair if its row is still free.
    INLINE void pair() const {
        FOR_EACH_BLOCK(image, images) {
            const int64 count = scores.columns(image), first = image * columns.value;
            ROLLED for (int64 left = most; left > 0;) {
                Key next = none();
                ROLLED for (int64 column = threadIdx.x; column < count; column += blockDim.x) {
                    next = better(next, best[first + column]);
                }
                next = block_best(next);
                if (next.rank == LAST_RANK) break;
                const int64 row = columns.quotient(next.index), column = columns.remainder(next.index);
                const bool is_free = row_partners[image * rows + row] < 0;
                const Key replacement = is_free ? none() : best_free_row(image, column);
                __syncthreads();
                if (threadIdx.x == 0) {
                    best[first + column] = replacement;
                    if (is_free) {
                        row_partners[image * rows + row] = T(column);
                        column_partners[first + column] = T(row);
                    }
                }
                __syncthreads();
                left -= is_free;
            }
        }
    }
};

#define MATCHING_KERNELS(suffix, T, Scores) \
    KERNEL __launch_bounds__(BLOCK_THREADS) start_##suffix(const Matching<T, Scores<T>> work) { work.start(); } \
    KERNEL __launch_bounds__(BLOCK_THREADS) pair_##suffix(const Matching<T, Scores<T>> work) { work.pair(); }
