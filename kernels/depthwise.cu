// Convolution whose groups have one channel of the image each. A tile of a matrix product would be
// nearly empty, so these sum directly, with adjacent threads on adjacent positions.
#include "window.cuh"

struct Depthwise {
    Window window;
    // The channels of the image and of the map, and how many of the latter each of the former has.
    Divisor channels, filters, multiplier;
};

template <typename T>
struct Forward {
    const T *image, *weight, *bias;
    T* map;
    int64 count;
    Depthwise shape;

    INLINE void run() const {
        using Sum = Accumulator<T>;
        const Window& window = shape.window;
        FOR_EACH_ELEMENT(index, count) {
            const Point output = window.output_at(index);
            const int64 filter = shape.filters.remainder(output.plane),
                        plane = shape.multiplier.quotient(output.plane);
            const T* next = weight + filter * window.taps.value;
            Sum sum = 0;
            Point tap;
            ROLLED for (tap.z = 0; tap.z < window.depth.kernel.value; ++tap.z) {
                ROLLED for (tap.y = 0; tap.y < window.height.kernel.value; ++tap.y) {
                    ROLLED for (tap.x = 0; tap.x < window.width.kernel.value; ++tap.x) {
                        sum += Sum(*next++) * window.read(image, plane, output, tap);
                    }
                }
            }
            map[index] = T(bias ? sum + bias[filter] : sum);
        }
    }
};
FOR_FLOATS(TYPED_KERNEL, forward, Forward)

template <typename T>
struct Transposed {
    const T *map, *weight, *bias;
    T* image;
    int64 count;
    Depthwise shape;

    // What one plane of the map sends to a point of the image.
    INLINE Accumulator<T> received(const Point& at, int64 plane, const T* taps) const {
        using Sum = Accumulator<T>;
        const Window& window = shape.window;
        Sum sum = 0;
        ROLLED for (int64 tap_z = 0; tap_z < window.depth.kernel.value; ++tap_z) {
            const int64 z = window.depth.output_of(at.z, tap_z);
            ROLLED for (int64 tap_y = 0; tap_y < window.height.kernel.value;
                        ++tap_y, taps += window.width.kernel.value) {
                const int64 y = window.height.output_of(at.y, tap_y);
                if (z < 0 || y < 0) continue;
                ROLLED for (int64 tap_x = 0; tap_x < window.width.kernel.value; ++tap_x) {
                    const int64 x = window.width.output_of(at.x, tap_x);
                    if (x >= 0) sum += Sum(taps[tap_x]) * Sum(map[window.output_index(plane, z, y, x)]);
                }
            }
        }
        return sum;
    }

    INLINE void run() const {
        const int64 copies = shape.multiplier.value;
        FOR_EACH_ELEMENT(index, count) {
            const Point at = shape.window.input_at(index);
            const int64 channel = shape.channels.remainder(at.plane);
            Accumulator<T> sum = 0;
            ROLLED for (int64 copy = 0; copy < copies; ++copy) {
                sum += received(at, at.plane * copies + copy,
                                weight + (channel * copies + copy) * shape.window.taps.value);
            }
            image[index] = T(bias ? sum + bias[channel] : sum);
        }
    }
};
FOR_FLOATS(TYPED_KERNEL, transposed, Transposed)

// Each element of the weight is a channel of `parts`, which runs over the batch and the outputs.
template <typename T>
struct WeightGradient {
    const T *image, *map;
    Accumulator<T>* partial_sums;
    Channels parts;
    Depthwise shape;

    INLINE void run() const {
        using Sum = Accumulator<T>;
        const Window& window = shape.window;
        FOR_EACH_BLOCK(block, parts.teams.blocks) {
            const Part part(parts, block);
            const Point tap = window.tap_at(part.channel);
            Sum sum = 0;
            part.for_each([&](int64 sample, int64 position, int64) {
                const int64 plane = sample * shape.filters.value + tap.plane;
                const Sum read =
                    window.read(image, shape.multiplier.quotient(plane), window.output_at(position), tap);
                sum += read * Sum(map[plane * window.outputs.value + position]);
            });
            sum = part.sum(sum);
            if (part.leads()) partial_sums[part.index] = sum;
        }
    }
};
FOR_FLOATS(TYPED_KERNEL, weight_gradient, WeightGradient)
