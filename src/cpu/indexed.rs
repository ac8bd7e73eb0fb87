//! Moves between an array `(outer, length, inner)` and a selection `(outer, positions, inner)` of its rows.

use super::lanewise::per_task;
use super::simd::{prefetch, vectorize};
use super::threads;
use crate::dtype::Number;
use crate::memory::Scratch;

pub struct Selection {
    pub length: usize,
    pub inner: usize,
    /// Each is below `length`. They may repeat.
    pub positions: Scratch<usize>,
}

impl Selection {
    /// Single elements of a flat array of this length.
    pub fn of_elements(length: usize, positions: Scratch<usize>) -> Self {
        Self { length, inner: 1, positions }
    }

    /// Copies the selected rows, whose elements have `size` bytes, out of `whole`.
    pub fn gather(&self, size: usize, whole: &[u8], selected: &mut [u8]) {
        let (width, each) = (self.inner * size, per_task(self.inner));
        threads::for_each_chunk(selected, each * width, |task, rows| match width {
            // The usual widths need no call for each row.
            4 => self.gather_rows(4, whole, task * each, rows),
            8 => self.gather_rows(8, whole, task * each, rows),
            32 => self.gather_rows(32, whole, task * each, rows),
            64 => self.gather_rows(64, whole, task * each, rows),
            _ => self.gather_rows(width, whole, task * each, rows),
        });
    }

    /// Fills `rows`, which have `width` bytes each, with the selected ones from `first` on.
    #[inline(always)]
    fn gather_rows(&self, width: usize, whole: &[u8], first: usize, mut rows: &mut [u8]) {
        /// How many rows early one is asked for, since a large table is not in cache.
        const AHEAD: usize = 16;
        let count = self.positions.len();
        let (mut table, mut positions) =
            (&whole[first / count * self.length * width..], &self.positions[first % count..]);
        loop {
            let own;
            (own, rows) = rows.split_at_mut(rows.len().min(positions.len() * width));
            for (at, (row, position)) in own.chunks_exact_mut(width).zip(positions).enumerate() {
                if width > 8
                    && let Some(later) = positions.get(at + AHEAD)
                {
                    prefetch(table.as_ptr().wrapping_add(later * width));
                }
                row.copy_from_slice(&table[position * width..][..width]);
            }
            if rows.is_empty() {
                return;
            }
            (table, positions) = (&table[self.length * width..], &self.positions);
        }
    }

    /// Writes the selected rows into `whole`. Of several for one position, the last stays.
    pub fn scatter(&self, size: usize, selected: &[u8], whole: &mut [u8]) {
        // Single numbers need no call for each.
        match (self.inner * size, selected.len() == 4 * self.positions.len()) {
            (4, true) => {
                let whole = whole.as_chunks_mut::<4>().0;
                self.positions
                    .iter()
                    .zip(selected.as_chunks().0)
                    .for_each(|(&position, row)| whole[position] = *row);
            }
            (width, _) => self.for_each_pair(width, selected, whole, <[u8]>::copy_from_slice),
        }
    }

    /// Adds the selected rows to `whole`, in their order.
    pub fn scatter_add<T: Number>(&self, selected: &[T], whole: &mut [T]) {
        self.for_each_pair(
            self.inner,
            selected,
            whole,
            #[inline(always)]
            |sums, terms| {
                sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum = sum.plus(term));
            },
        );
    }

    /// Each thread owns a range of `whole`, and looks through the positions for those within it.
    #[inline(always)]
    fn for_each_pair<T: Send + Sync>(
        &self,
        width: usize,
        selected: &[T],
        whole: &mut [T],
        visit: impl Fn(&mut [T], &[T]) + Sync,
    ) {
        if selected.is_empty() {
            return;
        }
        // Passing over another thread's position is a mispredicted branch, which costs more than a narrow row does.
        let most = if width < 8 { selected.len() / width / self.positions.len() } else { usize::MAX };
        let parts = (selected.len() / per_task(1)).clamp(1, threads::count().min(most));
        let each = (whole.len() / width).div_ceil(parts);
        threads::for_each_chunk(whole, each * width, |part, owned| {
            let rows = part * each..part * each + owned.len() / width;
            vectorize(
                #[inline(always)]
                || {
                    for outer in rows.start / self.length..rows.end.div_ceil(self.length) {
                        let selected = selected[outer * self.positions.len() * width..].chunks_exact(width);
                        for (&position, values) in self.positions.iter().zip(selected) {
                            let row = outer * self.length + position;
                            if rows.contains(&row) {
                                visit(&mut owned[(row - rows.start) * width..][..width], values);
                            }
                        }
                    }
                },
            )
        });
    }
}
