// Convolution whose groups have one channel of the image each. A tile of a matrix product would be
// nearly empty, so these sum directly, with adjacent threads on adjacent positions. A thread takes
// several planes, which share its index arithmetic.
#include "cursor.cuh"
#include "patches.cuh"

struct Depthwise {
    Patches patches;
    // The channels of the image, and how many channels of the map each has.
    int64 groups;
    Divisor multiplier;
};

// The same point in up to four adjacent groups of a sample.
struct GroupQuad {
    int64 sample, first;
    int count;

    // `quads` is the number of them in a sample.
    INLINE GroupQuad(int64 index, const Divisor& quads, int64 groups) {
        first = quads.peel(index) * QUAD;
        sample = index;
        count = int(min(groups - first, int64(QUAD)));
    }

    // Adds a product to the sum of each group. Without `has_value`, the values are the padding's zeros.
    template <typename T>
    INLINE void add(Quad<Accumulator<T>>& sums, Cursor<T> weight, int64 weight_stride, Cursor<T> value,
                    int64 value_stride, bool has_value) const {
        Quad<T> weights, values;
        FOR_QUAD(at) {
            weights[at] = weight.load_if(at < count);
            values[at] = value.load_if(has_value & (at < count));
            weight += weight_stride, value += value_stride;
        }
        FOR_QUAD(at) sums[at] += Accumulator<T>(weights[at]) * Accumulator<T>(values[at]);
    }
};

template <typename T>
struct Forward {
    const T *image, *weight, *bias;
    T* map;
    int64 count;
    Divisor quads;
    Depthwise shape;

    INLINE void run() const {
        const Patches& patches = shape.patches;
        const Window& window = patches.window;
        const int64 copies = shape.multiplier.value;
        FOR_EACH_ELEMENT(index, count) {
            Point output = window.output_at(index);
            const int64 copy = shape.multiplier.peel(output.plane);
            const GroupQuad quad(output.plane, quads, shape.groups);
            const int64 filter = quad.first * copies + copy;
            output.plane = quad.sample * shape.groups + quad.first;
            const Patch patch = patches.patch(output);
            const Cursor<T> start(image + patch.offset);
            Cursor<T> next(weight + filter * window.taps.value);
            Quad<Accumulator<T>> sums = {};
            ROLLED for (int64 z = 0; z < window.depth.kernel.value; ++z) {
                ROLLED for (int64 y = 0; y < window.height.kernel.value; ++y) {
                    Tap tap = patches.tap({0, z, y, 0});
                    ROLLED for (const uint64 end = tap.place + window.width.kernel.value; tap.place != end;
                                ++tap.place, tap.offset += window.width.dilation, next += 1) {
                        quad.add(sums, next, copies * window.taps.value, start + tap.offset,
                                 window.inputs.value, patches.holds(patch, tap));
                    }
                }
            }
            T* result = map + window.output_index(output.plane * copies + copy, output.z, output.y, output.x);
            FOR_QUAD(at) {
                if (at >= quad.count) break;
                if (bias) sums[at] += bias[filter + at * copies];
                result[at * copies * window.outputs.value] = T(sums[at]);
            }
        }
    }
};
FOR_FLOATS(TYPED_KERNEL, forward, Forward)

// On one axis, from one tap that reaches an input to the next: the tap rises, and its output falls.
struct Period {
    int64 taps, outputs;
};

// Runs through the taps of an axis that reach an input, and their outputs.
struct Arrival {
    int64 tap, output;

    INLINE Arrival(const Axis& axis, int64 input) : tap(0), output(-1) {
        ROLLED while (tap < axis.kernel.value && (output = axis.output_of(input, tap)) < 0) ++tap;
    }
    INLINE bool exists(const Axis& axis) const { return tap < axis.kernel.value && output >= 0; }
    INLINE void advance(const Period& period) { tap += period.taps, output -= period.outputs; }
};

template <typename T>
struct Transposed {
    const T *map, *weight, *bias;
    T* image;
    int64 count;
    Divisor quads;
    Depthwise shape;
    Period periods[3];

