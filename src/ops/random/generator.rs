//! The random generator: Philox4x32-10 (Salmon and others, 2011).
//!
//! Each run of an operator takes the device's next [`Stream`]. Word `i` of a stream is word `i % 4` of the
//! Philox block whose key is the device's and whose counter is `(i / 4, stream number)`. It is a pure function of
//! those, so any thread, or a GPU kernel, computes the same values. A forked child goes on from its parent's state.

use std::f64::consts::TAU;

use rand_core::RngCore;
use rand_distr::{Distribution, StandardNormal};

use super::{draws, gpu};
use crate::array::TensorMut;
use crate::cpu::simd::vectorize;
use crate::cpu::{math, threads};
use crate::device::Device;
use crate::dtype::{DType, f16};
use crate::engine::elementwise::store;
use crate::error::Result;
use crate::memory::heap;
use crate::sync::Lock;

/// How many values are drawn at a time, on the stack.
pub const BATCH: usize = 256;

/// The values in a task.
const TASK: usize = 32 * BATCH;

struct Generators {
    /// The last seed for all devices, or none until the system has been asked for one.
    seed: Option<u64>,
    /// The next stream of each device that has drawn or been seeded since.
    devices: Vec<(Device, Stream)>,
}

static GENERATORS: Lock<Generators> = Lock::new(Generators { seed: None, devices: Vec::new() });

impl Generators {
    fn of(&mut self, device: Device) -> Result<&mut Stream> {
        let device = device.for_results();
        let position = self.devices.iter().position(|entry| entry.0 == device).unwrap_or(self.devices.len());
        if position == self.devices.len() {
            let seed = *self.seed.get_or_insert_with(arbitrary_seed);
            // Devices with different numbers start far apart, so that they draw different values. gpu(0) draws
            // what cpu(0) does, so a seeded program gives the same results on either.
            let number = u64::from(device.id) << 49;
            heap::push(&mut self.devices, (device, Stream { key: seed, number }))?;
        }
        Ok(&mut self.devices[position].1)
    }
}

fn arbitrary_seed() -> u64 {
    let since_epoch = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_nanos() as u64 ^ u64::from(std::process::id()) << 40
}

/// Seeds one device, whose values then depend on the seed alone, or all devices, with values of their own
/// for each device number.
pub fn seed(device: Option<Device>, seed: u64) -> Result<()> {
    let mut generators = GENERATORS.lock();
    match device {
        Some(device) => *generators.of(device)? = Stream { key: seed, number: 0 },
        None => {
            generators.seed = Some(seed);
            generators.devices.clear();
        }
    }
    Ok(())
}

/// An endless sequence of random 32-bit words, any part of which can be read at any time.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Stream {
    key: u64,
    number: u64,
}

#[inline(always)]
fn philox(mut counter: [u32; 4], mut key: [u32; 2]) -> [u32; 4] {
    for _ in 0..10 {
        let first = u64::from(counter[0]).wrapping_mul(0xD251_1F53);
        let second = u64::from(counter[2]).wrapping_mul(0xCD9E_8D57);
        counter = [
            (second >> 32) as u32 ^ counter[1] ^ key[0],
            second as u32,
            (first >> 32) as u32 ^ counter[3] ^ key[1],
            first as u32,
        ];
        key = [key[0].wrapping_add(0x9E37_79B9), key[1].wrapping_add(0xBB67_AE85)];
    }
    counter
}

#[inline(always)]
fn halves(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

/// From 0 up to but excluding 1.
#[inline(always)]
pub fn unit_f32(word: u32) -> f32 {
    (word >> 8) as i32 as f32 / (1 << 24) as f32
}

/// From 0 up to but excluding 1.
#[inline(always)]
pub fn unit_f64(word: u64) -> f64 {
    (word >> 11) as f64 / (1u64 << 53) as f64
}

/// Below `bound`. The bias is at most `bound / 2^64`.
#[inline(always)]
pub fn below(word: u64, bound: u64) -> u64 {
    ((u128::from(word) * u128::from(bound)) >> 64) as u64
}

/// A distribution that others are shifted and scaled from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standard {
    Uniform,
    Normal,
}

impl Stream {
    /// A stream that belongs to no device, for an object with a seed of its own.
    pub fn new(seed: u64, number: u64) -> Self {
        Self { key: seed, number }
    }

    pub fn next(device: Device) -> Result<Self> {
        if let Some(stream) = draws::repeated() {
            return Ok(stream);
        }
        let mut generators = GENERATORS.lock();
        let next = generators.of(device)?;
        draws::note(*next);
        Ok(std::mem::replace(next, Self { number: next.number.wrapping_add(1), ..*next }))
    }

