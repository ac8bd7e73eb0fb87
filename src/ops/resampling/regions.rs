//! Pooling upright regions of a feature map to a fixed size: `ROIAlign`, `PSROIPooling` and `ROIPooling`.
//! A region is the index of its image, and its left, top, right and bottom edges.

use super::separable::{Table, Windows, evenly, neighbours, resample};
use super::{MAX_SAMPLES, Sensitive, check_scale, image_of, infer_regions, not_a_box, positive_pair};
use crate::cpu::threads;
use crate::engine::prelude::*;
use crate::ops::indexing::{given, sum_at};

pub fn definitions() -> Vec<Definition> {
    let regions = |definition: Definition| definition.inputs(&["data", "rois"]);
    vec![
        regions(Definition::new(
            "_contrib_ROIAlign",
            "Resamples each region to a fixed height and width, by averaging bilinear samples.",
            |given: Align| resample(given.checked()?),
        )),
        regions(Definition::new(
            "_contrib_PSROIPooling",
            "Averages each bin of each region, in a plane that the bin's position selects.",
            |SensitiveParameters { spatial_scale, output_dim, pooled_size, group_size }| {
                let side = if group_size == 0 { pooled_size } else { group_size };
                resample(Sensitive::new(spatial_scale, output_dim, pooled_size, side)?)
            },
        ))
        .input_kind("Symbol"),
        regions(Definition::new("ROIPooling", "Takes the maximum of each bin of each region.", Maximum::new))
            .aliases(&["_npx_roi_pooling"]),
    ]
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

impl Align {
    fn checked(self) -> Result<Self> {
        positive_pair("pooled_size", &self.pooled_size)?;
        check_scale(self.spatial_scale)?;
        let ratio = self.sample_ratio;
        ensure!(ratio <= MAX_SAMPLES, "sample_ratio is {ratio}, but may be at most {MAX_SAMPLES}");
        Ok(self)
    }

    fn push<T: Float>(&self, table: &mut Table, images: usize, region: &[T]) -> Result<()> {
        let (image, plane, bins) = (image_of(region, images)?, table.plane, table.bins);
        let shift = if self.aligned { 0.5 } else { 0.0 };
        let corner = |at: usize| region[at] * self.spatial_scale.cast() - shift.cast();
        let sizes = [2, 1].map(|first| corner(first + 2) - corner(first));
        let is_wrong = |&size: &T| !size.to_f64().is_finite() || (self.aligned && size < T::ZERO);
        if image.is_some() && sizes.iter().any(is_wrong) {
            return Err(not_a_box(region));
        }
        table.push(image, |axis, bin| {
            let size = if !self.aligned && sizes[axis] < T::ONE { T::ONE } else { sizes[axis] };
            let width = size / T::from_i64(bins[axis] as i64);
            let planes = if self.position_sensitive { bin * [bins[1], 1][axis] } else { 0 };
            (planes, self.taps(corner(2 - axis) + T::from_i64(bin as i64) * width, width, plane[axis]))
        })
    }

    /// Those of a bin that starts at `edge`, along an axis of this length.
    fn taps<T: Float>(&self, edge: T, width: T, length: usize) -> impl Iterator<Item = (usize, f64)> {
        let count = if self.sample_ratio > 0 { self.sample_ratio.into() } else { width.to_f64().ceil() };
        // A region may be vast. Its samples are then at least half a pixel apart, and few hit the map.
        let (skipped, tried) = match self.sample_ratio {
            1.. => (0.0, count),
            _ => (
                ((-2.0 - edge.to_f64()) * count / width.to_f64()).floor().max(0.0),
                2.0 * length as f64 + 8.0,
            ),
        };
        (0..tried.min(count - skipped) as usize)
            .map(move |step| {
                (edge + T::from_f64(skipped + step as f64 + 0.5) * width / count.cast()).to_f64()
            })
            .filter(move |at| (-1.0..=length as f64).contains(at))
            .flat_map(move |at| neighbours(at, length, 1.0 / count))
    }
}

impl Windows for Align {
    fn input_count(&self) -> usize {
        2
    }

    fn has_regions(&self) -> bool {
        true
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let ([_, channels, ..], bins) = (shapes.input_dims::<4>(0)?, positive_pair("", &self.pooled_size)?);
        let group = if self.position_sensitive { bins[0].saturating_mul(bins[1]) } else { 1 };
        ensure!(
            channels.is_none_or(|channels| channels % group == 0),
            "with position_sensitive, the channels of data must be a multiple of the {group} bins"
        );
        infer_regions(shapes, 5, channels.map(|count| count / group), bins)
    }

    fn fill(&self, table: &mut Table, map: &Shape, regions: Option<Tensor>) -> Result<()> {
        let regions = given(regions)?;
        with_type!(float regions.dtype, T => {
            regions.data::<T>().chunks(5).try_for_each(|region| self.push(table, map[0], region))
        })
    }
}

/// The whole pixels that a bin of this width touches, if its region starts at `start + offset`.
fn touched<T: Float>(bin: usize, width: T, start: T, offset: f64, length: usize) -> [usize; 2] {
    let edge = |bin: usize| (T::from_i64(bin as i64) * width + start).to_f64();
    [edge(bin).floor(), edge(bin + 1).ceil()].map(|edge| ((edge + offset) as usize).min(length))
}

parameters! {
    struct SensitiveParameters {
        /// Turns the coordinates of the regions into those of the feature map.
        spatial_scale: f32,
        /// The channels of the result.
        output_dim: i32,
        /// The bins along each axis.
        pooled_size: i32,
        /// The positions along each axis that have planes of their own; pooled_size if it is 0.
        group_size: i32 = 0,
    }
}

impl Windows for Sensitive {
    fn input_count(&self) -> usize {
        2
    }

    fn has_regions(&self) -> bool {
        true
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        Sensitive::infer_shapes(self, shapes)
    }

    fn fill(&self, table: &mut Table, map: &Shape, regions: Option<Tensor>) -> Result<()> {
        let regions = given(regions)?;
        with_type!(float regions.dtype, T => regions.data::<T>().chunks(5).try_for_each(|region| {
            table.push(image_of(region, map[0])?, |axis, bin| {
                let (start, size) = self.extent(region, axis, 0.0);
                let [first, end] = touched(bin, size / self.bins as T, start, 0.0, map[2 + axis]);
                (bin * self.side / self.bins * [self.side, 1][axis], evenly(first, end))
            })
        }))
    }
}

parameters! {
    struct MaximumParameters {
        /// The height and the width of each result.
        pooled_size: Tuple<i64>,
        /// Turns the coordinates of the regions into those of the feature map.
        spatial_scale: f32,
    }
}

struct Maximum {
    bins: [usize; 2],
    scale: f32,
}

impl Maximum {
    fn new(MaximumParameters { pooled_size, spatial_scale }: MaximumParameters) -> Result<Self> {
        check_scale(spatial_scale)?;
        Ok(Self { bins: positive_pair("pooled_size", &pooled_size)?, scale: spatial_scale })
    }
}

impl Windows for Maximum {
    fn input_count(&self) -> usize {
        2
    }

    fn has_regions(&self) -> bool {
        true
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let [_, channels, ..] = shapes.input_dims::<4>(0)?;
        infer_regions(shapes, 5, channels, self.bins)
    }

    fn fill(&self, table: &mut Table, map: &Shape, regions: Option<Tensor>) -> Result<()> {
        let regions = given(regions)?;
        with_type!(float regions.dtype, T => regions.data::<T>().chunks(5).try_for_each(|region| {
            // As in 1.9.1, too large an index marks padding too.
            let image = if region[0] >= map[0] as T { None } else { image_of(region, map[0])? };
            table.push(image, |axis, bin| {
                let [start, last] = [2, 4].map(|at| (region[at - axis] * self.scale.cast::<T>()).round());
                let width = (last - start + 1.0).max(1.0) / self.bins[axis] as T;
                let [first, end] = touched(bin, width, 0.0, start.to_f64(), map[2 + axis]);
                (0, evenly(first, end))
            })
        }))
    }
}

impl Operator for Maximum {
    /// The hidden output is the position in `data` of each maximum, or -1 for an empty bin.
    fn outputs(&self) -> Outputs {
        Outputs { visible: 1, total: 2 }
    }

    fn output_name(&self, output: usize) -> Option<String> {
        Some(["output", "maxidx"][output].into())
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        Windows::infer_shapes(self, shapes)?;
        shapes.same([], [0, 1]).map(drop)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.same([0, 1], [0])?;
        types.require_float(0)?;
        types.set_output(1, DType::Int64)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| {
            let (map, result) = (call.inputs[0], call.outputs[0].shape);
            if map.size() == 0 || result.size() == 0 {
                return call.outputs[0].fill(0).and(call.outputs[1].fill(-1));
            }
            let table = Table::new(self, call, map.shape, result)?;
            if call.device.is_gpu() {
                let [maxima, positions] = call.output_addresses();
                return table.launcher(call, "maximum")?([&map.address(), &[maxima, positions]]);
            }
            let [maxima, positions] = leading(&mut call.outputs);
            with_type!(float map.dtype, T => find_maxima::<T>(&table, map.data(), maxima.data_mut(), positions.data_mut()));
            Ok(())
        })
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let gradient = sum_at(g, g.head(0), g.output(1), g.shape(g.input(0)).size())?;
        g.set(0, gradient)
    }
}

fn find_maxima<T: Float>(table: &Table, map: &[T], maxima: &mut [T], positions: &mut [i64]) {
    let (bins, task) = (table.bin_count(), table.task());
    let tasks = maxima.chunks_mut(task * bins).zip(positions.chunks_mut(task * bins));
    threads::for_each_item(tasks.enumerate(), |(index, (maxima, positions)), _| {
        let channels = maxima.chunks_mut(bins).zip(positions.chunks_mut(bins));
        for ((maxima, positions), channel) in channels.zip(index * task..) {
            let (region, start) = table.source(channel);
            table.for_each_bin(region, |bin, window| {
                let mut best = (T::ZERO, -1);
                for (first, _) in window.rows() {
                    for (&pixel, at) in
                        map[start + first..][..window.columns.len()].iter().zip(start + first..)
                    {
                        if pixel > best.0 || best.1 < 0 {
                            best = (pixel, at as i64);
                        }
                    }
                }
                (maxima[bin], positions[bin]) = best;
            });
        }
    });
}
