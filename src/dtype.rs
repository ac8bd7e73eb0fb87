//! Element types, and the traits that inner loops are generic over.

use std::fmt;
use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Sub, SubAssign};

use bytemuck::{Pod, Zeroable};
pub use half::f16;

use crate::error::{Error, Result};

/// The discriminants are MXNet's type codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DType {
    Float32 = 0,
    Float64 = 1,
    Float16 = 2,
    Uint8 = 3,
    Int32 = 4,
    Int8 = 5,
    Int64 = 6,
    Bool = 7,
}

impl DType {
    pub const ALL: [Self; 8] = {
        use DType::*;
        [Float32, Float64, Float16, Uint8, Int32, Int8, Int64, Bool]
    };

    pub fn from_code(code: i32) -> Result<Self> {
        const BFLOAT16: i32 = 12;
        match usize::try_from(code).ok().and_then(|index| Self::ALL.get(index)) {
            Some(&dtype) => Ok(dtype),
            None if code == BFLOAT16 => Err(Error::not_implemented("bfloat16 is not supported; use float16")),
            None => bail!("dtype {code} is not an element type; the codes run from 0 to 7"),
        }
    }

    /// -1 means that the type is unknown.
    pub fn from_optional_code(code: i32) -> Result<Option<Self>> {
        (code != -1).then(|| Self::from_code(code)).transpose()
    }

    pub fn code(self) -> i32 {
        self as i32
    }

    pub fn name(self) -> &'static str {
        ["float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool"][self as usize]
    }

    /// Bytes per element.
    pub fn size(self) -> usize {
        [4, 8, 2, 1, 4, 1, 8, 1][self as usize]
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float16 | Self::Float32 | Self::Float64)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A stored boolean. Callers write arrays as raw bytes, so any nonzero byte counts as true.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Pod, Zeroable)]
#[repr(transparent)]
pub struct Bool(pub u8);

/// Any type that an array holds. Conversions to an integer truncate, then wrap, as C's do.
pub trait Element: Pod + Default + PartialOrd + fmt::Debug + Send + Sync {
    const DTYPE: DType;
    const ZERO: Self;
    const ONE: Self;
    fn from_f64(value: f64) -> Self;
    fn from_i64(value: i64) -> Self;
    fn to_f64(self) -> f64;
    fn to_i64(self) -> i64;

    /// Converts to another element type; integers never pass through floating point.
    #[inline(always)]
    fn cast<T: Element>(self) -> T {
        if Self::DTYPE.is_float() { T::from_f64(self.to_f64()) } else { T::from_i64(self.to_i64()) }
    }
}

/// An element type with arithmetic that never traps: integers wrap, and dividing one by zero gives zero.
pub trait Number: Element {
    /// The least and greatest values; the infinities for floating point.
    const LOWEST: Self;
    const HIGHEST: Self;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn over(self, other: Self) -> Self;
}

/// The types that floating-point loops run in. float16 is widened to float32 first.
pub trait Float:
    Number
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
    + AddAssign
    + SubAssign
    + MulAssign
    + DivAssign
{
    fn abs(self) -> Self;
    fn sqrt(self) -> Self;
    fn is_nan(self) -> bool;
}

macro_rules! element {
    ($type:ty, $dtype:ident, |$float:ident| $from_f64:expr) => {
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
            const ZERO: Self = 0 as $type;
            const ONE: Self = 1 as $type;
            #[inline(always)]
            fn from_f64($float: f64) -> Self {
                $from_f64
            }
            #[inline(always)]
            fn from_i64(value: i64) -> Self {
                value as $type
            }
            #[inline(always)]
            fn to_f64(self) -> f64 {
                self as f64
            }
            #[inline(always)]
            fn to_i64(self) -> i64 {
                self as i64
            }
        }
    };
}

macro_rules! number {
    ($type:ty, $lowest:expr, $highest:expr, $($method:ident: $body:expr),+) => {
        impl Number for $type {
            const LOWEST: Self = $lowest;
            const HIGHEST: Self = $highest;
            $(#[inline(always)]
            fn $method(self, other: Self) -> Self {
                $body(self, other)
            })+
        }
    };
}

macro_rules! integers {
    ($($type:ty: $dtype:ident),+) => {$(
        element!($type, $dtype, |value| value as i64 as $type);
        number!($type, <$type>::MIN, <$type>::MAX,
            plus: <$type>::wrapping_add, minus: <$type>::wrapping_sub, times: <$type>::wrapping_mul,
            over: |a: $type, b| if b == 0 { 0 } else { a.wrapping_div(b) });
    )+};
}

