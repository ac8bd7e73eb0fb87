//! Changes of colour, on pixels whose channels run from 0 to 255.

use super::cut_to_byte;
use crate::cpu::simd::vectorize;
use crate::dtype::{DType, Element};

type Rgb = [f64; 3];

/// The principal components of ImageNet's colours, each times its eigenvalue: a row for each channel.
const COMPONENTS: [Rgb; 3] = [
    [55.46 * -0.5675, 4.794 * 0.7192, 1.148 * 0.4009],
    [55.46 * -0.5808, 4.794 * -0.0045, 1.148 * -0.8140],
    [55.46 * -0.5836, 4.794 * -0.6948, 1.148 * 0.4203],
];

#[inline(always)]
fn luma([red, green, blue]: Rgb) -> f64 {
    0.299 * red + 0.587 * green + 0.114 * blue
}

#[derive(Clone, Copy)]
pub enum Adjustment {
    /// Scales the distance from black.
    Brightness(f64),
    /// Scales the distance from the image's mean grey.
    Contrast(f64),
    /// Scales the distance from the pixel's own grey.
    Saturation(f64),
    /// Adds to the hue, in turns.
    Hue(f64),
    /// Adds these amounts of the principal components.
    Lighting(Rgb),
    /// Adds to hue, lightness and saturation, each of which runs from 0 to 1 and stops there.
    Shift([f64; 3]),
}

impl Adjustment {
    /// Changes an image of 1, 3 or 4 channels. The fourth is opacity, and stays.
    pub fn apply<T: Element>(self, image: &mut [T], channels: usize) {
        match self {
            Self::Brightness(factor) => map(
                image,
                channels,
                #[inline(always)]
                |rgb| blend(rgb, 0.0, factor),
            ),
            Self::Contrast(factor) => {
                let mean = luma(sums(image, channels)) / (image.len() / channels) as f64;
                map(
                    image,
                    channels,
                    #[inline(always)]
                    |rgb| blend(rgb, mean, factor),
                );
            }
            Self::Saturation(_) | Self::Hue(_) | Self::Lighting(_) if channels == 1 => {}
            Self::Saturation(factor) => map(
                image,
                channels,
                #[inline(always)]
                |rgb| blend(rgb, luma(rgb), factor),
            ),
            Self::Hue(turns) => map(
                image,
                channels,
                #[inline(always)]
                |rgb| {
                    let (hue, low, high) = to_hue(rgb);
                    from_hue(hue + turns, low, high)
                },
            ),
            Self::Lighting(amounts) => {
                let shift =
                    COMPONENTS.map(|row| row.iter().zip(amounts).map(|(x, amount)| x * amount).sum::<f64>());
                map(
                    image,
                    channels,
                    #[inline(always)]
                    |[red, green, blue]| [red + shift[0], green + shift[1], blue + shift[2]],
                );
            }
            Self::Shift(shifts) => map(
                image,
                channels,
                #[inline(always)]
                |rgb| shifted(rgb, shifts),
            ),
        }
    }
}

fn color_of<T: Element>(pixel: &[T]) -> Rgb {
    std::array::from_fn(|channel| pixel[channel.min(pixel.len() - 1)].to_f64())
}

fn sums<T: Element>(image: &[T], channels: usize) -> Rgb {
    if const { matches!(T::DTYPE, DType::Uint8) } && channels == 3 {
        let (pixels, mut sums) = (bytemuck::cast_slice::<T, u8>(image).as_chunks::<3>().0, [0u64; 3]);
        pixels.iter().for_each(|pixel| (0..3).for_each(|channel| sums[channel] += u64::from(pixel[channel])));
        return sums.map(|sum| sum as f64);
    }
    image
        .chunks(channels)
        .map(color_of)
        .fold([0.0; 3], |sums, rgb| std::array::from_fn(|at| sums[at] + rgb[at]))
}

