//! Conversions between element types.

use crate::engine::Op;
use crate::engine::elementwise::functions::COPY;
use crate::engine::elementwise::{Operand, evaluate};
use crate::engine::prelude::*;

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new("Cast", "Converts the elements to another type.", |to: AnyType| {
            Ok(Cast { dtype: to.dtype, floats_only: false })
        })
        .aliases(&["_npi_cast", "_npx_cast", "cast"]),
        Definition::new(
            "amp_cast",
            "Converts floating-point elements, and leaves others.",
            |to: NumberType| Ok(Cast { dtype: to.dtype, floats_only: true }),
        ),
        Definition::new("amp_multicast", "Gives the floating-point inputs one type.", |cast: MultiCast| {
            ensure!(cast.num_outputs > 0, "num_outputs is {}, but must be positive", cast.num_outputs);
            Ok(cast)
        })
        .variadic("data", ""),
    ]
}

parameters! {
    struct AnyType {
        /// The type of the result.
        dtype: DType,
    }
}

parameters! {
    struct NumberType {
        /// The type of the result.
        dtype: DType => "{'bfloat16', 'float16', 'float32', 'float64', 'int32', 'int64', 'int8', 'uint8'}, required",
    }
}

parameters! {
    struct MultiCast {
        /// The number of inputs, and of outputs.
        num_outputs: i32,
        /// Whether to choose the narrowest of the inputs' types, not the widest.
        cast_narrow: bool = false,
    }
}

fn convert(call: &mut Call) -> Result<()> {
    for (&tensor, output) in call.inputs.iter().zip(&mut call.outputs) {
        if tensor.dtype != output.dtype {
            let is_condition = output.dtype == DType::Bool;
            evaluate(&COPY, &[Operand::Array { tensor, trailing: 0, is_condition }], output)?;
        } else if !tensor.is_in_place() {
            output.copy_from(tensor)?;
        }
    }
    Ok(())
}

struct Cast {
    dtype: DType,
    floats_only: bool,
}

/// The type that it converts to, if it is `amp_cast`.
pub fn amp_cast_target(op: &Op) -> Option<DType> {
    op.downcast::<Cast>().filter(|cast| cast.floats_only).map(|cast| cast.dtype)
}

/// Whether it is one of the casts that automatic mixed precision inserts.
pub fn is_amp_cast(op: &Op) -> bool {
    amp_cast_target(op).is_some() || op.downcast::<MultiCast>().is_some()
}

impl Operator for Cast {
    fn primitive(&self, _: Use) -> Option<Primitive> {
        Some(Primitive::Copy)
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::ElementWise
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        let kept = types.input(0).filter(|dtype| self.floats_only && !dtype.is_float());
        types.set_output(0, kept.unwrap_or(self.dtype))
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        convert(call)
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        g.set(0, g.head(0))
    }
}

impl Operator for MultiCast {
    fn input_count(&self) -> Option<usize> {
        Some(self.num_outputs as usize)
    }

    fn input_name(&self, input: usize) -> Option<String> {
        Some(format!("data_{input}"))
    }

    fn outputs(&self) -> Outputs {
        Outputs::visible(self.num_outputs as usize)
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::InSteps
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        (0..shapes.input_count()).try_for_each(|at| shapes.same([at], [at]).map(drop))
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        let inputs = 0..types.input_count();
        if inputs.clone().any(|input| types.input(input).is_none()) {
            return Ok(());
        }
        let is_mixed = |dtype: &DType| matches!(dtype, DType::Float16 | DType::Float32);
        let floats = inputs.clone().filter_map(|input| types.input(input)).filter(is_mixed);
        let width = |dtype: &DType| dtype.size();
        let common = if self.cast_narrow { floats.min_by_key(width) } else { floats.max_by_key(width) };
        inputs.into_iter().try_for_each(|at| {
            types.set_output(at, types.input(at).filter(|dtype| !is_mixed(dtype)).or(common))
        })
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        convert(call)
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        (0..g.input_count()).try_for_each(|at| g.set(at, g.head(at)))
    }
}
