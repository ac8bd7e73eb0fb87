// Arrays whose element type is known only at run time, read and written four elements at a time.
//
// All threads take the same branch on the type, so one kernel serves every type that shares its
// arithmetic. This is the counterpart of `Elements` on the CPU.
#pragma once
#include "common.cuh"

template <typename A, typename B> constexpr bool IS_SAME = false;
template <typename A> constexpr bool IS_SAME<A, A> = true;
template <typename T> constexpr bool IS_FLOAT = !IS_SAME<Accumulator<T>, int64>;

// Each calls DEFINE(type) for the types that arithmetic is done in.
#define FOR_REALS(DEFINE) DEFINE(float32) DEFINE(float64)
#define FOR_ARITHMETIC(DEFINE) FOR_REALS(DEFINE) DEFINE(int64)

// The number that stands for a name in a switch, as `launch_code` computes it: FNV-1a.
constexpr uint32 code(const char* name, uint32 hash = 2166136261u) {
    return *name ? code(name + 1, (hash ^ uint32(*name)) * 16777619u) : hash;
}

template <typename T>
INLINE T infinity() { return T(__int_as_float(0x7f800000)); }

// Converts as `Element::cast` does: to an integer it truncates, then wraps, and NaN gives 0.
template <typename T, typename S>
INLINE T cast(S value) {
    if constexpr (IS_SAME<S, float16>) return cast<T>(float(value));
    else if constexpr (IS_FLOAT<T> || IS_SAME<T, Bool> || !IS_FLOAT<S>) return T(value);
    else if constexpr (IS_SAME<S, float32>) return T(value == value ? __float2ll_rz(value) : 0);
    else return T(value == value ? __double2ll_rz(value) : 0);
}

constexpr int QUAD = 4;

template <typename T>
struct Quad {
    T elements[QUAD];

    INLINE T& operator[](int at) { return elements[at]; }
    INLINE T operator[](int at) const { return elements[at]; }
};

#define FOR_QUAD(at) _Pragma("unroll") for (int at = 0; at < QUAD; ++at)

// Spreads 0..size over the grid in quads; see `Grid::quads`. The last may have a `count` under four.
#define FOR_EACH_QUAD(start, count, size) \
    FOR_EACH_ELEMENT(quad_, ((size) + QUAD - 1) / QUAD) \
    if (const int64 start = quad_ * QUAD; const int count = int(min(int64(QUAD), (size) - start)))

template <typename T>
INLINE Quad<T> repeated(T value) { return {{value, value, value, value}}; }

// MXNet's type codes.
enum DType : int32 { FLOAT32, FLOAT64, FLOAT16, UINT8, INT32, INT8, INT64, BOOL };

struct Elements {
    uint64 address;
    DType dtype;
    // Whether it matters only if an element is zero. Narrowing must then not round one to zero.
    int32 is_condition;

    INLINE bool exists() const { return address != 0; }

    // Calls `use` with a pointer of the elements' type. With FLOATS, the others are left out of the code.
    template <bool FLOATS, typename Use>
    INLINE void typed(Use use) const {
        void* data = __cvta_global_to_generic(address);
        if (dtype == FLOAT32) use(static_cast<float32*>(data));
        else if (dtype == FLOAT16) use(static_cast<float16*>(data));
        else if (FLOATS || dtype == FLOAT64) use(static_cast<float64*>(data));
        else if (dtype == UINT8) use(static_cast<uint8*>(data));
        else if (dtype == INT32) use(static_cast<int32*>(data));
        else if (dtype == INT8) use(static_cast<int8*>(data));
        else if (dtype == INT64) use(static_cast<int64*>(data));
        else use(static_cast<Bool*>(data));
    }

    template <typename T>
    INLINE T get(int64 at) const {
        T value;
        typed<false>([&](auto* data) { value = cast<T>(data[at]); });
        return value;
    }

    template <typename T>
    INLINE void set(int64 at, T value) const {
        typed<false>([&](auto* data) { put(data[at], value); });
    }

    // Reads `count` elements, from 1 to 4. The rest of the quad repeats the last.
    template <typename T, bool FLOATS = false>
    INLINE Quad<T> load(int64 start, int count) const {
        Quad<T> values;
        typed<FLOATS>([&](auto* data) { values = load_from<T>(data + start, count); });
        return values;
    }

    template <bool FLOATS = false, typename T>
    INLINE void store(int64 start, int count, Quad<T> values) const {
        typed<FLOATS>([&](auto* data) { store_to(data + start, count, values); });
    }

  private:
    template <typename S, typename T>
    static INLINE void put(S& target, T value) { target = cast<S>(value); }

    template <typename S>
    static INLINE bool is_vector(const S* data, int count) {
        return count == QUAD && reinterpret_cast<uint64>(data) % sizeof(Vector<S, QUAD>) == 0;
    }

    template <typename T, typename S>
    INLINE Quad<T> load_from(const S* data, int count) const {
        Vector<S, QUAD> stored;
        if (is_vector(data, count)) {
            stored = *reinterpret_cast<const Vector<S, QUAD>*>(data);
        } else {
            FOR_QUAD(at) stored.elements[at] = data[min(at, count - 1)];
        }
        constexpr bool NARROWS = IS_FLOAT<S> && (!IS_FLOAT<T> || sizeof(T) < sizeof(S));
        Quad<T> values;
        FOR_QUAD(at) {
            const S element = stored.elements[at];
            values[at] = NARROWS && is_condition ? T(element != 0) : cast<T>(element);
        }
        return values;
    }

    template <typename S, typename T>
    static INLINE void store_to(S* data, int count, Quad<T> values) {
        Vector<S, QUAD> stored;
        FOR_QUAD(at) stored.elements[at] = cast<S>(values[at]);
        if (is_vector(data, count)) {
            *reinterpret_cast<Vector<S, QUAD>*>(data) = stored;
        } else {
            FOR_QUAD(at) if (at < count) data[at] = stored.elements[at];
        }
    }
};

// Arithmetic as `Number` has it: integers wrap, and dividing one by zero gives zero.
template <typename T> INLINE T plus(T a, T b) { return a + b; }
template <typename T> INLINE T minus(T a, T b) { return a - b; }
template <typename T> INLINE T times(T a, T b) { return a * b; }
template <typename T> INLINE T over(T a, T b) { return a / b; }
INLINE int64 plus(int64 a, int64 b) { return uint64(a) + uint64(b); }
INLINE int64 minus(int64 a, int64 b) { return uint64(a) - uint64(b); }
INLINE int64 times(int64 a, int64 b) { return uint64(a) * uint64(b); }
INLINE int64 over(int64 a, int64 b) { return b == 0 ? 0 : b == -1 ? minus(0ll, a) : a / b; }

template <typename T> INLINE bool is_nan(T x) { return x != x; }
template <typename T> INLINE T sign(T x) { return T(x > 0) - T(x < 0); }
