//! BMP files. No crate gives OpenCV's pixels for 16 bits, and this one needs no heap.

use super::Size;
use super::decode::{damaged, unsupported};
use crate::error::{Error, Result};

pub struct Bmp<'a> {
    pub size: Size,
    is_top_down: bool,
    bits: usize,
    coding: Coding,
    palette: [[u8; 3]; 256],
    data: &'a [u8],
}

enum Coding {
    Indices,
    RunLengths,
    /// The bits of a pixel that hold its red, green, blue and opacity.
    Masks([u32; 4]),
}

fn cut_short() -> Error {
    damaged("BMP", "it ends early")
}

fn little_endian(bytes: &[u8]) -> u32 {
    bytes.iter().rfold(0, |number, &byte| number << 8 | u32::from(byte))
}

impl<'a> Bmp<'a> {
    pub fn new(file: &'a [u8]) -> Result<Self> {
        let word = |at: usize| file.get(at..at + 4).map(little_endian).ok_or_else(cut_short);
        let (start, header_size) = (word(10)? as usize, word(14)? as usize);
        if header_size != 12 && header_size < 16 {
            return Err(damaged("BMP", "its header is too short"));
        }
        let (header, rest) = file[14..].split_at_checked(header_size).ok_or_else(cut_short)?;
        // A short header leaves out its last fields.
        let field = |at: usize, len: usize| header.get(at..at + len).map_or(0, little_endian);
        // OS/2's first header has narrower fields, and three bytes to a colour.
        let (width, height, bits, entry_size) = match header_size {
            12 => (field(4, 2), field(6, 2) as i32, field(10, 2), 3),
            _ => (field(4, 4), field(8, 4) as i32, field(14, 2), 4),
        };
        let coding = match (bits, field(16, 4)) {
            (1 | 2 | 4 | 8, 0) => Coding::Indices,
            (8, 1) | (4, 2) => Coding::RunLengths,
            (16, 0) => Coding::Masks([0x7C00, 0x3E0, 0x1F, 0]),
            (24 | 32, 0) => Coding::Masks([0xFF_0000, 0xFF00, 0xFF, 0]),
            (16 | 32, 3 | 6) => {
                let [red, green, blue] = [word(54)?, word(58)?, word(62)?];
                let opacity = if bits == 32 { !(red | green | blue) } else { field(52, 4) };
                Coding::Masks([red, green, blue, opacity])
            }
            (_, method) => {
                return Err(unsupported(
                    "BMP",
                    format_args!("{bits} bits to a pixel, with compression {method}"),
                ));
            }
        };
        let count = match field(32, 4) {
            0 => 1 << bits.min(8),
            count => count as usize,
        };
        let mut palette = [[0; 3]; 256];
        for (color, entry) in palette.iter_mut().zip(rest.chunks_exact(entry_size)).take(count) {
            *color = [entry[2], entry[1], entry[0]];
        }
        let (size, bits) = ([height.unsigned_abs() as usize, width as usize], bits as usize);
        let data = file.get(start..).ok_or_else(cut_short)?;
        let bmp = Self { size, is_top_down: height < 0, bits, coding, palette, data };
        // The last row need not be padded.
        let needed = bmp.stride().saturating_mul(size[0].saturating_sub(1));
        match bmp.coding {
            Coding::RunLengths => Ok(bmp),
            _ if needed.saturating_add((size[1] * bits).div_ceil(8)) <= data.len() => Ok(bmp),
            _ => Err(cut_short()),
        }
    }

    fn stride(&self) -> usize {
        (self.size[1] * self.bits).div_ceil(32) * 4
    }

    /// 3 for RGB, or 4 for RGBA.
    pub fn channels(&self) -> usize {
        if matches!(self.coding, Coding::Masks([.., opacity]) if opacity != 0) { 4 } else { 3 }
    }

