//! JPEG, PNG, BMP and TIFF files. The decoders allocate on the heap, so it is asked for their worst case first.

use std::fmt::{Debug, Display};
use std::io::Cursor;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use zune_core::colorspace::ColorSpace;

use super::bmp::Bmp;
use super::jpeg::Jpeg;
use super::orientation::Orientation;
use super::png_grey::PngGrey;
use super::tiff::Tiff;
use super::{Image, Size};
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

pub(super) fn damaged(format: &str, reason: impl Debug) -> Error {
    let reason = format!("{reason:?}");
    Error::bad_file(format!(
        "the {format} image is damaged or cut short: {}",
        reason.trim().trim_matches('"')
    ))
}

pub(super) fn unsupported(format: &str, what: impl Display) -> Error {
    Error::bad_file(format!("this kind of {format} image is not supported, so convert it: {what}"))
}

/// Refuses an image that is empty or too large.
pub(super) fn check_size([height, width]: Size, pixel_bytes: usize) -> Result<()> {
    let (bytes, limit) = (height as u128 * width as u128 * pixel_bytes as u128, size_limit()?);
    if bytes == 0 {
        return Err(Error::bad_file("the image has no pixels"));
    } else if bytes > limit as u128 {
        return Err(Error::bad_file(format!(
            "an image of {width}x{height} pixels takes {}, which is over the limit of {}; raise {LIMIT_VARIABLE}",
            ByteCount(bytes),
            ByteCount::from(limit)
        )));
    }
    Ok(())
}

