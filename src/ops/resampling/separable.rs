//! Resampling in which a pixel's weight in a bin is that of its row times that of its column.
//!
//! So the weights are worked out on the host, once for each axis of a region, and serve all its channels
//! on any device.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use crate::cpu::lanewise::per_task;
use crate::cpu::threads::{self, PerWorker};
use crate::cuda::{Argument, Divisor, Grid, Kernel};
use crate::device::Device;
use crate::engine::prelude::*;
use crate::memory::heap;
use crate::ops::sums::Sums;

/// The geometry of one operator.
pub trait Windows: Send + Sync + 'static {
    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn input_count(&self) -> usize;

    /// Whether input 1 holds regions. Otherwise each plane is one region.
    fn has_regions(&self) -> bool;

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()>;

    /// Adds each region to the table. `regions` are on the host, and neither `map` nor the result is empty.
    fn fill(&self, table: &mut Table, map: &Shape, regions: Option<Tensor>) -> Result<()>;
}

/// The run of rows, or of columns, that a bin reads.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Span {
    /// Its share of the position of the bin's first pixel within a channel.
    offset: usize,
    len: usize,
    /// Where its weights start.
    weights: usize,
}

/// The image of a region that is only padding.
const NO_IMAGE: usize = usize::MAX;

pub struct Table {
    /// The channels of a region's result, and its rows and columns.
    channels: usize,
    pub bins: [usize; 2],
    /// The rows and columns of a plane, and the elements that go into a channel of the result.
    pub plane: [usize; 2],
    stride: usize,
    images: Vec<usize>,
    /// For each region, those of its rows and then those of its columns.
    spans: Vec<Span>,
    weights: Vec<f64>,
}

impl Table {
    /// Reading regions from a GPU waits for it.
    pub fn new(windows: &dyn Windows, call: &Call, map: &Shape, result: &Shape) -> Result<Self> {
        let regions =
            windows.has_regions().then(|| Buffer::copy_of(call.inputs[1], Device::CPU)).transpose()?;
        let mut table = Self {
            channels: if regions.is_some() { result[1] } else { result[0] * result[1] },
            bins: [result[2], result[3]],
            plane: [map[2], map[3]],
            stride: map[1] / result[1] * map[2] * map[3],
            images: Vec::new(),
            spans: Vec::new(),
            weights: Vec::new(),
        };
        windows.fill(&mut table, map, regions.as_ref().map(Buffer::view))?;
        Ok(table)
    }

    /// Adds a region. For an axis and a bin along it, `taps` gives how many planes to skip, and pixels with
    /// their weights. No pixel may come before the first, and the weights of one that repeats add up.
    pub fn push<Taps: Iterator<Item = (usize, f64)>>(
        &mut self,
        image: Option<usize>,
        taps: impl Fn(usize, usize) -> (usize, Taps),
    ) -> Result<()> {
        heap::push(&mut self.images, image.unwrap_or(NO_IMAGE))?;
        for (axis, step) in [self.plane[1], 1].into_iter().enumerate() {
            for bin in 0..self.bins[axis] {
                let mut span = Span { offset: 0, len: 0, weights: self.weights.len() };
                if image.is_some() {
                    let ((planes, taps), mut first) = (taps(axis, bin), None);
                    for (pixel, weight) in taps {
                        let at = span.weights + pixel - *first.get_or_insert(pixel);
                        while self.weights.len() <= at {
                            heap::push(&mut self.weights, 0.0)?;
                        }
                        self.weights[at] += weight;
                    }
                    span.offset = planes * self.plane[0] * self.plane[1] + first.unwrap_or(0) * step;
                    span.len = self.weights.len() - span.weights;
                }
                heap::push(&mut self.spans, span)?;
            }
        }
        Ok(())
    }

    pub fn bin_count(&self) -> usize {
        self.bins[0] * self.bins[1]
    }

    /// How many channels make a task.
    pub fn task(&self) -> usize {
        per_task(self.bin_count().max(self.stride / self.images.len()))
    }

    /// For a channel of the result, counted through all regions: its region, and where it starts in the map.
    pub fn source(&self, channel: usize) -> (usize, usize) {
        let image = Some(self.images[channel / self.channels]).filter(|&image| image != NO_IMAGE);
        (
            channel / self.channels,
            (image.unwrap_or(0) * self.channels + channel % self.channels) * self.stride,
        )
    }

