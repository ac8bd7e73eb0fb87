//! SIMD registers for the kernels that the compiler cannot vectorise by itself.
//!
//! A kernel is an `#[inline(always)]` function generic over `<T, V: Vector<T>>`, called through [`dispatch`]. Only
//! that macro has the [`Detected`] which a vector's type needs, so its methods are safe to call. A kernel must
//! not use a vector inside a closure, since a closure is not compiled for its caller's instruction set.

use bytemuck::Pod;

use crate::dtype::Float;

/// The most lanes in any vector.
pub const MAX_LANES: usize = 16;

#[cfg(not(target_arch = "aarch64"))]
const PORTABLE_BYTES: usize = if cfg!(feature = "wide-vectors") { 64 } else { 16 };

/// Proof that the processor has the instructions of the vectors that are named with it.
///
/// # Safety
/// Code that can name the type must run only on such a processor.
#[cfg(target_arch = "x86_64")]
pub unsafe trait Detected: Copy + 'static {}

/// An element type that the tuned kernels compute in.
pub trait Real: Float {
    #[cfg(target_arch = "x86_64")]
    type Avx512<P: Detected>: Vector<Self>;
    #[cfg(target_arch = "x86_64")]
    type Avx2<P: Detected>: Vector<Self>;
    /// The vector that every processor of the target has.
    type Portable: Vector<Self>;

    const LEAST_FINITE: Self;
}

impl Real for f32 {
    #[cfg(target_arch = "x86_64")]
    type Avx512<P: Detected> = x86::Single512<P>;
    #[cfg(target_arch = "x86_64")]
    type Avx2<P: Detected> = x86::Single256<P>;
    #[cfg(target_arch = "aarch64")]
    type Portable = super::neon::Single;
    #[cfg(not(target_arch = "aarch64"))]
    type Portable = Array<f32, { PORTABLE_BYTES / 4 }>;

    const LEAST_FINITE: Self = f32::MIN;
}

impl Real for f64 {
    #[cfg(target_arch = "x86_64")]
    type Avx512<P: Detected> = x86::Double512<P>;
    #[cfg(target_arch = "x86_64")]
    type Avx2<P: Detected> = x86::Double256<P>;
    #[cfg(target_arch = "aarch64")]
    type Portable = super::neon::Double;
    #[cfg(not(target_arch = "aarch64"))]
    type Portable = Array<f64, { PORTABLE_BYTES / 8 }>;

    const LEAST_FINITE: Self = f64::MIN;
}

/// Calls `kernel::<T, V>(arguments)`, with `V` the vector of the chosen instruction set.
macro_rules! dispatch {
    ($kernel:ident::<$element:ty>($($argument:expr),* $(,)?)) => {{
        use $crate::cpu::simd::Processor;
        use $crate::cpu::vector::Real;
        match Processor::chosen() {
            #[cfg(target_arch = "x86_64")]
            Processor::Avx512(proof) => {
                #[derive(Clone, Copy)]
                struct Here;
                // SAFETY: only this arm can name it.
                unsafe impl $crate::cpu::vector::Detected for Here {}
                proof.vectorize(
                    #[inline(always)]
                    || $kernel::<$element, <$element as Real>::Avx512<Here>>($($argument),*),
                )
            }
            #[cfg(target_arch = "x86_64")]
            Processor::Avx2(proof) => {
                #[derive(Clone, Copy)]
                struct Here;
                // SAFETY: only this arm can name it.
                unsafe impl $crate::cpu::vector::Detected for Here {}
                proof.vectorize(
                    #[inline(always)]
                    || $kernel::<$element, <$element as Real>::Avx2<Here>>($($argument),*),
                )
            }
            Processor::Baseline => $kernel::<$element, <$element as Real>::Portable>($($argument),*),
        }
    }};
}
pub(super) use dispatch;

/// The lanes in a vector of `T` on the chosen instruction set.
pub fn lanes<T: Real>() -> usize {
    fn count<T: Real, V: Vector<T>>() -> usize {
        V::LANES
    }
    dispatch!(count::<T>())
}

/// `LANES` values of `T`, laid out and aligned like an array of them.
pub trait Vector<T: Float>: Pod {
    const LANES: usize = size_of::<Self>() / size_of::<T>();
    const REGISTERS: usize;

