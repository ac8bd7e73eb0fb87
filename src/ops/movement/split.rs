//! Operators that cut an array into parts along an axis.

use std::ops::Range;

use super::plan::Piece;
use super::{Movement, Plan, array_count, moved, with_dim};
use crate::cpu::movement::View;
use crate::engine::prelude::*;

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new("SliceChannel", "Cuts the input into equal parts.", |given: SliceChannel| {
            let cuts = Cuts::Equal(array_count("num_outputs", given.num_outputs)?);
            moved(Split { cuts, along: Along::Axis(given.axis), squeezes: given.squeeze_axis })
        })
        .monitored_as("data")
        .aliases(&["split"]),
        split_at("_split_v2", "Cuts the input at given positions, or into sections.", Along::Axis)
            .monitored_as("data")
            .aliases(&["_npi_split"]),
        split_at("_npi_hsplit", "Cuts the input's columns at given positions, or into sections.", |_| {
            Along::Columns
        })
        .monitored_as("data"),
        split_at("_npi_dsplit", "Cuts the input's third axis at given positions, or into sections.", |_| {
            Along::Axis(2)
        })
        .monitored_as("data"),
    ]
}

fn split_at(name: &'static str, summary: &'static str, along: fn(i32) -> Along) -> Definition {
    Definition::new(name, summary, move |given: SplitAt| {
        let cuts = if given.sections != 0 {
            Cuts::Sections(array_count("sections", given.sections)?)
        } else {
            ensure!(!given.indices.is_empty(), "indices is empty and sections is 0; give one of them");
            ensure!(given.indices[0] >= 0, "indices starts with {}, which is negative", given.indices[0]);
            ensure!(given.indices.is_sorted(), "indices must not decrease");
            Cuts::At(given.indices)
        };
        moved(Split { cuts, along: along(given.axis), squeezes: given.squeeze_axis })
    })
}

parameters! {
    struct SliceChannel {
        /// The number of parts, which must divide the axis.
        num_outputs: i32,
        /// The axis to cut.
        axis: i32 = 1,
        /// Removes that axis from the parts, which must have length 1 on it.
        squeeze_axis: bool = false,
    }
}

parameters! {
    struct SplitAt {
        /// Where each part starts.
        indices: Tuple<i64>,
        /// The axis to cut.
        axis: i32 = 1,
        /// Removes that axis from the parts, which must have length 1 on it.
        squeeze_axis: bool = false,
        /// If not 0, the number of nearly equal parts, in place of indices.
        sections: i32 = 0,
    }
}

enum Cuts {
    Equal(usize),
    /// The first parts are longer by one, if need be.
    Sections(usize),
    At(Tuple<i64>),
}

enum Along {
    Axis(i32),
    /// Axis 1, or a vector's only axis.
    Columns,
}

struct Split {
    cuts: Cuts,
    along: Along,
    squeezes: bool,
}

impl Split {
    fn axis(&self, rank: usize) -> Result<usize> {
        match self.along {
            Along::Axis(axis) => resolve_axis(axis, rank),
            Along::Columns => resolve_axis(i32::from(rank > 1), rank),
        }
    }

    /// The positions of a part on an axis of this length.
    fn part(&self, part: usize, len: usize) -> Range<usize> {
        let start = |part: usize| match &self.cuts {
            Cuts::Equal(count) | Cuts::Sections(count) => part * (len / count) + part.min(len % count),
            Cuts::At(starts) => starts.get(part).map_or(len, |&start| len.min(start as usize)),
        };
        start(part)..start(part + 1)
    }

    fn check(&self, len: usize) -> Result<()> {
        match &self.cuts {
            Cuts::Equal(count) if !len.is_multiple_of(*count) => {
                bail!("num_outputs is {count}, but must divide the axis's length, which is {len}")
            }
            Cuts::At(starts) if len > 0 && starts[starts.len() - 1] as usize > len => {
                bail!("indices has {}, but the axis's length is {len}", starts[starts.len() - 1])
            }
            _ => Ok(()),
        }
    }
}

impl Movement for Split {
    fn output_count(&self) -> usize {
        match &self.cuts {
            Cuts::Equal(count) | Cuts::Sections(count) => *count,
            Cuts::At(starts) => starts.len(),
        }
    }

    fn output_name(&self, output: usize) -> Option<String> {
        matches!(self.cuts, Cuts::Equal(_)).then(|| format!("output{output}"))
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let count = self.output_count();
        // Outside numpy mode an array can't lose its only axis.
        let keeps_axis = !self.squeezes || (!shapes.numpy && shapes.input(0).rank() == Some(1));
        for output in 0..count {
            let Some(mut dims) = shapes.output(output).dims().map(Axes::from_slice) else { continue };
            if !keeps_axis {
                if shapes.input(0).rank().is_none() && !shapes.numpy && dims[..] == [Some(1)] {
                    continue;
                }
                dims.insert(self.axis(dims.len() + 1)?, Some(1));
            }
            let axis = self.axis(dims.len())?;
            let whole = super::scaled(dims[axis], count).filter(|_| matches!(self.cuts, Cuts::Equal(_)));
            shapes.set_input(0, with_dim(&dims, axis, whole))?;
        }

        let data = shapes.input(0);
        let Some(dims) = data.dims() else { return Ok(()) };
        let axis = self.axis(dims.len())?;
        dims[axis].map_or(Ok(()), |len| self.check(len))?;
        for output in 0..count {
            let mut part = Axes::from_slice(dims);
            part[axis] = dims[axis].map(|len| self.part(output, len).len());
            if let Some(len) = part[axis].filter(|&len| self.squeezes && len != 1) {
                bail!("squeeze_axis needs parts of length 1, but part {output} has length {len}");
            }
            if !keeps_axis {
                part.remove(axis);
            }
            shapes.set_output(output, part)?;
        }
        Ok(())
    }

    fn plan(&self, inputs: &[&Shape], outputs: &[&Shape]) -> Result<Plan> {
        let (outer, len, inner) = inputs[0].around(self.axis(inputs[0].rank())?);
        Plan::of((0..outputs.len()).map(|output| {
            let part = self.part(output, len);
            let from = View::whole(&[outer, len, inner]).narrowed(1, part.start, part.len(), 1);
            Piece { input: 0, from, output, to: View::whole(&[outer, part.len(), inner]) }
        }))
    }
}
