// Elements that are moved without being looked at. Their size is an argument, on which all threads
// branch alike, so one kernel serves every type.
#pragma once
#include "layers.cuh"

// `size` is 1, 2, 4 or 8.
INLINE uint64 load_word(const void* array, int64 index, int64 size) {
    if (size == 4) return static_cast<const uint32*>(array)[index];
    if (size == 8) return static_cast<const uint64*>(array)[index];
    return size == 2 ? static_cast<const uint16*>(array)[index] : static_cast<const uint8*>(array)[index];
}

INLINE void store_word(void* array, int64 index, int64 size, uint64 word) {
    if (size == 4) static_cast<uint32*>(array)[index] = word;
    else if (size == 8) static_cast<uint64*>(array)[index] = word;
    else if (size == 2) static_cast<uint16*>(array)[index] = word;
    else static_cast<uint8*>(array)[index] = word;
}

// Here `size` may also be 16.
INLINE void move_word(const void* source, int64 from, void* target, int64 to, int64 size) {
    if (size == 16) static_cast<uint4*>(target)[to] = static_cast<const uint4*>(source)[from];
    else store_word(target, to, size, load_word(source, from, size));
}
