// Adds up partial sums, and rounds them to the element type.
#include "teams.cuh"

template <typename T>
struct SumLines {
    const Accumulator<T>* terms;
    T* sums;
    Lines lines;

    INLINE void run() const {
        FOR_EACH_BLOCK(block, lines.teams.blocks) {
            const Line line(lines, block);
            const auto sum = line.sum_of<Accumulator<T>>([&](int64, int64 at) { return terms[at]; });
            if (line.leads()) sums[line.index] = T(sum);
        }
    }
};
FOR_FLOATS(TYPED_KERNEL, sum_lines, SumLines)
