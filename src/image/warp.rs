//! Affine warps.

use super::{Border, Image, Interpolation, Size};
use crate::cpu::simd::vectorize;
use crate::error::Result;

/// Places are rounded to this many steps a pixel, as in OpenCV, so that the weights come from a table.
const STEPS: i32 = 32;
/// The places of this many pixels are worked out at once, with vectors.
const RUN: usize = 64;

/// The channels of a pixel, in one vector. Those that it lacks hold anything.
#[derive(Clone, Copy)]
struct Lanes([f32; 4]);

impl Lanes {
    const ZERO: Self = Self([0.0; 4]);

    #[inline(always)]
    fn read(bytes: &[u8]) -> Self {
        let bytes = &bytes[..4];
        Self([bytes[0].into(), bytes[1].into(), bytes[2].into(), bytes[3].into()])
    }

    #[inline(always)]
    fn plus(mut self, weight: f32, other: Self) -> Self {
        (0..4).for_each(|lane| self.0[lane] += weight * other.0[lane]);
        self
    }

    #[inline(always)]
    fn write(self, pixel: &mut [u8]) {
        let mut bytes = [0; 4];
        (0..4).for_each(|lane| bytes[lane] = super::cut_to_byte(self.0[lane] + 0.5));
        match pixel {
            [_, _, _] => pixel.copy_from_slice(&bytes[..3]),
            _ => pixel.iter_mut().zip(bytes).for_each(|(value, byte)| *value = byte),
        }
    }
}

struct Sampler<'a> {
    image: &'a Image,
    interpolation: Interpolation,
    weights: [[f32; 8]; STEPS as usize],
    fill: u8,
}

/// Applies the linear map `(x, y) -> (a x + b y, c x + d y)`, and moves an image's centre to that of a new one of
/// `size`, which is `fill` elsewhere.
pub struct Warp {
    pub map: [[f64; 2]; 2],
    /// It may have a fraction, which moves the centre.
    pub size: [f64; 2],
    pub interpolation: Interpolation,
    pub fill: u8,
}

impl Warp {
    /// Makes only a part of the new image.
    pub fn apply(&self, image: &Image, [top, left]: Size, part: Size) -> Result<Image> {
        let Self { map: [[a, b], [c, d]], size, interpolation, fill } = *self;
        let (mut warped, channels) = (Image::new(part, image.channels)?, image.channels);
        let weights = std::array::from_fn(|step| {
            interpolation.weights(step as f64 / f64::from(STEPS)).map(|weight| weight as f32)
        });
        let (sampler, determinant) = (Sampler { image, interpolation, weights, fill }, a * d - b * c);
        for (pixels, row) in warped.bytes.chunks_mut(part[1] * channels).zip(top..) {
            for (pixels, column) in pixels.chunks_mut(RUN * channels).zip((left..).step_by(RUN)) {
                let [y, x] =
                    [row as f64 - size[0] / 2.0, column as f64 - size[1] / 2.0].map(|at| at / determinant);
                let places = [
                    sampler.places(0, a * y - c * x, -c / determinant),
                    sampler.places(1, d * x - b * y, d / determinant),
                ];
                match interpolation.width() {
                    1 => sampler.run::<1>(&places, pixels),
                    2 if channels == 3 => sampler.run_linear(&places, pixels.as_chunks_mut().0),
                    2 => sampler.run::<2>(&places, pixels),
                    4 => sampler.run::<4>(&places, pixels),
                    _ => sampler.run::<8>(&places, pixels),
                }
            }
        }
        Ok(warped)
    }
}

