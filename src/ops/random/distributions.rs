//! Uniform and normal values, whose parameters are scalars or arrays, and uniform integers.

use super::generator::{BATCH, Standard, below};
use super::{Stream, gpu};
use crate::device::Device;
use crate::ops::creation::state_shape;
use crate::ops::elementwise::{Elements, store};
use crate::ops::prelude::*;

const OPEN_SHAPE: &str = "Shape(tuple), optional, default=None";
const FLOAT_TYPE: &str = "{'None', 'float16', 'float32', 'float64'},optional, default='None'";

pub fn definitions() -> Vec<Definition> {
    // 1.9.1 lists the second input of these after the parameters.
    const SHAPE: (&str, &str) = ("shape", "Shape(tuple), optional, default=[]");
    let sample = |name, summary, standard, inputs: &'static [&'static str; 2]| {
        Definition::new(name, summary, move |each: Each| {
            check_float(each.dtype).map(|()| Sample { standard, inputs, each })
        })
        .inputs(&inputs[..1])
    };
    [
        Definition::new("_random_uniform", "Values spread evenly over an interval.", |p: Uniform| {
            let result = Some(Stated { shape: p.shape, ctx: p.ctx, dtype: p.dtype });
            check_float(p.dtype).map(|()| Draw { law: Law::Uniform(p.low, p.high), result })
        })
        .inputs(&[])
        .aliases(&["random_uniform", "uniform"]),
        Definition::new("_random_normal", "Normally distributed values.", |p: Normal| {
            let result = Some(Stated { shape: p.shape, ctx: p.ctx, dtype: p.dtype });
            check_float(p.dtype).map(|()| Draw { law: Law::Normal(p.loc, p.scale), result })
        })
        .inputs(&[])
        .aliases(&["normal", "random_normal"]),
        Definition::new("_random_randint", "Integers spread evenly over an interval.", |p: Integers| {
            let result = Some(Stated { shape: p.shape, ctx: p.ctx, dtype: p.dtype });
            Ok(Draw { law: Law::Integers(p.low, p.high), result })
        })
        .inputs(&[])
        .aliases(&["_npi_random_randint", "random_randint"]),
        Definition::new("_random_uniform_like", "Uniform values in the input's shape.", |p: UniformLike| {
            Ok(Draw { law: Law::Uniform(p.low, p.high), result: None })
        })
        .inputs_after(2),
        Definition::new("_random_normal_like", "Normal values in the input's shape.", |p: NormalLike| {
            Ok(Draw { law: Law::Normal(p.loc, p.scale), result: None })
        })
        .inputs_after(2),
        sample(
            "_sample_uniform",
            "Uniform values for each pair of bounds.",
            Standard::Uniform,
            &["low", "high"],
        )
        .listing(&[SHAPE, ("dtype", FLOAT_TYPE), ("high", "NDArray-or-Symbol")])
        .aliases(&["sample_uniform"]),
        sample(
            "_sample_normal",
            "Normal values for each mean and deviation.",
            Standard::Normal,
            &["mu", "sigma"],
        )
        .listing(&[SHAPE, ("dtype", FLOAT_TYPE), ("sigma", "NDArray-or-Symbol")])
        .aliases(&["sample_normal"]),
    ]
    .map(|definition| definition.zero_gradient().gpu_kernel())
    .into()
}

fn check_float(dtype: Option<DType>) -> Result<()> {
    match dtype {
        Some(dtype) if !dtype.is_float() => bail!("dtype is {dtype}, but must be a floating-point type"),
        _ => Ok(()),
    }
}

parameters! {
    struct Uniform {
        /// The least value.
        low: f32 = 0.0,
        /// The end of the interval, which is left out.
        high: f32 = 1.0,
        /// The shape of the result.
        shape: Option<Tuple<i64>> = None => OPEN_SHAPE,
        /// The device of the result.
        ctx: Context = Context(None),
        /// The type of the result; float32 if nothing else decides it.
        dtype: Option<DType> = None => FLOAT_TYPE,
    }
}

parameters! {
    struct Normal {
        /// The mean.
        loc: f32 = 0.0,
        /// The standard deviation.
        scale: f32 = 1.0,
        /// The shape of the result.
        shape: Option<Tuple<i64>> = None => OPEN_SHAPE,
        /// The device of the result.
        ctx: Context = Context(None),
        /// The type of the result; float32 if nothing else decides it.
        dtype: Option<DType> = None => FLOAT_TYPE,
    }
}

parameters! {
    struct Integers {
        /// The least value.
        low: i64,
        /// The end of the interval, which is left out.
        high: i64,
        /// The shape of the result.
        shape: Option<Tuple<i64>> = None => OPEN_SHAPE,
        /// The device of the result.
        ctx: Context = Context(None),
        /// The type of the result; int32 if nothing else decides it.
        dtype: Option<DType> = None => "{'None', 'int32', 'int64'},optional, default='None'",
    }
}

