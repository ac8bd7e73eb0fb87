//! Moves rows at positions that the host knows, on the device of the arrays. Sparse operators are made of these.

use std::sync::Arc;

use super::{GpuSelection, Lookup, Scatter, gather};
use crate::array::sparse::Keys;
use crate::array::{Array, TensorsMut};
use crate::cpu::indexed::Selection;
use crate::device::Device;
use crate::engine::prelude::*;
use crate::engine::{Op, OpKernel, Specs};
use crate::memory::heap;

/// Positions along the first axis, which are in range.
pub struct Rows(pub Keys);

impl Rows {
    pub fn new(positions: impl Iterator<Item = usize> + Clone) -> Result<Self> {
        Ok(Self(Arc::new(Scratch::collect(positions)?)))
    }

    fn apply(operator: impl Operator, input: Array, rows: usize) -> Result<Array> {
        let shape = Shape::new([rows].iter().chain(&input.shape()[1..]).copied())?;
        let spec = Spec::new(shape, input.dtype());
        Op::unregistered("_rows", operator).run_to([input], spec)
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

    /// Runs `op` in place on these rows alone, which must not repeat. Its second input has only those rows. The first
    /// and any states that follow are whole, and are read and written under one lock.
    pub fn update(self, op: &Op, inputs: &[Array]) -> Result<()> {
        let outputs = Specs::from_iter([inputs[0].spec().clone()]);
        let operator = Op::unregistered("_rows", Update { rows: self, op: op.clone() });
        let device = inputs[0].device().for_results();
        OpKernel::new(operator, outputs, Mode::default()).run_into(inputs, &inputs[..1], device).map(drop)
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

/// [`Rows::update`].
struct Update {
    rows: Rows,
    op: Op,
}

impl Update {
    /// For the first input and each state, the selection and room for its rows.
    fn prepare(&self, call: &Call) -> Result<(Vec<Selection>, Vec<Buffer>)> {
        let wholes = call.outputs.iter().chain(&call.states);
        let room = |whole: &TensorMut| {
            let shape = Shape::new([self.rows.0.len()].iter().chain(&whole.shape[1..]).copied())?;
            Buffer::new(Spec::new(shape, whole.dtype), call.device.for_results())
        };
        let selections = heap::try_collect(wholes.clone().map(|whole| self.rows.select(whole.shape, None)))?;
        Ok((selections, heap::try_collect(wholes.map(room))?))
    }

    fn apply(&self, call: &Call, parts: &mut [Buffer]) -> Result<()> {
        let mut states: TensorsMut = heap::collect_small(parts.iter_mut().map(Buffer::view_mut))?;
        let in_place = states.iter().map(|part| Tensor::in_place_of(part.shape, part.dtype, part));
        let inputs =
            heap::collect_small(in_place.clone().take(1).chain([call.inputs[1]]).chain(in_place.skip(1)))?;
        let call = &mut Call { inputs, outputs: smallvec::smallvec![states.remove(0)], states, ..*call };
        if call.device.is_gpu() { self.op.gpu(call) } else { self.op.cpu(call) }
    }
}

impl Operator for Update {
    fn mutates(&self, input: usize, _: Mode, _: Device) -> bool {
        input >= 2
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::Update { stride: 2 }
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        if call.inputs[1].size() == 0 {
            return Ok(());
        }
        let (selections, mut parts) = self.prepare(call)?;
        let wholes = call.outputs.iter().chain(&call.states);
        for ((selection, part), whole) in selections.iter().zip(&mut parts).zip(wholes) {
            selection.gather(whole.dtype.size(), whole.view().bytes(), part.view_mut().bytes_mut());
        }
        self.apply(call, &mut parts)?;
        let wholes = call.outputs.iter_mut().chain(&mut call.states);
        for ((selection, part), whole) in selections.iter().zip(&parts).zip(wholes) {
            selection.scatter(whole.dtype.size(), part.view().bytes(), whole.bytes_mut());
        }
        Ok(())
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        if call.inputs[1].size() == 0 {
            return Ok(());
        }
        let ((selections, mut parts), wholes) =
            (self.prepare(call)?, call.outputs.iter().chain(&call.states));
        let selections =
            heap::try_collect(selections.into_iter().map(|own| GpuSelection::upload(call, own)))?;
        for ((selection, part), whole) in selections.iter().zip(&mut parts).zip(wholes.clone()) {
            selection.gather(whole.view(), &mut part.view_mut())?;
        }
        self.apply(call, &mut parts)?;
        GpuSelection::scatter_all(call, selections.iter().zip(parts.iter().map(Buffer::view)).zip(wholes))
    }
}
