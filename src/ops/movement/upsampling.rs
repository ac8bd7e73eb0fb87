//! `UpSampling`: enlarges images by repeating pixels, or with a deconvolution of each channel.

use super::plan::Piece;
use super::{Moved, Movement, Plan, array_count, scaled};
use crate::cpu::movement::View;
use crate::engine::prelude::*;
use crate::engine::{Op, registry};

pub fn definition() -> Definition {
    Definition::new("UpSampling", "Enlarges images by a whole factor.", UpSampling::new)
        .variadic("data", "num_args")
}

choices! { enum Sampling { Nearest = "nearest", Bilinear = "bilinear" } }
choices! { enum Merge { Concat = "concat", Sum = "sum" } }

parameters! {
    struct Parameters {
        /// The factor by which the first input's height and width grow.
        scale: i32,
        /// The number of channels, for bilinear sampling.
        num_filter: i32 = 0,
        /// Whether pixels are repeated, or interpolated with the weights in the second input.
        sample_type: Sampling,
        /// How nearest sampling merges several inputs, once each has the output's size.
        multi_input_mode: Merge = Merge::Concat,
        /// The number of inputs for nearest sampling.
        num_args: i32,
        /// A tuning hint, which has no effect.
        workspace: Mebibytes = Mebibytes(512),
    }
}

enum UpSampling {
    Nearest(Moved<Nearest>),
    Bilinear(Op),
}

impl UpSampling {
    fn new(
        Parameters { scale, num_filter, sample_type, multi_input_mode, num_args, .. }: Parameters,
    ) -> Result<Self> {
        ensure!(scale > 0, "scale is {scale}, but must be at least 1");
        let scale = scale as usize;
        if sample_type == Sampling::Nearest {
            let count = array_count("num_args", num_args)?;
            return Ok(Self::Nearest(Moved(Nearest { scale, count, merge: multi_input_mode })));
        }
        ensure!(num_filter > 0, "num_filter is {num_filter}, but must be the number of channels");
        let [kernel, stride, pad] =
            [2 * scale - scale % 2, scale, scale / 2].map(|side| format!("({side},{side})"));
        let channels = num_filter.to_string();
        let pairs = [
            ("kernel", &*kernel),
            ("stride", &stride),
            ("pad", &pad),
            ("num_filter", &channels),
            ("num_group", &channels),
        ];
        let built = registry::find("Deconvolution")?.instantiate(&pairs, None);
        built
            .map(Self::Bilinear)
            .map_err(|error| error.during(format_args!("with scale {scale} and num_filter {num_filter}")))
    }

    fn inner(&self) -> &dyn Operator {
        match self {
            Self::Nearest(nearest) => nearest,
            Self::Bilinear(deconvolution) => &**deconvolution,
        }
    }
}

impl Operator for UpSampling {
    fn input_count(&self) -> Option<usize> {
        self.inner().input_count()
    }

    fn input_name(&self, input: usize) -> Option<String> {
        let Self::Bilinear(deconvolution) = self else { return None };
        Some(deconvolution.name_of_input(input))
    }

    fn initializer(&self, input: usize) -> Option<&'static str> {
        (matches!(self, Self::Bilinear(_)) && input == 1).then_some(r#"["bilinear", {}]"#)
    }

    fn writes(&self, mode: Mode) -> Writes {
        self.inner().writes(mode)
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.inner().infer_shapes(shapes)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        self.inner().infer_types(types)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        self.inner().cpu(call)
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.inner().gpu(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        self.inner().gradient(g)
    }
}

struct Nearest {
    scale: usize,
    count: usize,
    merge: Merge,
}

impl Movement for Nearest {
    fn input_count(&self) -> Option<usize> {
        Some(self.count)
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let [batch, first, height, width] = shapes.input_dims(0).map_err(|error| error.during("data"))?;
        let (size, mut total) = ([height, width].map(|side| scaled(side, self.scale)), first);
        for input in 1..self.count {
            shapes.set_input(input, [batch, first.filter(|_| self.merge == Merge::Sum), None, None])?;
            let [_, channels, own @ ..] = shapes.input_dims::<4>(input)?;
            if self.merge == Merge::Concat {
                total = total.zip(channels).map(|(total, channels)| total.saturating_add(channels));
            }
            if let ([Some(height), Some(width)], [Some(rows), Some(columns)]) = (size, own) {
                let factor = height.checked_div(rows).unwrap_or(0);
                ensure!(
                    (rows * factor, columns.saturating_mul(factor)) == (height, width),
                    "the output's size, {height}x{width}, is not a multiple of input {input}'s, {rows}x{columns}"
                );
            }
        }
        shapes.set_output(0, [batch, total, size[0], size[1]])
    }

    fn plan(&self, inputs: &[&Shape], outputs: &[&Shape]) -> Result<Plan> {
        let (output, sums, mut end) = (outputs[0], self.merge == Merge::Sum && self.count > 1, 0);
        let pieces = inputs.iter().enumerate().map(|(input, shape)| {
            let factor = output[2].checked_div(shape[2]).unwrap_or(0);
            end = shape[1] + if sums { 0 } else { end };
            let to = View::whole(&[output[0], output[1], shape[2], factor, shape[3], factor]);
            let from = View::whole(shape).repeated(3, factor).repeated(5, factor);
            Piece { input, from, output: 0, to: to.narrowed(1, end - shape[1], shape[1], 1) }
        });
        Ok(Plan { background: sums.then_some(0.0), spreads: true, sums, ..Plan::of(pieces)? })
    }
}
