//! The classic draws: `_random_*` and `_random_*_like`, whose parameters are scalars, and `_sample_*`, whose
//! parameters are arrays.

use super::generator::below;
use super::laws::Domain::{self, Any, NotNegative, Positive, Probability};
use super::laws::{Law, pair};
use super::{Stream, gpu};
use crate::device::Device;
use crate::engine::prelude::*;
use crate::ops::creation::state_shape;

pub const OPEN_SHAPE: &str = "Shape(tuple), optional, default=None";
const FLOAT_TYPE: &str = "{'None', 'float16', 'float32', 'float64'},optional, default='None'";

/// The three operators of a law. Each parameter has its name as a scalar and as an array, and its domain.
macro_rules! forms {
    ($law:ident, $name:literal, $values:literal, $($alias:literal,)? {
        $(#[doc = $description:literal] $field:ident / $input:ident: $type:ty = $default:expr => $domain:expr),+ $(,)?
    }) => {{
        parameters! {
            struct Alone {
                $(#[doc = $description] $field: $type = $default,)+
                /// The shape of the result.
                shape: Option<Tuple<i64>> = None => OPEN_SHAPE,
                /// The device of the result.
                ctx: Context = Context(None),
                /// The type of the result; float32 if nothing else decides it.
                dtype: Option<DType> = None => FLOAT_TYPE,
            }
        }
        parameters! { struct Like { $(#[doc = $description] $field: $type = $default),+ } }
        const SCALARS: Named = &[$((stringify!($field), $domain)),+];
        const ARRAYS: Named = &[$((stringify!($input), $domain)),+];
        let law = Law::$law;
        [
            Definition::new(concat!("_random_", $name), concat!($values, "."), move |p: Alone| {
                let source = Sampler::Law(law, SCALARS, pair(&[$(p.$field.into()),+]));
                let result = Some(Stated { shape: p.shape, ctx: p.ctx, dtype: p.dtype });
                check_float(p.dtype).map(|()| Draw { source, result })
            })
            .inputs(&[])
            .aliases(&[concat!("random_", $name), $($alias)?]),
            Definition::new(concat!("_random_", $name, "_like"), concat!($values, ", in the input's shape."), move |p: Like| {
                Ok(Draw { source: Sampler::Law(law, SCALARS, pair(&[$(p.$field.into()),+])), result: None })
            })
            .inputs_after(SCALARS.len()),
            Definition::new(concat!("_sample_", $name), concat!($values, ", for each element of the parameters."), move |each: Each| {
                check_float(each.dtype).map(|()| Sample { law, parameters: ARRAYS, each })
            })
            .inputs(&[$(stringify!($input)),+])
            .trailing_inputs(ARRAYS.len() - 1)
            .aliases(&[concat!("sample_", $name)]),
        ]
        .map(|definition| law.define(definition))
    }};
}

pub fn definitions() -> Vec<Definition> {
    let integers =
        Definition::new("_random_randint", "Integers spread evenly over an interval.", |p: Integers| {
            let result = Some(Stated { shape: p.shape, ctx: p.ctx, dtype: p.dtype });
            Ok(Draw { source: Sampler::Integers(p.low, p.high), result })
        });
    let laws = [
        forms!(Uniform, "uniform", "Values spread evenly over an interval", "uniform", {
            /// The least value.
            low / low: f32 = 0.0 => Any,
            /// The end of the interval, which is left out.
            high / high: f32 = 1.0 => Any,
        }),
        forms!(Normal, "normal", "Normally distributed values", "normal", {
            /// The mean.
            loc / mu: f32 = 0.0 => Any,
            /// The standard deviation.
            scale / sigma: f32 = 1.0 => Positive,
        }),
        forms!(Gamma, "gamma", "Values from a gamma distribution", {
            /// The shape of the distribution.
            alpha / alpha: f32 = 1.0 => Positive,
            /// The scale.
            beta / beta: f32 = 1.0 => Positive,
        }),
        forms!(ExponentialByRate, "exponential", "Exponentially distributed values", {
            /// The rate, which is the reciprocal of the mean.
            lam / lam: f32 = 1.0 => Positive,
        }),
        forms!(Poisson, "poisson", "Counts from a Poisson distribution", {
            /// The mean.
            lam / lam: f32 = 1.0 => NotNegative,
        }),
        forms!(NegativeBinomial, "negative_binomial", "Counts of the failures before success number k", {
            /// The number of successes.
            k / k: i32 = 1 => NotNegative,
            /// The probability of a success.
            p / p: f32 = 1.0 => Probability,
        }),
        forms!(GeneralizedNegativeBinomial, "generalized_negative_binomial", "Negative binomial counts by their mean and dispersion", {
            /// The mean.
            mu / mu: f32 = 1.0 => NotNegative,
            /// The variance is `mu + alpha * mu * mu`.
            alpha / alpha: f32 = 1.0 => NotNegative,
        }),
    ];
    let integers = integers.inputs(&[]).aliases(&["_npi_random_randint", "random_randint"]).gpu_kernel();
    laws.into_iter().flatten().chain([integers]).map(Definition::zero_gradient).collect()
}

/// The names and domains of a law's parameters.
type Named = &'static [(&'static str, Domain)];

pub fn check_float(dtype: Option<DType>) -> Result<()> {
    match dtype {
        Some(dtype) if !dtype.is_float() => bail!("dtype is {dtype}, but must be a floating-point type"),
        _ => Ok(()),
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
    struct Each {
        /// The shape of the draws for each element of the parameters.
        shape: Tuple<i64> = Tuple::new(),
        /// The type of the result; float32 if nothing else decides it.
        dtype: Option<DType> = None => FLOAT_TYPE,
    }
}

#[derive(Clone, Copy)]
enum Sampler {
    Law(Law, Named, [f64; 2]),
    Integers(i64, i64),
}

impl Sampler {
    fn check(self, dtype: DType) -> Result<()> {
        match self {
            Self::Law(Law::Uniform, _, bounds) => {
                let [low, high] = bounds.map(|bound| bound as f32);
                ensure!(low <= high, "low is {low}, but must not exceed high, which is {high}");
            }
            Self::Law(_, named, values) => {
                named
                    .iter()
                    .zip(values)
                    .try_for_each(|(&(name, domain), value)| domain.check(name, value))?;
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
    source: Sampler,
    /// Without it, the result is like the input.
    result: Option<Stated>,
}

impl Operator for Draw {
    fn sparse(&self, inputs: Operands) -> Option<Sparse<'_>> {
        (inputs.formats == [Format::RowSparse]).then(|| Sparse::converted(Format::RowSparse))
    }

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
            return types.all_same_float();
        };
        let is_whole = matches!(self.source, Sampler::Integers(..));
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
        self.source.check(dtype).map_err(Error::deferred)?;
        let stream = Stream::next(call.device)?;
        match self.source {
            Sampler::Law(law, _, parameters) => law.fill_alike(stream, parameters, output)?,
            Sampler::Integers(low, high) if call.device.is_gpu() => {
                gpu::integers(stream, low, high.abs_diff(low), output)?
            }
            Sampler::Integers(low, high) => {
                stream.integers(output, |word| low.wrapping_add_unsigned(below(word, high.abs_diff(low))))
            }
        }
        Ok(())
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        match self.source {
            Sampler::Law(law, ..) => law.on_gpu(self, call),
            Sampler::Integers(..) => self.cpu(call),
        }
    }
}

struct Sample {
    law: Law,
    parameters: Named,
    each: Each,
}

impl Operator for Sample {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (parameters, each) = (
            shapes.same(0..self.parameters.len(), [])?,
            Shape::from_signed(self.each.shape.iter().copied())?,
        );
        let Some(dims) = parameters.dims() else { return Ok(()) };
        shapes.set_output(
            0,
            dims.iter().copied().chain(each.iter().copied().map(Some)).collect::<PartialShape>(),
        )
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.same(0..self.parameters.len(), [])?;
        types.set_output(0, self.each.dtype.or(types.output(0)).unwrap_or(DType::Float32))?;
        check_float(types.output(0))
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        if self.law.standard().is_none() {
            for (&(name, domain), &input) in self.parameters.iter().zip(&call.inputs) {
                // A computed parameter may have underflowed to zero, where the law has a limit.
                (if domain == Positive { NotNegative } else { domain }).check_all(name, input)?;
            }
        }
        self.law.fill_groups(Stream::next(call.device)?, pair(&call.inputs), &mut call.outputs[0])
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.law.on_gpu(self, call)
    }
}
