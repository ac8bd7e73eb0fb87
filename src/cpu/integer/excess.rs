//! What [`SplitQuads`](super::words::Method::SplitQuads) leaves for steps of their own. After a rectifier, few inputs
//! are that large.

use crate::cpu::gemm::kernel::TILE_ROWS;

/// Moves half of each two bytes whose sum, times any weight, could overflow to the same place in `excess`. Says whether
/// there are any.
#[inline(always)]
pub fn split(band: &mut [u8], excess: &mut [u8], is_signed: bool) -> bool {
    let (band, excess) =
        (bytemuck::cast_slice_mut::<u8, u16>(band), bytemuck::cast_slice_mut::<u8, u16>(excess));
    let is_large = |pair: u16| match is_signed {
        true => (((pair << 8) as i16 >> 8) + (pair as i16 >> 8)).abs() > 128,
        false => (pair & 0xff) + (pair >> 8) > 256,
    };
    if !band.iter().fold(false, |any, &pair| any | is_large(pair)) {
        return false;
    }
    for (pair, excess) in band.iter_mut().zip(excess) {
        let halves = (*pair >> 1) & 0x7f7f | if is_signed { *pair & 0x8080 } else { 0 };
        *excess = if is_large(*pair) { halves } else { 0 };
        *pair = (pair.wrapping_sub(*excess) & 0xff) | (*pair & 0xff00).wrapping_sub(*excess & 0xff00);
    }
    true
}

/// For each tile of `count` pixels, lists how many of its steps have any excess, and then the offset and the number of
/// each. The offsets count from a band that starts `distance` before `excess`.
#[inline(always)]
pub fn list(
    excess: &[u8],
    distance: usize,
    (runs, steps): (&[usize], usize),
    pixels: &[usize],
    count: usize,
    lists: &mut [u32],
) {
    const STRETCH: usize = 8;
    let (words, mut end) = (bytemuck::cast_slice::<u8, u32>(excess), 0);
    for tile in pixels.as_chunks::<TILE_ROWS>().0.iter().take(count.div_ceil(TILE_ROWS)) {
        let head = end;
        end += 1;
        for (index, &run) in runs.iter().enumerate() {
            for first in (0..steps).step_by(STRETCH) {
                // The last stretch looks beyond the run, into the band or the room after it.
                let mut any = [0; STRETCH];
                for pixel in tile {
                    any.iter_mut()
                        .zip(&words[(pixel + run) / 4 + first..][..STRETCH])
                        .for_each(|(any, word)| *any |= word);
                }
                if any == [0; STRETCH] {
                    continue;
                }
                for step in (first..steps.min(first + STRETCH)).filter(|step| any[step - first] != 0) {
                    (lists[end], lists[end + 1]) =
                        ((distance + run + 4 * step) as u32, (index * steps + step) as u32);
                    end += 2;
                }
            }
        }
        lists[head] = ((end - head) / 2) as u32;
    }
}

/// For each pixel, what takes the weights' offset out of its sums again.
#[inline(always)]
pub fn offset_terms(band: &[u8], (runs, steps): (&[usize], usize), pixels: &[usize], terms: &mut [u32]) {
    for (term, pixel) in terms.iter_mut().zip(pixels) {
        let mut total = 0i32;
        for run in runs {
            total += band[pixel + run..][..4 * steps].iter().map(|&byte| i32::from(byte as i8)).sum::<i32>();
        }
        *term = (-128 * total) as u32;
    }
}
