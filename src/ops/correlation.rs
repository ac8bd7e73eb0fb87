//! `Correlation`: compares each patch of one image with the patches around the same place in another.

use crate::cpu::movement::{self, View};
use crate::cpu::threads;
use crate::engine::prelude::*;

pub fn definitions() -> Vec<Definition> {
    let summary = "Compares patches of two images, with a channel for each displacement.";
    vec![Definition::new("Correlation", summary, Correlation::checked).inputs(&["data1", "data2"])]
}

parameters! {
    struct Correlation {
        /// The side of a patch, which must be odd.
        kernel_size: u32 = 1,
        /// The furthest displacement along each axis.
        max_displacement: u32 = 1,
        /// The step between patches of the first image.
        stride1: u32 = 1,
        /// The step between displacements.
        stride2: u32 = 1,
        /// The zeros added around both images.
        pad_size: u32 = 0,
        /// Whether to average products, not absolute differences.
        is_multiply: bool = true,
    }
}

/// Takes the two images and the head, and gives the gradient of one image.
struct Backward(Correlation, usize);

impl Correlation {
    fn checked(self) -> Result<Self> {
        ensure!(self.kernel_size % 2 == 1, "kernel_size is {}, but must be odd", self.kernel_size);
        ensure!(self.stride1 > 0 && self.stride2 > 0, "stride1 and stride2 must be positive");
        Ok(self)
    }

    /// The displacements along each axis.
    fn side(&self) -> usize {
        2 * (self.max_displacement / self.stride2) as usize + 1
    }

    /// What a sum is multiplied by.
    fn share<T: Float>(&self, data: &Shape) -> T {
        (f64::from(self.kernel_size).powi(2) * data[1] as f64).recip().cast()
    }

    /// The shape of padded images, and where the images are in them.
    fn padding(&self, data: &Shape) -> Result<(Shape, View)> {
        let pad = self.pad_size as usize;
        let padded = Shape::new([data[0], data[1], data[2] + 2 * pad, data[3] + 2 * pad])?;
        let inside = View::whole(&padded).narrowed(2, pad, data[2], 1).narrowed(3, pad, data[3], 1);
        Ok((padded, inside))
    }

    fn padded<T: Float>(&self, image: Tensor) -> Result<Scratch<T>> {
        let (shape, inside) = self.padding(image.shape)?;
        let mut padded = Scratch::<T>::zeroed(shape.size())?;
        movement::copy(
            size_of::<T>(),
            image.bytes(),
            &View::whole(image.shape),
            bytemuck::cast_slice_mut(&mut padded),
            &inside,
        );
        Ok(padded)
    }

    /// For one displacement, calls `visit` with where each row of the result starts, and where a row of its terms
    /// starts in a padded plane of each image.
    fn for_each_row(
        &self,
        result: &Shape,
        width: usize,
        displacement: usize,
        mut visit: impl FnMut(usize, [usize; 2]),
    ) {
        let [kernel, reach, stride, step] =
            [self.kernel_size, self.max_displacement, self.stride1, self.stride2].map(|value| value as usize);
        let [down, across] =
            [displacement / self.side(), displacement % self.side()].map(|at| reach % step + at * step);
        for row in 0..result[2] {
            for tap in 0..kernel * kernel {
                let corner = (row * stride + tap / kernel) * width + tap % kernel;
                visit(row * result[3], [corner + reach * width + reach, corner + down * width + across]);
            }
        }
    }

