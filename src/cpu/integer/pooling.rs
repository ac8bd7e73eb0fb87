//! Max pooling of bytes whose channels come last.

use crate::cpu::lanewise::per_task;
use crate::cpu::simd::vectorize;
use crate::cpu::threads;
use crate::cpu::window::Window;

/// Neither array is empty. A window that misses the input gives the least value.
pub fn pool_maximum(window: &Window, channels: usize, is_signed: bool, input: &[u8], output: &mut [u8]) {
    // Flipping the top bit puts signed bytes in the order of unsigned ones.
    let (flip, [depth, height, width]) = (if is_signed { 128 } else { 0 }, window.0);
    let (len, each) = (width.output * channels, per_task(width.output * channels));
    threads::for_each_chunk(output, each * len, |task, lines| {
        vectorize(
            #[inline(always)]
            || {
                let first = task * each * width.output;
                for (line, results) in
                    window.lines(first..first + lines.len() / channels).zip(lines.chunks_mut(len))
                {
                    results.fill(0);
                    for z in depth.taps_of(line.z).map(|tap| depth.input_of(line.z, tap)) {
                        for y in height.taps_of(line.y).map(|tap| height.input_of(line.y, tap)) {
                            let row = &input[((line.image * depth.input + z) * height.input + y)
                                * width.input
                                * channels..];
                            for (x, results) in results.chunks_mut(channels).enumerate() {
                                for tap in width.taps_of(x) {
                                    raise(
                                        results,
                                        &row[width.input_of(x, tap) * channels..][..channels],
                                        flip,
                                    );
                                }
                            }
                        }
                    }
                    results.iter_mut().for_each(|result| *result ^= flip);
                }
            },
        );
    });
}

#[inline(always)]
fn raise(results: &mut [u8], values: &[u8], flip: u8) {
    let ((whole, rest), (vectors, last)) = (results.as_chunks_mut::<32>(), values.as_chunks::<32>());
    for (results, values) in whole.iter_mut().zip(vectors) {
        *results = std::array::from_fn(|lane| results[lane].max(values[lane] ^ flip));
    }
    rest.iter_mut().zip(last).for_each(|(result, value)| *result = (*result).max(value ^ flip));
}
