//! Matrix multiplication.
//!
//! The GEMM crates run on rayon's global pool, which is dead in a forked child, and abort when they cannot allocate.
//! Hence a micro-kernel of our own, which also lets a convolution make its right operand on the fly.
//!
//! The order of every sum depends on the shape alone, never on the threads. A function that fails has not touched
//! its output.

pub(super) mod kernel;
mod packed;
pub(super) mod product;
#[cfg(test)]
mod tests;
mod thin;

use std::ops::Range;

pub use self::packed::Packed;
use self::product::{Panel, Product};
use super::simd::vectorize;
use super::strided::{Block, gather, holds, transpose};
use super::vector::{Real, dispatch};
use crate::error::Result;
use crate::memory::Scratch;

/// A matrix that has adjacent elements along its rows or along its columns.
#[derive(Clone, Copy)]
pub struct Matrix<'a, T> {
    data: &'a [T],
    rows: usize,
    columns: usize,
    /// The distance between rows, or between columns if those are what is contiguous.
    stride: usize,
    column_major: bool,
}

impl<'a, T: Real> Matrix<'a, T> {
    /// The row-major matrix at the start of `data`.
    pub fn new(data: &'a [T], rows: usize, columns: usize) -> Self {
        Self::strided(data, rows, columns, columns)
    }

    /// A row-major matrix whose rows start `stride` apart.
    pub fn strided(data: &'a [T], rows: usize, columns: usize, stride: usize) -> Self {
        assert!(rows == 0 || columns == 0 || holds(data.len(), rows, stride, columns));
        Self { data, rows, columns, stride, column_major: false }
    }

    pub fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, column_major: !self.column_major, ..self }
    }

    pub fn transposed_if(self, condition: bool) -> Self {
        if condition { self.transposed() } else { self }
    }

    fn at(&self, row: usize, column: usize) -> T {
        self.data[if self.column_major { column * self.stride + row } else { row * self.stride + column }]
    }

    /// The distance between rows, if the elements of each are adjacent.
    fn row_stride(&self) -> Option<usize> {
        if self.column_major { (self.stride == 1).then_some(1) } else { Some(self.stride) }
    }

    /// Copies a part into row-major order.
    fn copy(&self, rows: Range<usize>, columns: Range<usize>, target: &mut [T], target_stride: usize) {
        let (outer, inner) = if self.column_major { (columns, rows) } else { (rows, columns) };
        let source = &self.data[outer.start * self.stride + inner.start..];
        let block =
            Block { rows: outer.len(), columns: inner.len(), source_stride: self.stride, target_stride };
        if self.column_major {
            transpose(source, target, block);
        } else {
            dispatch!(gather::<T>(source, 1, target, block));
        }
    }
}

/// Called once for each finished stretch of an output row, while it is in cache, with its row (counted through the
/// whole batch) and first column.
pub type Finish<'a, T> = &'a (dyn Fn(usize, usize, &mut [T]) + Sync);

/// A [`Finish`] that adds `bias` to each row.
pub fn add_to_each_row<T: Real>(bias: &[T]) -> impl Fn(usize, usize, &mut [T]) + Sync {
    move |_, first, values| {
        vectorize(
            #[inline(always)]
            || values.iter_mut().zip(&bias[first..]).for_each(|(value, &bias)| *value += bias),
        );
    }
}

/// Where a product goes: one contiguous row-major matrix for each item of the batch.
pub struct Output<'a, T> {
    pub data: &'a mut [T],
    /// Whether to add to `data` instead of replacing it.
    pub accumulate: bool,
    pub finish: Option<Finish<'a, T>>,
}

impl<'a, T: Real> Output<'a, T> {
    pub fn overwrite(data: &'a mut [T]) -> Self {
        Self { data, accumulate: false, finish: None }
    }

    pub fn accumulate(data: &'a mut [T]) -> Self {
        Self { data, accumulate: true, finish: None }
    }

