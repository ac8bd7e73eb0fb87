//! What the tests of the kernels share.

use std::ops::Range;

use super::vector::Real;
use super::window::Window;

/// Values between -1 and 1 that depend on `seed`.
pub fn noise<T: Real>(len: usize, seed: u64) -> Vec<T> {
    let mut state = seed;
    let mut next = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        T::from_f64((state >> 40) as f64 / f64::from(1 << 23) - 1.0)
    };
    (0..len).map(|_| next()).collect()
}

/// Picks numbers from ranges, in a way that depends on `seed`.
pub fn chooser(seed: u64) -> impl FnMut(Range<usize>) -> usize {
    let mut draws = noise::<f64>(64, seed).into_iter().skip(1);
    move |range| range.start + ((draws.next().unwrap() + 1.0) / 2.0 * range.len() as f64) as usize
}

/// A window over one to three axes, none of whose outputs sees only padding unless it is dilated.
pub fn any_window(choose: &mut impl FnMut(Range<usize>) -> usize, most_dilation: usize) -> Window {
    let (rank, keeps_size) = (choose(1..4), choose(0..3) == 0);
    let mut axis = || {
        let (kernel, dilation) = (choose(1..6 - rank / 2), choose(1..most_dilation + 1));
        let (input, reach) = (choose(1..[2500, 40, 7][rank - 1]), (kernel - 1) * dilation);
        match keeps_size && reach % 2 == 0 {
            true => [input, kernel, 1, dilation, reach / 2],
            false => [input + reach, kernel, choose(1..5), dilation, choose(0..reach + 1)],
        }
    };
    Window::padded(&(0..rank).map(|_| axis()).collect::<Vec<_>>())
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

/// Each of the matrices that `values` consists of, transposed.
pub fn transposed<T: Copy>(values: &[T], rows: usize, columns: usize) -> Vec<T> {
    let flipped = |matrix: &[T]| {
        (0..matrix.len()).map(|at| matrix[at % rows * columns + at / rows]).collect::<Vec<_>>()
    };
    values.chunks(rows * columns).flat_map(flipped).collect()
}