parameters! {
    struct UniformLike {
        /// The least value.
        low: f32 = 0.0,
        /// The end of the interval, which is left out.
        high: f32 = 1.0,
    }
}

parameters! {
    struct NormalLike {
        /// The mean.
        loc: f32 = 0.0,
        /// The standard deviation.
        scale: f32 = 1.0,
    }
}

parameters! {
    struct Each {
        shape: Tuple<i64> = Tuple::new(),
        dtype: Option<DType> = None,
    }
}

#[derive(Clone, Copy)]
enum Law {
    Uniform(f32, f32),
    Normal(f32, f32),
    Integers(i64, i64),
}

impl Law {
    fn check(self, dtype: DType) -> Result<()> {
        match self {
            Self::Uniform(low, high) => {
                ensure!(low <= high, "low is {low}, but must not exceed high, which is {high}");
            }
            Self::Normal(_, scale) => {
                ensure!(scale > 0.0, "scale is {scale}, but must be positive");
            }
            Self::Integers(low, high) => {
                ensure!(low < high, "low is {low}, but must be less than high, which is {high}");
                let fits =
                    dtype == DType::Int64 || [low, high - 1].iter().all(|&end| i32::try_from(end).is_ok());
                ensure!(fits, "{dtype} can't hold the values from low {low} to high {high}; use int64");
            }
        }
        Ok(())
    }
}

struct Stated {
    shape: Option<Tuple<i64>>,
    ctx: Context,
    dtype: Option<DType>,
}

struct Draw {
    law: Law,
    /// Without it, the result is like the input.
    result: Option<Stated>,
}

impl Operator for Draw {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn device(&self) -> Option<Device> {
        self.result.as_ref()?.ctx.0
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        match &self.result {
            Some(result) => state_shape(shapes, result.shape.as_ref()),
            None => shapes.all_same(),
        }
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        let Some(result) = &self.result else {
            return types.all_same().and_then(|()| types.require_float(0));
        };
        let is_whole = matches!(self.law, Law::Integers(..));
        let dtype =
            result.dtype.or(types.output(0)).unwrap_or(if is_whole { DType::Int32 } else { DType::Float32 });
        if is_whole {
            ensure!(
                matches!(dtype, DType::Int32 | DType::Int64),
                "dtype is {dtype}, but must be int32 or int64"
            );
        } else {
            check_float(Some(dtype))?;
        }
        types.set_output(0, dtype)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let output = &mut call.outputs[0];
        let dtype = output.dtype;
        self.law.check(dtype).map_err(Error::deferred)?;
        let stream = Stream::next(call.device)?;
        match self.law {
            Law::Uniform(low, high) => stream.uniform(low.into(), high.into(), output)?,
            Law::Normal(loc, scale) => {
                stream.fill_alike(Standard::Normal, [loc.into(), scale.into()], output)?;
            }
            Law::Integers(low, high) if call.device.is_gpu() => {
                gpu::integers(stream, low, high.abs_diff(low), output)?
            }
            Law::Integers(low, high) => Stream::batches(output, &|start, len, bytes| {
                let values = &mut [0; BATCH][..len];
                for (value, index) in values.iter_mut().zip(start..) {
                    *value = low.wrapping_add_unsigned(below(stream.double_word(index), high.abs_diff(low)));
                }
                store(values, dtype, bytes);
            }),
        }
        Ok(())
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }
}

struct Sample {
    standard: Standard,
    inputs: &'static [&'static str; 2],
    each: Each,
}

impl Operator for Sample {
    fn input_count(&self) -> Option<usize> {
        Some(2)
    }

    fn input_name(&self, input: usize) -> Option<String> {
        self.inputs.get(input).map(|&name| name.into())
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (parameters, each) =
            (shapes.same([0, 1], [])?, Shape::from_signed(self.each.shape.iter().copied())?);
        let Some(dims) = parameters.dims() else { return Ok(()) };
        shapes.set_output(
            0,
            dims.iter().copied().chain(each.iter().copied().map(Some)).collect::<PartialShape>(),
        )
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.same([0, 1], [])?;
        types.set_output(0, self.each.dtype.or(types.output(0)).unwrap_or(DType::Float32))?;
        check_float(types.output(0))
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (inputs, output) = (*leading::<2, _>(&mut call.inputs), &mut call.outputs[0]);
        let group = output.size().checked_div(inputs[0].size()).unwrap_or(0);
        let stream = Stream::next(call.device)?;
        if call.device.is_gpu() {
            return gpu::sample(stream, self.standard, group, inputs, output);
        }
        let elements = inputs.map(Elements::from);
        stream.fill(self.standard, group, &|at| elements.map(|each| each.get(at)), output);
        Ok(())
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }
}
