//! Moves rows at positions that the host knows, on the device of the arrays. Sparse operators are made of these.

use std::sync::Arc;

use super::{GpuSelection, Lookup, Scatter, gather};
use crate::array::Array;
use crate::array::sparse::Keys;
use crate::cpu::indexed::Selection;
use crate::memory::heap;
use crate::ops::prelude::*;
use crate::ops::{Kernel, Op};

/// Positions along the first axis, which are in range.
pub struct Rows(pub Keys);

impl Rows {
    pub fn new(positions: impl Iterator<Item = usize> + Clone) -> Result<Self> {
        Ok(Self(Arc::new(Scratch::collect(positions)?)))
    }

    fn apply(operator: impl Operator, input: Array, rows: usize) -> Result<Array> {
        let shape = Shape::new([rows].iter().chain(&input.shape()[1..]).copied())?;
        let spec = Spec::new(shape, input.dtype());
        Op::unregistered("_rows", operator).run_to(&[input], spec)
    }

    pub fn take(self, whole: Array) -> Result<Array> {
        let count = self.0.len();
        Self::apply(gather(self)?, whole, count)
    }

    /// An array of `length` rows, which are zero but for these. They must not repeat.
    pub fn place(self, values: Array, length: usize) -> Result<Array> {
        Self::apply(Scatter { lookup: Arc::new(self), sums: false }, values, length)
    }

    /// Likewise, adding up those that repeat.
    pub fn sum(self, values: Array, length: usize) -> Result<Array> {
        Self::apply(Scatter { lookup: Arc::new(self), sums: true }, values, length)
    }

    /// Writes to these rows of several arrays, or, if anything fails, of none. They must not repeat.
    pub fn put(self, targets: &[Array], values: &[Array]) -> Result<()> {
        let inputs = heap::collect(targets.iter().zip(values).flat_map(|pair| [pair.0, pair.1]).cloned())?;
        let outputs = heap::collect_small(targets.iter().map(|target| target.spec().clone()))?;
        let kernel = Kernel::new(Op::unregistered("_rows", self), outputs, Mode::default());
        kernel.run_into(&inputs, targets, targets[0].device().for_results()).map(drop)
    }

    fn selections(&self, call: &Call) -> impl Iterator<Item = Result<Selection>> {
        call.outputs.iter().map(|whole| self.select(whole.shape, None))
    }
}

impl Lookup for Rows {
    fn select(&self, whole: &Shape, _: Option<Tensor>) -> Result<Selection> {
        let (_, length, inner) = whole.around(0);
        Ok(Selection { length, inner, positions: Scratch::collect(self.0.iter().copied())? })
    }

    fn has_indices(&self) -> bool {
        false
    }

    fn infer_shapes(&self, _: &mut Shapes) -> Result<()> {
        Ok(())
    }
}

/// [`Rows::put`].
impl Operator for Rows {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Update { stride: 2 }
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        for (at, selection) in heap::try_collect(self.selections(call))?.into_iter().enumerate() {
            let values = call.inputs[2 * at + 1];
            selection.scatter(values.dtype.size(), values.bytes(), call.outputs[at].bytes_mut());
        }
        Ok(())
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let uploads = self.selections(call).map(|selection| GpuSelection::upload(call, selection?));
        GpuSelection::scatter_all(&heap::try_collect(uploads)?, call)
    }
}
