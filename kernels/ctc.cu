// The forward-backward algorithm of src/ops/loss/ctc.rs: a block for each sequence, a thread for each state.
#include "layers.cuh"

// log(exp(a) + exp(b)).
INLINE double log_sum(double a, double b) {
    const double low = a < b ? a : b, high = a < b ? b : a;
    return low == -infinity<double>() ? high : high + log1p(exp(low - high));
}

// The host has checked all of this. A sequence that is too short for its labels has none, and no steps.
struct Sequence {
    int64 steps, labels;
};

template <typename T>
struct Ctc {
    // Logarithms of probabilities, (steps, batch, classes).
    const T* scores;
    const Sequence* sequences;
    const int64* all_labels;
    // For each sequence, room for the most states at three more times than there are steps.
    double* work;
    // The gradient starts as zeros, or is null.
    T *losses, *gradient;
    int64 most_steps, batch, classes, most_labels, blank;

    INLINE void run() const {
        FOR_EACH_BLOCK(sequence, batch) align(sequence);
    }

    INLINE void align(int64 sequence) const {
        const double never = -infinity<double>();
        const int64 steps = sequences[sequence].steps, states = 2 * sequences[sequence].labels + 1;
        const int64* labels = all_labels + sequence * most_labels;
        const auto class_of = [&](int64 state) { return state & 1 ? labels[state / 2] : blank; };
        const auto skips_blank = [&](int64 state) {
            return state >= 2 && class_of(state) != blank && class_of(state) != class_of(state - 2);
        };
        const auto row = [&](int64 step) { return (step * batch + sequence) * classes; };
        const auto for_each_state = [&](auto visit) {
            ROLLED for (int64 state = threadIdx.x; state < states; state += blockDim.x) visit(state);
            __syncthreads();
        };

        // Row `step + 1` holds the log-probability of being in each state after that step.
        double* forward = work + sequence * (most_steps + 3) * (2 * most_labels + 1);
        for_each_state([&](int64 state) { forward[state] = state == 0 ? 0 : never; });
        ROLLED for (int64 step = 0; step < steps; ++step) {
            const double* before = forward + step * states;
            for_each_state([&](int64 state) {
                double arriving = before[state];
                ROLLED for (int back = 1; back <= (state > 0) + skips_blank(state); ++back) {
                    arriving = log_sum(arriving, before[state - back]);
                }
                forward[(step + 1) * states + state] = arriving + scores[row(step) + class_of(state)];
            });
        }
        const double* last = forward + (steps + 1) * states - 1;
        const double total = log_sum(last[0], states > 1 ? last[-1] : never);
        if (threadIdx.x == 0) losses[sequence] = 0 - total;
        if (!gradient) return;
        // Every thread must have read the last row before it is overwritten.
        __syncthreads();

        // Two rows in turn hold the log-probability of a step's class in each state, and of all after it.
        double* backward = forward + (steps + 1) * states;
        ROLLED for (int64 step = steps - 1; step >= 0; --step) {
            ROLLED for (int64 index = threadIdx.x; index < classes; index += blockDim.x) {
                gradient[row(step) + index] = exp(scores[row(step) + index]);
            }
            const double* after = backward + (~step & 1) * states;
            for_each_state([&](int64 state) {
                double rest = step + 1 < steps ? after[state] : state + 2 >= states ? 0 : never;
                ROLLED for (int ahead = 1; ahead <= 2 && step + 1 < steps && state + ahead < states;
                            ++ahead) {
                    if (ahead == 1 || skips_blank(state + 2)) rest = log_sum(rest, after[state + ahead]);
                }
                backward[(step & 1) * states + state] = rest + scores[row(step) + class_of(state)];
                double& passing = forward[(step + 1) * states + state];
                passing = exp(passing + rest - total);
            });
        }

        // `forward` now holds the share of all alignments that pass through each state. Several states have one
        // class, so a thread takes a whole step.
        ROLLED for (int64 step = threadIdx.x; step < steps; step += blockDim.x) {
            ROLLED for (int64 state = 0; state < states; ++state) {
                gradient[row(step) + class_of(state)] -= T(forward[(step + 1) * states + state]);
            }
        }
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, ctc, Ctc)
