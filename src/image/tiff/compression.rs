//! Unpacking the strips and tiles of a TIFF file.

use weezl::decode::{Configuration, Decoder};
use weezl::{BitOrder, LzwStatus};

use super::directory::{Directory, Tag};
use super::fax::Fax;
use super::{cut_short, unsupported};
use crate::error::Result;
use crate::memory::heap;

#[derive(Clone, Copy, PartialEq)]
pub enum Compression {
    None,
    Lzw,
    PackBits,
    Fax(Fax),
}

impl Compression {
    pub fn new(directory: Directory) -> Result<Self> {
        Ok(match directory.get(Tag::Compression).unwrap_or(1) {
            1 => Self::None,
            2 => Self::Fax(Fax::RunLengths),
            3 => Self::Fax(Fax::Group3 { has_2d: directory.get(Tag::Group3Options).unwrap_or(0) & 1 == 1 }),
            4 => Self::Fax(Fax::Group4),
            5 => Self::Lzw,
            32773 => Self::PackBits,
            6 | 7 => return Err(unsupported("TIFF", "JPEG compression")),
            8 | 32946 => return Err(unsupported("TIFF", "Deflate compression")),
            code => return Err(unsupported("TIFF", format_args!("compression {code}"))),
        })
    }

    pub fn is_fax(self) -> bool {
        matches!(self, Self::Fax(_))
    }

    /// For chunks that are `width` pixels wide.
    pub fn unpacker(self, directory: Directory, width: usize) -> Unpacker {
        Unpacker {
            compression: self,
            is_reversed: directory.get(Tag::FillOrder) == Some(2),
            width,
            lzw: None,
        }
    }
}

pub struct Unpacker {
    compression: Compression,
    /// Whether the bits of each stored byte are in reverse.
    is_reversed: bool,
    width: usize,
    lzw: Option<Decoder>,
}

impl Unpacker {
    /// Fills `target` from the start of `data`, of which the chunk claims `length` bytes. As with libtiff, those
    /// must be there, and zeros stand for what comes after a damaged code.
    pub fn run(&mut self, data: &[u8], length: Option<u64>, target: &mut [u8]) -> Result<()> {
        let length = match self.compression {
            // Writers get this length wrong, and it is not needed.
            Compression::None => target.len(),
            _ => length.filter(|&length| length > 0).map_or(data.len(), |length| length as usize),
        };
        // No coding takes more. The bound keeps chunks that share their bytes from taking quadratic time.
        let data = &data.get(..length).ok_or_else(cut_short)?[..length.min(16 * target.len() + 1024)];
        let reversed = self.is_reversed.then(|| heap::collect(data.iter().map(|byte| byte.reverse_bits())));
        let reversed = reversed.transpose()?;
        let data = reversed.as_deref().unwrap_or(data);
        target.fill(0);
        match self.compression {
            Compression::None => target.copy_from_slice(data),
            Compression::Lzw => self.expand_lzw(data, target),
            Compression::PackBits => _ = expand_runs(data, target),
            Compression::Fax(fax) => fax.expand(data, self.width, target),
        }
        Ok(())
    }

    fn expand_lzw(&mut self, mut data: &[u8], mut target: &mut [u8]) {
        let decoder = self.lzw.get_or_insert_with(|| {
            // The first code clears the table, which shows the order of bits that early writers used.
            let configuration = match data {
                [0, second, ..] if second & 1 == 1 => Configuration::new(BitOrder::Lsb, 8),
                _ => Configuration::with_tiff_size_switch(BitOrder::Msb, 8),
            };
            configuration.with_yield_on_full_buffer(true).build()
        });
        decoder.reset();
        loop {
            let step = decoder.decode_bytes(data, target);
            (data, target) = (&data[step.consumed_in..], &mut target[step.consumed_out..]);
            if target.is_empty() || !matches!(step.status, Ok(LzwStatus::Ok)) {
                return;
            }
        }
    }
}

fn expand_runs(mut data: &[u8], mut target: &mut [u8]) -> Option<()> {
    while !target.is_empty() {
        let code = *data.split_off_first()? as i8;
        if code == i8::MIN {
            continue;
        }
        let run = target.split_off_mut(..target.len().min(usize::from(code.unsigned_abs()) + 1))?;
        match code {
            0.. => run.copy_from_slice(data.split_off(..run.len())?),
            _ => run.fill(*data.split_off_first()?),
        }
    }
    Some(())
}
