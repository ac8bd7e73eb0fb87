// Sums to which any thread may add. Every floating-point atomic goes through here, so that src/ops/sums.rs can
// make all of them repeat bit for bit.
//
// To that end the kernel runs twice. The first run finds each sum's largest term, and the second adds the terms in
// fixed point, on the scale of that one. Both are integer operations, whose order doesn't matter.
#pragma once
#include "layers.cuh"

enum Summing : int64 { IN_ANY_ORDER, FIND_LARGEST, IN_FIXED_POINT };

// What a term may fill of each 64-bit digit. That is finer than the last place of the largest term, and leaves
// room for 2^35 terms.
constexpr int DIGIT_BITS = 28;

// The first digit of a sum that has infinite terms only records their signs.
constexpr uint64 HAS_PLUS = 1, HAS_MINUS = 2;

// Numbers without a sign are in the order of their bits, with NaN above infinity.
INLINE void raise_to_magnitude(float* largest, float term) {
    atomicMax(reinterpret_cast<uint32*>(largest), __float_as_uint(term) << 1 >> 1);
}
INLINE void raise_to_magnitude(double* largest, double term) {
    atomicMax(reinterpret_cast<uint64*>(largest), uint64(__double_as_longlong(term)) << 1 >> 1);
}

template <typename T>
struct Sums {
    static constexpr int DIGITS = sizeof(T) / 4;

    // Both start as zeros. In fixed point, `values` holds the largest magnitudes until `finish`.
    T* values;
    uint64* digits;
    Summing summing;

    INLINE void add(int64 at, T term) const {
        if (summing == IN_ANY_ORDER) atomicAdd(values + at, term);
        else if (term == 0) return;
        else if (summing == FIND_LARGEST) raise_to_magnitude(values + at, term);
        else if (isfinite(values[at])) add_digits(at, ldexp(term, shift(at)));
        else if (isinf(term)) atomicOr(digits + DIGITS * at, term > 0 ? HAS_PLUS : HAS_MINUS);
    }

    INLINE void finish(int64 at) const {
        const uint64* own = digits + DIGITS * at;
        if (isinf(values[at])) {
            values[at] = (*own & HAS_PLUS ? infinity<T>() : 0) - (*own & HAS_MINUS ? infinity<T>() : 0);
        } else if (values[at] > 0) {
            double total = 0;
            for (int digit = DIGITS - 1; digit >= 0; --digit) total = total / (1 << DIGIT_BITS) + int64(own[digit]);
            values[at] = T(ldexp(total, -shift(at)));
        }
    }

  private:
    // The power of two that makes the largest term fill a digit.
    INLINE int shift(int64 at) const {
        int exponent;
        frexp(values[at], &exponent);
        return DIGIT_BITS - exponent;
    }

    INLINE void add_digits(int64 at, T scaled) const {
        for (int digit = 0; digit < DIGITS; ++digit) {
            const T whole = rint(scaled);
            atomicAdd(digits + DIGITS * at + digit, uint64(int64(whole)));
            scaled = (scaled - whole) * (1 << DIGIT_BITS);
        }
    }
};
