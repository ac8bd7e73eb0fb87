// Pooling and its gradient. src/cpu/pooling.rs defines the edge cases.
#include "window.cuh"

enum Pool : int64 { MAXIMUM, AVERAGE, AVERAGE_WITH_PADDING, SUM, SQUARE_NORM, CUBE_NORM };

struct Range {
    int64 first, end;

    INLINE int64 size() const { return max(end - first, 0ll); }
};

// The inputs in an output's window, counting `margin` more at each end of the axis.
INLINE Range inputs_of(const Axis& axis, int64 output, int64 margin = 0) {
    const int64 first = axis.input_of(output, 0);
    return {max(first, -margin), min(first + axis.kernel.value, axis.input.value + margin)};
}

// The outputs whose windows hold an input.
INLINE Range outputs_of(const Axis& axis, int64 input) {
    const int64 padded = input + axis.pad, before = padded - axis.kernel.value;
    return {before < 0 ? 0 : axis.stride.quotient(before) + 1,
            min(axis.stride.quotient(padded) + 1, axis.output.value)};
}

// What an average divides by.
template <typename Sum>
INLINE Sum divisor(const Window& window, Pool pool, const Point& output) {
    const auto size = [=](const Axis& axis, int64 at) {
        return Sum(inputs_of(axis, at, pool == AVERAGE_WITH_PADDING ? axis.pad : 0).size());
    };
    return max(size(window.depth, output.z) * size(window.height, output.y) * size(window.width, output.x),
               Sum(1));
}

// A team shares the width of each window, which for global pooling is the whole plane.
template <typename T>
struct Forward {
    using Sum = Accumulator<T>;
    const T* input;
    T* output;
    Pool pool;
    Window window;
    Teams teams;

    INLINE void run() const {
        const auto combine = [&](Sum a, Sum b) { return pool != MAXIMUM ? a + b : b > a ? b : a; };
        FOR_EACH_BLOCK(block, teams.blocks) {
            const Team team(teams, block);
            const Point at = window.output_at(team.index);
            const Range zs = team.is_idle ? Range{} : inputs_of(window.depth, at.z);
            const Range ys = inputs_of(window.height, at.y), xs = inputs_of(window.width, at.x);
            Sum result = pool == MAXIMUM ? lowest<Sum>() : 0;
            ROLLED for (int64 z = zs.first; z < zs.end; ++z) {
                ROLLED for (int64 y = ys.first; y < ys.end; ++y) {
                    ROLLED for (int64 x = xs.first + team.member; x < xs.end; x += team.size) {
                        const Sum value = input[window.input_index(at.plane, z, y, x)];
                        result = combine(result, pool < SQUARE_NORM
                                                     ? value
                                                     : value * value * (pool == CUBE_NORM ? value : 1));
                    }
                }
            }
            result = team.reduce(result, combine);
            if (pool == AVERAGE || pool == AVERAGE_WITH_PADDING) result /= divisor<Sum>(window, pool, at);
            else if (pool == SQUARE_NORM) result = sqrt(result);
            else if (pool == CUBE_NORM) result = cbrt(result);
            if (team.leads()) output[team.index] = T(result);
        }
    }
};
FOR_FLOATS(TYPED_KERNEL, forward, Forward)

// Each input collects from its windows, so there are no atomics and results repeat.
template <typename T>
struct Backward {
    using Sum = Accumulator<T>;
    // Only the maximum and the norms have `input` and `output`.
    const T *head, *input, *output;
    T* gradient;
    Pool pool;
    Window window;
    int64 count;

    // Whether no element of the window before `index` has the same value.
    INLINE bool is_first(const Point& at, int64 index, Sum value) const {
        const Range zs = inputs_of(window.depth, at.z), ys = inputs_of(window.height, at.y);
        const Range xs = inputs_of(window.width, at.x);
        ROLLED for (int64 z = zs.first; z < zs.end; ++z) {
            ROLLED for (int64 y = ys.first; y < ys.end; ++y) {
                ROLLED for (int64 x = xs.first; x < xs.end; ++x) {
                    const int64 other = window.input_index(at.plane, z, y, x);
                    if (Sum(input[other]) == value) return other == index;
                }
            }
        }
        return false;
    }

    INLINE Sum power(Sum value) const { return pool == CUBE_NORM ? value * value : value; }

    INLINE Sum share(const Point& at, int64 index, Sum value) const {
        const int64 own = window.output_index(at.plane, at.z, at.y, at.x);
        if (pool == SUM) return head[own];
        if (pool == AVERAGE || pool == AVERAGE_WITH_PADDING)
            return Sum(head[own]) / divisor<Sum>(window, pool, at);
        const Sum result = output[own];
        if (pool == MAXIMUM) return result == value && is_first(at, index, value) ? Sum(head[own]) : 0;
        return result == 0 ? 0 : Sum(head[own]) / power(result);
    }

    INLINE void run() const {
        FOR_EACH_ELEMENT(index, count) {
            Point at = window.input_at(index);
            const Range zs = outputs_of(window.depth, at.z), ys = outputs_of(window.height, at.y);
            const Range xs = outputs_of(window.width, at.x);
            const Sum value = input ? Sum(input[index]) : 0;
            Sum sum = 0;
            ROLLED for (at.z = zs.first; at.z < zs.end; ++at.z) {
                ROLLED for (at.y = ys.first; at.y < ys.end; ++at.y) {
                    ROLLED for (at.x = xs.first; at.x < xs.end; ++at.x) sum += share(at, index, value);
                }
            }
            gradient[index] = T(pool < SQUARE_NORM ? sum : sum * power(value));
        }
    }
};
FOR_FLOATS(TYPED_KERNEL, backward, Backward)
