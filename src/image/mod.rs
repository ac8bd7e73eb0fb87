//! Images as rows of pixels with interleaved channels: decoding, resizing, borders, warps and colours.
//!
//! The geometry is OpenCV's, which MXNet uses, so that a model sees the pixels that it was trained on.

mod bmp;
mod border;
mod color;
mod decode;
mod jpeg;
mod jpeg_thirds;
mod orientation;
mod png_grey;
mod resize;
mod tiff;
mod warp;
mod ycbcr;

pub use border::{Border, Frame};
pub use color::Adjustment;
pub use decode::Encoded;
pub use resize::{Interpolation, Resizing};
pub use warp::Warp;

use crate::dtype::{DType, Element};
use crate::error::Result;
use crate::memory::Scratch;
use crate::shape::Shape;

/// A height and a width, or a row and a column.
pub type Size = [usize; 2];

/// An image with a byte for each channel of a pixel. It is never empty.
pub struct Image {
    pub size: Size,
    pub channels: usize,
    pub bytes: Scratch<u8>,
}

impl Image {
    /// The pixels are arbitrary.
    fn new(size @ [height, width]: Size, channels: usize) -> Result<Self> {
        ensure!(height > 0 && width > 0, "an image would be {width} pixels wide and {height} high");
        let bytes = Scratch::new(Shape::new([height, width, channels])?.size());
        Ok(Self { size, channels, bytes: bytes? })
    }

    fn pixel(&self, [row, column]: Size) -> &[u8] {
        &self.bytes[(row * self.size[1] + column) * self.channels..][..self.channels]
    }

    fn pixels_mut(&mut self) -> impl Iterator<Item = (Size, &mut [u8])> {
        let width = self.size[1];
        let rows = self.bytes.chunks_mut(width * self.channels).enumerate();
        let channels = self.channels;
        rows.flat_map(move |(row, bytes)| {
            bytes.chunks_mut(channels).enumerate().map(move |(column, pixel)| ([row, column], pixel))
        })
    }

    /// The part must lie within the image.
    pub fn cropped(self, [top, left]: Size, size: Size) -> Result<Self> {
        if size == self.size {
            return Ok(self);
        }
        let mut part = Self::new(size, self.channels)?;
        let rows = self.bytes.chunks(self.size[1] * self.channels).skip(top);
        for (target, row) in part.bytes.chunks_mut(size[1] * self.channels).zip(rows) {
            target.copy_from_slice(&row[left * self.channels..][..target.len()]);
        }
        Ok(part)
    }

    pub fn resized(self, size: Size, interpolation: Interpolation) -> Result<Self> {
        if size == self.size {
            return Ok(self);
        }
        let mut resized = Self::new(size, self.channels)?;
        Resizing::new(self.size, size, self.channels, interpolation)?.run(&self.bytes, &mut resized.bytes)?;
        Ok(resized)
    }

    pub fn mirror(&mut self) {
        for row in self.bytes.chunks_mut(self.size[1] * self.channels) {
            match self.channels {
                3 => row.as_chunks_mut::<3>().0.reverse(),
                4 => row.as_chunks_mut::<4>().0.reverse(),
                _ => row.reverse(),
            }
        }
    }

    /// `before` is the rows above and the columns to the left.
    pub fn padded(self, before: Size, after: Size, fill: u8) -> Result<Self> {
        if [before, after] == [[0; 2]; 2] {
            return Ok(self);
        }
        let size = Frame { before, after, border: Border::Constant }.around(self.size);
        let mut padded = Self::new(size, self.channels)?;
        padded.bytes.fill(fill);
        let targets = padded.bytes.chunks_mut(size[1] * self.channels).skip(before[0]);
        for (target, row) in targets.zip(self.bytes.chunks(self.size[1] * self.channels)) {
            target[before[1] * self.channels..][..row.len()].copy_from_slice(row);
        }
        Ok(padded)
    }
}

/// The nearest value that the type has. A tie between integers goes up.
#[inline(always)]
pub fn nearest<T: Element>(value: f64) -> T {
    match T::DTYPE {
        DType::Uint8 => ((value + 0.5) as u8).cast(),
        DType::Int8 => ((value + 0.5).floor() as i8).cast(),
        DType::Int32 => ((value + 0.5).floor() as i32).cast(),
        DType::Int64 => ((value + 0.5).floor() as i64).cast(),
        _ => value.cast(),
    }
}

/// `value as u8`, in a form that the compiler vectorises.
#[inline(always)]
fn cut_to_byte(value: f32) -> u8 {
    let value = if value > 0.0 { value } else { 0.0 };
    // The sum has the integer in its low bits.
    (if value < 255.0 { value } else { 255.0 }.floor() + (1 << 23) as f32).to_bits() as u8
}

/// A size in the proportions of `old`, rounded down.
pub fn with_shorter_side(old: Size, side: usize) -> Size {
    old.map(|length| length.saturating_mul(side) / old[0].min(old[1]))
}