    INLINE void run() const {
        const Window& window = shape.patches.window;
        const int64 copies = shape.multiplier.value;
        FOR_EACH_ELEMENT(index, count) {
            const Point input = window.input_at(index);
            const GroupQuad quad(input.plane, quads, shape.groups);
            const int64 plane = quad.sample * shape.groups + quad.first;
            const Arrival first_z(window.depth, input.z), first_y(window.height, input.y),
                first_x(window.width, input.x);
            Quad<Accumulator<T>> sums = {};
            const auto add_row = [&](int64 copy, const Arrival& z, const Arrival& y) {
                const int64 row = z.tap * window.height.kernel.value + y.tap;
                const Cursor<T> taps(weight + (quad.first * copies + copy) * window.taps.value +
                                     row * window.width.kernel.value);
                const int64 source = plane * copies + copy;
                const Cursor<T> outputs(map + window.output_index(source, z.output, y.output, 0));
                ROLLED for (Arrival x = first_x; x.exists(window.width); x.advance(periods[2])) {
                    quad.add(sums, taps + x.tap, copies * window.taps.value, outputs + x.output,
                             copies * window.outputs.value, true);
                }
            };
            ROLLED for (int64 copy = 0; copy < copies; ++copy) {
                ROLLED for (Arrival z = first_z; z.exists(window.depth); z.advance(periods[0])) {
                    ROLLED for (Arrival y = first_y; y.exists(window.height); y.advance(periods[1])) {
                        add_row(copy, z, y);
                    }
                }
            }
            T* result = image + window.input_index(plane, input.z, input.y, input.x);
            FOR_QUAD(at) {
                if (at >= quad.count) break;
                if (bias) sums[at] += bias[quad.first + at];
                result[at * window.inputs.value] = T(sums[at]);
            }
        }
    }
};
FOR_FLOATS(TYPED_KERNEL, transposed, Transposed)

// Each element of the weight is a channel of `parts`, which runs over the outputs of runs of samples.
template <typename T>
struct WeightGradient {
    const T *image, *map;
    Accumulator<T>* partial_sums;
    Channels parts;
    int64 batch, run_length;
    Depthwise shape;

    INLINE void run() const {
        using Sum = Accumulator<T>;
        const Window& window = shape.patches.window;
        const int64 image_stride = shape.groups * window.inputs.value;
        const int64 map_stride = shape.groups * shape.multiplier.value * window.outputs.value;
        FOR_EACH_BLOCK(block, parts.teams.blocks) {
            const Part part(parts, block);
            const Point tap = window.tap_at(part.channel);
            const int64 group = shape.multiplier.quotient(tap.plane);
            Sum sum = 0;
            part.for_each([&](int64 run, int64 position, int64) {
                const Point output = window.output_at(position);
                const int64 z = window.depth.input_of(output.z, tap.z);
                const int64 y = window.height.input_of(output.y, tap.y);
                const int64 x = window.width.input_of(output.x, tap.x), sample = run * run_length;
                const bool is_inside =
                    window.depth.has_input(z) && window.height.has_input(y) && window.width.has_input(x);
                Cursor<T> value(image + sample * image_stride + window.input_index(group, z, y, x));
                Cursor<T> head(map + sample * map_stride + tap.plane * window.outputs.value + position);
                ROLLED for (int left = int(min(batch - sample, run_length)); left > 0; left -= QUAD) {
                    Quad<T> values, heads;
                    FOR_QUAD(at) {
                        values[at] = value.load_if(is_inside & (at < left));
                        heads[at] = head.load_if(at < left);
                        value += image_stride, head += map_stride;
                    }
                    FOR_QUAD(at) sum += Sum(values[at]) * Sum(heads[at]);
                }
            });
            sum = part.sum(sum);
            if (part.leads()) partial_sums[part.index] = sum;
        }
    }
};
FOR_FLOATS(TYPED_KERNEL, weight_gradient, WeightGradient)
