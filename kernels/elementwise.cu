// Element-wise functions over broadcast operands, and the sum of many arrays.
//
// The work is bound by memory, so one kernel for each type of arithmetic switches on the function,
// once for four elements.
#include "elements.cuh"

constexpr int MAX_OPERANDS = 4;
constexpr int MAX_RANK = 32;
constexpr double PI = 3.141592653589793;
constexpr double SQRT_HALF = 0.7071067811865476;
constexpr double NORMAL_PEAK = 0.3989422804014327;

// The remainder with the sign of the divisor, or zero if that is zero.
template <typename T>
INLINE T modulo(T a, T b) {
    if (b == 0) return 0;
    T rest;
    if constexpr (IS_FLOAT<T>) rest = fmod(a, b);
    else rest = minus(a, times(over(a, b), b));
    return rest != 0 && (rest < 0) != (b < 0) ? plus(rest, b) : rest;
}

INLINE int64 lcm(int64 a, int64 b) {
    const uint64 first = a < 0 ? minus(0ll, a) : a, second = b < 0 ? minus(0ll, b) : b;
    uint64 divisor = first;
    for (uint64 rest = second; rest != 0;) {
        const uint64 next = divisor % rest;
        divisor = rest;
        rest = next;
    }
    return divisor == 0 ? 0 : first / divisor * second;
}

// It wraps. A negative exponent gives the truncated reciprocal, or zero for a base of zero.
INLINE int64 whole_power(int64 base, int64 exponent) {
    int64 power = exponent >= 0 || base == 1 || base == -1;
    for (uint64 bits = exponent < 0 ? minus(0ll, exponent) : exponent; bits != 0; bits >>= 1) {
        if (bits & 1) power = times(power, base);
        base = times(base, base);
    }
    return power;
}

// Reflects a negative argument, steps up to 12, and sums the asymptotic series there.
INLINE double digamma(double x) {
    if (x <= 0 && x == floor(x)) return infinity<double>();
    double sum = 0;
    if (x < 0) {
        sum = -PI * cospi(x) / sinpi(x);
        x = 1 - x;
    }
    for (; x < 12; x += 1) sum -= 1 / x;
    const double z = 1 / (x * x);
    const double tail = 1.0 / 252 + z * (-1.0 / 240 + z * (1.0 / 132 - z * (691.0 / 32760)));
    return sum + log(x) - 0.5 / x - z * (1.0 / 12 + z * (-1.0 / 120 + z * tail));
}

template <typename T>
INLINE Quad<T> shifted(Quad<T> quad, T last) { return {{quad[1], quad[2], quad[3], last}}; }

// CUDA's functions may miss a whole result by a unit in the last place, which truncating it to an
// integer would turn into an error of 1: pow(3, 1) is just under 3.
template <typename T>
INLINE T snapped(T x) {
    if constexpr (IS_SAME<T, float64>) return fabs(x - rint(x)) <= fabs(x) * 0x1p-51 ? rint(x) : x;
    else return x;
}

// A formula that is short enough to have four copies.
#define UNROLLED(formula) \
    FOR_QUAD(at) { \
        [[maybe_unused]] const T a = in[0][at], b = in[1][at], c = in[2][at], d = in[3][at]; \
        results[at] = formula; \
    }
// One copy of a long formula of up to two operands. Shifting, unlike indexing, keeps them in registers.
#define ROLLED(formula) \
    _Pragma("unroll 1") for (int at = 0; at < QUAD; ++at) { \
        [[maybe_unused]] const T a = in[0][0], b = in[1][0]; \
        results = shifted(results, T(formula)); \
        in[0] = shifted(in[0], a); \
        in[1] = shifted(in[1], b); \
    }
#define EXACT(name, formula) case code(#name): UNROLLED(formula) break;
#define VECTOR(name, formula) case code(#name): if constexpr (IS_FLOAT<T>) { UNROLLED(formula) } break;
#define SCALAR(name, formula) case code(#name): if constexpr (IS_FLOAT<T>) { ROLLED(formula) } break;
#define WHOLE(name, formula) case code(#name): if constexpr (!IS_FLOAT<T>) { ROLLED(formula) } break;

