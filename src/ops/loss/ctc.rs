//! `CTCLoss`: connectionist temporal classification, by the forward-backward algorithm on logarithms.

use crate::cpu::lanewise::Elementary;
use crate::cpu::movement::{self, View};
use crate::cpu::softmax::Softmax;
use crate::cpu::threads::{self, PerWorker};
use crate::cuda::{Grid, Kernel};
use crate::engine::prelude::*;
use crate::ops::positions::{positions, whole_numbers, within};
use crate::ops::softmax;

pub fn definition() -> Definition {
    Definition::new(
        "CTCLoss",
        "The negative log-likelihood of label sequences, over all their alignments.",
        Ok::<Ctc, _>,
    )
    .aliases(&["_contrib_CTCLoss", "_contrib_ctc_loss", "ctc_loss"])
    .inputs(&["data", "label", "data_lengths", "label_lengths"])
}

choices! { enum Blank { First = "first", Last = "last" } }

parameters! {
    struct Ctc {
        /// Whether an input gives the number of steps of each sequence.
        use_data_lengths: bool = false,
        /// Whether an input gives the number of labels of each sequence. Otherwise they end at the first padding.
        use_label_lengths: bool = false,
        /// Which class is the blank. The padding is 0 if it is the first, and -1 if it is the last.
        blank_label: Blank = Blank::First,
    }
}

/// `log(exp(a) + exp(b))`.
fn log_sum(a: f64, b: f64) -> f64 {
    let (low, high) = if a < b { (a, b) } else { (b, a) };
    if low == f64::NEG_INFINITY { high } else { high + (low - high).exp().ln_1p() }
}

/// One sequence's labels, with a blank before, between and after them as further states.
#[derive(Clone, Copy)]
struct Alignments<'a> {
    labels: &'a [i64],
    blank: usize,
    steps: usize,
}

impl Alignments<'_> {
    fn states(self) -> usize {
        2 * self.labels.len() + 1
    }

    fn class(self, state: usize) -> usize {
        if state % 2 == 1 { self.labels[state / 2] as usize } else { self.blank }
    }

    /// The states from which a step can reach this one.
    fn sources(self, state: usize) -> std::ops::RangeInclusive<usize> {
        let class = self.class(state);
        let skips_blank = state >= 2 && class != self.blank && class != self.class(state - 2);
        state.saturating_sub(1 + usize::from(skips_blank))..=state
    }

    /// Returns the loss, and subtracts each class's posterior at each step from `gradient` unless that is empty.
    /// `work` has room for the states at two more times than there are steps.
    fn loss<'a, T: Float>(
        self,
        scores: impl Fn(usize) -> &'a [T],
        work: &mut [f64],
        gradient: &mut [T],
    ) -> f64 {
        let states = self.states();
        let (earlier, forward) = work.split_at_mut(states);
        // Row `step + 1` holds the log-probability of being in each state after that step.
        forward[..states].fill(f64::NEG_INFINITY);
        forward[0] = 0.0;
        for step in 0..self.steps {
            let (before, after) = forward[step * states..].split_at_mut(states);
            for (state, after) in after[..states].iter_mut().enumerate() {
                let arriving = before[self.sources(state)].iter().copied().fold(f64::NEG_INFINITY, log_sum);
                *after = arriving + scores(step)[self.class(state)].to_f64();
            }
        }
        let ends = states.saturating_sub(2)..states;
        let total =
            forward[self.steps * states..][ends.clone()].iter().copied().fold(f64::NEG_INFINITY, log_sum);
        if gradient.is_empty() {
            return -total;
        }

        // The log-probability of finishing from each state, after the step at hand.
        let backward = earlier;
        backward.fill(f64::NEG_INFINITY);
        backward[ends].fill(0.0);
        for step in (0..self.steps).rev() {
            let scores = scores(step);
            let gradient = &mut gradient[step * scores.len()..][..scores.len()];
            gradient
                .iter_mut()
                .zip(scores)
                .for_each(|(gradient, score)| *gradient = score.to_f64().exp().cast());
            for state in 0..states {
                let (class, rest) =
                    (self.class(state), std::mem::replace(&mut backward[state], f64::NEG_INFINITY));
                gradient[class] -= (forward[(step + 1) * states + state] + rest - total).exp().cast();
                for source in self.sources(state) {
                    backward[source] = log_sum(backward[source], rest + scores[class].to_f64());
                }
            }
        }
        -total
    }

    /// Whether there are steps enough for the labels, and for a blank before each that repeats or is the blank.
    fn exist(self) -> bool {
        let needs_blank = |pair: &&[i64]| pair[0] == pair[1] || pair[1] == self.blank as i64;
        self.labels.len() + self.labels.windows(2).filter(needs_blank).count() <= self.steps
    }
}

