//! `RNN` on a GPU: the passes of [`crate::cpu::recurrent`], as matrix products and kernels/recurrent.cu.

use bytemuck::{Pod, Zeroable};

use super::{Mask, Recurrent};
use crate::cpu::recurrent::{Cell, LayerDirection, Stack, Trace};
use crate::cuda::{self, Argument, Divisor, Gemm, Grid, Kernel, Lines, Matrix};
use crate::device::Device;
use crate::engine::prelude::*;
use crate::ops::on_gpu::launch_gemm;
use crate::ops::random::Stream;

/// Where some elements start, in device memory.
#[derive(Clone, Copy)]
struct Place {
    address: usize,
    size: usize,
}

impl Place {
    fn of(tensor: Tensor) -> Self {
        Self { address: tensor.address(), size: tensor.dtype.size() }
    }

    fn at(self, index: usize) -> Self {
        Self { address: self.address + index * self.size, ..self }
    }

    /// Part `index` of consecutive parts of this length.
    fn slot(self, index: usize, len: usize) -> usize {
        self.at(index * len).address
    }
}

fn rows(address: usize, width: usize) -> Matrix {
    Matrix::dense(address, 0, width)
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct DeviceCell {
    kind: usize,
    bounds: [f64; 2],
    clips_nan: usize,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Step {
    lengths: usize,
    number: usize,
    batch: usize,
    hidden: Divisor,
    width: Divisor,
    output_stride: usize,
}

/// A call in float32 or float64.
struct Network {
    device: Device,
    dtype: DType,
    stack: Stack,
    steps: usize,
    batch: usize,
    features: usize,
    data: usize,
    parameters: Place,
    lengths: Option<Buffer>,
    /// The probability, and the address of the stream.
    dropout: Option<(f32, usize)>,
}

/// The gradients that the steps of a pass leave for its large products.
struct Terms {
    input: Place,
    recurrent: Place,
    projected: Place,
    /// For one step at a time.
    unprojected: usize,
}

impl Recurrent {
    /// Lengths are checked on the host, so a call that has them waits for the device.
    fn network(&self, call: &Call, stream: usize) -> Result<Network> {
        let data = call.inputs[0];
        Ok(Network {
            device: call.device,
            dtype: data.dtype,
            stack: self.stack,
            steps: data.shape[0],
            batch: data.shape[1],
            features: data.shape[2],
            data: data.address(),
            parameters: Place::of(call.inputs[1]),
            lengths: self.has_lengths.then(|| call.upload(&self.lengths(&call.inputs)?)).transpose()?,
            dropout: self.drops(call.mode).then_some((self.dropout, stream)),
        })
    }

    pub(super) fn launch_forward(&self, call: &mut Call) -> Result<()> {
        let stream = self.drops(call.mode).then(|| Stream::next(call.device)).transpose()?;
        let (saved, visible) = (call.outputs[self.visible() + 1].address(), self.visible());
        let halves: [[u8; 8]; 2] = stream.map(bytemuck::cast).unwrap_or_default();
        (0..2).try_for_each(|half| cuda::fill(call.device.id, saved + 8 * half, 8, &halves[half]))?;

        let network = self.network(call, saved)?;
        let Network { stack, steps, batch, dtype, .. } = network;
        if batch == 0 {
            return Ok(());
        }
        let (trace_len, layer_len) = (stack.trace_len(steps, batch), network.layer_len());
        let is_kept = call.outputs[visible].size() > 0;
        let (trace_count, input_count) =
            if is_kept { (stack.passes(), stack.layers - 1) } else { (1, 2.min(stack.layers - 1)) };
        let scratch = call.scratch(dtype, if is_kept { 0 } else { trace_len + input_count * layer_len })?;
        let recurrent = call.scratch(dtype, batch * stack.gates())?;
        let traces = Place::of(if is_kept { call.outputs[visible].view() } else { scratch.view() });
        let between = |layer: usize| traces.at(trace_count * trace_len + layer % input_count * layer_len);
        for layer in 0..stack.layers {
            let is_last = layer + 1 == stack.layers;
            let input = if layer == 0 { network.data } else { between(layer - 1).address };
            let output = if is_last { Place::of(call.outputs[0].view()) } else { between(layer) };
            for pass in network.passes(layer) {
                let trace = network.trace(traces.at(pass.index % trace_count * trace_len));
                let (first, last) = pass.ends(steps);
                let states = [(trace.states, batch * stack.width()), (trace.memory, batch * stack.hidden)];
                for (&(slots, len), &initial) in states.iter().zip(&call.inputs[2..self.variables()]) {
                    network.copy(Place::of(initial).slot(pass.index, len), slots.slot(first, len), len)?;
                }
                network.run_pass(&pass, input, &trace, recurrent.view().address(), output)?;
                for (&(slots, len), result) in states.iter().zip(&call.outputs[1..visible]) {
                    network.copy(
                        slots.slot(last, len),
                        Place::of(result.view()).slot(pass.index, len),
                        len,
                    )?;
                }
            }
            if !is_last {
                network.drop_out(layer + 1, output.address)?;
            }
        }
        Ok(())
    }

    pub(super) fn launch_backward(&self, call: &mut Call) -> Result<()> {
        let saved = self.variables() + usize::from(self.has_lengths);
        let network = self.network(call, call.inputs[saved + 1].address())?;
        let (Network { stack, steps, batch, dtype, .. }, activations) = (&network, call.inputs[saved]);
        let (steps, batch, dtype) = (*steps, *batch, *dtype);
        stack.require_activations(activations.size(), steps, batch)?;
        if batch == 0 {
            return call.outputs[1].fill(0);
        }
        // The gradients of the states start as those of the final ones, and are carried back in place.
        for (state, gradient) in call.outputs[2..].iter_mut().enumerate() {
            match call.inputs.get(saved + 3 + state) {
                Some(&head) => gradient.copy_from(head)?,
                None => gradient.fill(0)?,
            }
        }
        let (trace_len, layer_len) = (stack.trace_len(steps, batch), network.layer_len());
        let scratch = |is_needed: bool, len: usize| call.scratch(dtype, if is_needed { len } else { 0 });
        let (is_gru, projects) = (stack.cell == Cell::Gru, stack.projection.is_some());
        let buffers = [
            scratch(true, steps * batch * stack.gates())?,
            scratch(is_gru, steps * batch * stack.gates())?,
            scratch(projects, steps * batch * stack.width())?,
            scratch(projects, batch * stack.hidden)?,
            scratch(stack.layers > 1, layer_len)?,
            scratch(stack.layers > 2, layer_len)?,
        ];
        let [input, recurrent, projected, unprojected, mut below, mut above] =
            buffers.each_ref().map(|buffer| Place::of(buffer.view()));
        let recurrent = if is_gru { recurrent } else { input };
        let terms = Terms { input, recurrent, projected, unprojected: unprojected.address };
        let (traces, gradient) =
            (Place::of(activations), |output: usize| Place::of(call.outputs[output].view()));
        for layer in (0..stack.layers).rev() {
            let head = if layer + 1 == stack.layers { Place::of(call.inputs[saved + 2]) } else { above };
            let (input, input_gradient) = match layer {
                0 => (network.data, gradient(0).address),
                _ => (traces.at(stack.passes() * trace_len).slot(layer - 1, layer_len), below.address),
            };
            for pass in network.passes(layer) {
                let trace = network.trace(traces.at(pass.index * trace_len));
                let state = gradient(2).slot(pass.index, batch * stack.width());
                let cell =
                    if stack.cell.is_lstm() { gradient(3).slot(pass.index, batch * stack.hidden) } else { 0 };
                network.through_steps(&pass, &trace, head, [state, cell], &terms)?;
                network.parameter_gradients(&pass, input, &trace, &terms, gradient(1))?;
                if layer > 0 || call.outputs[0].size() > 0 {
                    let (gates, features) = (stack.gates(), pass.features);
                    let operands = [
                        rows(terms.input.address, gates),
                        network.weights(pass.input_weights.start, features),
                    ];
                    network.multiply(
                        [steps * batch, features, gates],
                        operands,
                        input_gradient,
                        pass.direction > 0,
                    )?;
                }
            }
            if layer > 0 {
                network.drop_out(layer, input_gradient)?;
            }
            std::mem::swap(&mut below, &mut above);
        }
        Ok(())
    }
}

impl Network {
    fn layer_len(&self) -> usize {
        self.steps * self.batch * self.stack.directions * self.stack.width()
    }

    fn passes(&self, layer: usize) -> impl Iterator<Item = LayerDirection> {
        (0..self.stack.directions).map(move |direction| self.stack.pass(self.features, layer, direction))
    }

    fn trace(&self, start: Place) -> Trace<Place> {
        Trace::split(start, self.stack.trace_parts(self.steps, self.batch), |all, len| (all, all.at(len)))
    }

    fn weights(&self, start: usize, width: usize) -> Matrix {
        rows(self.parameters.at(start).address, width)
    }

    fn cell(&self) -> DeviceCell {
        let most = if self.dtype == DType::Float32 { f32::MAX.into() } else { f64::MAX };
        let (kind, clip, clips_nan) = match self.stack.cell {
            Cell::Lstm { clip, clip_nan } => (0, clip, clip_nan),
            Cell::Gru => (1, None, false),
            Cell::Relu => (2, None, false),
            Cell::Tanh => (3, None, false),
        };
        DeviceCell { kind, bounds: clip.unwrap_or((-most, most)).into(), clips_nan: clips_nan.into() }
    }

    fn step(&self, number: usize) -> Step {
        Step {
            lengths: self.lengths.as_ref().map_or(0, |lengths| lengths.view().address()),
            number,
            batch: self.batch,
            hidden: Divisor::new(self.stack.hidden),
            width: Divisor::new(self.stack.width()),
            output_stride: self.stack.directions * self.stack.width(),
        }
    }

    /// Where a pass's output for a step starts in its layer's.
    fn output_of(&self, layer: Place, pass: &LayerDirection, step: usize) -> usize {
        layer.slot(step * self.batch * self.stack.directions + pass.direction, self.stack.width())
    }

    fn launch(&self, name: &'static str, count: usize, fields: &[&dyn Argument]) -> Result<()> {
        Kernel::new("recurrent", name).of(self.dtype).launch_struct(
            self.device.id,
            Grid::elements(count),
            fields,
        )
    }

    fn copy(&self, source: usize, target: usize, len: usize) -> Result<()> {
        cuda::copy(self.device.id, target, self.device.id, source, len * self.dtype.size())
    }

    fn multiply(&self, [m, n, k]: [usize; 3], [a, b]: [Matrix; 2], result: usize, adds: bool) -> Result<()> {
        let (beta, c) = (adds.into(), rows(result, n));
        launch_gemm(self.device, Gemm { dtype: self.dtype, batches: 1, m, n, k, alpha: 1.0, a, b, beta, c })
    }

    fn drop_out(&self, layer: usize, values: usize) -> Result<()> {
        let Some((probability, stream)) = self.dropout else { return Ok(()) };
        let count = self.layer_len();
        let Mask { first_word, least_kept, scale } = Mask::new(probability, layer, count);
        self.launch(
            "drop_out",
            count.div_ceil(4),
            &[&values, &count, &stream, &first_word, &least_kept, &scale],
        )
    }

    fn run_pass(
        &self,
        pass: &LayerDirection,
        input: usize,
        trace: &Trace<Place>,
        recurrent: usize,
        output: Place,
    ) -> Result<()> {
        let &Self { stack, steps, batch, .. } = self;
        let (gates, hidden, width, features) = (stack.gates(), stack.hidden, stack.width(), pass.features);
        let operands = [rows(input, features), self.weights(pass.input_weights.start, features).transpose()];
        self.multiply([steps * batch, gates, features], operands, trace.gates.address, false)?;

        let weights = self.weights(pass.recurrent_weights.start, width).transpose();
        let biases =
            [&pass.input_bias, &pass.recurrent_bias].map(|bias| self.parameters.at(bias.start).address);
        for number in pass.order(steps) {
            let (slots, step) = (<[usize; 2]>::from(pass.slots(number)), self.step(number));
            let [old_state, state] = slots.map(|slot| trace.states.slot(slot, batch * width));
            let memory = slots.map(|slot| trace.memory.slot(slot, batch * hidden));
            let unprojected = stack.projection.map_or(0, |_| trace.unprojected.slot(number, batch * hidden));
            let own = trace.gates.slot(number, batch * gates);
            let emitted = [old_state, state, self.output_of(output, pass, number)];
            self.multiply([batch, gates, width], [rows(old_state, width), weights], recurrent, false)?;
            self.launch(
                "forward",
                batch * hidden,
                &[&own, &recurrent, &biases, &memory, &unprojected, &self.cell(), &emitted, &step],
            )?;
            if stack.projection.is_some() {
                let projection = self.weights(pass.projection.start, hidden).transpose();
                self.multiply([batch, width, hidden], [rows(unprojected, hidden), projection], state, false)?;
                self.launch("emit", batch * width, &[&emitted, &step])?;
            }
        }
        Ok(())
    }

    /// Carries the gradients of the state and the cell from the pass's last step to its first, and fills `terms`.
    fn through_steps(
        &self,
        pass: &LayerDirection,
        trace: &Trace<Place>,
        heads: Place,
        [state, carried]: [usize; 2],
        terms: &Terms,
    ) -> Result<()> {
        let &Self { stack, steps, batch, .. } = self;
        let (gates, hidden, width) = (stack.gates(), stack.hidden, stack.width());
        let previous = if stack.cell.is_lstm() { trace.memory } else { trace.states };
        let weights = self.weights(pass.recurrent_weights.start, width);
        for number in pass.order(steps).rev() {
            let ((before, after), step) = (pass.slots(number), self.step(number));
            let (mut head, mut output) = (self.output_of(heads, pass, number), state);
            if stack.projection.is_some() {
                let projected = terms.projected.slot(number, batch * width);
                self.launch("collect", batch * width, &[&head, &state, &projected, &step])?;
                let operands = [rows(projected, width), self.weights(pass.projection.start, hidden)];
                (head, output) = (0, terms.unprojected);
                self.multiply([batch, hidden, width], operands, output, false)?;
            }
            let read = [
                trace.gates.slot(number, batch * gates),
                previous.slot(before, batch * hidden),
                trace.memory.slot(after, batch * hidden),
            ];
            let own = [terms.input, terms.recurrent].map(|terms| terms.slot(number, batch * gates));
            self.launch(
                "backward",
                batch * hidden,
                &[&head, &read, &output, &carried, &own, &self.cell(), &step],
            )?;
            self.multiply([batch, width, gates], [rows(own[1], gates), weights], state, true)?;
        }
        Ok(())
    }

    fn parameter_gradients(
        &self,
        pass: &LayerDirection,
        input: usize,
        trace: &Trace<Place>,
        terms: &Terms,
        gradients: Place,
    ) -> Result<()> {
        let (gates, width, count) = (self.stack.gates(), self.stack.width(), self.steps * self.batch);
        let previous = trace.states.slot(pass.slots(0).0, self.batch * width);
        let products = [
            (&pass.input_weights, terms.input, gates, input, pass.features),
            (&pass.recurrent_weights, terms.recurrent, gates, previous, width),
            (&pass.projection, terms.projected, width, trace.unprojected.address, self.stack.hidden),
        ];
        for (place, terms, results, operand, features) in
            products.into_iter().filter(|product| !product.0.is_empty())
        {
            let operands = [rows(terms.address, results).transpose(), rows(operand, features)];
            self.multiply([results, features, count], operands, gradients.at(place.start).address, false)?;
        }
        for (bias, terms) in [(&pass.input_bias, terms.input), (&pass.recurrent_bias, terms.recurrent)] {
            Lines::new(1, count, gates).sum(
                self.device.id,
                self.dtype,
                terms.address,
                gradients.at(bias.start).address,
            )?;
        }
        Ok(())
    }
}
