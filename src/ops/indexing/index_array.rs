//! `index_array`: the coordinates of each element.

use super::encoding::launch_unravel;
use crate::cpu::lanewise::per_task;
use crate::cpu::threads;
use crate::engine::prelude::*;
use crate::memory::heap;

pub fn definitions() -> Vec<Definition> {
    let summary = "Gives the coordinates of each element, along a new last axis.";
    vec![
        Definition::new("_contrib_index_array", summary, Ok::<IndexArray, _>)
            .monitored_as("data")
            .zero_gradient()
            .gpu_kernel(),
    ]
}

parameters! {
    struct IndexArray {
        /// The axes whose coordinates are wanted; all if None.
        axes: Option<Tuple<i64>> = None,
    }
}

impl IndexArray {
    fn axes(&self, rank: usize) -> Result<Vec<usize>> {
        let Some(axes) = &self.axes else { return Ok((0..rank).collect()) };
        heap::try_collect(axes.iter().map(|&axis| resolve_axis(axis, rank)))
    }

    /// The stride and the length of each.
    fn places(&self, shape: &Shape) -> Result<Vec<[usize; 2]>> {
        heap::collect(self.axes(shape.rank())?.into_iter().map(|axis| [shape.around(axis).2, shape[axis]]))
    }
}

impl Operator for IndexArray {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(mut dims) = shapes.input(0).dims().map(Axes::from_slice) else { return Ok(()) };
        dims.push(Some(self.axes(dims.len())?.len()));
        shapes.set_output(0, dims)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.set_output(0, DType::Int64)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let places = self.places(call.inputs[0].shape)?;
        let task = per_task(places.len());
        threads::for_each_chunk(
            call.outputs[0].data_mut::<i64>(),
            task * places.len().max(1),
            |index, rows| {
                for (row, position) in rows.chunks_mut(places.len()).zip(index * task..) {
                    row.iter_mut()
                        .zip(&places)
                        .for_each(|(at, [stride, len])| *at = (position / stride % len) as i64);
                }
            },
        );
        Ok(())
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        launch_unravel(call, None, &self.places(call.inputs[0].shape)?, 0)
    }
}
