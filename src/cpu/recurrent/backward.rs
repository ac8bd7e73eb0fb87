//! The backward pass.

use super::cells::{Backward, Cell, for_each_sequence};
use super::{LayerDirection, Network, Operands, Results, Trace, slot};
use crate::cpu::gemm::{self, Matrix, Output};
use crate::cpu::simd::vectorize;
use crate::cpu::vector::Real;
use crate::error::Result;
use crate::memory::Scratch;

/// The gradients that the steps of a pass leave for its large products, with a row for each step and sequence.
struct Terms<T: Real> {
    input: Scratch<T>,
    /// Empty where they equal `input`.
    recurrent: Scratch<T>,
    /// Those of a projection's results.
    projected: Scratch<T>,
}

impl<T: Real> Terms<T> {
    fn recurrent(&self) -> &[T] {
        if self.recurrent.is_empty() { &self.input } else { &self.recurrent }
    }
}

impl<T: Real> Network<'_, T> {
    /// Overwrites `gradients`. That of the data is left out if it is empty.
    pub fn backward(
        &self,
        operands: Operands<&[T]>,
        activations: &[T],
        heads: Results<&[T]>,
        gradients: Operands<&mut [T]>,
    ) -> Result<()> {
        let (stack, batch, layer_len) = (&self.stack, self.batch(), self.layer_len());
        stack.require_activations(activations.len(), self.steps, batch)?;
        if batch == 0 {
            gradients.parameters.fill(T::ZERO);
            return Ok(());
        }
        // The gradients of the states start as those of the final ones, and are carried back in place.
        for (gradient, head) in [(&mut *gradients.state, heads.state), (&mut *gradients.cell, heads.cell)] {
            if head.is_empty() { gradient.fill(T::ZERO) } else { gradient.copy_from_slice(head) }
        }
        let (rows, trace_len) = (self.steps * batch, stack.trace_len(self.steps, batch));
        let (traces, inputs) = activations.split_at(stack.passes() * trace_len);
        let mut terms = Terms {
            input: Scratch::new(rows * stack.gates())?,
            recurrent: Scratch::new(if stack.cell == Cell::Gru { rows * stack.gates() } else { 0 })?,
            projected: Scratch::new(rows * stack.projection.unwrap_or(0))?,
        };
        let between_layers = |needed: bool| Scratch::<T>::new(if needed { layer_len } else { 0 });
        let (mut below, mut above) = (between_layers(stack.layers > 1)?, between_layers(stack.layers > 2)?);
        for layer in (0..stack.layers).rev() {
            let head = if layer + 1 == stack.layers { heads.output } else { &above };
            let (input, input_gradient) = match layer {
                0 => (operands.data, &mut *gradients.data),
                _ => (&inputs[slot(layer - 1, layer_len)], &mut *below),
            };
            for pass in (0..stack.directions).map(|direction| self.pass(layer, direction)) {
                let trace = Trace::split(
                    &traces[pass.index * trace_len..],
                    stack.trace_parts(self.steps, batch),
                    <[T]>::split_at,
                );
                let state = &mut gradients.state[slot(pass.index, batch * stack.width())];
                let cell = gradients.cell.get_mut(slot(pass.index, batch * stack.hidden)).unwrap_or_default();
                self.through_steps(&pass, operands.parameters, &trace, head, [state, cell], &mut terms)?;
                self.parameter_gradients(&pass, input, &trace, &terms, gradients.parameters)?;
                if !input_gradient.is_empty() {
                    let weights =
                        Matrix::new(&operands.parameters[pass.input_weights], stack.gates(), pass.features);
                    let output =
                        Output { data: input_gradient, accumulate: pass.direction > 0, finish: None };
                    gemm::multiply(Matrix::new(&terms.input, rows, stack.gates()), weights, output)?;
                }
            }
            if let Some(dropout) = self.dropout.filter(|_| layer > 0) {
                dropout(layer, input_gradient);
            }
            std::mem::swap(&mut below, &mut above);
        }
        Ok(())
    }

    /// Carries the gradients of the state and the cell from the pass's last step to its first, and fills `terms`.
    fn through_steps(
        &self,
        pass: &LayerDirection,
        parameters: &[T],
        trace: &Trace<&[T]>,
        head: &[T],
        [state, carried]: [&mut [T]; 2],
        terms: &mut Terms<T>,
    ) -> Result<()> {
        let (stack, batch, lengths) = (&self.stack, self.batch(), self.lengths);
        let (cell, gates, hidden, width) = (stack.cell, stack.gates(), stack.hidden, stack.width());
        let weights =
            self.for_each_step(Matrix::new(&parameters[pass.recurrent_weights.clone()], gates, width), None)?;
        let projection =
            stack.projection.map(|_| Matrix::new(&parameters[pass.projection.clone()], width, hidden));
        let projection = projection.map(|matrix| self.for_each_step(matrix, None)).transpose()?;
        let mut unprojected = Scratch::new(if projection.is_some() { batch * hidden } else { 0 })?;
        let previous = if cell.is_lstm() { trace.memory } else { trace.states };
        let (steps, head_width) = (self.steps, stack.directions * width);
        let arrays = [
            (state, 1),
            (carried, 1),
            (&mut unprojected, 1),
            (&mut terms.input, steps),
            (&mut terms.recurrent, steps),
            (&mut terms.projected, steps),
        ];
        self.in_teams(arrays, &|own, parts| {
            let [mut state, mut carried, mut unprojected, mut inputs, mut recurrents, mut projected] = parts;
            let (state, count, lengths) = (&mut *state[0], own.len(), &lengths[own.clone()]);
            let row =
                |index: usize, sequence: usize, width| slot(index * batch + own.start + sequence, width);
            for step in pass.order(steps).rev() {
                let running = || (0..count).filter(|&sequence| step < lengths[sequence]);
                let head = &head[row(step, 0, head_width).start..];
                for sequence in running() {
                    add(&mut state[slot(sequence, width)], &head[self.output_of(pass, sequence)]);
                }
                let output = if let Some(projection) = &projection {
                    projected[step].fill(T::ZERO);
                    for own in running().map(|sequence| slot(sequence, width)) {
                        projected[step][own.clone()].swap_with_slice(&mut state[own]);
                    }
                    projection.multiply(
                        Matrix::new(projected[step], count, width),
                        Output::overwrite(unprojected[0]),
                    )?;
                    &mut *unprojected[0]
                } else {
                    &mut *state
                };
                let (before, after) = pass.slots(step);
                let arrays = [output, carried[0], inputs[step], recurrents[step]];
                for_each_sequence(count, hidden, arrays, &|sequence, rows| {
                    let [output, carried, input_terms, recurrent_terms] = rows;
                    if step >= lengths[sequence] {
                        input_terms.fill(T::ZERO);
                        return recurrent_terms.fill(T::ZERO);
                    }
                    cell.backward(Backward {
                        gates: &trace.gates[row(step, sequence, gates)],
                        before: &previous[row(before, sequence, hidden)],
                        memory: &trace.memory[row(after, sequence, cell.memory(hidden))],
                        output,
                        cell: carried,
                        input_terms,
                        recurrent_terms,
                    });
                });
                let terms = if recurrents[step].is_empty() { &inputs[step] } else { &recurrents[step] };
                weights.multiply(Matrix::new(terms, count, gates), Output::accumulate(state))?;
            }
            Ok(())
        })
    }

    fn parameter_gradients(
        &self,
        pass: &LayerDirection,
        input: &[T],
        trace: &Trace<&[T]>,
        terms: &Terms<T>,
        gradients: &mut [T],
    ) -> Result<()> {
        let (stack, rows) = (&self.stack, self.steps * self.batch());
        let (gates, width) = (stack.gates(), stack.width());
        let previous = &trace.states[pass.slots(0).0 * self.batch() * width..];
        let products = [
            (&pass.input_weights, &*terms.input, gates, input, pass.features),
            (&pass.recurrent_weights, terms.recurrent(), gates, previous, width),
            (&pass.projection, &*terms.projected, width, trace.unprojected, stack.hidden),
        ];
        for (place, terms, results, operand, features) in
            products.into_iter().filter(|product| !product.0.is_empty())
        {
            let (terms, operand) = (Matrix::new(terms, rows, results), Matrix::new(operand, rows, features));
            gemm::multiply(terms.transposed(), operand, Output::overwrite(&mut gradients[place.clone()]))?;
        }
        sum_rows(&terms.input, &mut gradients[pass.input_bias.clone()]);
        if terms.recurrent.is_empty() {
            gradients.copy_within(pass.input_bias.clone(), pass.recurrent_bias.start);
        } else {
            sum_rows(&terms.recurrent, &mut gradients[pass.recurrent_bias.clone()]);
        }
        Ok(())
    }
}

fn add<T: Real>(sums: &mut [T], terms: &[T]) {
    vectorize(
        #[inline(always)]
        || sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum += term),
    );
}

fn sum_rows<T: Real>(rows: &[T], sums: &mut [T]) {
    sums.fill(T::ZERO);
    rows.chunks(sums.len()).for_each(|row| add(sums, row));
}