    fn compute<T: Float>(&self, call: &mut Call) -> Result<()> {
        let (data, result, stride) = (call.inputs[0].shape, call.outputs[0].shape, self.stride1 as usize);
        let (images, shape) =
            ([self.padded::<T>(call.inputs[0])?, self.padded(call.inputs[1])?], self.padding(data)?.0);
        threads::for_each_chunk(call.outputs[0].data_mut::<T>(), result[2] * result[3], |at, sums| {
            for plane in at / result[1] * data[1]..(at / result[1] + 1) * data[1] {
                self.for_each_row(result, shape[3], at % result[1], |row, starts| {
                    let [first, second] =
                        [0, 1].map(|which| &images[which][plane * shape[2] * shape[3] + starts[which]..]);
                    for (column, sum) in sums[row..][..result[3]].iter_mut().enumerate() {
                        let (a, b) = (first[column * stride], second[column * stride]);
                        *sum += if self.is_multiply { a * b } else { (a - b).abs() };
                    }
                });
            }
            sums.iter_mut().for_each(|sum| *sum *= self.share(data));
        });
        Ok(())
    }
}

/// Runs `compute` on an output of zeros, unless there is nothing to add.
fn accumulate(call: &mut Call, compute: impl FnOnce(&mut Call) -> Result<()>) -> Result<()> {
    call.widened(|call| {
        call.outputs[0].fill(0)?;
        if call.inputs[0].size() == 0 { Ok(()) } else { compute(call) }
    })
}

impl Operator for Correlation {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0, 1], [])?;
        let [batch, _, height, width] = shapes.input_dims(0)?;
        let span = 2 * self.max_displacement as usize + self.kernel_size as usize;
        let outputs = |length: usize| {
            let padded = length + 2 * self.pad_size as usize;
            ensure!(
                span <= padded,
                "kernel_size and max_displacement span {span} pixels, but a padded side has {padded}"
            );
            Ok((padded - span) / self.stride1 as usize + 1)
        };
        let channels = Some(self.side().saturating_mul(self.side()));
        shapes.set_output(
            0,
            [batch, channels, height.map(outputs).transpose()?, width.map(outputs).transpose()?],
        )
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        accumulate(call, |call| with_type!(float call.inputs[0].dtype, T => self.compute::<T>(call)))
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        (0..2).try_for_each(|input| {
            let (operands, spec) = ([g.input(0), g.input(1), g.head(0)], g.spec(g.input(input)));
            let gradient =
                g.custom("_backward_Correlation", Backward(self.clone(), input), &operands, &[spec])?;
            g.set(input, gradient[0])
        })
    }
}

impl Backward {
    fn compute<T: Float>(&self, call: &mut Call) -> Result<()> {
        let (&Self(ref forward, own), [first, second, head]) = (self, *leading(&mut call.inputs));
        let (data, result, stride) = (first.shape, head.shape, forward.stride1 as usize);
        let (images, (shape, inside)) =
            ([forward.padded::<T>(first)?, forward.padded(second)?], forward.padding(data)?);
        let (mut gradient, share) = (Scratch::<T>::zeroed(shape.size())?, forward.share::<T>(data));
        threads::for_each_chunk(&mut gradient, shape[2] * shape[3], |plane, sums| {
            let pixels = [0, 1].map(|which| &images[which][plane * sums.len()..]);
            for displacement in 0..result[1] {
                let head =
                    &head.data::<T>()[(plane / data[1] * result[1] + displacement) * result[2] * result[3]..];
                forward.for_each_row(result, shape[3], displacement, |row, starts| {
                    for (column, &head) in head[row..][..result[3]].iter().enumerate() {
                        let pair = [0, 1].map(|which| pixels[which][starts[which] + column * stride]);
                        let sign = if (pair[0] >= pair[1]) == (own == 0) { T::ONE } else { -T::ONE };
                        sums[starts[own] + column * stride] +=
                            share * head * if forward.is_multiply { pair[1 - own] } else { sign };
                    }
                });
            }
        });
        movement::copy(
            size_of::<T>(),
            bytemuck::cast_slice(&gradient),
            &inside,
            call.outputs[0].bytes_mut(),
            &View::whole(data),
        );
        Ok(())
    }
}

impl Operator for Backward {
    fn cpu(&self, call: &mut Call) -> Result<()> {
        accumulate(call, |call| with_type!(float call.inputs[0].dtype, T => self.compute::<T>(call)))
    }
}
