//! The CCITT codings of black and white images. A set bit is black.

use std::convert::Infallible;
use std::ops::Range;

use ::fax::maps::{Mode, black, mode, white};
use ::fax::{BitReader, ByteReader};

#[derive(Clone, Copy, PartialEq)]
pub enum Fax {
    /// Each row is runs, and starts at a whole byte.
    RunLengths,
    /// A mark starts each row. With `has_2d`, a bit after it says whether the row is runs.
    Group3 { has_2d: bool },
    /// Each row is coded by its differences from the one above.
    Group4,
}

impl Fax {
    /// `target` starts out white, and stays so where the code is damaged.
    pub fn expand(self, data: &[u8], width: usize, target: &mut [u8]) {
        // The reader looks further ahead than the last code.
        let Ok(mut bits) = ByteReader::new(data.iter().chain(&[0; 4]).map(|&byte| Ok::<_, Infallible>(byte)));
        let mut above: &[u8] = &[];
        for bytes in target.chunks_mut(width.div_ceil(8)) {
            let is_whole = self.read_row(&mut bits, above, &mut Row { bytes, width }).is_some();
            // Only a mark shows where the next row starts.
            if !is_whole && !matches!(self, Self::Group3 { .. }) {
                return;
            }
            above = bytes;
        }
    }

    fn read_row(self, bits: &mut impl BitReader, above: &[u8], row: &mut Row) -> Option<()> {
        match self {
            Self::RunLengths => {
                row.read_runs(bits)?;
                bits.consume(bits.bits_to_byte_boundary()).ok()
            }
            Self::Group3 { has_2d } => {
                // The mark is eleven or more zeros and a one.
                let mut zeros = 0;
                while let is_set = next_bit(bits)?
                    && !(is_set && zeros >= 11)
                {
                    zeros = if is_set { 0 } else { zeros + 1usize };
                }
                if !has_2d || next_bit(bits)? { row.read_runs(bits) } else { row.read_changes(bits, above) }
            }
            Self::Group4 => row.read_changes(bits, above),
        }
    }
}

fn next_bit(bits: &mut impl BitReader) -> Option<bool> {
    let bit = bits.peek(1)?;
    bits.consume(1).ok().map(|()| bit == 1)
}

fn is_black_at(row: &[u8], column: usize) -> bool {
    row.get(column / 8).is_some_and(|byte| byte << (column % 8) >= 0x80)
}

struct Row<'a> {
    bytes: &'a mut [u8],
    width: usize,
}

impl Row<'_> {
    /// Gives where the run ends.
    fn paint(&mut self, run: Range<usize>, is_black: bool) -> usize {
        let end = run.end.min(self.width);
        if is_black {
            (run.start..end).for_each(|column| self.bytes[column / 8] |= 0x80 >> (column % 8));
        }
        end
    }

    /// Gives where the run ends.
    fn read_run(&mut self, bits: &mut impl BitReader, mut start: usize, is_black: bool) -> Option<usize> {
        loop {
            let length = usize::from(if is_black { black::decode(bits) } else { white::decode(bits) }?);
            start = self.paint(start..start + length, is_black);
            if length < 64 {
                return Some(start);
            }
        }
    }

    fn read_runs(&mut self, bits: &mut impl BitReader) -> Option<()> {
        let (mut column, mut is_black) = (0, false);
        while column < self.width {
            (column, is_black) = (self.read_run(bits, column, is_black)?, !is_black);
        }
        Some(())
    }

    fn read_changes(&mut self, bits: &mut impl BitReader, above: &[u8]) -> Option<()> {
        let width = self.width;
        // The first column from `start` on where the row above turns to this colour.
        let turn = |start: usize, to_black: bool| {
            let is_turn = |&at: &usize| {
                is_black_at(above, at) == to_black && (at > 0 && is_black_at(above, at - 1)) != to_black
            };
            (start..width).find(is_turn).unwrap_or(width)
        };
        let (mut column, mut is_black, mut search) = (0, false, 0);
        while column < width {
            column = match mode::decode(bits)? {
                Mode::Pass => self.paint(column..turn(turn(search, !is_black), is_black), is_black),
                Mode::Horizontal => {
                    let middle = self.read_run(bits, column, is_black)?;
                    self.read_run(bits, middle, !is_black)?
                }
                Mode::Vertical(offset) => {
                    let end = turn(search, !is_black).checked_add_signed(offset.into())?;
                    is_black = !is_black;
                    self.paint(column..end.max(column), !is_black)
                }
                Mode::Extension | Mode::EOF => return None,
            };
            search = column + 1;
        }
        Some(())
    }
}
