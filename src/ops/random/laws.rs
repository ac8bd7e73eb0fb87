//! One sampler for each distribution, which its classic and NumPy operators share.

use rand_distr::{Distribution, Exp1, Gamma, Open01, Poisson, StandardNormal};

use super::generator::{BATCH, Standard, Words};
use super::{Stream, gpu};
use crate::device::Device;
use crate::engine::elementwise::{Elements, store};
use crate::engine::prelude::*;

/// A distribution, with up to two parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Law {
    /// The bounds.
    Uniform,
    /// The mean and the standard deviation.
    Normal,
    /// The shape and the scale.
    Gamma,
    /// The mean.
    Exponential,
    /// The reciprocal of the mean.
    ExponentialByRate,
    /// The mean.
    Poisson,
    /// The number of successes, and the probability of one. The value counts the failures.
    NegativeBinomial,
    /// The mean and the dispersion.
    GeneralizedNegativeBinomial,
    /// The location and the scale.
    Gumbel,
    /// The location and the scale.
    Logistic,
    /// The shape. The support starts at 0.
    Pareto,
    /// The exponent.
    Power,
    /// The scale.
    Rayleigh,
    /// The shape.
    Weibull,
    /// The probability of a 1.
    Bernoulli,
    /// The logarithm of the odds of a 1.
    BernoulliByLogit,
}

impl Law {
    /// Uniform and normal values are drawn in vectors, and on a GPU.
    pub fn standard(self) -> Option<Standard> {
        match self {
            Self::Uniform => Some(Standard::Uniform),
            Self::Normal => Some(Standard::Normal),
            _ => None,
        }
    }

    fn draw(self, [a, b]: [f64; 2], words: &mut Words) -> f64 {
        let unit = |words: &mut Words| -> f64 { Open01.sample(words) };
        let exponential = |words: &mut Words| -> f64 { Exp1.sample(words) };
        match self {
            Self::Uniform | Self::Normal => unreachable!("the stream draws these"),
            Self::Gamma => gamma(a, words) * b,
            Self::Exponential => exponential(words) * a,
            Self::ExponentialByRate => exponential(words) / a,
            Self::Poisson => poisson(a, words),
            Self::NegativeBinomial if a == 0.0 => 0.0,
            Self::NegativeBinomial => poisson(gamma(a, words) * ((1.0 - b) / b), words),
            Self::GeneralizedNegativeBinomial if b.recip().is_infinite() => poisson(a, words),
            Self::GeneralizedNegativeBinomial => poisson(gamma(b.recip(), words) * b * a, words),
            Self::Gumbel => a - b * (-unit(words).ln()).ln(),
            Self::Logistic => a - b * (unit(words).recip() - 1.0).ln(),
            Self::Pareto => (exponential(words) / a).exp_m1(),
            Self::Power => unit(words).powf(a.recip()),
            Self::Rayleigh => a * (2.0 * exponential(words)).sqrt(),
            Self::Weibull => exponential(words).powf(a.recip()),
            Self::Bernoulli => f64::from(unit(words) < a),
            Self::BernoulliByLogit => f64::from(unit(words) * (1.0 + (-a).exp()) < 1.0),
        }
    }

    /// Fills `output` with values that share their parameters.
    pub fn fill_alike(self, stream: Stream, parameters: [f64; 2], output: &mut TensorMut) -> Result<()> {
        match self.standard() {
            Some(standard) => return stream.fill_alike(standard, parameters, output),
            None => self.fill(stream, &|_| parameters, output),
        }
        Ok(())
    }

    /// Fills `output` in equal groups, one for each element of the parameters. A law that has one parameter
    /// is given it twice.
    pub fn fill_groups(self, stream: Stream, parameters: [Tensor; 2], output: &mut TensorMut) -> Result<()> {
        let group = output.size().checked_div(parameters[0].size()).unwrap_or(0);
        if let Some(standard) = self.standard().filter(|_| output.view().device().is_gpu()) {
            return gpu::sample(stream, standard, group, parameters, output);
        }
        let elements = parameters.map(Elements::from);
        let of_group = |at| elements.map(|each| each.get(at));
        match self.standard() {
            Some(standard) => stream.fill(standard, group, &of_group, output),
            None => self.fill(stream, &|at| of_group(at / group), output),
        }
        Ok(())
    }

