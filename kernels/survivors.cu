// Greedy non-maximum suppression of sorted boxes, a tile at a time. The whole grid compares the tile's boxes with
// each other and with the survivors so far, and then a warp for each image settles the tile from those bits. So
// memory is linear in the boxes, and a dropped box is never compared with a later tile.
#include "geometry.cuh"
#include "ranking.cuh"

// A warp has a bit for each box of a tile, in one register.
constexpr int TILE = WARP * WARP;

template <typename T>
struct Candidate {
    Box<T> corners;
    // It competes only with boxes of the same group.
    T group;
};

enum Layout : int64 { CORNERS, CENTRE, PIXELS };

template <typename T>
struct Gather {
    Survivors survivors;
    Candidate<T>* candidates;
    const T* rows;
    int64 width, coordinates, group_column;
    Layout layout;

    INLINE void run() const {
        const Ranking& ranking = survivors.ranking;
        FOR_EACH_IMAGE(image, ranking.images) {
            FOR_EACH_ELEMENT(place, survivors.candidates(image)) {
                const T* row = rows + (image * ranking.length + ranking.at(image, place).index) * width;
                const Box<T> box = four(row + coordinates);
                candidates[image * survivors.room + place] = {
                    layout == CENTRE ? cornered(box) : layout == PIXELS ? spanned(box) : box,
                    group_column < 0 ? T(0) : T(cast<int64>(row[group_column]))};
                survivors.is_dropped[image * survivors.room + place] = false;
            }
        }
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, gather, Gather)

struct Tile {
    Survivors survivors;
    // (images, words, width). Bit b of word w of a box says that it is covered by box `WARP * w + b` of the tile,
    // which is better. The words after the one for the box itself are not written.
    uint32* masks;
    int64 words, width, start, most;

    // How many of the image's boxes it has that still matter.
    INLINE int size(int64 image) const {
        if (survivors.counts[image] >= most) return 0;
        return int(min(max(survivors.candidates(image) - start, 0ll), int64(TILE)));
    }

    INLINE uint32& mask(int64 image, int word, int own) const { return masks[(image * words + word) * width + own]; }
};

// A thread compares one box of the tile with up to WARP better ones, which are the same for its whole warp.
template <typename T>
struct Compare {
    Tile tile;
    const Candidate<T>* all_candidates;
    double threshold;
    int64 is_inclusive;

    INLINE bool covers(const Candidate<T>& better, const Candidate<T>& own) const {
        if (better.group != own.group) return false;
        const T shared = overlap(better.corners, own.corners);
        return shared > T(threshold) || (is_inclusive && shared == T(threshold));
    }

    INLINE void run() const {
        const Survivors& survivors = tile.survivors;
        FOR_EACH_IMAGE(image, survivors.ranking.images) {
            const int size = tile.size(image), words = (size + WARP - 1) / WARP;
            if (size == 0) continue;
            const int64 first = image * survivors.room, kept = survivors.counts[image];
            const Candidate<T>* candidates = all_candidates + first;
            FOR_EACH_ELEMENT(item, (words + (kept + WARP - 1) / WARP) * TILE) {
                const int own = uint64(item) % TILE;
                const int64 word = uint64(item) / TILE;
                if (own >= size || (word < words && word > own / WARP)) continue;
                const Candidate<T> candidate = candidates[tile.start + own];
                if (word < words) {
                    const Candidate<T>* rivals = candidates + tile.start + word * WARP;
                    uint32 bits = 0;
                    ROLLED for (int bit = 0; bit < min(WARP, own - int(word) * WARP); ++bit) {
                        bits |= uint32(covers(rivals[bit], candidate)) << bit;
                    }
                    tile.mask(image, word, own) = bits;
                } else {
                    const int64 begin = (word - words) * WARP, end = min(begin + WARP, kept);
                    int64 nth = begin;
                    ROLLED while (nth < end && !covers(candidates[survivors.places[first + nth]], candidate)) ++nth;
                    if (nth < end) atomicOr(survivors.is_dropped + first + tile.start + own, 1u);
                }
            }
        }
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, compare, Compare)

// A block is one warp, which decides on WARP boxes at a time.
struct Settle {
    Tile tile;

    INLINE void run() const {
        const Survivors& survivors = tile.survivors;
        FOR_EACH_BLOCK(image, survivors.ranking.images) {
            const int size = tile.size(image);
            const int64 first = image * survivors.room;
            int64 count = survivors.counts[image];
            // Lane w has the survivors among the boxes of word w.
            uint32 kept = 0;
            ROLLED for (int word = 0; word * WARP < size; ++word) {
                // Lanes past the end read the last box's bits, and take no part.
                const int own = word * WARP + lane(), read = min(own, size - 1);
                const int64 place = tile.start + own;
                uint32 covering = own < size ? survivors.is_dropped[first + place] : 1;
#pragma unroll 4
                for (int earlier = 0; earlier < word; ++earlier) {
                    covering |= tile.mask(image, earlier, read) & __shfl_sync(WHOLE_WARP, kept, earlier);
                }
                // A box depends only on better ones, so each round makes at least one more of them right.
                const uint32 rivals = tile.mask(image, word, read);
                uint32 staying = 0, before;
                do {
                    before = staying;
                    staying = __ballot_sync(WHOLE_WARP, !covering && !(rivals & before));
                } while (staying != before);

                const bool stays = staying >> lane() & 1;
                if (own < size) survivors.is_dropped[first + place] = !stays;
                if (stays) survivors.places[first + count + lanes_before(staying)] = place;
                if (lane() == word) kept = staying;
                count += __popc(staying);
            }
            // Every lane has read the count by now.
            __syncwarp();
            if (lane() == 0) survivors.counts[image] = min(count, tile.most);
        }
    }
};
STRUCT_KERNEL(settle, Settle)
