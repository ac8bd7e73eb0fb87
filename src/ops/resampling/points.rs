//! Resampling by bilinear interpolation at arbitrary points, with zeros around each plane.
//!
//! A [`Sampler`] says where the points are, from regions, from offsets, or from both. It has a twin in
//! kernels/points.cu. The result and the gradients of the data and of the offsets all follow from it.

use bytemuck::Pod;

use super::image_of;
use crate::cpu::lanewise::per_task;
use crate::cpu::threads;
use crate::cuda::{Divisor, Grid, Kernel};
use crate::device::Device;
use crate::engine::prelude::*;
use crate::ops::sums::Sums;

/// The result is `(groups, channels, bins)`, and the data `(images, channels, planes, height, width)`.
#[derive(Clone, Copy)]
pub struct Extent {
    /// Each is a region, or else an image.
    pub groups: usize,
    pub channels: usize,
    pub bins: usize,
    pub images: usize,
    pub planes: usize,
    /// The height and the width.
    pub size: [usize; 2],
}

impl Extent {
    /// For a result `(groups, channels, ...)` of NCHW data.
    pub fn new(data: &Shape, result: &Shape) -> Self {
        let (groups, channels, bins) = result.around(1);
        Self {
            groups,
            channels,
            bins,
            images: data[0],
            planes: data[1] / channels.max(1),
            size: [data[2], data[3]],
        }
    }

    fn channel_size(&self) -> usize {
        self.planes * self.size[0] * self.size[1]
    }
}

/// One term of a bin. Pairs are for the row and the column.
#[derive(Default)]
pub struct Point<T> {
    pub plane: usize,
    pub at: [T; 2],
    pub weight: T,
    /// Which of the group's offsets move it, and how far for each unit.
    pub slots: [usize; 2],
    pub gains: [T; 2],
}

impl<T: Float> Point<T> {
    /// Moves a point that is off the plane onto its edge, where offsets have no effect on it.
    pub fn clamped(mut self, size: [usize; 2]) -> Self {
        for (axis, length) in size.into_iter().enumerate() {
            let last = T::from_i64(length as i64 - 1);
            if self.at[axis] < T::ZERO || self.at[axis] >= last {
                self.at[axis] = if self.at[axis] < T::ZERO { T::ZERO } else { last };
                self.gains[axis] = T::ZERO;
            }
        }
        self
    }

    /// Calls `visit` with the position within a channel of each of the four nearest pixels that exists, its
    /// weight, and the derivatives of that along the two axes.
    #[inline(always)]
    fn for_each_corner(&self, [height, width]: [usize; 2], mut visit: impl FnMut(usize, T, [T; 2])) {
        let [y, x] = self.at.map(T::to_f64);
        if !(y >= -1.0 && y < height as f64 && x >= -1.0 && x < width as f64) {
            return;
        }
        let sides = |at: f64| {
            let high = (at + 1.0) as usize;
            let part = T::from_f64(at + 1.0 - high as f64);
            [(high.wrapping_sub(1), T::ONE - part, -T::ONE), (high, part, T::ONE)]
        };
        for (row, row_weight, row_slope) in sides(y) {
            for (column, column_weight, column_slope) in sides(x) {
                if row < height && column < width {
                    let slopes = [row_slope * column_weight, row_weight * column_slope];
                    visit((self.plane * height + row) * width + column, row_weight * column_weight, slopes);
                }
            }
        }
    }
}

/// What places the points of one group. Either may be empty.
#[derive(Clone, Copy)]
pub struct Guides<'a, T> {
    pub region: &'a [T],
    pub offsets: &'a [T],
}

/// Its bytes are the fields of its twin.
pub trait Sampler: Pod + Send + Sync {
    const KERNEL: &'static str;
    /// The columns of the regions, which follow the data among the inputs, or 0 if there are none.
    const COLUMNS: usize = 0;

    /// Whether offsets are the next input.
    fn has_offsets(&self) -> bool {
        true
    }

    /// Refuses a region whose numbers are finite, but unusable.
    fn check<T: Float>(&self, _region: &[T]) -> Result<()> {
        Ok(())
    }

