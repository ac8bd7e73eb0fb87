//! Putting a border around an image.

use super::Size;
use crate::error::Result;

/// What lies to the left of the pixels `abcd`.
#[derive(Clone, Copy)]
pub enum Border {
    Constant,
    /// `aaa`
    Replicate,
    /// `cba`
    Reflect,
    /// `bcd`
    Wrap,
    /// `dcb`
    ReflectAboutEdge,
}

impl Border {
    pub fn from_code(code: i32) -> Result<Self> {
        // OpenCV's flag for ignoring what lies around a part of an image, which an array never has.
        const ISOLATED: i32 = 16;
        Ok(match code & !ISOLATED {
            0 => Self::Constant,
            1 => Self::Replicate,
            2 => Self::Reflect,
            3 => Self::Wrap,
            4 => Self::ReflectAboutEdge,
            _ => bail!(
                "type is {code}, but must be 0 (constant), 1 (replicate), 2 (reflect), 3 (wrap) or 4 (reflect_101)"
            ),
        })
    }

    /// Which of `length` pixels stands at a place that may be outside them.
    pub(super) fn source(self, at: i64, length: usize) -> Option<usize> {
        let length = length as i64;
        let folded = |period: i64, turn: i64| at.rem_euclid(period).min(turn - at.rem_euclid(period));
        let source = match self {
            _ if (0..length).contains(&at) => at,
            Self::Constant => return None,
            Self::Replicate => at.clamp(0, length - 1),
            Self::Reflect => folded(2 * length, 2 * length - 1),
            Self::Wrap => at.rem_euclid(length),
            Self::ReflectAboutEdge => folded((2 * length - 2).max(1), 2 * length - 2),
        };
        Some(source as usize)
    }
}

pub struct Frame {
    /// The rows above and the columns to the left.
    pub before: Size,
    pub after: Size,
    pub border: Border,
}

impl Frame {
    pub fn around(&self, size: Size) -> Size {
        [0, 1].map(|axis| self.before[axis] + size[axis] + self.after[axis])
    }

    /// `fill` is the pixel of a constant border, and gives the bytes of a pixel in any case.
    pub fn draw(&self, image: &[u8], size: Size, fill: &[u8], target: &mut [u8]) {
        let source =
            |axis: usize, at: usize| self.border.source(at as i64 - self.before[axis] as i64, size[axis]);
        for (row, target) in target.chunks_mut(self.around(size)[1] * fill.len()).enumerate() {
            let row = source(0, row);
            for (column, pixel) in target.chunks_mut(fill.len()).enumerate() {
                let at = row.zip(source(1, column)).map(|(row, column)| row * size[1] + column);
                pixel.copy_from_slice(at.map_or(fill, |at| &image[at * fill.len()..][..fill.len()]));
            }
        }
    }
}