/// The labels and lengths of a call, after they have been checked.
struct Batch {
    /// A row of `most` for each sequence.
    labels: Scratch<i64>,
    most: usize,
    blank: usize,
    /// The steps and the labels of each sequence.
    lengths: Scratch<[usize; 2]>,
}

impl Batch {
    fn alignments(&self, sequence: usize) -> Alignments<'_> {
        let [steps, count] = self.lengths[sequence];
        Alignments { labels: &self.labels[sequence * self.most..][..count], blank: self.blank, steps }
    }
}

fn log_softmax(classes: usize) -> Softmax {
    Softmax { length: classes, inner: 1, factor: 1.0, is_log: true }
}

impl Ctc {
    fn batch(&self, call: &Call) -> Result<Batch> {
        let (labels, most) = (whole_numbers(call.inputs[1])?, call.inputs[1].shape[1]);
        let [steps, batch, classes] = std::array::from_fn(|axis| call.inputs[0].shape[axis]);
        let (blank, padding) = if self.blank_label == Blank::First { (0, 0) } else { (classes - 1, -1) };
        let lengths = |is_given: bool, input: usize, name, most: usize| {
            is_given
                .then(|| positions(call.inputs[input], |_, length| within(name, length, 0, most + 1)))
                .transpose()
        };
        let data_lengths = lengths(self.use_data_lengths, 2, "data_lengths", steps)?;
        let label_lengths = lengths(self.use_label_lengths, call.inputs.len() - 1, "label_lengths", most)?;
        let mut lengths = Scratch::new(batch)?;
        for (sequence, own) in lengths.iter_mut().enumerate() {
            let labels = &labels[sequence * most..][..most];
            let unpadded = || labels.iter().take_while(|&&label| label != padding).count();
            let count = label_lengths.as_ref().map_or_else(unpadded, |lengths| lengths[sequence]);
            for &label in &labels[..count] {
                within("label", label, 0, classes)?;
            }
            *own = [data_lengths.as_ref().map_or(steps, |lengths| lengths[sequence]), count];
        }
        Ok(Batch { labels, most, blank, lengths })
    }

    /// The labels are checked on the host, so this waits for the device.
    fn launch(&self, call: &mut Call) -> Result<()> {
        let (data, mut given) = (call.inputs[0], self.batch(call)?);
        let [steps, batch, classes] = std::array::from_fn(|axis| data.shape[axis]);
        for sequence in 0..batch {
            if !given.alignments(sequence).exist() {
                given.lengths[sequence] = [0; 2];
            }
        }
        let states = 2 * given.most + 1;
        let buffers = [
            Buffer::new(data.spec(), call.device)?,
            call.upload(&given.lengths)?,
            call.upload(&given.labels)?,
            Buffer::new(Spec::new(Shape::new([batch, steps + 3, states])?, DType::Float64), call.device)?,
        ];
        let buffers = buffers.each_ref().map(|buffer| buffer.view().address());
        softmax::launch(log_softmax(classes), data, None, buffers[0])?;
        let [losses, gradient] = leading(&mut call.outputs);
        gradient.fill(0)?;
        let results = [losses.address(), if gradient.size() == 0 { 0 } else { gradient.address() }];
        Kernel::new("ctc", "ctc").of(data.dtype).launch_struct(
            call.device.id,
            Grid::blocks(batch, states.next_multiple_of(32).min(256) as u32),
            &[&buffers, &results, &[steps, batch, classes, given.most, given.blank]],
        )
    }