    /// Reads the words from `start`, which is a multiple of 4.
    pub fn words(self, start: usize, words: &mut [u32]) {
        let (blocks, rest) = words.as_chunks_mut::<4>();
        let (first, count) = (start as u64 / 4, blocks.len() as u64);
        vectorize(
            #[inline(always)]
            move || {
                for (index, block) in blocks.iter_mut().enumerate() {
                    *block = self.block(first.wrapping_add(index as u64));
                }
            },
        );
        if !rest.is_empty() {
            rest.copy_from_slice(&self.block(first + count)[..rest.len()]);
        }
    }

    #[inline(always)]
    fn block(self, index: u64) -> [u32; 4] {
        let ([a, b], [c, d]) = (halves(index), halves(self.number));
        philox([a, b, c, d], halves(self.key))
    }

    /// Words `2 * index` and the next, as one.
    pub fn double_word(self, index: usize) -> u64 {
        let [a, b, c, d] = self.block(index as u64 / 2).map(u64::from);
        if index.is_multiple_of(2) { a | b << 32 } else { c | d << 32 }
    }

    /// Reads the double words from `start`, which is even.
    pub fn double_words(self, start: usize, words: &mut [u64]) {
        const _: () = assert!(cfg!(target_endian = "little"));
        self.words(2 * start, bytemuck::cast_slice_mut(words));
    }

    /// The words of one element whose sampler takes as many as it needs.
    pub fn words_of(self, element: usize) -> Words {
        Words { stream: self, element: element as u64, spare: None }
    }

    /// Fills `output` a batch at a time: `draw(start, len, bytes)` stores the elements from `start`.
    pub fn batches(output: &mut TensorMut, draw: &(dyn Fn(usize, usize, &mut [u8]) + Sync)) {
        let size = output.dtype.size();
        threads::for_each_chunk(output.bytes_mut(), TASK * size, |task, bytes| {
            for (batch, bytes) in bytes.chunks_mut(BATCH * size).enumerate() {
                draw(task * TASK + batch * BATCH, bytes.len() / size, bytes);
            }
        });
    }

    /// Fills `output` with the whole number that `pick` makes of each double word.
    pub fn integers(self, output: &mut TensorMut, pick: impl Fn(u64) -> i64 + Sync) {
        let dtype = output.dtype;
        Self::batches(output, &|start, len, bytes| {
            let values = &mut [0i64; BATCH][..len];
            self.double_words(start, bytemuck::cast_slice_mut(values));
            values.iter_mut().for_each(|value| *value = pick(value.cast_unsigned()));
            store(values, dtype, bytes);
        });
    }

    /// Fills a floating-point `output` from `low` up to but excluding `high`. It works on any device.
    pub fn uniform(self, low: f64, high: f64, output: &mut TensorMut) -> Result<()> {
        self.fill_alike(Standard::Uniform, [low, high], output)
    }

    /// As [`fill`](Self::fill), with one pair of parameters for all elements. It works on any device.
    pub fn fill_alike(self, standard: Standard, parameters: [f64; 2], output: &mut TensorMut) -> Result<()> {
        if output.view().device().is_gpu() {
            return gpu::draw(self, standard, parameters, output);
        }
        self.fill(standard, usize::MAX, &|_| parameters, output);
        Ok(())
    }

    /// Fills a floating-point `output`. Each `group` of elements has its own `parameters`: the bounds of a
    /// uniform distribution, or the mean and standard deviation of a normal one.
    pub fn fill(
        self,
        standard: Standard,
        group: usize,
        parameters: &(dyn Fn(usize) -> [f64; 2] + Sync),
        output: &mut TensorMut,
    ) {
        let dtype = output.dtype;
        Self::batches(output, &|start, len, bytes| {
            let mut values = [0.0; BATCH];
            // Normal values come in pairs.
            let drawn = &mut values[..len.next_multiple_of(2)];
            if dtype == DType::Float64 {
                self.doubles(standard, start, drawn)
            } else {
                self.singles(standard, start, drawn)
            }
            let mut done = 0;
            while done < len {
                let count = (group - (start + done) % group).min(len - done);
                let (part, [first, second]) =
                    (&mut values[done..done + count], parameters((start + done) / group));
                if standard == Standard::Normal {
                    part.iter_mut().for_each(|x| *x = first + second * *x);
                } else {
                    let most =
                        if first < second { just_below(second, dtype).max(first) } else { f64::INFINITY };
                    for x in part {
                        let value = first + (second - first) * *x;
                        *x = if value > most { most } else { value };
                    }
                }
                done += count;
            }
            store(&values[..len], dtype, bytes);
        });
    }

    /// Each value takes one word.
    fn singles(self, standard: Standard, start: usize, values: &mut [f64]) {
        let words = &mut [0; BATCH][..values.len()];
        self.words(start, words);
        vectorize(
            #[inline(always)]
            || match standard {
                Standard::Uniform => {
                    values.iter_mut().zip(&*words).for_each(|(x, &word)| *x = unit_f32(word).into())
                }
                Standard::Normal => {
                    for (pair, words) in
                        values.as_chunks_mut::<2>().0.iter_mut().zip(words.as_chunks::<2>().0)
                    {
                        let radius = (-2.0 * math::log(1.0 - unit_f32(words[0]))).sqrt();
                        let [x, y] = direction(words[1]);
                        *pair = [(radius * x).into(), (radius * y).into()];
                    }
                }
            },
        );
    }

