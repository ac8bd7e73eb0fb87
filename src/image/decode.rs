//! JPEG, PNG and BMP files. The decoders allocate on the heap, so it is asked for their worst case first.

use std::fmt::Debug;
use std::io::Cursor;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use zune_bmp::BmpDecoder;
use zune_core::bytestream::ZCursor;
use zune_core::colorspace::ColorSpace;
use zune_core::options::DecoderOptions;
use zune_jpeg::JpegDecoder;

use super::color::luma;
use super::orientation::Orientation;
use super::{Image, Size, nearest};
use crate::error::{ByteCount, Error, Result};
use crate::files;
use crate::memory::{Limit, heap};
use crate::sync::Once;

const LIMIT_VARIABLE: &str = "MXKEEL_IMAGE_SIZE_LIMIT";

/// The most bytes that a decoded image may have.
fn size_limit() -> Result<usize> {
    static LIMIT: Once<Result<usize>> = Once::new();
    let read = || match Limit::from_environment(LIMIT_VARIABLE)? {
        None => Ok(1 << 30),
        Some(Limit::Bytes(bytes)) => Ok(bytes),
        Some(Limit::Share(_)) => bail!("{LIMIT_VARIABLE} must be a size such as 512MiB, not a percentage"),
    };
    LIMIT.get_or_init(read).clone()
}

/// Runs `work` if the heap has `bytes` for it, beyond what the decoders on other threads may yet take.
fn with_heap<T>(bytes: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
    static PROMISED: AtomicUsize = AtomicUsize::new(0);
    struct Promise(usize);
    impl Drop for Promise {
        fn drop(&mut self) {
            PROMISED.fetch_sub(self.0, Relaxed);
        }
    }
    let (others, _promise) = (PROMISED.fetch_add(bytes, Relaxed), Promise(bytes));
    heap::require(others + bytes)?;
    let outcome = work();
    // A decoder that was refused memory may blame the file.
    heap::check().and(outcome)
}

fn damaged(format: &str, reason: impl Debug) -> Error {
    let reason = format!("{reason:?}");
    Error::bad_file(format!(
        "the {format} image is damaged or cut short: {}",
        reason.trim().trim_matches('"')
    ))
}

