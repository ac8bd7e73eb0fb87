//! `ROIAlign`: resamples regions of a feature map to a fixed size, by averaging bilinear samples.
//!
//! The weight of a pixel in a bin is that of its row times that of its column, so the samples are
//! worked out once for each axis of a region, and serve all its channels.

use std::ops::Range;

use crate::cpu::threads;
use crate::ops::positions::within;
use crate::ops::prelude::*;

/// The most samples along each axis of a bin that `sample_ratio` may ask for.
const MOST_SAMPLES: i32 = 1024;
/// About how many bins a task computes.
const TASK: usize = 1 << 11;

pub fn definition() -> Definition {
    Definition::new(
        "_contrib_ROIAlign",
        "Resamples each region, given as an image's index and two corners, to a fixed height and width.",
        Align::checked,
    )
    .inputs(&["data", "rois"])
}

parameters! {
    struct Align {
        /// The height and the width of each result.
        pooled_size: Tuple<i64>,
        /// Turns the coordinates of the regions into those of the feature map.
        spatial_scale: f32,
        /// The samples along each axis of a bin. Unless it is positive, there is about one for each pixel.
        sample_ratio: i32 = -1,
        /// Whether each bin reads a channel of its own.
        position_sensitive: bool = false,
        /// Whether whole coordinates are the corners of pixels, not their centres.
        aligned: bool = false,
    }
}

/// The transpose of [`Align`], from a gradient and the regions to the feature map.
struct Scatter(Align);

impl Align {
    fn checked(self) -> Result<Self> {
        let (size, scale, ratio) = (&self.pooled_size, self.spatial_scale, self.sample_ratio);
        ensure!(size.len() == 2, "pooled_size has {} numbers, but must have 2", size.len());
        ensure!(size[0] > 0 && size[1] > 0, "pooled_size is ({},{}), but must be positive", size[0], size[1]);
        ensure!((0.0..=1.0).contains(&scale), "spatial_scale is {scale}, but must be from 0 to 1");
        ensure!(ratio <= MOST_SAMPLES, "sample_ratio is {ratio}, but may be at most {MOST_SAMPLES}");
        Ok(self)
    }

    fn bins(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.pooled_size[axis] as usize)
    }

    /// How many channels of the feature map go into one of the result.
    fn group(&self) -> usize {
        if self.position_sensitive { self.bins()[0].saturating_mul(self.bins()[1]) } else { 1 }
    }

    /// Calls `visit` with the index of each region, that of its image, and its samples. A region whose
    /// image has a negative index is padding, and is left out.
    fn for_each_region<T: Float>(
        &self,
        map: &Shape,
        regions: &[T],
        mut visit: impl FnMut(usize, usize, &Samples<T>),
    ) -> Result<()> {
        let [rows, columns] = [0, 1].map(|axis| Axis::new(self.bins()[axis], map[2 + axis]));
        let mut samples = Samples { rows: rows?, columns: columns?, is_sensitive: self.position_sensitive };
        let shift = if self.aligned { 0.5 } else { 0.0 };
        for (index, region) in regions.chunks(5).enumerate().filter(|(_, region)| region[0].to_i64() >= 0) {
            let image = within("the first column of rois", region[0].to_i64(), 0, map[0])?;
            let corner = |at: usize| region[at] * self.spatial_scale.cast() - shift.cast();
            for (axis, first) in [(&mut samples.columns, 1), (&mut samples.rows, 2)] {
                let (start, size) = (corner(first), corner(first + 2) - corner(first));
                if !size.to_f64().is_finite() || (self.aligned && size < T::ZERO) {
                    let text = format!("row {index} of rois is {region:?}, which is not a box");
                    return Err(Error::invalid(text).deferred());
                }
                axis.place(
                    start,
                    if !self.aligned && size < T::ONE { T::ONE } else { size },
                    self.sample_ratio,
                );
            }
            visit(index, image, &samples);
        }
        Ok(())
    }

    /// For a feature map: the elements of an image and of a region's result, and those of a task in each.
    fn strides(&self, map: &Shape) -> [[usize; 2]; 2] {
        let channel = [self.group() * map[2] * map[3], self.bins()[0] * self.bins()[1]];
        [map[1] / self.group(), TASK.div_ceil(channel[1])].map(|channels| channel.map(|size| channels * size))
    }
}

impl Operator for Align {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let [_, channels, ..] = shapes.input_dims::<4>(0)?;
        shapes.set_input(1, [None, Some(5)])?;
        let group = self.group();
        ensure!(
            channels.is_none_or(|channels| channels % group == 0),
            "with position_sensitive, the channels of data must be a multiple of the {group} bins"
        );
        let [height, width] = self.bins().map(Some);
        shapes.set_output(0, [shapes.input(1).dim(0), channels.map(|count| count / group), height, width])
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same()?;
        types.require_float(0)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| {
            let (map, regions, [output]) = (call.inputs[0], call.inputs[1], leading(&mut call.outputs));
            output.fill(0.0)?;
            if map.size() == 0 || output.size() == 0 {
                return Ok(());
            }
            let [whole, task] = self.strides(map.shape);
            with_type!(float map.dtype, T => self.for_each_region::<T>(map.shape, regions.data(), |region, image, samples| {
                let planes = map.data::<T>()[image * whole[0]..][..whole[0]].chunks(task[0]);
                let bins = output.data_mut::<T>()[region * whole[1]..][..whole[1]].chunks_mut(task[1]);
                threads::for_each_item(planes.zip(bins), |(planes, bins), _| {
                    samples.for_each_row(bins.len(), |bin, pixels, factor, weights| {
                        let products = planes[pixels].iter().zip(weights).map(|(&x, &weight)| x * weight);
                        bins[bin] += factor * products.fold(T::ZERO, |sum, product| sum + product);
                    });
                });
            }))
        })
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let (inputs, map) = ([g.head(0), g.input(1)], g.spec(g.input(0)));
        let scattered = g.custom("_backward_ROIAlign", Scatter(self.clone()), &inputs, &[map])?;
        g.set(0, scattered[0])
    }
}

