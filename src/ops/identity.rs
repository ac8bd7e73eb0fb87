//! Operators whose output is their input.

use super::prelude::*;
use super::{Kernel, registry};
use crate::array::{Array, Arrays};
use crate::device::Device;

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new("_copy", "Returns a copy of the input.", |()| Ok(Identity)).aliases(&["identity"]),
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

struct Identity;

impl Operator for Identity {
    fn writes(&self, _: Mode) -> Writes {
        Writes::View
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        g.set(0, g.head(0))
    }
}

/// A view whose shape is given by whoever makes the kernel.
pub struct Reshaped;

impl Operator for Reshaped {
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

    fn compose(&self, kernel: &Kernel, inputs: &[Array], device: Device) -> Result<Arrays> {
        let dtype = kernel.outputs[0].dtype;
        if dtype == inputs[0].dtype() {
            return Ok(inputs.into());
        }
        let cast = registry::find("Cast")?.instantiate(&[("dtype", dtype.name())], None)?;
        Kernel::new(cast, kernel.outputs.clone(), kernel.mode).run(inputs, device)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        g.set(0, g.head(0))
    }
}
