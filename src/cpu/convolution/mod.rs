//! Convolution and its two gradients. Unless a function says otherwise, the channels come before the spatial axes.
//!
//! The general method is a matrix product with the input's [`patches`]. Depthwise filters, 3x3 filters, small groups
//! and windows that overlap have faster ones. Which method runs, and the order of its sums, depend on the shape alone,
//! except that [`winograd`] declines some values. A function that fails has not touched its output, unless that is the
//! weight's gradient.

mod direct;
mod gradients;
mod patches;
mod phases;
pub mod separable;
mod staged;
#[cfg(test)]
mod tests;
mod winograd;

use self::direct::Direct;
use self::patches::Patches;
use self::staged::Staged;
use self::winograd::{Target, Winograd};
use super::channels_last::{Kind, Pixels, Weights};
use super::epilogue::Epilogue;
use super::gemm::product::{Panel, Product};
use super::gemm::{Matrix, Output};
use super::per_channel::{Planes, Reduction};
use super::threads;
use super::vector::Real;
use super::window::Window;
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

enum Method {
    Staged(Staged),
    Planes(Planes),
    Direct(Direct),
    Patches,
}

impl Convolution {
    /// Overwrites `output`.
    pub fn forward<T: Real>(
        &self,
        input: &[T],
        weights: Weights<T>,
        output: &mut [T],
        epilogue: &Epilogue<T>,
    ) -> Result<()> {
        let weight = weights.values;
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
        let winograd = Winograd::forward::<T>(self);
        if let Some(outcome) =
            winograd.and_then(|plan| plan.run(input, weights, output, Target::Planes(finish)))
        {
            return outcome;
        }
        match self.method() {
            Method::Staged(staged) => return staged.forward(input, weights, output, epilogue),
            Method::Planes(planes) => {
                return planes.reduce(Reduction::Weighted(weight), input, output, finish);
            }
            Method::Direct(direct) => return direct.forward(input, weight, output, finish),
            Method::Patches => {}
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

    /// As [`Convolution::forward`], for an input, a residual and an output whose channels come last.
    pub fn forward_channels_last(
        &self,
        input: &[f32],
        weights: Weights<f32>,
        output: &mut [f32],
        epilogue: &Epilogue<f32>,
    ) -> Result<()> {
        Winograd::forward::<f32>(self)
            .and_then(|plan| plan.run(input, weights, output, Target::Pixels(epilogue)))
            .unwrap_or_else(|| {
                self.pixels().prepare().map(|mut plan| plan.run(input, weights, output, epilogue))
            })
    }

    pub fn forward_channels_last_scratch(&self) -> usize {
        Winograd::forward::<f32>(self)
            .map_or_else(|| self.pixels().scratch_bytes::<f32>(), |winograd| winograd.scratch_bytes::<f32>())
    }

    /// About how many bytes of scratch [`Convolution::forward`] takes in float32.
    pub fn forward_scratch(&self) -> usize {
        let (channels, positions) = (self.output_channels, self.window.outputs());
        if self.batch * positions * self.filter_len() == 0 || self.window.inputs() == 0 {
            return 0;
        }
        if let Some(winograd) = Winograd::forward::<f32>(self) {
            return winograd.scratch_bytes::<f32>();
        }
        match self.method() {
            Method::Staged(staged) => return staged.scratch_bytes::<f32>(),
            Method::Planes(_) => return 0,
            Method::Direct(direct) => return direct.scratch_bytes::<f32>(),
            Method::Patches => {}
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
        product.worker_scratch_bytes()
            + if shared > 1 { shared * channels * positions * size_of::<f32>() } else { 0 }
    }

    /// The fastest after Winograd's, for a forward pass that is not empty.
    fn method(&self) -> Method {
        (self.suits_staging().then(|| Staged::new(self.pixels())).flatten().map(Method::Staged))
            .or_else(|| self.depthwise().map(Method::Planes))
            .or_else(|| self.direct().map(Method::Direct))
            .unwrap_or(Method::Patches)
    }

    /// Whether a copy with the channels last pays. The bounds were fitted to timings.
    fn suits_staging(&self) -> bool {
        let (window @ Window([_, _, width]), filters) = (self.window, self.output_channels / self.groups);
        if self.depthwise().is_some() {
            // Planes that are larger, or have a kernel of their own, are worth a task each.
            let largest = if (width.kernel, width.dilation) == (3, 1) { 128 } else { 1024 };
            return self.groups >= 32 && window.inputs() <= largest;
        }
        // The weights have to be rearranged instead of the patches, so they must be the fewer.
        window.outputs().saturating_mul(window.taps()) / 2 >= window.inputs()
            && (16..=self.batch * window.outputs()).contains(&filters)
            && self.direct().is_none()
    }

    fn depthwise(&self) -> Option<Planes> {
        (self.groups == self.input_channels && self.groups == self.output_channels && self.groups > 1)
            .then(|| Planes { count: self.batch * self.groups, window: self.window })
    }

    fn direct(&self) -> Option<Direct> {
        (self.window.taps() > 1).then(|| Direct::new(self))?
    }

    fn pixels(&self) -> Pixels {
        let Self { batch, groups, input_channels, output_channels, window } = *self;
        let (kind, groups) =
            if self.depthwise().is_some() { (Kind::Depthwise, 1) } else { (Kind::Dense, groups) };
        Pixels { kind, batch, groups, input_channels, output_channels, window }
    }

    fn patches(&self) -> Patches {
        Patches { window: self.window.with_long_rows(), channels: self.input_channels }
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
