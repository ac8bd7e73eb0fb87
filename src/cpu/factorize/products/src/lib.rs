//! What faer calls of the `gemm` crate, for float64 alone.
//!
//! That crate aborts when it can't allocate its panels, and has vector kernels only together with thread-locals. This
//! one cuts a product into blocks that fit on the stack, and gives each to nano-gemm, which faer uses for small ones.

use std::any::TypeId;
use std::mem::MaybeUninit;

const ROWS: usize = 32;
const COLUMNS: usize = 64;
const DEPTH: usize = 64;

pub enum Parallelism {
    None,
}

pub fn get_threading_threshold() -> usize {
    usize::MAX
}

/// A matrix, by its first element and the distances to the next row and column.
#[derive(Clone, Copy)]
struct View {
    first: *mut f64,
    down: isize,
    across: isize,
}

impl View {
    fn transposed(self) -> Self {
        Self { down: self.across, across: self.down, ..self }
    }

    fn from(self, row: usize, column: usize) -> Self {
        let offset = row as isize * self.down + column as isize * self.across;
        Self { first: self.first.wrapping_offset(offset), ..self }
    }

    /// A column-major copy in `room`.
    ///
    /// # Safety
    /// The matrix must have this many rows and columns.
    unsafe fn packed(self, rows: usize, columns: usize, room: &mut [MaybeUninit<f64>]) -> Self {
        if self.across == 1 && self.down != 1 {
            for row in 0..rows {
                // SAFETY: the caller promises this row.
                let values = unsafe { std::slice::from_raw_parts(self.from(row, 0).first, columns) };
                room.chunks_exact_mut(rows)
                    .zip(values)
                    .for_each(|(column, &value)| _ = column[row].write(value));
            }
        } else {
            for (column, slots) in room[..rows * columns].chunks_exact_mut(rows).enumerate() {
                for (row, slot) in slots.iter_mut().enumerate() {
                    // SAFETY: the caller promises this element.
                    slot.write(unsafe { *self.from(row, column).first });
                }
            }
        }
        Self { first: room.as_mut_ptr().cast(), down: 1, across: rows as isize }
    }
}

/// Sets `output` to `factor` times the product, plus `keep` times itself if `reads_output`.
///
/// # Safety
/// The pointers and strides must describe matrices of these sizes, of which the output overlaps no other.
#[allow(clippy::too_many_arguments)]
pub unsafe fn gemm<T: Copy + 'static>(
    rows: usize,
    columns: usize,
    depth: usize,
    output: *mut T,
    output_across: isize,
    output_down: isize,
    reads_output: bool,
    left: *const T,
    left_across: isize,
    left_down: isize,
    right: *const T,
    right_across: isize,
    right_down: isize,
    keep: T,
    factor: T,
    _conjugate_output: bool,
    _conjugate_left: bool,
    _conjugate_right: bool,
    _: Parallelism,
) {
    assert!(TypeId::of::<T>() == TypeId::of::<f64>() && depth > 0);
    let output = View { first: output.cast(), down: output_down, across: output_across };
    let left = View { first: left.cast_mut().cast(), down: left_down, across: left_across };
    let right = View { first: right.cast_mut().cast(), down: right_down, across: right_across };
    // SAFETY: `T` is float64, and the caller vouches for the matrices.
    unsafe {
        let [keep, factor]: [f64; 2] = std::mem::transmute_copy(&[keep, factor]);
        let scales = [if reads_output { keep } else { 0.0 }, factor];
        if output_across.abs() < output_down.abs() {
            in_blocks([columns, rows, depth], [output, right, left].map(View::transposed), scales);
        } else {
            in_blocks([rows, columns, depth], [output, left, right], scales);
        }
    }
}

unsafe fn in_blocks(
    [rows, columns, depth]: [usize; 3],
    [output, left, right]: [View; 3],
    [keep, factor]: [f64; 2],
) {
    let pieces =
        |len: usize, size: usize| (0..len).step_by(size).map(move |start| (start, size.min(len - start)));
    let mut left_room = [MaybeUninit::uninit(); ROWS * DEPTH];
    let mut right_room = [MaybeUninit::uninit(); DEPTH * COLUMNS];
    for (column, width) in pieces(columns, COLUMNS) {
        for (step, len) in pieces(depth, DEPTH) {
            // SAFETY: each block lies within its matrix. A `keep` of 0 leaves the output unread.
            unsafe {
                let right = right.from(step, column).packed(len, width, &mut right_room);
                for (row, height) in pieces(rows, ROWS) {
                    let left = left.from(row, step).packed(height, len, &mut left_room);
                    let (output, keep) = (output.from(row, column), if step == 0 { keep } else { 1.0 });
                    #[rustfmt::skip]
                    nano_gemm::planless::execute_f64(
                        height, width, len,
                        output.first, output.down, output.across,
                        left.first, left.down, left.across,
                        right.first, right.down, right.across,
                        keep, factor, false, false,
                    );
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first element's place, and the strides across and down: by columns, by rows, or by columns backwards.
    fn layout(kind: usize, rows: usize, columns: usize) -> [isize; 3] {
        let (rows, columns) = (rows as isize, columns as isize);
        [[0, rows, 1], [0, 1, columns], [rows * columns - 1, -rows, -1]][kind % 3]
    }

    #[test]
    fn every_layout_gives_the_product() {
        let at = |[first, across, down]: [isize; 3], row: usize, column: usize| {
            (first + row as isize * down + column as isize * across) as usize
        };
        let numbers = |len: usize| (0..len).map(|at| (at * at % 17) as f64 - 8.0).collect::<Vec<_>>();
        for (m, n, k) in [(70, 131, 67), (1, 65, 130), (33, 1, 5)] {
            for kind in 0..54 {
                let (c, a, b) = (layout(kind, m, n), layout(kind / 3, m, k), layout(kind / 9, k, n));
                let (left, right, adds) = (numbers(m * k), numbers(k * n), kind < 27);
                let mut output = vec![if adds { 3.0 } else { f64::NAN }; m * n];
                // SAFETY: the layouts stay within the vectors.
                #[rustfmt::skip]
                unsafe {
                    gemm(
                        m, n, k,
                        output.as_mut_ptr().offset(c[0]), c[1], c[2], adds,
                        left.as_ptr().offset(a[0]), a[1], a[2],
                        right.as_ptr().offset(b[0]), b[1], b[2],
                        1.0, -2.0, false, false, false, Parallelism::None,
                    );
                };
                for (row, column) in (0..m * n).map(|index| (index / n, index % n)) {
                    let sum: f64 =
                        (0..k).map(|step| left[at(a, row, step)] * right[at(b, step, column)]).sum();
                    assert_eq!(
                        output[at(c, row, column)],
                        if adds { 3.0 } else { 0.0 } - 2.0 * sum,
                        "{m} {kind}"
                    );
                }
            }
        }
    }
}