// A line for each row of src/engine/elementwise/functions.rs, of the same kind. The operands are a, b, c and d.
template <typename T>
INLINE Quad<T> apply(uint32 function, Quad<T> (&in)[MAX_OPERANDS]) {
    [[maybe_unused]] const T HALF = T(1) / T(2);
    Quad<T> results = {};
    switch (function) {
        EXACT(COPY, a)
        EXACT(NEGATE, times(T(-1), a))
        EXACT(ABS, a <= 0 ? minus(T(0), a) : a)
        EXACT(SIGN, sign(a))
        EXACT(SQUARE, times(a, a))
        EXACT(NOT, a == 0)
        EXACT(IS_NAN, is_nan(a))
        VECTOR(IS_INFINITE, fabs(a) == infinity<T>())
        VECTOR(IS_FINITE, fabs(a) < infinity<T>())
        VECTOR(SIGN_OR_NAN, is_nan(a) ? a : sign(a))
        VECTOR(MAKE_FINITE, fabs(a) < infinity<T>() ? a : is_nan(a) ? b : a > 0 ? c : d)
        VECTOR(RECIPROCAL, 1 / a)
        VECTOR(SQRT, sqrt(a))
        VECTOR(RSQRT, 1 / sqrt(a))
        SCALAR(CBRT, cbrt(a))
        SCALAR(RCBRT, rcbrt(a))

        VECTOR(CEIL, ceil(a))
        VECTOR(FLOOR, floor(a))
        VECTOR(TRUNC, trunc(a))
        VECTOR(ROUND, round(a))
        VECTOR(RINT, a - floor(a) <= ceil(a) - a ? floor(a) : ceil(a))
        VECTOR(NEAREST, rint(a * b / c) * c / b)

        VECTOR(EXP, exp(a))
        SCALAR(EXPM1, expm1(a))
        VECTOR(LOG, log(a))
        SCALAR(LOG2, log2(a))
        SCALAR(LOG10, log10(a))
        SCALAR(LOG1P, log1p(a))

        SCALAR(SIN, sin(a))
        SCALAR(COS, cos(a))
        SCALAR(TAN, tan(a))
        SCALAR(ARCSIN, asin(a))
        SCALAR(ARCCOS, acos(a))
        SCALAR(ARCTAN, atan(a))
        SCALAR(SINH, sinh(a))
        SCALAR(COSH, cosh(a))
        VECTOR(TANH, tanh(a))
        SCALAR(ARCSINH, asinh(a))
        SCALAR(ARCCOSH, acosh(a))
        SCALAR(ARCTANH, atanh(a))
        VECTOR(DEGREES, a * T(180 / PI))
        VECTOR(RADIANS, a * T(PI / 180))

        VECTOR(ERF, erf(a))
        SCALAR(ERFINV, erfinv(a))
        SCALAR(GAMMA, tgamma(a))
        SCALAR(GAMMALN, lgamma(a))
        SCALAR(DIGAMMA, digamma(a))

        EXACT(ADD, plus(a, b))
        EXACT(SUBTRACT, minus(a, b))
        EXACT(MULTIPLY, times(a, b))
        EXACT(DIVIDE, over(a, b))
        EXACT(MODULO, modulo(a, b))
        EXACT(MAXIMUM, a > b || is_nan(a) ? a : b)
        EXACT(MINIMUM, a < b || is_nan(a) ? a : b)
        SCALAR(POWER, pow(a, b))
        SCALAR(HYPOT, hypot(a, b))
        SCALAR(REMAINDER, b == 0 ? b * infinity<T>() : modulo(a, b))
        SCALAR(ARCTAN2, atan2(a, b))
        VECTOR(COPYSIGN, copysign(a, b))
        SCALAR(LDEXP, a * exp2(floor(b * HALF)) * exp2(b - floor(b * HALF)))

        WHOLE(BIT_AND, a & b)
        WHOLE(BIT_OR, a | b)
        WHOLE(BIT_XOR, a ^ b)
        WHOLE(LCM, lcm(a, b))
        WHOLE(WHOLE_POWER, whole_power(a, b))

        EXACT(EQUAL, a == b)
        EXACT(NOT_EQUAL, a != b)
        EXACT(GREATER, a > b)
        EXACT(GREATER_EQUAL, a >= b)
        EXACT(LESSER, a < b)
        EXACT(LESSER_EQUAL, a <= b)
        EXACT(AND, a != 0 && b != 0)
        EXACT(OR, a != 0 || b != 0)
        EXACT(XOR, (a != 0) != (b != 0))

        EXACT(SELECT, c != 0 ? a : b)
        EXACT(CLIP, a > c ? c : a < b ? b : a)
        VECTOR(MASK, a * (b * c))
        VECTOR(SMOOTH_L1, fabs(a) * b > 1 ? fabs(a) - HALF / b : HALF * a * a * b)

        EXACT(RELU, a <= 0 ? T(0) : a)
        VECTOR(SIGMOID, 1 / (1 + exp(-a)))
        VECTOR(SWISH, a * (1 / (1 + exp(-a))))
        VECTOR(SOFTSIGN, a / (1 + fabs(a)))
        VECTOR(SOFTRELU, (a > 0 ? a : T(0)) + log1p(exp(-fabs(a))))
        VECTOR(QUADRATIC, a * (b * a + c) + d)
        VECTOR(HARD_SIGMOID, b * a + c < 0 ? T(0) : b * a + c > 1 ? T(1) : b * a + c)
        VECTOR(LEAKY, a > 0 ? a : a * b)
        VECTOR(ELU, c * (a > 0 ? a : b * expm1(a)))
        VECTOR(GELU, HALF * a * (1 + erf(a * T(SQRT_HALF))))

        EXACT(RELU_BACKWARD, times(a, is_nan(b) ? b : T(b > 0)))
        VECTOR(SIGMOID_BACKWARD, a * (b * (1 - b)))
        VECTOR(TANH_BACKWARD, a * (1 - b * b))
        EXACT(CLIP_BACKWARD, b > d || b < c ? T(0) : a)
        VECTOR(LEAKY_BACKWARD, b > 0 ? a : a * c)
        VECTOR(GELU_SLOPE, HALF + HALF * erf(a * T(SQRT_HALF)) + a * T(NORMAL_PEAK) * exp(-HALF * a * a))
    }
    return results;
}

