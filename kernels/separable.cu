// Resampling by the table of src/ops/resampling/separable.rs, which the host has checked.
#include "sums.cuh"

struct Span {
    int64 offset, len, weights;
};

template <typename T>
struct Table {
    const int64* images;
    const Span* spans;
    const T* weights;
    int64 count, stride, width;
    Divisor channels, rows, columns;

    // Calls visit(position in the map, weight) for each pixel behind an element of the result.
    template <typename Visit>
    INLINE void for_each(int64 index, Visit visit) const {
        const int64 column = columns.peel(index), row = rows.peel(index), channel = channels.peel(index);
        const Span* own = spans + index * (rows.value + columns.value);
        const Span down = own[row], across = own[rows.value + column];
        const int64 first = (images[index] * channels.value + channel) * stride + down.offset + across.offset;
        ROLLED for (int64 y = 0; y < down.len; ++y) {
            const T factor = weights[down.weights + y];
            ROLLED for (int64 x = 0; x < across.len; ++x) {
                visit(first + y * width + x, factor * weights[across.weights + x]);
            }
        }
    }
};

template <typename T>
struct Resample {
    const T* input;
    int64 is_transposed;
    Sums<T> output;
    Table<T> table;

    INLINE void run() const {
        FOR_EACH_ELEMENT(index, table.count) {
            if (is_transposed) {
                const T value = input[index];
                table.for_each(index, [&](int64 pixel, T weight) { output.add(pixel, value * weight); });
            } else {
                T sum = 0;
                table.for_each(index, [&](int64 pixel, T weight) { sum += input[pixel] * weight; });
                output.values[index] = sum;
            }
        }
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, resample, Resample)

template <typename T>
struct Maximum {
    const T* map;
    T* maxima;
    int64* positions;
    Table<T> table;

    INLINE void run() const {
        FOR_EACH_ELEMENT(index, table.count) {
            T best = 0;
            int64 position = -1;
            table.for_each(index, [&](int64 pixel, T) {
                if (map[pixel] > best || position < 0) best = map[pixel], position = pixel;
            });
            maxima[index] = best;
            positions[index] = position;
        }
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, maximum, Maximum)
