// The one fill that the driver lacks: its own stop at four bytes.
#include "common.cuh"

KERNEL fill_int64(int64* target, int64 count, int64 value) {
    FOR_EACH_ELEMENT(index, count) target[index] = value;
}
