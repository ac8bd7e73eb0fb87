//! The data gradient as one convolution for each phase: the inputs that leave the same remainders of the strides.
//!
//! Only some taps reach a phase. Turned and transposed, they are the filters of a convolution of the output's gradient
//! with a stride of 1, so nothing has to be added back from a matrix of patches.

use super::Convolution;
use super::direct::{Direct, FILTERS};
use crate::cpu::threads;
use crate::cpu::vector::Real;
use crate::cpu::window::{Axis, Window};
use crate::error::Result;
use crate::memory::Scratch;

struct Phase {
    direct: Direct,
    /// For the height and the width: its convolution's axis, and the last of the original taps that it has.
    axes: [(Axis, usize); 2],
}

pub struct Phases<'a> {
    convolution: &'a Convolution,
    /// In row-major order.
    all: Vec<Phase>,
}

fn phase_of(axis: Axis, remainder: usize) -> Option<(Axis, usize)> {
    let (shift, first) = ((remainder + axis.pad) / axis.stride, (remainder + axis.pad) % axis.stride);
    let kernel = axis.kernel.saturating_sub(first).div_ceil(axis.stride);
    let output = axis.input.saturating_sub(remainder).div_ceil(axis.stride);
    let pad = (kernel.checked_sub(1)? * axis.dilation).checked_sub(shift)?;
    let turned = Axis { input: axis.output, output, kernel, stride: 1, dilation: axis.dilation, pad };
    (output > 0 && (axis.stride == 1 || axis.dilation == 1))
        .then_some((turned, first + (kernel - 1) * axis.stride))
}

impl<'a> Phases<'a> {
    /// Gives nothing unless the convolution and each phase have a [`Direct`] plan, with channels to fill its tiles.
    pub fn new(convolution: &'a Convolution) -> Option<Self> {
        convolution.direct().filter(|_| convolution.input_channels / convolution.groups >= FILTERS)?;
        let Convolution { input_channels, output_channels, window: Window([depth, height, width]), .. } =
            *convolution;
        let phase = |index: usize| {
            let axes = [phase_of(height, index / width.stride)?, phase_of(width, index % width.stride)?];
            let window = Window([depth, axes[0].0, axes[1].0]);
            let turned = Convolution {
                input_channels: output_channels,
                output_channels: input_channels,
                window,
                ..*convolution
            };
            Some(Phase { direct: Direct::new(&turned)?, axes })
        };
        Some(Self { convolution, all: (0..height.stride * width.stride).map(phase).collect::<Option<_>>()? })
    }

    /// Overwrites `input_gradient`, unless it fails.
    pub fn run<T: Real>(&self, output_gradient: &[T], weight: &[T], input_gradient: &mut [T]) -> Result<()> {
        let run = |phase: &Phase, target: &mut [T]| {
            phase.direct.forward(output_gradient, &self.turned(phase, weight)?, target, &|_, _, _| {})
        };
        if let [only] = &self.all[..] {
            return run(only, input_gradient);
        }
        let Window([_, height, width]) = self.convolution.window;
        let plane_len = height.input * width.input;
        let results = self.all.iter().map(|phase| {
            let mut result = Scratch::new(
                input_gradient.len() / plane_len * phase.axes[0].0.output * phase.axes[1].0.output,
            )?;
            run(phase, &mut result).map(|()| result)
        });
        let (results, together) = (results.collect::<Result<Vec<_>>>()?, (1usize << 14).div_ceil(plane_len));
        threads::for_each_chunk(input_gradient, together * plane_len, |task, planes| {
            for (target, plane) in planes.chunks_mut(plane_len).zip(task * together..) {
                for (y, row) in target.chunks_mut(width.input).enumerate() {
                    let source = |x: usize| {
                        let index = y % height.stride * width.stride + x;
                        let [(down, _), (across, _)] = self.all[index].axes;
                        &results[index][(plane * down.output + y / height.stride) * across.output..]
                            [..across.output]
                    };
                    if width.stride == 1 {
                        row.copy_from_slice(source(0))
                    } else {
                        interleave(source(0), source(1), row)
                    }
                }
            }
        });
        Ok(())
    }

    fn turned<T: Real>(&self, phase: &Phase, weight: &[T]) -> Result<Scratch<T>> {
        let Convolution {
            groups, input_channels, output_channels, window: Window([_, height, width]), ..
        } = *self.convolution;
        let ([(down, last_y), (across, last_x)], channels, filters) =
            (phase.axes, input_channels / groups, output_channels / groups);
        let mut turned = Scratch::new(input_channels * filters * down.kernel * across.kernel)?;
        let mut slots = turned.iter_mut();
        for (group, channel) in (0..input_channels).map(|channel| (channel / channels, channel % channels)) {
            for filter in group * filters..(group + 1) * filters {
                for y in 0..down.kernel {
                    let row = ((filter * channels + channel) * height.kernel + last_y - y * height.stride)
                        * width.kernel;
                    (0..across.kernel)
                        .zip(&mut slots)
                        .for_each(|(x, slot)| *slot = weight[row + last_x - x * width.stride]);
                }
            }
        }
        Ok(turned)
    }
}

fn interleave<T: Copy>(even: &[T], odd: &[T], target: &mut [T]) {
    let (pairs, last) = target.as_chunks_mut::<2>();
    pairs.iter_mut().zip(even.iter().zip(odd)).for_each(|(pair, (&even, &odd))| *pair = [even, odd]);
    last.copy_from_slice(&even[odd.len()..]);
}
