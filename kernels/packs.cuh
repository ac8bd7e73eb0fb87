// Packs: 16 bytes of elements that a thread takes at a time. A pack moves in one instruction if it is whole,
// contiguous and aligned, and otherwise element by element, so any size, stride or view is right.
#pragma once
#include "cursor.cuh"
#include "teams.cuh"

template <typename T> constexpr int PACK = 16 / sizeof(T);

#define FOR_PACK(slot) _Pragma("unroll") for (int slot = 0; slot < PACK<T>; ++slot)

// The elements of a pack of T, in the type that arithmetic is done in.
template <typename T>
struct Values {
    Accumulator<T> slots[PACK<T>];

    INLINE Accumulator<T>& operator[](int slot) { return slots[slot]; }
    INLINE Accumulator<T> operator[](int slot) const { return slots[slot]; }
};

// Where a pack is in an array, or in several of one shape.
template <typename T>
struct Pack {
    static constexpr uint32 WHOLE = (1u << PACK<T>) - 1;

    // The index of slot 0, and the distance between slots.
    int64 start, step;
    // A bit for each slot that holds an element.
    uint32 present;

    // The pack at `position` of a line. It may start before the line and end after it, but must overlap it.
    static INLINE Pack in_line(int64 line_start, int64 step, int64 length, int64 position) {
        const int first = int(max(-position, 0ll)), end = int(min(length - position, int64(PACK<T>)));
        return {line_start + position * step, step, (1u << end) - (1u << first)};
    }

    INLINE bool has(int slot) const { return present >> slot & 1; }
    INLINE int count() const { return __popc(present); }

    // Empty slots get zero.
    INLINE Values<T> load(const T* array) const {
        Words words;
        if (is_vector(array)) {
            words.whole = *reinterpret_cast<const uint4*>(array + start);
        } else {
            Cursor<T> element(array + start);
            FOR_PACK(slot) words.elements[slot] = element.load_if(has(slot)), element += step;
        }
        Values<T> values;
        FOR_PACK(slot) values[slot] = words.elements[slot];
        return values;
    }

    INLINE void store(T* array, const Values<T>& values) const {
        Words words;
        FOR_PACK(slot) words.elements[slot] = T(values[slot]);
        if (is_vector(array)) {
            // The compiler would merge a plain assignment with the other branch, as single elements.
            const auto [x, y, z, w] = words.whole;
            asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};"
                         :
                         : "l"(__cvta_generic_to_global(array + start)), "r"(x), "r"(y), "r"(z), "r"(w)
                         : "memory");
        } else {
            FOR_PACK(slot) if (has(slot)) array[start + slot * step] = words.elements[slot];
        }
    }

  private:
    union Words {
        uint4 whole;
        T elements[PACK<T>];
    };

    INLINE bool is_vector(const T* array) const {
        return (present == WHOLE) & (step == 1) & (reinterpret_cast<uint64>(array + start) % 16 == 0);
    }
};

// How far before a line's first element its packs must start, to be aligned.
template <typename T>
INLINE int misalignment(const T* first, int64 step) {
    return step == 1 ? reinterpret_cast<uint64>(first) % 16 / sizeof(T) : 0;
}

// Calls visit(pack, the position of its slot 0) for this member's share of a line. The packs are aligned in
// `array`, and so in any other array whose address is the same modulo 16.
template <typename T, typename Visit>
INLINE void for_each_pack(const Line& line, const T* array, Visit visit) {
    if (line.length <= 0) return;
    const int first = int(line.member) * PACK<T> - misalignment(array + line.start, line.step);
    ROLLED for (int64 position = first; position < line.length; position += line.size * PACK<T>) {
        visit(Pack<T>::in_line(line.start, line.step, line.length, position), position);
    }
}

// The channels of (outer, channels, inner), in packs. The `parts` count packs, not elements.
struct ChannelPacks {
    Channels parts;
    int64 outer, inner;
    // Whether a pack lies in one plane. If planes are too short for that, it runs across the outer axis.
    int64 is_in_plane;

    // Calls visit(pack) for this member's share of a part.
    template <typename T, typename Visit>
    INLINE void for_each(const Part& part, const T* array, Visit visit) const {
        const int64 stride = parts.channels.value * inner, step = is_in_plane ? 1 : stride;
        const int64 length = is_in_plane ? inner : outer;
        part.for_each([&](int64 row, int64 column, int64) {
            const int64 start = part.channel * inner + (is_in_plane ? row * stride : column);
            const int64 position =
                is_in_plane ? column * PACK<T> - misalignment(array + start, 1) : row * PACK<T>;
            if (position < length) visit(Pack<T>::in_line(start, step, length, position));
        });
    }
};