    fn splat(value: T) -> Self;
    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn abs(self) -> Self;
    /// `self * factor + addend`, fused where the processor can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The greater of each pair of lanes, or `other`'s if either is NaN.
    fn max(self, other: Self) -> Self;
    /// The lesser of each pair of lanes, or `other`'s if either is NaN.
    fn min(self, other: Self) -> Self;
    /// `then` in the lanes where `self` equals `other`, and `otherwise` in the rest.
    fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self;
    /// The even lanes of `self` followed by those of `next`, and likewise the odd ones.
    fn unzip(self, next: Self) -> (Self, Self);
    /// The leading values of `source`, which may be fewer than the lanes; the other lanes are zero.
    fn load_first(source: &[T]) -> Self;
    /// Stores as many leading lanes as fit in `target`.
    fn store_first(self, target: &mut [T]);

    #[inline(always)]
    fn zero() -> Self {
        Self::zeroed()
    }

    #[inline(always)]
    fn load(source: &[T]) -> Self {
        bytemuck::cast_slice(&source[..Self::LANES])[0]
    }

    /// As [`Vector::load_first`], for where the source is usually a whole vector.
    #[inline(always)]
    fn load_some(source: &[T]) -> Self {
        if source.len() >= Self::LANES { Self::load(source) } else { Self::load_first(source) }
    }

    #[inline(always)]
    fn store(self, target: &mut [T]) {
        bytemuck::cast_slice_mut(&mut target[..Self::LANES])[0] = self;
    }

    #[inline(always)]
    fn values(&self) -> &[T] {
        bytemuck::cast_slice(std::slice::from_ref(self))
    }

    /// Transposes the square that the first `LANES` vectors make.
    #[inline(always)]
    fn transpose(mut square: [Self; MAX_LANES]) -> [Self; MAX_LANES] {
        // Each round rotates the bits of an element's index by one; these many swap row and lane.
        square = unzip_pairs(square);
        if Self::LANES >= 4 {
            square = unzip_pairs(square);
        }
        if Self::LANES >= 8 {
            square = unzip_pairs(square);
        }
        if Self::LANES >= 16 {
            square = unzip_pairs(square);
        }
        square
    }

    #[inline(always)]
    fn sum(mut self) -> T {
        for _ in 0..Self::LANES.ilog2() {
            let (even, odd) = self.unzip(self);
            self = even.add(odd);
        }
        self.values()[0]
    }
}

#[inline(always)]
fn unzip_pairs<T: Float, V: Vector<T>>(square: [V; MAX_LANES]) -> [V; MAX_LANES] {
    let mut next = square;
    for pair in 0..V::LANES / 2 {
        (next[pair], next[pair + V::LANES / 2]) = square[2 * pair].unzip(square[2 * pair + 1]);
    }
    next
}

/// A vector in plain Rust, which the compiler maps to the target's baseline, such as SSE2.
#[derive(Clone, Copy, Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Array<T, const LANES: usize>([T; LANES]);

