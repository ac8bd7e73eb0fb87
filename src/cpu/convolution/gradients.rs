//! The gradients of a convolution's input and weight.

use super::patches::Patches;
use super::phases::Phases;
use super::staged::{Padded, can_pad};
use super::winograd::{Target, Winograd};
use super::{Convolution, SMALL_MAP, swap_leading_axes};
use crate::cpu::channels_last::Weights;
use crate::cpu::disjoint::Disjoint;
use crate::cpu::gemm::product::{Panel, Product};
use crate::cpu::gemm::{Matrix, Output};
use crate::cpu::per_channel::Spread;
use crate::cpu::strided::{Block, transpose, transpose_each};
use crate::cpu::tasks::{self, pieces, share};
use crate::cpu::threads;
use crate::cpu::vector::Real;
use crate::cpu::window::Window;
use crate::error::Result;
use crate::memory::Scratch;

impl Convolution {
    /// Overwrites `input_gradient`. This is also the forward pass of a transposed convolution.
    pub fn data_gradient<T: Real>(
        &self,
        output_gradient: &[T],
        weight: &[T],
        input_gradient: &mut [T],
    ) -> Result<()> {
        /// The elements of the patch matrix that exist at a time, unless its columns are very long.
        const PIECE: usize = 1 << 20;
        if input_gradient.is_empty() || output_gradient.is_empty() {
            input_gradient.fill(T::ZERO);
            return Ok(());
        }
        let (weights, planes) = (Weights::plain(weight), Target::Planes(&|_, _, _| {}));
        let winograd = Winograd::data_gradient::<T>(self);
        if let Some(outcome) =
            winograd.and_then(|plan| plan.run(output_gradient, weights, input_gradient, planes))
        {
            return outcome;
        }
        if let Some(phases) = Phases::new(self) {
            return phases.run(output_gradient, weight, input_gradient);
        }
        if let Some(planes) = self.depthwise() {
            return planes.spread(Spread::Weighted(weight), output_gradient, input_gradient);
        }
        let (positions, depth) = (self.window.outputs(), self.output_channels / self.groups);
        let gradients = Patches { window: Window::pointwise(positions), channels: self.output_channels };
        let left = &|item| self.filters(weight, item % self.groups).transposed();
        let read_from = |first: usize| {
            move |item: usize, panel: Panel<T>| {
                let (images, own) = (&output_gradient[item * depth * positions..], panel.columns);
                gradients.read(
                    images,
                    panel.rows,
                    first + own.start..first + own.end,
                    panel.data,
                    panel.stride,
                );
            }
        };
        let (batch, right) = (self.batch * self.groups, &read_from(0));
        let product = Product { batch, rows: self.filter_len(), columns: positions, depth, left, right };
        if self.window.is_pointwise() && (self.batch == 1 || positions >= SMALL_MAP) {
            return product.compute(Output::overwrite(input_gradient));
        }

        let (taps, total) = (self.window.taps(), self.batch * positions);
        let rows = self.input_channels.saturating_mul(taps);
        let step = (PIECE / rows).max(1).next_multiple_of(128).min(total);
        let mut piece = Scratch::new(rows.saturating_mul(step))?;
        let product = Product { batch: self.groups, columns: step, ..product };
        let mut worker_scratch = product.worker_scratch()?;
        let mut last_worker_scratch = match total % step {
            0 => None,
            columns => Some(Product { columns, ..product }.worker_scratch()?),
        };
        threads::for_each_chunk(input_gradient, 1 << 16, |_, chunk| chunk.fill(T::ZERO));
        let images = Disjoint::new(input_gradient);
        for own in pieces(0..total, step) {
            let (columns, right) = (own.len(), &read_from(own.start));
            let worker_scratch =
                last_worker_scratch.as_mut().filter(|_| columns < step).unwrap_or(&mut worker_scratch);
            let piece = &mut piece[..rows * columns];
            let left = &|item| self.filters(weight, item).transposed();
            Product { batch: self.groups, rows: self.filter_len(), columns, depth, left, right }
                .compute_with(worker_scratch, Output::overwrite(piece));
            let blocks = (self.input_channels / 16).max(threads::count()).min(self.input_channels);
            tasks::for_each(blocks, piece.len(), &|block| {
                let channels = share(self.input_channels, blocks, block);
                let source = &piece[channels.start * taps * columns..];
                // SAFETY: each task has channels of its own.
                unsafe { self.patches().add_back(source, channels, own.clone(), &images) };
            });
        }
        Ok(())
    }

