//! Vectors as 32-bit words of small integers, and the choice of the instruction that multiplies them.

use crate::cpu::simd::{InstructionSet, Processor, instruction_set};
use crate::cpu::vector::{MAX_LANES, Real, Vector};

/// How a word holds the operands of one step of a sum. None of them saturates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// Two 16-bit inputs, against weights that are widened as they are loaded.
    Pairs,
    /// Four unsigned bytes against four signed ones, as VNNI takes them.
    Quads,
    /// One float32 for each channel, for depthwise filters.
    Lanewise,
    /// Quads without VNNI. The instruction adds two products in 16 bits, so where two inputs are large enough to
    /// overflow that, half of each is left for a step of its own.
    SplitQuads,
    /// Likewise for signed inputs. The weights are then offset, to be the unsigned operand.
    SignedQuads,
}

pub const PAIRS: u8 = Method::Pairs as u8;
pub const QUADS: u8 = Method::Quads as u8;
pub const LANEWISE: u8 = Method::Lanewise as u8;
pub const SPLIT_QUADS: u8 = Method::SplitQuads as u8;
pub const SIGNED_QUADS: u8 = Method::SignedQuads as u8;

impl Method {
    /// The best for a sum over so many channels.
    pub fn dense(is_signed: bool, channels: usize) -> Self {
        match instruction_set() {
            _ if has_vnni() => Self::Quads,
            InstructionSet::Avx512 | InstructionSet::Avx2 if channels.is_multiple_of(4) => {
                if is_signed {
                    Self::SignedQuads
                } else {
                    Self::SplitQuads
                }
            }
            _ => Self::Pairs,
        }
    }

    pub fn is_split(self) -> bool {
        matches!(self, Self::SplitQuads | Self::SignedQuads)
    }

    /// The operands in a word.
    pub const fn group(self) -> usize {
        [2, 4, 1, 4, 4][self as usize]
    }

    /// The bytes of one filter's weights for one step.
    pub const fn weight_bytes(self) -> usize {
        [2, 4, 4, 4, 4][self as usize]
    }
}

fn has_vnni() -> bool {
    match instruction_set() {
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx512 => is_x86_feature_detected!("avx512vnni"),
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx2 => is_x86_feature_detected!("avxvnni"),
        _ => false,
    }
}

/// The lanes hold the bits of `i32`s, or of whatever a [`Method`] packs in them.
pub trait Words: Vector<f32> {
    /// Widens two signed bytes for each lane.
    fn load_pairs(bytes: &[u8]) -> Self;
    fn add_pairs(self, inputs: Self, weights: Self) -> Self;
    /// # Safety
    /// Only for a kernel that [`dispatch`] runs with [`QUADS`].
    unsafe fn add_quads(self, inputs: Self, weights: Self) -> Self;
    /// For bytes of which each two products add up to what 16 bits hold.
    fn add_small_quads(self, unsigned: Self, signed: Self) -> Self;
    fn to_float(self) -> Self;
    /// A byte for each lane, as float32.
    fn load_bytes(bytes: &[u8], is_signed: bool) -> Self;
    /// The low byte of each float32, rounded to the nearest whole number. Ties go to even.
    fn store_bytes(self, bytes: &mut [u8]);

    /// Likewise, and then those of `next`.
    #[inline(always)]
    fn store_bytes_with(self, next: Self, bytes: &mut [u8]) {
        self.store_bytes(bytes);
        next.store_bytes(&mut bytes[Self::LANES..]);
    }

    /// As [`Words::load_bytes`], with zeros where the bytes are too few.
    #[inline(always)]
    fn load_some_bytes(bytes: &[u8], is_signed: bool) -> Self {
        if bytes.len() >= Self::LANES {
            return Self::load_bytes(bytes, is_signed);
        }
        let mut last = [0; MAX_LANES];
        last[..bytes.len()].copy_from_slice(bytes);
        Self::load_bytes(&last, is_signed)
    }
}

pub trait Kernel {
    type Output;
    /// It must be `#[inline(always)]`.
    fn run<V: Words, const METHOD: u8>(self) -> Self::Output;
}