    pub fn finish(self, finish: Option<Finish<'a, T>>) -> Self {
        Self { finish, ..self }
    }

    fn finish_all(self, columns: usize) {
        if let Some(finish) = self.finish {
            self.data.chunks_mut(columns).enumerate().for_each(|(row, values)| finish(row, 0, values));
        }
    }

    /// Completes a product whose sums have no terms.
    fn finish_empty_sums(self, columns: usize) {
        if !self.accumulate {
            self.data.fill(T::ZERO);
        }
        self.finish_all(columns);
    }
}

/// Multiplies two matrices.
pub fn multiply<T: Real>(left: Matrix<T>, right: Matrix<T>, output: Output<T>) -> Result<()> {
    let (rows, depth, columns) = (left.rows, left.columns, right.columns);
    assert!(depth == right.rows && Some(output.data.len()) == rows.checked_mul(columns));
    // A vector times a number.
    if depth == 1 && rows.min(columns) == 1 && rows.max(columns) >= 64 && output.finish.is_none() {
        let (number, vector) = if rows == 1 { (left, right) } else { (right, left.transposed()) };
        if !vector.column_major || vector.stride == 1 {
            thin::scale(number.data[0], vector.data, output);
            return Ok(());
        }
    }
    if depth >= 16 && !output.data.is_empty() {
        if columns == 1 && rows > 1 && output.finish.is_none() {
            return multiply(right.transposed(), left.transposed(), output);
        }
        if let (Some(left_stride), Some(right_stride)) = (left.row_stride(), right.transposed().row_stride())
            && rows <= 4
        {
            thin::by_inner_products(left, left_stride, right, right_stride, output);
            return Ok(());
        }
        if !right.column_major && rows <= 8 && columns >= 64 {
            thin::by_scaled_rows(left, right, output);
            return Ok(());
        }
        if right.column_major && rows <= 64 && columns >= 4 * rows && depth >= 128 && !output.accumulate {
            return multiply_transposes(left, right, output);
        }
    }
    multiply_batch(1, left, right, output)
}

/// Packs the small left operand instead of the large right one, as suits a dense layer on a modest batch.
fn multiply_transposes<T: Real>(left: Matrix<T>, right: Matrix<T>, output: Output<T>) -> Result<()> {
    let mut flipped = Scratch::new(output.data.len())?;
    multiply_batch(1, right.transposed(), left.transposed(), Output::overwrite(&mut flipped))?;
    let (rows, columns) = (right.columns, left.rows);
    transpose(&flipped, output.data, Block { rows, columns, source_stride: columns, target_stride: rows });
    output.finish_all(right.columns);
    Ok(())
}

/// Multiplies `batch` pairs of matrices. `left` and `right` are the first pair, and the others follow without gaps.
pub fn multiply_batch<'a, T: Real>(
    batch: usize,
    left: Matrix<'a, T>,
    right: Matrix<'a, T>,
    output: Output<T>,
) -> Result<()> {
    let item = |first: Matrix<'a, T>, item| Matrix {
        data: &first.data[item * first.rows * first.columns..],
        ..first
    };
    multiply_each(batch, &|at| item(left, at), &|at| item(right, at), output)
}

/// Multiplies `batch` pairs of matrices that may lie anywhere. All have the shapes of the first pair.
pub fn multiply_each<'a, T: Real>(
    batch: usize,
    left: &(dyn Fn(usize) -> Matrix<'a, T> + Sync),
    right: &(dyn Fn(usize) -> Matrix<'a, T> + Sync),
    output: Output<T>,
) -> Result<()> {
    let (Matrix { rows, columns: depth, .. }, first) = (left(0), right(0));
    assert_eq!(depth, first.rows);
    let columns = first.columns;
    let left = &|item| left(item);
    let right =
        &|item, panel: Panel<T>| right(item).copy(panel.rows, panel.columns, panel.data, panel.stride);
    Product { batch, rows, columns, depth, left, right }.compute(output)
}
