//! Arithmetic on lists of boxes: `box_iou`, `box_decode` and `box_encode`.

use super::geometry::{Format, centered, cornered, decode, encode, four, overlap};
use crate::cpu::lanewise::per_task;
use crate::cpu::threads;
use crate::cuda::{Argument, Divisor, Grid, Kernel};
use crate::engine::prelude::*;
use crate::ops::positions::{whole_numbers, within};

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new(
            "_contrib_box_iou",
            "The intersection over union of each pair of boxes.",
            Ok::<Overlaps, _>,
        )
        .inputs(&["lhs", "rhs"]),
        Definition::new("_contrib_box_decode", "Turns offsets from anchors into corners.", Ok::<Decode, _>)
            .inputs(&["data", "anchors"]),
        Definition::new(
            "_contrib_box_encode",
            "Gives the offsets from each positive anchor to the box that it is matched with, and a mask.",
            |()| Ok(Encode),
        )
        .inputs(&["samples", "matches", "anchors", "refs", "means", "stds"]),
    ]
}

/// Launches a kernel of kernels/boxes.cu over `count` results, which go through the boxes of input 1 in turn.
fn launch(
    call: &mut Call,
    name: &'static str,
    count: usize,
    format: Format,
    more: &dyn Argument,
) -> Result<()> {
    call.widened(|call| {
        let options = [call.outputs[0].address(), count, (format == Format::Center).into()];
        Kernel::new("boxes", name).of(call.inputs[0].dtype).launch_struct(
            call.device.id,
            Grid::elements(count),
            &[&call.input_addresses::<2>(), &options, &Divisor::new(call.inputs[1].size() / 4), more],
        )
    })
}

parameters! {
    struct Overlaps {
        /// Left, top, right and bottom, or the centre, the width and the height.
        format: Format = Format::Corner,
    }
}

impl Operator for Overlaps {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let mut pairs = Axes::new();
        for (input, name) in ["lhs", "rhs"].into_iter().enumerate() {
            let shape = shapes.input(input);
            match shape.dims() {
                None => return Ok(()),
                Some([boxes @ .., None | Some(4)]) if !boxes.is_empty() => pairs.extend_from_slice(boxes),
                _ => bail!("{name} has shape {shape}, but must have at least 2 axes, the last of length 4"),
            }
        }
        shapes.set_output(0, pairs)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| {
            let ([left, right], count) = (*leading(&mut call.inputs), call.inputs[1].size() / 4);
            let task = per_task(count);
            with_type!(float left.dtype, T => {
                let corners = |boxes: &[T], at: usize| self.format.corners(four(boxes, 4 * at));
                let (left, right) = (left.data::<T>(), right.data::<T>());
                threads::for_each_chunk(call.outputs[0].data_mut::<T>(), task * count.max(1), |index, rows| {
                    for (row, at) in rows.chunks_mut(count).zip(index * task..) {
                        let own = corners(left, at);
                        row.iter_mut().zip(0..).for_each(|(pair, other)| *pair = overlap(own, corners(right, other)));
                    }
                });
            });
            Ok(())
        })
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        launch(call, "overlaps", call.outputs[0].size(), self.format, &())
    }
}

parameters! {
    struct Decode {
        /// The factor on the horizontal shift.
        std0: f32 = 1.0,
        /// The factor on the vertical shift.
        std1: f32 = 1.0,
        /// The factor on the logarithm of the width.
        std2: f32 = 1.0,
        /// The factor on the logarithm of the height.
        std3: f32 = 1.0,
        /// If positive, the most that those logarithms may be.
        clip: f32 = -1.0,
        /// How the anchors are given.
        format: Format = Format::Center,
    }
}

impl Decode {
    /// The factor on each offset, and then the most that each may be.
    fn rules(&self) -> [[f64; 4]; 2] {
        let most = if self.clip > 0.0 { self.clip.into() } else { f64::INFINITY };
        [
            [self.std0, self.std1, self.std2, self.std3].map(f64::from),
            [f64::INFINITY, f64::INFINITY, most, most],
        ]
    }
}

