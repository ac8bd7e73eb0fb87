// `box_nms` and its gradient, as in src/ops/detection/suppression.
#include "geometry.cuh"
#include "ranking.cuh"
#include "words.cuh"

template <typename T>
struct ListValid {
    Ranking ranking;
    const T* rows;
    int64 width, score_column, class_column, background;
    double least;

    INLINE void run() const {
        FOR_EACH_IMAGE(image, ranking.images) {
            FOR_EACH_ELEMENT(index, whole_warps(ranking.length)) {
                const T* row = rows + (image * ranking.length + index) * width;
                const bool is_valid = index < ranking.length && row[score_column] > T(least) &&
                                      (class_column < 0 || row[class_column] != T(background));
                ranking.append(image, index, is_valid, [&] { return row[score_column]; });
            }
        }
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, list_valid, ListValid)

enum Conversion : int64 { NONE, TO_CENTRE, TO_CORNERS };

template <typename T>
struct Write {
    // With no room, every box stays where it is.
    Survivors survivors;
    const T* rows;
    T* output;
    int64* sources;
    int64 size, coordinates;
    Conversion conversion;
    Divisor length, width;

    INLINE void run() const {
        FOR_EACH_ELEMENT(at, size) {
            int64 image = at;
            const int64 column = width.peel(image), nth = length.peel(image), first = image * length.value;
            int64 source = nth;
            if (survivors.room > 0) source = nth < survivors.counts[image] ? survivors.source(image, nth) : -1;
            if (column == 0) sources[first + nth] = source;
            output[at] = source < 0 ? T(-1) : element(rows + (first + source) * width.value, column);
        }
    }

    INLINE T element(const T* row, int64 column) const {
        T value = row[column];
        if (conversion != NONE && uint64(column - coordinates) < 4 && row[coordinates] >= 0) {
            const Box<T> given = four(row + coordinates);
            const Box<T> converted = conversion == TO_CENTRE ? centered(given) : cornered(given);
            FOR_FOUR(at) if (column == coordinates + at) value = converted[at];
        }
        return value;
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, write, Write)

// No box is the source of two rows. The output starts as zeros.
struct Restore {
    const void* head;
    const int64* sources;
    void* output;
    int64 size, word_size;
    Divisor length, width;

    INLINE void run() const {
        FOR_EACH_ELEMENT(at, size) {
            const int64 row = width.quotient(at), source = sources[row];
            if (source < 0) continue;
            move_word(head, at, output, at + (source - length.remainder(row)) * width.value, word_size);
        }
    }
};
STRUCT_KERNEL(restore, Restore)
