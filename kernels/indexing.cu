// Moves between an array (outer, length, inner) and a selection (outer, positions, inner) of its rows.
#include "lists.cuh"
#include "sums.cuh"
#include "words.cuh"

// Clips or wraps indices, which can't fail. With `picks`, each selects one element of (outer, length, inner).
struct Resolve {
    Elements indices;
    int64* positions;
    int64 count, wraps, picks;
    Divisor length, inner;

    INLINE void run() const {
        const int64 last = length.value - 1;
        FOR_EACH_ELEMENT(place, count) {
            const int64 index = indices.get<int64>(place);
            const int64 wrapped = index < 0 ? last - length.remainder(~index) : length.remainder(index);
            const int64 position = wraps ? wrapped : min(max(index, 0ll), last);
            const int64 element =
                (inner.quotient(place) * length.value + position) * inner.value + inner.remainder(place);
            positions[place] = picks ? element : position;
        }
    }
};
STRUCT_KERNEL(resolve, Resolve)

struct Selection {
    const int64* positions;
    // The elements that are selected, and the rows that they are selected from.
    int64 size, length;
    Divisor count, inner;

    // Calls visit(index in the selection, index in the array), skipping positions that are out of range.
    template <typename Visit>
    INLINE void for_each(Visit visit) const {
        FOR_EACH_ELEMENT(index, size) {
            int64 outer = index;
            const int64 within = inner.peel(outer), position = positions[count.peel(outer)];
            if (uint64(position) < uint64(length))
                visit(index, (outer * length + position) * inner.value + within);
        }
    }
};

struct Move {
    const void* source;
    void* target;
    int64 word_size, gathers;
    Selection selection;

    INLINE void run() const {
        selection.for_each([&](int64 selected, int64 whole) {
            move_word(source, gathers ? whole : selected, target, gathers ? selected : whole, word_size);
        });
    }
};
STRUCT_KERNEL(move, Move)
LIST_KERNEL(move_all, Move, job.run())

template <typename T>
struct ScatterAdd {
    const T* terms;
    Sums<T> sums;
    Selection selection;

    INLINE void run() const {
        selection.for_each([&](int64 selected, int64 whole) { sums.add(whole, terms[selected]); });
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, scatter_add, ScatterAdd)

struct OneHot {
    Elements indices;
    void* output;
    int64 size, word_size;
    uint64 on, off;
    Divisor depth;

    INLINE void run() const {
        FOR_EACH_ELEMENT(index, size) {
            const bool is_marked = indices.get<int64>(depth.quotient(index)) == depth.remainder(index);
            store_word(output, index, word_size, is_marked ? on : off);
        }
    }
};
STRUCT_KERNEL(one_hot, OneHot)

struct SequenceMask {
    const void* data;
    Elements lengths;
    void* output;
    int64 size, word_size;
    uint64 filler;
    int64 time_axis;
    Divisor second_axis, inner;

    INLINE void run() const {
        FOR_EACH_ELEMENT(index, size) {
            int64 first = inner.quotient(index);
            const int64 second = second_axis.peel(first);
            const bool is_kept =
                (time_axis ? second : first) < lengths.get<int64>(time_axis ? first : second);
            store_word(output, index, word_size, is_kept ? load_word(data, index, word_size) : filler);
        }
    }
};
STRUCT_KERNEL(sequence_mask, SequenceMask)
