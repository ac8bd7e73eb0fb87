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

template <typename Real>
struct Normalize {
    // The mean and the deviation of each channel.
    const float2* statistics;
    Planes planes;

    INLINE void run() const {
        planes.apply<Real>([&](int64 channel) {
            return Affine<Real>{statistics[channel].x, 1 / Real(statistics[channel].y), 0, 0};
        });
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, normalize, Normalize)
