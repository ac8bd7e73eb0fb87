//! Operators whose output is their input.

use super::prelude::*;
use super::{Kernel, Op};
use crate::array::sparse::Entries;
use crate::array::{Array, Arrays};
use crate::device::Device;

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new("_copy", "Returns a copy of the input.", |()| Ok(Identity)).aliases(&["identity"]),
        Definition::new("_np_copy", "Returns a copy of the input.", |()| Ok(Identity)).inputs(&["a"]),
        Definition::new("BlockGrad", "Returns the input, and lets no gradient through.", |()| Ok(Identity))
            .aliases(&["_sparse_stop_gradient", "stop_gradient"])
            .zero_gradient(),
        Definition::new("_copyto", "Copies the input to an array of any type, on any device.", |()| {
            Ok(CopyTo)
        })
        .aliases(&["_npi_copyto"])
        .input_kind("NDArray"),
    ]
    .into_iter()
    .map(Definition::gpu_kernel)
    .collect()
}

/// A view of its input, with the shape that its kernel's output has.
pub struct Identity;

impl Operator for Identity {
    fn writes(&self, _: Mode) -> Writes {
        Writes::View
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        g.set(0, g.head(0))
    }
}

struct CopyTo;

impl Operator for CopyTo {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Composite
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        if types.output(0).is_none() { types.set_output(0, types.input(0)) } else { Ok(()) }
    }

    fn compose(&self, kernel: &Kernel, inputs: &[Array], _: Device) -> Result<Arrays> {
        Ok(Arrays::from_iter([cast(inputs[0].clone(), kernel.outputs[0].dtype)?]))
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        g.set(0, g.head(0))
    }
}

/// The array itself if it has that type, or else a converted copy.
pub fn cast(array: Array, dtype: DType) -> Result<Array> {
    if dtype == array.dtype() {
        return Ok(array);
    }
    let spec = Spec::new(array.shape().clone(), dtype);
    if array.is_sparse() {
        let Entries { keys, values } = array.entries()?;
        return Array::from_entries(spec, array.format(), Entries { keys, values: cast(values, dtype)? });
    }
    Op::named("Cast", &[("dtype", &dtype)], 1)?.run_to(&[array], spec)
}
