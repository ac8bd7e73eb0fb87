//! Conversion of blocks between float16 and float32, with the processor's own instructions where it has them.

use half::f16;
use half::slice::HalfFloatSliceExt;

/// Widens `source` into `target`, which has the same length.
pub fn widen(source: &[f16], target: &mut [f32]) {
    source.convert_to_f32_slice(target);
}

/// Rounds `source` to the nearest float16, ties to even, into `target`, which has the same length.
pub fn narrow(source: &[f32], target: &mut [f16]) {
    target.convert_from_f32_slice(source);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_survives_the_round_trip() {
        let values: Vec<f16> = (0..=u16::MAX).map(f16::from_bits).filter(|value| !value.is_nan()).collect();
        let (mut wide, mut back) = (vec![0.0; values.len()], vec![f16::NAN; values.len()]);
        widen(&values, &mut wide);
        narrow(&wide, &mut back);
        assert!(values.iter().zip(&wide).all(|(value, wide)| value.to_f32_const() == *wide));
        assert_eq!(values.reinterpret_cast(), back.reinterpret_cast());
    }
}