    /// Calls `visit` with each point of a channel, and its bin.
    fn for_each<T: Float>(
        &self,
        extent: &Extent,
        guides: Guides<T>,
        channel: usize,
        visit: impl FnMut(usize, Point<T>),
    );
}

#[derive(Clone, Copy, PartialEq)]
enum Finds {
    Samples,
    DataGradient,
    OffsetGradient,
}

/// Its inputs are the data, any regions and any offsets. For the data's gradient the head replaces the data,
/// and for the offsets' it comes last.
#[derive(Clone, Copy)]
pub struct SamplingStep<S> {
    sampler: S,
    extent: Extent,
    finds: Finds,
}

impl<S: Sampler> SamplingStep<S> {
    pub fn new(sampler: S, extent: Extent) -> Self {
        Self { sampler, extent, finds: Finds::Samples }
    }

    /// Where the offsets are among the inputs.
    fn offsets_at(&self) -> Option<usize> {
        self.sampler.has_offsets().then_some(1 + usize::from(S::COLUMNS > 0))
    }

    /// Runs on the device of the tensors, which are float32 or float64.
    pub fn run(&self, inputs: &[Tensor], output: &mut TensorMut) -> Result<()> {
        output.fill(0)?;
        if output.size() == 0 || inputs.iter().any(|input| input.size() == 0) {
            return Ok(());
        }
        with_type!(float output.dtype, T => {
            // Reading regions from a GPU waits for it, so only the forward pass checks them.
            if S::COLUMNS > 0 && self.finds == Finds::Samples {
                for region in Buffer::copy_of(inputs[1], Device::CPU)?.view().data::<T>().chunks(S::COLUMNS) {
                    image_of(region, self.extent.images)?.map_or(Ok(()), |_| self.sampler.check(region))?;
                }
            }
            if inputs[0].device().is_gpu() { self.launch(inputs, output) } else { self.compute::<T>(inputs, output.data_mut()) }
        })
    }

    fn launch(&self, inputs: &[Tensor], output: &mut TensorMut) -> Result<()> {
        let Extent { groups, channels, bins, images, planes, size: [height, width] } = self.extent;
        let (offsets, count) = (self.offsets_at().map(|at| inputs[at]), groups * channels * bins);
        let head = inputs[if self.finds == Finds::DataGradient { 0 } else { inputs.len() - 1 }];
        let kernel = Kernel::new("points", S::KERNEL).of(output.dtype);
        let launch = |sums: Sums| {
            kernel.launch_struct(
                inputs[0].device().id,
                Grid::elements(count),
                &[
                    &[inputs[0], head, inputs[1], offsets.unwrap_or(head)].map(Tensor::address),
                    &sums,
                    &[self.finds as usize, count, offsets.map_or(0, Tensor::size) / groups],
                    &[channels, bins].map(Divisor::new),
                    &[images, planes, height, width],
                    &self.sampler,
                ],
            )
        };
        if self.finds == Finds::Samples {
            launch(Sums::plain(output))
        } else {
            Sums::accumulate(output, launch)
        }
    }

