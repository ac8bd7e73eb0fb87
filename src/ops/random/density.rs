//! `_random_pdf_*`: the densities of samples. Each element of the parameters has its own group of samples.

use std::f64::consts::TAU;

use libm::lgamma;

use super::laws::pair;
use crate::cpu::threads;
use crate::engine::elementwise::functions::{DIGAMMA, LOG, LOG1P};
use crate::engine::prelude::*;
use crate::ops::elementwise::{derive, sum_to};

pub fn definitions() -> Vec<Definition> {
    macro_rules! density {
        ($family:ident, $name:literal, $($parameter:literal),+) => {
            Definition::new(concat!("_random_pdf_", $name), "The density of each sample.", |p: Parameters| {
                Ok(Density { family: Family::$family, is_log: p.is_log })
            })
            .aliases(&[concat!("random_pdf_", $name)])
            .inputs(&["sample", $($parameter),+])
            .trailing_inputs([$($parameter),+].len() - 1)
        };
    }
    vec![
        density!(Uniform, "uniform", "low", "high"),
        density!(Normal, "normal", "mu", "sigma"),
        density!(Gamma, "gamma", "alpha", "beta"),
        density!(Exponential, "exponential", "lam"),
        density!(Poisson, "poisson", "lam"),
        density!(NegativeBinomial, "negative_binomial", "k", "p"),
        density!(GeneralizedNegativeBinomial, "generalized_negative_binomial", "mu", "alpha"),
        density!(Dirichlet, "dirichlet", "alpha"),
    ]
}