impl<T: Real, const LANES: usize> Vector<T> for Array<T, LANES>
where
    Self: Pod,
{
    const REGISTERS: usize = if cfg!(feature = "wide-vectors") { 32 } else { 16 };

    #[inline(always)]
    fn splat(value: T) -> Self {
        Self([value; LANES])
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane] + other.0[lane]))
    }

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane] - other.0[lane]))
    }

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane] * other.0[lane]))
    }

    #[inline(always)]
    fn abs(self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane].abs()))
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self.mul(factor).add(addend)
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self(std::array::from_fn(
            |lane| if self.0[lane] > other.0[lane] { self.0[lane] } else { other.0[lane] },
        ))
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        Self(std::array::from_fn(
            |lane| if self.0[lane] < other.0[lane] { self.0[lane] } else { other.0[lane] },
        ))
    }

    #[inline(always)]
    fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self {
        Self(std::array::from_fn(|lane| {
            if self.0[lane] == other.0[lane] { then.0[lane] } else { otherwise.0[lane] }
        }))
    }

    #[inline(always)]
    fn unzip(self, next: Self) -> (Self, Self) {
        let both = [self.0, next.0];
        let both = both.as_flattened();
        (
            Self(std::array::from_fn(|lane| both[2 * lane])),
            Self(std::array::from_fn(|lane| both[2 * lane + 1])),
        )
    }

    #[inline(always)]
    fn load_first(source: &[T]) -> Self {
        Self(std::array::from_fn(|lane| source.get(lane).copied().unwrap_or(T::ZERO)))
    }

    #[inline(always)]
    fn store_first(self, target: &mut [T]) {
        for lane in 0..LANES {
            if let Some(slot) = target.get_mut(lane) {
                *slot = self.0[lane];
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[allow(clippy::missing_transmute_annotations, clippy::useless_transmute)]
mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use std::marker::PhantomData;

    use super::{Detected, MAX_LANES, Vector};

    /// Evaluates intrinsics on vectors, and wraps what they return.
    macro_rules! intrinsic {
        ($body:expr) => {
            // SAFETY: a vector's `Detected` proves that the processor has its instructions, a masked access touches
            // no lane beyond the slice that it is given, and any bits are a valid vector.
            unsafe { transmute($body) }
        };
    }

    macro_rules! vector {
        (
            $name:ident($register:ty = [$element:ty; $lanes:literal]) * $registers:literal,
            $splat:ident, $mul_add:ident, $and_not:ident, $($method:ident = $operation:ident),+;
            if_equal($left:ident, $right:ident, $then:ident, $otherwise:ident) = $select:expr,
            unzip($first:ident, $second:ident) = $unzip:expr,
            masked($pointer:ident, $count:ident, $value:ident) = $load:expr, $store:expr
            $(, $own:item)?
        ) => {
            #[derive(Clone, Copy)]
            #[repr(transparent)]
            pub struct $name<P>([$element; $lanes], PhantomData<P>);

            // SAFETY: it is an array of numbers.
            unsafe impl<P: Detected> bytemuck::Zeroable for $name<P> {}
            // SAFETY: likewise.
            unsafe impl<P: Detected> bytemuck::Pod for $name<P> {}

            impl<P: Detected> $name<P> {
                #[inline(always)]
                fn register(self) -> $register {
                    intrinsic!(self)
                }
            }

            impl<P: Detected> Vector<$element> for $name<P> {
                const REGISTERS: usize = $registers;

                $($own)?

                #[inline(always)]
                fn splat(value: $element) -> Self {
                    intrinsic!($splat(value))
                }

                $(
                    #[inline(always)]
                    fn $method(self, other: Self) -> Self {
                        intrinsic!($operation(self.register(), other.register()))
                    }
                )+

                #[inline(always)]
                fn abs(self) -> Self {
                    intrinsic!($and_not($splat(-0.0), self.register()))
                }

                #[inline(always)]
                fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self {
                    let ($left, $right) = (self.register(), other.register());
                    let ($then, $otherwise) = (then.register(), otherwise.register());
                    intrinsic!($select)
                }

                #[inline(always)]
                fn mul_add(self, factor: Self, addend: Self) -> Self {
                    intrinsic!($mul_add(self.register(), factor.register(), addend.register()))
                }

                #[inline(always)]
                fn unzip(self, next: Self) -> (Self, Self) {
                    let ($first, $second) = (self.register(), next.register());
                    let [even, odd]: [Self; 2] = intrinsic!($unzip);
                    (even, odd)
                }

                #[inline(always)]
                fn load_first(source: &[$element]) -> Self {
                    let ($pointer, $count) = (source.as_ptr(), source.len().min($lanes));
                    intrinsic!($load)
                }

                #[inline(always)]
                fn store_first(self, target: &mut [$element]) {
                    let ($pointer, $count, $value) = (target.as_mut_ptr(), target.len().min($lanes), self.register());
                    intrinsic!($store)
                }
            }
        };
    }

    const EVEN_OF_32: __m512i = intrinsic!([0i32, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30]);
    const ODD_OF_32: __m512i = intrinsic!([1i32, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31]);
    const EVEN_OF_16: __m512i = intrinsic!([0i64, 2, 4, 6, 8, 10, 12, 14]);
    const ODD_OF_16: __m512i = intrinsic!([1i64, 3, 5, 7, 9, 11, 13, 15]);

    /// An AVX2 mask whose first `words` 32-bit lanes are set.
    #[inline(always)]
    fn leading(words: usize) -> __m256i {
        intrinsic!(_mm256_cmpgt_epi32(
            _mm256_set1_epi32(words as i32),
            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)
        ))
    }

    /// Stores the first `words` 32-bit lanes in pieces, because a masked store takes AMD's cores dozens of cycles.
    ///
    /// # Safety
    /// `at` must have room for them, and the processor must have AVX2.
    #[inline(always)]
    unsafe fn store_leading(mut at: *mut f32, words: usize, value: __m256) {
        // SAFETY: the pieces add up to `words`.
        unsafe {
            if words == 8 {
                return _mm256_storeu_ps(at, value);
            }
            let mut rest = _mm256_castps256_ps128(value);
            if words & 4 != 0 {
                _mm_storeu_ps(at, rest);
                (at, rest) = (at.add(4), _mm256_extractf128_ps::<1>(value));
            }
            if words & 2 != 0 {
                _mm_storeu_si64(at.cast(), _mm_castps_si128(rest));
                (at, rest) = (at.add(2), _mm_movehl_ps(rest, rest));
            }
            if words & 1 != 0 {
                _mm_store_ss(at, rest);
            }
        }
    }

    vector! {
        Single512(__m512 = [f32; 16]) * 32,
        _mm512_set1_ps, _mm512_fmadd_ps, _mm512_andnot_ps,
        add = _mm512_add_ps, sub = _mm512_sub_ps, mul = _mm512_mul_ps, max = _mm512_max_ps, min = _mm512_min_ps;
        if_equal(a, b, yes, no) = _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_EQ_OQ>(a, b), no, yes),
        unzip(a, b) = [_mm512_permutex2var_ps(a, EVEN_OF_32, b), _mm512_permutex2var_ps(a, ODD_OF_32, b)],
        masked(at, count, value) = _mm512_maskz_loadu_ps(((1u32 << count) - 1) as u16, at),
            _mm512_mask_storeu_ps(at, ((1u32 << count) - 1) as u16, value)
    }

    vector! {
        Double512(__m512d = [f64; 8]) * 32,
        _mm512_set1_pd, _mm512_fmadd_pd, _mm512_andnot_pd,
        add = _mm512_add_pd, sub = _mm512_sub_pd, mul = _mm512_mul_pd, max = _mm512_max_pd, min = _mm512_min_pd;
        if_equal(a, b, yes, no) = _mm512_mask_blend_pd(_mm512_cmp_pd_mask::<_CMP_EQ_OQ>(a, b), no, yes),
        unzip(a, b) = [_mm512_permutex2var_pd(a, EVEN_OF_16, b), _mm512_permutex2var_pd(a, ODD_OF_16, b)],
        masked(at, count, value) = _mm512_maskz_loadu_pd(((1u32 << count) - 1) as u8, at),
            _mm512_mask_storeu_pd(at, ((1u32 << count) - 1) as u8, value)
    }

    vector! {
        Single256(__m256 = [f32; 8]) * 16,
        _mm256_set1_ps, _mm256_fmadd_ps, _mm256_andnot_ps,
        add = _mm256_add_ps, sub = _mm256_sub_ps, mul = _mm256_mul_ps, max = _mm256_max_ps, min = _mm256_min_ps;
        if_equal(a, b, yes, no) = _mm256_blendv_ps(no, yes, _mm256_cmp_ps::<_CMP_EQ_OQ>(a, b)),
        unzip(a, b) = [
            _mm256_permute4x64_pd::<0xd8>(_mm256_castps_pd(_mm256_shuffle_ps::<0x88>(a, b))),
            _mm256_permute4x64_pd::<0xd8>(_mm256_castps_pd(_mm256_shuffle_ps::<0xdd>(a, b))),
        ],
        masked(at, count, value) = _mm256_maskload_ps(at, leading(count)),
            store_leading(at, count, value),
        /// Only the last of its three rounds crosses the halves of a register, which is slow.
        #[inline(always)]
        fn transpose(mut square: [Self; MAX_LANES]) -> [Self; MAX_LANES] {
            for half in [0, 4] {
                let [a, b, c, d]: [__m256; 4] = intrinsic!([square[half], square[half + 1], square[half + 2], square[half + 3]]);
                let [p, q, r, s]: [__m256; 4] = intrinsic!([
                    _mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), _mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d),
                ]);
                let columns: [Self; 4] = intrinsic!([
                    _mm256_shuffle_ps::<0x44>(p, r), _mm256_shuffle_ps::<0xee>(p, r),
                    _mm256_shuffle_ps::<0x44>(q, s), _mm256_shuffle_ps::<0xee>(q, s),
                ]);
                square[half..half + 4].copy_from_slice(&columns);
            }
            for row in 0..4 {
                let (top, bottom) = (square[row].register(), square[row + 4].register());
                square[row] = intrinsic!(_mm256_permute2f128_ps::<0x20>(top, bottom));
                square[row + 4] = intrinsic!(_mm256_permute2f128_ps::<0x31>(top, bottom));
            }
            square
        }
    }

    vector! {
        Double256(__m256d = [f64; 4]) * 16,
        _mm256_set1_pd, _mm256_fmadd_pd, _mm256_andnot_pd,
        add = _mm256_add_pd, sub = _mm256_sub_pd, mul = _mm256_mul_pd, max = _mm256_max_pd, min = _mm256_min_pd;
        if_equal(a, b, yes, no) = _mm256_blendv_pd(no, yes, _mm256_cmp_pd::<_CMP_EQ_OQ>(a, b)),
        unzip(a, b) = [
            _mm256_permute4x64_pd::<0xd8>(_mm256_unpacklo_pd(a, b)),
            _mm256_permute4x64_pd::<0xd8>(_mm256_unpackhi_pd(a, b)),
        ],
        masked(at, count, value) = _mm256_maskload_pd(at, leading(2 * count)),
            store_leading(at.cast(), 2 * count, _mm256_castpd_ps(value))
    }
}
