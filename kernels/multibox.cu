// The layers of SSD, as in src/ops/detection/multibox.
#include "geometry.cuh"
#include "matching.cuh"
#include "ranking.cuh"

struct Prior {
    Elements anchors;
    // The width and the height of each kind of anchor.
    const float* sizes;
    int64 count, clips;
    // Down, and then across.
    float offsets[2], steps[2];
    Divisor kinds, width;

    INLINE void run() const {
        FOR_EACH_ELEMENT(index, count) {
            int64 row = index;
            const int64 kind = kinds.peel(row), column = width.peel(row);
            const float y = product(float(row) + offsets[0], steps[0]);
            const float x = product(float(column) + offsets[1], steps[1]);
            Box<float> corners = cornered<float>({{x, y, sizes[2 * kind], sizes[2 * kind + 1]}});
            if (clips) FOR_FOUR(at) corners[at] = confined(corners[at], 1.0f);
            anchors.store(4 * index, 4, corners);
        }
    }
};
STRUCT_KERNEL(prior, Prior)

// The overlaps of anchors with labelled boxes, which are computed where they are needed.
template <typename T>
struct Overlaps {
    const T *anchors, *labels;
    int64 most, width;

    INLINE const T* label(int64 image, int64 box) const { return labels + (image * most + box) * width; }

    INLINE T at(int64 image, int64 anchor, int64 box) const {
        return overlap(four(anchors + 4 * anchor), four(label(image, box) + 1));
    }

    // The boxes end at the first of class -1.
    INLINE int64 columns(int64 image) const {
        int64 end = most;
        ROLLED for (int64 box = threadIdx.x; box < end; box += blockDim.x) {
            if (*label(image, box) == -1) end = box;
        }
        return block_reduce(end, most, [](int64 a, int64 b) { return min(a, b); });
    }

    INLINE uint64 rank(int64 image, int64 anchor, int64 box) const {
        const double shared = at(image, anchor, box);
        return shared > 1e-6 ? best_first(shared) : LAST_RANK;
    }
};
FOR_WIDE_FLOATS(MATCHING_KERNELS, Overlaps)

// Writes each anchor's targets. If it mines, it lists those that may become negative, the hardest first.
template <typename T>
struct Assign {
    Ranking negatives;
    Overlaps<T> overlaps;
    // The box that has each anchor as its best, or -1.
    const T *partners, *predictions;
    // These three start as zeros.
    uint64* positives;
    T *offsets, *masks;
    // This starts as the class that is ignored.
    T* classes;
    int64 class_count, mines;
    double threshold, mining_threshold, variances[4];

    INLINE void run() const {
        const int64 count = negatives.length;
        FOR_EACH_IMAGE(image, negatives.images) {
            const int64 boxes = overlaps.columns(image);
            if (boxes == 0) continue;
            FOR_EACH_ELEMENT(anchor, whole_warps(count)) {
                bool is_far = false;
                const int64 box = anchor < count ? match(image, anchor, boxes, is_far) : -1;
                if (box >= 0) write_positive(image, anchor, overlaps.label(image, box));
                if (mines) {
                    take_numbers(positives + image, box >= 0);
                    negatives.append(image, anchor, box < 0 && is_far, [&] { return hardness(image, anchor); });
                } else if (anchor < count && box < 0) {
                    classes[image * count + anchor] = 0;
                }
            }
        }
    }

    INLINE int64 match(int64 image, int64 anchor, int64 boxes, bool& is_far) const {
        const T partner = partners[image * negatives.length + anchor];
        if (partner >= 0) return int64(partner);
        int64 best = 0;
        T most = 0;
        is_far = true;
        ROLLED for (int64 box = 0; box < boxes; ++box) {
            const T shared = overlaps.at(image, anchor, box);
            if (box == 0 || shared > most) best = box, most = shared;
            is_far &= shared < T(mining_threshold);
        }
        return T(threshold) > 0 && most > T(threshold) ? best : -1;
    }

    INLINE void write_positive(int64 image, int64 anchor, const T* label) const {
        const int64 own = image * negatives.length + anchor;
        const Box<T> code = encode(centered(four(label + 1)), centered(four(overlaps.anchors + 4 * anchor)));
        FOR_FOUR(at) offsets[4 * own + at] = code[at] / T(variances[at]), masks[4 * own + at] = 1;
        classes[own] = label[0] + 1;
    }

    // The reciprocal of the background's probability.
    INLINE double hardness(int64 image, int64 anchor) const {
        const T* logits = predictions + image * class_count * negatives.length + anchor;
        double sum = 0;
        ROLLED for (int64 own = 0; own < class_count; ++own) {
            sum += exp(double(logits[own * negatives.length] - *logits));
        }
        return sum;
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, assign, Assign)

template <typename T>
struct Mine {
    Ranking negatives;
    const uint64* positives;
    T* classes;
    int64 fewest;
    double ratio;

