//! `hawkesll`: the log-likelihood of sequences of marked events under self-exciting point processes.
//!
//! Mark `k` has the intensity `mu + alpha * beta * state`. Its state decays at the rate `beta`, and grows by 1 with
//! each of its events. It is computed in float64, whatever the type.

use crate::engine::prelude::*;
use crate::memory::heap;
use crate::ops::positions::within;

pub fn definition() -> Definition {
    let summary = "The log-likelihood of each sequence under Hawkes processes, and their final states.";
    Definition::new("_contrib_hawkesll", summary, |()| Ok(Hawkes)).inputs(&[
        "lda",
        "alpha",
        "beta",
        "state",
        "lags",
        "marks",
        "valid_length",
        "max_time",
    ])
}

const MARKS: usize = 5;
/// The inputs that have a gradient.
const CONTINUOUS: [usize; 6] = [0, 1, 2, 3, 4, 7];

/// A mark's time between two of its events, or after its last.
struct Stretch {
    mark: usize,
    /// The event that ends it. The last has none.
    event: Option<usize>,
    duration: f64,
    /// At its start.
    state: f64,
    decay: f64,
}

/// The inputs, and the numbers of sequences, marks and places for events.
struct Sequences {
    inputs: Vec<Vec<f64>>,
    count: usize,
    marks: usize,
    length: usize,
}

impl Sequences {
    fn new(call: &Call) -> Result<Self> {
        let widened = |input: &Tensor| with_type!(any input.dtype, T => heap::collect(input.data::<T>().iter().map(|x| x.to_f64())));
        let (rates, lags) = (call.inputs[0].shape, call.inputs[4].shape);
        Ok(Self {
            inputs: heap::try_collect(call.inputs.iter().map(widened))?,
            count: rates[0],
            marks: rates[1],
            length: lags[1],
        })
    }

    /// Those of one sequence, in the order in which they end.
    fn stretches(&self, sequence: usize) -> Result<Vec<Stretch>> {
        let [beta, states, lags, marks, lengths, ends] = std::array::from_fn(|at| &self.inputs[2 + at]);
        let events = within("valid_length", lengths[sequence].ceil() as i64, 0, self.length + 1)?;
        // Each mark's state at its latest event, and the time of that.
        let mut latest =
            heap::collect(states[sequence * self.marks..][..self.marks].iter().map(|&state| (state, 0.0)))?;
        let (mut stretches, mut now) = (heap::with_capacity(events + self.marks)?, 0.0);
        for at in 0..events + self.marks {
            let event = (at < events).then_some(sequence * self.length + at);
            let mark = event.map_or_else(
                || Ok(at - events),
                |event| within("marks", marks[event] as i64, 0, self.marks),
            )?;
            now = event.map_or(ends[sequence], |event| now + lags[event]);
            let (state, duration) = (latest[mark].0, now - latest[mark].1);
            let decay = (-beta[mark] * duration).exp();
            latest[mark] = (1.0 + state * decay, now);
            stretches.push(Stretch { mark, event, duration, state, decay });
        }
        Ok(stretches)
    }

    /// The mark's `mu`, `alpha` and `beta`.
    fn process(&self, sequence: usize, mark: usize) -> [f64; 3] {
        [self.inputs[0][sequence * self.marks + mark], self.inputs[1][mark], self.inputs[2][mark]]
    }
}

/// Has `compute` add to outputs of zeros in float64.
fn summed<const N: usize>(
    call: &mut Call,
    compute: impl Fn(&Sequences, usize, &mut [Vec<f64>; N]) -> Result<()>,
) -> Result<()> {
    let sequences = Sequences::new(call)?;
    let mut sums = heap::try_collect(call.outputs.iter().map(|output| heap::filled(0.0, output.size())))?;
    (0..sequences.count).try_for_each(|sequence| compute(&sequences, sequence, leading(&mut sums)))?;
    for (output, sums) in call.outputs.iter_mut().zip(sums) {
        with_type!(any output.dtype, T => output.data_mut::<T>().iter_mut().zip(sums).for_each(|(x, sum)| *x = sum.cast()));
    }
    Ok(())
}

struct Hawkes;

impl Operator for Hawkes {
    fn outputs(&self) -> Outputs {
        Outputs::visible(2)
    }

    fn output_name(&self, output: usize) -> Option<String> {
        Some(["output", "out_state"][output].into())
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0, 3], [1])?;
        let [count, marks] = shapes.input_dims(0)?;
        shapes.set_input(4, [count, None])?;
        shapes.same([4, MARKS], [])?;
        [(1, marks), (2, marks), (6, count)]
            .into_iter()
            .try_for_each(|(input, dim)| shapes.set_input(input, [dim]))?;
        shapes.same([6, 7], [0]).map(drop)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.set_input(MARKS, DType::Int32)?;
        types.same((0..8).filter(|&input| input != MARKS), [0, 1])?;
        types.require_float(0)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        summed(call, |all, sequence, [likelihoods, states]| {
            for Stretch { mark, event, duration, state, decay } in all.stretches(sequence)? {
                let [mu, alpha, beta] = all.process(sequence, mark);
                likelihoods[sequence] -= mu * duration + alpha * state * (1.0 - decay);
                match event {
                    Some(_) => likelihoods[sequence] += (mu + alpha * beta * state * decay).ln(),
                    None => states[sequence * all.marks + mark] = state * decay,
                }
            }
            Ok(())
        })
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let operands: Vec<Value> = (0..8).map(|input| g.input(input)).chain([g.head(0), g.head(1)]).collect();
        let gradients = g.custom(
            "_backward_hawkesll",
            Backward,
            &operands,
            &CONTINUOUS.map(|input| g.spec(g.input(input))),
        )?;
        CONTINUOUS.into_iter().zip(gradients).try_for_each(|(input, gradient)| g.set(input, gradient))
    }
}

/// Takes the inputs and the two heads, and walks each sequence from its end.
struct Backward;

impl Operator for Backward {
    fn outputs(&self) -> Outputs {
        Outputs::visible(CONTINUOUS.len())
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        summed(call, |all, sequence, [of_mu, of_alpha, of_beta, of_state, of_lags, of_end]| {
            let (head, own) = (all.inputs[8][sequence], sequence * all.marks..(sequence + 1) * all.marks);
            let of_state = &mut of_state[own.clone()];
            of_state.copy_from_slice(&all.inputs[9][own.clone()]);
            // The gradients of the duration of each mark's next stretch, and of the times of all later events.
            let (mut of_next, mut of_later) = (heap::filled(0.0, all.marks)?, 0.0);
            for Stretch { mark, event, duration, state, decay } in all.stretches(sequence)?.into_iter().rev()
            {
                let [mu, alpha, beta] = all.process(sequence, mark);
                let of_intensity = event.map_or(0.0, |_| head / (mu + alpha * beta * state * decay));
                let of_decayed = of_state[mark] + alpha * (of_intensity * beta + head);
                let of_duration = -head * mu - of_decayed * state * decay * beta;
                of_mu[own.start + mark] += of_intensity - head * duration;
                of_alpha[mark] += state * (of_intensity * beta * decay - head * (1.0 - decay));
                of_beta[mark] += state * decay * (of_intensity * alpha - of_decayed * duration);
                of_state[mark] = of_decayed * decay - head * alpha;
                if let Some(event) = event {
                    of_later += of_duration - of_next[mark];
                    of_lags[event] = of_later;
                } else {
                    of_end[sequence] += of_duration;
                }
                of_next[mark] = of_duration;
            }
            Ok(())
        })
    }
}
