// Layer, instance and group normalisation, with a team for each line, and local response normalisation.
#include "moments.cuh"

template <typename Real>
struct Statistics {
    // `inverse` is one over the deviation.
    Real mean, inverse;

    INLINE Real normalized(Real value) const { return (value - mean) * inverse; }
};

struct Rows {
    Lines lines;
    double eps;
    // Whether gamma and beta have an element for each position of a line. Otherwise the lines take
    // theirs in turn.
    int64 scales_columns;
    Divisor parameters;

    // The elements of gamma or beta for a pack. Its empty slots may get any.
    template <typename T>
    INLINE Values<T> parameter(const T* all, const Line& line, const Pack<T>& pack, int64 position) const {
        if (scales_columns) return Pack<T>{position, 1, pack.present}.load(all);
        const Accumulator<T> own = all[parameters.remainder(line.index)];
        Values<T> values;
        FOR_PACK(slot) values[slot] = own;
        return values;
    }

    // Those of a line, from what each member has seen of it.
    template <typename T, typename Real = Accumulator<T>>
    INLINE Statistics<Real> statistics(const Line& line, const RunningMoments<T>& seen) const {
        const Real length = lines.length, mean = line.sum(seen.count * (seen.origin + seen.offset)) / length;
        const Real gap = seen.origin - mean + seen.offset;
        return {mean, 1 / sqrt(line.sum(seen.squares + seen.count * gap * gap) / length + Real(eps))};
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
            RunningMoments<T> seen;
            for_each_pack(line, data, [&](const Pack<T>& pack, int64) { seen.add(pack, pack.load(data)); });
            const auto own = rows.statistics(line, seen);
            for_each_pack(line, data, [&](const Pack<T>& pack, int64 position) {
                Values<T> values = pack.load(data);
                const Values<T> scales = rows.parameter(gamma, line, pack, position);
                const Values<T> shifts = rows.parameter(beta, line, pack, position);
                FOR_PACK(slot) values[slot] = own.normalized(values[slot]) * scales[slot] + shifts[slot];
                pack.store(output, values);
            });
            if (line.leads()) means[line.index] = T(own.mean), deviations[line.index] = T(1 / own.inverse);
        }
    }
};
FOR_FLOATS(TYPED_KERNEL, forward, Forward)

// The data's gradient. It takes the statistics again, at full precision, and keeps them for the gradients
// of gamma and beta.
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
            const auto scaled_head = [&](const Pack<T>& pack, int64 position) {
                Values<T> heads = pack.load(head);
                const Values<T> scales = rows.parameter(gamma, line, pack, position);
                FOR_PACK(slot) heads[slot] *= scales[slot];
                return heads;
            };
            // The mean is not known yet, so `weighted` measures from the thread's origin at first.
            RunningMoments<T> seen;
            Real plain = 0, weighted = 0;
            for_each_pack(line, data, [&](const Pack<T>& pack, int64 position) {
                const Values<T> values = pack.load(data), heads = scaled_head(pack, position);
                seen.add(pack, values);
                FOR_PACK(slot) {
                    if (!pack.has(slot)) continue;
                    plain += heads[slot];
                    weighted += heads[slot] * (values[slot] - seen.origin);
                }
            });
            const auto own = rows.statistics(line, seen);
            const Real share = 1 / Real(rows.lines.length);
            weighted = line.sum(weighted + (seen.origin - own.mean) * plain) * own.inverse * share;
            plain = line.sum(plain) * share;
            for_each_pack(line, data, [&](const Pack<T>& pack, int64 position) {
                Values<T> values = pack.load(data);
                const Values<T> heads = scaled_head(pack, position);
                FOR_PACK(slot) {
                    const Real normal = own.normalized(values[slot]);
                    values[slot] = (heads[slot] - plain - normal * weighted) * own.inverse;
                }
                pack.store(gradient, values);
            });
            if (line.leads()) statistics[line.index] = own;
        }
    }
};
FOR_FLOATS(TYPED_KERNEL, backward, Backward)

// Parts of the gradients of gamma and beta, where they scale the columns of contiguous lines. Each pack of
// columns is a channel, and the sums have the shape (parts, columns).
template <typename T>
struct ColumnSums {
    using Real = Accumulator<T>;
    const T *data, *head;
    const Statistics<Real>* statistics;
    Real *gamma_sums, *beta_sums;
    int64 columns;
    Channels parts;

    INLINE void run() const {
        FOR_EACH_BLOCK(block, parts.teams.blocks) {
            const Part part(parts, block);
            const auto in_row = [&](int64 row) {
                return Pack<T>::in_line(row * columns, 1, columns, part.channel * PACK<T>);
            };
            Values<T> plain = {}, weighted = {};
            part.for_each([&](int64 row, int64, int64) {
                const Values<T> heads = in_row(row).load(head), values = in_row(row).load(data);
                const auto own = statistics[row];
                FOR_PACK(slot) {
                    plain[slot] += heads[slot];
                    weighted[slot] += heads[slot] * own.normalized(values[slot]);
                }
            });
            const auto add = [](Values<T> a, const Values<T>& b) {
                FOR_PACK(slot) a[slot] += b[slot];
                return a;
            };
            plain = part.reduce(plain, add), weighted = part.reduce(weighted, add);
            if (!part.leads()) continue;
            const Pack<T> sums = in_row(parts.channels.quotient(part.index));
            FOR_PACK(slot) {
                if (!sums.has(slot)) continue;
                gamma_sums[sums.start + slot] = weighted[slot];
                beta_sums[sums.start + slot] = plain[slot];
            }
        }
    }
};
FOR_FLOATS(TYPED_KERNEL, column_sums, ColumnSums)

// The same for any other layout. The elements of gamma and beta are the channels.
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
                weighted += head[at] * own.normalized(data[at]);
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
