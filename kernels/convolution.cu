// Convolution and its gradients as matrix products whose operands are gathered on the way to shared
// memory. src/ops/linear/convolution/gpu.rs launches them.
//
// The address of an element is a term of its row or column plus a term of its depth. A thread keeps the
// former in registers. The block tabulates the latter in shared memory, a chunk at a time.
#include "gemm.cuh"
#include "patches.cuh"

// An entry for each depth of a chunk. A kernel has one table of each type.
template <typename Entry>
INLINE Entry* table() {
    __shared__ Entry entries[CHUNK];
    return entries;
}

// An operand with a row for each filter. The rows are evenly spaced, and `offset_of` a depth says where it
// is in each.
template <typename T, typename Tile, typename OffsetOf>
struct Filters {
    Loads<Tile> loads;
    Cursor<T> first_row;
    int64 load_stride;
    int rows;
    OffsetOf offset_of;

    INLINE void prepare(int64 first, int64 end) const {
        const int64 depth = first + threadIdx.x, offset = offset_of(depth);
        table<int64>()[threadIdx.x] = depth < end ? offset : -1;
    }

    INLINE void load(int slice, T (&values)[Tile::LOADS]) const {
        const int64 offset = table<int64>()[slice + loads.depth];
        const int wanted = offset >= 0 ? rows : 0;
        Cursor<T> element = first_row + offset;
#pragma unroll
        for (int i = 0; i < Tile::LOADS; ++i, element += load_stride) {
            values[i] = element.load_if(i * loads.outer_step < wanted);
        }
    }
};

template <typename Tile, typename T, typename OffsetOf>
INLINE Filters<T, Tile, OffsetOf> filter_rows(const T* corner, int count, int64 stride, OffsetOf offset_of) {
    const Loads<Tile> loads(true);
    const Cursor<T> first_row(corner + loads.outer * stride);
    return {loads, first_row, loads.outer_step * stride, count - loads.outer, offset_of};
}

// What the products share. There is one for each group.
struct Problem {
    Patches patches;
    // For each group: the channels of the window's input, and those at its outputs.
    int64 groups, channels, filters;

    // Positions count through the batch.
    INLINE Patch patch(int64 position) const {
        Point output = patches.window.output_at(position);
        output.plane *= groups * channels;
        return patches.patch(output);
    }

    // Elements count through a group's channels.
    INLINE Tap tap(int64 element) const { return patches.tap(patches.window.tap_at(element)); }

    template <typename T>
    INLINE const T* group_of(const T* source, int64 group) const {
        return source + group * channels * patches.window.inputs.value;
    }
};

// An operand with a column for each position, and a patch's elements as its depth.
template <typename T, typename Tile>
struct PatchColumns {
    Loads<Tile> loads;
    const Problem& problem;
    Patch patch;
    Cursor<T> start;

    INLINE PatchColumns(const Problem& problem, const T* source, int64 first, int count)
        : loads(false), problem(problem), patch(problem.patch(first + min(loads.outer, count - 1))),
          start(source + patch.offset) {}

    INLINE void prepare(int64 first, int64 end) const {
        const Tap tap = problem.tap(first + threadIdx.x);
        const uint64 place = first + threadIdx.x < end ? tap.place : problem.patches.no_tap();
        table<Tap>()[threadIdx.x] = {tap.offset, place};
    }

    INLINE void load(int slice, T (&values)[Tile::LOADS]) const {
#pragma unroll
        for (int i = 0; i < Tile::LOADS; ++i) {
            const Tap tap = table<Tap>()[slice + loads.depth + i * loads.depth_step];
            values[i] = (start + tap.offset).load_if(problem.patches.holds(patch, tap));
        }
    }
};

// Its transpose: a column for each element of a patch, and the positions as its depth.
template <typename T, typename Tile>
struct TapColumns {
    Loads<Tile> loads;
    const Problem& problem;
    Cursor<T> source;

