//! `boolean_mask`, whose result has as many rows as its mask has marks.

use super::{Lookup, gather, given};
use crate::cpu::indexed::Selection;
use crate::engine::prelude::*;
use crate::ops::positions::nonzero;

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new("_contrib_boolean_mask", "Keeps the slices whose mask is not zero.", gather::<Mask>)
            .aliases(&["_npi_boolean_mask"])
            .inputs(&["data", "index"])
            .gpu_kernel(),
    ]
}

parameters! {
    struct Mask {
        /// The axis that is masked.
        axis: i32 = 0,
    }
}

impl Mask {
    fn set_output(&self, shapes: &mut Shapes, count: Dim) -> Result<()> {
        let Some(mut dims) = shapes.input(0).dims().map(Axes::from_slice) else { return Ok(()) };
        let axis = resolve_axis(self.axis, dims.len())?;
        shapes.set_input(1, [dims[axis]])?;
        dims[axis] = count;
        shapes.set_output(0, dims)
    }
}

impl Lookup for Mask {
    fn select(&self, whole: &Shape, mask: Option<Tensor>) -> Result<Selection> {
        let (_, length, inner) = whole.around(resolve_axis(self.axis, whole.rank())?);
        Ok(Selection { length, inner, positions: nonzero(given(mask)?)? })
    }

    fn is_data_dependent(&self) -> bool {
        true
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.set_output(shapes, None)
    }

    fn measure(&self, inputs: &[Tensor], shapes: &mut Shapes) -> Result<()> {
        self.set_output(shapes, Some(nonzero(inputs[1])?.len()))
    }
}
