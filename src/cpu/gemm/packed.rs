//! A right operand that is packed once and multiplied many times, such as a recurrent layer's weights.

use super::kernel::{Strip, TILE_ROWS, tile_columns};
use super::{Matrix, Output};
use crate::cpu::disjoint::Disjoint;
use crate::cpu::tasks::{self, pieces, share};
use crate::cpu::vector::{Real, lanes};
use crate::error::Result;
use crate::memory::Scratch;

/// A copy of a matrix as whole-height panels, one after another.
pub struct Packed<T: Real> {
    panels: Scratch<T>,
    rows: usize,
    columns: usize,
}

impl<T: Real> Packed<T> {
    pub fn new(matrix: Matrix<T>) -> Result<Self> {
        let (Matrix { rows, columns, .. }, width) = (matrix, tile_columns::<T>());
        let mut panels = Scratch::new(rows.saturating_mul(columns.next_multiple_of(lanes::<T>())))?;
        if !panels.is_empty() {
            let target = Disjoint::new(&mut panels);
            tasks::for_each(columns.div_ceil(width), rows * columns / 4, &|panel| {
                let own = panel * width..columns.min((panel + 1) * width);
                let stride = own.len().next_multiple_of(lanes::<T>());
                // SAFETY: each task has a panel of its own.
                let data = unsafe { target.part(own.start * rows, stride * rows) };
                if stride > own.len() {
                    data.fill(T::ZERO);
                }
                matrix.copy(0..rows, own, data, stride);
            });
        }
        Ok(Self { panels, rows, columns })
    }

    /// Multiplies the row-major `left` by this matrix. It needs no memory, so it cannot fail.
    pub fn multiply(&self, left: Matrix<T>, output: Output<T>) {
        const STRETCH_BYTES: usize = 2048;
        let (rows, depth, columns) = (left.rows, self.rows, self.columns);
        assert!(!left.column_major && left.columns == depth && output.data.len() == rows * columns);
        if output.data.is_empty() {
            return;
        }
        if depth == 0 {
            return output.finish_empty_sums(columns);
        }
        let (width, work) = (tile_columns::<T>(), output.data.len().saturating_mul(depth) / 16);
        let (panels, tiles, threads) =
            (columns.div_ceil(width), rows.div_ceil(TILE_ROWS), tasks::threads_for(work));
        // With one task for each thread, a thread tends to meet the same panels again, in its own cache.
        let column_blocks = threads.min(panels);
        let row_blocks = (threads / column_blocks).max(rows / 256).min(tiles);
        let target = Disjoint::new(output.data);
        tasks::for_each(row_blocks * column_blocks, work, &|task| {
            let (tiles, panels) = (
                share(tiles, row_blocks, task / column_blocks),
                share(panels, column_blocks, task % column_blocks),
            );
            let own_rows = tiles.start * TILE_ROWS..rows.min(tiles.end * TILE_ROWS);
            let own_columns = panels.start * width..columns.min(panels.end * width);
            for panel in pieces(own_columns.clone(), width) {
                let stride = panel.len().next_multiple_of(lanes::<T>());
                let (corner, extent) =
                    (own_rows.start * columns + panel.start, (own_rows.len() - 1) * columns + panel.len());
                for stretch in pieces(0..depth, STRETCH_BYTES / size_of::<T>()) {
                    let start = panel.start * depth + stretch.start * stride;
                    let (own, upcoming) = self.panels[start..].split_at(stretch.len() * stride);
                    let strip = Strip {
                        rows: own_rows.len(),
                        columns: panel.len(),
                        depth: stretch.len(),
                        left: &left.data[own_rows.start * left.stride + stretch.start..],
                        left_stride: left.stride,
                        left_step: 1,
                        panel: own,
                        upcoming,
                        output: target.pointer(corner, extent),
                        output_stride: columns,
                        accumulate: output.accumulate || stretch.start > 0,
                    };
                    // SAFETY: the strip's output lies in the task's own block.
                    unsafe { strip.multiply() };
                }
            }
            if let Some(finish) = output.finish {
                for row in own_rows {
                    // SAFETY: this is a row of the task's own block.
                    let values = unsafe { target.part(row * columns + own_columns.start, own_columns.len()) };
                    finish(row, own_columns.start, values);
                }
            }
        });
    }
}