    // A thread loads several columns, whose taps would take too many registers.
    static INLINE Tap* taps() {
        __shared__ Tap entries[Tile::SIDE];
        return entries;
    }

    INLINE TapColumns(const Problem& problem, const T* source, int64 first, int count)
        : loads(true), problem(problem), source(source) {
        const int column = threadIdx.x;
        if (column < Tile::SIDE) taps()[column] = problem.tap(first + min(column, count - 1));
    }

    INLINE void prepare(int64 first, int64 end) const {
        const Patch patch = problem.patch(first + threadIdx.x);
        table<Patch>()[threadIdx.x] = first + threadIdx.x < end ? patch : Patches::no_patch();
    }

    INLINE void load(int slice, T (&values)[Tile::LOADS]) const {
        const Patch patch = table<Patch>()[slice + loads.depth];
        const Cursor<T> start = source + patch.offset;
#pragma unroll
        for (int i = 0; i < Tile::LOADS; ++i) {
            const Tap tap = taps()[loads.outer + i * loads.outer_step];
            values[i] = (start + tap.offset).load_if(problem.patches.holds(patch, tap));
        }
    }
};

// Evenly spaced points of each plane of an array.
struct Lattice {
    int64 first, plane, z, y, x;

    INLINE int64 index(const Point& at) const {
        return first + at.plane * plane + at.z * z + at.y * y + at.x * x;
    }
};

// A convolution with some `taps` of the weight, which fills some `points` of the result. The forward pass
// takes all of both. A transposed convolution is one for each phase: the points of the image that the same
// taps reach. So no product is spent on the gaps that a stride leaves.
template <typename T>
struct Convolve {
    const T *source, *weight, *bias;
    T* result;
    Problem problem;
    // The planes of `taps` are a filter's channels, and those of `points` the result's.
    Lattice taps, points;
    // In the weight.
    int64 group_stride, filter_stride;

    template <typename Tile>
    INLINE auto left(int64 group, int64 filter, int count, int64) const {
        const T* corner = weight + group * group_stride + filter * filter_stride;
        return filter_rows<Tile>(corner, count, filter_stride, [this](int64 element) {
            return taps.index(problem.patches.window.tap_at(element));
        });
    }

    template <typename Tile>
    INLINE PatchColumns<T, Tile> right(int64 group, int64 position, int count, int64) const {
        return {problem, problem.group_of(source, group), position, count};
    }

    INLINE auto column(int64 group, int64 position) const {
        Point point = problem.patches.window.output_at(position);
        point.plane = (point.plane * problem.groups + group) * problem.filters;
        T* const top = result + points.index(point);
        return [this, top, first = group * problem.filters](int64 filter, Accumulator<T> sum) {
            top[filter * points.plane] = T(bias ? sum + bias[first + filter] : sum);
        };
    }
};
PRODUCT_KERNELS(convolve, Convolve)

template <typename T>
struct WeightGradient {
    const T *source, *map;
    T* result;
    Problem problem;

    template <typename Tile>
    INLINE auto left(int64 group, int64 filter, int count, int64) const {
        const Divisor& outputs = problem.patches.window.outputs;
        const T* corner = map + (group * problem.filters + filter) * outputs.value;
        return filter_rows<Tile>(corner, count, outputs.value, [&](int64 position) {
            const int64 within = outputs.peel(position);
            return position * problem.groups * problem.filters * outputs.value + within;
        });
    }

    template <typename Tile>
    INLINE TapColumns<T, Tile> right(int64 group, int64 element, int count, int64) const {
        return {problem, problem.group_of(source, group), element, count};
    }

    INLINE auto column(int64 group, int64 element) const {
        const int64 patch_size = problem.channels * problem.patches.window.taps.value;
        T* const top = result + group * problem.filters * patch_size + element;
        return [=](int64 filter, Accumulator<T> sum) { top[filter * patch_size] = T(sum); };
    }
};
PRODUCT_KERNELS(weight_gradient, WeightGradient)
