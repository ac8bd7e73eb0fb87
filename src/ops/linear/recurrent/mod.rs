//! `RNN`: a stack of LSTM, GRU or plain recurrent layers, run over whole sequences.

mod gpu;

use crate::cpu::recurrent::{Cell, Network, Operands, Part, Results, Stack};
use crate::cpu::threads;
use crate::cpu::vector::Real;
use crate::device::Device;
use crate::engine::prelude::*;
use crate::memory::heap;
use crate::ops::random::Stream;

pub fn definition() -> Definition {
    Definition::new(
        "RNN",
        "Runs recurrent layers over data of shape (steps, batch, features).",
        Recurrent::new,
    )
    .aliases(&["_npx_rnn"])
    .inputs(&["data", "parameters", "state", "state_cell", "sequence_length"])
}

choices! { enum Kind { Gru = "gru", Lstm = "lstm", Relu = "rnn_relu", Tanh = "rnn_tanh" } }

parameters! {
    struct Parameters {
        /// The size of each layer's state.
        state_size: u32,
        /// The number of layers.
        num_layers: u32,
        /// Whether each layer also runs from the last step to the first.
        bidirectional: bool = false,
        /// The kind of cell.
        mode: Kind,
        /// The probability of dropping each value between layers, in training.
        p: f32 = 0.0,
        /// Whether the final states are outputs too.
        state_outputs: bool = false,
        /// The size to which an LSTM projects its output.
        projection_size: Option<i32> = None,
        /// The least value of an LSTM's cell state.
        lstm_state_clip_min: Option<f64> = None,
        /// The greatest value of an LSTM's cell state.
        lstm_state_clip_max: Option<f64> = None,
        /// Whether clipping turns NaN into the least value.
        lstm_state_clip_nan: bool = false,
        /// Whether an input gives each sequence's length. Outputs beyond it are zero.
        use_sequence_length: bool = false,
    }
}

/// After the visible outputs come the activations that the gradient needs, and the random stream of the dropout masks.
#[derive(Clone, Copy)]
struct Recurrent {
    stack: Stack,
    dropout: f32,
    state_outputs: bool,
    has_lengths: bool,
}

impl Recurrent {
    fn new(given: Parameters) -> Result<Self> {
        ensure!(given.state_size > 0, "state_size is 0, but must be at least 1");
        ensure!(given.num_layers > 0, "num_layers is 0, but must be at least 1");
        ensure!((0.0..1.0).contains(&given.p), "p is {}, but must be at least 0 and less than 1", given.p);
        if let Some(size) = given.projection_size {
            ensure!(size > 0, "projection_size is {size}, but must be at least 1");
        }
        let clip = match (given.lstm_state_clip_min, given.lstm_state_clip_max) {
            (None, None) => None,
            (Some(least), Some(most)) if least <= most => Some((least, most)),
            (Some(least), Some(most)) => bail!("lstm_state_clip_min is {least}, but must be at most {most}"),
            _ => bail!("give both lstm_state_clip_min and lstm_state_clip_max, or neither"),
        };
        let is_plain = clip.is_none() && given.projection_size.is_none();
        ensure!(
            is_plain || given.mode == Kind::Lstm,
            "mode is '{}', but only 'lstm' projects or clips",
            given.mode
        );
        let cell = match given.mode {
            Kind::Lstm => Cell::Lstm { clip, clip_nan: given.lstm_state_clip_nan && clip.is_some() },
            Kind::Gru => Cell::Gru,
            Kind::Relu => Cell::Relu,
            Kind::Tanh => Cell::Tanh,
        };
        let stack = Stack {
            cell,
            layers: given.num_layers as usize,
            directions: 1 + usize::from(given.bidirectional),
            hidden: given.state_size as usize,
            projection: given.projection_size.map(|size| size as usize),
        };
        Ok(Self {
            stack,
            dropout: given.p,
            state_outputs: given.state_outputs,
            has_lengths: given.use_sequence_length,
        })
    }

    /// How many arrays make up the state.
    fn states(&self) -> usize {
        if self.stack.cell.is_lstm() { 2 } else { 1 }
    }

    /// How many inputs are differentiable. The lengths follow them.
    fn variables(&self) -> usize {
        2 + self.states()
    }

    fn visible(&self) -> usize {
        1 + if self.state_outputs { self.states() } else { 0 }
    }

