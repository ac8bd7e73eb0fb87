// Layer, instance and group normalisation, with a team for each line, and local response normalisation.
#include "teams.cuh"

template <typename Real>
struct Statistics {
    Real mean, deviation;
};

struct Rows {
    Lines lines;
    double eps;
    // Whether gamma and beta have an element for each position of a line. Otherwise the lines take
    // theirs in turn.
    int64 scales_columns;
    Divisor parameters;

    INLINE int64 parameter(const Line& line, int64 position) const {
        return scales_columns ? position : parameters.remainder(line.index);
    }

    // Two passes, so that a large mean costs no digits. The second finds the line in the cache.
    template <typename T, typename Real = Accumulator<T>>
    INLINE Statistics<Real> statistics(const Line& line, const T* data) const {
        const Real mean = line.sum_of<Real>([&](int64, int64 at) { return data[at]; }) / lines.length;
        const Real squares =
            line.sum_of<Real>([&](int64, int64 at) { return (data[at] - mean) * (data[at] - mean); });
        return {mean, sqrt(squares / lines.length + Real(eps))};
    }
};

template <typename T>
struct Forward {
    const T *data, *gamma, *beta;
    T *output, *means, *deviations;
    Rows rows;

    INLINE void run() const {
        FOR_EACH_BLOCK(block, rows.lines.teams.blocks) {
            const Line line(rows.lines, block);
            const auto own = rows.statistics(line, data);
            const auto inverse = 1 / own.deviation;
            line.for_each([&](int64 position, int64 at) {
                const int64 parameter = rows.parameter(line, position);
                output[at] = T((data[at] - own.mean) * inverse * gamma[parameter] + beta[parameter]);
            });
            if (line.leads()) means[line.index] = T(own.mean), deviations[line.index] = T(own.deviation);
        }
    }
};
FOR_FLOATS(TYPED_KERNEL, forward, Forward)

// The data's gradient. It takes the statistics again, at full precision, and keeps them for `PartSums`.
template <typename T>
struct Backward {
    using Real = Accumulator<T>;
    const T *data, *gamma, *head;
    T* gradient;
    Statistics<Real>* statistics;
    Rows rows;

    INLINE void run() const {
        FOR_EACH_BLOCK(block, rows.lines.teams.blocks) {
            const Line line(rows.lines, block);
            const auto own = rows.statistics(line, data);
            const Real inverse = 1 / own.deviation;
            const auto normal = [&](int64 at) { return (data[at] - own.mean) * inverse; };
            const auto scaled = [&](int64 position, int64 at) {
                return Real(head[at]) * gamma[rows.parameter(line, position)];
            };
            Real plain = 0, weighted = 0;
            line.for_each([&](int64 position, int64 at) {
                plain += scaled(position, at);
                weighted += scaled(position, at) * normal(at);
            });
            plain = line.sum(plain) / rows.lines.length, weighted = line.sum(weighted) / rows.lines.length;
            line.for_each([&](int64 position, int64 at) {
                gradient[at] = T((scaled(position, at) - plain - normal(at) * weighted) * inverse);
            });
            if (line.leads()) statistics[line.index] = own;
        }
    }
};
FOR_FLOATS(TYPED_KERNEL, backward, Backward)

// Parts of the gradients of gamma and beta, whose elements are the channels.
template <typename T>
struct PartSums {
    using Real = Accumulator<T>;
    const T *data, *head;
    const Statistics<Real>* statistics;
    Real *gamma_sums, *beta_sums;
    int64 scales_columns;
    Channels parts;

    INLINE void run() const {
        FOR_EACH_BLOCK(block, parts.teams.blocks) {
            const Part part(parts, block);
            Real plain = 0, weighted = 0;
            part.for_each([&](int64 outer, int64 inner, int64 at) {
                const auto own = statistics[scales_columns ? outer * parts.inner.value + inner
                                                           : outer * parts.channels.value + part.channel];
                plain += head[at];
                weighted += head[at] * (data[at] - own.mean) / own.deviation;
            });
            plain = part.sum(plain), weighted = part.sum(weighted);
            if (part.leads()) gamma_sums[part.index] = weighted, beta_sums[part.index] = plain;
        }
    }
};
FOR_FLOATS(TYPED_KERNEL, part_sums, PartSums)

// Either x * (base + weight * window(x * x)) ^ power, or just window(x), which sums across channels.
template <typename T>
struct LocalResponse {
    using Real = Accumulator<T>;
    const T* data;
    T* output;
    int64 size, reach;
    Divisor channels, inner;
    int64 normalizes;
    double weight, base, power;

    INLINE void run() const {
        FOR_EACH_ELEMENT(index, size) {
            const int64 channel = channels.remainder(inner.quotient(index));
            Real sum = 0;
            ROLLED for (int64 away = -min(reach, channel); away <= min(reach, channels.value - 1 - channel);
                        ++away) {
                const Real value = data[index + away * inner.value];
                sum += normalizes ? value * value : value;
            }
            output[index] =
                T(normalizes ? data[index] * exp(log(Real(base) + Real(weight) * sum) * Real(power)) : sum);
        }
    }
};
FOR_FLOATS(TYPED_KERNEL, local_response, LocalResponse)