    fn compute<T: Elementary>(&self, call: &mut Call) -> Result<()> {
        let (data, given) = (call.inputs[0], self.batch(call)?);
        let [steps, batch, classes] = std::array::from_fn(|axis| data.shape[axis]);
        let [losses, gradient] = leading(&mut call.outputs);
        let mut scores = Scratch::<T>::new(data.size())?;
        log_softmax(classes).forward(data.data(), None, &mut scores);
        let work = PerWorker::<f64>::new((steps + 2).saturating_mul(2 * given.most + 1))?;
        let mut by_sequence = Scratch::<T>::zeroed(gradient.size())?;
        let (each, mut rest) = (gradient.size().checked_div(batch).unwrap_or(0), &mut by_sequence[..]);
        let tasks = losses
            .data_mut::<T>()
            .iter_mut()
            .map(|loss| (loss, rest.split_off_mut(..each).unwrap_or_default()));
        threads::for_each_item(tasks.enumerate(), |(sequence, (loss, gradient)), worker| {
            let (alignments, scores) = (given.alignments(sequence), |step| {
                &scores[(step * batch + sequence) * classes..][..classes]
            });
            // A sequence that is too short for its labels costs nothing, as in 1.9.1.
            let found =
                alignments.exist().then(|| work.with(worker, |work| alignments.loss(scores, work, gradient)));
            *loss = found.unwrap_or(0.0).cast();
        });
        if each > 0 {
            let from = View::whole(&[batch, steps, classes]).permuted(&[1, 0, 2]);
            let to = View::whole(data.shape);
            movement::copy(
                size_of::<T>(),
                bytemuck::cast_slice(&by_sequence),
                &from,
                gradient.bytes_mut(),
                &to,
            );
        }
        Ok(())
    }
}

impl Operator for Ctc {
    fn input_count(&self) -> Option<usize> {
        Some(2 + usize::from(self.use_data_lengths) + usize::from(self.use_label_lengths))
    }

    fn input_name(&self, input: usize) -> Option<String> {
        (input == 2 && !self.use_data_lengths).then(|| "label_lengths".into())
    }

    /// The hidden output is each loss's gradient with respect to its sequence.
    fn outputs(&self) -> Outputs {
        Outputs { visible: 1, total: 2 }
    }

    fn is_only_for_gradient(&self, output: usize) -> bool {
        output == 1
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let [steps, batch, classes] = shapes.input_dims(0)?;
        ensure!(classes != Some(0), "data has no classes, but needs one for the blank");
        shapes.set_input(1, [batch, None])?;
        if let Some((steps, labels)) = steps.zip(shapes.input(1).dim(1)) {
            ensure!(labels <= steps, "label has {labels} columns, but data only {steps} steps");
        }
        (2..shapes.input_count()).try_for_each(|input| shapes.set_input(input, [batch]))?;
        shapes.set_output(0, [batch])?;
        shapes.same([0], [1]).map(drop)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.same([0], [0, 1])?;
        types.require_float(0)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| with_type!(float call.inputs[0].dtype, T => self.compute::<T>(call)))
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| self.launch(call))
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let head = g.reshape(g.head(0), &Shape::new([1, g.shape(g.head(0)).size(), 1])?)?;
        let slopes = g.custom("_backward_CTCLoss", Final, &[g.output(1)], &[g.spec(g.output(1))])?[0];
        let backward = g.apply("broadcast_mul", &[slopes, head], &[])?;
        g.set(0, backward)
    }
}

/// A view that has no gradient. Without it, a second derivative would take the saved slopes for constants.
struct Final;

impl Operator for Final {
    fn writes(&self, _: Mode) -> Writes {
        Writes::View
    }
}