    fn lengths(&self, inputs: &[Tensor]) -> Result<Scratch<usize>> {
        let [steps, batch] = [0, 1].map(|axis| inputs[0].shape[axis]);
        let mut lengths = Scratch::new(batch)?;
        lengths.fill(steps);
        if self.has_lengths {
            let given = Buffer::copy_of(inputs[self.variables()], Device::CPU)?;
            let given = given.view();
            with_type!(any given.dtype, T => for (length, given) in lengths.iter_mut().zip(given.data::<T>()) {
                let given = Element::to_f64(*given);
                if !(0.0..=steps as f64).contains(&given) {
                    let text = format!("sequence_length has {given}, but data has {steps} steps");
                    return Err(Error::invalid(text).deferred());
                }
                *length = given as usize;
            });
        }
        Ok(lengths)
    }

    /// Calls `work` with the network and the operands that the leading `inputs` describe.
    fn with_network<T: Real>(
        &self,
        inputs: &[Tensor],
        stream: Option<Stream>,
        work: impl FnOnce(Network<T>, Operands<&[T]>) -> Result<()>,
    ) -> Result<()> {
        let (shape, lengths) = (inputs[0].shape, self.lengths(inputs)?);
        let dropout =
            stream.map(|stream| move |layer, values: &mut [T]| drop_out(stream, layer, self.dropout, values));
        let dropout = dropout.as_ref().map(|dropout| dropout as _);
        let network =
            Network { stack: self.stack, steps: shape[0], features: shape[2], lengths: &lengths, dropout };
        let [data, parameters, state, cell] =
            padded(inputs[..self.variables()].iter().map(|input| input.data()));
        work(network, Operands { data, parameters, state, cell })
    }

    fn drops(&self, mode: Mode) -> bool {
        mode.train && self.dropout > 0.0 && self.stack.layers > 1
    }
}

/// How many random words are drawn at a time.
const BATCH: usize = 256;

/// The dropout of a layer's input. Each value takes the next word of the stream.
struct Mask {
    first_word: usize,
    least_kept: u64,
    scale: f64,
}

impl Mask {
    fn new(probability: f32, layer: usize, len: usize) -> Self {
        let probability = f64::from(probability);
        Self {
            first_word: layer * len.next_multiple_of(BATCH),
            least_kept: (probability * (1u64 << 32) as f64) as u64,
            scale: 1.0 / (1.0 - probability),
        }
    }
}

/// Zeroes each of a layer's inputs with this probability, and scales the rest up to keep their mean.
fn drop_out<T: Real>(stream: Stream, layer: usize, probability: f32, values: &mut [T]) {
    const TASK: usize = 32 * BATCH;
    let Mask { first_word, least_kept, scale } = Mask::new(probability, layer, values.len());
    let scale = T::from_f64(scale);
    threads::for_each_chunk(values, TASK, |task, values| {
        let mut words = [0; BATCH];
        for (batch, values) in values.chunks_mut(BATCH).enumerate() {
            stream.words(first_word + task * TASK + batch * BATCH, &mut words[..values.len()]);
            for (value, &word) in values.iter_mut().zip(&words) {
                *value = if u64::from(word) >= least_kept { *value * scale } else { T::ZERO };
            }
        }
    });
}

/// The slices, followed by empty ones for those that the operator lacks.
fn padded<const N: usize, S: Default>(mut slices: impl Iterator<Item = S>) -> [S; N] {
    std::array::from_fn(|_| slices.next().unwrap_or_default())
}

impl Operator for Recurrent {
    fn multiplications(&self, inputs: &[&Spec], _: &Spec) -> f64 {
        (inputs[0].shape[0] * inputs[0].shape[1]) as f64 * inputs[1].shape.size() as f64
    }

    fn primitive(&self, used: Use) -> Option<Primitive> {
        let (stack, features) = (self.stack, used.inputs[0].shape[2]);
        let passes = (0..stack.passes())
            .map(|index| stack.pass(features, index / stack.directions, index % stack.directions));
        let places = passes.flat_map(|pass| {
            [
                pass.input_weights,
                pass.recurrent_weights,
                pass.projection,
                pass.input_bias,
                pass.recurrent_bias,
            ]
        });
        let mut cuts = heap::collect(places.map(|place| place.end))
            .ok()
            .filter(|_| !used.mode.train && !self.has_lengths)?;
        cuts.sort_unstable();
        Some(Primitive::ReadsParts { input: 1, axis: 0, cuts: Some(cuts) })
    }

    fn input_count(&self) -> Option<usize> {
        Some(self.variables() + usize::from(self.has_lengths))
    }

    fn input_name(&self, input: usize) -> Option<String> {
        (input == self.variables()).then(|| "sequence_length".into())
    }

    fn outputs(&self) -> Outputs {
        Outputs { visible: self.visible(), total: self.visible() + 2 }
    }

    fn output_name(&self, output: usize) -> Option<String> {
        let names = ["output", "state_output", "statecell_output"].into_iter().take(self.visible());
        names.chain(["activations", "stream"]).nth(output).map(String::from)
    }