enum Decoder<'a> {
    Jpeg(Jpeg<'a>),
    Png(Box<png::Reader<Cursor<&'a [u8]>>>),
    Bmp(Box<Bmp<'a>>),
    Tiff(Box<Tiff<'a>>),
}

/// An image whose header has been read.
pub struct Encoded<'a> {
    file: &'a [u8],
    decoder: Decoder<'a>,
    size: Size,
    /// How many bytes the decoder gives for a pixel, and how many channels are wanted.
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
            [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => Self::tiff,
            _ => return Err(unknown_format(file)),
        };
        // The decoders keep copies of the metadata.
        let (decoder, size, given) = with_heap(4 * file.len(), || open(file, channels))?;
        check_size(size, given.max(channels))?;
        let orientation =
            if let Decoder::Tiff(tiff) = &decoder { tiff.orientation } else { Orientation::UPRIGHT };
        Ok(Self { file, decoder, size, given, wanted: channels, orientation })
    }

    fn jpeg(file: &'a [u8], channels: usize) -> Result<(Decoder<'a>, Size, usize)> {
        let jpeg = Jpeg::new(file, channels)?;
        let (size, channels) = (jpeg.size, jpeg.space.num_components());
        Ok((Decoder::Jpeg(jpeg), size, channels))
    }

    fn png(file: &'a [u8], channels: usize) -> Result<(Decoder<'a>, Size, usize)> {
        let mut decoder = png::Decoder::new_with_limits(Cursor::new(file), png::Limits { bytes: usize::MAX });
        // These are compressed, so the file's length doesn't bound them.
        decoder.set_ignore_text_chunk(true);
        decoder.set_ignore_iccp_chunk(true);
        let failed = |error: png::DecodingError| damaged("PNG", error.to_string());
        let has_color = decoder.read_header_info().map_err(failed)?.color_type.samples() >= 3;
        // Colours are mixed before they lose their low bytes.
        decoder.set_transformations(match has_color && channels == 1 {
            true => png::Transformations::EXPAND,
            false => png::Transformations::normalize_to_color8(),
        });
        let reader = Box::new(decoder.read_info().map_err(failed)?);
        let ((width, height), (color, depth)) = (reader.info().size(), reader.output_color_type());
        Ok((Decoder::Png(reader), [height as usize, width as usize], color.samples() * depth as usize / 8))
    }

    fn bmp(file: &'a [u8], _: usize) -> Result<(Decoder<'a>, Size, usize)> {
        let bmp = Bmp::new(file)?;
        let (size, channels) = (bmp.size, bmp.channels());
        Ok((Decoder::Bmp(Box::new(bmp)), size, channels))
    }

    fn tiff(file: &'a [u8], _: usize) -> Result<(Decoder<'a>, Size, usize)> {
        let tiff = Box::new(Tiff::new(file)?);
        let size = tiff.size;
        Ok((Decoder::Tiff(tiff), size, Tiff::CHANNELS))
    }

    /// Turns a JPEG image as its EXIF data says. Like MXNet 1.9.1, it leaves a JFIF file as it is stored.
    pub fn upright(self) -> Self {
        let Decoder::Jpeg(decoder) = &self.decoder else { return self };
        let is_jfif = matches!(self.file, [_, _, 0xFF, 0xE0, _, _, b'J', b'F', b'I', b'F', 0, ..]);
        let orientation = decoder.orientation().filter(|_| !is_jfif).unwrap_or(Orientation::UPRIGHT);
        Self { orientation, ..self }
    }

    pub fn size(&self) -> Size {
        self.orientation.swap(self.size)
    }

    /// More than the decoder can take from the heap.
    fn worst_case(&self) -> usize {
        let pixels = match &self.decoder {
            Decoder::Jpeg(decoder) => decoder.worst_case(),
            // A few rows of 16-bit RGBA, in buffers that double as they grow.
            Decoder::Png(_) => 256 * self.size[1] + (2 << 20),
            Decoder::Bmp(_) | Decoder::Tiff(_) => return 0,
        };
        pixels + 4 * self.file.len()
    }

    pub fn decode(mut self) -> Result<Image> {
        let mut image = Image::new(self.size, self.given)?;
        // A decoder may leave pixels alone, which must not show old memory.
        image.bytes.fill(0);
        let target = &mut image.bytes[..];
        with_heap(self.worst_case(), || match &mut self.decoder {
            Decoder::Jpeg(decoder) => decoder.decode_into(target),
            Decoder::Png(reader) => {
                reader.next_frame(target).map(drop).map_err(|error| damaged("PNG", error.to_string()))
            }
            Decoder::Bmp(decoder) => decoder.decode_into(target),
            Decoder::Tiff(decoder) => decoder.decode_into(target),
        })?;
        let image = match &self.decoder {
            _ if self.given == self.wanted => Ok(image),
            _ if self.wanted > 1 => with_channels(&image, self.wanted),
            Decoder::Png(reader) if self.given > 2 => {
                let grey = PngGrey::new(self.file, reader.info())?;
                to_grey(&image, |pixel| grey.of(pixel))
            }
            Decoder::Png(_) => to_grey(&image, |pixel| pixel[0]),
            Decoder::Jpeg(decoder) if decoder.space == ColorSpace::YCbCr => to_grey(&image, |pixel| pixel[0]),
            Decoder::Jpeg(_) => to_grey(&image, |pixel| weighted(pixel, [19595, 38470, 7471])),
            Decoder::Bmp(_) | Decoder::Tiff(_) => {
                to_grey(&image, |pixel| weighted(pixel, [19596, 38468, 7472]))
            }
        };
        self.orientation.correct(image?)
    }
}

/// The weights are out of 2^16. libjpeg and OpenCV round them differently.
fn weighted(rgb: &[u8], weights: [u32; 3]) -> u8 {
    let sum: u32 = rgb.iter().zip(weights).map(|(&sample, weight)| u32::from(sample) * weight).sum();
    ((sum + (1 << 15)) >> 16) as u8
}

fn to_grey(image: &Image, grey_of: impl Fn(&[u8]) -> u8) -> Result<Image> {
    let mut grey = Image::new(image.size, 1)?;
    grey.bytes
        .iter_mut()
        .zip(image.bytes.chunks(image.channels))
        .for_each(|(grey, pixel)| *grey = grey_of(pixel));
    Ok(grey)
}

/// Converts to RGB or RGBA from grey or RGB, with or without opacity.
fn with_channels(image: &Image, channels: usize) -> Result<Image> {
    let mut converted = Image::new(image.size, channels)?;
    for (target, source) in converted.bytes.chunks_mut(channels).zip(image.bytes.chunks(image.channels)) {
        let opacity = if source.len() % 2 == 0 { source[source.len() - 1] } else { u8::MAX };
        let [red, green, blue] = source.first_chunk().copied().unwrap_or([source[0]; 3]);
        target.copy_from_slice(&[red, green, blue, opacity][..channels]);
    }
    Ok(converted)
}

fn unknown_format(file: &[u8]) -> Error {
    let format = match file {
        [b'G', b'I', b'F', ..] => "GIF",
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "WebP",
        [_, _, _, _, b'f', b't', b'y', b'p', ..] => "HEIF or AVIF",
        [_, _, _, _, b'j', b'P', b' ', b' ', ..] | [0xFF, 0x4F, 0xFF, 0x51, ..] => "JPEG 2000",
        [b'P', b'1'..=b'7', b'\n' | b'\r' | b' ', ..] => "Netpbm",
        _ => {
            let hint = files::recognize(file).map(|what| format!(": it is {what}")).unwrap_or_default();
            return Error::bad_file(format!("the data is not a JPEG, PNG, BMP or TIFF image{hint}"));
        }
    };
    Error::bad_file(format!("{format} images are not supported; convert this one to JPEG, PNG, BMP or TIFF"))
}
