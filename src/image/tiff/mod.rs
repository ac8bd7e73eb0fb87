//! The first image of a TIFF file, as the RGBA pixels that libtiff gives OpenCV.
//!
//! The `tiff` crate has no palettes and few fax codings, and allocates what a file claims in a way that can't fail
//! softly. So only the codes come from crates.

mod colors;
mod compression;
mod directory;
mod fax;

use self::colors::Colors;
use self::compression::Compression;
use self::directory::{Directory, Tag};
use super::Size;
use super::decode::{check_size, damaged, unsupported};
use super::orientation::Orientation;
use crate::error::{Error, Result};
use crate::memory::Scratch;

pub struct Tiff<'a> {
    pub size: Size,
    pub orientation: Orientation,
    directory: Directory<'a>,
    compression: Compression,
    colors: Colors,
    bits: usize,
    /// How many planes there are, and how many samples a pixel has in each.
    planes: usize,
    samples: usize,
    /// The size of a strip or a tile.
    chunk: Size,
    /// The size of the pixels that share their chromas.
    unit: Size,
}

fn cut_short() -> Error {
    damaged("TIFF", "it ends early")
}

impl<'a> Tiff<'a> {
    pub const CHANNELS: usize = 4;

    pub fn new(file: &'a [u8]) -> Result<Self> {
        let directory = Directory::new(file)?;
        let get = |tag| directory.get(tag).map(|value| value.min(u32::MAX.into()) as usize);
        let size @ [height, width] = [Tag::Height, Tag::Width].map(|tag| get(tag).unwrap_or(0));
        check_size(size, Self::CHANNELS)?;
        let [bits, count] = [Tag::BitsPerSample, Tag::SamplesPerPixel].map(|tag| get(tag).unwrap_or(1));
        let (colors, compression) = (Colors::new(directory, bits, count)?, Compression::new(directory)?);
        let (planes, samples) = if get(Tag::Planar) == Some(2) { (count, 1) } else { (1, count) };
        let chunk = match get(Tag::TileWidth) {
            Some(across) => [get(Tag::TileHeight).unwrap_or(0).min(height), across],
            None => [get(Tag::RowsPerStrip).filter(|&rows| rows > 0).unwrap_or(height).min(height), width],
        };
        let unit = match colors {
            Colors::YCbCr { .. } => {
                let factors = directory.values(Tag::Subsampling);
                [1, 0].map(|at| factors.and_then(|factors| factors.get(at)).unwrap_or(2) as usize)
            }
            _ => [1, 1],
        };
        if chunk.contains(&0) || !unit.iter().all(|side| [1, 2, 4].contains(side)) {
            return Err(damaged("TIFF", "the size of its tiles or its subsampling is impossible"));
        } else if (unit != [1, 1] && samples != 3) || (compression.is_fax() && bits != 1) {
            return Err(unsupported("TIFF", "its coding doesn't suit its samples"));
        }
        // What lies beyond the right edge, and samples that are not shown, are unpacked too.
        check_size([height, width.next_multiple_of(chunk[1])], (count * bits).div_ceil(8))?;
        let orientation = Orientation::flips_of(directory.get(Tag::Orientation).unwrap_or(1));
        Ok(Self { size, orientation, directory, compression, colors, bits, planes, samples, chunk, unit })
    }

    /// The bytes of a chunk's row or, with subsampling, of a row of units.
    fn stride(&self) -> usize {
        match self.unit {
            [1, 1] => (self.chunk[1] * self.samples * self.bits).div_ceil(8),
            [down, across] => self.chunk[1].div_ceil(across) * (down * across + 2),
        }
    }

    pub fn decode_into(&self, image: &mut [u8]) -> Result<()> {
        let values =
            |of_tiles, of_strips| self.directory.values(of_tiles).or(self.directory.values(of_strips));
        let offsets = values(Tag::TileOffsets, Tag::StripOffsets).ok_or_else(cut_short)?;
        let lengths = values(Tag::TileLengths, Tag::StripLengths);
        let has_differences =
            self.compression == Compression::Lzw && self.directory.get(Tag::Predictor) == Some(2);
        let ([height, width], [down, across]) = (self.size, self.chunk);
        let (pixels, stride) = (image.as_chunks_mut().0, self.stride());
        let mut buffer = Scratch::<u8>::new(down.div_ceil(self.unit[0]) * stride)?;
        let mut unpacker = self.compression.unpacker(self.directory, across);
        let corners =
            (0..height).step_by(down).flat_map(|top| (0..width).step_by(across).map(move |left| (top, left)));
        let chunks =
            (0..self.planes.min(Self::CHANNELS)).flat_map(|plane| corners.clone().map(move |at| (plane, at)));
        for (index, (plane, (top, left))) in chunks.enumerate() {
            let (rows, columns) = (down.min(height - top), across.min(width - left));
            let start = offsets.get(index).and_then(|start| self.directory.file.get(start as usize..));
            let unpacked = &mut buffer[..rows.div_ceil(self.unit[0]) * stride];
            unpacker.run(
                start.ok_or_else(cut_short)?,
                lengths.and_then(|lengths| lengths.get(index)),
                unpacked,
            )?;
            if has_differences {
                unpacked.chunks_mut(stride).try_for_each(|row| self.accumulate(row))?;
            }
            for row in 0..rows {
                let target = &mut pixels[(top + row) * width + left..][..columns];
                self.place(&unpacked[row / self.unit[0] * stride..][..stride], row, plane, target);
            }
        }
        pixels.iter_mut().for_each(|pixel| *pixel = self.colors.to_rgba(*pixel));
        Ok(())
    }

    /// Turns differences from the pixel on the left into samples.
    fn accumulate(&self, row: &mut [u8]) -> Result<()> {
        match self.bits {
            8 => (self.samples..row.len())
                .for_each(|at| row[at] = row[at].wrapping_add(row[at - self.samples])),
            16 => {
                let (words, is_little) = (row.as_chunks_mut::<2>().0, self.directory.file[0] == b'I');
                for at in self.samples..words.len() {
                    let sum = (self.directory.number(&words[at])
                        + self.directory.number(&words[at - self.samples]))
                        as u16;
                    words[at] = if is_little { sum.to_le_bytes() } else { sum.to_be_bytes() };
                }
            }
            bits => return Err(unsupported("TIFF", format_args!("a predictor for {bits} bits to a sample"))),
        }
        Ok(())
    }

    /// Gives each pixel of a chunk's `row` its samples of `plane`, a byte for each.
    fn place(&self, bytes: &[u8], row: usize, plane: usize, pixels: &mut [[u8; 4]]) {
        let [down, across] = self.unit;
        for (column, pixel) in pixels.iter_mut().enumerate() {
            if self.unit != [1, 1] {
                let (lumas, chromas) = bytes[column / across * (down * across + 2)..].split_at(down * across);
                *pixel = [lumas[row % down * across + column % across], chromas[0], chromas[1], 0];
                continue;
            }
            for (sample, at) in pixel[plane..].iter_mut().zip(column * self.samples..).take(self.samples) {
                *sample = match self.bits {
                    16 => self.colors.narrowed(self.directory.number(&bytes[2 * at..][..2])),
                    bits => bytes[at * bits / 8] << (at * bits % 8) >> (8 - bits),
                };
            }
        }
    }
}
