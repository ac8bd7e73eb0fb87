//! Stacks of recurrent layers over whole sequences, with their gradient.
//!
//! A pass is one direction of one layer. All that doesn't depend on the previous step is one large product for the
//! whole pass; each step is then a product with weights that were packed once, and one loop over the gates.
//!
//! The parameters are one flat array. For each pass it has the input weights `(gates * hidden, features)`, the
//! recurrent weights `(gates * hidden, width)` and any projection `(width, hidden)`; after all of those, for each
//! pass, the input bias and the recurrent bias. A function here that fails may have written to its outputs.

mod backward;
mod cells;
mod forward;
mod teams;

use std::ops::Range;

pub use self::cells::Cell;
use super::gemm::{self, Matrix, Output, Packed};
use super::vector::Real;
use crate::error::Result;
use crate::memory::derived::CacheKey;

#[derive(Clone, Copy)]
pub struct Stack {
    pub cell: Cell,
    pub layers: usize,
    pub directions: usize,
    pub hidden: usize,
    pub projection: Option<usize>,
}

/// Multiplies the input of a layer by that layer's dropout mask, which is the same at every call.
pub type Dropout<'a, T> = &'a (dyn Fn(usize, &mut [T]) + Sync);

pub struct Network<'a, T> {
    pub stack: Stack,
    pub steps: usize,
    pub features: usize,
    /// The steps of each sequence in the batch. Beyond them its state stands still and its output is zero.
    pub lengths: &'a [usize],
    pub dropout: Option<Dropout<'a, T>>,
}

/// The inputs or their gradients. States are `(passes, batch, size)`, and only an LSTM has `cell`.
pub struct Operands<S, P = S> {
    pub data: S,
    pub parameters: P,
    pub state: S,
    pub cell: S,
}

/// Some adjacent matrices and biases of the parameters.
pub struct Part<'a, T> {
    pub start: usize,
    pub values: &'a [T],
    /// Where packed copies of them are kept, unless they are being trained.
    pub cache_key: Option<&'a CacheKey>,
}

impl<'a, T> Part<'a, T> {
    /// One matrix or bias.
    fn find(parts: &[Self], place: &Range<usize>) -> Self {
        let part = &parts[parts.partition_point(|part| part.start <= place.start) - 1];
        Self { start: place.start, values: &part.values[place.start - part.start..][..place.len()], ..*part }
    }
}

/// The outputs or their gradients. A final state that is not used is empty.
pub struct Results<S> {
    pub output: S,
    pub state: S,
    pub cell: S,
}

fn product<const N: usize>(factors: [usize; N]) -> usize {
    factors.into_iter().fold(1, usize::saturating_mul)
}

/// The counts saturate, so that a size check catches them.
impl Stack {
    /// The size of one pass's output.
    pub fn width(&self) -> usize {
        self.projection.unwrap_or(self.hidden)
    }

    pub fn gates(&self) -> usize {
        self.cell.gates() * self.hidden
    }

    pub fn passes(&self) -> usize {
        self.layers * self.directions
    }

    /// How many weights the first `passes` have.
    fn weight_count(&self, passes: usize, features: usize) -> usize {
        let first = passes.min(self.directions);
        let inputs = product([first, features]).saturating_add(product([
            passes - first,
            self.directions,
            self.width(),
        ]));
        let recurrent =
            product([passes, self.width(), self.gates() + self.projection.map_or(0, |_| self.hidden)]);
        product([inputs, self.gates()]).saturating_add(recurrent)
    }

    pub fn parameter_count(&self, features: usize) -> usize {
        self.weight_count(self.passes(), features).saturating_add(product([self.passes(), 2, self.gates()]))
    }

    pub fn pass(&self, data_features: usize, layer: usize, direction: usize) -> LayerDirection {
        let (index, gates) = (layer * self.directions + direction, self.gates());
        let features = if layer == 0 { data_features } else { self.directions * self.width() };
        let start = self.weight_count(index, data_features);
        let (recurrent, projection) = (start + gates * features, start + gates * (features + self.width()));
        let biases = self.weight_count(self.passes(), data_features) + 2 * gates * index;
        LayerDirection {
            index,
            direction,
            features,
            input_weights: start..recurrent,
            recurrent_weights: recurrent..projection,
            projection: projection..self.weight_count(index + 1, data_features),
            input_bias: biases..biases + gates,
            recurrent_bias: biases + gates..biases + 2 * gates,
        }
    }

    /// Fails unless a forward pass kept `len` activations.
    pub fn require_activations(&self, len: usize, steps: usize, batch: usize) -> Result<()> {
        ensure!(
            len == self.activation_count(steps, batch),
            "the forward pass kept nothing for the gradient; run it in training mode"
        );
        Ok(())
    }

