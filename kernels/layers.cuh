// What the kernels of layers and of data movement share. Each is a struct: its fields are the
// arguments, all multiples of 8 bytes, and `run` is its body. See `Kernel::launch_struct`.
#pragma once
#include "elements.cuh"

constexpr int BLOCK_THREADS = 256;

#define STRUCT_KERNEL(name, ...) \
    KERNEL __launch_bounds__(BLOCK_THREADS) name(const __VA_ARGS__ work) { work.run(); }
#define TYPED_KERNEL(suffix, T, name, Work) STRUCT_KERNEL(name##_##suffix, Work<T>)

// For operators that run float16 on float32 copies.
#define FOR_WIDE_FLOATS(DEFINE, ...) \
    DEFINE(float32, float32, ##__VA_ARGS__) \
    DEFINE(float64, float64, ##__VA_ARGS__)

// A loop that stays rolled. Unrolling one whose bounds are arguments mostly adds code.
#define ROLLED _Pragma("unroll 1")

// The least finite value.
template <typename T>
INLINE T lowest() {
    return sizeof(T) == 4 ? T(-3.402823466e38f) : T(-1.7976931348623157e308);
}

template <typename T>
INLINE T logistic(T x) {
    return 1 / (1 + exp(-x));
}

// Divides numbers that are not negative by multiplying, since a GPU has no integer divider.
struct Divisor {
    int64 value;
    uint64 magic, shift;

    INLINE int64 quotient(int64 number) const {
        return (__umul64hi(number, magic) + number) >> uint32(shift);
    }
    INLINE int64 remainder(int64 number) const { return number - quotient(number) * value; }
    // Returns the remainder, and leaves the quotient in `number`.
    INLINE int64 peel(int64& number) const {
        const int64 rest = remainder(number);
        number = quotient(number);
        return rest;
    }
};
