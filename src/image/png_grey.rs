//! Turning a colour PNG grey as libpng does for OpenCV: in linear light if the file tells its gamma.

use crate::error::Result;
use crate::memory::heap;

/// Of red, green and blue, out of 2^15.
const WEIGHTS: [usize; 3] = [9797, 19234, 3737];
/// A gamma of 1, as a file writes it.
const LINEAR: f64 = 100_000.0;
const SRGB: f64 = 45_455.0;
/// The Adler-32 sums of the sRGB profiles that the ICC and HP have published.
const SRGB_PROFILES: [u32; 7] =
    [0x0398_F3FC, 0x0A3F_D9F6, 0x209C_35D2, 0x4909_E5E1, 0xA054_D762, 0xF784_F3FB, 0xFD21_44A1];

pub struct PngGrey {
    is_wide: bool,
    curves: Option<Curves>,
}

/// Tables, for which a sample loses its lowest `shift` bits.
struct Curves {
    shift: u32,
    to_linear: Vec<u16>,
    from_linear: Vec<u16>,
}

impl PngGrey {
    pub fn new(file: &[u8], info: &png::Info) -> Result<Self> {
        let is_wide = info.bit_depth == png::BitDepth::Sixteen;
        let (gamma, inverse) = (gamma(file, info), |gamma: f64| (LINEAR * LINEAR / gamma).round());
        if is_near(gamma, LINEAR) && is_near(inverse(gamma), LINEAR) {
            return Ok(Self { is_wide, curves: None });
        }
        let significant = info.sbit.as_ref().and_then(|bits| bits.iter().take(3).max().copied());
        let (top, shift) = match is_wide {
            true => (u16::MAX, 16 - u32::from(significant.unwrap_or(16).clamp(8, 11))),
            false => (255, 0),
        };
        let curve = |gamma| {
            let (exponent, last) = (if is_near(gamma, LINEAR) { 1.0 } else { gamma / LINEAR }, top >> shift);
            let raised = |at| libm::pow(f64::from(at) / f64::from(last), exponent);
            heap::collect((0..=last).map(|at| (f64::from(top) * raised(at)).round() as u16))
        };
        let (to_linear, from_linear) = (curve(inverse(gamma))?, curve(inverse(inverse(gamma)))?);
        Ok(Self { is_wide, curves: Some(Curves { shift, to_linear, from_linear }) })
    }

    /// `pixel` starts with red, green and blue, in the file's depth or in bytes if that is less.
    pub fn of(&self, pixel: &[u8]) -> u8 {
        let rgb @ [red, green, blue] = std::array::from_fn(|channel| match self.is_wide {
            true => usize::from(u16::from_be_bytes(pixel.as_chunks().0[channel])),
            false => usize::from(pixel[channel]),
        });
        let mix = |[red, green, blue]: [usize; 3], rounds: bool| {
            (WEIGHTS[0] * red + WEIGHTS[1] * green + WEIGHTS[2] * blue + (usize::from(rounds) << 14)) >> 15
        };
        let grey = match &self.curves {
            None => mix(rgb, self.is_wide),
            Some(Curves { shift, to_linear, .. }) if red == green && red == blue => {
                // The least byte whose upper bound, rounded to the tables' precision, reaches the sample.
                let last = to_linear.len() - 1;
                return ((red >> shift) * 65535).saturating_sub(32768 + 128 * last).div_ceil(257 * last)
                    as u8;
            }
            Some(Curves { shift, to_linear, from_linear }) => {
                from_linear[mix(rgb.map(|sample| to_linear[sample >> shift].into()), true) >> shift].into()
            }
        };
        (if self.is_wide { grey >> 8 } else { grey }) as u8
    }
}

fn is_near(gamma: f64, other: f64) -> bool {
    (gamma - other).abs() <= other / 20.0
}

/// An sRGB chunk or profile overrules a gAMA chunk, except a later one that nearly agrees. No other profile counts.
fn gamma(file: &[u8], info: &png::Info) -> f64 {
    let stated = info
        .gama_chunk
        .map(|gamma| f64::from(gamma.into_scaled()))
        .filter(|gamma| (16.0..=6.25e8).contains(gamma));
    let mut gamma = None;
    for (kind, body) in chunks(file).take_while(|chunk| !matches!(chunk.0, b"PLTE" | b"IDAT")) {
        // A compressed profile ends with its sum, so it need not be unpacked.
        let sum = body.last_chunk().map_or(0, |&sum| u32::from_be_bytes(sum));
        gamma = match kind {
            b"sRGB" if matches!(body, [0..=3]) => Some(SRGB),
            b"iCCP" if SRGB_PROFILES.contains(&sum) => Some(SRGB),
            b"gAMA" => stated.filter(|&stated| gamma.is_none_or(|srgb| is_near(srgb, stated))).or(gamma),
            _ => gamma,
        };
    }
    gamma.unwrap_or(LINEAR)
}

/// The kind and the body of each chunk.
fn chunks(file: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut rest = file.get(8..).unwrap_or_default();
    std::iter::from_fn(move || {
        let length = u32::from_be_bytes(*rest.first_chunk()?) as usize;
        let chunk = rest.split_off(..length + 12)?;
        Some((&chunk[4..8], &chunk[8..][..length]))
    })
}