    INLINE void run() const {
        FOR_EACH_IMAGE(image, negatives.images) {
            const int64 wanted = max(cast<int64>(float(positives[image]) * float(ratio)), fewest);
            FOR_EACH_ELEMENT(place, min(wanted, int64(negatives.counts[image]))) {
                classes[image * negatives.length + negatives.at(image, place).index] = 0;
            }
        }
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, mine, Mine)

// A detection is a class, a score and four corners.
constexpr int ROW = 6;

// A row for each anchor, of which only the class is written, as -1, if it is no detection.
template <typename T>
struct Found {
    T* rows;
    // The detections in each tile of BLOCK_THREADS anchors.
    int64* tallies;
    int64 images, anchors, tiles;

    INLINE T* row(int64 image, int64 anchor) const { return rows + ROW * (image * anchors + anchor); }
};

template <typename T>
struct Detect {
    Found<T> found;
    const T *scores, *offsets, *anchors;
    int64 classes, background, clips;
    double threshold, variances[4];

    INLINE void run() const {
        FOR_EACH_IMAGE(image, found.images) {
            FOR_EACH_BLOCK(tile, found.tiles) {
                const int64 anchor = tile * BLOCK_THREADS + threadIdx.x;
                const int tally = __syncthreads_count(anchor < found.anchors && detect(image, anchor));
                if (threadIdx.x == 0) found.tallies[image * found.tiles + tile] = tally;
            }
        }
    }

    INLINE bool detect(int64 image, int64 anchor) const {
        int64 best = -1;
        T score = -1;
        ROLLED for (int64 own = 0, object = 0; own < classes; ++own) {
            if (own == background) continue;
            const T given = scores[(image * classes + own) * found.anchors + anchor];
            if (given > score) score = given, best = object;
            ++object;
        }
        T* row = found.row(image, anchor);
        const bool is_found = best >= 0 && score >= T(threshold);
        row[0] = is_found ? T(best) : T(-1);
        if (!is_found) return false;
        Box<T> code = four(offsets + 4 * (image * found.anchors + anchor));
        FOR_FOUR(at) code[at] = product(code[at], T(variances[at]));
        const Box<T> corners = cornered(decode(code, centered(four(anchors + 4 * anchor))));
        row[1] = score;
        FOR_FOUR(at) row[2 + at] = clips ? confined(corners[at], T(1)) : corners[at];
        return true;
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, detect, Detect)

// Moves the detections to the front of the output, which starts as -1, in the order of their anchors, and lists
// them. Those after the first `most` get the class -1.
template <typename T>
struct Compact {
    Found<T> found;
    Ranking ranking;
    T* output;
    int64 most;

    INLINE void run() const {
        FOR_EACH_IMAGE(image, found.images) {
            FOR_EACH_BLOCK(tile, found.tiles) {
                const int64 anchor = tile * BLOCK_THREADS + threadIdx.x;
                const bool is_found = anchor < found.anchors && *found.row(image, anchor) >= 0;
                const int64 place = found_before(image, tile, is_found);
                if (anchor == found.anchors - 1) ranking.counts[image] = place + is_found;
                if (!is_found) continue;
                const T* row = found.row(image, anchor);
                T* target = output + ROW * (image * found.anchors + place);
                for (int column = place < most ? 0 : 1; column < ROW; ++column) target[column] = row[column];
                ranking.at(image, place) = {best_first(row[1]), anchor};
            }
        }
    }

    INLINE int64 found_before(int64 image, int64 tile, bool is_found) const {
        __shared__ int by_warp[BLOCK_THREADS / WARP];
        const uint32 lanes = __ballot_sync(WHOLE_WARP, is_found);
        if (lane() == 0) by_warp[threadIdx.x / WARP] = __popc(lanes);
        int64 count = 0;
        ROLLED for (int64 earlier = threadIdx.x; earlier < tile; earlier += BLOCK_THREADS) {
            count += found.tallies[image * found.tiles + earlier];
        }
        // Its barriers also publish `by_warp`.
        count = block_sum(count);
        ROLLED for (int warp = 0; warp < threadIdx.x / WARP; ++warp) count += by_warp[warp];
        __syncthreads();
        return count + lanes_before(lanes);
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, compact, Compact)

// Overwrites the first rows with the best detections.
template <typename T>
struct Write {
    Found<T> found;
    Survivors survivors;
    T* output;

    INLINE void run() const {
        FOR_EACH_IMAGE(image, found.images) {
            FOR_EACH_ELEMENT(place, survivors.candidates(image)) {
                const T* row = found.row(image, survivors.ranking.at(image, place).index);
                T* target = output + ROW * (image * found.anchors + place);
                target[0] = survivors.is_dropped[image * survivors.room + place] ? T(-1) : row[0];
                for (int column = 1; column < ROW; ++column) target[column] = row[column];
            }
        }
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, write, Write)