impl Operator for Scatter {
    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| {
            let (head, regions, [map]) = (call.inputs[0], call.inputs[1], leading(&mut call.outputs));
            map.fill(0.0)?;
            if map.size() == 0 || head.size() == 0 {
                return Ok(());
            }
            let [whole, task] = self.0.strides(map.shape);
            with_type!(float head.dtype, T => self.0.for_each_region::<T>(map.shape, regions.data(), |region, image, samples| {
                let planes = map.data_mut::<T>()[image * whole[0]..][..whole[0]].chunks_mut(task[0]);
                let bins = head.data::<T>()[region * whole[1]..][..whole[1]].chunks(task[1]);
                threads::for_each_item(planes.zip(bins), |(planes, bins), _| {
                    samples.for_each_row(bins.len(), |bin, pixels, factor, weights| {
                        let share = factor * bins[bin];
                        planes[pixels].iter_mut().zip(weights).for_each(|(x, &weight)| *x += share * weight);
                    });
                });
            }))
        })
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let (inputs, bins) = ([g.head(0), g.input(1)], g.spec(g.input(0)));
        let aligned = g.custom("_contrib_ROIAlign", self.0.clone(), &inputs, &[bins])?;
        g.set(0, aligned[0])
    }
}

struct Samples<T: Float> {
    rows: Axis<T>,
    columns: Axis<T>,
    is_sensitive: bool,
}

impl<T: Float> Samples<T> {
    /// Calls `visit(bin, pixels, factor, weights)` for each run of pixels behind each of `count` bins, which
    /// are those of whole channels. A pixel counts with `factor` times its weight.
    #[inline]
    fn for_each_row(&self, count: usize, mut visit: impl FnMut(usize, Range<usize>, T, &[T])) {
        let (height, width, mut bin) = (self.rows.length, self.columns.length, 0);
        for channel in 0..count / (self.rows.spans.len() * self.columns.spans.len()) {
            for (top, factors) in self.rows.bins() {
                for (left, weights) in self.columns.bins() {
                    let plane = if self.is_sensitive { bin } else { channel };
                    for (row, &factor) in (top..).zip(factors) {
                        let first = (plane * height + row) * width + left;
                        visit(bin, first..first + weights.len(), factor, weights);
                    }
                    bin += 1;
                }
            }
        }
    }
}

/// For each bin along one axis, the run of pixels that it reads, and their weights.
struct Axis<T: Float> {
    length: usize,
    spans: Scratch<[usize; 2]>,
    weights: Scratch<T>,
}

impl<T: Float> Axis<T> {
    fn new(bins: usize, length: usize) -> Result<Self> {
        Ok(Self { length, spans: Scratch::new(bins)?, weights: Scratch::new(bins.saturating_mul(length))? })
    }

    fn bins(&self) -> impl Iterator<Item = (usize, &[T])> {
        let spans = self.spans.iter().zip(self.weights.chunks(self.length));
        spans.map(|(&[first, end], weights)| (first, &weights[first..end]))
    }

    fn place(&mut self, start: T, size: T, sample_ratio: i32) {
        let (length, width) = (self.length, size / T::from_i64(self.spans.len() as i64));
        let count = if sample_ratio > 0 { sample_ratio.into() } else { width.to_f64().ceil() };
        self.weights.fill(T::ZERO);
        for (bin, (span, weights)) in self.spans.iter_mut().zip(self.weights.chunks_mut(length)).enumerate() {
            let edge = start + T::from_i64(bin as i64) * width;
            // A region may be vast. Its samples are then at least half a pixel apart, and few hit the map.
            let (skipped, tried) = match sample_ratio {
                1.. => (0.0, count),
                _ => (
                    ((-2.0 - edge.to_f64()) * count / width.to_f64()).floor().max(0.0),
                    2.0 * length as f64 + 8.0,
                ),
            };
            *span = [length, 0];
            for step in 0..tried.min(count - skipped) as usize {
                let at =
                    (edge + T::from_f64(skipped + step as f64 + 0.5) * width / T::from_f64(count)).to_f64();
                if (-1.0..=length as f64).contains(&at) {
                    let at = at.clamp(0.0, (length - 1) as f64);
                    let (low, high) = (at as usize, (at as usize + 1).min(length - 1));
                    weights[low] += T::from_f64((1.0 - at.fract()) / count);
                    weights[high] += T::from_f64(at.fract() / count);
                    *span = [span[0].min(low), span[1].max(high + 1)];
                }
            }
            span[0] = span[0].min(span[1]);
        }
    }
}
