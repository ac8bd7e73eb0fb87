//! Operators that give arrays more axes, and may then join them.

use crate::engine::formula::{Formula, Steps, Values, expanded, only};
use crate::engine::prelude::*;
use crate::memory::heap;
use crate::ops::movement::{array_count, concatenation};

pub fn definitions() -> Vec<Definition> {
    const WITH_DIM: &[(&str, &str)] = &[("num_args", "int, required"), ("dim", "int, optional, default='1'")];
    fn build(num_args: i32, lift: Lift, axis: Option<usize>) -> Result<impl Operator> {
        expanded(Lifted { count: array_count("num_args", num_args)?, lift, axis })
    }
    let lifted = |name, lift, axis, summary| {
        Definition::new(name, summary, move |Count { num_args }| build(num_args, lift, axis))
            .variadic(if axis.is_some() { "data" } else { "arys" }, "num_args")
    };
    let with_dim = |name, lift, axis, summary| {
        Definition::new(name, summary, move |given: CountAndDim| build(given.num_args, lift, Some(axis)))
            .variadic("data", "num_args")
    };
    [
        Definition::choosing(
            "_npi_concatenate",
            "Joins arrays along an axis.",
            |Concatenate { num_args, axis }| {
                let count = array_count("num_args", num_args)?;
                Ok(match axis {
                    Some(axis) => Box::new(concatenation(count, axis)?),
                    None => Box::new(expanded(Lifted { count, lift: Lift::Flat, axis: Some(0) })?),
                })
            },
        )
        .monitored_as("data")
        .variadic("data", "num_args")
        .listing(WITH_DIM),
        lifted("_npi_vstack", Lift::Rows, Some(0), "Joins arrays along axis 0; a vector is a row."),
        with_dim("_npi_hstack", Lift::Vector, 1, "Joins arrays along axis 1, or vectors end to end.")
            .monitored_as("data"),
        lifted(
            "_npi_column_stack",
            Lift::Columns,
            Some(1),
            "Joins arrays along axis 1; a vector is a column.",
        ),
        with_dim("_npi_dstack", Lift::Volume, 2, "Joins arrays along axis 2.").monitored_as("data"),
        lifted("_np_atleast_1d", Lift::Vector, None, "Gives each array at least one axis.")
            .monitored_as("ary"),
        lifted("_np_atleast_2d", Lift::Rows, None, "Gives each array at least two axes.").monitored_as("ary"),
        lifted("_np_atleast_3d", Lift::Volume, None, "Gives each array at least three axes.")
            .monitored_as("ary"),
    ]
    .map(Definition::gpu_kernel)
    .into()
}

parameters! {
    struct Concatenate {
        num_args: i32,
        axis: Option<i32> = Some(0),
    }
}

parameters! {
    struct Count {
        /// The number of inputs.
        num_args: i32,
    }
}

parameters! {
    struct CountAndDim {
        /// The number of inputs.
        num_args: i32,
        /// It has no effect.
        dim: i32 = 1,
    }
}

#[derive(Clone, Copy)]
enum Lift {
    Flat,
    Vector,
    Rows,
    Columns,
    Volume,
}

impl Lift {
    fn apply(self, shape: Shape) -> Result<Shape> {
        match (self, &shape[..]) {
            (Self::Flat, _) | (Self::Vector, []) => Shape::new([shape.size()]),
            (Self::Rows, [] | [_]) => Shape::new([1, shape.size()]),
            (Self::Columns, [] | [_]) => Shape::new([shape.size(), 1]),
            (Self::Volume, [] | [_]) => Shape::new([1, shape.size(), 1]),
            (Self::Volume, &[rows, columns]) => Shape::new([rows, columns, 1]),
            _ => Ok(shape),
        }
    }
}

struct Lifted {
    count: usize,
    lift: Lift,
    /// The axis to join along, or the last if there are fewer. Without one, each input gives an output.
    axis: Option<usize>,
}

impl Formula for Lifted {
    fn input_count(&self) -> Option<usize> {
        Some(self.count)
    }

    fn output_count(&self) -> usize {
        if self.axis.is_some() { 1 } else { self.count }
    }

    fn output_name(&self, _: usize) -> Option<String> {
        (self.axis.is_some() && !matches!(self.lift, Lift::Rows | Lift::Columns)).then(|| "out".into())
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        match self.axis {
            Some(_) => types.all_same(),
            None => (0..self.count).try_for_each(|at| types.same([at], [at]).map(drop)),
        }
    }

    fn emit(&self, s: &mut Steps, inputs: &[Value]) -> Result<Values> {
        let parts = inputs.iter().map(|&input| s.reshape(input, &self.lift.apply(s.shape(input))?));
        let parts: Values = heap::try_collect_small(parts)?;
        let Some(axis) = self.axis else { return Ok(parts) };
        s.joined(&parts, axis.min(s.shape(parts[0]).rank() - 1)).map(only)
    }
}
