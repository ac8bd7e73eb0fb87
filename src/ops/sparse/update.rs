//! Lazy updates: the dense code of an optimizer or a sum, on only the cells that its sparse operand has.

use crate::array::sparse::Format;
use crate::array::{Array, Arrays};
use crate::device::Device;
use crate::engine::sparse::Sparse;
use crate::engine::{OpKernel, Specs};
use crate::error::{Kind, Result};
use crate::memory::heap;
use crate::ops::indexing::Rows;
use crate::storage::Intent;

/// The form that changes the first input, which has this format, only where the second has cells.
pub fn lazy_update(format: Format) -> Sparse<'static> {
    Sparse::update(format, lazily)
}

/// The inputs are the weight, its gradient and its states.
fn lazily(kernel: &OpKernel, inputs: &[Array], targets: &[Array], device: Device) -> Result<Arrays> {
    let update = || {
        let (provenance, weight) = (Array::provenance(inputs)?, &inputs[0]);
        let is_in_place = targets.first().is_some_and(|target| target.coincides(weight));
        if provenance.is_failed() {
            inputs[2..].iter().try_for_each(|state| state.write_failed(&provenance, Intent::Update))?;
            if is_in_place {
                return weight.write_failed(&provenance, Intent::Infer).map(|()| weight.clone());
            }
            return Array::lost(weight.spec().clone(), weight.format(), device, &provenance);
        }
        let weight = if is_in_place { weight.clone() } else { weight.snapshot()? };
        let (format, shape) = (inputs[1].format(), inputs[1].shape());
        let mut operands =
            heap::try_collect([&weight].into_iter().chain(&inputs[2..]).map(Array::completed))?;
        operands[0] = operands[0].reshaped(format.values_shape(shape, format.cells(shape)?.0)?)?;
        let gradient = inputs[1].entries()?;
        heap::reserve(&mut operands, 1)?;
        operands.insert(1, gradient.values);
        match Rows(gradient.keys.clone()).update(&kernel.op, &operands) {
            Err(error) if error.kind() == Kind::OutOfMemory && is_in_place && !device.is_gpu() => {
                heap::check().and_then(|()| cell_by_cell(kernel, &operands, &gradient.keys, device))?
            }
            outcome => outcome?,
        }
        if !is_in_place {
            weight.inherit(&provenance);
        }
        Ok(weight)
    };
    update().map(|weight| Arrays::from_iter([weight])).map_err(|error| kernel.add_context(error, inputs))
}

/// A call for each cell, which is slow but takes no memory. A shortage must not stop a step between two weights.
fn cell_by_cell(kernel: &OpKernel, operands: &[Array], keys: &[usize], device: Device) -> Result<()> {
    keys.iter().enumerate().try_for_each(|(at, &key)| {
        let cell = |(input, operand): (usize, &Array)| {
            let row = if input == 1 { at } else { key } as i64;
            operand.rows(row, row + 1)
        };
        let cells: Arrays = heap::try_collect_small(operands.iter().enumerate().map(cell))?;
        let step = OpKernel::new(kernel.op.clone(), Specs::from_iter([cells[0].spec().clone()]), kernel.mode);
        step.run_into(&cells, &cells[..1], device).map(drop)
    })
}
