//! Operators whose output is their input.

use super::sparse::cells;
use crate::array::{Array, Arrays};
use crate::device::Device;
use crate::engine::prelude::*;
use crate::engine::{Identity, OpKernel, cast};

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new("_copy", "Returns a copy of the input.", |()| Ok(Unchanged)).aliases(&["identity"]),
        Definition::new("_np_copy", "Returns a copy of the input.", |()| Ok(Identity)).inputs(&["a"]),
        Definition::new("BlockGrad", "Returns the input, and lets no gradient through.", |()| Ok(Unchanged))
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

/// As [`Identity`], and it keeps a sparse format.
struct Unchanged;

impl Operator for Unchanged {
    fn writes(&self, _: Mode) -> Writes {
        Writes::View
    }

    fn sparse(&self, inputs: Operands) -> Option<Sparse<'_>> {
        inputs.are_alike().then(|| Sparse::new(inputs.first(), cells::map_first))
    }

    fn has_sparse_gradient(&self, _: usize, formats: &[Format]) -> bool {
        formats == [Format::RowSparse]
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        g.set(0, g.head(0))
    }
}

struct CopyTo;

impl Operator for CopyTo {
    fn sparse(&self, inputs: Operands) -> Option<Sparse<'_>> {
        Some(Sparse::composed(inputs.first()))
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::Composite
    }

    fn is_repeatable(&self, _: Mode) -> bool {
        true
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        if types.output(0).is_none() { types.set_output(0, types.input(0)) } else { Ok(()) }
    }

    fn compose(&self, kernel: &OpKernel, inputs: &[Array], _: Device) -> Result<Arrays> {
        Ok(Arrays::from_iter([cast(inputs[0].clone(), kernel.outputs[0].dtype)?]))
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        g.set(0, g.head(0))
    }
}
