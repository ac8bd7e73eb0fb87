//! Operators that read images at other places than their pixels' own: resizing, regions and warps.
//!
//! Each gives only its geometry. `separable.rs` serves those whose bins are a run of rows by a run of columns,
//! and `points.rs` those that interpolate at arbitrary points. Both have the loops, kernels and gradients.

mod grid;
pub mod points;
mod region_points;
mod regions;
mod resize;
mod separable;

use super::positions::within;
use crate::engine::prelude::*;

pub fn definitions() -> Vec<Definition> {
    let families = [grid::definitions, region_points::definitions, regions::definitions, resize::definitions];
    families.iter().flat_map(|family| family()).map(Definition::gpu_kernel).collect()
}

/// The most samples along each axis of a bin.
const MAX_SAMPLES: i32 = 1024;

/// Checks a parameter that is a height and a width.
fn positive_pair(name: &str, size: &[i64]) -> Result<[usize; 2]> {
    let &[height, width, ..] = size else { bail!("{name} has {} numbers, but must have 2", size.len()) };
    ensure!(height > 0 && width > 0, "{name} is ({height},{width}), but must be positive");
    Ok([height as usize, width as usize])
}

fn check_scale(scale: f32) -> Result<()> {
    ensure!((0.0..=1.0).contains(&scale), "spatial_scale is {scale}, but must be from 0 to 1");
    Ok(())
}

/// The image that a row of `rois` belongs to. A row whose image has a negative index is padding.
fn image_of<T: Float>(region: &[T], images: usize) -> Result<Option<usize>> {
    let image = region[0].to_i64();
    if image >= 0 && !region.iter().all(|value| value.to_f64().is_finite()) {
        return Err(not_a_box(region));
    }
    (image >= 0).then(|| within("the first column of rois", image, 0, images)).transpose()
}

fn not_a_box<T: Float>(region: &[T]) -> Error {
    Error::invalid(format!("rois has the row {region:?}, which is not a box")).deferred()
}

/// The inference of an operator that gives each row of `rois`, its input 1, these channels and bins.
fn infer_regions(shapes: &mut Shapes, columns: usize, channels: Dim, bins: [usize; 2]) -> Result<()> {
    shapes.set_input(1, [None, Some(columns)])?;
    shapes.set_output(0, [shapes.input(1).dim(0), channels, Some(bins[0]), Some(bins[1])])
}

/// The parameters of position-sensitive pooling, where a bin's place decides which plane it reads.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Sensitive {
    channels: usize,
    /// The bins along each axis.
    bins: usize,
    /// A channel of the result has `side * side` planes.
    side: usize,
    scale: f64,
}

impl Sensitive {
    fn new(scale: f32, output_dim: i32, pooled_size: i32, group_size: i32) -> Result<Self> {
        check_scale(scale)?;
        let given = [("output_dim", output_dim), ("pooled_size", pooled_size), ("group_size", group_size)];
        for (name, value) in given {
            ensure!(value > 0, "{name} is {value}, but must be positive");
        }
        let [channels, bins, side] = given.map(|(_, value)| value as usize);
        Ok(Self { channels, bins, side, scale: scale.into() })
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let planes = self.channels.saturating_mul(self.side * self.side);
        ensure!(
            shapes.input_dims::<4>(0)?[1].is_none_or(|channels| channels == planes),
            "data must have {planes} channels, which is output_dim times the square of group_size"
        );
        infer_regions(shapes, 5, Some(self.channels), [self.bins; 2])
    }

    /// Where a region starts along the rows (0) or columns (1), and its size there.
    fn extent<T: Float>(&self, region: &[T], axis: usize, shift: f64) -> (T, T) {
        let edge = |at: usize, past: f64| {
            T::from_f64(region[at].to_f64().round() + past) * self.scale.cast() - shift.cast()
        };
        let start = edge(2 - axis, 0.0);
        (start, (edge(4 - axis, 1.0) - start).to_f64().max(0.1).cast())
    }
}
