//! Operators that answer a question about whole arrays.

use super::value_error;
use crate::array::{Array, Arrays};
use crate::device::Device;
use crate::engine::OpKernel;
use crate::engine::prelude::*;

pub fn definitions() -> Vec<Definition> {
    [
        Definition::new(
            "_npx_constraint_check",
            "True, or an error unless every element is true.",
            Ok::<Constraint, _>,
        )
        .inputs(&["input"]),
        Definition::new("_npi_share_memory", "Whether two arrays have elements in common.", |()| Ok(Overlap))
            .inputs(&["a", "b"])
            .gpu_kernel(),
    ]
    .map(Definition::zero_gradient)
    .into()
}

parameters! {
    struct Constraint {
        /// The message of the error.
        msg: String = "Constraint violated.".into(),
    }
}

impl Operator for Constraint {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.set_output(0, [])
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.set_input(0, DType::Bool)?;
        types.all_same()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        if call.inputs[0].bytes().contains(&0) {
            return Err(value_error(format!("input has a false element: {:.1000}", self.msg)).deferred());
        }
        call.outputs[0].fill(1)
    }
}

struct Overlap;

impl Operator for Overlap {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Composite
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.set_output(0, [])
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.set_output(0, DType::Bool)
    }

    fn compose(&self, kernel: &OpKernel, inputs: &[Array], device: Device) -> Result<Arrays> {
        let overlaps = inputs.iter().all(|input| input.shape().size() > 0) && inputs[0].overlaps(&inputs[1]);
        Ok(Arrays::from_iter([Array::filled(kernel.outputs[0].clone(), device, overlaps.into())?]))
    }
}
