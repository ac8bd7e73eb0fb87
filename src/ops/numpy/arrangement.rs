//! `roll`, `pad`, `tril` and `trace`.

use super::with_length;
use crate::cpu::movement::View;
use crate::engine::elementwise::functions::{MINIMUM, MODULO};
use crate::engine::formula::{Formula, Steps, Values, expanded, only};
use crate::engine::prelude::*;
use crate::ops::elementwise::derive;
use crate::ops::movement::{Piece, Plan, Plane};

pub fn definitions() -> Vec<Definition> {
    [
        Definition::new("_np_roll", "Shifts elements along some axes, round the ends.", expanded::<Roll>)
            .monitored_as("data"),
        Definition::new("_npi_pad", "Adds a border.", |pad: Pad| {
            ensure!(pad.reflect_type != "odd", "reflect_type is 'odd', but only 'even' is supported");
            expanded(pad)
        })
        .monitored_as("data"),
        Definition::new(
            "_npi_tril",
            "Zeroes the elements above a diagonal of the last two axes.",
            expanded::<Tril>,
        )
        .monitored_as("data"),
        Definition::new("_np_trace", "The sum of a diagonal.", |plane| expanded(Trace(plane)))
            .monitored_as("data"),
    ]
    .map(Definition::gpu_kernel)
    .into()
}

parameters! {
    struct Roll {
        /// How far to shift along each axis, or along all of them.
        shift: Option<Tuple<i64>> = None,
        /// The axes to shift along; the flattened array if None.
        axis: Option<Tuple<i64>> = None,
    }
}

impl Formula for Roll {
    fn emit(&self, s: &mut Steps, inputs: &[Value]) -> Result<Values> {
        let (shifts, axes) =
            (self.shift.as_deref().unwrap_or_default(), self.axis.as_deref().unwrap_or(&[0]));
        let (given, wanted) = (shifts.len(), axes.len());
        ensure!(
            given == 1 || given == wanted,
            "shift has {given} entries, but must have one, or one for each axis"
        );
        let mut rolled = if self.axis.is_some() { inputs[0] } else { s.flattened(inputs[0])? };
        let shape = s.shape(rolled);
        for (&axis, &shift) in axes.iter().zip(shifts.iter().cycle()) {
            let axis = resolve_axis(axis, shape.rank())?;
            let (len, shift) = (shape[axis], shift.rem_euclid(shape[axis].max(1) as i64) as usize);
            let part = |first, len| View::whole(&shape).narrowed(axis, first, len, 1);
            let piece =
                |from, to, len| Piece { input: 0, from: part(from, len), output: 0, to: part(to, len) };
            rolled = s.moved(
                rolled,
                Plan::of([piece(0, shift, len - shift), piece(len - shift, 0, shift)])?,
                shape.clone(),
            )?;
        }
        s.reshape(rolled, &s.shape(inputs[0])).map(only)
    }
}

choices! {
    enum Border {
        Constant = "constant",
        Edge = "edge",
        Reflect = "reflect",
        Symmetric = "symmetric",
        Maximum = "maximum",
        Minimum = "minimum",
    }
}

parameters! {
    struct Pad {
        /// The border's width before and after each axis.
        pad_width: Tuple<Tuple<i64>>,
        /// What the border holds.
        mode: Border = Border::Constant,
        /// The border's value in mode constant.
        constant_value: f64 = 0.0,
        /// Only even is supported.
        reflect_type: String = "even".into(),
    }
}

impl Pad {
    fn widths(&self, rank: usize) -> Result<Axes<[usize; 2]>> {
        let pair = |widths: &[i64]| match *widths {
            [before @ (0..), after @ (0..)] => Ok([before as usize, after as usize]),
            _ => bail!("pad_width must hold pairs of numbers that are not negative"),
        };
        match &self.pad_width[..] {
            [before, after] if rank == 1 && before.len() == 1 && after.len() == 1 => {
                Ok(Axes::from_elem(pair(&[before[0], after[0]])?, 1))
            }
            [all] => Ok(Axes::from_elem(pair(all)?, rank)),
            each if each.len() == rank => each.iter().map(|widths| pair(widths)).collect(),
            each => bail!("pad_width has {} entries, but data has {rank} axes", each.len()),
        }
    }

