//! The draws of `mx.np.random` and `mx.npx.random`. Each parameter is a scalar, or `None` and then an input that
//! broadcasts to the result. Where a value is a smooth function of its parameters and of noise that doesn't
//! depend on them, that noise is a hidden output, and gives the gradient.

use smallvec::SmallVec;

use super::Stream;
use super::distributions::check_float;
use super::laws::Domain::{self, Any, NotNegative, Positive, Probability};
use super::laws::{Law, pair};
use crate::device::Device;
use crate::engine::elementwise::functions::{COPY, LOG};
use crate::engine::elementwise::{Operand, evaluate};
use crate::engine::prelude::*;
use crate::ops::elementwise::{broadcast, derive, sum_to};

const FLOAT_TYPE: &str = "{'float16', 'float32', 'float64'},optional, default='float32'";

/// A law's operator. After the law's own parameters and `size` come those of `ctx` and `dtype` that it has.
macro_rules! form {
    ($name:literal, $law:ident, $summary:literal, {
        $(#[doc = $description:literal] $field:ident $(= $default:expr)? => $domain:expr),+ $(,)?
    } $(, $ctx:ident $(, $dtype:ident)?)?) => {{
        parameters! {
            struct Parameters {
                $(#[doc = $description] $field: Option<f32> $(= $default)?,)+
                /// The shape of the result, or for an operator that ends in `_n`, what it has before that of the parameters.
                size: Option<Tuple<i64>> = None,
                $(
                    /// The device of the result.
                    $ctx: Context = Context(Some(Device::CPU)),
                    $(
                        /// The type of the result.
                        $dtype: DType = DType::Float32 => FLOAT_TYPE,
                    )?
                )?
            }
        }
        let definition = Definition::new($name, $summary, |p: Parameters| {
            let draw = Draw {
                law: Law::$law,
                parameters: [$(Parameter { name: stringify!($field), domain: $domain, scalar: p.$field }),+].into_iter().collect(),
                size: p.size.map(Shape::from_signed).transpose()?,
                size_leads: $name.ends_with("_n"),
                device: None $(.or(p.$ctx.0))?,
                dtype: [$($(p.$dtype,)?)? DType::Float32][0],
            };
            check_float(Some(draw.dtype)).map(|()| draw)
        });
        define(Law::$law, definition, [$(stringify!($field)),+].len())
    }};
}

fn define(law: Law, definition: Definition, parameters: usize) -> Definition {
    let definition = law.define(definition).inputs(&["input1", "input2"][..parameters]);
    if noise(law).is_some() { definition } else { definition.zero_gradient() }
}

pub fn definitions() -> Vec<Definition> {
    macro_rules! uniform {
        ($name:literal) => {
            form!($name, Uniform, "Values spread evenly over an interval.", {
                /// The start of the interval.
                low => Any,
                /// The end of the interval, which is left out.
                high => Any,
            }, ctx, dtype)
        };
    }
    macro_rules! shifted {
        ($name:literal, $law:ident, $summary:literal, $($rest:ident),+) => {
            form!($name, $law, $summary, {
                /// The most likely value.
                loc => Any,
                /// The factor of the spread.
                scale => NotNegative,
            }, $($rest),+)
        };
    }
    vec![
        uniform!("_npi_uniform"),
        uniform!("_npi_uniform_n"),
        shifted!("_npi_normal", Normal, "Normally distributed values.", ctx, dtype),
        shifted!("_npi_normal_n", Normal, "Normally distributed values.", ctx, dtype),
        shifted!("_npi_gumbel", Gumbel, "Values from a Gumbel distribution.", ctx),
        shifted!("_npi_logistic", Logistic, "Values from a logistic distribution.", ctx),
        form!("_npi_gamma", Gamma, "Values from a gamma distribution.", {
            /// The shape of the distribution.
            shape => Positive,
            /// The scale.
            scale => Positive,
        }, ctx, dtype),
        form!("_npi_exponential", Exponential, "Exponentially distributed values.", {
            /// The mean.
            scale = Some(1.0) => NotNegative,
        }, ctx),
        form!("_npi_rayleigh", Rayleigh, "Values from a Rayleigh distribution.", {
            /// The most likely value.
            scale = Some(1.0) => NotNegative,
        }, ctx),
        form!("_npi_pareto", Pareto, "Values from a Pareto distribution that starts at 0.", {
            /// The shape of the distribution.
            a = None => Positive,
        }, ctx),
        form!("_npi_weibull", Weibull, "Values from a Weibull distribution.", {
            /// The shape of the distribution.
            a = None => Positive,
        }, ctx),
        form!("_npi_powerd", Power, "Values from 0 to 1 whose density follows a power.", {
            /// One more than the exponent of the density.
            a = None => Positive,
        }),
        define(Law::Bernoulli, Definition::new("_npi_bernoulli", "Ones and zeros.", Bernoulli::build), 1),
    ]
}

parameters! {
    struct Bernoulli {
        /// The probability of a 1.
        prob: Option<f32>,
        /// The logarithm of the odds of a 1.
        logit: Option<f32>,
        /// The shape of the result.
        size: Option<Tuple<i64>> = None,
        /// The device of the result.
        ctx: Context = Context(Some(Device::CPU)),
        /// The type of the result.
        dtype: DType = DType::Float32
            => "{'bool', 'float16', 'float32', 'float64', 'int32', 'uint8'},optional, default='float32'",
        /// Whether `logit` is given, and not `prob`.
        is_logit: bool,
    }
}

impl Bernoulli {
    fn build(self) -> Result<Draw> {
        let (law, parameter, other) = match self.is_logit {
            true => (
                Law::BernoulliByLogit,
                Parameter { name: "logit", domain: Any, scalar: self.logit },
                self.prob,
            ),
            false => (
                Law::Bernoulli,
                Parameter { name: "prob", domain: Probability, scalar: self.prob },
                self.logit,
            ),
        };
        ensure!(other.is_none(), "is_logit is {}, so only {} may be given", self.is_logit, parameter.name);
        let (parameters, size) =
            ([parameter].into_iter().collect(), self.size.map(Shape::from_signed).transpose()?);
        Ok(Draw { law, parameters, size, size_leads: false, device: self.ctx.0, dtype: self.dtype })
    }
}

/// The law that gives, from the same stream, the noise behind the values of `law`.
fn noise(law: Law) -> Option<(Law, [f64; 2])> {
    match law {
        Law::Normal | Law::Gumbel | Law::Logistic => Some((law, [0.0, 1.0])),
        Law::Rayleigh => Some((law, [1.0; 2])),
        Law::Exponential | Law::Pareto | Law::Weibull => Some((Law::Exponential, [1.0; 2])),
        _ => None,
    }
}

struct Parameter {
    name: &'static str,
    domain: Domain,
    scalar: Option<f32>,
}

struct Draw {
    law: Law,
    parameters: SmallVec<[Parameter; 2]>,
    size: Option<Shape>,
    /// Whether `size` comes before the shape of the parameters, instead of including it.
    size_leads: bool,
    device: Option<Device>,
    dtype: DType,
}

impl Draw {
    /// The positions of the parameters that are inputs.
    fn arrays(&self) -> impl Iterator<Item = usize> {
        (0..self.parameters.len()).filter(|&at| self.parameters[at].scalar.is_none())
    }

    /// The checked parameters.
    fn operands<'a>(&self, inputs: &[Tensor<'a>]) -> Result<SmallVec<[Operand<'a>; 2]>> {
        let mut inputs = inputs.iter();
        let operand = |&Parameter { name, domain, scalar }| match scalar {
            Some(value) => domain.check(name, value.into()).map(|()| Operand::Constant(value.into())),
            None => {
                let &input = inputs.next().expect("there is an input for each missing scalar");
                domain.check_all(name, input).map(|()| input.into())
            }
        };
        self.parameters.iter().map(operand).collect::<Result<_>>().map_err(|error| {
            match error.is_deferred() {
                true => error.raised_as("ValueError"),
                false => error,
            }
        })
    }
}

