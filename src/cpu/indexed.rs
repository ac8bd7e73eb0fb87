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
        /// How many rows early one is asked for, since a large table is not in cache.
        const AHEAD: usize = 8;
        let width = self.inner * size;
        let (count, each) = (self.positions.len(), per_task(self.inner));
        threads::for_each_chunk(selected, each * width, |task, rows| {
            let (mut outer, mut next) = (task * each / count, task * each % count);
            for row in rows.chunks_exact_mut(width) {
                let start = (outer * self.length + self.positions[next]) * width;
                if width > 8
                    && let Some(later) = self.positions.get(next + AHEAD)
                {
                    prefetch(whole.as_ptr().wrapping_add((outer * self.length + later) * width));
                }
                match row {
                    // The usual widths need no call.
                    [_, _, _, _] => row[..4].copy_from_slice(&whole[start..][..4]),
                    [_, _, _, _, _, _, _, _] => row[..8].copy_from_slice(&whole[start..][..8]),
                    _ => row.copy_from_slice(&whole[start..][..width]),
                }
                (outer, next) = if next + 1 == count { (outer + 1, 0) } else { (outer, next + 1) };
            }
        });
    }

    /// Writes the selected rows into `whole`. Of several for one position, the last stays.
    pub fn scatter(&self, size: usize, selected: &[u8], whole: &mut [u8]) {
        self.for_each_pair(self.inner * size, selected, whole, <[u8]>::copy_from_slice);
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
