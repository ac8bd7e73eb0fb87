//! Changes of colour, on pixels whose channels run from 0 to 255.

use crate::dtype::{DType, Element};

type Rgb = [f64; 3];

/// The principal components of ImageNet's colours, each times its eigenvalue: a row for each channel.
const COMPONENTS: [Rgb; 3] = [
    [55.46 * -0.5675, 4.794 * 0.7192, 1.148 * 0.4009],
    [55.46 * -0.5808, 4.794 * -0.0045, 1.148 * -0.8140],
    [55.46 * -0.5836, 4.794 * -0.6948, 1.148 * 0.4203],
];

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
            Self::Brightness(factor) => map(image, channels, |rgb| rgb.map(|x| x * factor)),
            Self::Contrast(factor) => {
                let sum: f64 = image.chunks(channels).map(|pixel| luma(color_of(pixel))).sum();
                let mean = sum / (image.len() / channels) as f64;
                map(image, channels, |rgb| blend(rgb, mean, factor));
            }
            Self::Saturation(_) | Self::Hue(_) | Self::Lighting(_) if channels == 1 => {}
            Self::Saturation(factor) => map(image, channels, |rgb| blend(rgb, luma(rgb), factor)),
            Self::Hue(turns) => map(image, channels, |rgb| {
                let (hue, low, high) = to_hue(rgb);
                from_hue(hue + turns, low, high)
            }),
            Self::Lighting(amounts) => {
                let shift =
                    COMPONENTS.map(|row| row.iter().zip(amounts).map(|(x, amount)| x * amount).sum::<f64>());
                map(image, channels, |rgb| std::array::from_fn(|channel| rgb[channel] + shift[channel]));
            }
            Self::Shift(shifts) => map(image, channels, |rgb| shifted(rgb, shifts)),
        }
    }
}

fn color_of<T: Element>(pixel: &[T]) -> Rgb {
    std::array::from_fn(|channel| pixel[channel.min(pixel.len() - 1)].to_f64())
}

/// A byte is cut off at 0 and 255, and loses its fraction.
fn map<T: Element>(image: &mut [T], channels: usize, change: impl Fn(Rgb) -> Rgb) {
    for pixel in image.chunks_mut(channels) {
        let changed = change(color_of(pixel));
        for (value, x) in pixel.iter_mut().zip(changed) {
            *value = if T::DTYPE == DType::Uint8 { (x as f32 as u8).cast() } else { x.cast() };
        }
    }
}

fn blend(rgb: Rgb, grey: f64, factor: f64) -> Rgb {
    rgb.map(|x| grey + (x - grey) * factor)
}

/// The hue in turns, and the least and the greatest channel.
fn to_hue([red, green, blue]: Rgb) -> (f64, f64, f64) {
    let (low, high) = (red.min(green).min(blue), red.max(green).max(blue));
    let sixths = match high - low {
        0.0 => 0.0,
        range if high == red => (green - blue) / range,
        range if high == green => 2.0 + (blue - red) / range,
        range => 4.0 + (red - green) / range,
    };
    ((if sixths < 0.0 { sixths + 6.0 } else { sixths }) / 6.0, low, high)
}

fn from_hue(hue: f64, low: f64, high: f64) -> Rgb {
    let sixths = 6.0 * (hue - hue.floor());
    [0.0, 2.0, 4.0].map(|own: f64| {
        let distance = (sixths - own).abs().min(6.0 + own - sixths).min(6.0 - own + sixths);
        low + (high - low) * (2.0 - distance).clamp(0.0, 1.0)
    })
}

fn shifted(rgb: Rgb, shifts: [f64; 3]) -> Rgb {
    let (hue, low, high) = to_hue(rgb.map(|x| x / 255.0));
    let room = |lightness: f64| lightness.min(1.0 - lightness);
    let lightness = (low + high) / 2.0;
    let old = [hue, lightness, if high > low { (high - lightness) / room(lightness) } else { 0.0 }];
    let [hue, lightness, saturation] = std::array::from_fn(|at| (old[at] + shifts[at]).clamp(0.0, 1.0));
    let spread = saturation * room(lightness);
    from_hue(hue, lightness - spread, lightness + spread).map(|x| (x * 255.0).round())
}
