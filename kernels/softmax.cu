// Softmax and its logarithm, and their gradients, with a team for each distribution.
#include "teams.cuh"

template <typename T>
struct Forward {
    using Sum = Accumulator<T>;
    const T* input;
    T* output;
    // If they exist, only that many leading elements count, and the rest become 0.
    Elements lengths;
    double factor;
    int64 is_log;
    Lines lines;

    INLINE void run() const {
        // Applying the factor's size after the greatest element is taken off loses no digits.
        const Sum direction = factor < 0 ? -1 : 1, size = fabs(factor);
        FOR_EACH_BLOCK(block, lines.teams.blocks) {
            const Line whole(lines, block);
            Line line = whole;
            if (lengths.exists() && !line.is_idle)
                line.length = min(line.length, lengths.get<int64>(line.index));
            Sum top = lowest<Sum>();
            line.for_each([&](int64, int64 at) { top = max(top, input[at] * direction); });
            top = line.reduce(top, [](Sum a, Sum b) { return max(a, b); });
            const auto exponent = [&](int64 at) { return (input[at] * direction - top) * size; };
            const Sum sum = line.sum_of<Sum>([&](int64, int64 at) { return exp(exponent(at)); });
            const Sum normalizer = is_log ? log(sum) : 1 / sum;
            whole.for_each([&](int64 position, int64 at) {
                const Sum value = is_log ? exponent(at) - normalizer : exp(exponent(at)) * normalizer;
                output[at] = T(position < line.length ? value : 0);
            });
        }
    }
};
FOR_FLOATS(TYPED_KERNEL, forward, Forward)

template <typename T>
struct Backward {
    using Sum = Accumulator<T>;
    const T *head, *output;
    T* gradient;
    double factor;
    int64 is_log;
    Lines lines;

    INLINE void run() const {
        FOR_EACH_BLOCK(block, lines.teams.blocks) {
            const Line line(lines, block);
            const Sum sum = line.sum_of<Sum>(
                [&](int64, int64 at) { return Sum(head[at]) * (is_log ? 1 : Sum(output[at])); });
            line.for_each([&](int64, int64 at) {
                const Sum h = head[at], y = output[at];
                gradient[at] = T((is_log ? h - exp(y) * sum : y * (h - sum)) * Sum(factor));
            });
        }
    }
};
FOR_FLOATS(TYPED_KERNEL, backward, Backward)
