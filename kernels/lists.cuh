// Kernels that do a list of jobs in one launch, so that all happen or none. See `Call::launch_all`.
#pragma once
#include "layers.cuh"

// Each row of the grid takes one job at a time.
#define LIST_KERNEL(name, Job, run) \
    KERNEL __launch_bounds__(BLOCK_THREADS) name(const Job* __restrict__ jobs, int64 count) { \
        ROLLED for (int64 at = blockIdx.y; at < count; at += gridDim.y) { \
            const Job& job = jobs[at]; \
            run; \
        } \
    }
