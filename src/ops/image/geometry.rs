//! Cropping, flipping and resizing images, and giving them borders.

use super::first_axis;
use crate::array::{Array, Arrays};
use crate::cuda::{self, Divisor, Grid};
use crate::device::Device;
use crate::engine::elementwise::GpuElements;
use crate::engine::formula::{Formula, Steps, Values, expanded, only};
use crate::engine::prelude::*;
use crate::engine::{Op, OpKernel};
use crate::image::{Border, Frame, Interpolation, Resizing, Size, nearest, with_shorter_side};
use crate::ops::random::Stream;

pub fn definitions() -> Vec<Definition> {
    let flip = |name, alias, summary, axis| {
        Definition::new(name, summary, move |()| expanded(Flip(axis))).aliases(&[alias]).gpu_kernel()
    };
    let random_flip = |name, alias, summary, always| {
        let build = move |()| Ok(Sometimes(Op::named(always, &[], 1)?));
        Definition::new(name, summary, build).aliases(&[alias]).no_gradient().gpu_kernel()
    };
    vec![
        Definition::new("_image_crop", "Cuts a rectangle out of an image or a batch.", |crop: Crop| {
            ensure!(
                crop.x >= 0 && crop.y >= 0,
                "x is {} and y is {}, but neither may be negative",
                crop.x,
                crop.y
            );
            positive_size(crop.width.into(), crop.height.into())?;
            expanded(crop)
        })
        .aliases(&["_npx__image_crop"])
        .gpu_kernel(),
        flip("_image_flip_left_right", "_npx__image_flip_left_right", "Reverses the columns of an image.", 1),
        flip("_image_flip_top_bottom", "_npx__image_flip_top_bottom", "Reverses the rows of an image.", 0),
        random_flip(
            "_image_random_flip_left_right",
            "_npx__image_random_flip_left_right",
            "Reverses the columns of an image, half of the time.",
            "_image_flip_left_right",
        ),
        random_flip(
            "_image_random_flip_top_bottom",
            "_npx__image_random_flip_top_bottom",
            "Reverses the rows of an image, half of the time.",
            "_image_flip_top_bottom",
        ),
        Definition::new("_image_resize", "Resizes an image or a batch.", |given: ToSize| {
            let (size, keeps_ratio) = match given.size[..] {
                [side] => (positive_size(side, side)?, given.keep_ratio),
                [width, height] => (positive_size(width, height)?, false),
                _ => bail!("size has {} numbers, but must have 1 or 2", given.size.len()),
            };
            Ok(Resize { size, keeps_ratio, interpolation: Interpolation::from_code(given.interp)? })
        })
        .aliases(&["_npx__image_resize"])
        .no_gradient()
        .gpu_kernel(),
        Definition::new(
            "_cvimresize",
            "Resizes an image to a width and a height.",
            |ToSides { w, h, interp }| {
                let size = positive_size(w.into(), h.into())?;
                Ok(Resize { size, keeps_ratio: false, interpolation: Interpolation::from_code(interp)? })
            },
        )
        .aliases(&["_npi_cvimresize"])
        .inputs(&["src"])
        .input_kind("NDArray")
        .no_gradient()
        .gpu_kernel(),
        Definition::new("_cvcopyMakeBorder", "Puts a border around an image.", Framed::new)
            .inputs(&["src"])
            .input_kind("NDArray")
            .no_gradient(),
    ]
}

fn positive_size(width: i64, height: i64) -> Result<Size> {
    ensure!(
        width > 0 && height > 0,
        "the size has width {width} and height {height}, but both must be positive"
    );
    Ok([height as usize, width as usize])
}

/// The inference of an operator that changes the height and the width of an image or a batch.
fn infer_size(shapes: &mut Shapes, size: impl FnOnce(Option<Size>) -> Result<Option<Size>>) -> Result<()> {
    let Some(mut dims) = shapes.input(0).dims().map(Axes::from_slice) else { return Ok(()) };
    let first = first_axis(dims.len())?;
    ensure!(!dims[first..].contains(&Some(0)), "{} is an empty image", shapes.name_of_input(0));
    let size = size(dims[first].zip(dims[first + 1]).map(Size::from))?;
    dims[first..first + 2].copy_from_slice(&size.map_or([None; 2], |size| size.map(Some)));
    shapes.set_output(0, dims)
}

/// The size and the channels of an image, or of those of a batch.
fn layout(shape: &Shape) -> (Size, usize) {
    let &[height, width, channels] = shape.last_chunk().expect("inference has checked the rank");
    ([height, width], channels)
}

parameters! {
    struct Crop {
        /// The first column.
        x: i32,
        /// The first row.
        y: i32,
        /// How many columns.
        width: i32,
        /// How many rows.
        height: i32,
    }
}

impl Crop {
    /// Where it starts and ends along the rows, and along the columns.
    fn ranges(&self) -> [[usize; 2]; 2] {
        [(self.y, self.height), (self.x, self.width)]
            .map(|(start, len)| [start as usize, start as usize + len as usize])
    }
}

impl Formula for Crop {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let [[top, bottom], [left, right]] = self.ranges();
        infer_size(shapes, |size| {
            ensure!(
                size.is_none_or(|[height, width]| bottom <= height && right <= width),
                "x, y, width and height give rows {top}:{bottom} and columns {left}:{right}, not all within the image"
            );
            Ok(Some([bottom - top, right - left]))
        })
    }

    fn emit(&self, s: &mut Steps, inputs: &[Value]) -> Result<Values> {
        let (shape, [[top, bottom], [left, right]]) = (s.shape(inputs[0]), self.ranges());
        let batch = if first_axis(shape.rank())? == 1 { "None," } else { "" };
        let (begin, end) = (format!("({batch}{top},{left})"), format!("({batch}{bottom},{right})"));
        s.apply("slice", inputs, &[("begin", &begin), ("end", &end)]).map(only)
    }
}

