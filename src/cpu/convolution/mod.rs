//! Convolution and its two gradients. Unless a function says otherwise, the channels come before the spatial axes.
//!
//! The general method is a matrix product with the input's [`patches`]. Depthwise filters and 3x3 filters have faster
//! ones. Which method runs, and the order of its sums, depend on the shape alone. A function that fails
//! has not touched its output.

mod patches;
#[cfg(test)]
mod tests;
mod winograd;

use bytemuck::{cast_slice, cast_slice_mut};

use self::patches::Patches;
use self::winograd::{Target, Winograd};
use super::disjoint::Disjoint;
use super::epilogue::Epilogue;
use super::gemm::product::{Panel, Product};
use super::gemm::{Matrix, Output};
use super::pixels::{Kind, Pixels, Weights};
use super::planes::{Planes, Reduction, Spread};
use super::strided::{Block, transpose, transpose_each};
use super::tasks::{self, share};
use super::threads;
use super::vector::Real;
use super::window::Window;
use crate::dtype::DType;
use crate::error::Result;
use crate::memory::Scratch;

/// Maps with fewer positions than this share one product for the whole batch, to fill its vectors.
const SMALL_MAP: usize = 128;

/// The weight is `(output_channels, input_channels / groups, taps)`, and `groups` divides both channel counts.
#[derive(Clone, Copy, Debug)]
pub struct Convolution {
    pub batch: usize,
    pub groups: usize,
    pub input_channels: usize,
    pub output_channels: usize,
    pub window: Window,
}

impl Convolution {
    /// Overwrites `output`.
    pub fn forward<T: Real>(
        &self,
        input: &[T],
        weight: &[T],
        output: &mut [T],
        epilogue: &Epilogue<T>,
    ) -> Result<()> {
        let (channels, positions) = (self.output_channels, self.window.outputs());
        let finish = &|plane: usize, first: usize, values: &mut [T]| {
            epilogue.apply(plane % channels, plane * positions + first, values);
        };
        if output.is_empty() {
            return Ok(());
        }
        if input.is_empty() {
            output.fill(T::ZERO);
            epilogue.apply_to_planes(output, channels, positions);
            return Ok(());
        }
        if let Some(planes) = self.depthwise() {
            return planes.reduce(Reduction::Weighted(weight), input, output, finish);
        }
        if let Some(winograd) = Winograd::forward::<T>(self) {
            return winograd.run(input, Weights::plain(weight), output, Target::Planes(finish));
        }
        if self.prefers_channels_last::<T>() {
            let (mut pixels, mut results) = (Scratch::new(input.len())?, Scratch::new(output.len())?);
            transpose_each(cast_slice(input), &mut pixels, self.input_channels, self.window.inputs());
            self.forward_channels_last(
                &pixels,
                Weights::plain(cast_slice(weight)),
                &mut results,
                &Epilogue::default(),
            )?;
            transpose_each(&results, cast_slice_mut(output), positions, channels);
            epilogue.apply_to_planes(output, channels, positions);
            return Ok(());
        }
        let (filters, depth) = (channels / self.groups, self.filter_len());
        let left = &|item| self.filters(weight, item % self.groups);
        let right = &|item: usize, panel: Panel<T>| {
            let images = &input[item * (self.input_channels / self.groups) * self.window.inputs()..];
            self.patches().read(images, panel.rows, panel.columns, panel.data, panel.stride);
        };
        let product = Product {
            batch: self.batch * self.groups,
            rows: filters,
            columns: positions,
            depth,
            left,
            right,
        };
        if self.batch == 1 || positions >= SMALL_MAP {
            return product.compute(Output::overwrite(output).finish(Some(finish)));
        }
        let mut by_channel = Scratch::new(output.len())?;
        Product { batch: self.groups, columns: self.batch * positions, ..product }
            .compute(Output::overwrite(&mut by_channel))?;
        swap_leading_axes(&by_channel, channels, positions, output, &|plane, values| {
            finish(plane, 0, values)
        });
        Ok(())
    }

    /// Whether [`Convolution::forward_channels_last`] applies, and fills enough of its lanes to be the faster.
    pub fn suits_channels_last(&self) -> bool {
        self.batch * self.input_channels * self.window.inputs().min(self.window.outputs()) > 0
            && (self.depthwise().is_some() || self.output_channels / self.groups >= 4)
    }

    /// A small group has too few filters to pay for copying its patches. Moving the channels and back costs less.
    fn prefers_channels_last<T: Real>(&self) -> bool {
        T::DTYPE == DType::Float32
            && self.groups > 1
            && self.output_channels / self.groups <= 64
            && self.window.taps() > 1
            && self.suits_channels_last()
    }

    /// As [`Convolution::forward`], for an input, a residual and an output whose channels come last.
    pub fn forward_channels_last(
        &self,
        input: &[f32],
        weights: Weights<f32>,
        output: &mut [f32],
        epilogue: &Epilogue<f32>,
    ) -> Result<()> {
        match Winograd::forward::<f32>(self) {
            Some(winograd) => winograd.run(input, weights, output, Target::Pixels(epilogue)),
            None => self.pixels().run(input, weights, output, epilogue),
        }
    }

