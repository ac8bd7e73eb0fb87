//! Draws from a finite population: `_npi_choice`, `_npi_multinomial` and `_sample_unique_zipfian`.

use std::collections::HashSet;

use rand_distr::{Binomial, Distribution, Exp1, StandardUniform};

use super::Stream;
use super::distributions::OPEN_SHAPE;
use super::generator::{BATCH, below, unit_f64};
use super::laws::Domain;
use crate::cpu::threads;
use crate::device::Device;
use crate::engine::elementwise::Elements;
use crate::engine::prelude::*;
use crate::memory::heap;

pub fn definitions() -> Vec<Definition> {
    [
        Definition::new("_npi_choice", "Draws positions in a population.", Ok::<Choice, _>)
            .inputs(&["input1", "input2"]),
        Definition::new("_npi_multinomial", "Counts how many of n trials fall in each class.", Ok::<Counts, _>)
            .inputs(&["a"]),
        Definition::new(
            "_sample_unique_zipfian",
            "Draws rows of distinct classes from a log-uniform distribution, and counts the trials of each row.",
            Ok::<UniqueZipfian, _>,
        )
        .inputs(&[]),
    ]
    .map(Definition::zero_gradient)
    .into()
}

fn shape_of(size: Option<&Tuple<i64>>) -> Result<Shape> {
    Shape::from_signed(size.into_iter().flatten().copied())
}

/// A copy of probabilities, none of which is negative or NaN.
fn probabilities(name: &str, source: Elements) -> Result<Scratch<f64>> {
    let mut values = Scratch::new(source.bytes.len() / source.dtype.size())?;
    source.load(0, &mut values);
    values.iter().try_for_each(|&value| Domain::NotNegative.check(name, value))?;
    Ok(values)
}

parameters! {
    struct Choice {
        /// The size of the population. If it is `None`, the first input's first axis has that size.
        a: Option<i64> => ", required",
        /// The shape of the result.
        size: Option<Tuple<i64>> => ", required",
        /// The device of the result.
        ctx: Context = Context(Some(Device::CPU)),
        /// Whether a position can be drawn again.
        replace: bool = true,
        /// Whether the last input holds a probability for each position.
        weighted: bool = false,
    }
}

impl Choice {
    fn check(&self, population: usize, weights: Option<&[f64]>, count: usize) -> Result<()> {
        let possible = weights.map_or(population, |weights| weights.iter().filter(|&&p| p > 0.0).count());
        ensure!(
            possible >= if self.replace { count.min(1) } else { count },
            "only {possible} members of the population can be drawn, which is too few for {count} with replace={}",
            self.replace
        );
        ensure!(
            weights.is_none_or(|weights| weights.iter().sum::<f64>().is_finite()),
            "the input p must have a finite sum"
        );
        Ok(())
    }
}

impl Operator for Choice {
    fn input_count(&self) -> Option<usize> {
        Some(usize::from(self.a.is_none()) + usize::from(self.weighted))
    }

    fn device(&self) -> Option<Device> {
        self.ctx.0.filter(|_| self.input_count() == Some(0))
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let population = match self.a {
            Some(a) => Some(usize::try_from(a).or_else(|_| bail!("a is {a}, but must not be negative"))?),
            None => {
                ensure!(shapes.input(0).rank() != Some(0), "the population must have at least one axis");
                shapes.input(0).dim(0)
            }
        };
        if self.weighted {
            shapes.set_input(shapes.input_count() - 1, [population])?;
        }
        shapes.set_output(0, &shape_of(self.size.as_ref())?)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.set_output(0, DType::Int64)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let population = self.a.map_or_else(|| call.inputs[0].shape[0], |a| a as usize);
        let weights = call.inputs.last().filter(|_| self.weighted);
        let weights = weights.map(|&weights| probabilities("the input p", weights.into())).transpose()?;
        let (count, output) = (call.outputs[0].size(), &mut call.outputs[0]);
        self.check(population, weights.as_deref(), count)
            .map_err(|error| error.deferred().raised_as("ValueError"))?;
        if count == 0 {
            return Ok(());
        }
        let stream = Stream::next(call.device)?;
        let mut fill =
            |pick: &(dyn Fn(u64) -> usize + Sync)| stream.integers(output, |word| pick(word) as i64);
        match weights {
            None if self.replace => fill(&|word| below(word, population as u64) as usize),
            Some(mut bounds) if self.replace => {
                (1..population).for_each(|at| bounds[at] += bounds[at - 1]);
                let (total, bounds) = (bounds[population - 1], &bounds[..population - 1]);
                fill(&|word| {
                    let point = unit_f64(word) * total;
                    bounds.partition_point(|&bound| bound <= point)
                });
            }
            weights => {
                let order = leaders(stream, population, weights, count)?;
                output.data_mut::<i64>().copy_from_slice(&order[..count]);
            }
        }
        Ok(())
    }
}

