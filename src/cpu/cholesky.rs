//! Cholesky's factor of a large matrix, a block of columns at a time, so that nearly all the work is products and
//! divisions that use every thread. It computes in float64.

use factorize::Method;

use super::gemm::{self, Matrix, Output};
use super::lanewise::per_task;
use super::tasks::pieces;
use super::threads;
use super::triangular::{self, Triangular};
use crate::dtype::Float;
use crate::error::{Error, Result};
use crate::memory::Scratch;

const BLOCK: usize = 96;
pub const LEAST_ROWS: usize = 4 * BLOCK;

/// `a = l l'`, from the lower half of `a`. If that is not positive definite, the error is deferred.
pub fn factor<T: Float>(a: &[T], n: usize, l: &mut [T]) -> Result<()> {
    let (mut wide, mut panel) = (Scratch::<f64>::new(n * n)?, Scratch::<f64>::new(n * BLOCK)?);
    let (mut corner, mut room) =
        (Scratch::new(BLOCK * BLOCK)?, Scratch::new(triangular::room::<f64>(BLOCK, n, false))?);
    let mut workspace = Scratch::new(Method::Cholesky.workspace(BLOCK, BLOCK))?;
    for columns in pieces(0..n, BLOCK) {
        let (first, width) = (columns.start, columns.len());
        let (panel, corner) = (&mut panel[..(n - first) * width], &mut corner[..width * width]);
        let known = |rows| Matrix::strided(&wide[first * n..], rows, first, n);
        gemm::multiply(known(n - first), known(width).transposed(), Output::overwrite(panel))?;
        for (sums, given) in panel.chunks_mut(width).zip(a[first * n + first..].chunks(n)) {
            sums.iter_mut().zip(given).for_each(|(sum, given)| *sum = given.to_f64() - *sum);
        }
        let (top, below) = panel.split_at_mut(width * width);
        factorize::cholesky(top, width, corner, &mut workspace)
            .map_err(|failure| Error::invalid(failure.to_string()).deferred())?;
        top.copy_from_slice(corner);
        let lower = Triangular { is_column_major: false, is_lower: true, is_unit: false };
        triangular::solve(corner, width, &[lower], below, true, &mut room);
        for (row, values) in wide[first * n + first..].chunks_mut(n).zip(panel.chunks(width)) {
            row[..width].copy_from_slice(values);
        }
    }
    threads::for_each_chunk(l, per_task(n) * n, |task, rows| {
        for (row, values) in (task * per_task(n)..).zip(rows.chunks_mut(n)) {
            let (lower, upper) = values.split_at_mut(row + 1);
            lower.iter_mut().zip(&wide[row * n..]).for_each(|(value, &wide)| *value = T::from_f64(wide));
            upper.fill(T::ZERO);
        }
    });
    Ok(())
}
