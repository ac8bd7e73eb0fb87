//! Operators that prepare images for a network.

use super::prelude::*;
use crate::cpu::normalization::channels::{Affine, Channels};
use crate::cpu::threads;

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new(
            "_image_to_tensor",
            "Turns pixels from 0 to 255 into float32 planes from 0 to 1.",
            |()| Ok(ToTensor),
        )
        .aliases(&["_npx__image_to_tensor"])
        .no_gradient(),
        Definition::new(
            "_image_normalize",
            "Subtracts a mean from each channel, and divides by a deviation.",
            Ok::<Normalize, _>,
        )
        .aliases(&["_npx__image_normalize"]),
    ]
}

/// The first of the three axes of an image that may be one of a batch.
fn first_axis(rank: usize) -> Result<usize> {
    ensure!(rank == 3 || rank == 4, "data has {rank} axes, but must have 3, or 4 for a batch");
    Ok(rank - 3)
}

struct ToTensor;

impl Operator for ToTensor {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(mut dims) = shapes.input(0).dims().map(Axes::from_slice) else { return Ok(()) };
        let first = first_axis(dims.len())?;
        dims[first..].rotate_right(1);
        shapes.set_output(0, dims)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.set_output(0, DType::Float32)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (data, output) = (call.inputs[0], &mut call.outputs[0]);
        let (_, channels, pixels) = output.shape.around(first_axis(data.shape.rank())?);
        threads::for_each_chunk(output.data_mut::<f32>(), pixels, |index, plane| {
            let start = index / channels * channels * pixels + index % channels;
            with_type!(any data.dtype, T => {
                for (y, x) in plane.iter_mut().zip(data.data::<T>()[start..].iter().step_by(channels)) {
                    *y = x.cast::<f32>() / 255.0;
                }
            });
        });
        Ok(())
    }
}

parameters! {
    struct Normalize {
        /// The mean of each channel, or one for all.
        mean: Tuple<f32> = Tuple::from_slice(&[0.0; 4]),
        /// The standard deviation of each channel, or one for all.
        std: Tuple<f32> = Tuple::from_slice(&[1.0; 4]),
    }
}

impl Operator for Normalize {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let data = shapes.same([0], [0])?;
        let Some(channels) = data.rank().map(first_axis).transpose()?.and_then(|axis| data.dim(axis)) else {
            return Ok(());
        };
        for (name, given) in [("mean", self.mean.len()), ("std", self.std.len())] {
            ensure!(
                given == 1 || given == channels,
                "{name} has {given} entries, but data has {channels} channels"
            );
        }
        Ok(())
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same()?;
        types.require_float(0)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let shape = call.inputs[0].shape;
        if shape.size() == 0 {
            return Ok(());
        }
        let (outer, channels, inner) = shape.around(first_axis(shape.rank())?);
        let affine = |channel: usize| {
            let [mean, deviation] =
                [&self.mean, &self.std].map(|values| f64::from(values[channel % values.len()]));
            Affine { center: mean, scale: deviation.recip(), shift: 0.0, gain: 0.0 }
        };
        call.widened(|call| {
            with_type!(float call.inputs[0].dtype, T => {
                Channels { outer, channels, inner }.apply::<T>(call.inputs[0].data(), None, &affine, call.outputs[0].data_mut())
            })
        })
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let scale = Self { mean: Tuple::from_slice(&[0.0]), std: self.std.clone() };
        let gradient = g.custom("_backward_image_normalize", scale, &[g.head(0)], &[g.spec(g.input(0))])?;
        g.set(0, gradient[0])
    }
}