    fn compute<T: Float>(&self, inputs: &[Tensor], output: &mut [T]) -> Result<()> {
        let Self { sampler, ref extent, finds } = *self;
        let (&Extent { groups, channels, bins, size, .. }, stride) = (extent, extent.channel_size());
        let [first, regions, last] = [0, 1, inputs.len() - 1].map(|input| inputs[input].data::<T>());
        let offsets = self.offsets_at().map_or(&[][..], |at| inputs[at].data());
        let slots = offsets.len() / groups;
        // A group's image and guides, unless it is padding.
        let source = |group: usize| {
            let region = &regions[group * S::COLUMNS..][..S::COLUMNS];
            let image = if S::COLUMNS == 0 { group } else { image_of(region, extent.images).ok()?? };
            Some((image, Guides { region, offsets: &offsets[group * slots..][..slots] }))
        };
        let task = per_task(4 * bins);
        match finds {
            Finds::Samples => threads::for_each_chunk(output, task * bins, |index, results| {
                for (result, at) in results.chunks_mut(bins).zip(index * task..) {
                    let Some((image, guides)) = source(at / channels) else { continue };
                    let planes = &first[(image * channels + at % channels) * stride..][..stride];
                    sampler.for_each(extent, guides, at % channels, |bin, point| {
                        let mut value = T::ZERO;
                        point.for_each_corner(size, |pixel, weight, _| value += weight * planes[pixel]);
                        result[bin] += point.weight * value;
                    });
                }
            }),
            Finds::DataGradient => threads::for_each_chunk(output, stride, |at, planes| {
                let (image, channel) = (at / channels, at % channels);
                for group in if S::COLUMNS == 0 { image..image + 1 } else { 0..groups } {
                    let Some((_, guides)) = source(group).filter(|source| source.0 == image) else {
                        continue;
                    };
                    let head = &first[(group * channels + channel) * bins..][..bins];
                    sampler.for_each(extent, guides, channel, |bin, point| {
                        let share = point.weight * head[bin];
                        point.for_each_corner(size, |pixel, weight, _| planes[pixel] += weight * share);
                    });
                }
            }),
            Finds::OffsetGradient => {
                // Few groups are split by channel, in a way that the number of threads has no say in.
                let parts = (16 / groups).clamp(1, channels);
                let mut partial = Scratch::<T>::zeroed(output.len() * parts)?;
                threads::for_each_chunk(&mut partial, slots, |at, sums| {
                    let (part, group) = (at / groups, at % groups);
                    let Some((image, guides)) = source(group) else { return };
                    for channel in (part..channels).step_by(parts) {
                        let planes = &first[(image * channels + channel) * stride..][..stride];
                        let head = &last[(group * channels + channel) * bins..][..bins];
                        sampler.for_each(extent, guides, channel, |bin, point| {
                            point.for_each_corner(size, |pixel, _, slopes| {
                                let share = point.weight * head[bin] * planes[pixel];
                                (0..2).for_each(|axis| {
                                    sums[point.slots[axis]] += share * slopes[axis] * point.gains[axis]
                                });
                            });
                        });
                    }
                });
                for part in partial.chunks(output.len()) {
                    output.iter_mut().zip(part).for_each(|(sum, &term)| *sum += term);
                }
            }
        }
        Ok(())
    }

    /// Emits the gradients of the data and of any offsets, given the forward pass's inputs.
    pub fn pull_back(
        self,
        g: &mut Gradient,
        inputs: &[Value],
        head: Value,
    ) -> Result<(Value, Option<Value>)> {
        let mut emit = |finds, operands: [&[Value]; 2], like: Value| -> Result<Value> {
            Ok(g.custom("_backward_sampling", Self { finds, ..self }, &operands.concat(), &[g.spec(like)])?
                [0])
        };
        let data = emit(Finds::DataGradient, [&[head], &inputs[1..]], inputs[0])?;
        let offsets = self.offsets_at().map(|at| emit(Finds::OffsetGradient, [inputs, &[head]], inputs[at]));
        Ok((data, offsets.transpose()?))
    }
}

impl<S: Sampler> Operator for SamplingStep<S> {
    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| self.run(&call.inputs, &mut call.outputs[0]))
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }
}

/// The parameters of an operator that is one pass over its inputs.
pub trait Sampling: Send + Sync + 'static {
    type Sampler: Sampler;

    fn input_count(&self) -> usize {
        2
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()>;

    /// Given the shape of the last input.
    fn sampler(&self, last: &Shape) -> Self::Sampler;
}

pub struct Sample<P>(pub P);

impl<P: Sampling> Operator for Sample<P> {
    fn input_count(&self) -> Option<usize> {
        Some(self.0.input_count())
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.0.infer_shapes(shapes)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let sampler = self.0.sampler(call.inputs[call.inputs.len() - 1].shape);
        SamplingStep::new(sampler, Extent::new(call.inputs[0].shape, call.outputs[0].shape)).cpu(call)
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let (inputs, last): (Axes<Value>, _) =
            ((0..g.input_count()).map(|at| g.input(at)).collect(), g.input_count() - 1);
        let extent = Extent::new(&g.shape(inputs[0]), &g.shape(g.output(0)));
        let (data, offsets) = SamplingStep::new(self.0.sampler(&g.shape(inputs[last])), extent).pull_back(
            g,
            &inputs,
            g.head(0),
        )?;
        g.set(0, data)?;
        offsets.map_or(Ok(()), |offsets| g.set(last, offsets))
    }
}
