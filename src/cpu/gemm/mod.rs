//! Matrix multiplication.
//!
//! The GEMM crates run on rayon's global pool, which is dead in a forked child, and abort when they cannot allocate.
//! Hence a micro-kernel of our own, which also lets a convolution make its right operand on the fly.
//!
//! A task owns a block of the output. For each stretch of the shared dimension it packs the right operand into panels
//! that stay in the second-level cache, then runs the left rows past them. Those rows are read where they lie, so
//! weights used once are never copied. The order of every sum depends on the shape alone, never on the threads.

pub(super) mod kernel;
#[cfg(test)]
mod tests;

use std::ops::Range;

use self::kernel::{Strip, TILE_ROWS, inner_products, tile_columns};
use super::disjoint::Disjoint;
use super::strided::{Block, gather, holds, transpose};
use super::tasks::{self, share};
use super::vector::{MAX_LANES, Real, dispatch, lanes};
use crate::error::Result;

/// The size of one task's packed panels.
const PACKED_BYTES: usize = 384 << 10;
const MAX_BLOCK_COLUMNS: usize = 512;
/// How many left rows are copied at a time when their elements are not adjacent.
const COPIED_ROWS: usize = 8 * TILE_ROWS;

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

/// Where a product goes: one contiguous row-major matrix for each item of the batch.
pub struct Output<'a, T> {
    pub data: &'a mut [T],
    /// Whether to add to `data` instead of replacing it.
    pub accumulate: bool,
    pub finish: Option<Finish<'a, T>>,
}

impl<'a, T> Output<'a, T> {
    pub fn overwrite(data: &'a mut [T]) -> Self {
        Self { data, accumulate: false, finish: None }
    }

    pub fn accumulate(data: &'a mut [T]) -> Self {
        Self { data, accumulate: true, finish: None }
    }

    pub fn finish(self, finish: Option<Finish<'a, T>>) -> Self {
        Self { finish, ..self }
    }
}

/// Multiplies two matrices.
pub fn multiply<T: Real>(left: Matrix<T>, right: Matrix<T>, output: Output<T>) -> Result<()> {
    let few_rows = left.rows <= 4 && !left.column_major && right.column_major;
    if few_rows && left.columns >= MAX_LANES && left.columns == right.rows {
        return multiply_few_rows(left, right, output);
    }
    multiply_batch(1, left, right, output)
}

/// Multiplies `batch` pairs of matrices. `left` and `right` are the first pair, and the others follow without gaps.
pub fn multiply_batch<T: Real>(
    batch: usize,
    left: Matrix<T>,
    right: Matrix<T>,
    output: Output<T>,
) -> Result<()> {
    assert_eq!(left.columns, right.rows);
    let (rows, depth, columns) = (left.rows, left.columns, right.columns);
    let left = &|item| Matrix { data: &left.data[item * rows * depth..], ..left };
    let right = &|item, panel: Panel<T>| {
        let matrix = Matrix { data: &right.data[item * depth * columns..], ..right };
        matrix.copy(panel.rows, panel.columns, panel.data, panel.stride);
    };
    Product { batch, rows, columns, depth, left, right }.compute(output)
}

/// Packing would cost more than the arithmetic here, so this takes inner products of the operands as they lie.
fn multiply_few_rows<T: Real>(left: Matrix<T>, right: Matrix<T>, output: Output<T>) -> Result<()> {
    const TASK_COLUMNS: usize = 16 * TILE_ROWS;
    assert_eq!(output.data.len(), left.rows * right.columns);
    let target = Disjoint::new(output.data);
    tasks::run::<T>(right.columns.div_ceil(TASK_COLUMNS), right.rows * right.columns, 0, &|task, _| {
        let first = task * TASK_COLUMNS;
        let count = TASK_COLUMNS.min(right.columns - first);
        for row in 0..left.rows {
            let vector = &left.data[row * left.stride..][..left.columns];
            // SAFETY: these columns belong to this task.
            let results = unsafe { target.part(row * right.columns + first, count) };
            for (tile, results) in results.chunks_mut(TILE_ROWS).enumerate() {
                let lines = &right.data[(first + tile * TILE_ROWS) * right.stride..];
                let sums = inner_products(lines, right.stride, results.len(), vector);
                for (result, sum) in results.iter_mut().zip(sums) {
                    *result = if output.accumulate { *result + sum } else { sum };
                }
            }
            if let Some(finish) = output.finish {
                finish(row, first, results);
            }
        }
    })
}

