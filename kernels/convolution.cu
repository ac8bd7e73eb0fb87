// Convolution and its gradients as matrix products whose operands are gathered on the way to shared
// memory. src/ops/linear/convolution/gpu.rs launches them.
#include "gemm.cuh"
#include "window.cuh"

// An operand of `multiply_tile`.
template <bool DEPTH_IS_CONTIGUOUS, typename Read>
struct Gathered {
    static constexpr bool depth_is_contiguous = DEPTH_IS_CONTIGUOUS;
    int64 extent;
    Read read;

    INLINE auto operator()(int64 outer, int64 depth) const { return read(outer, depth); }
};

template <bool DEPTH_IS_CONTIGUOUS, typename Read>
INLINE Gathered<DEPTH_IS_CONTIGUOUS, Read> gathered(int64 extent, Read read) {
    return {extent, read};
}

// What the three products share. The window's input is `source`.
struct Problem {
    Window window;
    int64 batch;
    Divisor groups;
    // For each group: the channels of the source, and those at the window's outputs.
    int64 channels, filters;
    // The tiles of a group's result.
    Divisor down, across;

    struct Corner {
        int64 row, column, group, part;
    };

    INLINE int64 tiles() const { return groups.value * down.value * across.value; }
    INLINE int64 positions() const { return batch * window.outputs.value; }
    INLINE int64 patch_size() const { return channels * window.taps.value; }

    // Adjacent blocks take the same columns, and so find each other's patches in the cache.
    INLINE Corner corner(int64 tile, int side) const {
        const int64 row = down.peel(tile) * side, column = across.peel(tile) * side,
                    group = groups.peel(tile);
        return {row, column, group, tile};
    }

    // An element of the patch at a position. Positions count through the batch.
    template <typename T>
    INLINE Accumulator<T> patch(const T* source, int64 group, int64 position, int64 element) const {
        const Point output = window.output_at(position), tap = window.tap_at(element);
        return window.read(source, (output.plane * groups.value + group) * channels + tap.plane, output, tap);
    }

    // Where a filter's response at a position is, in a map.
    INLINE int64 response(int64 group, int64 filter, int64 position) const {
        const int64 within = window.outputs.peel(position);
        return ((position * groups.value + group) * filters + filter) * window.outputs.value + within;
    }
};

template <typename T, typename Tile>
struct Forward {
    const T *source, *weight, *bias;
    T* result;
    Problem problem;

    INLINE void run() const {
        using Sum = Accumulator<T>;
        const int64 depth = problem.patch_size();
        FOR_EACH_BLOCK(tile, problem.tiles()) {
            const auto at = problem.corner(tile, Tile::SIDE);
            const int64 first = at.group * problem.filters;
            const auto left = gathered<true>(problem.filters, [&](int64 filter, int64 element) {
                return weight[(first + filter) * depth + element];
            });
            const auto right = gathered<false>(problem.positions(), [&](int64 position, int64 element) {
                return problem.patch(source, at.group, position, element);
            });
            multiply_tile<Sum, Tile>(left, right, at.row, at.column, 0, depth,
                                     [&](int64 filter, int64 position, Sum sum) {
                                         result[problem.response(at.group, filter, position)] =
                                             T(bias ? sum + bias[first + filter] : sum);
                                     });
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

// One phase of the transposed convolution: the points of the image that the same taps reach. It is a
// convolution of the map with those taps, so no product is spent on the gaps that a stride leaves.
template <typename T, typename Tile>
struct Transposed {
    const T *source, *weight, *bias;
    T* result;
    Problem problem;
    Lattice taps, points;

    INLINE void run() const {
        using Sum = Accumulator<T>;
        FOR_EACH_BLOCK(tile, problem.tiles()) {
            const auto at = problem.corner(tile, Tile::SIDE);
            const auto left = gathered<true>(problem.filters, [&](int64 filter, int64 element) {
                Point tap = problem.window.tap_at(element);
                tap.plane = (at.group * problem.channels + tap.plane) * problem.filters + filter;
                return weight[taps.index(tap)];
            });
            const auto right = gathered<false>(problem.positions(), [&](int64 position, int64 element) {
                return problem.patch(source, at.group, position, element);
            });
            const auto store = [&](int64 filter, int64 position, Sum sum) {
                Point point = problem.window.output_at(position);
                const int64 channel = at.group * problem.filters + filter;
                point.plane = point.plane * problem.groups.value * problem.filters + channel;
                result[points.index(point)] = T(bias ? sum + bias[channel] : sum);
            };
            multiply_tile<Sum, Tile>(left, right, at.row, at.column, 0, problem.patch_size(), store);
        }
    }
};

// A weight has few tiles, so the positions are cut into parts, each with a partial sum of its own.
template <typename T>
struct WeightGradient {
    const T *source, *map;
    Accumulator<T>* partial_sums;
    Problem problem;
    int64 parts, part_size;

    INLINE void run() const {
        using Sum = Accumulator<T>;
        FOR_EACH_BLOCK(tile, problem.tiles() * parts) {
            const auto at = problem.corner(tile, SmallTile::SIDE);
            const auto left = gathered<true>(problem.filters, [&](int64 filter, int64 position) {
                return map[problem.response(at.group, filter, position)];
            });
            const auto right = gathered<true>(problem.patch_size(), [&](int64 element, int64 position) {
                return problem.patch(source, at.group, position, element);
            });
            const int64 first_row = (at.part * problem.groups.value + at.group) * problem.filters;
            const auto store = [&](int64 filter, int64 element, Sum sum) {
                partial_sums[(first_row + filter) * problem.patch_size() + element] = sum;
            };
            const int64 first = at.part * part_size, end = min(first + part_size, problem.positions());
            multiply_tile<Sum, SmallTile>(left, right, at.row, at.column, first, end, store);
        }
    }
};

#define TILED(suffix, T, size, Tile) \
    STRUCT_KERNEL(forward_##size##_##suffix, Forward<T, Tile>) \
    STRUCT_KERNEL(transposed_##size##_##suffix, Transposed<T, Tile>)
FOR_FLOATS(TILED, small, SmallTile)
TILED(float16, float16, large, LargeTile)
TILED(float32, float32, large, LargeTile)
FOR_FLOATS(TYPED_KERNEL, weight_gradient, WeightGradient)
