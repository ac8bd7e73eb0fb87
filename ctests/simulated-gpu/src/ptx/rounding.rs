//! Rounding to any of the three floating-point formats, in any of the four directions.

use half::f16;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Nearest,
    Zero,
    Down,
    Up,
}

impl Direction {
    pub fn to_integer(self, value: f64) -> f64 {
        match self {
            Self::Nearest => value.round_ties_even(),
            Self::Zero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }
}

/// A real number: the nearest float64, and something with the sign of what that leaves out.
#[derive(Clone, Copy)]
pub struct Exact(pub f64, pub f64);

impl Exact {
    pub fn integer(value: i128) -> Self {
        Self(value as f64, (value - value as f64 as i128) as f64)
    }

    #[inline(always)]
    pub fn fused(a: f64, b: f64, c: f64) -> Self {
        let (nearest, product) = (a.mul_add(b, c), a * b);
        let sum = product + c;
        let sum_error = (product - (sum - (sum - product))) + (c - (sum - product));
        Self(nearest, (sum - nearest) + sum_error + a.mul_add(b, -product))
    }

    pub fn quotient(a: f64, b: f64) -> Self {
        Self(a / b, (-(a / b)).mul_add(b, a) * b.signum())
    }

    pub fn root(a: f64) -> Self {
        Self(a.sqrt(), (-a.sqrt()).mul_add(a.sqrt(), a))
    }
}

#[derive(Clone, Copy)]
pub struct Format {
    pub bits: u32,
    /// Whether subnormal numbers count as zero.
    pub flushes: bool,
}

impl Format {
    /// The bits after the point, the least normal number, and the greatest finite one.
    fn limits(self) -> (i32, f64, f64) {
        match self.bits {
            16 => (10, f16::MIN_POSITIVE.into(), f16::MAX.into()),
            32 => (23, f32::MIN_POSITIVE.into(), f32::MAX.into()),
            _ => (52, f64::MIN_POSITIVE, f64::MAX),
        }
    }

    fn flush(self, value: f64) -> f64 {
        if self.flushes && value.abs() < self.limits().1 { 0f64.copysign(value) } else { value }
    }

    pub fn read(self, bits: u64) -> f64 {
        self.flush(match self.bits {
            16 => f16::from_bits(bits as u16).into(),
            32 => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits),
        })
    }

    pub fn is_subnormal(self, value: f64) -> bool {
        value != 0.0 && value.abs() < self.limits().1
    }

    pub fn write(self, exact: Exact, direction: Direction) -> u64 {
        let value = self.flush(if exact.0.is_finite() { self.round(exact, direction) } else { exact.0 });
        match self.bits {
            16 => f16::from_f64(value).to_bits().into(),
            32 => (value as f32).to_bits().into(),
            _ => value.to_bits(),
        }
    }

    fn round(self, Exact(value, rest): Exact, direction: Direction) -> f64 {
        let neighbour = if rest > 0.0 {
            value.next_up()
        } else if rest < 0.0 {
            value.next_down()
        } else {
            value
        };
        if self.bits == 64 {
            return match direction {
                Direction::Zero if neighbour.abs() < value.abs() => neighbour,
                Direction::Down if neighbour < value => neighbour,
                Direction::Up if neighbour > value => neighbour,
                _ => value,
            };
        }
        // An inexact value that is rounded to odd can be rounded again without a second error.
        let value = if value.to_bits() & 1 == 0 { neighbour } else { value };
        let (fraction_bits, least, greatest) = self.limits();
        let binade = f64::from_bits(value.abs().max(least).to_bits() & f64::INFINITY.to_bits());
        let spacing = binade / f64::from(1 << fraction_bits);
        let rounded = direction.to_integer(value / spacing) * spacing;
        match direction {
            Direction::Nearest => rounded,
            Direction::Zero => rounded.clamp(-greatest, greatest),
            Direction::Down => rounded.min(greatest),
            Direction::Up => rounded.max(-greatest),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Direction::*;
    use super::*;

    fn rounded(bits: u32, exact: Exact) -> [f64; 4] {
        let format = Format { bits, flushes: false };
        [Nearest, Zero, Down, Up].map(|direction| format.read(format.write(exact, direction)))
    }

    #[test]
    fn each_direction_sees_what_float64_leaves_out() {
        let above = 1f32.next_up().into();
        assert_eq!(rounded(32, Exact::fused(1.0, 1.0, 1e-30)), [1.0, 1.0, 1.0, above]);
        assert_eq!(
            rounded(64, Exact::fused(-1.0, 1.0, 1e-30)),
            [-1.0, -1f64.next_down(), -1.0, -1f64.next_down()]
        );
        assert_eq!(rounded(16, Exact(2049.0, 0.0)), [2048.0, 2048.0, 2048.0, 2050.0]);
        assert_eq!(rounded(16, Exact(2049.0, 1.0)), [2050.0, 2048.0, 2048.0, 2050.0]);
        assert_eq!(rounded(16, Exact(1e6, 0.0)), [f64::INFINITY, 65504.0, 65504.0, f64::INFINITY]);
        assert_eq!(rounded(16, Exact(1e-9, 0.0)), [0.0, 0.0, 0.0, 2f64.powi(-24)]);
    }
}