/// A part of the right operand, to be written to `data` in row-major order.
pub(super) struct Panel<'a, T> {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub data: &'a mut [T],
    pub stride: usize,
    /// As large as `data`, for any use.
    pub spare: &'a mut [T],
}

/// A batch of products whose right operands are made a panel at a time.
pub(super) struct Product<'a, T> {
    pub batch: usize,
    pub rows: usize,
    pub columns: usize,
    /// The longest shared dimension. An item's own is the width of its left operand, and is not 0 unless this is.
    pub depth: usize,
    pub left: &'a (dyn Fn(usize) -> Matrix<'a, T> + Sync),
    pub right: &'a (dyn Fn(usize, Panel<T>) + Sync),
}

/// How a [`Product`] is cut up.
struct Blocking {
    lanes: usize,
    panel_columns: usize,
    depth: usize,
    /// The columns that go through register tiles. The few that would leave a last vector nearly empty, such as the
    /// 49th of a 7x7 map, are inner products instead.
    tiled_columns: usize,
    row_blocks: usize,
    column_blocks: usize,
}

impl<T: Real> Product<'_, T> {
    pub fn compute(&self, output: Output<T>) -> Result<()> {
        assert_eq!(
            Some(output.data.len()),
            [self.rows, self.columns].iter().try_fold(self.batch, |a, b| b.checked_mul(a))
        );
        if output.data.is_empty() {
            return Ok(());
        }
        if self.depth == 0 {
            if !output.accumulate {
                output.data.fill(T::ZERO);
            }
            if let Some(finish) = output.finish {
                output
                    .data
                    .chunks_mut(self.columns)
                    .enumerate()
                    .for_each(|(row, values)| finish(row, 0, values));
            }
            return Ok(());
        }
        let work = output.data.len().saturating_mul(self.depth + 16) / 16;
        let blocking = self.blocking(tasks::threads_for(work));
        let Blocking { lanes, row_blocks, column_blocks, tiled_columns, .. } = blocking;
        let vectors = tiled_columns.div_ceil(lanes);
        let packed_len = blocking.depth * (vectors.div_ceil(column_blocks) + 1) * lanes;
        let spare_len = blocking.depth * (blocking.panel_columns.max(COPIED_ROWS) + lanes);
        let target = Disjoint::new(output.data);
        tasks::run(self.batch * row_blocks * column_blocks, work, packed_len + spare_len, &|task, scratch| {
            let (row_block, column_block) = (task % row_blocks, task / row_blocks % column_blocks);
            let tiles = share(self.rows.div_ceil(TILE_ROWS), row_blocks, row_block);
            let own = share(vectors, column_blocks, column_block);
            let end = if column_block + 1 == column_blocks { self.columns } else { own.end * lanes };
            let task = Task {
                product: self,
                blocking: &blocking,
                item: task / (row_blocks * column_blocks),
                rows: tiles.start * TILE_ROWS..self.rows.min(tiles.end * TILE_ROWS),
                tiled: own.start * lanes..end.min(tiled_columns),
                end,
                target: &target,
            };
            let (packed, spare) = scratch.split_at_mut(packed_len);
            task.run(packed, spare, output.accumulate, output.finish);
        })
    }

    fn blocking(&self, threads: usize) -> Blocking {
        let (lanes, panel_columns) = (lanes::<T>(), tile_columns::<T>());
        let longest = (if self.columns <= 64 { 4096 } else { 1536 }) / size_of::<T>();
        let depth = self.depth.div_ceil(self.depth.div_ceil(longest)).next_multiple_of(lanes).min(self.depth);
        let odd = self.columns % lanes;
        let tiled_columns = self.columns - if odd <= lanes / 4 && depth >= 64 { odd } else { 0 };
        let widest =
            (PACKED_BYTES / size_of::<T>() / depth).min(MAX_BLOCK_COLUMNS) / panel_columns * panel_columns;
        let (mut row_blocks, mut column_blocks) =
            (1, tiled_columns.div_ceil(widest.max(panel_columns)).max(1));
        loop {
            let tasks = self.batch * row_blocks * column_blocks;
            let (height, width) = (self.rows / row_blocks, tiled_columns / column_blocks);
            if tasks.is_multiple_of(threads) || tasks >= 8 * threads {
                break;
            }
            // Blocks in one column repeat the packing, while blocks in one row only read the left operand again.
            if width >= 2 * panel_columns && 4 * width >= height {
                column_blocks += 1;
            } else if height >= 2 * TILE_ROWS {
                row_blocks += 1;
            } else {
                break;
            }
        }
        Blocking { lanes, panel_columns, depth, tiled_columns, row_blocks, column_blocks }
    }
}

