//! The data gradient as one convolution for each phase: the inputs that leave the same remainders of the strides.
//!
//! Only some taps reach a phase. Turned and transposed, they are the filters of a convolution of the output's gradient
//! with a stride of 1, so nothing has to be added back from a matrix of patches.

use super::Convolution;
use super::direct::FILTERS;
use super::staged::LARGEST;
use crate::cpu::channels_last::Weights;
use crate::cpu::epilogue::Epilogue;
use crate::cpu::lanewise::per_task;
use crate::cpu::threads;
use crate::cpu::vector::Real;
use crate::cpu::window::{Axis, Window};
use crate::error::Result;
use crate::memory::Scratch;

const MAX_PHASES: usize = 64;

struct Phase {
    turned: Convolution,
    /// On each axis, the last of the original taps that it has.
    last_taps: [usize; 3],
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
    /// Gives nothing unless this is faster than the general method.
    pub fn new(convolution: &'a Convolution) -> Option<Self> {
        let Convolution { batch, groups, input_channels, output_channels, window } = *convolution;
        let [depth, height, width] = window.0;
        let count = depth.stride.saturating_mul(height.stride).saturating_mul(width.stride);
        if count > MAX_PHASES {
            return None;
        }
        let phase = |index: usize| {
            let axes = [
                phase_of(depth, index / width.stride / height.stride)?,
                phase_of(height, index / width.stride % height.stride)?,
                phase_of(width, index % width.stride)?,
            ];
            let (input_channels, output_channels) = (output_channels, input_channels);
            let window = Window(axes.map(|axis| axis.0));
            let turned = Convolution { batch, groups, input_channels, output_channels, window };
            Some(Phase { turned, last_taps: axes.map(|axis| axis.1) })
        };
        let all: Vec<_> = (0..count).map(phase).collect::<Option<_>>()?;
        // The first phase has the most positions. Each of them is a sum over all its taps, even those in the padding.
        let is_thrifty = all[0].turned.window.outputs() / 2 <= window.outputs();
        let pays = if convolution.depthwise().is_some() {
            count == 1
        } else if convolution.direct().is_some() {
            input_channels / groups >= FILTERS
        } else {
            // Turning the weights must cost less than adding the patches back.
            batch * window.outputs() >= 4 * output_channels / groups
                && (count == 1 || batch * input_channels * window.inputs() <= LARGEST)
                && all.iter().any(|phase| phase.turned.suits_staging())
        };
        (is_thrifty && pays).then_some(Self { convolution, all })
    }

    /// Overwrites `input_gradient`, unless it fails.
    pub fn run<T: Real>(&self, output_gradient: &[T], weight: &[T], input_gradient: &mut [T]) -> Result<()> {
        let run = |phase: &Phase, target: &mut [T]| {
            let weights = self.turned(phase, weight)?;
            phase.turned.forward(output_gradient, Weights::plain(&weights), target, &Epilogue::default())
        };
        if let [only] = &self.all[..] {
            return run(only, input_gradient);
        }
        let (window, [depth, height, width]) = (self.convolution.window, self.convolution.window.0);
        let (plane_len, together) = (window.inputs(), per_task(window.inputs()));
        let results = self.all.iter().map(|phase| {
            let mut result = Scratch::new(input_gradient.len() / plane_len * phase.turned.window.outputs())?;
            run(phase, &mut result).map(|()| result)
        });
        let results = results.collect::<Result<Vec<_>>>()?;
        threads::for_each_chunk(input_gradient, together * plane_len, |task, planes| {
            // The phases that differ only across share their rows.
            for (index, phases) in self.all.chunks(width.stride).enumerate() {
                let (first_z, first_y) = (index / height.stride, index % height.stride);
                let results = &results[index * width.stride..][..width.stride];
                let mut line = task * together * phases[0].turned.window.outputs() / phases[0].row_len();
                for plane in planes.chunks_mut(plane_len) {
                    for z in (first_z..depth.input).step_by(depth.stride) {
                        for y in (first_y..height.input).step_by(height.stride) {
                            let source =
                                |x: usize| &results[x][line * phases[x].row_len()..][..phases[x].row_len()];
                            let row = &mut plane[(z * height.input + y) * width.input..][..width.input];
                            interleave(width.stride, source, row);
                            line += 1;
                        }
                    }
                }
            }
        });
        Ok(())
    }

    fn turned<T: Real>(&self, phase: &Phase, weight: &[T]) -> Result<Scratch<T>> {
        let Convolution { groups, input_channels, output_channels, window, .. } = *self.convolution;
        let (channels, filters) = (input_channels / groups, output_channels / groups);
        let along = |at: usize| {
            (0..phase.turned.window.0[at].kernel)
                .map(move |tap| phase.last_taps[at] - tap * window.0[at].stride)
        };
        let rows = along(0).flat_map(|z| along(1).map(move |y| z * window.0[1].kernel + y));
        let taps =
            Scratch::collect(rows.flat_map(|row| along(2).map(move |x| row * window.0[2].kernel + x)))?;
        let (len, all_taps) = (filters * taps.len(), window.taps());
        let (mut turned, together) = (Scratch::new(input_channels * len)?, per_task(len));
        threads::for_each_chunk(&mut turned, together * len, |task, own| {
            for (channel, own) in (task * together..).zip(own.chunks_mut(len)) {
                for (filter, own) in (channel / channels * filters..).zip(own.chunks_mut(taps.len())) {
                    let source = &weight[(filter * channels + channel % channels) * all_taps..];
                    own.iter_mut().zip(&*taps).for_each(|(slot, &tap)| *slot = source[tap]);
                }
            }
        });
        Ok(turned)
    }
}

impl Phase {
    fn row_len(&self) -> usize {
        self.turned.window.0[2].output
    }
}

/// Takes an element from each of `count` sources in turn.
#[inline(always)]
fn interleave<'a, T: Real>(count: usize, source: impl Fn(usize) -> &'a [T], target: &mut [T]) {
    if count == 2 {
        let ((pairs, last), even, odd) = (target.as_chunks_mut::<2>(), source(0), source(1));
        pairs.iter_mut().zip(even.iter().zip(odd)).for_each(|(pair, (&even, &odd))| *pair = [even, odd]);
        return last.iter_mut().zip(&even[odd.len()..]).for_each(|(slot, &value)| *slot = value);
    }
    for first in 0..count {
        target[first..].iter_mut().step_by(count).zip(source(first)).for_each(|(slot, &value)| *slot = value);
    }
}
