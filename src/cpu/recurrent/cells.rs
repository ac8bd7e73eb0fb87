//! One step of each kind of cell, for one sequence. The loops are written for the compiler to vectorise.

use crate::cpu::simd::vectorize;
use crate::cpu::vector::Real;
use crate::cpu::{math, threads};
use crate::dtype::DType;

#[derive(Clone, Copy, PartialEq)]
pub enum Cell {
    /// Its gates are input, forget, candidate and output. `clip` bounds the cell state, and with `clip_nan` turns
    /// NaN into the lower bound.
    Lstm {
        clip: Option<(f64, f64)>,
        clip_nan: bool,
    },
    /// Its gates are reset, update and candidate.
    Gru,
    Relu,
    Tanh,
}

/// One sequence's part of a forward step.
pub struct Forward<'a, T> {
    /// The input's contribution to the gates, which is replaced by their activations.
    pub gates: &'a mut [T],
    /// The previous state's contribution.
    pub recurrent: &'a [T],
    /// An LSTM's previous cell state, or a GRU's previous output.
    pub before: &'a [T],
    /// Gets an LSTM's cell state, or the recurrent term of a GRU's candidate.
    pub memory: &'a mut [T],
    pub output: &'a mut [T],
}

/// One sequence's part of a backward step.
pub struct Backward<'a, T> {
    pub gates: &'a [T],
    pub before: &'a [T],
    pub memory: &'a [T],
    /// The output's gradient. It is replaced by what reaches the previous output other than through weights.
    pub output: &'a mut [T],
    /// An LSTM's cell state's gradient, which is replaced by the previous one's.
    pub cell: &'a mut [T],
    /// These get the gradients of the two contributions to the gates. The second is empty if they are equal.
    pub input_terms: &'a mut [T],
    pub recurrent_terms: &'a mut [T],
}

impl Cell {
    pub(super) fn gates(self) -> usize {
        match self {
            Self::Lstm { .. } => 4,
            Self::Gru => 3,
            Self::Relu | Self::Tanh => 1,
        }
    }

    /// The size of [`Forward::memory`].
    pub(super) fn memory(self, hidden: usize) -> usize {
        if self.gates() > 1 { hidden } else { 0 }
    }

    pub fn is_lstm(self) -> bool {
        matches!(self, Self::Lstm { .. })
    }

    pub(super) fn forward<T: Real>(self, step: Forward<T>) {
        vectorize(
            #[inline(always)]
            || {
                let summed = self.summed_gates(step.output.len());
                for (gate, &term) in step.gates[..summed].iter_mut().zip(step.recurrent) {
                    *gate += term;
                }
                match self {
                    Self::Lstm { clip, clip_nan } => lstm(step, bounds(clip), clip_nan),
                    Self::Gru => gru(step),
                    Self::Relu | Self::Tanh => plain(step, self == Self::Relu),
                }
            },
        );
    }

    /// How many gate values are plain sums of the two contributions.
    #[inline(always)]
    fn summed_gates(self, hidden: usize) -> usize {
        hidden * if self == Self::Gru { 2 } else { self.gates() }
    }

    pub(super) fn backward<T: Real>(self, step: Backward<T>) {
        vectorize(
            #[inline(always)]
            || match self {
                Self::Lstm { clip, .. } => lstm_gradient(step, bounds(clip)),
                Self::Gru => gru_gradient(step),
                Self::Relu | Self::Tanh => plain_gradient(step, self == Self::Relu),
            },
        );
    }
}

/// Calls `task` for each sequence, with its row of each of `arrays`, on as many threads as the work deserves.
pub fn for_each_sequence<T: Real, const N: usize>(
    batch: usize,
    hidden: usize,
    mut arrays: [&mut [T]; N],
    task: &(dyn Fn(usize, [&mut [T]; N]) + Sync),
) {
    const TASK_UNITS: usize = 2048;
    fn take<'a, T>(rest: &mut &'a mut [T], len: usize) -> &'a mut [T] {
        let (taken, after) = std::mem::take(rest).split_at_mut(len);
        *rest = after;
        taken
    }
    let (widths, together) =
        (arrays.each_ref().map(|array| array.len() / batch), TASK_UNITS.div_ceil(hidden));
    let blocks = (0..batch).step_by(together).map(|first| {
        let own = first..batch.min(first + together);
        let block: [_; N] = std::array::from_fn(|array| take(&mut arrays[array], own.len() * widths[array]));
        (own, block)
    });
    threads::for_each_item(blocks, |(own, mut block), _| {
        for sequence in own {
            task(sequence, std::array::from_fn(|array| take(&mut block[array], widths[array])));
        }
    });
}

#[inline(always)]
fn bounds<T: Real>(clip: Option<(f64, f64)>) -> (T, T) {
    clip.map_or((T::LOWEST, T::HIGHEST), |(least, most)| (T::from_f64(least), T::from_f64(most)))
}

#[inline(always)]
fn sigmoid<T: Real>(x: T) -> T {
    match T::DTYPE {
        DType::Float32 => T::from_f64(math::sigmoid(x.to_f64() as f32).into()),
        _ => T::from_f64(1.0 / (1.0 + (-x.to_f64()).exp())),
    }
}

#[inline(always)]
fn tanh<T: Real>(x: T) -> T {
    match T::DTYPE {
        DType::Float32 => T::from_f64(math::tanh(x.to_f64() as f32).into()),
        _ => T::from_f64(x.to_f64().tanh()),
    }
}

