//! Operators whose indices give a coordinate on each leading axis: `gather_nd`, `scatter_nd` and `_scatter_set_nd`.

use std::sync::Arc;

use super::{GpuSelection, Lookup, Scatter, gather, given};
use crate::cpu::indexed::Selection;
use crate::engine::prelude::*;
use crate::ops::positions::whole_numbers;

pub fn definitions() -> Vec<Definition> {
    [
        Definition::new("gather_nd", "Takes the slices at the given coordinates.", |()| {
            gather(Coordinates { target: None })
        })
        .aliases(&["_npi_gather_nd", "_npx_gather_nd"])
        .inputs(&["data", "indices"]),
        Definition::new(
            "scatter_nd",
            "Places slices at the given coordinates of an array of zeros.",
            |given: Target| {
                Ok(Scatter {
                    lookup: Arc::new(Coordinates { target: Some(Shape::from_signed(given.shape)?) }),
                    sums: false,
                })
            },
        )
        .inputs(&["data", "indices"]),
        Definition::new(
            "_scatter_set_nd",
            "Returns lhs with the slices at the given coordinates replaced.",
            |given: Target| Shape::from_signed(given.shape).map(Assign),
        )
        .aliases(&["_npi_scatter_set_nd"])
        .inputs(&["lhs", "rhs", "indices"])
        .no_gradient(),
    ]
    .map(Definition::gpu_kernel)
    .into()
}

parameters! {
    struct Target {
        /// The shape of the output.
        shape: Tuple<i64>,
    }
}

/// The shape of what `indices` selects from `whole`.
fn selected_shape(whole: &PartialShape, indices: &PartialShape) -> Result<PartialShape> {
    let Some((whole, indices)) = whole.dims().zip(indices.dims()) else { return Ok(PartialShape::UNKNOWN) };
    ensure!(indices.len() >= 2, "indices has {} axes, but must have at least 2", indices.len());
    let Some(count) = indices[0] else { return Ok(PartialShape::UNKNOWN) };
    ensure!(
        count <= whole.len(),
        "indices gives {count} coordinates, but the array has {} axes",
        whole.len()
    );
    Ok(indices[1..].iter().chain(&whole[count..]).copied().collect())
}

/// A negative coordinate counts from the end.
fn select(whole: &Shape, indices: Tensor) -> Result<Selection> {
    let ((leading, rest), count) = (whole.split_at(indices.shape[0]), indices.shape.around(0).2);
    let (coordinates, mut positions) = (whole_numbers(indices)?, Scratch::<usize>::zeroed(count)?);
    for (axis, &len) in leading.iter().enumerate() {
        for (position, &index) in positions.iter_mut().zip(&coordinates[axis * count..]) {
            if !(-(len as i64)..len as i64).contains(&index) {
                let text = format!("index {index} is out of bounds for axis {axis} with size {len}");
                return Err(Error::invalid(text).raised_as("IndexError").deferred());
            }
            *position = *position * len + (if index < 0 { index + len as i64 } else { index }) as usize;
        }
    }
    Ok(Selection { length: leading.iter().product(), inner: rest.iter().product(), positions })
}

struct Coordinates {
    /// The output's shape, if this belongs to a scatter.
    target: Option<Shape>,
}

impl Lookup for Coordinates {
    fn select(&self, whole: &Shape, indices: Option<Tensor>) -> Result<Selection> {
        select(whole, given(indices)?)
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(target) = &self.target else {
            return shapes.set_output(0, selected_shape(&shapes.input(0), &shapes.input(1))?);
        };
        shapes.set_output(0, target)?;
        shapes.set_input(0, selected_shape(&target.into(), &shapes.input(1))?)
    }
}

struct Assign(Shape);

impl Operator for Assign {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Update { stride: 1 }
    }

    fn assigns(&self, _: &Shape) -> Option<std::ops::Range<usize>> {
        Some(0..0)
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.set_input(0, &self.0)?;
        let whole = shapes.same([0], [0])?;
        shapes.set_input(1, selected_shape(&whole, &shapes.input(2))?)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.same([0, 1], [0]).map(drop)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let values = call.inputs[1];
        if values.size() > 0 {
            select(&self.0, call.inputs[2])?.scatter(
                values.dtype.size(),
                values.bytes(),
                call.outputs[0].bytes_mut(),
            );
        }
        Ok(())
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let values = call.inputs[1];
        if values.size() == 0 {
            return Ok(());
        }
        GpuSelection::upload_last(call, select(&self.0, call.inputs[2])?)?
            .scatter(values, &mut call.outputs[0])
    }
}
