// Bilinear interpolation at arbitrary points. Each sampler is the twin of the Rust struct with its name, but
// visits the points of one bin; see src/ops/resampling/points.rs. Pairs are for the row and the column.
#include "sums.cuh"

#define FOR_AXES(axis) _Pragma("unroll") for (int axis = 0; axis < 2; ++axis)

struct Extent {
    Divisor channels, bins;
    int64 images, planes, size[2];
};

template <typename T>
struct Point {
    int64 plane;
    T at[2], weight;
    int64 slots[2];
    T gains[2];

    INLINE Point clamped(const Extent& extent) const {
        Point moved = *this;
        FOR_AXES(axis) {
            const T last = T(extent.size[axis] - 1);
            if (at[axis] < 0 || at[axis] >= last) moved.at[axis] = at[axis] < 0 ? 0 : last, moved.gains[axis] = 0;
        }
        return moved;
    }
};

// One element of the result, and what places its points.
template <typename T>
struct Bin {
    const T *region, *offsets;
    int64 channel, index;
};

struct Grid {
    static constexpr int COLUMNS = 0;
    int64 unused;

    template <typename T, typename Visit>
    INLINE void for_each(const Extent& extent, const Bin<T>& bin, Visit visit) const {
        Point<T> point = {0, {}, 1, {extent.bins.value + bin.index, bin.index}};
        FOR_AXES(axis) {
            point.gains[axis] = T(extent.size[axis] - 1) / 2;
            point.at[axis] = (bin.offsets[point.slots[axis]] + 1) * point.gains[axis];
        }
        visit(point);
    }
};

struct Taps {
    static constexpr int COLUMNS = 0;
    int64 kernel[2], output[2], stride[2], dilation[2], pad[2], fades;

    template <typename T, typename Visit>
    INLINE void for_each(const Extent& extent, const Bin<T>& bin, Visit visit) const {
        const int64 outputs = output[0] * output[1], tap = bin.index / outputs, own = bin.index % outputs;
        const int64 taps[2] = {tap / kernel[1], tap % kernel[1]}, place[2] = {own / output[1], own % output[1]};
        Point<T> point = {0, {}, 1, {bin.index + tap * outputs, bin.index + (tap + 1) * outputs}, {1, 1}};
        FOR_AXES(axis) {
            const int64 usual = place[axis] * stride[axis] + taps[axis] * dilation[axis] - pad[axis];
            const T at = point.at[axis] = T(usual) + bin.offsets[point.slots[axis]];
            if (!((fades ? at > -1 : at >= 0) && at < T(extent.size[axis]))) return;
        }
        visit(fades ? point : point.clamped(extent));
    }
};

struct Rotated {
    static constexpr int COLUMNS = 6, MAX_SAMPLES = 1024;
    int64 bins[2], samples;
    double scale;

    template <typename T, typename Visit>
    INLINE void for_each(const Extent& extent, const Bin<T>& bin, Visit visit) const {
        const int64 place[2] = {bin.index / bins[1], bin.index % bins[1]};
        T sizes[2], counts[2], sine, cosine;
        FOR_AXES(axis) {
            sizes[axis] = fmax(bin.region[4 - axis] * T(scale), T(1)) / T(bins[axis]);
            counts[axis] = samples ? T(samples) : ceil(sizes[axis]);
            if (!(counts[axis] <= MAX_SAMPLES)) return;
        }
        sine = sinpi(bin.region[5] / 180), cosine = cospi(bin.region[5] / 180);
        const auto along = [&](int axis, T sample) {
            return (T(place[axis]) + sample / counts[axis] - T(bins[axis]) / 2) * sizes[axis];
        };
        ROLLED for (T row = 0.5; row < counts[0]; ++row) {
            ROLLED for (T column = 0.5; column < counts[1]; ++column) {
                const T down = along(0, row), across = along(1, column);
                const T y = down * cosine - across * sine + bin.region[2] * T(scale);
                const T x = across * cosine + down * sine + bin.region[1] * T(scale);
                if (y >= -1 && y <= T(extent.size[0]) && x >= -1 && x <= T(extent.size[1])) {
                    visit(Point<T>{0, {y, x}, 1 / (counts[0] * counts[1])}.clamped(extent));
                }
            }
        }
    }
};

struct Shifted {
    static constexpr int COLUMNS = 5;
    int64 channels, bins, side;
    double scale;
    int64 parts, samples, sharing;
    double gain;

