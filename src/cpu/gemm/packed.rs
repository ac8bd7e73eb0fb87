//! A right operand that is packed once and multiplied many times, such as a recurrent layer's weights.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::kernel::{Strip, TILE_ROWS, tile_columns};
use super::{Matrix, Output};
use crate::cpu::disjoint::Disjoint;
use crate::cpu::tasks::{self, pieces, share};
use crate::cpu::vector::{Real, Vector, dispatch, lanes};
use crate::error::Result;
use crate::memory::Scratch;
use crate::memory::derived::{CacheKey, Derived};

/// A sum is taken in stretches of this many bytes of a left row.
const STRETCH_BYTES: usize = 2048;

enum Panels<'a, T: Real> {
    Own(Scratch<T>),
    Kept(Derived<'a, T>),
}

/// A copy of a matrix as whole-height panels, one after another.
pub struct Packed<'a, T: Real> {
    panels: Panels<'a, T>,
    rows: usize,
    columns: usize,
    /// Each product starts at the end where the last one stopped, which is still in the cache.
    goes_back: AtomicBool,
}

impl<'a, T: Real> Packed<'a, T> {
    /// With a key, the copy is kept for later calls if there is room.
    pub fn new(matrix: Matrix<T>, cache_key: Option<&'a CacheKey>) -> Result<Self> {
        let (Matrix { rows, columns, .. }, width) = (matrix, tile_columns::<T>());
        let pack = |panels: &mut [T]| {
            let (count, target) =
                (if panels.is_empty() { 0 } else { columns.div_ceil(width) }, Disjoint::new(panels));
            tasks::for_each(count, rows * columns / 4, &|panel| {
                let own = panel * width..columns.min((panel + 1) * width);
                let stride = own.len().next_multiple_of(lanes::<T>());
                // SAFETY: each task has a panel of its own.
                let data = unsafe { target.part(own.start * rows, stride * rows) };
                if stride > own.len() {
                    data.fill(T::ZERO);
                }
                matrix.copy(0..rows, own, data, stride);
            });
        };
        let len = rows.saturating_mul(columns.next_multiple_of(lanes::<T>()));
        // The 0 tells it from the copies of a convolution.
        let variant = [
            matrix.data.as_ptr().addr(),
            0,
            rows,
            columns,
            matrix.stride,
            size_of::<T>() + usize::from(matrix.column_major),
        ];
        let panels = match cache_key.and_then(|key| key.derive(variant, len, pack)) {
            Some(kept) => Panels::Kept(kept),
            None => {
                let mut own = Scratch::new(len)?;
                pack(&mut own);
                Panels::Own(own)
            }
        };
        Ok(Self { panels, rows, columns, goes_back: AtomicBool::new(false) })
    }

    /// Multiplies the row-major `left` by this matrix. It needs no memory, so it cannot fail.
    pub fn multiply(&self, left: Matrix<T>, output: Output<T>) {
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
        let (target, goes_back) = (Disjoint::new(output.data), self.goes_back.fetch_not(Relaxed));
        let all: &[T] = match &self.panels {
            Panels::Own(own) => own,
            Panels::Kept(kept) => kept,
        };
        tasks::for_each(row_blocks * column_blocks, work, &|task| {
            let (tiles, panels) = (
                share(tiles, row_blocks, task / column_blocks),
                share(panels, column_blocks, task % column_blocks),
            );
            let own_rows = tiles.start * TILE_ROWS..rows.min(tiles.end * TILE_ROWS);
            let own_columns = panels.start * width..columns.min(panels.end * width);
            let together = if rows == 1 { ROW_PANELS * width } else { 0 };
            let singly = own_columns.start + own_columns.len().checked_div(together).unwrap_or(0) * together;
            if own_columns.start < singly {
                // SAFETY: these columns belong to this task.
                let sums = unsafe { target.part(own_columns.start, singly - own_columns.start) };
                let own = &all[own_columns.start * depth..singly * depth];
                dispatch!(multiply_row::<T>(&left.data[..depth], own, sums, output.accumulate, goes_back));
            }
            for panel in pieces(singly..own_columns.end, width) {
                let stride = panel.len().next_multiple_of(lanes::<T>());
                let (corner, extent) =
                    (own_rows.start * columns + panel.start, (own_rows.len() - 1) * columns + panel.len());
                for stretch in pieces(0..depth, STRETCH_BYTES / size_of::<T>()) {
                    let start = panel.start * depth + stretch.start * stride;
                    let (own, upcoming) = all[start..].split_at(stretch.len() * stride);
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

/// One left row has too few sums in a panel to keep the multipliers busy, so it goes through several at once.
const ROW_PANELS: usize = 4;

#[inline(always)]
#[allow(clippy::needless_range_loop)]
fn multiply_row<T: Real, V: Vector<T>>(
    row: &[T],
    panels: &[T],
    output: &mut [T],
    accumulate: bool,
    goes_back: bool,
) {
    let (vectors, depth) = (V::REGISTERS / 8, row.len());
    let (panels, output) = (bytemuck::cast_slice::<T, V>(panels), bytemuck::cast_slice_mut::<T, V>(output));
    let count = output.len() / (ROW_PANELS * vectors);
    for turn in 0..count {
        let first = if goes_back { count - 1 - turn } else { turn } * ROW_PANELS * vectors;
        let (own, output) = (
            &panels[first * depth..][..ROW_PANELS * vectors * depth],
            &mut output[first..][..ROW_PANELS * vectors],
        );
        for stretch in pieces(0..depth, STRETCH_BYTES / size_of::<T>()) {
            let mut sums = [[V::zero(); 4]; ROW_PANELS];
            for step in stretch.clone() {
                let factor = V::splat(row[step]);
                for panel in 0..ROW_PANELS {
                    for vector in 0..vectors {
                        // SAFETY: `own` has this many panels, each with that many vectors for every step.
                        let weights =
                            unsafe { *own.get_unchecked((panel * depth + step) * vectors + vector) };
                        sums[panel][vector] = factor.mul_add(weights, sums[panel][vector]);
                    }
                }
            }
            for at in 0..ROW_PANELS * vectors {
                let sum = sums[at / vectors][at % vectors];
                output[at] = if accumulate || stretch.start > 0 { sum.add(output[at]) } else { sum };
            }
        }
    }
}
