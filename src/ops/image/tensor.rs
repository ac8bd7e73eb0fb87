//! From pixels to the planes that a network takes.

use super::first_axis;
use crate::cpu::normalization::channels::{Affine, Channels};
use crate::cpu::threads;
use crate::cuda::{Divisor, Grid, Kernel};
use crate::engine::elementwise::GpuElements;
use crate::engine::prelude::*;
use crate::ops::normalization::Planes;

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new(
            "_image_to_tensor",
            "Turns pixels from 0 to 255 into float32 planes from 0 to 1.",
            |()| Ok(ToTensor),
        )
        .monitored_as("data")
        .aliases(&["_npx__image_to_tensor"])
        .no_gradient()
        .gpu_kernel(),
        Definition::new(
            "_image_normalize",
            "Subtracts a mean from each channel, and divides by a deviation.",
            Ok::<Normalize, _>,
        )
        .monitored_as("data")
        .aliases(&["_npx__image_normalize"])
        .gpu_kernel(),
    ]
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

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let (data, output) = (call.inputs[0], &call.outputs[0]);
        let (_, channels, pixels) = output.shape.around(first_axis(data.shape.rank())?);
        Kernel::new("image", "to_tensor").launch_struct(
            call.device.id,
            Grid::elements(data.size()),
            &[
                &GpuElements::from(data),
                &output.address(),
                &data.size(),
                &[channels, pixels].map(Divisor::new),
            ],
        )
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

impl Normalize {
    fn of_channel(&self, channel: usize) -> [f32; 2] {
        [&self.mean, &self.std].map(|values| values[channel % values.len()])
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
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let shape = call.inputs[0].shape;
        if shape.size() == 0 {
            return Ok(());
        }
        let (outer, channels, inner) = shape.around(first_axis(shape.rank())?);
        let affine = |channel: usize| {
            let [mean, deviation] = self.of_channel(channel).map(f64::from);
            Affine { center: mean, scale: deviation.recip(), shift: 0.0, gain: 0.0 }
        };
        call.widened(|call| {
            with_type!(float call.inputs[0].dtype, T => {
                Channels { outer, channels, inner }.apply::<T>(call.inputs[0].data(), None, &affine, None, call.outputs[0].data_mut())
            })
        })
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let data = call.inputs[0];
        if data.size() == 0 {
            return Ok(());
        }
        let (outer, channels, inner) = data.shape.around(first_axis(data.shape.rank())?);
        let mut statistics = Scratch::new(channels)?;
        statistics.iter_mut().enumerate().for_each(|(channel, pair)| *pair = self.of_channel(channel));
        let statistics = call.upload(&statistics)?;
        let planes = Planes::new(Channels { outer, channels, inner }, data, None, &call.outputs[0]);
        Kernel::new("image", "normalize").of(data.dtype).launch_struct(
            call.device.id,
            planes.grid(data.dtype),
            &[&statistics.view().address(), &planes],
        )
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let scale = Self { mean: Tuple::from_slice(&[0.0]), std: self.std.clone() };
        let gradient = g.custom("_backward_image_normalize", scale, &[g.head(0)], &[g.spec(g.input(0))])?;
        g.set(0, gradient[0])
    }
}
