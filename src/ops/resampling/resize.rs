//! Changing the size of whole planes: `BilinearResize2D` and `AdaptiveAvgPooling2D`.

use super::positive_pair;
use super::separable::{Table, Windows, evenly, neighbours, resample};
use crate::engine::prelude::*;

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new(
            "_contrib_BilinearResize2D",
            "Resizes each plane of an NCHW array by bilinear interpolation.",
            |given: Bilinear| resample(given.checked()?),
        )
        .inputs(&["data", "like"]),
        Definition::new(
            "_contrib_AdaptiveAvgPooling2D",
            "Averages each plane of an NCHW array down, or up, to a given height and width.",
            |Adaptive { output_size }| {
                resample(Average(match output_size[..] {
                    [] => [1, 1],
                    [both] => positive_pair("output_size", &[both, both])?,
                    [_, _] => positive_pair("output_size", &output_size)?,
                    _ => bail!("output_size has {} numbers, but must have 2", output_size.len()),
                }))
            },
        ),
    ]
}

/// The inference of an operator that maps the height (axis 0) and the width (axis 1) of input 0.
fn infer_planes(shapes: &mut Shapes, size: impl Fn(usize, Dim) -> Result<Dim>) -> Result<()> {
    let [batch, channels, height, width] = shapes.input_dims(0)?;
    ensure!(height != Some(0) && width != Some(0), "data has empty planes, which can't be resized");
    shapes.set_output(0, [batch, channels, size(0, height)?, size(1, width)?])
}

choices! {
    enum Sizing {
        Size = "size", Like = "like", OddScale = "odd_scale",
        EvenDown = "to_even_down", EvenUp = "to_even_up", OddDown = "to_odd_down", OddUp = "to_odd_up",
    }
}

parameters! {
    struct Bilinear {
        /// The height of the result in mode `size`, unless scale_height is given.
        height: i32 = 1,
        /// Likewise its width.
        width: i32 = 1,
        /// The factor on the height, in the modes `size` and `odd_scale`.
        scale_height: Option<f32> = None,
        /// The factor on the width.
        scale_width: Option<f32> = None,
        /// Where the size comes from: the parameters, the input `like`, a scale that treats an odd size as the
        /// gaps between its pixels, or the nearest even or odd size.
        mode: Sizing = Sizing::Size,
        /// Whether the centres of the corner pixels stay in place, not their outer edges.
        align_corners: bool = true,
    }
}

impl Bilinear {
    fn checked(self) -> Result<Self> {
        positive_pair("(height, width)", &[self.height.into(), self.width.into()])?;
        let has_scales = self.scale_height.and(self.scale_width).is_some();
        ensure!(has_scales || self.mode != Sizing::OddScale, "odd_scale needs scale_height and scale_width");
        Ok(self)
    }

    fn size(&self, axis: usize, old: Dim) -> Dim {
        let scale = [self.scale_height, self.scale_width][axis];
        let scaled = |length: usize| scale.map(|scale| (length as f32 * scale) as usize);
        let odd = old.map(|old| old % 2);
        match self.mode {
            Sizing::Like => None,
            Sizing::Size if scale.is_none() => Some([self.height, self.width][axis] as usize),
            Sizing::Size => scaled(old?),
            Sizing::OddScale => Some(scaled(old? - odd?)?.saturating_add(odd?)),
            Sizing::EvenDown => Some(old? - odd?),
            Sizing::EvenUp => Some(old? + odd?),
            Sizing::OddDown => Some(old? + odd? - 1),
            Sizing::OddUp => Some(old? - odd? + 1),
        }
    }
}

impl Windows for Bilinear {
    fn infer_types(&self, types: &mut Types) -> Result<()> {
        let dtype = types.same([0], [0])?;
        (1..types.input_count()).for_each(|like| types.suggest_input(like, dtype));
        types.require_float(0)
    }

    fn input_count(&self) -> usize {
        1 + usize::from(self.mode == Sizing::Like)
    }

    fn has_regions(&self) -> bool {
        false
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let like = if self.mode == Sizing::Like { shapes.input_dims(1)? } else { [None; 4] };
        infer_planes(shapes, |axis, old| {
            let size = like[2 + axis].or(self.size(axis, old));
            ensure!(size != Some(0), "the result would have a {} of 0", ["height", "width"][axis]);
            Ok(size)
        })
    }

    fn fill(&self, table: &mut Table, _: &Shape, _: Option<Tensor>) -> Result<()> {
        let (plane, bins) = (table.plane, table.bins);
        table.push(Some(0), |axis, bin| {
            let (old, new, bin) = (plane[axis] as f64, bins[axis] as f64, bin as f64);
            let at = match self.align_corners {
                _ if bins[axis] == 1 => 0.0,
                true => bin * (old - 1.0) / (new - 1.0),
                false => (bin + 0.5) * old / new - 0.5,
            };
            (0, neighbours(at, plane[axis], 1.0))
        })
    }
}

parameters! {
    struct Adaptive {
        /// The height and the width of the result, or one number for both. The default is 1.
        output_size: Tuple<i64> = Tuple::new(),
    }
}

struct Average([usize; 2]);

impl Windows for Average {
    fn input_count(&self) -> usize {
        1
    }

    fn has_regions(&self) -> bool {
        false
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        infer_planes(shapes, |axis, _| Ok(Some(self.0[axis])))
    }

    fn fill(&self, table: &mut Table, _: &Shape, _: Option<Tensor>) -> Result<()> {
        let plane = table.plane;
        table.push(Some(0), |axis, bin| {
            let (bin, length, count) = (bin as u128, plane[axis] as u128, self.0[axis] as u128);
            (0, evenly((bin * length / count) as usize, ((bin + 1) * length).div_ceil(count) as usize))
        })
    }
}
