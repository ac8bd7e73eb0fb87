//! Operators that make an array larger by repeating or padding it.

use super::plan::Piece;
use super::{Movement, Plan, moved, scaled, with_dim};
use crate::cpu::movement::View;
use crate::engine::prelude::*;
use crate::ops::cropping;
use crate::shape::MAX_RANK;

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new("tile", "Repeats the whole array along each axis.", |tile: Tile| {
            ensure!(tile.reps.len() <= MAX_RANK, "reps has {} entries, which is too many", tile.reps.len());
            none_negative("reps", &tile.reps).and(moved(tile))
        })
        .monitored_as("data")
        .aliases(&["_npi_tile"]),
        Definition::new("repeat", "Repeats each element along an axis.", |repeat: Repeat| {
            none_negative("repeats", &[repeat.repeats.into()]).and(moved(repeat))
        })
        .monitored_as("data")
        .aliases(&["_np_repeat"]),
        Definition::new("Pad", "Adds a border to images or volumes.", |pad: Pad| {
            none_negative("pad_width", &pad.pad_width)?;
            ensure!(
                pad.pad_width.iter().take(4).all(|&width| width == 0),
                "pad_width must start with four zeros, since the first two axes can't be padded"
            );
            moved(pad)
        })
        .monitored_as("data")
        .or_else(cropping::by_pad_width)
        .aliases(&["pad"]),
    ]
}

fn none_negative(name: &str, values: &[i64]) -> Result<()> {
    match values.iter().find(|&&value| value < 0) {
        Some(value) => bail!("{name} has the value {value}, which is negative"),
        None => Ok(()),
    }
}

parameters! {
    struct Tile {
        /// How often to repeat along each of the last axes. Entries beyond the input's rank add leading axes.
        reps: Tuple<i64>,
    }
}

/// `items` after as many of `filler` as make them `len` long.
fn right_aligned<T: Copy>(items: &[T], len: usize, filler: T) -> impl Iterator<Item = T> {
    std::iter::repeat_n(filler, len.saturating_sub(items.len())).chain(items.iter().copied())
}

impl Movement for Tile {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let data = shapes.input(0);
        let Some(dims) = data.dims() else { return Ok(()) };
        let pairs =
            right_aligned(dims, self.reps.len(), Some(1)).zip(right_aligned(&self.reps, dims.len(), 1));
        shapes.set_output(0, pairs.map(|(dim, times)| scaled(dim, times as usize)).collect::<PartialShape>())
    }

    fn plan(&self, inputs: &[&Shape], _: &[&Shape]) -> Result<Plan> {
        let dims: Axes<usize> = right_aligned(inputs[0], self.reps.len(), 1).collect();
        let counts = right_aligned(&self.reps, dims.len(), 1).enumerate();
        let view =
            counts.fold(View::whole(&dims), |view, (axis, times)| view.repeated(2 * axis, times as usize));
        Plan::reading(view).map(Plan::spreading)
    }
}

parameters! {
    struct Repeat {
        /// How often each element appears.
        repeats: i32,
        /// The axis along which to repeat. By default, the input is flattened.
        axis: Option<i32> = None,
    }
}

impl Movement for Repeat {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (data, times) = (shapes.input(0), self.repeats as usize);
        let Some(axis) = self.axis else { return shapes.set_output(0, [scaled(data.size(), times)]) };
        let Some(dims) = data.dims() else { return Ok(()) };
        let axis = resolve_axis(axis, dims.len())?;
        shapes.set_output(0, with_dim(dims, axis, scaled(dims[axis], times)))
    }

    fn plan(&self, inputs: &[&Shape], _: &[&Shape]) -> Result<Plan> {
        let rank = inputs[0].rank();
        let after = self.axis.map_or(Ok(rank), |axis| resolve_axis(axis, rank).map(|axis| axis + 1))?;
        Plan::reading(View::whole(inputs[0]).repeated(after, self.repeats as usize)).map(Plan::spreading)
    }
}

choices! { enum Border { Constant = "constant", Edge = "edge", Reflect = "reflect" } }

parameters! {
    struct Pad {
        /// What the border holds: constant_value, the nearest element, or a mirror image.
        mode: Border,
        /// The border's width before and after each axis. That of the first two axes must be 0.
        pad_width: Tuple<i64>,
        /// The border's value in mode constant.
        constant_value: f64 = 0.0,
    }
}

impl Pad {
    fn widths(&self, axis: usize) -> [usize; 2] {
        [0, 1].map(|side| self.pad_width[2 * axis + side] as usize)
    }
}

impl Movement for Pad {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (data, output) = (shapes.input(0), shapes.output(0));
        let Some(rank) = data.rank().or(output.rank()) else { return Ok(()) };
        ensure!(rank == 4 || rank == 5, "data has {rank} axes, but must have 4 or 5");
        let given = self.pad_width.len();
        ensure!(
            given == 2 * rank,
            "pad_width has {given} entries, but must have two for each of {rank} axes"
        );
        let (mut inner, mut outer) = (Axes::new(), Axes::new());
        for axis in 0..rank {
            let [before, after] = self.widths(axis);
            if let Some(len) = data.dim(axis).filter(|_| before + after > 0) {
                let (mode, widest) = (self.mode, before.max(after));
                let least = [0, 1, widest + 1][mode as usize];
                ensure!(len >= least, "pad_width has {widest}, too much in mode {mode} for an axis of {len}");
            }
            outer.push(data.dim(axis).map(|len| len.saturating_add(before + after)));
            inner.push(output.dim(axis).and_then(|len| len.checked_sub(before + after)));
        }
        shapes.set_output(0, outer)?;
        shapes.set_input(0, inner)
    }

    /// On each padded axis a piece lies before, within or after the data.
    fn plan(&self, inputs: &[&Shape], outputs: &[&Shape]) -> Result<Plan> {
        let (shape, is_constant) = (inputs[0], self.mode == Border::Constant);
        let regions = if is_constant { 1 } else { 3usize.pow(shape.rank() as u32 - 2) };
        let pieces = (0..regions).map(|region| {
            let (mut from, mut to) = (View::whole(shape), View::whole(outputs[0]));
            for axis in 2..shape.rank() {
                let ([before, after], len) = (self.widths(axis), shape[axis]);
                let (start, width, first, step) = match (region / 3usize.pow(axis as u32 - 2) % 3, self.mode)
                {
                    (0, _) => (before, len, 0, 1),
                    (1, Border::Reflect) => (0, before, before, -1),
                    (1, _) => (0, before, 0, 0),
                    (_, Border::Reflect) => (before + len, after, len.saturating_sub(2), -1),
                    _ => (before + len, after, len.saturating_sub(1), 0),
                };
                (from, to) = (from.narrowed(axis, first, width, step), to.narrowed(axis, start, width, 1));
            }
            Piece { input: 0, from, output: 0, to }
        });
        Ok(Plan {
            background: is_constant.then_some(self.constant_value),
            spreads: !is_constant,
            ..Plan::of(pieces)?
        })
    }
}