    fn is_only_for_gradient(&self, output: usize) -> bool {
        output == self.visible()
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let stack = self.stack;
        let [steps, mut batch, features] = shapes.input_dims(0)?;
        let steps = steps.or(shapes.output(0).dim(0));
        for other in (2..self.variables()).map(|input| shapes.input(input)).chain([shapes.output(0)]) {
            batch = batch.or(other.dim(1));
        }
        shapes.set_input(0, [steps, batch, features])?;
        shapes.set_input(1, [features.map(|features| stack.parameter_count(features))])?;
        shapes.set_output(0, [steps, batch, Some(stack.directions * stack.width())])?;
        for (state, size) in [stack.width(), stack.hidden].into_iter().enumerate().take(self.states()) {
            let shape = [Some(stack.layers * stack.directions), batch, Some(size)];
            shapes.set_input(2 + state, shape)?;
            if self.state_outputs {
                shapes.set_output(1 + state, shape)?;
            }
        }
        if self.has_lengths {
            shapes.set_input(self.variables(), [batch])?;
        }
        let activations = steps.zip(batch).map(|(steps, batch)| stack.activation_count(steps, batch));
        shapes.set_output(self.visible(), [activations])?;
        shapes.set_output(self.visible() + 1, [Some(2)])
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        let dtype = types.same(0..self.variables(), 0..self.visible())?;
        types.require_float(0)?;
        if self.has_lengths {
            types.suggest_input(self.variables(), dtype);
        }
        let computed = dtype.map(|dtype| if dtype == DType::Float16 { DType::Float32 } else { dtype });
        types.set_output(self.visible(), computed)?;
        types.set_output(self.visible() + 1, DType::Int64)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let stream = self.drops(call.mode).then(|| Stream::next(call.device)).transpose()?;
        let saved: [i64; 2] = stream.map(bytemuck::cast).unwrap_or_default();
        call.outputs[self.visible() + 1].data_mut().copy_from_slice(&saved);
        call.widened(|call| {
            with_type!(float call.inputs[0].dtype, T => {
                let (visible, hidden) = call.outputs.split_at_mut(self.visible());
                let [output, state, cell] = padded(visible.iter_mut().map(TensorMut::data_mut::<T>));
                let (mut end, is_trained) = (0, hidden[0].size() > 0);
                // Only the compiler adds inputs.
                let parts = call.inputs[1..2].iter().chain(&call.inputs[self.variables() + usize::from(self.has_lengths)..]);
                let parts = heap::collect(parts.map(|part| {
                    end += part.size();
                    Part { start: end - part.size(), values: part.data(), cache_key: part.cache_key.filter(|_| !is_trained) }
                }))?;
                self.with_network(&call.inputs, stream, |network, given| {
                    let operands = Operands { data: given.data, parameters: &parts[..], state: given.state, cell: given.cell };
                    network.forward(operands, Results { output, state, cell }, hidden[0].data_mut())
                })
            })
        })
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| self.launch_forward(call))
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let (inputs, visible) = ((0..g.input_count()).map(|input| g.input(input)), self.visible());
        let heads = (0..visible).map(|output| g.head(output));
        let operands: Vec<Value> =
            inputs.chain([g.output(visible), g.output(visible + 1)]).chain(heads).collect();
        let mut specs: Vec<Spec> = (0..self.variables()).map(|input| g.spec(g.input(input))).collect();
        if !g.wants(0) {
            specs[0].shape = Shape::new([0])?;
        }
        let gradients = g.custom("_backward_RNN", Backward(*self), &operands, &specs)?;
        gradients.into_iter().enumerate().try_for_each(|(input, gradient)| g.set(input, gradient))
    }
}

/// Takes the forward call's inputs, its two hidden outputs and the heads. An empty first output is not computed.
struct Backward(Recurrent);

impl Operator for Backward {
    fn cpu(&self, call: &mut Call) -> Result<()> {
        let Self(forward) = self;
        call.widened(|call| {
            let (inputs, rest) = call.inputs.split_at(forward.variables() + usize::from(forward.has_lengths));
            let stream = forward.drops(call.mode).then(|| bytemuck::pod_read_unaligned(rest[1].bytes()));
            with_type!(float inputs[0].dtype, T => {
                let [output, state, cell] = padded(rest[2..].iter().map(|head| head.data::<T>()));
                let heads = Results { output, state, cell };
                let [data, parameters, state, cell] = padded(call.outputs.iter_mut().map(TensorMut::data_mut));
                forward.with_network(inputs, stream, |network, operands| {
                    network.backward(operands, rest[0].data(), heads, Operands { data, parameters, state, cell })
                })
            })
        })
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| self.0.launch_backward(call))
    }
}
