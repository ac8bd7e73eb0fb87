// Softmax and its logarithm, and their gradients, with a team for each distribution.
#include "packs.cuh"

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
                line.length = max(min(line.length, lengths.get<int64>(line.index)), 0ll);
            // One pass finds both the greatest element and the sum, which is scaled when the former rises.
            Sum own_top = lowest<Sum>(), own_sum = 0;
            for_each_pack(line, input, [&](const Pack<T>& pack, int64) {
                const Values<T> values = pack.load(input);
                const Sum old_top = own_top;
                FOR_PACK(slot) if (pack.has(slot)) own_top = max(own_top, values[slot] * direction);
                own_sum *= exp((old_top - own_top) * size);
                FOR_PACK(slot) {
                    const Sum term = exp((values[slot] * direction - own_top) * size);
                    own_sum += pack.has(slot) ? term : 0;
                }
            });
            const Sum top = line.reduce(own_top, [](Sum a, Sum b) { return max(a, b); });
            const Sum sum = line.sum(own_sum * exp((own_top - top) * size));
            const Sum normalizer = is_log ? log(sum) : 1 / sum;
            for_each_pack(whole, input, [&](const Pack<T>& pack, int64 position) {
                Values<T> values = pack.load(input);
                FOR_PACK(slot) values[slot] = (values[slot] * direction - top) * size;
                if (is_log) FOR_PACK(slot) values[slot] -= normalizer;
                else FOR_PACK(slot) values[slot] = exp(values[slot]) * normalizer;
                const int counted = int(max(min(line.length - position, int64(PACK<T>)), 0ll));
                FOR_PACK(slot) if (slot >= counted) values[slot] = 0;
                pack.store(output, values);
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
            Sum sum = 0;
            for_each_pack(line, head, [&](const Pack<T>& pack, int64) {
                const Values<T> heads = pack.load(head);
                if (is_log) {
                    FOR_PACK(slot) sum += heads[slot];
                } else {
                    const Values<T> values = pack.load(output);
                    FOR_PACK(slot) sum += heads[slot] * values[slot];
                }
            });
            sum = line.sum(sum);
            for_each_pack(line, head, [&](const Pack<T>& pack, int64) {
                const Values<T> heads = pack.load(head);
                Values<T> values = pack.load(output);
                if (is_log) FOR_PACK(slot) values[slot] = heads[slot] - exp(values[slot]) * sum;
                else FOR_PACK(slot) values[slot] *= heads[slot] - sum;
                FOR_PACK(slot) values[slot] *= Sum(factor);
                pack.store(gradient, values);
            });
        }
    }
};
FOR_FLOATS(TYPED_KERNEL, backward, Backward)