    pub fn forward_channels_last_scratch(&self) -> usize {
        Winograd::forward::<f32>(self)
            .map_or_else(|| self.pixels().scratch_bytes::<f32>(), |winograd| winograd.scratch_bytes::<f32>())
    }

    /// About how many bytes of scratch [`Convolution::forward`] takes in float32.
    pub fn forward_scratch(&self) -> usize {
        let (channels, positions) = (self.output_channels, self.window.outputs());
        if self.batch * positions * self.filter_len() == 0 || self.depthwise().is_some() {
            return 0;
        }
        if let Some(winograd) = Winograd::forward::<f32>(self) {
            return winograd.scratch_bytes::<f32>();
        }
        if self.prefers_channels_last::<f32>() {
            let moved = self.batch * (self.input_channels * self.window.inputs() + channels * positions);
            return moved * size_of::<f32>() + self.forward_channels_last_scratch();
        }
        let shared = if self.batch == 1 || positions >= SMALL_MAP { 1 } else { self.batch };
        let product = Product::<f32> {
            batch: self.batch / shared * self.groups,
            rows: channels / self.groups,
            columns: shared * positions,
            depth: self.filter_len(),
            left: &|_| Matrix::new(&[], 0, 0),
            right: &|_, _| {},
        };
        product.crew_bytes() + if shared > 1 { shared * channels * positions * size_of::<f32>() } else { 0 }
    }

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
        if let Some(planes) = self.depthwise() {
            return planes.spread(Spread::Weighted(weight), output_gradient, input_gradient);
        }
        if let Some(winograd) = Winograd::data_gradient::<T>(self) {
            return winograd.run(
                output_gradient,
                Weights::plain(weight),
                input_gradient,
                Target::Planes(&|_, _, _| {}),
            );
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
        let mut crew = product.crew()?;
        let mut last_crew = match total % step {
            0 => None,
            columns => Some(Product { columns, ..product }.crew()?),
        };
        threads::for_each_chunk(input_gradient, 1 << 16, |_, chunk| chunk.fill(T::ZERO));
        let images = Disjoint::new(input_gradient);
        for own in tasks::pieces(0..total, step) {
            let (columns, right) = (own.len(), &read_from(own.start));
            let crew = last_crew.as_mut().filter(|_| columns < step).unwrap_or(&mut crew);
            let piece = &mut piece[..rows * columns];
            let left = &|item| self.filters(weight, item).transposed();
            Product { batch: self.groups, rows: self.filter_len(), columns, depth, left, right }
                .compute_with(crew, Output::overwrite(piece));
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
        if let Some(winograd) = Winograd::forward::<T>(self) {
            return winograd.weight_gradient(input, output_gradient, weight_gradient);
        }
        let (positions, filters) = (self.window.outputs(), self.output_channels / self.groups);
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
        let right = &|item: usize, panel: Panel<T>| {
            let first = share(total, parts, item / self.groups).start;
            let images =
                &input[item % self.groups * (self.input_channels / self.groups) * self.window.inputs()..];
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
        sum_of_parts(parts, weight_gradient, &|target| product.compute(Output::overwrite(target)))
    }

    fn depthwise(&self) -> Option<Planes> {
        (self.groups == self.input_channels && self.groups == self.output_channels && self.groups > 1)
            .then(|| Planes { count: self.batch * self.groups, window: self.window })
    }

    fn pixels(&self) -> Pixels {
        let Self { batch, groups, input_channels, output_channels, window } = *self;
        let (kind, groups) =
            if self.depthwise().is_some() { (Kind::Depthwise, 1) } else { (Kind::Dense, groups) };
        Pixels { kind, batch, groups, input_channels, output_channels, window }
    }

    fn patches(&self) -> Patches {
        Patches { window: self.window, channels: self.input_channels }
    }

    fn filter_len(&self) -> usize {
        self.input_channels / self.groups * self.window.taps()
    }

    /// The filters of one group, as rows.
    fn filters<'a, T: Real>(&self, weight: &'a [T], group: usize) -> Matrix<'a, T> {
        let (rows, columns) = (self.output_channels / self.groups, self.filter_len());
        Matrix::new(&weight[group * rows * columns..], rows, columns)
    }
}

/// Copies `(leading, n, inner)` to `(n, leading, inner)`, and calls `then` with each row written and its number.
fn swap_leading_axes<T: Real>(
    source: &[T],
    leading: usize,
    inner: usize,
    target: &mut [T],
    then: &(dyn Fn(usize, &mut [T]) + Sync),
) {
    let (second, rows_per_task) = (source.len() / leading / inner, (1usize << 14).div_ceil(inner));
    threads::for_each_chunk(target, rows_per_task * inner, |task, rows| {
        for (row, values) in (task * rows_per_task..).zip(rows.chunks_mut(inner)) {
            values.copy_from_slice(&source[(row % leading * second + row / leading) * inner..][..inner]);
            then(row, values);
        }
    });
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
    total.fill(T::ZERO);
    for part in all.chunks(total.len()) {
        total.iter_mut().zip(part).for_each(|(sum, &term)| *sum += term);
    }
    Ok(())
}
