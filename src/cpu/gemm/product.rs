//! The general matrix product.
//!
//! A task owns a block of the output. For each stretch of the shared dimension it packs the right operand into
//! panels that stay in the second-level cache, then runs the left rows past them. Those rows are read where they
//! lie, so weights used once are never copied.

use std::ops::Range;

use super::kernel::{Strip, TILE_ROWS, inner_products, tile_columns};
use super::{Finish, Matrix, Output};
use crate::cpu::disjoint::Disjoint;
use crate::cpu::strided::{Block, transpose};
use crate::cpu::tasks::{self, WorkerScratch, pieces, share};
use crate::cpu::vector::{Real, lanes};
use crate::error::Result;

/// The size of one task's packed panels. Processors without AVX-512 have smaller second-level caches, and take less.
const PACKED_BYTES: usize = 384 << 10;
/// A task with more work than this is split further, so that a core that is slowed down holds the others up less.
const LARGE_TASK: usize = 1 << 18;
const MAX_BLOCK_COLUMNS: usize = 512;
/// How many left rows are copied at a time when their elements are not adjacent.
const COPIED_ROWS: usize = 8 * TILE_ROWS;

/// A part of the right operand, to be written to `data` in row-major order.
pub struct Panel<'a, T> {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub data: &'a mut [T],
    pub stride: usize,
    /// As large as `data`, for any use.
    pub spare: &'a mut [T],
}

/// A batch of products whose right operands are made a panel at a time.
pub struct Product<'a, T> {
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

impl Blocking {
    fn packed_len(&self) -> usize {
        self.depth * (self.tiled_columns.div_ceil(self.lanes).div_ceil(self.column_blocks) + 1) * self.lanes
    }

    fn spare_len(&self) -> usize {
        self.depth * (self.panel_columns.max(COPIED_ROWS) + self.lanes)
    }
}

impl<T: Real> Product<'_, T> {
    pub fn compute(&self, output: Output<T>) -> Result<()> {
        if !output.data.is_empty() {
            match self.depth {
                0 => output.finish_empty_sums(self.columns),
                _ => self.compute_with(&mut self.worker_scratch()?, output),
            }
        }
        Ok(())
    }

    fn work(&self) -> usize {
        (self.batch * self.rows * self.columns).saturating_mul(self.depth + 16) / 16
    }

    /// The scratch for this product, which must not be empty.
    pub fn worker_scratch(&self) -> Result<WorkerScratch<T>> {
        let blocking = self.blocking();
        WorkerScratch::new(self.work(), blocking.packed_len() + blocking.spare_len())
    }

    pub fn worker_scratch_bytes(&self) -> usize {
        let blocking = self.blocking();
        WorkerScratch::<T>::bytes(self.work(), blocking.packed_len() + blocking.spare_len())
    }

    /// `worker_scratch` must come from a product of the same shape.
    pub fn compute_with(&self, worker_scratch: &mut WorkerScratch<T>, output: Output<T>) {
        assert_eq!(output.data.len(), self.batch * self.rows * self.columns);
        let blocking = self.blocking();
        let Blocking { lanes, row_blocks, column_blocks, tiled_columns, .. } = blocking;
        let vectors = tiled_columns.div_ceil(lanes);
        let target = Disjoint::new(output.data);
        worker_scratch.run(self.batch * row_blocks * column_blocks, &|task, scratch| {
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
            let (packed, spare) = scratch.split_at_mut(blocking.packed_len());
            task.run(packed, spare, output.accumulate, output.finish);
        });
    }

    fn blocking(&self) -> Blocking {
        let threads = tasks::threads_for(self.work());
        let (lanes, panel_columns) = (lanes::<T>(), tile_columns::<T>());
        let longest = (if self.columns <= 64 { 4096 } else { 1536 }) / size_of::<T>();
        let depth = self.depth.div_ceil(self.depth.div_ceil(longest)).next_multiple_of(lanes).min(self.depth);
        let odd = self.columns % lanes;
        let tiled_columns = self.columns - if odd <= lanes / 4 && depth >= 64 { odd } else { 0 };
        let packed_bytes = if lanes * size_of::<T>() < 64 { PACKED_BYTES * 3 / 4 } else { PACKED_BYTES };
        let widest =
            (packed_bytes / size_of::<T>() / depth).min(MAX_BLOCK_COLUMNS) / panel_columns * panel_columns;
        let (mut row_blocks, mut column_blocks) =
            (1, tiled_columns.div_ceil(widest.max(panel_columns)).max(1));
        loop {
            let tasks = self.batch * row_blocks * column_blocks;
            let (height, width) = (self.rows / row_blocks, tiled_columns / column_blocks);
            let is_coarse = threads > 1 && tasks < 4 * threads && self.work() / tasks > LARGE_TASK;
            let can_shrink = width >= 256 || height >= 1024;
            if !(is_coarse && can_shrink) && (tasks.is_multiple_of(threads) || tasks >= 8 * threads) {
                break;
            }
            // Blocks in one column repeat the packing, while blocks in one row only read the left operand again.
            if width >= 2 * panel_columns && 2 * width >= height {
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
        if !self.tiled.is_empty() {
            let columns = &self.tiled;
            let extent = (rows - 1) * output_stride + columns.len();
            let strip = Strip {
                rows,
                columns: columns.len(),
                depth,
                left: left.data,
                left_stride: left.stride,
                left_step: 1,
                panel: packed,
                upcoming: &[],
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
