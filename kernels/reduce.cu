// The passes of a reduction, each of which folds segments of one axis. Segments depend on the shape
// alone and totals use no atomics, so results repeat exactly.
#include "elements.cuh"

enum Finish : int32 { NOTHING, MEAN, ROOT };

// Folds (outer, length, inner) into (outer, segments, inner).
struct Pass {
    Elements data, totals;
    int64 outer, length, inner, segments;
    double identity;
    // What MEAN divides by, or what ROOT adds first.
    double argument;
    uint32 fold;
    Finish finish;
};

// A line for each row of the table in src/ops/reduce/fold.rs: what `x` contributes, and how totals combine.
#define FOLDS(FOLD) \
    FOLD(SUM, x, plus(a, b)) \
    FOLD(NAN_SUM, is_nan(x) ? T(0) : x, plus(a, b)) \
    FOLD(PRODUCT, x, times(a, b)) \
    FOLD(NAN_PRODUCT, is_nan(x) ? T(1) : x, times(a, b)) \
    FOLD(MAXIMUM, x, b > a || is_nan(b) ? b : a) \
    FOLD(MINIMUM, x, b < a || is_nan(b) ? b : a) \
    FOLD(MAGNITUDES, x < 0 ? -x : x, plus(a, b)) \
    FOLD(SQUARES, times(x, x), plus(a, b)) \
    FOLD(NOT_FINITE, T(is_nan(x - x)), plus(a, b))

// Adds the first `count` values to their totals.
template <typename T>
INLINE void accumulate(uint32 fold, Quad<T>& totals, Quad<T> values, int count) {
#define FOLD(name, term, combination) \
    case code(#name): \
        FOR_QUAD(at) { \
            const T x = values[at], a = totals[at], b = term; \
            if (at < count) totals[at] = combination; \
        } \
        break;
    switch (fold) { FOLDS(FOLD) }
#undef FOLD
}

template <typename T>
INLINE T combine(uint32 fold, T a, T b) {
#define FOLD(name, term, combination) case code(#name): return combination;
    switch (fold) { FOLDS(FOLD) }
#undef FOLD
    return a;
}

template <typename T>
INLINE T finished(const Pass& pass, T total) {
    if constexpr (IS_FLOAT<T>) {
        if (pass.finish == ROOT) return sqrt(total + T(pass.argument));
    }
    return pass.finish == MEAN ? over(total, T(pass.argument)) : total;
}

// For an inner length of 1. `lanes` neighbouring threads, a power of two up to a warp, share a segment.
template <typename T>
INLINE void fold_rows(const Pass& pass, int lanes) {
    const int64 totals = pass.outer * pass.segments;
    const int64 segment = ((pass.length + pass.segments - 1) / pass.segments + QUAD - 1) / QUAD * QUAD;
    // Whole warps go round together, since they shuffle.
    FOR_EACH_ELEMENT(thread, (totals * lanes + WARP - 1) / WARP * WARP) {
        const int64 index = thread >> (__ffs(lanes) - 1), lane = thread & (lanes - 1);
        const int64 row = index / pass.segments, first = index % pass.segments * segment;
        const int64 end = index < totals ? min(first + segment, pass.length) : 0;
        Quad<T> partials = repeated(cast<T>(pass.identity));
#pragma unroll 1
        for (int64 at = first + lane * QUAD; at < end; at += lanes * QUAD) {
            const int count = int(min(int64(QUAD), end - at));
            accumulate(pass.fold, partials, pass.data.load<T>(row * pass.length + at, count), count);
        }
        T total = combine(pass.fold, combine(pass.fold, partials[0], partials[1]),
                          combine(pass.fold, partials[2], partials[3]));
#pragma unroll 1
        for (int bits = lanes / 2; bits > 0; bits /= 2) total = combine(pass.fold, total, exchange(total, bits));
        if (lane == 0 && index < totals) pass.totals.set(index, finished(pass, total));
    }
}

// A thread folds four columns. Segments interleave their rows, so that neighbouring threads read
// neighbouring memory however narrow the rows are.
template <typename T>
INLINE void fold_columns(const Pass& pass) {
    const int64 quads = (pass.inner + QUAD - 1) / QUAD;
    FOR_EACH_ELEMENT(thread, pass.outer * pass.segments * quads) {
        const int64 line = thread / quads, column = thread % quads * QUAD;
        const int64 start = line / pass.segments * pass.length * pass.inner + column;
        const int count = int(min(int64(QUAD), pass.inner - column));
        Quad<T> totals = repeated(cast<T>(pass.identity));
#pragma unroll 1
        for (int64 row = line % pass.segments; row < pass.length; row += pass.segments) {
            accumulate(pass.fold, totals, pass.data.load<T>(start + row * pass.inner, count), QUAD);
        }
        FOR_QUAD(at) totals[at] = finished(pass, totals[at]);
        pass.totals.store(line * pass.inner + column, count, totals);
    }
}

// Lowers each of `indices` to the first position along `length` that holds its extreme, or a NaN.
template <typename T>
INLINE void find(Elements data, Elements extremes, uint64* indices, int64 size, int64 length, int64 inner) {
    FOR_EACH_ELEMENT(at, size) {
        const uint64 line = at / inner, position = line % length, result = line / length * inner + at % inner;
        const T x = data.get<T>(at);
        // Looking first spares most of the atomics when there are many ties.
        if ((x == extremes.get<T>(result) || is_nan(x)) && position < indices[result]) {
            atomicMin(&indices[result], position);
        }
    }
}

// Running totals along the middle axis of (outer, length, inner), a thread to a segment of each line.
struct Scan {
    Elements data;
    // Without it, the launch only writes each segment's sum to `ends`.
    Elements output;
    // (outer, segments, inner). With an output, it holds the running total at the end of each segment.
    Elements ends;
    int64 outer, length, inner, segment;
    int64 is_backward;
};

template <typename T>
INLINE void scan(const Scan& job) {
    const int64 segments = (job.length + job.segment - 1) / job.segment;
    FOR_EACH_ELEMENT(thread, job.outer * segments * job.inner) {
        const int64 line = thread / job.inner, first = line % segments * job.segment;
        const int64 start = line / segments * job.length * job.inner + thread % job.inner;
        T total = job.output.exists() && first > 0 ? job.ends.get<T>(thread - job.inner) : T(0);
#pragma unroll 1
        for (int64 step = first; step < min(first + job.segment, job.length); ++step) {
            const int64 at = start + (job.is_backward ? job.length - 1 - step : step) * job.inner;
            total = plus(total, job.data.get<T>(at));
            if (job.output.exists()) job.output.set(at, total);
        }
        if (!job.output.exists()) job.ends.set(thread, total);
    }
}

#define DEFINE(T) \
    KERNEL fold_rows_##T(Pass pass, int lanes) { fold_rows<T>(pass, lanes); } \
    KERNEL fold_columns_##T(Pass pass) { fold_columns<T>(pass); } \
    KERNEL scan_##T(Scan job) { scan<T>(job); } \
    KERNEL find_##T(Elements data, Elements extremes, uint64* indices, int64 size, int64 length, int64 inner) { \
        find<T>(data, extremes, indices, size, length, inner); \
    }
FOR_ARITHMETIC(DEFINE)