    /// The row of `image` that is at `stored` in the file.
    fn row<'b>(&self, image: &'b mut [u8], stored: usize) -> &'b mut [u8] {
        let (row, length) = (
            if self.is_top_down { stored } else { self.size[0] - 1 - stored },
            self.size[1] * self.channels(),
        );
        &mut image[row * length..][..length]
    }

    /// The colour of the pixel at `column` among packed indices.
    fn color(&self, indices: &[u8], column: usize) -> [u8; 3] {
        let first_bit = column * self.bits;
        self.palette[usize::from(indices[first_bit / 8] << (first_bit % 8) >> (8 - self.bits))]
    }

    pub fn decode_into(&self, image: &mut [u8]) -> Result<()> {
        let rows = self.data.chunks(self.stride()).take(self.size[0]).enumerate();
        match self.coding {
            Coding::RunLengths => return self.expand_runs(image),
            Coding::Indices => rows.for_each(|(stored, indices)| {
                let pixels = self.row(image, stored).as_chunks_mut().0.iter_mut().enumerate();
                pixels.for_each(|(column, pixel)| *pixel = self.color(indices, column));
            }),
            Coding::Masks([0xFF_0000, 0xFF00, 0xFF, 0]) if self.bits > 16 => {
                rows.for_each(|(stored, bytes)| {
                    let pixels = self.row(image, stored).as_chunks_mut().0.iter_mut();
                    pixels
                        .zip(bytes.chunks(self.bits / 8))
                        .for_each(|(rgb, bgr)| *rgb = [bgr[2], bgr[1], bgr[0]]);
                })
            }
            Coding::Masks(masks) => rows.for_each(|(stored, bytes)| {
                let pixels = self.row(image, stored).chunks_mut(self.channels());
                for (pixel, word) in pixels.zip(bytes.chunks(self.bits / 8).map(little_endian)) {
                    pixel.iter_mut().zip(masks).for_each(|(channel, mask)| *channel = level(word, mask));
                }
            }),
        }
        Ok(())
    }

    fn expand_runs(&self, image: &mut [u8]) -> Result<()> {
        // Pixels that are passed over have the first colour.
        image.as_chunks_mut().0.fill(self.palette[0]);
        let ([height, width], mut data) = (self.size, self.data);
        let (mut row, mut column, padded_width) = (0, 0, self.stride() * 8 / self.bits);
        while row < height && (row, column) < (height - 1, width) {
            let mut take = |count: usize| data.split_off(..count).ok_or_else(cut_short);
            let code = take(2)?;
            // The indices repeat every `period` pixels.
            let (count, indices, period) = match (usize::from(code[0]), usize::from(code[1])) {
                (0, 0) => {
                    (row, column) = (row + 1, 0);
                    continue;
                }
                (0, 1) => break,
                (0, 2) => {
                    let steps = take(2)?;
                    (row, column) = (row + usize::from(steps[1]), column + usize::from(steps[0]));
                    continue;
                }
                (0, count) => (count, take((count * self.bits).div_ceil(16) * 2)?, count),
                (count, _) => (count, &code[1..], 8 / self.bits),
            };
            // Some writers encode a row's padding, and some leave out the code that ends a full row.
            if column >= width && !(column + count <= padded_width && data.starts_with(&[0, 0])) {
                (row, column) = (row + 1, 0);
            }
            let pixels = self.row(image, row).as_chunks_mut().0.iter_mut().skip(column).take(count);
            pixels.enumerate().for_each(|(at, pixel)| *pixel = self.color(indices, at % period));
            column += count;
        }
        Ok(())
    }
}

/// The bits of `word` under `mask`, out of 255. OpenCV pads five or six bits with zeros, so that its white is 248.
fn level(word: u32, mask: u32) -> u8 {
    let [value, most] = [word & mask, mask].map(|bits| u64::from(bits) >> mask.trailing_zeros());
    match most {
        0 => 0,
        31 | 63 | 255 => (value << (8 - most.count_ones())) as u8,
        _ => ((value * 255 + most / 2) / most) as u8,
    }
}
