// `Proposal` and `MultiProposal`, as in src/ops/detection/proposal.
#include "geometry.cuh"
#include "ranking.cuh"

// Writes the corners and the score of each anchor's box, and lists them all.
template <typename T>
struct Predict {
    Ranking ranking;
    const T *scores, *offsets, *images;
    // The width and the height of each kind of anchor.
    const float* sizes;
    T* boxes;
    int64 pixels, stride, least_size, shifts_edges;
    Divisor kinds, width;

    INLINE Box<T> anchor(int64 kind, int64 row, int64 column) const {
        const float step = stride, middle = product(0.5f, step - 1);
        const Box<float> corners = cornered<float>(
            {{product(float(column), step) + middle, product(float(row), step) + middle, sizes[2 * kind],
              sizes[2 * kind + 1]}});
        return {{corners[0], corners[1], corners[2], corners[3]}};
    }

    INLINE void run() const {
        FOR_EACH_IMAGE(image, ranking.images) {
            FOR_EACH_ELEMENT(index, whole_warps(ranking.length)) {
                ranking.append(image, index, index < ranking.length, [&] { return predict(image, index); });
            }
        }
    }

    // Returns the score.
    INLINE T predict(int64 image, int64 index) const {
        int64 pixel = index;
        const int64 kind = kinds.peel(pixel), row = width.quotient(pixel), column = width.remainder(pixel);
        const T* extent = images + 3 * image;
        Box<T> box = anchor(kind, row, column), code;
        FOR_FOUR(at) code[at] = offsets[4 * image * ranking.length + (4 * kind + at) * pixels + pixel];
        if (shifts_edges) {
            FOR_FOUR(at) box[at] += code[at];
        } else {
            box = cornered(decode(code, centered(spanned(box))));
            box[2] -= 1, box[3] -= 1;
        }
        FOR_FOUR(at) box[at] = confined(box[at], extent[1 - at % 2] - 1);

        const T least = product(T(least_size), extent[2]);
        const bool is_small = box[2] - box[0] + 1 < least || box[3] - box[1] + 1 < least;
        const bool is_padding =
            row >= cast<int64>(extent[0] / T(stride)) || column >= cast<int64>(extent[1] / T(stride));
        const T margin = is_small ? product(least, T(0.5)) : 0;
        const T given = scores[(2 * image + 1) * ranking.length + kind * pixels + pixel];
        const T score = is_small || is_padding ? -1 : given;
        T* predicted = boxes + 5 * (image * ranking.length + index);
        FOR_FOUR(at) predicted[at] = at < 2 ? box[at] - margin : box[at] + margin;
        predicted[4] = score;
        return score;
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, predict, Predict)

// Each image has a survivor, since its best box is one.
template <typename T>
struct Write {
    Survivors survivors;
    const T* boxes;
    T *regions, *scores;
    int64 wanted;

    INLINE void run() const {
        FOR_EACH_IMAGE(image, survivors.ranking.images) {
            FOR_EACH_ELEMENT(nth, wanted) {
                const int64 source = survivors.source(image, nth % survivors.counts[image]);
                const T* box = boxes + 5 * (image * survivors.ranking.length + source);
                T* region = regions + 5 * (image * wanted + nth);
                region[0] = T(image);
                FOR_FOUR(at) region[1 + at] = box[at];
                scores[image * wanted + nth] = box[4];
            }
        }
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, write, Write)
