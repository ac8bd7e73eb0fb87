// Turns sums in fixed point into floating point.
#include "sums.cuh"

template <typename T>
struct Finish {
    Sums<T> sums;
    int64 size;

    INLINE void run() const {
        FOR_EACH_ELEMENT(at, size) sums.finish(at);
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, finish, Finish)