/// A byte is cut off at 0 and 255, and loses its fraction. `change` must have no branches, for the sake of vectors.
fn map<T: Element>(image: &mut [T], channels: usize, change: impl Fn(Rgb) -> Rgb) {
    if const { matches!(T::DTYPE, DType::Uint8) } && channels == 3 {
        return map_bytes(bytemuck::cast_slice_mut::<T, u8>(image).as_chunks_mut().0, change);
    }
    for pixel in image.chunks_mut(channels) {
        let changed = change(color_of(pixel));
        for (value, x) in pixel.iter_mut().zip(changed) {
            *value = if T::DTYPE == DType::Uint8 { (x as f32 as u8).cast() } else { x.cast() };
        }
    }
}

/// A few pixels at a time are turned into planes.
fn map_bytes(pixels: &mut [[u8; 3]], change: impl Fn(Rgb) -> Rgb) {
    const RUN: usize = 256;
    let [mut reds, mut greens, mut blues] = [[0.0f32; RUN]; 3];
    vectorize(
        #[inline(always)]
        || {
            for run in pixels.chunks_mut(RUN) {
                for (at, pixel) in (0..RUN).zip(&*run) {
                    (reds[at], greens[at], blues[at]) = (pixel[0].into(), pixel[1].into(), pixel[2].into());
                }
                for at in 0..RUN {
                    let [red, green, blue] = change([reds[at].into(), greens[at].into(), blues[at].into()]);
                    (reds[at], greens[at], blues[at]) = (red as f32, green as f32, blue as f32);
                }
                for (at, pixel) in (0..RUN).zip(run) {
                    *pixel = [cut_to_byte(reds[at]), cut_to_byte(greens[at]), cut_to_byte(blues[at])];
                }
            }
        },
    );
}

#[inline(always)]
fn each([red, green, blue]: Rgb, change: impl Fn(f64) -> f64) -> Rgb {
    [change(red), change(green), change(blue)]
}

#[inline(always)]
fn blend(rgb: Rgb, grey: f64, factor: f64) -> Rgb {
    each(
        rgb,
        #[inline(always)]
        |x| grey + (x - grey) * factor,
    )
}

/// These two are one instruction each, which `f64::min` and `f64::max` are not.
#[inline(always)]
fn least(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

#[inline(always)]
fn greatest(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

/// The hue in turns, and the least and the greatest channel.
#[inline(always)]
fn to_hue([red, green, blue]: Rgb) -> (f64, f64, f64) {
    let (low, high) = (least(least(red, green), blue), greatest(greatest(red, green), blue));
    let (start, rise) = match high {
        _ if high == red => (0.0, green - blue),
        _ if high == green => (2.0, blue - red),
        _ => (4.0, red - green),
    };
    let sixths = if high == low { 0.0 } else { start + rise / (high - low) };
    ((if sixths < 0.0 { sixths + 6.0 } else { sixths }) * (1.0 / 6.0), low, high)
}

#[inline(always)]
fn from_hue(hue: f64, low: f64, high: f64) -> Rgb {
    let sixths = 6.0 * (hue - hue.floor());
    each(
        [0.0, 2.0, 4.0],
        #[inline(always)]
        |own| {
            let apart = (sixths - own).abs();
            low + (high - low) * (2.0 - least(apart, 6.0 - apart)).clamp(0.0, 1.0)
        },
    )
}

#[inline(always)]
fn shifted(rgb: Rgb, shifts: [f64; 3]) -> Rgb {
    let (hue, low, high) = to_hue(rgb);
    let room = |lightness: f64| least(lightness, 255.0 - lightness);
    let lightness = (low + high) / 2.0;
    let saturation = if high > low { (high - lightness) / room(lightness) } else { 0.0 };
    let lightness = (lightness + 255.0 * shifts[1]).clamp(0.0, 255.0);
    let spread = (saturation + shifts[2]).clamp(0.0, 1.0) * room(lightness);
    let rgb = from_hue((hue + shifts[0]).clamp(0.0, 1.0), lightness - spread, lightness + spread);
    each(
        rgb,
        #[inline(always)]
        |x| (x + 0.5).floor(),
    )
}