impl Operator for Draw {
    fn input_count(&self) -> Option<usize> {
        Some(self.arrays().count())
    }

    fn outputs(&self) -> Outputs {
        Outputs { visible: 1, total: 1 + usize::from(noise(self.law).is_some()) }
    }

    fn is_only_for_gradient(&self, output: usize) -> bool {
        output == 1
    }

    fn device(&self) -> Option<Device> {
        self.device.filter(|_| self.arrays().count() == 0)
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let mut inputs = (0..shapes.input_count()).map(|input| shapes.input(input));
        let common = inputs.try_fold(PartialShape::from([]), |common, input| broadcast(&common, &input))?;
        let result = match (&self.size, common.dims()) {
            (Some(size), Some(dims)) if self.size_leads => {
                size.iter().copied().map(Some).chain(dims.iter().copied()).collect()
            }
            (Some(size), _) if !self.size_leads => {
                let fits = broadcast(&common, &size.into())?.merge(size.into());
                ensure!(fits, "the parameters have shape {common}, which does not broadcast to size {size}");
                size.into()
            }
            _ => common,
        };
        shapes.set_output(0, result)?;
        shapes.same([], 0..shapes.output_count()).map(drop)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        (0..types.output_count()).try_for_each(|output| types.set_output(output, self.dtype))
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (operands, output) = (self.operands(&call.inputs)?, &mut call.outputs[0]);
        let stream = Stream::next(call.device)?;
        if let [Operand::Constant(first), Operand::Constant(second)] = pair(&operands) {
            self.law.fill_alike(stream, [first, second], output)?;
        } else {
            let spread = |&operand| {
                let spec = Spec::new(output.shape.clone(), DType::Float64);
                let mut buffer = Buffer::new(spec, output.view().device())?;
                evaluate(&COPY, &[operand], &mut buffer.view_mut()).map(|()| buffer)
            };
            let buffers = operands.iter().map(spread).collect::<Result<SmallVec<[_; 2]>>>()?;
            let views: SmallVec<[_; 2]> = buffers.iter().map(Buffer::view).collect();
            self.law.fill_groups(stream, pair(&views), output)?;
        }
        match (noise(self.law), call.outputs.get_mut(1)) {
            (Some((law, parameters)), Some(noise)) if noise.size() > 0 => {
                law.fill_alike(stream, parameters, noise)
            }
            _ => Ok(()),
        }
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.law.on_gpu(self, call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        for (input, parameter) in self.arrays().enumerate() {
            let values = [g.head(0), g.output(0), g.output(1), g.input(input)];
            let gradient = derive(g, values, |[head, value, noise, a]| match (self.law, parameter) {
                (Law::Pareto, _) => -head * (value + 1.0) * noise / a / a,
                (Law::Weibull, _) => -head * value * noise.map(&LOG) / a / a,
                (Law::Normal | Law::Gumbel | Law::Logistic, 0) => head,
                _ => head * noise,
            })?;
            let gradient = sum_to(g, gradient, &g.shape(g.input(input)))?;
            g.set(input, gradient)?;
        }
        Ok(())
    }
}
