// Addresses for inner loops, where the compiler's own choices cost instructions and registers.
#pragma once
#include "common.cuh"

// The same value, of which the compiler knows nothing. So it can't take it apart into the terms that made
// it, or keep what it has computed from them.
INLINE uint64 opaque(uint64 value) {
    asm volatile("" : "+l"(value));
    return value;
}

// A place in global memory that is only read. It stays in one pair of registers, where a pointer would be
// summed again from its array and its indices at each use.
template <typename T>
struct Cursor {
    uint64 address;

    Cursor() = default;
    INLINE explicit Cursor(const T* pointer) : address(opaque(__cvta_generic_to_global(pointer))) {}

    INLINE Cursor operator+(int64 elements) const {
        Cursor moved;
        moved.address = opaque(address + elements * sizeof(T));
        return moved;
    }
    INLINE void operator+=(int64 elements) { *this = *this + elements; }

    // The element, or zero if it is not wanted. With a branch in place of the predicate, the loads
    // that follow could not be in flight with this one.
    INLINE T load_if(bool is_wanted) const {
#define LOAD(type, constraint, target) \
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p ld.global." type " %0, [%2]; }" \
                 : "+" constraint(target) \
                 : "r"(uint32(is_wanted)), "l"(address))
        T value = {};
        if constexpr (sizeof(T) == 2) LOAD("b16", "h", value.bits);
        else if constexpr (sizeof(T) == 4) LOAD("f32", "f", value);
        else LOAD("f64", "d", value);
        return value;
#undef LOAD
    }
};