/// Without VNNI, quads run on portable vectors, so that any processor can test them.
pub fn dispatch<K: Kernel>(method: Method, kernel: K) -> K::Output {
    #[cfg(target_arch = "x86_64")]
    macro_rules! with {
        ($proof:expr, $vector:ty, $method:ident) => {
            $proof.vectorize(
                #[inline(always)]
                || kernel.run::<$vector, $method>(),
            )
        };
    }
    match (Processor::chosen(), method) {
        #[cfg(target_arch = "x86_64")]
        (Processor::Avx512(proof), Method::Pairs) => with!(proof, x86::Wide, PAIRS),
        #[cfg(target_arch = "x86_64")]
        (Processor::Avx512(proof), Method::Lanewise) => with!(proof, x86::Wide, LANEWISE),
        #[cfg(target_arch = "x86_64")]
        (Processor::Avx2(proof), Method::Pairs) => with!(proof, x86::Narrow, PAIRS),
        #[cfg(target_arch = "x86_64")]
        (Processor::Avx2(proof), Method::Lanewise) => with!(proof, x86::Narrow, LANEWISE),
        #[cfg(target_arch = "x86_64")]
        (Processor::Avx512(proof), Method::SplitQuads) => with!(proof, x86::Wide, SPLIT_QUADS),
        #[cfg(target_arch = "x86_64")]
        (Processor::Avx512(proof), Method::SignedQuads) => with!(proof, x86::Wide, SIGNED_QUADS),
        #[cfg(target_arch = "x86_64")]
        (Processor::Avx2(proof), Method::SplitQuads) => with!(proof, x86::Narrow, SPLIT_QUADS),
        #[cfg(target_arch = "x86_64")]
        (Processor::Avx2(proof), Method::SignedQuads) => with!(proof, x86::Narrow, SIGNED_QUADS),
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the features were detected.
        (Processor::Avx512(_), Method::Quads) if has_vnni() => unsafe { x86::wide_quads(kernel) },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: likewise.
        (Processor::Avx2(_), Method::Quads) if has_vnni() => unsafe { x86::narrow_quads(kernel) },
        (_, Method::Pairs) => kernel.run::<Portable, PAIRS>(),
        (_, Method::Quads) => kernel.run::<Portable, QUADS>(),
        (_, Method::SplitQuads) => kernel.run::<Portable, SPLIT_QUADS>(),
        (_, Method::SignedQuads) => kernel.run::<Portable, SIGNED_QUADS>(),
        (_, Method::Lanewise) => kernel.run::<Portable, LANEWISE>(),
    }
}

type Portable = <f32 as Real>::Portable;
const LANES: usize = <Portable as Vector<f32>>::LANES;

#[inline(always)]
fn add_products<A, B, const GROUP: usize>(sums: Portable, inputs: Portable, weights: Portable) -> Portable
where
    A: bytemuck::Pod + Into<i32>,
    B: bytemuck::Pod + Into<i32>,
{
    let (inputs, weights): ([[A; GROUP]; LANES], [[B; GROUP]; LANES]) =
        (bytemuck::cast(inputs), bytemuck::cast(weights));
    let mut sums: [i32; LANES] = bytemuck::cast(sums);
    for lane in 0..LANES {
        for at in 0..GROUP {
            sums[lane] =
                sums[lane].wrapping_add(inputs[lane][at].into().wrapping_mul(weights[lane][at].into()));
        }
    }
    bytemuck::cast(sums)
}

impl Words for Portable {
    #[cfg(target_arch = "aarch64")]
    #[inline(always)]
    fn load_pairs(bytes: &[u8]) -> Self {
        Self::widened(bytemuck::pod_read_unaligned(&bytes[..2 * LANES]))
    }

    #[cfg(not(target_arch = "aarch64"))]
    #[inline(always)]
    fn load_pairs(bytes: &[u8]) -> Self {
        let bytes = &bytes[..2 * LANES];
        bytemuck::cast::<[i16; 2 * LANES], _>(std::array::from_fn(|at| (bytes[at] as i8).into()))
    }

    #[inline(always)]
    fn add_pairs(self, inputs: Self, weights: Self) -> Self {
        #[cfg(target_arch = "aarch64")]
        return self.add_products_of_pairs(inputs, weights);
        #[cfg(not(target_arch = "aarch64"))]
        add_products::<i16, i16, 2>(self, inputs, weights)
    }

    #[inline(always)]
    unsafe fn add_quads(self, inputs: Self, weights: Self) -> Self {
        add_products::<u8, i8, 4>(self, inputs, weights)
    }

    #[inline(always)]
    fn add_small_quads(self, inputs: Self, weights: Self) -> Self {
        add_products::<u8, i8, 4>(self, inputs, weights)
    }

    #[inline(always)]
    fn to_float(self) -> Self {
        bytemuck::cast(bytemuck::cast::<_, [i32; LANES]>(self).map(|word| word as f32))
    }

    #[inline(always)]
    fn load_bytes(bytes: &[u8], is_signed: bool) -> Self {
        let value = |at: usize| if is_signed { f32::from(bytes[at] as i8) } else { bytes[at].into() };
        bytemuck::cast::<[f32; LANES], _>(std::array::from_fn(value))
    }

    #[inline(always)]
    fn store_bytes(self, bytes: &mut [u8]) {
        bytes[..LANES]
            .iter_mut()
            .zip(self.values())
            .for_each(|(byte, &value)| *byte = super::low_byte(value));
    }
}