    template <typename T, typename Visit>
    INLINE void for_each(const Extent& extent, const Bin<T>& bin, Visit visit) const {
        const int64 place[2] = {bin.index / bins, bin.index % bins};
        const auto cell = [&](int64 cells) { return place[0] * cells / bins * cells + place[1] * cells / bins; };
        Point<T> point = {cell(side)};
        T starts[2] = {}, steps[2] = {};
        int counts[2] = {};
        const auto counts_at = [&](int axis, int sample) {
            point.at[axis] = starts[axis] + T(sample) * steps[axis];
            return point.at[axis] >= T(-0.5) && point.at[axis] <= T(extent.size[axis]) - T(0.5);
        };
        FOR_AXES(axis) {
            const T start = round(bin.region[2 - axis]) * T(scale) - T(0.5);
            const T size = fmax((round(bin.region[4 - axis]) + 1) * T(scale) - T(0.5) - start, T(0.1));
            starts[axis] = T(place[axis]) * (size / T(bins)) + start;
            steps[axis] = size / T(bins) / T(samples);
            if (sharing) {
                point.slots[axis] = (bin.channel / sharing * 2 + 1 - axis) * parts * parts + cell(parts);
                point.gains[axis] = size * T(gain);
                starts[axis] += bin.offsets[point.slots[axis]] * point.gains[axis];
            }
            ROLLED for (int sample = 0; sample < samples; ++sample) counts[axis] += counts_at(axis, sample);
        }
        point.weight = 1 / T(counts[0] * counts[1]);
        ROLLED for (int row = 0; row < samples; ++row) {
            ROLLED for (int column = 0; column < samples; ++column) {
                if (counts_at(0, row) && counts_at(1, column)) visit(point.clamped(extent));
            }
        }
    }
};

enum Finds : int64 { SAMPLES, DATA_GRADIENT, OFFSET_GRADIENT };

// A thread takes one element of the result or of its head, and adds to `output`, which starts as zeros.
template <typename T, typename Sampler>
struct Pass {
    const T *data, *head, *regions, *offsets;
    Sums<T> output;
    Finds finds;
    int64 count, slots;
    Extent extent;
    Sampler sampler;

    INLINE void run() const {
        const int64 height = extent.size[0], width = extent.size[1];
        FOR_EACH_ELEMENT(index, count) {
            int64 group = index;
            const int64 own = extent.bins.peel(group), channel = extent.channels.peel(group);
            const Bin<T> bin = {regions + group * Sampler::COLUMNS, offsets + group * slots, channel, own};
            const int64 image = Sampler::COLUMNS ? cast<int64>(bin.region[0]) : group;
            if (uint64(image) >= uint64(extent.images)) continue;
            T sum = 0;
            sampler.for_each(extent, bin, [&](const Point<T>& point) {
                const T y = point.at[0], x = point.at[1], top = floor(y), left = floor(x);
                if (!(y >= -1 && y < T(height) && x >= -1 && x < T(width))) return;
                const int64 plane = (image * extent.channels.value + channel) * extent.planes + point.plane;
                const T share = finds == SAMPLES ? point.weight : point.weight * head[index];
                T slopes[2] = {};
                ROLLED for (int corner = 0; corner < 4; ++corner) {
                    const int down = corner / 2, right = corner % 2;
                    const int64 row = int64(top) + down, column = int64(left) + right;
                    if (uint64(row) >= uint64(height) || uint64(column) >= uint64(width)) continue;
                    const int64 pixel = (plane * height + row) * width + column;
                    const T tall = down ? y - top : 1 - (y - top), wide = right ? x - left : 1 - (x - left);
                    if (finds == DATA_GRADIENT) {
                        output.add(pixel, share * tall * wide);
                    } else {
                        const T value = share * data[pixel];
                        sum += value * tall * wide;
                        slopes[0] += value * (down ? wide : -wide);
                        slopes[1] += value * (right ? tall : -tall);
                    }
                }
                if (finds != OFFSET_GRADIENT) return;
                FOR_AXES(axis) output.add(group * slots + point.slots[axis], slopes[axis] * point.gains[axis]);
            });
            if (finds == SAMPLES) output.values[index] = sum;
        }
    }
};

#define PASS_KERNEL(suffix, T, name, Sampler) STRUCT_KERNEL(name##_##suffix, Pass<T, Sampler>)
FOR_WIDE_FLOATS(PASS_KERNEL, grid, Grid)
FOR_WIDE_FLOATS(PASS_KERNEL, taps, Taps)
FOR_WIDE_FLOATS(PASS_KERNEL, rotated, Rotated)
FOR_WIDE_FLOATS(PASS_KERNEL, shifted, Shifted)

// Makes a grid from affine maps or from a flow.
template <typename T>
struct Generate {
    const T* source;
    T* grid;
    int64 size, is_warp;
    Divisor height, width;

    INLINE void run() const {
        const T across = 2 / T(width.value - 1), down = 2 / T(height.value - 1);
        FOR_EACH_ELEMENT(index, size) {
            int64 plane = index;
            const T x = T(width.peel(plane)) * across - 1, y = T(height.peel(plane)) * down - 1;
            if (is_warp) grid[index] = plane % 2 ? y + source[index] * down : x + source[index] * across;
            else grid[index] = source[3 * plane] * x + source[3 * plane + 1] * y + source[3 * plane + 2];
        }
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, generate, Generate)