impl Operator for Decode {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.set_input(0, [None, shapes.input(1).dim(1), Some(4)])?;
        let count = shapes.same([0], [0])?.dim(1);
        shapes.set_input(1, [Some(1), count, Some(4)])
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| {
            let ([codes, anchors], task) = (*leading(&mut call.inputs), 4 * per_task(16));
            with_type!(float codes.dtype, T => {
                let [factors, most] = self.rules().map(|rule| rule.map(T::from_f64));
                let (codes, anchors) = (codes.data::<T>(), anchors.data::<T>());
                threads::for_each_chunk(call.outputs[0].data_mut::<T>(), task, |index, boxes| {
                    for (corners, start) in boxes.chunks_mut(4).zip((index * task..).step_by(4)) {
                        let code = std::array::from_fn(|at| (codes[start + at] * factors[at]).clamp(T::LOWEST, most[at]));
                        let anchor = self.format.centre(four(anchors, start % anchors.len()));
                        corners.copy_from_slice(&cornered(decode(code, anchor)));
                    }
                });
            });
            Ok(())
        })
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        launch(call, "decode", call.outputs[0].size() / 4, self.format, &self.rules())
    }
}

struct Encode;

impl Encode {
    fn compute<T: Float>(call: &mut Call) -> Result<()> {
        let (count, choices) = (call.inputs[0].shape[1], call.inputs[3].shape[1]);
        let [samples, matches, anchors, boxes, means, deviations] =
            leading(&mut call.inputs).map(Tensor::data::<T>);
        call.outputs.iter_mut().try_for_each(|output| output.fill(0))?;
        let [targets, masks] = leading(&mut call.outputs).each_mut().map(TensorMut::data_mut::<T>);
        for anchor in (0..samples.len()).filter(|&anchor| samples[anchor].to_f64() > 0.5) {
            let matched = anchor / count * choices + within("matches", matches[anchor].to_i64(), 0, choices)?;
            let code = encode(centered(four(boxes, 4 * matched)), centered(four(anchors, 4 * anchor)));
            for at in 0..4 {
                (targets[4 * anchor + at], masks[4 * anchor + at]) =
                    ((code[at] - means[at]) / deviations[at], T::ONE);
            }
        }
        Ok(())
    }

    /// Waits for the GPU, to report a match that is no box.
    fn launch(call: &mut Call) -> Result<()> {
        let (matches, choices) = (call.inputs[1], call.inputs[3].shape[1]);
        let mut first_bad = call.scratch(DType::Int64, 1)?;
        first_bad.view_mut().fill(-1)?;
        Kernel::new("boxes", "encode").of(matches.dtype).launch_struct(
            call.device.id,
            Grid::elements(matches.size()),
            &[
                &call.input_addresses::<6>(),
                &call.output_addresses::<2>(),
                &[first_bad.view().address(), matches.size(), choices],
                &Divisor::new(matches.shape[1]),
            ],
        )?;
        let Ok(anchor) = usize::try_from(whole_numbers(first_bad.view())?[0]) else { return Ok(()) };
        within("matches", whole_numbers(matches)?[anchor], 0, choices).map(drop)
    }
}

impl Operator for Encode {
    fn outputs(&self) -> Outputs {
        Outputs::visible(2)
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0, 1], [])?;
        let [batch, count] = shapes.input_dims(0)?;
        shapes.set_input(2, [batch, count, Some(4)])?;
        shapes.set_input(3, [batch, None, Some(4)])?;
        (4..6).try_for_each(|input| shapes.set_input(input, [Some(4)]))?;
        shapes.same([2], [0, 1]).map(drop)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| with_type!(float call.inputs[0].dtype, T => Self::compute::<T>(call)))
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        call.widened(Self::launch)
    }
}
