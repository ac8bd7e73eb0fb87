//! Resizing. The weights are worked out once for each axis, and serve any element type and device.

use std::f64::consts::PI;

use bytemuck::{Pod, Zeroable};

use super::{Size, nearest};
use crate::cpu::lanewise::per_task;
use crate::cpu::simd::vectorize;
use crate::cpu::threads::{self, PerWorker};
use crate::dtype::{DType, Element, Float};
use crate::error::Result;
use crate::memory::Scratch;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interpolation {
    Nearest,
    Linear,
    Cubic,
    Area,
    Lanczos,
}

impl Interpolation {
    /// In the order of their codes.
    pub const ALL: [Self; 5] = [Self::Nearest, Self::Linear, Self::Cubic, Self::Area, Self::Lanczos];

    pub fn from_code(code: i32) -> Result<Self> {
        match code {
            0..5 => Ok(Self::ALL[code as usize]),
            // OpenCV's name for a linear interpolation that is the same on every machine.
            5 => Ok(Self::Linear),
            _ => bail!(
                "the interpolation is {code}, but must be 0 (nearest), 1 (linear), 2 (cubic), 3 (area) or 4 (Lanczos)"
            ),
        }
    }

    /// How many pixels of an axis it reads around a place.
    pub(super) fn width(self) -> usize {
        match self {
            Self::Nearest => 1,
            Self::Linear | Self::Area => 2,
            Self::Cubic => 4,
            Self::Lanczos => 8,
        }
    }

    /// How many of them come before the pixel that the place is rounded down to.
    pub(super) fn reach(self) -> usize {
        (self.width() - 1) / 2
    }

    /// Their weights, for a place that is `fraction` past that pixel.
    pub(super) fn weights(self, fraction: f64) -> [f64; 8] {
        const SHARPNESS: f64 = -0.75;
        let sinc = |x: f64| (PI * x).sin() / (PI * x);
        let weight = |tap: usize| match (self, (tap as f64 - self.reach() as f64 - fraction).abs()) {
            _ if tap >= self.width() => 0.0,
            (Self::Nearest, _) | (_, 0.0) => 1.0,
            _ if fraction == 0.0 => 0.0,
            (Self::Linear | Self::Area, x) => 1.0 - x,
            (Self::Cubic, x @ ..1.0) => ((SHARPNESS + 2.0) * x - (SHARPNESS + 3.0)) * x * x + 1.0,
            (Self::Cubic, x) => SHARPNESS * (((x - 5.0) * x + 8.0) * x - 4.0),
            (Self::Lanczos, x) => sinc(x) * sinc(x / 4.0),
        };
        let weights: [f64; 8] = std::array::from_fn(weight);
        let sum: f64 = weights.iter().sum();
        weights.map(|weight| weight / sum)
    }
}

/// A row or a column of the source, and its share in one of the result.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Tap {
    source: usize,
    weight: f64,
}

/// `width` taps for each row, or each column, of the result.
pub struct Taps {
    pub width: usize,
    pub all: Scratch<Tap>,
}

impl Taps {
    /// `taps` gives the first pixel behind a place of the result, and the weights from there on. The edge
    /// pixels stand for those outside.
    fn new<W: Fn(usize) -> f64>(
        [old, new]: [usize; 2],
        width: usize,
        taps: impl Fn(f64) -> (f64, W),
    ) -> Result<Self> {
        let mut all = Scratch::new(new.saturating_mul(width))?;
        for (place, own) in all.chunks_mut(width).enumerate() {
            let (first, weight) = taps(place as f64);
            for (index, tap) in own.iter_mut().enumerate() {
                *tap = Tap { source: ((first + index as f64) as usize).min(old - 1), weight: weight(index) };
            }
        }
        Ok(Self { width, all })
    }

    fn interpolating(lengths @ [old, new]: [usize; 2], interpolation: Interpolation) -> Result<Self> {
        // Dividing twice and rounding to float32, as OpenCV does, decides which pixel a boundary falls in.
        let zoom = new as f64 / old as f64;
        let step = zoom.recip();
        Self::new(lengths, interpolation.width(), |place| {
            let (pixel, fraction) = match interpolation {
                Interpolation::Nearest => ((place * step).floor(), 0.0),
                Interpolation::Area => {
                    let pixel = (place * step).floor();
                    (pixel, f64::from((place + 1.0 - (pixel + 1.0) * zoom) as f32).max(0.0).fract())
                }
                _ => {
                    let at = f64::from(((place + 0.5) * step - 0.5) as f32);
                    (at.floor(), at - at.floor())
                }
            };
            let weights = interpolation.weights(fraction);
            (pixel - interpolation.reach() as f64, move |tap: usize| weights[tap])
        })
    }