impl Sampler<'_> {
    /// In steps along an axis, for pixels that are `slope` apart from `first` on, which is counted from the centre.
    fn places(&self, axis: usize, first: f64, slope: f64) -> [i64; RUN] {
        // A sum with this has the integer in its low bits.
        const SHIFT: f64 = (3u64 << 51) as f64;
        const FAR: f64 = (1u64 << 50) as f64;
        let first = first + self.image.size[axis] as f64 / 2.0;
        let (is_nearest, mut places) = (self.interpolation == Interpolation::Nearest, [0; RUN]);
        vectorize(
            #[inline(always)]
            || {
                for (place, pixel) in places.iter_mut().zip(0i32..) {
                    let at = first + slope * f64::from(pixel);
                    let steps = if is_nearest { (at + 0.5).floor() } else { at } * f64::from(STEPS);
                    let steps = if steps.abs() < FAR { steps } else { FAR };
                    *place = (steps + SHIFT).to_bits() as i64 - SHIFT.to_bits() as i64;
                }
            },
        );
        places
    }

    /// The usual case. The weights are whole steps, so the three channels' exact sums fit in one integer.
    fn run_linear(&self, [rows, columns]: &[[i64; RUN]; 2], pixels: &mut [[u8; 3]]) {
        const LANE: u32 = 21;
        const ONES: u64 = 1 | 1 << LANE | 1 << (2 * LANE);
        const WHOLE: u64 = STEPS as u64;
        let ([height, width], source) =
            (self.image.size.map(|side| side as u64), self.image.bytes.as_chunks::<3>().0);
        let lanes = |row: i64, column: i64| {
            if row as u64 >= height || column as u64 >= width {
                return u64::from(self.fill) * ONES;
            }
            let [red, green, blue] = source[(row as u64 * width + column as u64) as usize];
            u64::from(red) | u64::from(green) << LANE | u64::from(blue) << (2 * LANE)
        };
        let blend = |first: u64, second: u64, place: i64| {
            let share = place as u64 % WHOLE;
            first.wrapping_mul(WHOLE - share).wrapping_add(second.wrapping_mul(share))
        };
        for (pixel, (&row, &column)) in pixels.iter_mut().zip(rows.iter().zip(columns)) {
            let (top, left) = (row >> STEPS.ilog2(), column >> STEPS.ilog2());
            let line = |row| blend(lanes(row, left), lanes(row, left + 1), column);
            let sums =
                blend(line(top), line(top + 1), row).wrapping_add(WHOLE * WHOLE / 2 * ONES) / (WHOLE * WHOLE);
            *pixel = [sums as u8, (sums >> LANE) as u8, (sums >> (2 * LANE)) as u8];
        }
    }

    /// Each pixel is a weighted sum of `WIDTH` rows of as many.
    fn run<const WIDTH: usize>(&self, [rows, columns]: &[[i64; RUN]; 2], pixels: &mut [u8]) {
        let Image { size: [height, width], channels, bytes } = self.image;
        let (bytes, channels, stride) = (&bytes[..], *channels, width * channels);
        let taps = |place: i64| {
            let first = place.div_euclid(STEPS.into()) - (WIDTH as i64 - 1) / 2;
            (first, &self.weights[place.rem_euclid(STEPS.into()) as usize][..WIDTH])
        };
        vectorize(
            #[inline(always)]
            || {
                for (pixel, (&row, &column)) in pixels.chunks_mut(channels).zip(rows.iter().zip(columns)) {
                    let ((top, down), (left, across)) = (taps(row), taps(column));
                    // Four bytes are read for each pixel, so three more columns must follow.
                    let is_inside =
                        |first: i64, length: usize| first >= 0 && first as usize + WIDTH <= length;
                    let sum = if is_inside(top, *height) && is_inside(left, width.saturating_sub(3)) {
                        let (corner, mut sum) =
                            (top as usize * stride + left as usize * channels, Lanes::ZERO);
                        for (row, &weight) in down.iter().enumerate() {
                            let (line, mut part) = (&bytes[corner + row * stride..], Lanes::ZERO);
                            for (column, &weight) in across.iter().enumerate() {
                                part = part.plus(weight, Lanes::read(&line[column * channels..]));
                            }
                            sum = sum.plus(weight, part);
                        }
                        sum
                    } else {
                        self.at_edge((top, down), (left, across))
                    };
                    sum.write(pixel);
                }
            },
        );
    }

    #[inline(never)]
    fn at_edge(&self, rows: (i64, &[f32]), columns: (i64, &[f32])) -> Lanes {
        let inside = |axis: usize, (first, weights): (i64, &'_ [f32]), tap: usize| {
            Some((Border::Constant.source(first + tap as i64, self.image.size[axis])?, weights[tap]))
        };
        // The weights add up to 1, so the pixels outside need not be visited.
        let (fill, taps) = (f32::from(self.fill), 0..rows.1.len());
        let mut sums = [fill; 4];
        for (row, down) in taps.clone().filter_map(|tap| inside(0, rows, tap)) {
            for (column, across) in taps.clone().filter_map(|tap| inside(1, columns, tap)) {
                for (sum, &value) in sums.iter_mut().zip(self.image.pixel([row, column])) {
                    *sum += down * across * (f32::from(value) - fill);
                }
            }
        }
        Lanes(sums)
    }
}
