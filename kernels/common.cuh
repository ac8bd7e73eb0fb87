// What every kernel file shares. NVRTC compiles it with no toolkit headers, and takes every
// function that is not __global__ as a device function.
#pragma once

#define KERNEL extern "C" __global__ void
#define INLINE __forceinline__

constexpr int WARP = 32;
constexpr unsigned WHOLE_WARP = 0xffffffffu;

// The element types, named as `DType::name` names them.
using int8 = signed char;
using uint8 = unsigned char;
using uint16 = unsigned short;
using int32 = int;
using uint32 = unsigned;
using int64 = long long;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;

// Only a storage format: it converts to float for all arithmetic, and rounds to nearest on the way back.
struct float16 {
    uint16 bits;

    float16() = default;
    INLINE explicit float16(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
    INLINE explicit float16(double value) { asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(value)); }
    template <typename Integer>
    INLINE explicit float16(Integer value) : float16(float(value)) {}
    INLINE operator float() const {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
        return value;
    }
};

// A stored boolean. Callers write arrays as raw bytes, so any nonzero byte counts as true.
struct Bool {
    uint8 byte;

    Bool() = default;
    template <typename T>
    INLINE explicit Bool(T value) : byte(value != 0) {}
    INLINE operator bool() const { return byte != 0; }
};

// The type that sums and products of T are kept in.
template <typename T> struct AccumulatorOf { using type = int64; };
template <> struct AccumulatorOf<float16> { using type = float32; };
template <> struct AccumulatorOf<float32> { using type = float32; };
template <> struct AccumulatorOf<float64> { using type = float64; };
template <typename T> using Accumulator = typename AccumulatorOf<T>::type;

// N elements that move in one instruction. Their address must be a multiple of their size.
template <typename T, int N = 16 / sizeof(T)>
struct alignas(sizeof(T) * N) Vector {
    T elements[N];
};

// Each calls DEFINE(suffix, type, ...) for a set of types. A kernel named `name##_##suffix` is the
// one that `Kernel::new(file, name).of(dtype)` launches.
#define FOR_FLOATS(DEFINE, ...) \
    DEFINE(float16, float16, ##__VA_ARGS__) \
    DEFINE(float32, float32, ##__VA_ARGS__) \
    DEFINE(float64, float64, ##__VA_ARGS__)
#define FOR_INTEGERS(DEFINE, ...) \
    DEFINE(int8, int8, ##__VA_ARGS__) \
    DEFINE(uint8, uint8, ##__VA_ARGS__) \
    DEFINE(int32, int32, ##__VA_ARGS__) \
    DEFINE(int64, int64, ##__VA_ARGS__)
#define FOR_NUMBERS(DEFINE, ...) FOR_FLOATS(DEFINE, ##__VA_ARGS__) FOR_INTEGERS(DEFINE, ##__VA_ARGS__)
#define FOR_ALL_TYPES(DEFINE, ...) FOR_NUMBERS(DEFINE, ##__VA_ARGS__) DEFINE(bool, Bool, ##__VA_ARGS__)

// Spreads 0..count over the threads of a one-dimensional grid of any size; see `Grid::elements`.
// The loop is kept rolled: unrolling it needs a 64-bit division, and most threads pass once.
#define FOR_EACH_ELEMENT(index, count) \
    _Pragma("unroll 1") for (int64 index = int64(blockIdx.x) * blockDim.x + threadIdx.x; index < (count); \
                             index += int64(gridDim.x) * blockDim.x)

// Spreads 0..count over the blocks, so the body may use barriers; see `Grid::blocks`.
#define FOR_EACH_BLOCK(index, count) \
    _Pragma("unroll 1") for (int64 index = blockIdx.x; index < (count); index += gridDim.x)

// The `value` of the lane whose number differs from this one's in `bits`. T may be a struct.
template <typename T>
INLINE T exchange(T value, int bits) {
    constexpr int WORDS = (sizeof(T) + 3) / 4;
    union {
        uint32 words[WORDS];
        T whole;
    } parts = {};
    parts.whole = value;
#pragma unroll
    for (int word = 0; word < WORDS; ++word) {
        parts.words[word] = __shfl_xor_sync(WHOLE_WARP, parts.words[word], bits);
    }
    return parts.whole;
}

// Combines the values of a warp and gives every lane the result. All 32 lanes must call it, and
// `combine` must be commutative.
template <typename T, typename Combine>
INLINE T warp_reduce(T value, Combine combine) {
#pragma unroll
    for (int bits = WARP / 2; bits > 0; bits /= 2) value = combine(value, exchange(value, bits));
    return value;
}

// The same for a one-dimensional block of whole warps. The order is fixed, so results repeat exactly.
template <typename T, typename Combine>
INLINE T block_reduce(T value, T identity, Combine combine) {
    __shared__ T partials[WARP];
    const unsigned lane = threadIdx.x % WARP;
    value = warp_reduce(value, combine);
    if (lane == 0) partials[threadIdx.x / WARP] = value;
    __syncthreads();
    value = lane < blockDim.x / WARP ? partials[lane] : identity;
    // The next call may overwrite the partial results only after every warp has read them.
    __syncthreads();
    return warp_reduce(value, combine);
}

template <typename T>
INLINE T block_sum(T value) {
    return block_reduce(value, T(0), [](T a, T b) { return a + b; });
}
