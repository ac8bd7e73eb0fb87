//! What the tests of the kernels share.

use super::vector::Real;

/// Values between -1 and 1 that depend on `seed`.
pub fn noise<T: Real>(len: usize, seed: u64) -> Vec<T> {
    let mut state = seed;
    let mut next = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        T::from_f64((state >> 40) as f64 / f64::from(1 << 23) - 1.0)
    };
    (0..len).map(|_| next()).collect()
}

/// Checks each element to within `tolerance` of the largest expected one.
pub fn assert_close<T: Real>(actual: &[T], expected: &[f64], tolerance: f64, case: &dyn std::fmt::Debug) {
    assert_eq!(actual.len(), expected.len());
    let largest = expected.iter().fold(1.0, |largest, value| value.abs().max(largest));
    for (index, (actual, expected)) in actual.iter().map(|value| value.to_f64()).zip(expected).enumerate() {
        assert!(
            (actual - expected).abs() <= tolerance * largest,
            "{case:?}: [{index}] is {actual}, not {expected}"
        );
    }
}