#[cfg(target_arch = "x86_64")]
#[allow(clippy::missing_transmute_annotations)]
mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::{Kernel, QUADS, Words};
    use crate::cpu::vector::{Detected, Real};

    #[derive(Clone, Copy)]
    pub struct Here;
    // SAFETY: only `dispatch` names these vectors, each under its proof.
    unsafe impl Detected for Here {}

    pub type Wide = <f32 as Real>::Avx512<Here>;
    pub type Narrow = <f32 as Real>::Avx2<Here>;

    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,bmi1,bmi2")]
    pub fn wide_quads<K: Kernel>(kernel: K) -> K::Output {
        kernel.run::<Wide, QUADS>()
    }

    #[target_feature(enable = "avx2,fma,avxvnni,bmi1,bmi2")]
    pub fn narrow_quads<K: Kernel>(kernel: K) -> K::Output {
        kernel.run::<Narrow, QUADS>()
    }

    /// `$load` takes a byte for each lane, and `$load_twice` two.
    macro_rules! words {
        (
            $vector:ty, $lanes:literal, $load:ident, $load_twice:ident, $widen:ident, $multiply:ident, $add:ident,
            $multiply_bytes:ident, $splat:ident, $add_quads:ident, $to_float:ident, $round:ident, $signed:ident, $unsigned:ident,
            |$words:ident, $target:ident| $store:expr $(, $own:item)?
        ) => {
            impl Words for $vector {
                $($own)?

                #[inline(always)]
                fn load_pairs(bytes: &[u8]) -> Self {
                    // SAFETY: the type proves that the instructions exist, and the slice has been checked.
                    unsafe { transmute($widen($load_twice(bytes[..2 * $lanes].as_ptr().cast()))) }
                }

                #[inline(always)]
                fn add_pairs(self, inputs: Self, weights: Self) -> Self {
                    // SAFETY: the type proves that the instructions exist.
                    unsafe {
                        transmute($add(transmute(self), $multiply(transmute(inputs), transmute(weights))))
                    }
                }

                #[inline(always)]
                unsafe fn add_quads(self, inputs: Self, weights: Self) -> Self {
                    // SAFETY: `dispatch` has detected VNNI.
                    unsafe { transmute($add_quads(transmute(self), transmute(inputs), transmute(weights))) }
                }

                #[inline(always)]
                fn add_small_quads(self, inputs: Self, weights: Self) -> Self {
                    // SAFETY: as in `add_pairs`.
                    unsafe { self.add_pairs(transmute($multiply_bytes(transmute(inputs), transmute(weights))), transmute($splat(1))) }
                }

                #[inline(always)]
                fn to_float(self) -> Self {
                    // SAFETY: as in `add_pairs`.
                    unsafe { transmute($to_float(transmute(self))) }
                }

                #[inline(always)]
                fn load_bytes(bytes: &[u8], is_signed: bool) -> Self {
                    // SAFETY: as in `load_pairs`.
                    unsafe {
                        let bytes = $load(bytes[..$lanes].as_ptr().cast());
                        transmute($to_float(if is_signed { $signed(bytes) } else { $unsigned(bytes) }))
                    }
                }

                #[inline(always)]
                fn store_bytes(self, bytes: &mut [u8]) {
                    // SAFETY: as in `load_pairs`.
                    unsafe {
                        let ($words, $target) =
                            ($round(transmute(self)), bytes[..$lanes].as_mut_ptr().cast());
                        $store
                    }
                }
            }
        };
    }

    words! {
        Wide, 16, _mm_loadu_si128, _mm256_loadu_si256, _mm512_cvtepi8_epi16, _mm512_madd_epi16, _mm512_add_epi32,
        _mm512_maddubs_epi16, _mm512_set1_epi16, _mm512_dpbusd_epi32, _mm512_cvtepi32_ps, _mm512_cvtps_epi32, _mm512_cvtepi8_epi32, _mm512_cvtepu8_epi32,
        |words, target| _mm_storeu_si128(target, _mm512_cvtepi32_epi8(words))
    }

    words! {
        Narrow, 8, _mm_loadl_epi64, _mm_loadu_si128, _mm256_cvtepi8_epi16, _mm256_madd_epi16, _mm256_add_epi32,
        _mm256_maddubs_epi16, _mm256_set1_epi16, _mm256_dpbusd_avx_epi32, _mm256_cvtepi32_ps, _mm256_cvtps_epi32, _mm256_cvtepi8_epi32, _mm256_cvtepu8_epi32,
        |words, target| {
            let halves = _mm256_shuffle_epi8(words, _mm256_set1_epi32(0x0c08_0400));
            let both = _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves));
            _mm_storel_epi64(target, both)
        },
        #[inline(always)]
        fn store_bytes_with(self, next: Self, bytes: &mut [u8]) {
            // SAFETY: the type proves that the instructions exist, and the slice has been checked.
            unsafe {
                let words = _mm256_packs_epi32(_mm256_cvtps_epi32(transmute(self)), _mm256_cvtps_epi32(transmute(next)));
                let halves = _mm256_shuffle_epi8(words, _mm256_set1_epi64x(0x0e0c_0a08_0604_0200));
                let both = _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves));
                _mm_storeu_si128(bytes[..16].as_mut_ptr().cast(), both);
            }
        }
    }
}