template <typename T>
struct Operand {
    // Without them, the operand is `constant`.
    Elements elements;
    alignas(8) T constant;
    // A bit for each axis along which it advances. Along the others it repeats.
    uint64 advances;
};

template <typename T>
struct Map {
    Operand<T> operands[MAX_OPERANDS];
    Elements output;
    // A quad never spans two rows, so each row of the innermost axis ends with its own short one.
    int64 quads;
    uint32 function;
    int32 rank;
    // The output's axes, from the innermost.
    int64 lengths[MAX_RANK];
};

template <typename T>
INLINE void map(const Map<T>& job) {
    const int64 width = job.lengths[0];
    const uint64 quads_in_row = (width + QUAD - 1) / QUAD;
    FOR_EACH_ELEMENT(quad, job.quads) {
        const uint64 row = job.rank > 1 ? quad / quads_in_row : 0;
        const int64 column = (quad - row * quads_in_row) * QUAD;
        const int count = int(min(int64(QUAD), width - column));

        int64 offsets[MAX_OPERANDS], strides[MAX_OPERANDS];
#pragma unroll
        for (int at = 0; at < MAX_OPERANDS; ++at) {
            const bool advances = job.operands[at].advances & 1;
            offsets[at] = advances ? column : 0;
            strides[at] = advances ? width : 1;
        }
        uint64 rest = row;
#pragma unroll 1
        for (int axis = 1; axis < job.rank; ++axis) {
            const uint64 length = job.lengths[axis];
            const uint64 outer = axis + 1 < job.rank ? rest / length : 0;
#pragma unroll
            for (int at = 0; at < MAX_OPERANDS; ++at) {
                if (job.operands[at].advances >> axis & 1) {
                    offsets[at] += (rest - outer * length) * strides[at];
                    strides[at] *= length;
                }
            }
            rest = outer;
        }

        Quad<T> in[MAX_OPERANDS];
#pragma unroll
        for (int at = 0; at < MAX_OPERANDS; ++at) {
            const Operand<T>& operand = job.operands[at];
            in[at] = operand.elements.exists()
                         ? operand.elements.template load<T>(offsets[at], operand.advances & 1 ? count : 1)
                         : repeated(operand.constant);
        }
        Quad<T> results = apply(job.function, in);
        if (job.output.dtype > FLOAT16) FOR_QUAD(at) results[at] = snapped(results[at]);
        job.output.store(row * width + column, count, results);
    }
}

struct Terms {
    Elements arrays[16];
};

template <typename T>
INLINE void add(const Terms& terms, int term_count, Elements output, int64 size) {
    FOR_EACH_QUAD(start, count, size) {
        Quad<T> sums = {};
#pragma unroll 1
        for (int term = 0; term < term_count; ++term) {
            const Quad<T> values = terms.arrays[term].load<T>(start, count);
            FOR_QUAD(at) sums[at] = plus(sums[at], values[at]);
        }
        output.store(start, count, sums);
    }
}

// The bounds keep the rare long formulas from taking the registers that float32 needs for occupancy.
#define DEFINE(T) \
    KERNEL __launch_bounds__(256, 16 / sizeof(T)) map_##T(const __grid_constant__ Map<T> job) { map(job); } \
    KERNEL add_##T(const __grid_constant__ Terms terms, int term_count, Elements output, int64 size) { \
        add<T>(terms, term_count, output, size); \
    }
FOR_ARITHMETIC(DEFINE)
