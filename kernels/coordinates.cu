// Between coordinates and positions in row-major order. A value out of range sets `fault`.
#include "layers.cuh"

struct Ravel {
    Elements coordinates, positions;
    const int64* lengths;
    int64* fault;
    int64 count, rank;
    // The greatest position that the type holds.
    uint64 greatest;

    INLINE void run() const {
        FOR_EACH_ELEMENT(index, count) {
            uint64 position = 0;
            ROLLED for (int64 axis = 0; axis < rank; ++axis) {
                const uint64 coordinate = coordinates.get<int64>(axis * count + index);
                if (coordinate >= uint64(lengths[axis])) *fault = 1;
                position = position * lengths[axis] + coordinate;
            }
            if (position > greatest) *fault = 1;
            positions.set(index, int64(position));
        }
    }
};
STRUCT_KERNEL(ravel, Ravel)

struct Place {
    Divisor stride, length;
};

// With positions, it writes (places, positions). Without, it counts them up and writes (positions, places).
struct Unravel {
    Elements positions, coordinates;
    const Place* places;
    int64* fault;
    int64 size, end;
    Divisor last_axis;

    INLINE void run() const {
        FOR_EACH_ELEMENT(index, size) {
            int64 row = index;
            const int64 column = last_axis.peel(row);
            const int64 position = positions.exists() ? positions.get<int64>(column) : row;
            if (positions.exists() && uint64(position) >= uint64(end)) *fault = 1;
            const Place place = places[positions.exists() ? row : column];
            coordinates.set(index, place.length.remainder(place.stride.quotient(position)));
        }
    }
};
STRUCT_KERNEL(unravel, Unravel)
