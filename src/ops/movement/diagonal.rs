//! Operators that take an array's diagonal, or make a matrix from one.

use super::{Movement, Plan, moved, named_axis};
use crate::cpu::movement::View;
use crate::engine::prelude::*;

pub fn definitions() -> Vec<Definition> {
    const DIAG: &str = "Takes a matrix's diagonal, or makes a matrix whose diagonal is a vector.";
    vec![
        Definition::new("diag", DIAG, |Classic { k, axis1, axis2 }| {
            moved(Diagonal { form: Form::Classic, offset: k, axes: [axis1, axis2] })
        })
        .monitored_as("data"),
        Definition::new("_np_diag", DIAG, |Offset { k }| {
            moved(Diagonal { form: Form::Matrix, offset: k, axes: [0, 1] })
        })
        .monitored_as("data"),
        Definition::new(
            "_np_diagflat",
            "Makes a matrix whose diagonal is the flattened input.",
            |Offset { k }| moved(Diagonal { form: Form::Making, offset: k, axes: [0, 1] }),
        )
        .monitored_as("data"),
        Definition::new(
            "_np_diagonal",
            "Takes the diagonals of two axes.",
            |Plane { offset, axis1, axis2 }| {
                moved(Diagonal { form: Form::Taking, offset, axes: [axis1, axis2] })
            },
        )
        .monitored_as("data"),
    ]
}

parameters! {
    struct Classic {
        /// How far above the main diagonal it is.
        k: i32 = 0,
        /// The axis of the rows.
        axis1: i32 = 0,
        /// The axis of the columns.
        axis2: i32 = 1,
    }
}

parameters! {
    struct Offset {
        /// How far above the main diagonal it is.
        k: i32 = 0,
    }
}

parameters! {
    pub struct Plane {
        /// How far above the main diagonal it is.
        offset: i32 = 0,
        /// The axis of the rows.
        axis1: i32 = 0,
        /// The axis of the columns.
        axis2: i32 = 1,
    }
}

#[derive(PartialEq)]
enum Form {
    Taking,
    Making,
    /// It makes from a vector, and takes from a matrix.
    Matrix,
    /// It makes from a vector, and takes from anything else a diagonal that is not empty.
    Classic,
}

struct Diagonal {
    form: Form,
    offset: i32,
    axes: [i32; 2],
}

impl Diagonal {
    fn makes(&self, data: &Shape) -> bool {
        self.form == Form::Making || (self.form != Form::Taking && data.rank() == 1)
    }

    fn view(&self, data: &Shape) -> Result<View> {
        let rank = data.rank();
        ensure!(rank >= 2, "data has {rank} axes, which is too few");
        ensure!(rank == 2 || self.form != Form::Matrix, "data has {rank} axes, but must have 1 or 2");
        let (rows, columns) =
            (named_axis("axis1", self.axes[0], rank)?, named_axis("axis2", self.axes[1], rank)?);
        ensure!(rows != columns, "axis1 and axis2 are both axis {rows}");
        Ok(View::whole(data).diagonal(rows, columns, self.offset.into()))
    }
}

impl Movement for Diagonal {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(data) = shapes.input(0).known() else { return Ok(()) };
        if self.makes(&data) {
            return shapes.set_output(0, [Some(data.size() + self.offset.unsigned_abs() as usize); 2]);
        }
        shapes.set_output(0, &Shape::new(self.view(&data)?.dims())?)
    }

    fn plan(&self, inputs: &[&Shape], outputs: &[&Shape]) -> Result<Plan> {
        if self.makes(inputs[0]) {
            return Plan::placing(View::whole(outputs[0]).diagonal(0, 1, self.offset.into()), 0.0);
        }
        Plan::reading(self.view(inputs[0])?)
    }
}
