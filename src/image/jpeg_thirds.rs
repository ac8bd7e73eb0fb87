//! JPEG files with a horizontal sampling factor of 3, which the decoder takes only as a vertical one.
//!
//! Swapping the two factors in the header leaves the same blocks in each minimum coded unit. So the decoder reads
//! them all, and only puts them in other places.

use zune_core::colorspace::ColorSpace;

use super::Size;
use super::decode::{damaged, unsupported};
use super::jpeg::{Decoder, failure, next_segment};
use super::ycbcr::YCbCr;
use crate::error::Result;
use crate::memory::{Scratch, heap};

const GREY: u8 = 128;

pub struct Thirds {
    pub size: Size,
    /// The sampling factors of each component, down and across, and the greatest ones.
    factors: Vec<Size>,
    most: Size,
}

/// Where the body of the frame's header starts.
fn find_frame(file: &[u8]) -> Option<usize> {
    let mut at = 2;
    std::iter::from_fn(|| next_segment(file, &mut at))
        .find_map(|(marker, start)| matches!(marker, 0xC0..=0xC2 | 0xC9 | 0xCA).then_some(start))
}

impl Thirds {
    /// Rewrites the file's header for the decoder.
    pub fn new(file: &mut [u8]) -> Result<Self> {
        let frame = find_frame(file).and_then(|start| {
            let (header, rest) = file[start..].split_first_chunk_mut::<6>()?;
            let components = rest.as_chunks_mut::<3>().0.get_mut(..header[5].into())?;
            Some((header, components))
        });
        let Some((header, components)) = frame else { return Err(damaged("JPEG", "it has no frame")) };
        // The factors of a single component mean nothing.
        if let [only] = components {
            only[1] = 0x11;
        }
        let factors: Vec<Size> =
            components.iter().map(|each| [each[1] & 15, each[1] >> 4].map(usize::from)).collect();
        if factors.is_empty() || !factors.as_flattened().iter().all(|factor| (1..=4).contains(factor)) {
            return Err(damaged("JPEG", "a sampling factor is not from 1 to 4"));
        }
        components.iter_mut().for_each(|each| each[1] = each[1].rotate_left(4));
        let most = [0, 1].map(|axis| factors.iter().fold(1, |most, factor| factor[axis].max(most)));
        let size = [1, 3].map(|at| usize::from(u16::from_be_bytes([header[at], header[at + 1]])));
        for axis in [0, 1] {
            let side = u16::try_from(size[axis].div_ceil(8 * most[axis]) * 8 * most[1 - axis]).ok();
            let Some(side) = side.filter(|_| factors.iter().all(|each| most[axis] % each[axis] == 0)) else {
                return Err(unsupported("JPEG", "its sampling factors"));
            };
            header[1 + 2 * axis..][..2].copy_from_slice(&side.to_be_bytes());
        }
        Ok(Self { size, factors, most })
    }

    pub fn decode_into(&self, decoder: &mut Decoder, space: ColorSpace, image: &mut [u8]) -> Result<()> {
        let count = self.factors.len();
        // The scan of a single component goes by rows of blocks, not by units.
        let is_in_units = count == 1 || decoder.buffers_all_coefficients() == Some(false);
        let is_converted = decoder.input_colorspace() == Some(ColorSpace::YCbCr) && space == ColorSpace::RGB;
        let mut session = decoder.raw_output();
        let Some(layout) = session.layout().filter(|_| is_in_units && count == space.num_components()) else {
            return Err(unsupported(
                "JPEG",
                "a horizontal sampling factor of 3, with several scans or in CMYK",
            ));
        };
        let planes = layout[..count].iter().map(|plane| Scratch::<u8>::new(plane.byte_size));
        let mut planes = heap::try_collect(planes)?;
        planes.iter_mut().for_each(|plane| plane.fill(GREY));
        session.set_input_complete();
        let outcome =
            session.decode_into_planes(&mut heap::collect(planes.iter_mut().map(|plane| &mut plane[..]))?);
        // As with other sampling factors, the rows above any damage are kept.
        if planes[0].iter().all(|&sample| sample == GREY) {
            outcome.map_err(failure)?;
        }
        for (at, pixel) in image.chunks_mut(count).enumerate() {
            for (component, sample) in pixel.iter_mut().enumerate() {
                let [row, column] = self.place(component, [at / self.size[1], at % self.size[1]]);
                *sample = planes[component][row * layout[component].stride + column];
            }
            if let (true, &mut [luma, cb, cr]) = (is_converted, &mut *pixel) {
                pixel.copy_from_slice(&YCbCr::JPEG.to_rgb([
                    luma.into(),
                    i32::from(cb) - 128,
                    i32::from(cr) - 128,
                ]));
            }
        }
        Ok(())
    }

    /// Where the decoder puts a component's sample of a pixel.
    fn place(&self, component: usize, pixel: Size) -> Size {
        let factors @ [down, across] = self.factors[component];
        let [row, column] = [0, 1].map(|axis| pixel[axis] * factors[axis] / self.most[axis]);
        let block = row / 8 % down * across + column / 8 % across;
        [
            (row / 8 / down * across + block / down) * 8 + row % 8,
            (column / 8 / across * down + block % down) * 8 + column % 8,
        ]
    }
}
