//! What the samples of a TIFF file's pixel mean.

use super::directory::{Directory, Tag};
use super::{damaged, unsupported};
use crate::error::Result;
use crate::image::ycbcr::YCbCr;

/// The white of CIELAB without a tag, as X and Z for a Y of 100.
const D50: [f32; 2] = [96.425, 82.468];
const XYZ_TO_RGB: [[f32; 3]; 3] =
    [[3.2410, -1.5374, -0.4986], [-0.9692, 1.8760, 0.0416], [0.0556, -0.2040, 1.0570]];

pub enum Colors {
    /// A palette, or levels of grey.
    Indexed {
        palette: Vec<[u8; 3]>,
        has_opacity: bool,
    },
    /// Colours that are not yet multiplied by their opacity get multiplied.
    Rgb {
        has_opacity: bool,
        is_multiplied: bool,
    },
    Cmyk,
    /// `ranges` has the codes of black and white for each sample.
    YCbCr {
        conversion: YCbCr,
        ranges: [f32; 6],
    },
    Lab {
        white: [f32; 2],
    },
}

impl Colors {
    /// For pixels of `count` samples.
    pub fn new(directory: Directory, bits: usize, count: usize) -> Result<Self> {
        let extra = directory.get(Tag::ExtraSamples);
        let Some(kind) = directory.get(Tag::Photometric) else {
            return Err(damaged("TIFF", "it doesn't say what its samples mean"));
        };
        Ok(match (kind, bits, count) {
            (0 | 1, 1 | 2 | 4, 1) | (0 | 1, 8 | 16, 1..) => {
                let most = (1 << bits.min(8)) - 1;
                let grey =
                    |level: usize| [(if kind == 0 { most - level } else { level } * 255 / most) as u8; 3];
                let has_opacity = count > 1 && matches!(extra, Some(1 | 2));
                Self::Indexed { palette: (0..=most).map(grey).collect(), has_opacity }
            }
            (2, 8 | 16, 3..) => Self::Rgb { has_opacity: count > 3, is_multiplied: extra != Some(2) },
            (3, 1 | 2 | 4, 1) | (3, 8, 1..) => {
                let palette =
                    palette(directory, 1 << bits).ok_or_else(|| damaged("TIFF", "it has no palette"))?;
                Self::Indexed { palette, has_opacity: false }
            }
            (5, 8, 4..) if directory.get(Tag::InkSet).is_none_or(|inks| inks == 1) => Self::Cmyk,
            (6, 8, 3) => Self::YCbCr {
                conversion: YCbCr::new(
                    directory.fractions(Tag::LumaWeights).unwrap_or([0.299, 0.587, 0.114]),
                ),
                ranges: directory
                    .fractions(Tag::BlackAndWhite)
                    .unwrap_or([0.0, 255.0, 128.0, 255.0, 128.0, 255.0]),
            },
            (8, 8, 3) => {
                let white = directory.fractions(Tag::WhitePoint);
                Self::Lab {
                    white: white.map_or(D50, |[x, y]| [x, 1.0 - x - y].map(|share| share / y * 100.0)),
                }
            }
            _ => {
                let what =
                    format_args!("photometric interpretation {kind}, with {count} samples of {bits} bits");
                return Err(unsupported("TIFF", what));
            }
        })
    }

    /// A 16-bit sample as a byte. libtiff rounds colours, and not greys.
    pub fn narrowed(&self, sample: u64) -> u8 {
        (if matches!(self, Self::Rgb { .. }) { (sample + 128) / 257 } else { sample >> 8 }) as u8
    }

    pub fn to_rgba(&self, samples @ [first, second, third, fourth]: [u8; 4]) -> [u8; 4] {
        let three = [first, second, third];
        let ([red, green, blue], opacity) = match *self {
            Self::Indexed { ref palette, has_opacity } => {
                (palette[usize::from(first)], has_opacity.then_some(second))
            }
            Self::Rgb { has_opacity: false, .. } => (three, None),
            Self::Rgb { is_multiplied: true, .. } => return samples,
            Self::Rgb { .. } => {
                (three.map(|x| ((u32::from(x) * u32::from(fourth) + 127) / 255) as u8), Some(fourth))
            }
            Self::Cmyk => (three.map(|ink| (u32::from(!ink) * u32::from(!fourth) / 255) as u8), None),
            Self::YCbCr { conversion, ranges } => {
                let value = |at: usize| {
                    let (black, white) = (ranges[2 * at], ranges[2 * at + 1]);
                    let span = if white == black { 1.0 } else { white - black };
                    ((f32::from(three[at]) - black.trunc()) * if at == 0 { 255.0 } else { 127.0 } / span)
                        as i32
                };
                (conversion.to_rgb([0, 1, 2].map(value)), None)
            }
            Self::Lab { white } => (from_lab(three, white), None),
        };
        [red, green, blue, opacity.unwrap_or(u8::MAX)]
    }
}

/// The tag has all the reds, then the greens, then the blues. Some writers give them 8 bits, not 16.
fn palette(directory: Directory, count: usize) -> Option<Vec<[u8; 3]>> {
    let values = directory.values(Tag::Palette)?;
    let levels = (0..3 * count).map(|at| values.get(at)).collect::<Option<Vec<_>>>()?;
    let shift = if levels.iter().all(|&level| level < 256) { 0 } else { 8 };
    Some(
        (0..count)
            .map(|index| [0, 1, 2].map(|channel| (levels[channel * count + index] >> shift) as u8))
            .collect(),
    )
}

/// libtiff's display has a gamma of 2.4, in 1,500 steps from a luminance of 1 to 100.
fn from_lab([lightness, a, b]: [u8; 3], white: [f32; 2]) -> [u8; 3] {
    let cube = |root: f32| if root < 0.2069 { (root - 0.13793) / 7.787 } else { root * root * root };
    let root = (f32::from(lightness) * 100.0 / 255.0 + 16.0) / 116.0;
    let (x, z) = (root + f32::from(a as i8) / 500.0, root - f32::from(b as i8) / 200.0);
    let xyz = [white[0] * cube(x), 100.0 * cube(root), white[1] * cube(z)];
    XYZ_TO_RGB.map(|row| {
        let luminance: f32 = row.iter().zip(xyz).map(|(weight, value)| weight * value).sum();
        let step = ((luminance.clamp(1.0, 100.0) - 1.0) / (99.0 / 1500.0)).trunc();
        (255.0 * libm::powf(step / 1500.0, 1.0 / 2.4)).round() as u8
    })
}