    /// Those of the region's rows, and of its columns.
    fn spans_of(&self, region: usize) -> (&[Span], &[Span]) {
        let [height, width] = self.bins;
        self.spans[region * (height + width)..][..height + width].split_at(height)
    }

    #[inline]
    fn weights_of(&self, span: &Span) -> &[f64] {
        &self.weights[span.weights..][..span.len]
    }

    /// Calls `visit(bin, window)` for each bin of a channel of the region.
    #[inline]
    pub fn for_each_bin(&self, region: usize, mut visit: impl FnMut(usize, Window)) {
        let ((rows, columns), mut bin) = (self.spans_of(region), 0);
        for row in rows {
            for column in columns {
                let (first, width) = (row.offset + column.offset, self.plane[1]);
                visit(
                    bin,
                    Window { first, width, rows: self.weights_of(row), columns: self.weights_of(column) },
                );
                bin += 1;
            }
        }
    }

    fn sum<T: Float>(&self, map: &[T], result: &mut [T]) -> Result<()> {
        let (bins, task, lines) = (self.bin_count(), self.task(), PerWorker::<f64>::new(self.plane[1])?);
        threads::for_each_item(result.chunks_mut(task * bins).enumerate(), |(index, results), worker| {
            lines.with(worker, |line| {
                for (result, channel) in results.chunks_mut(bins).zip(index * task..) {
                    let (region, start) = self.source(channel);
                    self.sum_channel(region, &map[start..], line, result);
                }
            });
        });
        Ok(())
    }

    fn sum_channel<T: Float>(&self, region: usize, map: &[T], line: &mut [f64], result: &mut [T]) {
        let (rows, columns) = self.spans_of(region);
        let (first, end, taps) = columns.iter().fold((usize::MAX, 0, 0), |(first, end, taps), span| {
            (first.min(span.offset), end.max(span.offset + span.len), taps + span.len)
        });
        // Blending the rows first serves all their bins, unless those are far apart, or each in a plane of its own.
        let Some(line) = line.get_mut(..end - first).filter(|line| line.len() <= 2 * taps) else {
            return self.for_each_bin(region, |bin, window| {
                let row_sum =
                    |(first, factor): (usize, f64)| factor * weighted(&map[first..], window.columns);
                result[bin] = window.rows().map(row_sum).fold(0.0, |sum, row| sum + row).cast();
            });
        };
        for (row, result) in rows.iter().zip(result.chunks_mut(columns.len())) {
            line.fill(0.0);
            for (tap, &weight) in self.weights_of(row).iter().enumerate() {
                let pixels = &map[row.offset + tap * self.plane[1] + first..];
                line.iter_mut().zip(pixels).for_each(|(sum, pixel)| *sum += pixel.to_f64() * weight);
            }
            for (result, column) in result.iter_mut().zip(columns) {
                *result = weighted(&line[column.offset - first..], self.weights_of(column)).cast();
            }
        }
    }

    /// Adds to `map`. A task owns some of its channels, so the order of the sums is fixed.
    fn spread<T: Float>(&self, result: &[T], map: &mut [T]) {
        let (bins, task) = (self.bin_count(), per_task(self.stride.max(self.bin_count())));
        threads::for_each_chunk(map, task * self.stride, |index, channels| {
            for (planes, channel) in channels.chunks_mut(self.stride).zip(index * task..) {
                let (image, channel) = (channel / self.channels, channel % self.channels);
                for region in (0..self.images.len()).filter(|&region| self.images[region] == image) {
                    let result = &result[(region * self.channels + channel) * bins..][..bins];
                    self.for_each_bin(region, |bin, window| {
                        for (first, factor) in window.rows() {
                            let share = factor * result[bin].to_f64();
                            let pixels = planes[first..].iter_mut().zip(window.columns);
                            pixels.for_each(|(pixel, weight)| *pixel += T::from_f64(share * weight));
                        }
                    });
                }
            }
        });
    }