    /// Each pixel counts by how much of it the result's pixel covers.
    fn averaging(lengths @ [old, new]: [usize; 2]) -> Result<Self> {
        let step = old as f64 / new as f64;
        Self::new(lengths, old.div_ceil(new) + usize::from(old % new != 0), |place| {
            let (start, end) = (place * step, (place + 1.0) * step);
            let covered = move |pixel: f64| (end.min(pixel + 1.0) - start.max(pixel)).max(0.0);
            (start.floor(), move |tap: usize| covered(start.floor() + tap as f64) / step)
        })
    }
}

pub struct Resizing {
    pub rows: Taps,
    pub columns: Taps,
    old: Size,
    new: Size,
    channels: usize,
}

impl Resizing {
    /// No size may be zero.
    pub fn new(old: Size, new: Size, channels: usize, interpolation: Interpolation) -> Result<Self> {
        let averages = interpolation == Interpolation::Area && new[0] <= old[0] && new[1] <= old[1];
        let taps = |axis: usize| match averages {
            true => Taps::averaging([old[axis], new[axis]]),
            false => Taps::interpolating([old[axis], new[axis]], interpolation),
        };
        Ok(Self { rows: taps(0)?, columns: taps(1)?, old, new, channels })
    }

    /// The type that sums of `dtype` are taken in.
    pub const fn arithmetic(dtype: DType) -> DType {
        match dtype {
            DType::Float64 | DType::Int32 | DType::Int64 => DType::Float64,
            _ => DType::Float32,
        }
    }

    /// Resizes any number of images.
    pub fn run<T: Element>(&self, images: &[T], results: &mut [T]) -> Result<()> {
        if (self.rows.width, self.columns.width, self.channels) == (1, 1, 3) {
            self.pick(images.as_chunks::<3>().0, results.as_chunks_mut().0);
            Ok(())
        } else if const { matches!(Self::arithmetic(T::DTYPE), DType::Float64) } {
            self.run_in::<T, f64>(images, results)
        } else {
            self.run_in::<T, f32>(images, results)
        }
    }

    /// For results that each have one tap.
    fn pick<Pixel: Copy + Send + Sync>(&self, images: &[Pixel], results: &mut [Pixel]) {
        let ([height, width], task) = (self.new, per_task(self.new[1]));
        threads::for_each_chunk(results, task * width, |index, rows| {
            for (result, row) in rows.chunks_mut(width).zip(index * task..) {
                let line = &images
                    [(row / height * self.old[0] + self.rows.all[row % height].source) * self.old[1]..];
                result.iter_mut().zip(&*self.columns.all).for_each(|(pixel, tap)| *pixel = line[tap.source]);
            }
        });
    }

    fn run_in<T: Element, Real: Float>(&self, images: &[T], results: &mut [T]) -> Result<()> {
        let [old_row, new_row] = [self.old[1], self.new[1]].map(|width| width * self.channels);
        let (lines, task) = (PerWorker::<Real>::new(old_row)?, per_task(old_row.max(new_row)));
        threads::for_each_item(results.chunks_mut(task * new_row).enumerate(), |(index, rows), worker| {
            lines.with(worker, |line| {
                for (result, row) in rows.chunks_mut(new_row).zip(index * task..) {
                    let image = &images[row / self.new[0] * self.old[0] * old_row..];
                    self.blend_rows(image, row % self.new[0], line);
                    // Constants let the compiler unroll the loop over the usual channels.
                    match self.channels {
                        3 => self.blend_columns::<T, Real, 3>(line, result),
                        _ => self.blend_columns::<T, Real, 1>(line, result),
                    }
                }
            })
        });
        Ok(())
    }

    fn blend_rows<T: Element, Real: Float>(&self, image: &[T], row: usize, line: &mut [Real]) {
        line.fill(0.cast());
        for tap in &self.rows.all[row * self.rows.width..][..self.rows.width] {
            let (weight, source) = (Real::from_f64(tap.weight), &image[tap.source * line.len()..]);
            vectorize(
                #[inline(always)]
                || line.iter_mut().zip(source).for_each(|(sum, x)| *sum += weight * x.cast()),
            );
        }
    }

    /// Takes `AT_ONCE` channels at a time.
    fn blend_columns<T: Element, Real: Float, const AT_ONCE: usize>(&self, line: &[Real], result: &mut [T]) {
        let (line, groups) = (line.as_chunks::<AT_ONCE>().0, self.channels / AT_ONCE);
        let pixels = result.as_chunks_mut::<AT_ONCE>().0.chunks_mut(groups);
        for (pixel, taps) in pixels.zip(self.columns.all.chunks(self.columns.width)) {
            for (group, result) in pixel.iter_mut().enumerate() {
                let mut sums: [Real; AT_ONCE] = [0.cast(); AT_ONCE];
                for tap in taps {
                    let (weight, source) = (Real::from_f64(tap.weight), line[tap.source * groups + group]);
                    sums.iter_mut().zip(source).for_each(|(sum, x)| *sum += weight * x);
                }
                *result = sums.map(|sum| nearest(sum.to_f64()));
            }
        }
    }
}