enum Decoder<'a> {
    Jpeg(Box<JpegDecoder<ZCursor<&'a [u8]>>>),
    Png(Box<png::Reader<Cursor<&'a [u8]>>>),
    Bmp(Box<BmpDecoder<ZCursor<&'a [u8]>>>),
}

/// An image whose header has been read.
pub struct Encoded<'a> {
    file: &'a [u8],
    decoder: Decoder<'a>,
    size: Size,
    /// How many channels the decoder gives, and how many are wanted.
    given: usize,
    wanted: usize,
    orientation: Orientation,
}

impl<'a> Encoded<'a> {
    /// `channels` is 1 for grey, 3 for RGB or 4 for RGBA.
    pub fn new(file: &'a [u8], channels: usize) -> Result<Self> {
        let open = match file {
            [0xFF, 0xD8, ..] => Self::jpeg,
            [0x89, b'P', b'N', b'G', ..] => Self::png,
            [b'B', b'M', ..] => Self::bmp,
            _ => return Err(unknown_format(file)),
        };
        // The decoders keep copies of the metadata.
        let (decoder, size @ [height, width], given) = with_heap(4 * file.len(), || open(file, channels))?;
        let (bytes, limit) = (height as u128 * width as u128 * given.max(channels) as u128, size_limit()?);
        if bytes == 0 {
            return Err(Error::bad_file("the image has no pixels"));
        } else if bytes > limit as u128 {
            return Err(Error::bad_file(format!(
                "an image of {width}x{height} pixels takes {}, which is over the limit of {}; raise {LIMIT_VARIABLE}",
                ByteCount(bytes),
                ByteCount::from(limit)
            )));
        }
        Ok(Self { file, decoder, size, given, wanted: channels, orientation: Orientation::UPRIGHT })
    }

    fn options() -> DecoderOptions {
        // Like libjpeg, it passes over stray bytes between segments, which public data sets do have.
        DecoderOptions::default().set_strict_mode(false).set_max_width(usize::MAX).set_max_height(usize::MAX)
    }

    fn jpeg(file: &'a [u8], channels: usize) -> Result<(Decoder<'a>, Size, usize)> {
        let mut decoder = Box::new(JpegDecoder::new_with_options(ZCursor::new(file), Self::options()));
        // Otherwise it would fill in the rest of a file that ends early.
        decoder.set_incremental_mode(true);
        decoder.decode_headers().map_err(|error| damaged("JPEG", error))?;
        let space = match decoder.input_colorspace() {
            Some(ColorSpace::Luma) => ColorSpace::Luma,
            Some(ColorSpace::YCbCr) if channels == 1 => ColorSpace::Luma,
            _ => ColorSpace::RGB,
        };
        decoder.set_options(Self::options().jpeg_set_out_colorspace(space));
        let (width, height) = decoder.dimensions().unwrap_or_default();
        Ok((Decoder::Jpeg(decoder), [height, width], space.num_components()))
    }

    fn png(file: &'a [u8], _: usize) -> Result<(Decoder<'a>, Size, usize)> {
        let mut decoder = png::Decoder::new_with_limits(Cursor::new(file), png::Limits { bytes: usize::MAX });
        decoder.set_transformations(png::Transformations::normalize_to_color8());
        // These are compressed, so the file's length doesn't bound them.
        decoder.set_ignore_text_chunk(true);
        decoder.set_ignore_iccp_chunk(true);
        let reader = Box::new(decoder.read_info().map_err(|error| damaged("PNG", error.to_string()))?);
        let ((width, height), channels) = (reader.info().size(), reader.output_color_type().0.samples());
        Ok((Decoder::Png(reader), [height as usize, width as usize], channels))
    }

    fn bmp(file: &'a [u8], _: usize) -> Result<(Decoder<'a>, Size, usize)> {
        // The decoder makes room for the colour profile of a long header before it looks whether that is there.
        let field = |at: usize| Some(u32::from_le_bytes(*file.get(at..)?.first_chunk()?) as usize);
        if field(14) > Some(108) && field(130) > Some(file.len()) {
            return Err(damaged("BMP", "its colour profile is longer than the file"));
        }
        let options = Self::options().set_strict_mode(true);
        let mut decoder = Box::new(BmpDecoder::new_with_options(ZCursor::new(file), options));
        decoder.decode_headers().map_err(|error| damaged("BMP", error))?;
        let (width, height) = decoder.dimensions().unwrap_or_default();
        // It would also fill in missing rows of an uncompressed image with a palette.
        if let [Some(start), Some(40..), Some(bits), Some(0)] = [10, 14, 26, 30].map(field)
            && (width * (bits >> 16) / 8).saturating_mul(height) > file.len().saturating_sub(start)
        {
            return Err(damaged("BMP", "it has too few rows"));
        }
        let channels = decoder.colorspace().map_or(3, |space| space.num_components());
        Ok((Decoder::Bmp(decoder), [height, width], channels))
    }

    /// Turns a JPEG image as its EXIF data says. Like MXNet 1.9.1, it leaves a JFIF file as it is stored.
    pub fn upright(self) -> Self {
        let Decoder::Jpeg(decoder) = &self.decoder else { return self };
        let is_jfif = matches!(self.file, [_, _, 0xFF, 0xE0, _, _, b'J', b'F', b'I', b'F', 0, ..]);
        let exif = decoder.exif().filter(|_| !is_jfif);
        let orientation = exif.and_then(|exif| Orientation::from_exif(exif)).unwrap_or(Orientation::UPRIGHT);
        Self { orientation, ..self }
    }

    pub fn size(&self) -> Size {
        self.orientation.swap(self.size)
    }

    /// More than the decoder can take from the heap.
    fn worst_case(&self) -> usize {
        let [height, width] = self.size;
        let pixels = match &self.decoder {
            // 16-bit coefficients of up to four channels, in blocks of up to 32 pixels a side.
            Decoder::Jpeg(decoder) if decoder.buffers_all_coefficients() != Some(false) => {
                9 * (height + 32) * (width + 32)
            }
            Decoder::Jpeg(_) => 2048 * (width + 32),
            // A few rows of 16-bit RGBA, in buffers that double as they grow.
            Decoder::Png(_) => 256 * width + (2 << 20),
            Decoder::Bmp(_) => 4 * (height + 4) * (width + 8),
        };
        pixels + 4 * self.file.len()
    }

    pub fn decode(mut self) -> Result<Image> {
        let mut image = Image::new(self.size, self.given)?;
        // A decoder may leave pixels alone, which must not show old memory.
        image.bytes.fill(0);
        let target = &mut image.bytes[..];
        with_heap(self.worst_case(), || match &mut self.decoder {
            Decoder::Jpeg(decoder) => decoder.decode_into(target).map_err(|error| damaged("JPEG", error)),
            Decoder::Png(reader) => {
                reader.next_frame(target).map(drop).map_err(|error| damaged("PNG", error.to_string()))
            }
            Decoder::Bmp(decoder) => decoder.decode_into(target).map_err(|error| damaged("BMP", error)),
        })?;
        self.orientation.correct(with_channels(image, self.wanted)?)
    }
}

/// Converts from grey or RGB, with or without opacity.
fn with_channels(image: Image, channels: usize) -> Result<Image> {
    if image.channels == channels {
        return Ok(image);
    }
    let mut converted = Image::new(image.size, channels)?;
    for (target, source) in converted.bytes.chunks_mut(channels).zip(image.bytes.chunks(image.channels)) {
        let opacity = if source.len() % 2 == 0 { source[source.len() - 1] } else { u8::MAX };
        let rgb @ [red, green, blue] = source.first_chunk().copied().unwrap_or([source[0]; 3]);
        match target {
            [grey] => *grey = nearest(luma(rgb.map(f64::from))),
            _ => target.copy_from_slice(&[red, green, blue, opacity][..channels]),
        }
    }
    Ok(converted)
}

fn unknown_format(file: &[u8]) -> Error {
    let what = match file {
        [b'G', b'I', b'F', ..] => Some("a GIF image; convert it"),
        [b'I', b'I', 42, 0, ..] | [b'M', b'M', 0, 42, ..] => Some("a TIFF image; convert it"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("a WebP image; convert it"),
        _ => files::recognize(file),
    };
    let hint = what.map(|what| format!(": it is {what}")).unwrap_or_default();
    Error::bad_file(format!("the data is not a JPEG, PNG or BMP image{hint}"))
}
