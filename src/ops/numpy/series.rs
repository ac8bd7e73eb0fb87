//! Differences between neighbours, and polynomials.

use super::{value_error, with_length};
use crate::engine::formula::{Formula, Steps, Values, expanded, only};
use crate::engine::prelude::*;
use crate::ops::elementwise::derive;

pub fn definitions() -> Vec<Definition> {
    [
        Definition::new("_npi_diff", "The differences between neighbours along an axis.", |diff: Diff| {
            ensure!(diff.n >= 0, "n is {}, but must not be negative", diff.n);
            expanded(diff)
        })
        .inputs(&["a"]),
        Definition::new(
            "_npi_ediff1d",
            "The differences between neighbours in the flattened input.",
            expanded::<FlatDiff>,
        )
        .inputs(&["input1", "input2", "input3"]),
        Definition::new("_npi_polyval", "The polynomial with coefficients p, highest first, at x.", |()| {
            expanded(Polynomial)
        })
        .inputs(&["p", "x"]),
    ]
    .map(Definition::gpu_kernel)
    .into()
}

fn differences(s: &mut Steps, value: Value, axis: usize) -> Result<Value> {
    let len = s.shape(value)[axis].saturating_sub(1);
    let neighbours = [s.narrowed(value, axis, 1, len)?, s.narrowed(value, axis, 0, len)?];
    s.apply("_npi_subtract", &neighbours, &[])
}

parameters! {
    struct Diff {
        /// How many times to take differences.
        n: i32 = 1,
        /// The axis along which to take them.
        axis: i32 = -1,
    }
}

impl Diff {
    fn result(&self, shape: &Shape) -> Result<(usize, Shape)> {
        let axis = resolve_axis(self.axis, shape.rank())?;
        Ok((axis, with_length(shape, axis, shape[axis].saturating_sub(self.n as usize))?))
    }
}

impl Formula for Diff {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.input(0).known().map_or(Ok(()), |shape| shapes.set_output(0, &self.result(&shape)?.1))
    }

    fn emit(&self, s: &mut Steps, inputs: &[Value]) -> Result<Values> {
        let (axis, shape) = self.result(&s.shape(inputs[0]))?;
        if shape.size() == 0 {
            return s.narrowed(inputs[0], axis, 0, shape[axis]).map(only);
        }
        (0..self.n).try_fold(inputs[0], |value, _| differences(s, value, axis)).map(only)
    }
}

parameters! {
    struct FlatDiff {
        /// Whether an input goes before the differences.
        to_begin_arr_given: bool = false,
        /// Whether the last input goes after them.
        to_end_arr_given: bool = false,
        /// A number that goes before them.
        to_begin_scalar: Option<f64> = None,
        /// A number that goes after them.
        to_end_scalar: Option<f64> = None,
    }
}

impl Formula for FlatDiff {
    fn input_count(&self) -> Option<usize> {
        Some(1 + usize::from(self.to_begin_arr_given) + usize::from(self.to_end_arr_given))
    }

    fn emit(&self, s: &mut Steps, inputs: &[Value]) -> Result<Values> {
        let (flat, dtype) = (s.flattened(inputs[0])?, s.spec(inputs[0]).dtype);
        let middle = differences(s, flat, 0)?;
        let mut end = |array: Option<Value>, scalar: Option<f64>| match (array, scalar) {
            (Some(array), _) => s.flattened(array),
            _ => s.filled(&Shape::new([scalar.is_some().into()])?, dtype, scalar.unwrap_or(0.0)),
        };
        let first = end(self.to_begin_arr_given.then(|| inputs[1]), self.to_begin_scalar)?;
        let last = end(self.to_end_arr_given.then(|| inputs[inputs.len() - 1]), self.to_end_scalar)?;
        s.joined(&[first, middle, last], 0).map(only)
    }
}

struct Polynomial;

impl Formula for Polynomial {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        match shapes.input(0).rank() {
            Some(1) | None => shapes.same([1], [0]).map(drop),
            Some(rank) => Err(value_error(format!("p has {rank} axes, but must be a vector"))),
        }
    }

    /// By Horner's rule.
    fn emit(&self, s: &mut Steps, inputs: &[Value]) -> Result<Values> {
        let (count, x) = (s.shape(inputs[0]).size(), inputs[1]);
        let mut result = s.apply("zeros_like", &[x], &[])?;
        if count > 0 {
            let split: [(_, &dyn std::fmt::Display); 3] =
                [("num_outputs", &count), ("axis", &0), ("squeeze_axis", &true)];
            for coefficient in s.apply_many("SliceChannel", &inputs[..1], &split)? {
                result = derive(s, [result, x, coefficient], |[y, x, coefficient]| y * x + coefficient)?;
            }
        }
        Ok(only(result))
    }
}