/// One block of the output, which no other task touches.
struct Task<'a, 'operands, 'output, T> {
    product: &'a Product<'operands, T>,
    blocking: &'a Blocking,
    item: usize,
    rows: Range<usize>,
    tiled: Range<usize>,
    /// Where the block's columns end. Those after `tiled` are inner products.
    end: usize,
    target: &'a Disjoint<'output, T>,
}

fn pieces(whole: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    whole.clone().step_by(size).map(move |start| start..whole.end.min(start + size))
}

impl<T: Real> Task<'_, '_, '_, T> {
    fn run(&self, packed: &mut [T], spare: &mut [T], accumulate: bool, finish: Option<Finish<T>>) {
        let left = (self.product.left)(self.item);
        for stretch in pieces(0..left.columns, self.blocking.depth) {
            self.pack(&stretch, packed, spare);
            let (depth, accumulate) = (stretch.len(), accumulate || stretch.start > 0);
            for rows in pieces(self.rows.clone(), COPIED_ROWS) {
                let (lines, stride) = if left.column_major {
                    left.copy(rows.clone(), stretch.clone(), spare, depth);
                    (&*spare, depth)
                } else {
                    (&left.data[rows.start * left.stride + stretch.start..], left.stride)
                };
                for tile in pieces(rows.clone(), TILE_ROWS) {
                    let lines = &lines[(tile.start - rows.start) * stride..];
                    let first_row = self.item * self.product.rows + tile.start;
                    self.multiply(
                        Matrix::strided(lines, tile.len(), depth, stride),
                        packed,
                        first_row,
                        accumulate,
                    );
                    if let Some(finish) = finish.filter(|_| stretch.end == left.columns) {
                        for row in first_row..first_row + tile.len() {
                            let start = row * self.product.columns + self.tiled.start;
                            // SAFETY: this is a row of the task's own block.
                            let values = unsafe { self.target.part(start, self.end - self.tiled.start) };
                            finish(row, self.tiled.start, values);
                        }
                    }
                }
            }
        }
    }

    /// Lays out the panels one after another, and then each untiled column as a contiguous vector.
    fn pack(&self, stretch: &Range<usize>, mut packed: &mut [T], spare: &mut [T]) {
        let (depth, lanes) = (stretch.len(), self.blocking.lanes);
        let fill = |columns: Range<usize>, data: &mut [T], spare: &mut [T]| {
            let stride = columns.len().next_multiple_of(lanes);
            if stride > columns.len() {
                // The idle lanes are never stored, but stray subnormals in them would be slow.
                data.fill(T::ZERO);
            }
            (self.product.right)(self.item, Panel { rows: stretch.clone(), columns, data, stride, spare });
        };
        for columns in pieces(self.tiled.clone(), self.blocking.panel_columns) {
            let (data, rest) = packed.split_at_mut(depth * columns.len().next_multiple_of(lanes));
            fill(columns, data, spare);
            packed = rest;
        }
        if self.tiled.end < self.end {
            let (data, spare) = spare.split_at_mut(depth * lanes);
            fill(self.tiled.end..self.end, data, spare);
            let columns = self.end - self.tiled.end;
            transpose(
                data,
                packed,
                Block { rows: depth, columns, source_stride: lanes, target_stride: depth },
            );
        }
    }

    fn multiply(&self, left: Matrix<T>, packed: &[T], first_row: usize, accumulate: bool) {
        let Matrix { rows, columns: depth, .. } = left;
        let output_stride = self.product.columns;
        let packed_from = |column: usize| &packed[(column - self.tiled.start) * depth..];
        for columns in pieces(self.tiled.clone(), self.blocking.panel_columns) {
            let extent = (rows - 1) * output_stride + columns.len();
            let strip = Strip {
                rows,
                columns: columns.len(),
                depth,
                left: left.data,
                left_stride: left.stride,
                panel: packed_from(columns.start),
                output: self.target.pointer(first_row * output_stride + columns.start, extent),
                output_stride,
                accumulate,
            };
            // SAFETY: the strip's output lies in the task's own block.
            unsafe { strip.multiply() };
        }
        for column in self.tiled.end..self.end {
            let sums = inner_products(left.data, left.stride, rows, &packed_from(column)[..depth]);
            for (row, sum) in (first_row..first_row + rows).zip(sums) {
                // SAFETY: the element lies in the task's own block.
                let result = unsafe { &mut self.target.part(row * output_stride + column, 1)[0] };
                *result = if accumulate { *result + sum } else { sum };
            }
        }
    }
}
