//! The forward pass.

use super::cells::{Forward, for_each_sequence};
use super::{LayerDirection, Network, Operands, Part, Results, Trace, slot};
use crate::cpu::gemm::{self, Matrix, Output, add_to_each_row};
use crate::cpu::vector::Real;
use crate::error::Result;
use crate::memory::Scratch;

impl<T: Real> Network<'_, T> {
    /// `activations` gets what [`Self::backward`] needs. If it is empty, all layers share less scratch instead.
    pub fn forward(
        &self,
        operands: Operands<&[T], &[Part<T>]>,
        results: Results<&mut [T]>,
        activations: &mut [T],
    ) -> Result<()> {
        let (stack, batch, layer_len) = (&self.stack, self.batch(), self.layer_len());
        if batch == 0 {
            return Ok(());
        }
        let (trace_len, is_kept) = (stack.trace_len(self.steps, batch), !activations.is_empty());
        let (trace_count, input_count) =
            if is_kept { (stack.passes(), stack.layers - 1) } else { (1, 2.min(stack.layers - 1)) };
        let mut scratch = Scratch::new(if is_kept { 0 } else { trace_len + input_count * layer_len })?;
        let (traces, inputs) =
            (if is_kept { activations } else { &mut scratch }).split_at_mut(trace_count * trace_len);
        let (state_len, cell_len) = (batch * stack.width(), batch * stack.hidden);
        for layer in 0..stack.layers {
            let (input, output) = match (layer.checked_sub(1), layer + 1 == stack.layers) {
                (None, true) => (operands.data, &mut *results.output),
                (None, false) => (operands.data, &mut inputs[..layer_len]),
                (Some(below), true) => (&inputs[slot(below % input_count, layer_len)], &mut *results.output),
                (Some(below), false) => {
                    read_and_write(inputs, below % input_count, layer % input_count, layer_len)
                }
            };
            for pass in (0..stack.directions).map(|direction| self.pass(layer, direction)) {
                let trace = &mut traces[pass.index % trace_count * trace_len..];
                let mut trace =
                    Trace::split(trace, stack.trace_parts(self.steps, batch), <[T]>::split_at_mut);
                let (first, last) = pass.ends(self.steps);
                trace.states[slot(first, state_len)]
                    .copy_from_slice(&operands.state[slot(pass.index, state_len)]);
                if stack.cell.is_lstm() {
                    trace.memory[slot(first, cell_len)]
                        .copy_from_slice(&operands.cell[slot(pass.index, cell_len)]);
                }
                self.run_pass(&pass, input, operands.parameters, &mut trace, output)?;
                if let Some(state) = results.state.get_mut(slot(pass.index, state_len)) {
                    state.copy_from_slice(&trace.states[slot(last, state_len)]);
                }
                if let Some(cell) = results.cell.get_mut(slot(pass.index, cell_len)) {
                    cell.copy_from_slice(&trace.memory[slot(last, cell_len)]);
                }
            }
            if let Some(dropout) = self.dropout.filter(|_| layer + 1 < stack.layers) {
                dropout(layer + 1, output);
            }
        }
        Ok(())
    }

    fn run_pass<'a>(
        &self,
        pass: &LayerDirection,
        input: &[T],
        parameters: &[Part<'a, T>],
        trace: &mut Trace<&mut [T]>,
        output: &mut [T],
    ) -> Result<()> {
        let (stack, batch) = (&self.stack, self.batch());
        let (cell, gates, hidden, width) = (stack.cell, stack.gates(), stack.hidden, stack.width());
        let memory_width = cell.memory(hidden);
        let for_each_step = |part: Part<'a, T>, rows, columns| {
            self.for_each_step(Matrix::new(part.values, rows, columns).transposed(), part.cache_key)
        };
        let (weights, add_bias) = (
            Part::find(parameters, &pass.input_weights),
            add_to_each_row(Part::find(parameters, &pass.input_bias).values),
        );
        let (input, terms) = (
            Matrix::new(input, self.steps * batch, pass.features),
            Output::overwrite(trace.gates).finish(Some(&add_bias)),
        );
        match weights.cache_key {
            Some(_) => for_each_step(weights, gates, pass.features)?.multiply(input, terms)?,
            None => {
                gemm::multiply(input, Matrix::new(weights.values, gates, pass.features).transposed(), terms)?
            }
        }

        let weights = for_each_step(Part::find(parameters, &pass.recurrent_weights), gates, width)?;
        let add_bias = add_to_each_row(Part::find(parameters, &pass.recurrent_bias).values);
        let projection = stack
            .projection
            .map(|_| for_each_step(Part::find(parameters, &pass.projection), width, hidden))
            .transpose()?;
        let (steps, mut recurrent) = (self.steps, Scratch::new(batch * gates)?);
        let arrays = [
            (&mut *trace.gates, steps),
            (trace.states, steps + 1),
            (trace.memory, steps + 1),
            (trace.unprojected, steps),
            (output, steps),
            (&mut recurrent, 1),
        ];
        self.in_teams(arrays, &|own, parts| {
            let [mut all_gates, mut states, mut memories, mut unprojected, mut output, mut recurrent] = parts;
            let (batch, recurrent) = (own.len(), &mut *recurrent[0]);
            for step in pass.order(steps) {
                let slots = <[usize; 2]>::from(pass.slots(step));
                let [old_state, state] = states.get_disjoint_mut(slots).expect("a step has two slots");
                let [old_memory, memory] = memories.get_disjoint_mut(slots).expect("a step has two slots");
                weights.multiply(
                    Matrix::new(old_state, batch, width),
                    Output::overwrite(recurrent).finish(Some(&add_bias)),
                )?;
                let results = if projection.is_some() { &mut *unprojected[step] } else { &mut **state };
                let carried = if cell.is_lstm() { &**old_memory } else { &**old_state };
                for_each_sequence(batch, hidden, [all_gates[step], memory, results], &|sequence, rows| {
                    let [own_gates, memory, output] = rows;
                    let (recurrent, before) =
                        (&recurrent[slot(sequence, gates)], &carried[slot(sequence, hidden)]);
                    cell.forward(Forward { gates: own_gates, recurrent, before, memory, output });
                });
                if let Some(projection) = &projection {
                    projection
                        .multiply(Matrix::new(unprojected[step], batch, hidden), Output::overwrite(state))?;
                }
                for (sequence, &length) in self.lengths[own.clone()].iter().enumerate() {
                    let (output, row) =
                        (&mut output[step][self.output_of(pass, sequence)], slot(sequence, width));
                    if step < length {
                        output.copy_from_slice(&state[row]);
                    } else {
                        output.fill(T::ZERO);
                        state[row.clone()].copy_from_slice(&old_state[row]);
                        let row = slot(sequence, memory_width);
                        memory[row.clone()].copy_from_slice(&old_memory[row]);
                    }
                }
            }
            Ok(())
        })
    }
}

/// Two different slots of one array.
fn read_and_write<T>(all: &mut [T], read: usize, write: usize, len: usize) -> (&[T], &mut [T]) {
    let (low, high) = all.split_at_mut(read.max(write) * len);
    if read < write {
        (&low[slot(read, len)], &mut high[..len])
    } else {
        (&high[..len], &mut low[slot(write, len)])
    }
}