macro_rules! floats {
    ($($type:ty: $dtype:ident),+) => {$(
        element!($type, $dtype, |value| value as $type);
        number!($type, <$type>::NEG_INFINITY, <$type>::INFINITY,
            plus: Add::add, minus: Sub::sub, times: Mul::mul, over: Div::div);
        impl Float for $type {
            #[inline(always)]
            fn abs(self) -> Self {
                <$type>::abs(self)
            }
            #[inline(always)]
            fn sqrt(self) -> Self {
                <$type>::sqrt(self)
            }
            #[inline(always)]
            fn is_nan(self) -> bool {
                <$type>::is_nan(self)
            }
        }
    )+};
}

integers!(u8: Uint8, i8: Int8, i32: Int32, i64: Int64);
floats!(f32: Float32, f64: Float64);
number!(f16, f16::NEG_INFINITY, f16::INFINITY, plus: Add::add, minus: Sub::sub, times: Mul::mul, over: Div::div);

impl Element for f16 {
    const DTYPE: DType = DType::Float16;
    const ZERO: Self = f16::ZERO;
    const ONE: Self = f16::ONE;
    #[inline]
    fn from_f64(value: f64) -> Self {
        f16::from_f64(value)
    }
    #[inline]
    fn from_i64(value: i64) -> Self {
        f16::from_f64(value as f64)
    }
    #[inline]
    fn to_f64(self) -> f64 {
        f16::to_f64(self)
    }
    #[inline]
    fn to_i64(self) -> i64 {
        self.to_f32() as i64
    }
}

impl Element for Bool {
    const DTYPE: DType = DType::Bool;
    const ZERO: Self = Self(0);
    const ONE: Self = Self(1);
    #[inline(always)]
    fn from_f64(value: f64) -> Self {
        Self(u8::from(value != 0.0))
    }
    #[inline(always)]
    fn from_i64(value: i64) -> Self {
        Self(u8::from(value != 0))
    }
    #[inline(always)]
    fn to_f64(self) -> f64 {
        self.to_i64() as f64
    }
    #[inline(always)]
    fn to_i64(self) -> i64 {
        i64::from(self.0 != 0)
    }
}

/// Evaluates `$body` with `$T` standing for the Rust type of `$dtype`, which must be in a set:
///
/// - `any`: all eight types (`T: Element`);
/// - `number`: all but bool and float16 (`T: Number`);
/// - `float`: float32 and float64 (`T: Float`).
///
/// A type outside the set returns an error from the enclosing function. Widen float16 first.
macro_rules! with_type {
    (any $dtype:expr, $T:ident => $body:expr) => {
        with_type!(@match $dtype, $T, $body, Float32: f32, Float64: f64, Float16: $crate::dtype::f16,
            Uint8: u8, Int32: i32, Int8: i8, Int64: i64, Bool: $crate::dtype::Bool)
    };
    (number $dtype:expr, $T:ident => $body:expr) => {
        with_type!(@match $dtype, $T, $body, Float32: f32, Float64: f64, Uint8: u8, Int32: i32, Int8: i8,
            Int64: i64; "a numeric")
    };
    (float $dtype:expr, $T:ident => $body:expr) => {
        with_type!(@match $dtype, $T, $body, Float32: f32, Float64: f64; "a floating-point")
    };
    (@match $dtype:expr, $T:ident, $body:expr, $($variant:ident: $type:ty),+ $(; $wanted:literal)?) => {
        match $dtype {
            $($crate::dtype::DType::$variant => {
                type $T = $type;
                $body
            })+
            $(other => bail!("{other} is not supported; cast to {} type", $wanted),)?
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_sizes_and_rust_types_agree() {
        for dtype in DType::ALL {
            assert_eq!(DType::from_code(dtype.code()).unwrap(), dtype);
            with_type!(any dtype, T => assert_eq!((T::DTYPE, size_of::<T>()), (dtype, dtype.size())));
        }
        assert!(DType::from_code(-1).is_err());
    }

    #[test]
    fn integer_arithmetic_never_traps() {
        assert_eq!(9i32.over(0), 0);
        assert_eq!(i32::MIN.over(-1), i32::MIN);
        assert_eq!(200u8.plus(100), 44);
        assert_eq!((i64::MAX - 1).cast::<i64>(), i64::MAX - 1);
        assert_eq!((-1.5f32).cast::<u8>(), 255);
    }
}
