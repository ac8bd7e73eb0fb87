// The operators that prepare images for a network.
#include "affine.cuh"

// A warp's strided reads of interleaved channels share cache lines with those of the other planes.
struct ToTensor {
    Elements image;
    float* planes;
    int64 size;
    Divisor channels, pixels;

    INLINE void run() const {
        FOR_EACH_ELEMENT(index, size) {
            int64 sample = index;
            const int64 pixel = pixels.peel(sample), channel = channels.peel(sample);
            planes[index] =
                image.get<float>((sample * pixels.value + pixel) * channels.value + channel) / 255;
        }
    }
};
STRUCT_KERNEL(to_tensor, ToTensor)

// The taps are those of src/image/resize.rs.
struct Tap {
    int64 source;
    float64 weight;
};

template <typename Real>
struct Resize {
    Elements images, results;
    const Tap *rows, *columns;
    int64 row_taps, column_taps, old_height, old_width, size;
    Divisor channels, height, width;

    INLINE Real nearest(Real sum) const {
        if (results.dtype <= FLOAT16) return sum;
        const Real high = results.dtype == UINT8 ? 255 : results.dtype == INT8 ? 127 : 2147483647.0;
        const Real low = results.dtype == UINT8 ? 0 : -high - 1, rounded = floor(sum + Real(0.5));
        return results.dtype == INT64 ? rounded : rounded < low ? low : rounded > high ? high : rounded;
    }

    INLINE void run() const {
        FOR_EACH_ELEMENT(index, size) {
            int64 image = index;
            const int64 channel = channels.peel(image), column = width.peel(image), row = height.peel(image);
            Real sum = 0;
            ROLLED for (int64 x = 0; x < column_taps; ++x) {
                const Tap across = columns[column * column_taps + x];
                Real line = 0;
                ROLLED for (int64 y = 0; y < row_taps; ++y) {
                    const Tap down = rows[row * row_taps + y];
                    const int64 pixel = (image * old_height + down.source) * old_width + across.source;
                    line += Real(down.weight) * images.get<Real>(pixel * channels.value + channel);
                }
                sum += Real(across.weight) * line;
            }
            results.set(index, nearest(sum));
        }
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, resize, Resize)

template <typename T>
struct Normalize {
    using Real = Accumulator<T>;
    // The mean and the deviation of each channel.
    const float2* statistics;
    Planes<T> planes;

    INLINE void run() const {
        planes.apply([&](int64 channel) {
            return Affine<Real>{statistics[channel].x, 1 / Real(statistics[channel].y), 0, 0};
        });
    }
};
FOR_FLOATS(TYPED_KERNEL, normalize, Normalize)
