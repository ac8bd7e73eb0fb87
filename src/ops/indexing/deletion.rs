//! `np.delete`: all the slices along an axis but some.

use super::{Lookup, gather};
use crate::cpu::indexed::Selection;
use crate::engine::prelude::*;
use crate::ops::movement::slice_range;
use crate::ops::positions::{nonzero, whole_numbers};

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new("_npi_delete", "Leaves out some positions of an axis.", |delete: Delete| {
            ensure!(delete.step != Some(0), "step must not be 0");
            gather(delete)
        })
        .inputs(&["arr", "obj"])
        .gpu_kernel(),
    ]
}

parameters! {
    struct Delete {
        /// The start of the slice to leave out.
        start: Option<i32> = None,
        /// The end of the slice to leave out.
        stop: Option<i32> = None,
        /// The step of the slice to leave out. Without it or int_ind, the input obj holds the positions.
        step: Option<i32> = None,
        /// The one position to leave out.
        int_ind: Option<i32> = None,
        /// The axis to cut; the flattened array if None.
        axis: Option<i32> = None,
    }
}

fn position(index: i64, len: usize) -> Option<usize> {
    let resolved = if index < 0 { index + len as i64 } else { index };
    (0..len as i64).contains(&resolved).then_some(resolved as usize)
}

impl Delete {
    /// The first of the positions that the parameters name, their number and their step.
    fn stated(&self, len: usize) -> Result<(usize, usize, isize)> {
        Ok(match (self.step, self.int_ind) {
            (Some(step), _) => {
                slice_range(self.start.map(i64::from), self.stop.map(i64::from), step.into(), len)
            }
            (None, Some(index)) => match position(index.into(), len) {
                Some(position) => (position, 1, 1),
                None => bail!("index {index} is outside an axis of length {len}"),
            },
            (None, None) => (0, 0, 1),
        })
    }

    /// `kept` gives the new length of the axis from the old.
    fn set_output(&self, shapes: &mut Shapes, kept: impl Fn(usize) -> Result<Dim>) -> Result<()> {
        let data = shapes.input(0);
        let Some(dims) = data.dims() else { return Ok(()) };
        let mut dims =
            if self.axis.is_some() { Axes::from_slice(dims) } else { Axes::from_elem(data.size(), 1) };
        let axis = resolve_axis(self.axis.unwrap_or(0), dims.len())?;
        dims[axis] = dims[axis].map_or(Ok(None), kept)?;
        shapes.set_output(0, dims)
    }

    fn kept(&self, len: usize, indices: Option<Tensor>) -> Result<Scratch<usize>> {
        let (mut is_deleted, (first, count, step)) = (Scratch::<u8>::zeroed(len)?, self.stated(len)?);
        (0..count).for_each(|at| is_deleted[first.wrapping_add_signed(at as isize * step)] = 1);
        match indices {
            Some(mask) if mask.dtype == DType::Bool => {
                ensure!(
                    mask.shape[..] == [len],
                    "obj is a mask of shape {}, but the axis's length is {len}",
                    mask.shape
                );
                nonzero(mask)?.iter().for_each(|&position| is_deleted[position] = 1);
            }
            Some(indices) => {
                // As in 1.9.1, an index that names no position deletes none.
                let indices = whole_numbers(indices)?;
                indices.iter().filter_map(|&index| position(index, len)).for_each(|at| is_deleted[at] = 1);
            }
            None => {}
        }
        let kept = (0..len).filter(|&position| is_deleted[position] == 0);
        let mut positions = Scratch::new(kept.clone().count())?;
        positions.iter_mut().zip(kept).for_each(|(slot, position)| *slot = position);
        Ok(positions)
    }
}

impl Lookup for Delete {
    fn select(&self, whole: &Shape, indices: Option<Tensor>) -> Result<Selection> {
        let (_, length, inner) = match self.axis {
            Some(axis) => whole.around(resolve_axis(axis, whole.rank())?),
            None => (1, whole.size(), 1),
        };
        Ok(Selection { length, inner, positions: self.kept(length, indices)? })
    }

    fn has_indices(&self) -> bool {
        self.step.is_none() && self.int_ind.is_none()
    }

    fn is_data_dependent(&self) -> bool {
        self.has_indices()
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.set_output(shapes, |len| Ok(Some(len - self.stated(len)?.1).filter(|_| !self.has_indices())))
    }

    fn measure(&self, inputs: &[Tensor], shapes: &mut Shapes) -> Result<()> {
        self.set_output(shapes, |len| Ok(Some(self.kept(len, Some(inputs[1]))?.len())))
    }
}
