//! Notices the filters and the data for which a direct sum is exact, so that its users may compare with `==`.

use super::Winograd;
use crate::cpu::channels_last::Weights;
use crate::cpu::simd::vectorize;
use crate::cpu::vector::Real;

/// The bits that a product must fit in.
const PRECISION: u32 = f32::MANTISSA_DIGITS;
/// Ordinary float32 values fit in more bits than this by chance.
const MAX_BITS: u32 = 20;
/// A filter may read this many channels and still be sparse: a colour image's, say.
const FEW_CHANNELS: usize = 4;

/// The binary digits that some float32 values take as multiples of one unit. The fields are the bits of magnitudes,
/// and the minima are less 1, so that they pass over zeros.
#[derive(Clone, Copy)]
pub struct Digits {
    unit: u32,
    least: u32,
    greatest: u32,
}

impl Digits {
    pub const NONE: Self = Self { unit: u32::MAX, least: u32::MAX, greatest: 0 };

    #[inline(always)]
    fn with<T: Real>(self, values: &[T]) -> Self {
        bytemuck::cast_slice::<T, u32>(values).iter().fold(self, |digits, bits| {
            let magnitude = bits & (u32::MAX >> 1);
            let rest = if magnitude << 9 == 0 { 0 } else { magnitude & (magnitude - 1) };
            let last_digit = (f32::from_bits(magnitude) - f32::from_bits(rest)).to_bits();
            Self {
                unit: digits.unit.min(last_digit.wrapping_sub(1)),
                least: digits.least.min(magnitude.wrapping_sub(1)),
                greatest: digits.greatest.max(magnitude),
            }
        })
    }

    pub fn include<T: Real>(&mut self, values: &[T]) {
        *self = vectorize(
            #[inline(always)]
            || self.with(values),
        );
    }

    /// How many digits there are from the first of `magnitude` down to the unit.
    pub fn below(self, magnitude: f32) -> u32 {
        let exponent = |value: f32| (f64::from(value).to_bits() >> 52) as u32;
        let unit = self.unit.checked_add(1).map(f32::from_bits);
        unit.map_or(0, |unit| (exponent(magnitude) + 1).saturating_sub(exponent(unit)))
    }

    /// Values of one magnitude are whole multiples of it.
    fn count(self) -> u32 {
        if self.least.wrapping_add(1) == self.greatest {
            1
        } else {
            self.below(f32::from_bits(self.greatest))
        }
    }
}

/// Whether any element of one array times any of the other is a whole number of one unit that float32 can hold.
pub fn have_exact_products<T: Real>(arrays: [&[T]; 2]) -> bool {
    let (mut digits, mut pieces) = ([Digits::NONE; 2], arrays.map(|array| array.chunks(256)));
    while pieces.iter().any(|pieces| pieces.len() > 0) {
        for (digits, pieces) in digits.iter_mut().zip(&mut pieces) {
            digits.include(pieces.next().unwrap_or_default());
        }
        let counts = digits.map(Digits::count);
        if counts[0] + counts[1] > PRECISION || counts[0].max(counts[1]) > MAX_BITS {
            return false;
        }
    }
    true
}

impl Winograd {
    /// The most digits that data can have if some filter's products with it are to be exact. Gives nothing if a
    /// filter is sparse.
    pub(super) fn spare_digits<T: Real>(&self, weights: Weights<T>) -> Option<u32> {
        const SPARSE: u32 = u32::MAX;
        let key = [
            weights.values.as_ptr().addr(),
            0,
            self.output_channels,
            self.input_channels,
            self.taps(),
            usize::from(self.turned),
        ];
        let inspect = || self.inspect(weights.values).unwrap_or(SPARSE);
        let kept = weights.cache_key.and_then(|origin| origin.derive(key, 1, |kept| kept[0] = inspect()));
        Some(kept.map_or_else(inspect, |kept| kept[0])).filter(|&digits| digits != SPARSE)
    }

    /// An ordinary filter shows in its first few channels that it is neither sparse nor short of digits.
    fn inspect<T: Real>(&self, weights: &[T]) -> Option<u32> {
        let (taps, mut fewest) = (self.taps(), MAX_BITS + 1);
        let (filter_step, channel_step) =
            if self.turned { (1, self.output_channels) } else { (self.input_channels, 1) };
        for filter in 0..self.output_channels {
            let mut own = (0..self.input_channels)
                .map(|channel| &weights[(filter * filter_step + channel * channel_step) * taps..][..taps]);
            match density(own.clone(), taps) {
                Density::Zero => continue,
                Density::Sparse => return None,
                Density::Dense => {}
            }
            let mut digits = Digits::NONE;
            let mut is_shorter = |kernel: &[T]| {
                digits = digits.with(kernel);
                digits.count() < fewest
            };
            if own.all(&mut is_shorter) {
                fewest = digits.count();
            }
        }
        Some(if fewest > MAX_BITS { 0 } else { MAX_BITS.min(PRECISION - fewest) })
    }
}

enum Density {
    Zero,
    /// It leaves out a tap, as Sobel's filter and a causal one do, or most channels, as an identity does. Its
    /// results must not depend on what it leaves out.
    Sparse,
    Dense,
}

/// A filter that reads its last channel and most of its first few is taken to be dense, without reading the rest.
fn density<'a, T: Real>(
    kernels: impl DoubleEndedIterator<Item = &'a [T]> + ExactSizeIterator + Clone,
    len: usize,
) -> Density {
    let taps_of =
        |kernel: &[T]| (0..len).fold(0u32, |taps, tap| taps | u32::from(kernel[tap] != T::ZERO) << tap);
    let reads_last = kernels.clone().next_back().is_some_and(|last| taps_of(last) != 0);
    let (mut taps, mut read, count) = (0, 0, kernels.len());
    for (channel, own) in kernels.map(taps_of).enumerate() {
        (taps, read) = (taps | own, read + usize::from(own != 0));
        if taps == (1 << len) - 1
            && read > FEW_CHANNELS
            && 2 * read > if reads_last { channel + 1 } else { count }
        {
            return Density::Dense;
        }
    }
    if read == 0 { Density::Zero } else { Density::Sparse }
}