/// The population in an order whose first `count` members are a draw without replacement.
fn leaders(
    stream: Stream,
    population: usize,
    weights: Option<Scratch<f64>>,
    count: usize,
) -> Result<Scratch<i64>> {
    let mut order = Scratch::<i64>::new(population)?;
    order.iter_mut().zip(0..).for_each(|(to, member)| *to = member);
    let Some(mut times) = weights else {
        for at in 0..count {
            order.swap(at, at + below(stream.double_word(at), (population - at) as u64) as usize);
        }
        return Ok(order);
    };
    // Members arrive after exponential waits, at rates that are their weights.
    for (member, time) in times.iter_mut().enumerate() {
        let wait: f64 = Exp1.sample(&mut stream.words_of(member));
        *time = wait.ln() - time.ln();
    }
    let earlier = |a: &i64, b: &i64| times[*a as usize].total_cmp(&times[*b as usize]);
    order.select_nth_unstable_by(count - 1, earlier).0.sort_unstable_by(earlier);
    Ok(order)
}

parameters! {
    struct Counts {
        /// The number of trials.
        n: i32,
        /// The probability of each class, or `None` if the input holds them. The last class gets what the others leave.
        pvals: Option<Tuple<f64>> = None => ", optional, default=None",
        /// The shape of the repetitions.
        size: Option<Tuple<i64>> = None,
    }
}

impl Operator for Counts {
    fn input_count(&self) -> Option<usize> {
        Some(self.pvals.is_none().into())
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        ensure!(self.n >= 0, "n is {}, but must not be negative", self.n);
        let [classes] = self.pvals.as_ref().map_or_else(|| shapes.input_dims(0), |p| Ok([Some(p.len())]))?;
        let size = shape_of(self.size.as_ref())?;
        shapes.set_output(0, size.iter().copied().map(Some).chain([classes]).collect::<PartialShape>())
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.set_output(0, DType::Int64)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let source = self.pvals.as_ref().map_or_else(|| call.inputs[0].into(), |pvals| Elements::of(pvals));
        let chances = probabilities("pvals", source)?;
        let Some((_, chances)) = chances.split_last() else { return Ok(()) };
        let rounding = match source.dtype {
            DType::Float16 => 1e-3,
            DType::Float32 => 1e-6,
            _ => 1e-12,
        };
        let sum: f64 = chances.iter().sum();
        if sum > 1.0 + rounding {
            let text = format!("pvals without the last add up to {sum}, but must not exceed 1");
            return Err(Error::invalid(text).deferred());
        }
        let (stream, classes) = (Stream::next(call.device)?, chances.len() + 1);
        let rows = BATCH.div_ceil(classes);
        threads::for_each_chunk(call.outputs[0].data_mut::<i64>(), rows * classes, |task, counts| {
            for (counts, row) in counts.chunks_mut(classes).zip(task * rows..) {
                let (mut words, mut trials, mut rest) = (stream.words_of(row), self.n as u64, 1.0);
                for (count, &chance) in counts.iter_mut().zip(chances) {
                    let share = if chance > 0.0 { chance / chance.max(rest) } else { 0.0 };
                    let hits = Binomial::new(trials, share).map_or(0, |binomial| binomial.sample(&mut words));
                    (*count, trials, rest) = (hits as i64, trials - hits, rest - chance);
                }
                counts[classes - 1] = trials as i64;
            }
        });
        Ok(())
    }
}

parameters! {
    struct UniqueZipfian {
        /// The number of classes.
        range_max: i32,
        /// The number of rows, and of classes in each.
        shape: Option<Tuple<i64>> = None => OPEN_SHAPE,
    }
}

impl Operator for UniqueZipfian {
    fn outputs(&self) -> Outputs {
        Outputs::visible(2)
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (shape, classes) = (shape_of(self.shape.as_ref())?, self.range_max);
        let [rows, count] = shape[..] else { bail!("shape is {shape}, but must have 2 axes") };
        ensure!(
            count as i64 <= classes.into(),
            "range_max is {classes}, too few for {count} distinct classes"
        );
        shapes.set_output(0, &shape)?;
        shapes.set_output(1, [Some(rows)])
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        (0..2).try_for_each(|output| types.set_output(output, DType::Int64))
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let ([classes, trials], end) = (leading(&mut call.outputs), i64::from(self.range_max));
        let (count, mut seen) = (classes.shape[1], HashSet::new());
        if classes.size() == 0 {
            return trials.blank();
        }
        heap::attempt(16 * count, || seen.try_reserve(count))?;
        let (stream, span) = (Stream::next(call.device)?, (end as f64).ln_1p());
        let rows = classes.data_mut::<i64>().chunks_mut(count).zip(trials.data_mut::<i64>());
        for (row, (classes, trials)) in rows.enumerate() {
            let mut words = stream.words_of(row);
            seen.clear();
            *trials = 0;
            while seen.len() < count {
                let point: f64 = StandardUniform.sample(&mut words);
                let class = ((point * span).exp_m1() as i64).min(end - 1);
                classes[seen.len()] = class;
                seen.insert(class);
                *trials += 1;
            }
        }
        Ok(())
    }
}
