//! The arithmetic of tensor cores.

/// Rounds to the 10 bits of fraction that TF32 has.
pub fn tf32(value: f32) -> f32 {
    if value.is_finite() { f32::from_bits((value.to_bits() + 0x1000) & !0x1fff) } else { value }
}