/// The first `N` parts of this length. The compiler then knows that one index suits them all.
#[inline(always)]
fn parts<T, const N: usize>(all: &[T], len: usize) -> [&[T]; N] {
    let mut parts = [&all[..len]; N];
    for (index, part) in parts.iter_mut().enumerate() {
        *part = &all[index * len..][..len];
    }
    parts
}

#[inline(always)]
fn activate<T: Real>(values: &mut [T], function: impl Fn(T) -> T) {
    for value in values {
        *value = function(*value);
    }
}

#[inline(always)]
fn lstm<T: Real>(step: Forward<T>, (least, most): (T, T), clip_nan: bool) {
    let len = step.output.len();
    activate(&mut step.gates[..2 * len], sigmoid);
    activate(&mut step.gates[2 * len..3 * len], tanh);
    activate(&mut step.gates[3 * len..], sigmoid);
    let ([input, forget, candidate, output], before) = (parts(step.gates, len), &step.before[..len]);
    for (at, (memory, result)) in (0..len).zip(step.memory.iter_mut().zip(step.output)) {
        let cell = forget[at] * before[at] + input[at] * candidate[at];
        let cell = if (cell < least) | (clip_nan & cell.is_nan()) { least } else { cell };
        *memory = if cell > most { most } else { cell };
        *result = output[at] * tanh(*memory);
    }
}

#[inline(always)]
fn lstm_gradient<T: Real>(step: Backward<T>, (least, most): (T, T)) {
    let len = step.output.len();
    let [input, forget, candidate, output] = parts(step.gates, len);
    let (before, memory, carried) = (&step.before[..len], &step.memory[..len], &mut step.cell[..len]);
    let (of_input, rest) = step.input_terms.split_at_mut(len);
    let (of_forget, rest) = rest.split_at_mut(len);
    let (of_candidate, rest) = rest.split_at_mut(len);
    let of_output = &mut rest[..len];
    for at in 0..len {
        let (head, squashed) = (step.output[at], tanh(memory[at]));
        let cell = carried[at] + head * output[at] * (T::ONE - squashed * squashed);
        carried[at] = if (memory[at] <= least) | (memory[at] >= most) { T::ZERO } else { cell };
        of_output[at] = head * squashed * output[at] * (T::ONE - output[at]);
    }
    for at in 0..len {
        let cell = carried[at];
        of_input[at] = cell * candidate[at] * input[at] * (T::ONE - input[at]);
        of_forget[at] = cell * before[at] * forget[at] * (T::ONE - forget[at]);
        of_candidate[at] = cell * input[at] * (T::ONE - candidate[at] * candidate[at]);
        carried[at] = cell * forget[at];
    }
    step.output.fill(T::ZERO);
}

#[inline(always)]
fn gru<T: Real>(step: Forward<T>) {
    let len = step.output.len();
    let (gates, candidate) = step.gates.split_at_mut(2 * len);
    activate(gates, sigmoid);
    step.memory.copy_from_slice(&step.recurrent[2 * len..]);
    let ([reset, update], candidate) = (parts(gates, len), &mut candidate[..len]);
    let (before, memory) = (&step.before[..len], &step.memory[..len]);
    for at in 0..len {
        candidate[at] = tanh(candidate[at] + reset[at] * memory[at]);
        step.output[at] = (T::ONE - update[at]) * candidate[at] + update[at] * before[at];
    }
}

#[inline(always)]
fn gru_gradient<T: Real>(step: Backward<T>) {
    let len = step.output.len();
    let ([reset, update, candidate], before, memory) =
        (parts(step.gates, len), &step.before[..len], &step.memory[..len]);
    let (of_reset, rest) = step.input_terms.split_at_mut(len);
    let (of_update, rest) = rest.split_at_mut(len);
    let (of_candidate, (shared, of_memory)) = (&mut rest[..len], step.recurrent_terms.split_at_mut(2 * len));
    let of_memory = &mut of_memory[..len];
    for at in 0..len {
        let head = step.output[at];
        of_candidate[at] = head * (T::ONE - update[at]) * (T::ONE - candidate[at] * candidate[at]);
        of_update[at] = head * (before[at] - candidate[at]) * update[at] * (T::ONE - update[at]);
        step.output[at] = head * update[at];
    }
    for at in 0..len {
        of_memory[at] = of_candidate[at] * reset[at];
        of_reset[at] = of_memory[at] * memory[at] * (T::ONE - reset[at]);
    }
    shared.copy_from_slice(&step.input_terms[..2 * len]);
}

#[inline(always)]
fn plain<T: Real>(step: Forward<T>, relu: bool) {
    if relu {
        activate(step.gates, |x| if x < T::ZERO { T::ZERO } else { x });
    } else {
        activate(step.gates, tanh);
    }
    step.output.copy_from_slice(step.gates);
}

#[inline(always)]
fn plain_gradient<T: Real>(step: Backward<T>, relu: bool) {
    for ((term, head), &output) in step.input_terms.iter_mut().zip(step.output).zip(step.gates) {
        let through_relu = if output > T::ZERO { *head } else { T::ZERO };
        *term = if relu { through_relu } else { *head * (T::ONE - output * output) };
        *head = T::ZERO;
    }
}
