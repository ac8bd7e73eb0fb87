//! NEON's vectors, which every AArch64 processor has. Given plain arrays, the compiler leaves most tiles scalar.

#![allow(clippy::missing_transmute_annotations)]

use std::arch::aarch64::*;
use std::mem::transmute;

use bytemuck::{Pod, Zeroable, cast};

use super::vector::{Array, Vector};

/// Evaluates intrinsics on vectors, and wraps what they return.
macro_rules! intrinsic {
    ($body:expr) => {
        // SAFETY: the target has NEON, none of these touches memory, and any bits are a valid vector.
        unsafe { transmute($body) }
    };
}

macro_rules! vector {
    (
        $name:ident($register:ty = [$element:ty; $lanes:literal]),
        $splat:ident, $mul_add:ident, $abs:ident, $select:ident, $equal:ident, $even:ident, $odd:ident;
        $($method:ident = $operation:ident),+;
        $($choice:ident = $comparison:ident),+
    ) => {
        #[derive(Clone, Copy, Pod, Zeroable)]
        #[repr(transparent)]
        pub struct $name([$element; $lanes]);

        impl $name {
            #[inline(always)]
            fn register(self) -> $register {
                intrinsic!(self)
            }
        }

        impl Vector<$element> for $name {
            const REGISTERS: usize = 32;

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

            // NEON's own maximum and minimum treat NaN in another way.
            $(
                #[inline(always)]
                fn $choice(self, other: Self) -> Self {
                    let (left, right) = (self.register(), other.register());
                    intrinsic!($select($comparison(left, right), left, right))
                }
            )+

            #[inline(always)]
            fn abs(self) -> Self {
                intrinsic!($abs(self.register()))
            }

            #[inline(always)]
            fn mul_add(self, factor: Self, addend: Self) -> Self {
                intrinsic!($mul_add(addend.register(), self.register(), factor.register()))
            }

            #[inline(always)]
            fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self {
                intrinsic!($select($equal(self.register(), other.register()), then.register(), otherwise.register()))
            }

            #[inline(always)]
            fn unzip(self, next: Self) -> (Self, Self) {
                let (first, second) = (self.register(), next.register());
                (intrinsic!($even(first, second)), intrinsic!($odd(first, second)))
            }

            #[inline(always)]
            fn load_first(source: &[$element]) -> Self {
                cast(Array::<$element, $lanes>::load_first(source))
            }

            #[inline(always)]
            fn store_first(self, target: &mut [$element]) {
                cast::<Self, Array<$element, $lanes>>(self).store_first(target);
            }
        }
    };
}

vector! {
    Single(float32x4_t = [f32; 4]),
    vdupq_n_f32, vfmaq_f32, vabsq_f32, vbslq_f32, vceqq_f32, vuzp1q_f32, vuzp2q_f32;
    add = vaddq_f32, sub = vsubq_f32, mul = vmulq_f32;
    max = vcgtq_f32, min = vcltq_f32
}

vector! {
    Double(float64x2_t = [f64; 2]),
    vdupq_n_f64, vfmaq_f64, vabsq_f64, vbslq_f64, vceqq_f64, vuzp1q_f64, vuzp2q_f64;
    add = vaddq_f64, sub = vsubq_f64, mul = vmulq_f64;
    max = vcgtq_f64, min = vcltq_f64
}

impl Single {
    /// Adds the products of each lane's two 16-bit numbers to its 32-bit one.
    #[inline(always)]
    pub fn add_products_of_pairs(self, inputs: Self, weights: Self) -> Self {
        let (inputs, weights): (int16x8_t, int16x8_t) = (intrinsic!(inputs), intrinsic!(weights));
        let sums: int32x4_t = intrinsic!(self);
        intrinsic!(vaddq_s32(
            sums,
            vpaddq_s32(
                vmull_s16(vget_low_s16(inputs), vget_low_s16(weights)),
                vmull_high_s16(inputs, weights)
            )
        ))
    }

    /// Eight signed bytes as 16-bit numbers.
    #[inline(always)]
    pub fn widened(bytes: u64) -> Self {
        intrinsic!(vmovl_s8(vcreate_s8(bytes)))
    }
}
