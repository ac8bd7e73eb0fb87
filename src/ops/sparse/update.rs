//! Lazy updates: the dense code of an optimizer or a sum, on only the cells that its sparse operand has.

use crate::array::{Array, Arrays};
use crate::device::Device;
use crate::error::Result;
use crate::memory::heap;
use crate::ops::indexing::Rows;
use crate::ops::{Kernel, Specs};

/// The inputs are the weight, its gradient and its states.
pub fn lazily(kernel: &Kernel, inputs: &[Array], targets: &[Array], device: Device) -> Result<Arrays> {
    let update = || {
        let is_in_place = targets.first().is_some_and(|target| target.coincides(&inputs[0]));
        let weight = if is_in_place { inputs[0].clone() } else { inputs[0].snapshot()? };
        let (format, shape) = (inputs[1].format(), inputs[1].shape());
        let mut written = heap::try_collect([&weight].into_iter().chain(&inputs[2..]).map(Array::completed))?;
        written[0] = written[0].reshaped(format.values_shape(shape, format.cells(shape)?.0)?)?;
        let gradient = inputs[1].entries()?;
        let rows = || Rows(gradient.keys.clone());
        let mut operands = heap::try_collect(written.iter().map(|whole| rows().take(whole.clone())))?;
        heap::reserve(&mut operands, 1)?;
        operands.insert(1, gradient.values.clone());
        let outputs = Specs::from_iter([operands[0].spec().clone()]);
        Kernel::new(kernel.op.clone(), outputs, kernel.mode).run_into(&operands, &operands[..1], device)?;
        operands.remove(1);
        rows().put(&written, &operands)?;
        Ok(Arrays::from_iter([match weight.failure().filter(|_| !is_in_place) {
            Some(failure) => Array::lost(weight.spec().clone(), weight.format(), device, &failure)?,
            None => weight,
        }]))
    };
    update().map_err(|error| kernel.blame(error, inputs))
}
