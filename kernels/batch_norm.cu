// BatchNorm. Teams sum parts of each channel, and only the last kernel of a pass writes to its arrays.
#include "affine.cuh"
#include "moments.cuh"

template <typename Real>
struct Moments {
    // `squares` is the sum of squared distances from the mean.
    Real count, mean, squares;

    // Chan, Golub and LeVeque's formula.
    static INLINE Moments merged(Moments a, Moments b) {
        if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
        const Real count = a.count + b.count, share = b.count / count, gap = b.mean - a.mean;
        return {count, a.mean + gap * share, a.squares + b.squares + gap * gap * a.count * share};
    }
};

template <typename T>
struct PartMoments {
    using Real = Accumulator<T>;
    const T* data;
    Moments<Real>* moments;
    ChannelPacks packs;

    INLINE void run() const {
        FOR_EACH_BLOCK(block, packs.parts.teams.blocks) {
            const Part part(packs.parts, block);
            RunningMoments<T> seen;
            packs.for_each(part, data, [&](const Pack<T>& pack) { seen.add(pack, pack.load(data)); });
            const Moments<Real> own = {seen.count, seen.origin + seen.offset, seen.squares};
            const auto all = part.reduce(own, [](auto a, auto b) { return Moments<Real>::merged(a, b); });
            if (part.leads()) moments[part.index] = all;
        }
    }
};
FOR_FLOATS(TYPED_KERNEL, part_moments, PartMoments)

template <typename Real>
struct MergeMoments {
    const Moments<Real>* parts;
    Real *means, *variances;
    Lines lines;

    INLINE void run() const {
        FOR_EACH_BLOCK(block, lines.teams.blocks) {
            const Line line(lines, block);
            Moments<Real> all = {};
            line.for_each([&](int64, int64 at) { all = Moments<Real>::merged(all, parts[at]); });
            all = line.reduce(all, [](auto a, auto b) { return Moments<Real>::merged(a, b); });
            if (!line.leads()) continue;
            means[line.index] = all.mean;
            variances[line.index] = all.squares / all.count;
        }
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, merge_moments, MergeMoments)

template <typename T>
struct Forward {
    using Real = Accumulator<T>;
    // A null gamma stands for ones.
    const Real *gamma, *beta, *means, *variances;
    // The moving statistics are null unless they are to be updated.
    Real *used_means, *inverses, *moving_means, *moving_variances;
    double eps, momentum;
    // Whether `inverses` gets the variances.
    int64 gives_variance;
    Planes<T> planes;

    INLINE Real inverse(int64 channel) const { return rsqrt(variances[channel] + Real(eps)); }

    INLINE void run() const {
        planes.apply([&](int64 channel) {
            return Affine<Real>{means[channel], inverse(channel) * (gamma ? gamma[channel] : 1),
                                beta[channel], 0};
        });
        FOR_EACH_ELEMENT(channel, planes.channels.value) {
            used_means[channel] = means[channel];
            inverses[channel] = gives_variance ? variances[channel] : inverse(channel);
            if (!moving_means) continue;
            moving_means[channel] = moving_means[channel] * momentum + means[channel] * (1 - momentum);
            moving_variances[channel] =
                moving_variances[channel] * momentum + variances[channel] * (1 - momentum);
        }
    }
};
FOR_FLOATS(TYPED_KERNEL, forward, Forward)

// For each part the sum of the head, and after all of those the sum of head * (x - mean).
template <typename T>
struct PartSums {
    using Real = Accumulator<T>;
    const T *head, *data;
    const Real* means;
    Real* sums;
    ChannelPacks packs;

    INLINE void run() const {
        const Teams& teams = packs.parts.teams;
        FOR_EACH_BLOCK(block, teams.blocks) {
            const Part part(packs.parts, block);
            const Real mean = means[part.channel];
            Real plain = 0, weighted = 0;
            packs.for_each(part, data, [&](const Pack<T>& pack) {
                const Values<T> heads = pack.load(head), values = pack.load(data);
                FOR_PACK(slot) {
                    plain += heads[slot];
                    if (pack.has(slot)) weighted += heads[slot] * (values[slot] - mean);
                }
            });
            plain = part.sum(plain), weighted = part.sum(weighted);
            if (part.leads()) sums[part.index] = plain, sums[teams.count + part.index] = weighted;
        }
    }
};
FOR_FLOATS(TYPED_KERNEL, part_sums, PartSums)

template <typename T>
struct Backward {
    using Real = Accumulator<T>;
    const Real *means, *inverses, *gamma, *sums;
    Real *gamma_gradient, *beta_gradient;
    // One over the elements of a channel.
    double share;
    // With fixed statistics, the head takes the place of the data and there is no other.
    Planes<T> planes;

    INLINE void run() const {
        const Real *plain = sums, *weighted = sums + planes.channels.value;
        planes.apply([&](int64 channel) {
            const Real inverse = inverses[channel], gain = inverse * (gamma ? gamma[channel] : 1);
            const Real lost = -gain * Real(share), slope = lost * inverse * inverse * weighted[channel];
            const Real mean = means[channel], shift = lost * plain[channel];
            // NVRTC 12.0 never finishes if this is a branch.
            const bool is_fixed = !planes.head;
            return Affine<Real>{is_fixed ? 0 : mean, is_fixed ? gain : slope, is_fixed ? 0 : shift,
                                is_fixed ? 0 : gain};
        });
        FOR_EACH_ELEMENT(channel, planes.channels.value) {
            gamma_gradient[channel] = weighted[channel] * inverses[channel];
            beta_gradient[channel] = plain[channel];
        }
    }
};
FOR_FLOATS(TYPED_KERNEL, backward, Backward)
