//! Pooling regions whose bins are turned or shifted: `RROIAlign` and `DeformablePSROIPooling`.

use bytemuck::{Pod, Zeroable};

use super::points::{Extent, Guides, Point, Sample, Sampler, Sampling};
use super::{MAX_SAMPLES, Sensitive, check_scale, infer_regions, positive_pair};
use crate::engine::prelude::*;

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new(
            "_contrib_RROIAlign",
            "Resamples each region, given as an image's index, a centre, a size and an angle in degrees.",
            |given| Rotated::new(given).map(Sample),
        )
        .inputs(&["data", "rois"]),
        Definition::new(
            "_contrib_DeformablePSROIPooling",
            "Position-sensitive pooling of regions whose parts are shifted by learnt offsets.",
            |given| Shifted::new(given).map(Sample),
        )
        .inputs(&["data", "rois", "trans"])
        .input_kind("Symbol"),
    ]
}

fn whole<T: Float>(number: usize) -> T {
    T::from_i64(number as i64)
}

parameters! {
    struct RotatedParameters {
        /// The height and the width of each result.
        pooled_size: Tuple<i64>,
        /// Turns the coordinates of the regions into those of the feature map.
        spatial_scale: f32,
        /// The samples along each axis of a bin. Unless it is positive, there is about one for each pixel.
        sampling_ratio: i32 = -1,
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Rotated {
    bins: [usize; 2],
    /// Along each axis of a bin, or 0 for about one for each pixel.
    samples: usize,
    scale: f64,
}

impl Rotated {
    fn new(
        RotatedParameters { pooled_size, spatial_scale, sampling_ratio: ratio }: RotatedParameters,
    ) -> Result<Self> {
        check_scale(spatial_scale)?;
        ensure!(ratio <= MAX_SAMPLES, "sampling_ratio is {ratio}, but may be at most {MAX_SAMPLES}");
        let bins = positive_pair("pooled_size", &pooled_size)?;
        Ok(Self { bins, samples: ratio.max(0) as usize, scale: spatial_scale.into() })
    }

    /// The size of a bin along each axis, and its samples there.
    fn bin<T: Float>(&self, region: &[T]) -> ([T; 2], [usize; 2]) {
        let size = |axis: usize| T::from_f64((region[4 - axis] * self.scale.cast()).to_f64().max(1.0));
        let sizes = [0, 1].map(|axis| size(axis) / whole(self.bins[axis]));
        (sizes, sizes.map(|size| if self.samples > 0 { self.samples } else { size.to_f64().ceil() as usize }))
    }
}

impl Sampler for Rotated {
    const KERNEL: &'static str = "rotated";
    const COLUMNS: usize = 6;

    fn has_offsets(&self) -> bool {
        false
    }

    fn check<T: Float>(&self, region: &[T]) -> Result<()> {
        if self.bin(region).1.iter().all(|&count| count <= MAX_SAMPLES as usize) {
            return Ok(());
        }
        let text = format!(
            "rois has the row {region:?}, whose bins span over {MAX_SAMPLES} pixels; set sampling_ratio"
        );
        Err(Error::invalid(text).deferred())
    }

    #[inline]
    fn for_each<T: Float>(
        &self,
        extent: &Extent,
        guides: Guides<T>,
        _: usize,
        mut visit: impl FnMut(usize, Point<T>),
    ) {
        let (region, (sizes, counts)) = (guides.region, self.bin(guides.region));
        if self.check(region).is_err() {
            return;
        }
        let (sine, cosine) = region[5].to_f64().to_radians().sin_cos();
        let ([sine, cosine], weight) =
            ([sine, cosine].map(T::from_f64), T::ONE / whole(counts[0] * counts[1]));
        let centre = [region[2], region[1]].map(|at| at * self.scale.cast());
        let place = |axis: usize, bin: usize, sample: usize| {
            let bins =
                bin as f64 + (sample as f64 + 0.5) / counts[axis] as f64 - self.bins[axis] as f64 / 2.0;
            T::from_f64(bins) * sizes[axis]
        };
        for bin in 0..extent.bins {
            for y in (0..counts[0]).map(|sample| place(0, bin / self.bins[1], sample)) {
                for x in (0..counts[1]).map(|sample| place(1, bin % self.bins[1], sample)) {
                    let at = [y * cosine - x * sine + centre[0], x * cosine + y * sine + centre[1]];
                    if (0..2).all(|axis| at[axis] >= -T::ONE && at[axis] <= whole(extent.size[axis])) {
                        visit(bin, Point { at, weight, ..Point::default() }.clamped(extent.size));
                    }
                }
            }
        }
    }
}

impl Sampling for Rotated {
    type Sampler = Self;

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let [_, channels, ..] = shapes.input_dims::<4>(0)?;
        infer_regions(shapes, Self::COLUMNS, channels, self.bins)
    }

    fn sampler(&self, _: &Shape) -> Self {
        *self
    }
}

parameters! {
    struct ShiftedParameters {
        /// Turns the coordinates of the regions into those of the feature map.
        spatial_scale: f32,
        /// The channels of the result.
        output_dim: i32,
        /// The positions along each axis that have planes of their own.
        group_size: i32,
        /// The bins along each axis.
        pooled_size: i32,
        /// The parts along each axis that have offsets of their own; pooled_size if it is 0.
        part_size: i32 = 0,
        /// The samples along each axis of a bin.
        sample_per_part: i32 = 1,
        /// The share of a region's size that an offset of 1 moves a part by.
        trans_std: f32 = 0.0,
        /// Whether to leave out the offsets.
        no_trans: bool = false,
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Shifted {
    pooling: Sensitive,
    parts: usize,
    samples: usize,
    /// How many adjacent channels of the result share their offsets, or 0 if there are no offsets.
    sharing: usize,
    gain: f64,
}

impl Shifted {
    fn new(given: ShiftedParameters) -> Result<Self> {
        let ShiftedParameters { part_size, sample_per_part: samples, trans_std: gain, .. } = given;
        let pooling =
            Sensitive::new(given.spatial_scale, given.output_dim, given.pooled_size, given.group_size)?;
        ensure!(part_size >= 0, "part_size is {part_size}, which is negative");
        ensure!(
            (1..=MAX_SAMPLES).contains(&samples),
            "sample_per_part is {samples}, but must be from 1 to {MAX_SAMPLES}"
        );
        ensure!((0.0..=1.0).contains(&gain), "trans_std is {gain}, but must be from 0 to 1");
        let parts = if part_size == 0 { pooling.bins } else { part_size as usize };
        let sharing = if given.no_trans { 0 } else { pooling.channels };
        Ok(Self { pooling, parts, samples: samples as usize, sharing, gain: gain.into() })
    }
}

impl Sampler for Shifted {
    const KERNEL: &'static str = "shifted";
    const COLUMNS: usize = 5;

    fn has_offsets(&self) -> bool {
        self.sharing > 0
    }

    #[inline]
    fn for_each<T: Float>(
        &self,
        extent: &Extent,
        guides: Guides<T>,
        channel: usize,
        mut visit: impl FnMut(usize, Point<T>),
    ) {
        let Self { pooling: Sensitive { bins, side, .. }, parts, samples, .. } = *self;
        let extents = [0, 1].map(|axis| self.pooling.extent(guides.region, axis, 0.5));
        let (class, gains) =
            (channel / self.sharing.max(1), extents.map(|(_, size)| size * self.gain.cast()));
        for bin in 0..extent.bins {
            let place = [bin / bins, bin % bins];
            let cell = |cells: usize| place[0] * cells / bins * cells + place[1] * cells / bins;
            let slots = [1, 0].map(|plane| {
                if self.has_offsets() { (2 * class + plane) * parts * parts + cell(parts) } else { 0 }
            });
            // Samples that are over half a pixel off the plane don't count.
            let along = |axis: usize| {
                let shift = guides.offsets.get(slots[axis]).map_or(T::ZERO, |&offset| offset * gains[axis]);
                let width = extents[axis].1 / whole(bins);
                let start = whole::<T>(place[axis]) * width + extents[axis].0 + shift;
                let all =
                    (0..samples).map(move |sample| start + whole::<T>(sample) * (width / whole(samples)));
                all.filter(move |at| (-0.5..=extent.size[axis] as f64 - 0.5).contains(&at.to_f64()))
            };
            let (plane, weight) = (cell(side), T::ONE / whole(along(0).count() * along(1).count()));
            for y in along(0) {
                along(1).for_each(|x| {
                    visit(bin, Point { plane, at: [y, x], weight, slots, gains }.clamped(extent.size))
                });
            }
        }
    }
}

impl Sampling for Shifted {
    type Sampler = Self;

    fn input_count(&self) -> usize {
        2 + usize::from(self.has_offsets())
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.pooling.infer_shapes(shapes)?;
        if !self.has_offsets() {
            return Ok(());
        }
        shapes.set_input(2, [shapes.input(1).dim(0), None, Some(self.parts), Some(self.parts)])?;
        let fits =
            |planes: usize| planes.is_multiple_of(2) && self.pooling.channels.is_multiple_of(planes / 2);
        ensure!(
            shapes.input(2).dim(1).is_none_or(fits),
            "trans must have two channels for each class, and the number of classes must divide output_dim"
        );
        Ok(())
    }

    fn sampler(&self, last: &Shape) -> Self {
        Self { sharing: if self.has_offsets() { self.pooling.channels / (last[1] / 2) } else { 0 }, ..*self }
    }
}
