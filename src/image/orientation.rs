//! The EXIF orientation, by which a camera says how it was held.

use super::{Image, Size};
use crate::error::Result;

/// From 1 to 8.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Orientation(usize);

impl Orientation {
    pub const UPRIGHT: Self = Self(1);

    /// Reads the first directory of a TIFF structure.
    pub fn from_exif(exif: &[u8]) -> Option<Self> {
        const TAG: usize = 0x112;
        let number = |at: usize, len: usize| {
            let (bytes, append) =
                (exif.get(at..at + len)?.iter(), |number, &byte| number << 8 | usize::from(byte));
            Some(if exif.starts_with(b"II") { bytes.rfold(0, append) } else { bytes.fold(0, append) })
        };
        let directory = number(4, 4)?;
        let mut entries = (0..number(directory, 2)?).map(|entry| directory + 2 + 12 * entry);
        let code = number(entries.find(|&entry| number(entry, 2) == Some(TAG))? + 8, 2)?;
        (1..=8).contains(&code).then_some(Self(code))
    }

    /// The flips of an orientation, without its turn to the side, which 1.9.1 leaves out for TIFF.
    pub fn flips_of(code: u64) -> Self {
        if (1..=8).contains(&code) { Self((code as usize - 1) % 4 + 1) } else { Self::UPRIGHT }
    }

    /// Swaps a row and a column if the image lies on its side.
    pub fn swap(self, [row, column]: Size) -> Size {
        if self.0 > 4 { [column, row] } else { [row, column] }
    }

    pub fn correct(self, image: Image) -> Result<Image> {
        if self == Self::UPRIGHT {
            return Ok(image);
        }
        let is_reversed = [matches!(self.0, 3 | 4 | 6 | 7), matches!(self.0, 2 | 3 | 7 | 8)];
        let mut upright = Image::new(self.swap(image.size), image.channels)?;
        for (place, pixel) in upright.pixels_mut() {
            let place = self.swap(place);
            let source = |axis: usize| {
                if is_reversed[axis] { image.size[axis] - 1 - place[axis] } else { place[axis] }
            };
            pixel.copy_from_slice(image.pixel([0, 1].map(source)));
        }
        Ok(upright)
    }
}
