// Moves between planes and their columns (planes, taps, outputs).
#include "window.cuh"

template <typename T>
struct Unfold {
    const T* planes;
    T* columns;
    int64 size;
    Window window;

    INLINE void run() const {
        FOR_EACH_ELEMENT(index, size) {
            const Point output = window.output_at(index), tap = window.tap_at(output.plane);
            columns[index] = window.read(planes, tap.plane, output, tap);
        }
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, unfold, Unfold)

template <typename T>
struct Fold {
    const T* columns;
    T* planes;
    int64 size;
    Window window;

    INLINE void run() const {
        FOR_EACH_ELEMENT(index, size) {
            const Point pixel = window.input_at(index);
            T sum = 0;
            ROLLED for (int64 at = 0; at < window.taps.value; ++at) {
                const Point tap = window.tap_at(at);
                const int64 z = window.depth.output_of(pixel.z, tap.z), y = window.height.output_of(pixel.y, tap.y);
                const int64 x = window.width.output_of(pixel.x, tap.x);
                if ((z | y | x) >= 0) sum += columns[window.output_index(pixel.plane * window.taps.value + at, z, y, x)];
            }
            planes[index] = sum;
        }
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, fold, Fold)
