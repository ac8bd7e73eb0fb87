//! JPEG files. Like libjpeg, the decoder passes over stray bytes and gives what it can of damaged pixels.

use std::borrow::Cow;

use zune_core::bytestream::ZCursor;
use zune_core::colorspace::ColorSpace;
use zune_core::options::DecoderOptions;
use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;

use super::Size;
use super::decode::{damaged, unsupported};
use super::jpeg_thirds::Thirds;
use super::orientation::Orientation;
use crate::error::{Error, Result};
use crate::memory::heap;

const START_OF_SCAN: u8 = 0xDA;
const END_MARKER: &[u8] = &[0xFF, 0xD9];

/// Its tables are so large that moving them would be much of a small image's time.
pub type Decoder<'a> = Box<JpegDecoder<ZCursor<Cow<'a, [u8]>>>>;

pub struct Jpeg<'a> {
    decoder: Decoder<'a>,
    thirds: Option<Thirds>,
    pub size: Size,
    /// That of the decoded pixels.
    pub space: ColorSpace,
}

pub fn failure(error: DecodeErrors) -> Error {
    match error {
        DecodeErrors::Unsupported(scheme) => unsupported("JPEG", format_args!("{scheme:?}")),
        error if is_about_sampling(&error) => unsupported("JPEG", "its sampling factors"),
        error if format!("{error:?}").contains("Unsupported") => {
            unsupported("JPEG", format!("{error:?}").trim())
        }
        error => damaged("JPEG", error),
    }
}

fn is_about_sampling(error: &DecodeErrors) -> bool {
    matches!(error, DecodeErrors::Format(text) if text.contains("not a power of two"))
}

fn options() -> DecoderOptions {
    DecoderOptions::default().set_strict_mode(false).set_max_width(usize::MAX).set_max_height(usize::MAX)
}

fn open(file: Cow<'_, [u8]>) -> Result<Decoder<'_>, DecodeErrors> {
    let mut decoder = Box::new(JpegDecoder::new_with_options(ZCursor::new(file), options()));
    decoder.decode_headers().map(|()| decoder)
}

/// A copy with an end marker, without which the decoder may give up on the last pixels.
fn terminated(file: &[u8]) -> Result<Vec<u8>> {
    let mut copy = heap::with_capacity(file.len() + END_MARKER.len())?;
    copy.extend_from_slice(file);
    copy.extend_from_slice(END_MARKER);
    Ok(copy)
}

/// The first segment from `*at` on, past any stray bytes: its marker, and where its contents start. Moves `at` past it.
pub fn next_segment(file: &[u8], at: &mut usize) -> Option<(u8, usize)> {
    loop {
        if let [0xFF, marker @ 0xC0..=0xFE, high, low] = *file.get(*at..)?.first_chunk()? {
            let start = *at + 4;
            *at = start + usize::from(u16::from_be_bytes([high, low])).saturating_sub(2);
            return Some((marker, start));
        }
        *at += 1;
    }
}

/// Gives each empty segment of the header the length 2. Some writers put 0, which libjpeg passes over.
fn mend_lengths(file: &mut [u8]) {
    let mut at = 2;
    while let Some((_, start)) = next_segment(file, &mut at).filter(|&(marker, _)| marker != START_OF_SCAN) {
        if at == start {
            file[start - 1] = 2;
        }
    }
}

impl<'a> Jpeg<'a> {
    /// `channels` is how many are wanted in the end.
    pub fn new(file: &'a [u8], channels: usize) -> Result<Self> {
        let whole = if file.ends_with(END_MARKER) { file.into() } else { terminated(file)?.into() };
        let (mut decoder, thirds) = match open(whole) {
            Err(error) if is_about_sampling(&error) => {
                let mut rewritten = terminated(file)?;
                let thirds = Thirds::new(&mut rewritten)?;
                (open(rewritten.into()).map_err(failure)?, Some(thirds))
            }
            Err(_) => {
                let mut rewritten = terminated(file)?;
                mend_lengths(&mut rewritten);
                (open(rewritten.into()).map_err(failure)?, None)
            }
            Ok(decoder) => (decoder, None),
        };
        let (width, height) = decoder.dimensions().unwrap_or_default();
        let space = match decoder.input_colorspace() {
            Some(ColorSpace::Luma) => ColorSpace::Luma,
            // The decoder doesn't enlarge a luma that has fewer samples than a chroma, unless it gives all three.
            Some(ColorSpace::YCbCr) if channels == 1 => {
                let planes = decoder.raw_output().layout();
                let is_full = planes.is_none_or(|[luma, ..]| (luma.width, luma.height) == (width, height));
                if is_full && thirds.is_none() { ColorSpace::Luma } else { ColorSpace::YCbCr }
            }
            _ => ColorSpace::RGB,
        };
        decoder.set_options(options().jpeg_set_out_colorspace(space));
        let size = thirds.as_ref().map_or([height, width], |thirds| thirds.size);
        Ok(Self { decoder, thirds, size, space })
    }

    pub fn orientation(&self) -> Option<Orientation> {
        Orientation::from_exif(self.decoder.exif()?)
    }

    /// More than decoding can take from the heap, apart from copies of the file's bytes.
    pub fn worst_case(&self) -> usize {
        let (width, height) = self.decoder.dimensions().unwrap_or_default();
        match self.decoder.buffers_all_coefficients() {
            Some(false) => 2048 * (width + 32),
            // 16-bit coefficients of up to four channels, in blocks of up to 32 pixels a side.
            _ => 9 * (height + 32) * (width + 32),
        }
    }

    pub fn decode_into(&mut self, image: &mut [u8]) -> Result<()> {
        match &self.thirds {
            Some(thirds) => thirds.decode_into(&mut self.decoder, self.space, image),
            None => self.decoder.decode_into(image).map_err(failure),
        }
    }
}