    fn fill(self, stream: Stream, parameters: &(dyn Fn(usize) -> [f64; 2] + Sync), output: &mut TensorMut) {
        let dtype = output.dtype;
        Stream::batches(output, &|start, len, bytes| {
            let values = &mut [0.0; BATCH][..len];
            for (value, at) in values.iter_mut().zip(start..) {
                *value = self.draw(parameters(at), &mut stream.words_of(at));
            }
            store(values, dtype, bytes);
        });
    }

    /// Runs an operator's CPU code for a GPU call: as it is if the law has a kernel, and else on the host.
    pub fn on_gpu(self, operator: &dyn Operator, call: &mut Call) -> Result<()> {
        if self.standard().is_some() { operator.cpu(call) } else { call.on_host(|call| operator.cpu(call)) }
    }

    pub fn define(self, definition: Definition) -> Definition {
        if self.standard().is_some() { definition.gpu_kernel() } else { definition }
    }
}

/// With a scale of 1. A shape of 0, infinity or NaN is its own value, and never reaches the rejection loop.
fn gamma(shape: f64, words: &mut Words) -> f64 {
    if 0.0 < shape && shape < 1.0 {
        let boost: f64 = Exp1.sample(words);
        return gamma(shape + 1.0, words) * (-boost / shape).exp();
    }
    Gamma::new(shape, 1.0).ok().filter(|_| shape.is_finite()).map_or(shape, |gamma| gamma.sample(words))
}

fn poisson(mean: f64, words: &mut Words) -> f64 {
    // Beyond this, whole numbers are too close for the rejection test, and the law is as good as normal.
    if mean > 1e15 && mean.is_finite() {
        let deviations: f64 = StandardNormal.sample(words);
        return (mean + mean.sqrt() * deviations).round();
    }
    if 0.0 < mean && mean < 16.0 {
        // Counting up to one draw is quicker here than rejection. The terms vanish, so it ends however they round.
        let (mut rest, mut term, mut count): (f64, _, _) = (Open01.sample(words), (-mean).exp(), 0.0);
        while rest > term && term > 1e-18 {
            (rest, count) = (rest - term, count + 1.0);
            term *= mean / count;
        }
        return count;
    }
    Poisson::new(mean).map_or(mean, |poisson| poisson.sample(words))
}

/// The values that a parameter may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    Any,
    Positive,
    NotNegative,
    Probability,
}

impl Domain {
    /// The error is deferred.
    pub fn check(self, name: &str, value: f64) -> Result<()> {
        let requirement = match self {
            Self::Positive if value <= 0.0 || value.is_nan() => "be positive",
            Self::NotNegative if value < 0.0 || value.is_nan() => "not be negative",
            Self::Probability if !(0.0..=1.0).contains(&value) => "be from 0 to 1",
            _ => return Ok(()),
        };
        Err(Error::invalid(format!("{name} is {}, but must {requirement}", value as f32)).deferred())
    }

    /// Checks an array on any device. A NaN passes, as it does through arithmetic.
    pub fn check_all(self, name: &str, values: Tensor) -> Result<()> {
        if self == Self::Any {
            return Ok(());
        }
        let copy = values.device().is_gpu().then(|| Buffer::copy_of(values, Device::CPU)).transpose()?;
        let elements = Elements::from(copy.as_ref().map_or(values, Buffer::view));
        let mut numbers = (0..values.size()).map(|at| elements.get(at)).filter(|value| !value.is_nan());
        numbers.try_for_each(|value| self.check(name, value))
    }
}

/// The one or two parameters of a law, as it takes them.
pub fn pair<T: Copy>(parameters: &[T]) -> [T; 2] {
    [parameters[0], parameters[parameters.len() - 1]]
}