/// Reverses the rows (0) or the columns (1).
struct Flip(usize);

fn infer_flip(shapes: &mut Shapes) -> Result<()> {
    shapes.same([0], [0])?.rank().map(first_axis).transpose().map(drop)
}

impl Formula for Flip {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        infer_flip(shapes)
    }

    fn emit(&self, s: &mut Steps, inputs: &[Value]) -> Result<Values> {
        let axis = first_axis(s.shape(inputs[0]).rank())? + self.0;
        s.apply("reverse", inputs, &[("axis", &axis)]).map(only)
    }
}

/// Applies a flip half of the time.
struct Sometimes(Op);

impl Operator for Sometimes {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Composite
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        infer_flip(shapes)
    }

    fn compose(&self, _: &OpKernel, inputs: &[Array], device: Device) -> Result<Arrays> {
        let flips = Stream::next(device)?.words_of(0).coin();
        Ok(Arrays::from_iter([if flips { self.0.run_on([inputs[0].clone()])? } else { inputs[0].clone() }]))
    }
}

parameters! {
    struct ToSize {
        /// The width and the height, or one number for both.
        size: Tuple<i64> = Tuple::new(),
        /// Whether a single size is that of the shorter side, and the other follows in proportion.
        keep_ratio: bool = false,
        /// 0 for the nearest pixel, 1 for linear, 2 for cubic, 3 for area or 4 for Lanczos interpolation.
        interp: i32 = 1,
    }
}

parameters! {
    struct ToSides {
        /// The width of the result.
        w: i32,
        /// Its height.
        h: i32,
        /// 0 for the nearest pixel, 1 for linear, 2 for cubic, 3 for area or 4 for Lanczos interpolation.
        interp: i32 = 1,
    }
}

struct Resize {
    size: Size,
    keeps_ratio: bool,
    interpolation: Interpolation,
}

impl Resize {
    fn plan(&self, call: &Call) -> Result<Option<Resizing>> {
        let ((old, channels), (new, _)) = (layout(call.inputs[0].shape), layout(call.outputs[0].shape));
        (call.inputs[0].size() > 0).then(|| Resizing::new(old, new, channels, self.interpolation)).transpose()
    }
}

impl Operator for Resize {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let in_proportion = |old| with_shorter_side(old, self.size[0]);
        infer_size(shapes, |old| Ok(if self.keeps_ratio { old.map(in_proportion) } else { Some(self.size) }))
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        ensure!(
            types.same([0], [0])? != Some(DType::Bool),
            "an image of type bool can't be resized; cast it"
        );
        Ok(())
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (data, Some(plan)) = (call.inputs[0], self.plan(call)?) else { return Ok(()) };
        with_type!(any data.dtype, T => plan.run::<T>(data.data(), call.outputs[0].data_mut()))
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let Some(Resizing { rows, columns, .. }) = self.plan(call)? else { return Ok(()) };
        let (data, output) = (call.inputs[0], &call.outputs[0]);
        let ((old, channels), (new, _)) = (layout(data.shape), layout(output.shape));
        let taps = [call.upload(&rows.all)?, call.upload(&columns.all)?];
        cuda::Kernel::new("image", "resize").of(Resizing::arithmetic(data.dtype)).launch_struct(
            call.device.id,
            Grid::elements(output.size()),
            &[
                &[GpuElements::from(data), GpuElements::from(output)],
                &taps.each_ref().map(|taps| taps.view().address()),
                &[rows.width, columns.width, old[0], old[1], output.size()],
                &[channels, new[0], new[1]].map(Divisor::new),
            ],
        )
    }
}

parameters! {
    struct Margins {
        /// How many rows to add above.
        top: i32,
        /// How many below.
        bot: i32,
        /// How many columns to add on the left.
        left: i32,
        /// How many on the right.
        right: i32,
        /// 0 for a constant, 1 to repeat the edge, 2 to reflect, 3 to wrap around, or 4 to reflect about the edge.
        r#type: i32 = 0,
        /// The constant for the first three channels, unless `values` is given.
        value: f64 = 0.0,
        /// The constant for each channel. Missing ones are 0.
        values: Tuple<f64> = Tuple::new(),
    }
}

struct Framed {
    frame: Frame,
    given: Margins,
}

impl Framed {
    fn new(given: Margins) -> Result<Self> {
        let Margins { top, bot, left, right, .. } = given;
        ensure!(top.min(bot).min(left).min(right) >= 0, "top, bot, left and right may not be negative");
        let [before, after] =
            [[top, left], [bot, right]].map(|margins| margins.map(|margin| margin as usize));
        Ok(Self { frame: Frame { before, after, border: Border::from_code(given.r#type)? }, given })
    }
}

impl Operator for Framed {
    fn writes(&self, _: Mode) -> Writes {
        Writes::InSteps
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.input_dims::<3>(0)?;
        infer_size(shapes, |old| Ok(old.map(|old| self.frame.around(old))))
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (data, Margins { value, values, .. }) = (call.inputs[0], &self.given);
        let (size, channels) = layout(data.shape);
        let constant = |channel| {
            if values.is_empty() && channel < 3 {
                *value
            } else {
                values.get(channel).copied().unwrap_or(0.0)
            }
        };
        with_type!(any data.dtype, T => {
            let fill = Scratch::collect((0..channels).map(constant).map(nearest::<T>))?;
            self.frame.draw(data.bytes(), size, bytemuck::cast_slice(&fill), call.outputs[0].bytes_mut());
        });
        Ok(())
    }
}
