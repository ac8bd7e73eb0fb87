// Kernels that exercise the interpreter. kernels.rs runs them, and knows the right answers.
#include "common.cuh"

#define FUNCTIONS(X) \
    X(exp) X(exp2) X(expm1) X(log) X(log2) X(log10) X(log1p) X(sqrt) X(cbrt) X(sin) X(cos) X(tan) \
    X(asin) X(acos) X(atan) X(sinh) X(cosh) X(tanh) X(asinh) X(acosh) X(atanh) X(erf) X(erfc) \
    X(lgamma) X(tgamma) X(floor) X(ceil) X(trunc) X(round) X(rint) X(fabs)
#define APPLY(function) *y++ = function(x);

template <typename T>
INLINE void mathematics(T* y, T x, T other) {
    FUNCTIONS(APPLY)
    *y++ = pow(x, other);
    *y++ = fmod(x, other);
    *y++ = atan2(x, other);
    *y++ = hypot(x, other);
    *y++ = fmin(x, other);
    *y++ = copysign(x, other);
    *y++ = x / other;
    *y++ = rsqrt(x);
    *y++ = erf(erfinv(x));
}

#define MATHEMATICS(T) \
    KERNEL mathematics_##T(T* y, const T* x, int64 count) { \
        FOR_EACH_ELEMENT(i, count) mathematics(y + 40 * i, x[i], x[count - 1 - i]); \
    }
MATHEMATICS(float32)
MATHEMATICS(float64)

template <typename T>
INLINE void integers(int64* y, T a, T b) {
    *y++ = T(uint64(a) * uint64(b));
    *y++ = b > 0 ? T(a / b) : 0;
    *y++ = b > 0 ? T(a % b) : 0;
    *y++ = T(a / 7);
    *y++ = T(a >> (b & 7));
    *y++ = a < b ? a : b;
    *y++ = int64(float(a) * 0.25f);
    *y++ = __double_as_longlong(double(a));
    *y++ = __popcll(a) + 100 * __clzll(a) + 10000 * __clz(int(a));
    *y++ = __umul64hi(a, b);
    *y++ = __brev(a) ^ __funnelshift_l(a, b, 5) ^ __byte_perm(a, b, 0x5140);
    *y++ = float16(float(a)).bits;
}

#define INTEGERS(suffix, T) \
    KERNEL integers_##suffix(int64* y, const int64* x, int64 count) { \
        FOR_EACH_ELEMENT(i, count) integers(y + 12 * i, T(x[i]), T(x[count - 1 - i])); \
    }
FOR_INTEGERS(INTEGERS)

struct Table {
    int32 count;
    int8 values[12];
};
__constant__ int32 PRIMES[5] = {2, 3, 5, 7, -11};
__device__ float HALVES[2] = {0.5f, 1.5f};

__noinline__ int32 collatz(int32 n, int32* steps) {
    for (; n != 1; ++*steps) n = n % 2 ? 3 * n + 1 : n / 2;
    return n;
}

KERNEL tables_and_calls(Vector<int32>* y, Table table) {
    int32 steps = 0;
    const int32 i = threadIdx.x + blockDim.x * threadIdx.y, one = collatz(i + 1, &steps);
    y[i] = {{table.values[i % table.count], PRIMES[i % 5], int32(HALVES[i % 2] * 2), steps * one}};
}

struct Totals {
    double sum;
    uint64 ballots;
    float count;
    int32 least, tickets, swapped;
};

KERNEL cooperate(Totals* totals, const double* x, int64 count) {
    double sum = 0;
    FOR_EACH_ELEMENT(i, count) {
        sum += x[i];
        atomicAdd(&totals->count, 1.0f);
        atomicMin(&totals->least, -int32(i));
    }
    sum = block_sum(block_sum(sum) / blockDim.x);
    const int32 thirds = __syncthreads_count(threadIdx.x % 3 == 0);
    const uint32 ballot = __ballot_sync(WHOLE_WARP, __shfl_down_sync(WHOLE_WARP, threadIdx.x, 1, 8) % 8 == 7);
    if (threadIdx.x == 0) {
        atomicAdd(&totals->sum, sum);
        atomicAdd(&totals->ballots, uint64(ballot));
        atomicAdd(&totals->tickets, thirds);
        atomicCAS(&totals->swapped, blockIdx.x, blockIdx.x + 1);
    }
}

KERNEL reverse(int32* y, int32 with_barrier) {
    extern __shared__ int32 staged[];
    staged[threadIdx.x] = threadIdx.x;
    if (with_barrier) __syncthreads();
    y[threadIdx.x] = staged[blockDim.x - 1 - threadIdx.x];
}
