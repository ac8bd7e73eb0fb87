// What lies between the matrix products of a recurrent layer. The arrays are those of
// src/cpu/recurrent, each from the step at hand, and a thread has one unit of one sequence.
#include "generator.cuh"
#include "layers.cuh"

enum Kind : int64 { LSTM, GRU, RELU, TANH };

struct Cell {
    Kind kind;
    // The bounds of an LSTM's cell state.
    double least, most;
    int64 clips_nan;

    INLINE int gates() const { return kind == LSTM ? 4 : kind == GRU ? 3 : 1; }
};

struct Step {
    // Null if every sequence has all the steps.
    const int64* lengths;
    int64 number, batch;
    Divisor hidden, width;
    // From one sequence to the next in the layer's output, which holds both directions.
    int64 output_stride;

    INLINE bool runs(int64 sequence) const { return !lengths || number < lengths[sequence]; }
};

// Passes a new state on to the output. Beyond a sequence's end the state stays, and the output is zero.
template <typename T>
struct Emit {
    const T* old_state;
    T *state, *output;
    Step step;

    INLINE void one(int64 sequence, int64 unit, T value) const {
        const int64 at = sequence * step.width.value + unit;
        const bool runs = step.runs(sequence);
        state[at] = runs ? value : old_state[at];
        output[sequence * step.output_stride + unit] = runs ? value : 0;
    }

    // As a kernel it follows a projection, which has written the state.
    INLINE void run() const {
        FOR_EACH_ELEMENT(index, step.batch * step.width.value) {
            one(step.width.quotient(index), step.width.remainder(index), state[index]);
        }
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, emit, Emit)

template <typename T>
struct Forward {
    // The input's contribution, which is replaced by the activations.
    T* gates;
    const T *recurrent, *input_bias, *recurrent_bias, *old_memory;
    // The second is null without a projection.
    T *memory, *unprojected;
    Cell cell;
    Emit<T> emit;

    INLINE void run() const {
        const int64 hidden = emit.step.hidden.value;
        FOR_EACH_ELEMENT(index, emit.step.batch * hidden) {
            int64 sequence = index;
            const int64 unit = emit.step.hidden.peel(sequence), row = sequence * cell.gates() * hidden;
            const auto gate = [&](int which) -> T& { return gates[row + which * hidden + unit]; };
            const auto of_input = [&](int which) { return gate(which) + input_bias[which * hidden + unit]; };
            const auto of_state = [&](int which) {
                return recurrent[row + which * hidden + unit] + recurrent_bias[which * hidden + unit];
            };
            const auto both = [&](int which) { return of_input(which) + of_state(which); };
            T result;
            if (cell.kind == LSTM) {
                const T input = logistic(both(0)), forget = logistic(both(1));
                const T candidate = tanh(both(2)), output = logistic(both(3));
                gate(0) = input, gate(1) = forget, gate(2) = candidate, gate(3) = output;
                T next = forget * old_memory[index] + input * candidate;
                if (next < T(cell.least) || (cell.clips_nan && next != next)) next = cell.least;
                if (next > T(cell.most)) next = cell.most;
                memory[index] = emit.step.runs(sequence) ? next : old_memory[index];
                result = output * tanh(next);
            } else if (cell.kind == GRU) {
                const T reset = logistic(both(0)), update = logistic(both(1)), remembered = of_state(2);
                const T candidate = tanh(of_input(2) + reset * remembered);
                gate(0) = reset, gate(1) = update, gate(2) = candidate, memory[index] = remembered;
                result = (1 - update) * candidate + update * emit.old_state[index];
            } else {
                const T sum = both(0);
                gate(0) = result = cell.kind == TANH ? tanh(sum) : sum < 0 ? 0 : sum;
            }
            if (unprojected) unprojected[index] = result;
            else emit.one(sequence, unit, result);
        }
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, forward, Forward)

// Before a projection's gradient: moves the state's gradient, plus the head, to `projected`.
template <typename T>
struct Collect {
    const T* head;
    T *state, *projected;
    Step step;

    INLINE void run() const {
        FOR_EACH_ELEMENT(index, step.batch * step.width.value) {
            int64 sequence = index;
            const int64 unit = step.width.peel(sequence);
            const bool runs = step.runs(sequence);
            projected[index] = runs ? state[index] + head[sequence * step.output_stride + unit] : 0;
            if (runs) state[index] = 0;
        }
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, collect, Collect)

template <typename T>
struct Backward {
    // `head` is null if `output` already includes it.
    const T *head, *gates, *before, *memory;
    // The gradients of the output and of an LSTM's cell state. They are replaced by what reaches the
    // previous ones other than through weights.
    T *output, *carried;
    // The gradients of the two contributions to the gates. Only a GRU's differ.
    T *input_terms, *recurrent_terms;
    Cell cell;
    Step step;

    INLINE void run() const {
        const int64 hidden = step.hidden.value;
        FOR_EACH_ELEMENT(index, step.batch * hidden) {
            int64 sequence = index;
            const int64 unit = step.hidden.peel(sequence), first = sequence * cell.gates() * hidden + unit;
            const auto gate = [&](int which) { return gates[first + which * hidden]; };
            const auto set = [&](int which, T term, T recurrent_share = 1) {
                input_terms[first + which * hidden] = term;
                if (cell.kind == GRU) recurrent_terms[first + which * hidden] = term * recurrent_share;
            };
            if (!step.runs(sequence)) {
                ROLLED for (int which = 0; which < cell.gates(); ++which) set(which, 0);
                continue;
            }
            const T arriving = output[index] + (head ? head[sequence * step.output_stride + unit] : 0);
            T direct = 0;
            if (cell.kind == LSTM) {
                const T input = gate(0), forget = gate(1), candidate = gate(2), shown = gate(3);
                const T own = memory[index], squashed = tanh(own);
                const bool is_clipped = own <= T(cell.least) || own >= T(cell.most);
                const T of_cell =
                    is_clipped ? 0 : carried[index] + arriving * shown * (1 - squashed * squashed);
                set(0, of_cell * candidate * input * (1 - input));
                set(1, of_cell * before[index] * forget * (1 - forget));
                set(2, of_cell * input * (1 - candidate * candidate));
                set(3, arriving * squashed * shown * (1 - shown));
                carried[index] = of_cell * forget;
            } else if (cell.kind == GRU) {
                const T reset = gate(0), update = gate(1), candidate = gate(2);
                const T of_candidate = arriving * (1 - update) * (1 - candidate * candidate);
                set(0, of_candidate * reset * memory[index] * (1 - reset));
                set(1, arriving * (before[index] - candidate) * update * (1 - update));
                set(2, of_candidate, reset);
                direct = arriving * update;
            } else {
                const T result = gate(0);
                set(0, cell.kind == TANH ? arriving * (1 - result * result) : result > 0 ? arriving : 0);
            }
            output[index] = direct;
        }
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, backward, Backward)

// The stream is in device memory, where the forward pass left it for the backward one.
template <typename T>
struct DropOut {
    T* values;
    int64 count;
    const Stream* stream;
    int64 first_word;
    uint64 least_kept;
    double scale;

    INLINE void run() const {
        FOR_EACH_QUAD(start, length, count) {
            const Quad<uint32> words = stream->block((first_word + start) / QUAD);
            FOR_QUAD(at) {
                if (at < length)
                    values[start + at] = words[at] >= least_kept ? values[start + at] * T(scale) : 0;
            }
        }
    }
};
FOR_WIDE_FLOATS(TYPED_KERNEL, drop_out, DropOut)
