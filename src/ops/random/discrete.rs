//! `_sample_multinomial` and `_shuffle`.

use super::Stream;
use super::generator::{BATCH, below, unit_f64};
use crate::cpu::lanewise::{add_up, per_task};
use crate::cpu::threads;
use crate::engine::elementwise::{Elements, store};
use crate::engine::prelude::*;

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new(
            "_sample_multinomial",
            "Draws classes by the probabilities on the last axis.",
            Ok::<Multinomial, _>,
        )
        .aliases(&["sample_multinomial"]),
        Definition::new("_shuffle", "Puts the first axis in a random order.", |()| Ok(Shuffle))
            .aliases(&["_npi_shuffle", "shuffle"])
            .no_gradient(),
    ]
}

parameters! {
    struct Multinomial {
        /// The shape of the draws from each distribution.
        shape: Tuple<i64> = Tuple::new(),
        /// Whether to return the logarithm of each draw's probability too.
        get_prob: bool = false,
        /// The type of the classes.
        dtype: DType = DType::Int32 => "{'float16', 'float32', 'float64', 'int32', 'uint8'},optional, default='int32'",
    }
}

/// The number of classes, and of draws from each distribution.
fn classes_and_draws(data: Tensor, draws: usize) -> (usize, usize) {
    let classes = data.shape[data.shape.rank() - 1];
    (classes, draws / (data.size() / classes))
}

impl Operator for Multinomial {
    fn outputs(&self) -> Outputs {
        Outputs::visible(1 + usize::from(self.get_prob))
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (data, each) = (shapes.input(0), Shape::from_signed(self.shape.iter().copied())?);
        let Some(dims) = data.dims() else { return Ok(()) };
        let Some((&classes, batch)) = dims.split_last().filter(|split| *split.0 != Some(0)) else {
            bail!("data must have at least one class along its last axis")
        };
        let highest = match self.dtype {
            DType::Float16 => 1 << 11,
            DType::Float32 => 1 << 24,
            dtype => with_type!(number dtype, T => Element::to_i64(T::HIGHEST) as usize),
        };
        if let Some(classes) = classes.filter(|classes| classes - 1 > highest) {
            bail!("dtype {} can't tell {classes} classes apart", self.dtype);
        }
        let mut dims: Axes<Dim> = batch.iter().copied().chain(each.iter().copied().map(Some)).collect();
        if dims.is_empty() {
            dims.push(Some(1));
        }
        (0..shapes.output_count()).try_for_each(|output| shapes.set_output(output, dims.clone()))
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.same([0], 1..types.output_count())?;
        types.require_float(0)?;
        types.set_output(0, self.dtype)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        const TASK: usize = 1 << 10;
        let (data, count) = (call.inputs[0], call.outputs[0].size());
        if count == 0 {
            return Ok(());
        }
        let ((classes, draws), probabilities) = (classes_and_draws(data, count), Elements::from(data));
        let (mut bounds, mut chosen) = (Scratch::<f64>::new(data.size())?, Scratch::<f64>::new(count)?);
        let task_len = per_task(classes) * classes;
        threads::for_each_chunk(&mut bounds, task_len, |task, rows| {
            probabilities.load(task * task_len, rows);
            rows.chunks_mut(classes).for_each(|row| add_up(row.iter_mut()));
        });
        let stream = Stream::next(call.device)?;
        threads::for_each_chunk(&mut chosen, TASK, |task, chosen| {
            for (class, draw) in chosen.iter_mut().zip(task * TASK..) {
                let (bounds, total) = bounds[draw / draws * classes..][..classes].split_at(classes - 1);
                // The last class gets what the others leave of 1, but not what rounding alone leaves.
                let total = if (total[0] - 1.0).abs() < 1e-2 { total[0] } else { 1.0 };
                let point = unit_f64(stream.double_word(draw)) * total;
                *class = bounds.partition_point(|&bound| bound <= point) as f64;
            }
        });
        store(&chosen, self.dtype, call.outputs[0].bytes_mut());
        if let Some(logarithms) = call.outputs.get_mut(1) {
            for (draw, class) in chosen.iter_mut().enumerate() {
                *class = probabilities.get(draw / draws * classes + *class as usize).ln();
            }
            store(&chosen, data.dtype, logarithms.bytes_mut());
        }
        Ok(())
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        if !self.get_prob {
            return Ok(());
        }
        let (inputs, spec) = ([g.input(0), g.output(0), g.head(1)], g.spec(g.input(0)));
        let gradient = g.custom("_backward_sample_multinomial", MultinomialBackward, &inputs, &[spec])?[0];
        g.set(0, gradient)
    }
}

/// Adds each draw's head gradient, over its probability, to its class.
struct MultinomialBackward;

impl Operator for MultinomialBackward {
    fn cpu(&self, call: &mut Call) -> Result<()> {
        let ([data, chosen, head], output) = (*leading(&mut call.inputs), &mut call.outputs[0]);
        let mut sums = Scratch::<f64>::zeroed(data.size())?;
        let count = chosen.size();
        if count > 0 {
            let (classes, draws) = classes_and_draws(data, count);
            let [data, chosen, head] = [data, chosen, head].map(Elements::from);
            for draw in 0..count {
                let at = draw / draws * classes + (chosen.get(draw) as usize).min(classes - 1);
                sums[at] += head.get(draw) / data.get(at);
            }
        }
        store(&sums, output.dtype, output.bytes_mut());
        Ok(())
    }
}

struct Shuffle;

impl Operator for Shuffle {
    fn writes(&self, _: Mode) -> Writes {
        Writes::ElementWise
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (data, output, stream) = (call.inputs[0], &mut call.outputs[0], Stream::next(call.device)?);
        if !data.is_in_place() {
            output.copy_from(data)?;
        }
        let (rows, bytes) = (data.shape.first().copied().unwrap_or(1), output.bytes_mut());
        if bytes.is_empty() {
            return Ok(());
        }
        // With a constant width, a swap of single elements is two loads and two stores.
        match bytes.len() / rows {
            4 => shuffle_rows(stream, bytes, 4),
            8 => shuffle_rows(stream, bytes, 8),
            width => shuffle_rows(stream, bytes, width),
        }
        Ok(())
    }
}

#[inline(always)]
fn shuffle_rows(stream: Stream, bytes: &mut [u8], width: usize) {
    let (rows, mut words) = (bytes.len() / width, [0; BATCH]);
    for first in (0..rows).step_by(BATCH) {
        let words = &mut words[..BATCH.min(rows - first)];
        stream.double_words(first, words);
        for (row, &word) in (first..).zip(&*words) {
            let other = below(word, row as u64 + 1) as usize;
            if other < row {
                let (before, rest) = bytes.split_at_mut(row * width);
                before[other * width..][..width].swap_with_slice(&mut rest[..width]);
            }
        }
    }
}