parameters! {
    struct Parameters {
        /// Whether to return the logarithm of the density.
        is_log: bool = false,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    Uniform,
    Normal,
    /// Here `beta` is the rate, although it is the scale in a draw.
    Gamma,
    Exponential,
    Poisson,
    NegativeBinomial,
    GeneralizedNegativeBinomial,
    /// A sample, and its parameters, are vectors along the last axis.
    Dirichlet,
}

/// The logarithm of `base` to the power of `exponent`, where zero to the power of zero is one.
fn log_power(base: f64, exponent: f64) -> f64 {
    if exponent == 0.0 { 0.0 } else { exponent * base.ln() }
}

impl Family {
    fn log_density(self, sample: &[f64], [first, second]: [&[f64]; 2]) -> f64 {
        if self == Self::Dirichlet {
            let terms = sample.iter().zip(first).map(|(&x, &a)| log_power(x, a - 1.0) - lgamma(a));
            return terms.sum::<f64>() + lgamma(first.iter().sum());
        }
        let (x, a, b) = (sample[0], first[0], second[0]);
        match self {
            Self::Uniform if x < a || x > b => f64::NEG_INFINITY,
            Self::Uniform => -(b - a).ln(),
            Self::Normal => -0.5 * (((x - a) / b).powi(2) + TAU.ln()) - b.ln(),
            _ if x < 0.0 => f64::NEG_INFINITY,
            Self::Gamma => a * b.ln() + log_power(x, a - 1.0) - b * x - lgamma(a),
            Self::Exponential => a.ln() - a * x,
            Self::Poisson => log_power(a, x) - a - lgamma(x + 1.0),
            Self::NegativeBinomial => {
                lgamma(x + a) - lgamma(x + 1.0) - lgamma(a) + a * b.ln() + log_power(1.0 - b, x)
            }
            _ if b == 0.0 => Self::Poisson.log_density(sample, [first; 2]),
            _ => Self::NegativeBinomial.log_density(sample, [&[b.recip()], &[(a * b + 1.0).recip()]]),
        }
    }
}

struct Density {
    family: Family,
    is_log: bool,
}

impl Density {
    /// How many of the last axes one sample has.
    fn own_axes(&self) -> usize {
        (self.family == Family::Dirichlet).into()
    }

    /// The samples as groups, members of a group, and elements of a member.
    fn layout(&self, samples: &Shape, parameters: &Shape) -> [usize; 3] {
        let (rest, own) = samples.split_at(samples.rank() - self.own_axes());
        let (groups, members) = rest.split_at(parameters.rank() - self.own_axes());
        [groups, members, own].map(|dims| dims.iter().product())
    }
}

impl Operator for Density {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (samples, parameters) = (shapes.input(0), shapes.same(1..shapes.input_count(), [])?);
        let (Some(dims), own) = (samples.dims(), self.own_axes()) else { return Ok(()) };
        let rank = parameters.rank().unwrap_or(own);
        ensure!(
            (own..=dims.len()).contains(&rank),
            "the parameters have {rank} axes, but must have from {own} to the {} of sample",
            dims.len()
        );
        let (rest, last) = dims.split_at(dims.len() - own);
        if parameters.rank().is_some() {
            let expected: PartialShape = rest[..rank - own].iter().chain(last).copied().collect();
            (1..shapes.input_count()).try_for_each(|input| shapes.set_input(input, expected.clone()))?;
        }
        shapes.set_output(0, if rest.is_empty() && own == 1 { &[Some(1)] } else { rest })
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        const TASK: usize = 1 << 11;
        call.in_float64(|call| {
            let [_, members, len] = self.layout(call.inputs[0].shape, call.inputs[1].shape);
            let samples = call.inputs[0].data::<f64>();
            let parameters = pair(&call.inputs[1..]).map(Tensor::data::<f64>);
            threads::for_each_chunk(call.outputs[0].data_mut::<f64>(), TASK, |task, densities| {
                for (density, at) in densities.iter_mut().zip(task * TASK..) {
                    let parameters = parameters.map(|all| &all[at / members * len..][..len]);
                    let logarithm = self.family.log_density(&samples[at * len..][..len], parameters);
                    *density = if self.is_log { logarithm } else { logarithm.exp() };
                }
            });
            Ok(())
        })
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        use Family::*;
        let [groups, members, len] = self.layout(&g.shape(g.input(0)), &g.shape(g.input(1)));
        let shared = Shape::new([groups, 1, len])?;
        let x = g.reshape(g.input(0), &Shape::new([groups, members, len])?)?;
        let (a, b) = (g.reshape(g.input(1), &shared)?, g.reshape(g.input(g.input_count() - 1), &shared)?);
        let total = g.apply("sum", &[a], &[("axis", &2), ("keepdims", &true)])?;
        let head =
            derive(g, [g.head(0), g.output(0)], |[head, y]| if self.is_log { head } else { head * y })?;
        let head = g.reshape(head, &Shape::new([groups, members, 1])?)?;
        let is_smooth = matches!(self.family, Normal | Gamma | Exponential | Dirichlet);
        for input in usize::from(!is_smooth)..g.input_count() {
            let gradient = derive(g, [head, x, a, b, total], |[head, x, a, b, total]| {
                // The partial derivative of the logarithm.
                head * match (self.family, input) {
                    (Uniform, 1) => 1.0 / (b - a),
                    (Uniform, _) => 1.0 / (a - b),
                    (Normal, 0) => (a - x) / (b * b),
                    (Normal, 1) => (x - a) / (b * b),
                    (Normal, _) => ((x - a) * (x - a) / (b * b) - 1.0) / b,
                    (Gamma, 0) => (a - 1.0) / x - b,
                    (Gamma, 1) => (b * x).map(&LOG) - a.map(&DIGAMMA),
                    (Gamma, _) => a / b - x,
                    (Exponential, 0) => -a,
                    (Exponential, _) => 1.0 / a - x,
                    (Poisson, _) => x / a - 1.0,
                    (NegativeBinomial, 1) => (x + a).map(&DIGAMMA) - a.map(&DIGAMMA) + b.map(&LOG),
                    (NegativeBinomial, _) => a / b - x / (1.0 - b),
                    (GeneralizedNegativeBinomial, 1) => (x - a) / (a * (a * b + 1.0)),
                    (GeneralizedNegativeBinomial, _) => {
                        let k = 1.0 / b;
                        ((a * b).map(&LOG1P) + k.map(&DIGAMMA) - (x + k).map(&DIGAMMA)) * k * k
                            + (x - a) * k / (a * b + 1.0)
                    }
                    (Dirichlet, 0) => (a - 1.0) / x,
                    (Dirichlet, _) => x.map(&LOG) + total.map(&DIGAMMA) - a.map(&DIGAMMA),
                }
            })?;
            let gradient = if input == 0 { gradient } else { sum_to(g, gradient, &shared)? };
            g.set(input, gradient)?;
        }
        Ok(())
    }
}