    /// The sizes of the parts of a [`Trace`].
    pub fn trace_parts(&self, steps: usize, batch: usize) -> [usize; 4] {
        let unprojected = self.projection.map_or(0, |_| self.hidden);
        [
            (steps, self.gates()),
            (steps + 1, self.width()),
            (steps + 1, self.cell.memory(self.hidden)),
            (steps, unprojected),
        ]
        .map(|(slots, size)| product([slots, batch, size]))
    }

    pub fn trace_len(&self, steps: usize, batch: usize) -> usize {
        self.trace_parts(steps, batch).into_iter().fold(0, usize::saturating_add)
    }

    /// What the gradient needs: a trace for each pass, then the input of each layer but the first.
    pub fn activation_count(&self, steps: usize, batch: usize) -> usize {
        let inputs = product([self.layers - 1, steps, batch, self.directions, self.width()]);
        product([self.passes(), self.trace_len(steps, batch)]).saturating_add(inputs)
    }
}

/// What one pass computes on its way. Each part has a slot for each step, holding a row for each sequence.
pub struct Trace<S> {
    pub gates: S,
    /// These two have one more slot: see [`LayerDirection::slots`].
    pub states: S,
    pub memory: S,
    pub unprojected: S,
}

impl<S> Trace<S> {
    pub fn split(all: S, parts: [usize; 4], split_at: fn(S, usize) -> (S, S)) -> Self {
        let (gates, rest) = split_at(all, parts[0]);
        let (states, rest) = split_at(rest, parts[1]);
        let (memory, rest) = split_at(rest, parts[2]);
        Self { gates, states, memory, unprojected: split_at(rest, parts[3]).0 }
    }
}

/// One direction of one layer, and where its parameters are.
pub struct LayerDirection {
    pub index: usize,
    pub direction: usize,
    pub features: usize,
    pub input_weights: Range<usize>,
    pub recurrent_weights: Range<usize>,
    pub projection: Range<usize>,
    pub input_bias: Range<usize>,
    pub recurrent_bias: Range<usize>,
}

impl LayerDirection {
    /// The slots of the state before and after a step. They are in the order of time for both directions, so that
    /// the states before all the steps are adjacent.
    pub fn slots(&self, step: usize) -> (usize, usize) {
        (step + self.direction, step + 1 - self.direction)
    }

    /// The slots of the initial state and the final one.
    pub fn ends(&self, steps: usize) -> (usize, usize) {
        if self.direction == 0 { (0, steps) } else { (steps, 0) }
    }

    /// The steps in the order in which they are computed.
    pub fn order(&self, steps: usize) -> impl DoubleEndedIterator<Item = usize> {
        (0..steps).map(move |step| if self.direction == 0 { step } else { steps - 1 - step })
    }
}

/// Part `index` of consecutive parts of this length.
fn slot(index: usize, len: usize) -> Range<usize> {
    index * len..(index + 1) * len
}

impl<T: Real> Network<'_, T> {
    fn batch(&self) -> usize {
        self.lengths.len()
    }

    /// The size of a layer's output.
    fn layer_len(&self) -> usize {
        self.steps * self.batch() * self.stack.directions * self.stack.width()
    }

    fn pass(&self, layer: usize, direction: usize) -> LayerDirection {
        self.stack.pass(self.features, layer, direction)
    }

    /// Where a pass's output for one sequence is in a step of its layer's.
    fn output_of(&self, pass: &LayerDirection, sequence: usize) -> Range<usize> {
        slot(sequence * self.stack.directions + pass.direction, self.stack.width())
    }

    fn for_each_step<'a>(
        &self,
        matrix: Matrix<'a, T>,
        cache_key: Option<&'a CacheKey>,
    ) -> Result<StepWeights<'a, T>> {
        Ok(if self.steps > 2 {
            StepWeights::Packed(Packed::new(matrix, cache_key)?)
        } else {
            StepWeights::Plain(matrix)
        })
    }
}

/// The right operand of a product in every step. Packing it pays only if there are several.
enum StepWeights<'a, T: Real> {
    Packed(Packed<'a, T>),
    Plain(Matrix<'a, T>),
}

impl<T: Real> StepWeights<'_, T> {
    fn multiply(&self, left: Matrix<T>, output: Output<T>) -> Result<()> {
        match self {
            Self::Packed(packed) => packed.multiply(left, output),
            Self::Plain(matrix) => gemm::multiply(left, *matrix, output)?,
        }
        Ok(())
    }
}
