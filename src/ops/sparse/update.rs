//! Lazy updates: the dense code of an optimizer or a sum, on only the cells that its sparse operand has.

use crate::array::{Array, Arrays};
use crate::device::Device;
use crate::error::Result;
use crate::memory::heap;
use crate::ops::Kernel;
use crate::ops::indexing::Rows;

/// The inputs are the weight, its gradient and its states.
pub fn lazily(kernel: &Kernel, inputs: &[Array], targets: &[Array], device: Device) -> Result<Arrays> {
    let update = || {
        let is_in_place = targets.first().is_some_and(|target| target.coincides(&inputs[0]));
        let weight = if is_in_place { inputs[0].clone() } else { inputs[0].snapshot()? };
        let (format, shape) = (inputs[1].format(), inputs[1].shape());
        let mut written = heap::try_collect([&weight].into_iter().chain(&inputs[2..]).map(Array::completed))?;
        written[0] = written[0].reshaped(format.values_shape(shape, format.cells(shape)?.0)?)?;
        let gradient = inputs[1].entries()?;
        heap::reserve(&mut written, 1)?;
        written.insert(1, gradient.values);
        Rows(gradient.keys).update(&kernel.op, &written)?;
        Ok(Arrays::from_iter([match weight.failure().filter(|_| !is_in_place) {
            Some(failure) => Array::lost(weight.spec().clone(), weight.format(), device, &failure)?,
            None => weight,
        }]))
    };
    update().map_err(|error| kernel.blame(error, inputs))
}
