//! The tags of a TIFF file's first image. Their values are read in place, so a claimed count costs no memory.

use super::cut_short;
use crate::error::Result;

#[derive(Clone, Copy)]
pub enum Tag {
    Width = 256,
    Height = 257,
    BitsPerSample = 258,
    Compression = 259,
    Photometric = 262,
    FillOrder = 266,
    StripOffsets = 273,
    Orientation = 274,
    SamplesPerPixel = 277,
    RowsPerStrip = 278,
    StripLengths = 279,
    Planar = 284,
    Group3Options = 292,
    Predictor = 317,
    WhitePoint = 318,
    Palette = 320,
    TileWidth = 322,
    TileHeight = 323,
    TileOffsets = 324,
    TileLengths = 325,
    InkSet = 332,
    ExtraSamples = 338,
    LumaWeights = 529,
    Subsampling = 530,
    BlackAndWhite = 532,
}

#[derive(Clone, Copy)]
pub struct Directory<'a> {
    pub file: &'a [u8],
    entries: &'a [u8],
    /// The bytes of a count or a position: 4, or 8 in BigTIFF.
    word: usize,
}

/// The whole numbers of a tag. A fraction is two of them.
#[derive(Clone, Copy)]
pub struct Values<'a> {
    directory: Directory<'a>,
    bytes: &'a [u8],
    width: usize,
}

impl Values<'_> {
    pub fn get(self, index: usize) -> Option<u64> {
        self.bytes.chunks_exact(self.width).nth(index).map(|bytes| self.directory.number(bytes))
    }
}

impl<'a> Directory<'a> {
    pub fn new(file: &'a [u8]) -> Result<Self> {
        let (word, count_width) = if file[2..4].contains(&43) { (8, 8) } else { (4, 2) };
        let empty = Self { file, entries: &[], word };
        let entries = || {
            let start = empty.number(file.get(word..2 * word)?) as usize;
            let (count, rest) = file.get(start..)?.split_at_checked(count_width)?;
            rest.get(..(empty.number(count) as usize).checked_mul(4 + 2 * word)?)
        };
        Ok(Self { entries: entries().ok_or_else(cut_short)?, ..empty })
    }

    /// Reads bytes in the file's order.
    pub fn number(self, bytes: &[u8]) -> u64 {
        let append = |number, &byte| number << 8 | u64::from(byte);
        if self.file[0] == b'I' { bytes.iter().rfold(0, append) } else { bytes.iter().fold(0, append) }
    }

    /// A tag whose values are not numbers, or not in the file, counts as absent.
    pub fn values(self, tag: Tag) -> Option<Values<'a>> {
        let entry =
            self.entries.chunks(4 + 2 * self.word).find(|entry| self.number(&entry[..2]) == tag as u64)?;
        let (width, parts) = match self.number(&entry[2..4]) {
            1 | 6 => (1, 1),
            3 | 8 => (2, 1),
            4 | 9 => (4, 1),
            5 => (4, 2),
            16 | 17 => (8, 1),
            _ => return None,
        };
        let (count, value) = entry[4..].split_at(self.word);
        let length = (self.number(count) as usize).checked_mul(width * parts)?;
        let bytes = if length <= self.word { value } else { self.file.get(self.number(value) as usize..)? };
        Some(Values { directory: self, bytes: bytes.get(..length)?, width })
    }

    /// A tag's first value.
    pub fn get(self, tag: Tag) -> Option<u64> {
        self.values(tag)?.get(0)
    }

    pub fn fractions<const N: usize>(self, tag: Tag) -> Option<[f32; N]> {
        let (values, mut all) = (self.values(tag)?, [0.0; N]);
        for (index, fraction) in all.iter_mut().enumerate() {
            *fraction = values.get(2 * index)? as f32 / values.get(2 * index + 1)?.max(1) as f32;
        }
        Some(all)
    }
}