    /// Pads one axis, in any mode but constant.
    fn extend(&self, s: &mut Steps, data: Value, axis: usize, [before, after]: [usize; 2]) -> Result<Value> {
        let shape = s.shape(data);
        let len = shape[axis];
        ensure!(len > 0, "axis {axis} is empty, so only mode constant can pad it");
        if let Border::Maximum | Border::Minimum = self.mode {
            let name = if self.mode == Border::Maximum { "_np_max" } else { "_np_min" };
            let extreme = s.apply(name, &[data], &[("axis", &axis), ("keepdims", &true)])?;
            let first = s.broadcast(extreme, &with_length(&shape, axis, before)?)?;
            let last = s.broadcast(extreme, &with_length(&shape, axis, after)?)?;
            return s.joined(&[first, data, last], axis);
        }
        let mut indices = s.range(-(before as i64), (len + after) as i64, DType::Int64)?;
        if self.mode != Border::Edge && len > 1 {
            // A mirror that repeats the edge has a longer period.
            let repeats = usize::from(self.mode == Border::Symmetric);
            let period = 2 * (len - 1 + repeats);
            indices = derive(s, [indices], |[index]| {
                let phase = index.with(&MODULO, &[index.constant(period as f64)]);
                phase.with(&MINIMUM, &[(period - repeats) as f64 - phase])
            })?;
        }
        s.taken(data, indices, axis)
    }
}

impl Formula for Pad {
    fn emit(&self, s: &mut Steps, inputs: &[Value]) -> Result<Values> {
        let shape = s.shape(inputs[0]);
        let widths = self.widths(shape.rank())?;
        let padded = Shape::new(
            shape.iter().zip(&widths).map(|(len, [before, after])| len.saturating_add(before + after)),
        )?;
        let mut sides = widths.iter().enumerate().filter(|(_, widths)| **widths != [0, 0]);
        if self.mode != Border::Constant {
            return sides
                .try_fold(inputs[0], |data, (axis, &widths)| self.extend(s, data, axis, widths))
                .map(only);
        }
        let inside = sides.fold(View::whole(&padded), |view, (axis, widths)| {
            view.narrowed(axis, widths[0], shape[axis], 1)
        });
        s.moved(inputs[0], Plan::placing(inside, self.constant_value)?, padded).map(only)
    }
}

parameters! {
    struct Tril {
        /// How far above the main diagonal the last one that stays is.
        k: i32 = 0,
    }
}

impl Formula for Tril {
    fn emit(&self, s: &mut Steps, inputs: &[Value]) -> Result<Values> {
        let ([.., rows, columns] | [rows @ columns]) = s.shape(inputs[0])[..] else {
            bail!("data must have at least one axis")
        };
        let limits = s.range(self.k.into(), rows as i64 + i64::from(self.k), DType::Int64)?;
        let operands = [s.range(0, columns as i64, DType::Int64)?, s.reshaped(limits, [rows, 1])?];
        let is_kept = s.apply("_npi_less_equal", &operands, &[])?;
        s.apply("_npi_where_rscalar", &[is_kept, inputs[0]], &[]).map(only)
    }
}

struct Trace(Plane);

impl Formula for Trace {
    fn emit(&self, s: &mut Steps, inputs: &[Value]) -> Result<Values> {
        let Plane { offset, axis1, axis2 } = &self.0;
        let diagonals =
            s.apply("_np_diagonal", inputs, &[("offset", offset), ("axis1", axis1), ("axis2", axis2)])?;
        s.summed(diagonals, &[s.shape(diagonals).rank() - 1], false).map(only)
    }
}
