//! Reductions of whole arrays that loss scaling and layer-wise optimizers use. Their results are float32.

use super::fold::{Finish, NOT_FINITE, SQUARES, SUM};
use super::{AxisSet, gpu};
use crate::engine::elementwise::functions::SELECT;
use crate::engine::elementwise::{GpuElements, Operand, evaluate};
use crate::engine::prelude::*;

pub fn definitions() -> Vec<Definition> {
    let checked = |num_arrays: i32, kind| {
        ensure!(num_arrays > 0, "num_arrays is {num_arrays}, but must be positive");
        Ok(Whole { kind, count: num_arrays as usize })
    };
    vec![
        Definition::new("all_finite", "1 if every element is finite, and 0 if not.", move |one: Finite| {
            checked(1, Kind::Finite { init_output: one.init_output })
        })
        .monitored_as("data")
        .input_kind("NDArray")
        .no_gradient(),
        Definition::new(
            "multi_all_finite",
            "1 if all the arrays are finite, and 0 if not.",
            move |all: AllFinite| checked(all.num_arrays, Kind::Finite { init_output: all.init_output }),
        )
        .variadic("data", "")
        .no_gradient(),
        Definition::new("multi_sum_sq", "The sum of the squares of each array.", move |all: Squares| {
            checked(all.num_arrays, Kind::Squares)
        })
        .variadic("data", "")
        .no_gradient(),
    ]
}

/// The sum of the squares of an array's elements.
fn sum_of_squares(data: Tensor) -> Result<f64> {
    Ok(SQUARES.totals(data, AxisSet::ALL)?[0])
}

parameters! {
    struct Finite {
        /// If false, an array passed as `out` keeps its value unless some element is not finite.
        init_output: bool = true,
    }
}

parameters! {
    struct AllFinite {
        /// The number of inputs.
        num_arrays: i32 = 1,
        /// If false, an array passed as `out` keeps its value unless some element is not finite.
        init_output: bool = true,
    }
}

parameters! {
    struct Squares {
        /// The number of inputs.
        num_arrays: i32,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Finite { init_output: bool },
    Squares,
}

struct Whole {
    kind: Kind,
    count: usize,
}

impl Operator for Whole {
    fn input_count(&self) -> Option<usize> {
        Some(self.count)
    }

    fn input_name(&self, input: usize) -> Option<String> {
        (self.count > 1 || self.kind == Kind::Squares).then(|| format!("array_{input}"))
    }

    fn writes(&self, _: Mode) -> Writes {
        if self.kind == Kind::Squares { Writes::Staged } else { Writes::Direct }
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.set_output(0, [Some(if self.kind == Kind::Squares { self.count } else { 1 })])
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        (1..self.count).for_each(|input| types.suggest_input(input, types.input(0)));
        types.set_output(0, DType::Float32)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let results = call.outputs[0].data_mut::<f32>();
        let Kind::Finite { init_output } = self.kind else {
            let mut pairs = results.iter_mut().zip(&call.inputs);
            return pairs
                .try_for_each(|(result, &data)| sum_of_squares(data).map(|sum| *result = sum as f32));
        };
        for &data in &call.inputs {
            if NOT_FINITE.totals(data, AxisSet::ALL)?[0] > 0.0 {
                results[0] = 0.0;
                return Ok(());
            }
        }
        if init_output {
            results[0] = 1.0;
        }
        Ok(())
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let (inputs, output) = (&call.inputs, &mut call.outputs[0]);
        let fold_each = |fold, totals: Tensor| {
            inputs.iter().enumerate().try_for_each(|(at, &data)| {
                gpu::reduce(fold, data, AxisSet::ALL, Finish::Nothing, GpuElements::at(totals, at))
            })
        };
        let Kind::Finite { init_output } = self.kind else { return fold_each(&SQUARES, output.view()) };
        let counts = Buffer::new(Spec::new(Shape::new([self.count])?, DType::Float32), call.device)?;
        fold_each(&NOT_FINITE, counts.view())?;
        let mut total = Buffer::new(output.view().spec(), call.device)?;
        SUM.reduce(counts.view(), AxisSet::ALL, Finish::Nothing, &mut total.view_mut())?;
        let old = Tensor::in_place_of(output.shape, output.dtype, output);
        let if_finite = if init_output { Operand::Constant(1.0) } else { old.into() };
        evaluate(&SELECT, &[Operand::Constant(0.0), if_finite, total.view().into()], output)
    }
}