    /// Each value takes two words.
    fn doubles(self, standard: Standard, start: usize, values: &mut [f64]) {
        let words = &mut [0; BATCH][..values.len()];
        self.double_words(start, words);
        values.iter_mut().zip(words).for_each(|(x, word)| *x = unit_f64(*word));
        if standard == Standard::Normal {
            for pair in values.as_chunks_mut::<2>().0 {
                let (radius, (sine, cosine)) =
                    ((-2.0 * (1.0 - pair[0]).ln()).sqrt(), (TAU * pair[1]).sin_cos());
                *pair = [radius * cosine, radius * sine];
            }
        }
    }
}

/// An endless sequence for one element: its block under one key after another.
pub struct Words {
    stream: Stream,
    element: u64,
    spare: Option<u64>,
}

impl Words {
    pub fn uniform(&mut self, low: f32, high: f32) -> f64 {
        f64::from(low) + (f64::from(high) - f64::from(low)) * unit_f64(self.next_u64())
    }

    /// Uniform from `-bound` to `bound`.
    pub fn within(&mut self, bound: f32) -> f64 {
        self.uniform(-bound, bound)
    }

    pub fn normal(&mut self, deviation: f32) -> f64 {
        f64::from(deviation) * Distribution::<f64>::sample(&StandardNormal, self)
    }

    /// From 0 up to and including `most`.
    pub fn up_to(&mut self, most: usize) -> usize {
        below(self.next_u64(), most as u64 + 1) as usize
    }

    pub fn coin(&mut self) -> bool {
        self.up_to(1) == 1
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        (1..items.len()).rev().for_each(|last| items.swap(last, self.up_to(last)));
    }
}

impl RngCore for Words {
    fn next_u64(&mut self) -> u64 {
        self.spare.take().unwrap_or_else(|| {
            let [a, b, c, d] = self.stream.block(self.element).map(u64::from);
            // The step is odd, so keys don't repeat, and far from the distance between any two likely seeds.
            self.stream.key = self.stream.key.wrapping_add(0xD1B5_4A32_D192_ED03);
            self.spare = Some(c | d << 32);
            a | b << 32
        })
    }

    fn next_u32(&mut self) -> u32 {
        self.next_u64() as u32
    }

    fn fill_bytes(&mut self, bytes: &mut [u8]) {
        rand_core::impls::fill_bytes_via_next(self, bytes);
    }
}

/// A point spread evenly over the unit circle: the high bits give an angle within 45 degrees of the first axis,
/// and the two lowest its quadrant. Over so short a range, Taylor's series reach float32 precision.
#[inline(always)]
fn direction(word: u32) -> [f32; 2] {
    let angle = (unit_f32(word) - 0.5) * std::f32::consts::FRAC_PI_2;
    let square = angle * angle;
    let term = |divisor: f32, rest: f32| 1.0 - square * (1.0 / divisor) * rest;
    let sine = angle * term(6.0, term(20.0, term(42.0, term(72.0, 1.0))));
    let cosine = term(2.0, term(12.0, term(30.0, term(56.0, 1.0))));
    let [x, y] = if word & 1 == 0 { [cosine, sine] } else { [-sine, cosine] };
    if word & 2 == 0 { [x, y] } else { [-x, -y] }
}

/// The greatest value of `dtype` under `bound`, so that rounding can't reach the bound.
fn just_below(bound: f64, dtype: DType) -> f64 {
    match dtype {
        DType::Float64 => bound.next_down(),
        DType::Float32 => (bound as f32).next_down().into(),
        _ => match f16::from_f64(bound) {
            rounded if rounded > f16::ZERO => f16::from_bits(rounded.to_bits() - 1).into(),
            rounded => f16::from_bits((rounded.to_bits() | 0x8000).saturating_add(1)).into(),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn philox_gives_the_published_answers() {
        assert_eq!(philox([0; 4], [0; 2]), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
        assert_eq!(philox([!0; 4], [!0; 2]), [0x408f_276d, 0x41c8_3b0e, 0xa20b_c7c6, 0x6d54_51fd]);
    }

    #[test]
    fn any_part_of_a_stream_can_be_read_alone() {
        let (stream, mut whole, mut part) = (Stream { key: 7, number: 3 }, [0; 100], [0; 11]);
        stream.words(0, &mut whole);
        stream.words(40, &mut part);
        assert_eq!(part, whole[40..51]);
        assert_eq!(halves(stream.double_word(21)), whole[42..44]);
    }
}