    /// Uploads the table, and gives a function that launches a kernel of kernels/separable.cu with its other
    /// arguments, and a thread for each element of the result.
    pub fn launcher(
        &self,
        call: &Call,
        name: &'static str,
    ) -> Result<impl Fn([&dyn Argument; 2]) -> Result<()> + use<>> {
        let dtype = call.inputs[0].dtype;
        let weights = with_type!(float dtype, T => {
            call.upload(&heap::collect(self.weights.iter().map(|weight| weight.cast::<T>()))?)?
        });
        let lists = [call.upload(&self.images)?, call.upload(&self.spans)?, weights];
        let count = self.images.len() * self.channels * self.bin_count();
        let (gpu, sizes) = (call.device.id, [count, self.stride, self.plane[1]]);
        let divisors = [self.channels, self.bins[0], self.bins[1]].map(Divisor::new);
        Ok(move |[read, written]: [&dyn Argument; 2]| {
            let lists = lists.each_ref().map(|list| list.view().address());
            let kernel = Kernel::new("separable", name).of(dtype);
            kernel.launch_struct(gpu, Grid::elements(count), &[read, written, &lists, &sizes, &divisors])
        })
    }
}

#[inline]
fn weighted<T: Float>(pixels: &[T], weights: &[f64]) -> f64 {
    match (pixels, weights) {
        // Interpolation is too little work for a loop.
        ([left, right, ..], [first, second]) => left.to_f64() * first + right.to_f64() * second,
        _ => pixels.iter().zip(weights).fold(0.0, |sum, (pixel, weight)| sum + pixel.to_f64() * weight),
    }
}

/// The pixels behind one bin, with the weights of their rows and columns.
pub struct Window<'a> {
    first: usize,
    width: usize,
    rows: &'a [f64],
    pub columns: &'a [f64],
}

impl Window<'_> {
    /// Where each row starts within the channel, and its weight.
    #[inline]
    pub fn rows(&self) -> impl Iterator<Item = (usize, f64)> {
        self.rows.iter().enumerate().map(|(row, &weight)| (self.first + row * self.width, weight))
    }
}

/// The one or two pixels that linear interpolation reads at a place, which is moved onto the axis if it is off it.
pub fn neighbours(at: f64, length: usize, weight: f64) -> impl Iterator<Item = (usize, f64)> {
    let at = at.clamp(0.0, (length - 1) as f64);
    let (low, part) = (at as usize, at.fract());
    [(low, weight * (1.0 - part)), (low + 1, weight * part)].into_iter().take(1 + usize::from(part > 0.0))
}

/// The pixels from `start` up to `end`, with the weights of a mean.
pub fn evenly(start: usize, end: usize) -> impl Iterator<Item = (usize, f64)> {
    (start..end).map(move |pixel| (pixel, 1.0 / (end - start) as f64))
}

/// Sums the windows. Its transpose shares each bin out over its window, and each is the other's gradient.
pub struct Resample {
    windows: Arc<dyn Windows>,
    is_transposed: bool,
}

pub fn resample(windows: impl Windows) -> Result<Resample> {
    Ok(Resample { windows: Arc::new(windows), is_transposed: false })
}

impl Operator for Resample {
    fn input_count(&self) -> Option<usize> {
        Some(self.windows.input_count())
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.windows.infer_shapes(shapes)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        self.windows.infer_types(types)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| {
            let (input, output) = (call.inputs[0], call.outputs[0].shape);
            if input.size() == 0 || output.size() == 0 {
                return call.outputs[0].fill(0);
            }
            let (map, result) =
                if self.is_transposed { (output, input.shape) } else { (input.shape, output) };
            let table = Table::new(&*self.windows, call, map, result)?;
            if self.is_transposed {
                call.outputs[0].fill(0)?;
            }
            if call.device.is_gpu() {
                let (launch, output) = (table.launcher(call, "resample")?, &mut call.outputs[0]);
                let launch = |sums: Sums| launch([&[input.address(), self.is_transposed.into()], &sums]);
                return if self.is_transposed {
                    Sums::accumulate(output, launch)
                } else {
                    launch(Sums::plain(output))
                };
            }
            with_type!(float input.dtype, T => match self.is_transposed {
                true => table.spread::<T>(input.data(), call.outputs[0].data_mut()),
                false => table.sum::<T>(input.data(), call.outputs[0].data_mut())?,
            });
            Ok(())
        })
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let transpose = Self { windows: self.windows.clone(), is_transposed: !self.is_transposed };
        let regions = self.windows.has_regions().then(|| g.input(1));
        let inputs: Axes<Value> = [g.head(0)].into_iter().chain(regions).collect();
        let gradient = g.custom("_backward_resampling", transpose, &inputs, &[g.spec(g.input(0))])?;
        g.set(0, gradient[0])
    }
}