    /// Overwrites `weight_gradient`.
    pub fn weight_gradient<T: Real>(
        &self,
        input: &[T],
        output_gradient: &[T],
        weight_gradient: &mut [T],
    ) -> Result<()> {
        if input.is_empty() || output_gradient.is_empty() {
            weight_gradient.fill(T::ZERO);
            return Ok(());
        }
        if let Some(planes) = self.depthwise() {
            let correlate = |images: &mut [T]| planes.correlate(input, output_gradient, images);
            return sum_of_parts(self.batch, weight_gradient, &correlate);
        }
        if let Some(winograd) = Winograd::for_weight_gradient::<T>(self)
            && winograd.weight_gradient(input, output_gradient, weight_gradient)?
        {
            return Ok(());
        }
        if let Some(direct) = self.direct() {
            let correlate = |parts: &mut [T]| direct.weight_gradient(input, output_gradient, parts);
            return sum_of_parts(direct.parts(), weight_gradient, &correlate);
        }
        let (positions, filters) = (self.window.outputs(), self.output_channels / self.groups);
        let channels = self.input_channels / self.groups;
        let mut by_channel = Scratch::new(if self.batch > 1 { output_gradient.len() } else { 0 })?;
        swap_leading_axes(output_gradient, self.batch, positions, &mut by_channel, &|_, _| {});
        let gradients = if self.batch > 1 { &by_channel } else { output_gradient };
        // A small weight makes too few tasks, so its long sums are cut into parts.
        let total = self.batch * positions;
        let parts = ((1 << 19) / weight_gradient.len()).min(total / 1024).clamp(1, 64);
        let left = &|item: usize| {
            let own = share(total, parts, item / self.groups);
            Matrix::strided(
                &gradients[item % self.groups * filters * total + own.start..],
                filters,
                own.len(),
                total,
            )
        };
        let is_staged = self.suits_staging() && can_pad(self);
        let padded = is_staged.then(|| Padded::new(self, input)).transpose()?;
        let right = &|item: usize, panel: Panel<T>| {
            let first = share(total, parts, item / self.groups).start;
            let channel = item % self.groups * channels;
            if let Some(padded) = &padded {
                return padded.read(channel, first, panel);
            }
            let images = &input[channel * self.window.inputs()..];
            let (rows, columns) = (panel.columns.len(), panel.rows.len());
            let own = first + panel.rows.start..first + panel.rows.end;
            self.patches().read(images, panel.columns, own, panel.spare, columns);
            transpose(
                panel.spare,
                panel.data,
                Block { rows, columns, source_stride: columns, target_stride: panel.stride },
            );
        };
        let (batch, depth) = (parts * self.groups, total.div_ceil(parts));
        let product = Product { batch, rows: filters, columns: self.filter_len(), depth, left, right };
        let compute = &|target: &mut [T]| product.compute(Output::overwrite(target));
        if !is_staged || channels == 1 {
            return sum_of_parts(parts, weight_gradient, compute);
        }
        let mut by_tap = Scratch::new(weight_gradient.len())?;
        sum_of_parts(parts, &mut by_tap, compute)?;
        transpose_each(&by_tap, weight_gradient, self.window.taps(), channels);
        Ok(())
    }
}

/// Has `compute` write `parts` arrays shaped like `total`, and adds them up in order.
fn sum_of_parts<T: Real>(
    parts: usize,
    total: &mut [T],
    compute: &dyn Fn(&mut [T]) -> Result<()>,
) -> Result<()> {
    if parts == 1 {
        return compute(total);
    }
    let mut all = Scratch::new(total.len().saturating_mul(parts))?;
    compute(&mut all)?;
    let (len, each) = (total.len(), ((1 << 16) / parts).max(256));
    threads::for_each_chunk(total, each, |task, sums| {
        sums.fill(T::ZERO);
        for part in all.chunks(len) {
            sums.iter_mut().zip(&part[task * each..]).for_each(|(sum, &term)| *sum += term);
        }
    });
    Ok(())
}
