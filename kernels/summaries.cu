// Counting and comparing the elements of whole arrays.
#include "layers.cuh"

struct Histogram {
    Elements data;
    // Without the first edge and the last.
    const double* edges;
    uint64* counts;
    int64 size, edge_count;
    double low, high;

    INLINE void run() const {
        FOR_EACH_ELEMENT(index, size) {
            const double value = data.get<double>(index);
            if (!(value >= low && value <= high)) continue;
            int64 bin = 0;
            for (int64 end = edge_count; bin < end;) {
                const int64 middle = (bin + end) / 2;
                if (edges[middle] <= value) bin = middle + 1;
                else end = middle;
            }
            atomicAdd(counts + bin, 1ull);
        }
    }
};
STRUCT_KERNEL(histogram, Histogram)

// The verdict starts as 1.
struct AllClose {
    Elements first, second;
    uint8* verdict;
    int64 size, equal_nan;
    double relative, absolute;

    INLINE void run() const {
        FOR_EACH_ELEMENT(index, size) {
            const double a = first.get<double>(index), b = second.get<double>(index), gap = fabs(a - b);
            const bool is_near = gap < infinity<double>() && gap <= absolute + relative * fabs(b);
            if (!(is_near || a == b || (equal_nan && is_nan(a) && is_nan(b)))) *verdict = 0;
        }
    }
};
STRUCT_KERNEL(all_close, AllClose)
