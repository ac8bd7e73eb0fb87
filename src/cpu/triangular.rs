//! Solving with triangular matrices.
//!
//! The right-hand sides don't meet, so a task packs a few of them as panels and takes those through every row. Nearly
//! all the work is then the product of a tile of rows with what has been solved.

use super::disjoint::Disjoint;
use super::gemm::kernel::{Strip, TILE_ROWS, tile_columns};
use super::strided::{Block, transpose, transpose_each};
use super::tasks::{self, pieces};
use super::vector::{Real, Vector, dispatch, lanes};

/// The right-hand sides in a task. It is a whole number of panels with any instruction set.
const SIDES: usize = 64;

/// One half of a square matrix. The other is not read.
#[derive(Clone, Copy)]
pub struct Triangular {
    pub is_column_major: bool,
    pub is_lower: bool,
    /// Whether to take the diagonal as ones, without reading it.
    pub is_unit: bool,
}

/// Reading across columns misses the cache at every step, so several tasks share a copy by rows.
fn is_copied(sides: usize, any_column_major: bool) -> bool {
    any_column_major && sides > SIDES
}

/// The room that [`solve`] needs for this many sides of `n` elements.
pub fn room<T: Real>(n: usize, sides: usize, any_column_major: bool) -> usize {
    n.saturating_mul(
        sides.next_multiple_of(lanes::<T>()) + if is_copied(sides, any_column_major) { n } else { 0 },
    )
}

/// Divides the sides in `x` by each triangle of the `n` by `n` matrix in turn. They are the columns of `x`, or else its
/// rows.
pub fn solve<T: Real>(
    matrix: &[T],
    n: usize,
    triangles: &[Triangular],
    x: &mut [T],
    sides_are_rows: bool,
    room: &mut [T],
) {
    if x.is_empty() {
        return;
    }
    let (count, width, lanes) = (x.len() / n, tile_columns::<T>(), lanes::<T>());
    let is_copied = is_copied(count, triangles.iter().any(|triangle| triangle.is_column_major));
    let (by_rows, room) = room.split_at_mut(if is_copied { n * n } else { 0 });
    transpose_each(&matrix[..by_rows.len()], by_rows, n, n);
    let by_rows = &*by_rows;
    let (len, x, room) = (x.len(), Disjoint::new(x), Disjoint::new(room));
    tasks::for_each(count.div_ceil(SIDES), len.saturating_mul(n) / 16, &|task| {
        let own = task * SIDES..count.min((task + 1) * SIDES);
        // SAFETY: each task has its own sides, in `x` and in the room.
        unsafe {
            let panels = room.part(own.start * n, own.len().next_multiple_of(lanes) * n);
            for (sides, panel) in pieces(own.clone(), width).zip(panels.chunks_mut(width * n)) {
                let (len, stride) = (sides.len(), panel.len() / n);
                panel.fill(T::ZERO);
                if sides_are_rows {
                    let block = Block { rows: len, columns: n, source_stride: n, target_stride: stride };
                    transpose(x.part(sides.start * n, len * n), panel, block);
                } else {
                    for (row, values) in panel.chunks_mut(stride).enumerate() {
                        values[..len].copy_from_slice(x.part(row * count + sides.start, len));
                    }
                }
            }
            for &triangle in triangles {
                let (matrix, triangle) = match is_copied && triangle.is_column_major {
                    true => (by_rows, Triangular { is_column_major: false, ..triangle }),
                    false => (matrix, triangle),
                };
                dispatch!(substitute::<T>(matrix, n, triangle, panels));
            }
            for (sides, panel) in pieces(own, width).zip(panels.chunks(width * n)) {
                let (len, stride) = (sides.len(), panel.len() / n);
                if sides_are_rows {
                    let block = Block { rows: n, columns: len, source_stride: stride, target_stride: n };
                    transpose(panel, x.part(sides.start * n, len * n), block);
                } else {
                    for (row, values) in panel.chunks(stride).enumerate() {
                        x.part(row * count + sides.start, len).copy_from_slice(&values[..len]);
                    }
                }
            }
        }
    });
}

#[inline(always)]
fn substitute<T: Real, V: Vector<T>>(matrix: &[T], n: usize, triangle: Triangular, panels: &mut [T]) {
    let (down, across) = if triangle.is_column_major { (1, n) } else { (n, 1) };
    let (at, width) = (|row: usize, column: usize| row * down + column * across, tile_columns::<T>());
    let mut sums = [T::ZERO; TILE_ROWS * SIDES];
    for tile in pieces(0..n, TILE_ROWS) {
        let (rows, solved) = if triangle.is_lower {
            (tile.clone(), 0..tile.start)
        } else {
            (n - tile.end..n - tile.start, n - tile.start..n)
        };
        let nth = |step: usize| if triangle.is_lower { rows.start + step } else { rows.end - 1 - step };
        let mut scales = [T::ONE; TILE_ROWS];
        for (step, scale) in scales.iter_mut().enumerate().take(rows.len()).filter(|_| !triangle.is_unit) {
            *scale = T::ONE / matrix[at(nth(step), nth(step))];
        }
        for panel in panels.chunks_mut(width * n) {
            let stride = panel.len() / n;
            if !solved.is_empty() {
                let strip = Strip {
                    rows: rows.len(),
                    columns: stride,
                    depth: solved.len(),
                    left: &matrix[at(rows.start, solved.start)..],
                    left_stride: down,
                    left_step: across,
                    panel: &panel[solved.start * stride..],
                    upcoming: &[],
                    output: sums.as_mut_ptr(),
                    output_stride: SIDES,
                    accumulate: false,
                };
                // SAFETY: `sums` has a tile of rows, each at least as wide as a panel.
                unsafe { strip.multiply() };
            }
            for (step, &scale) in scales.iter().enumerate().take(rows.len()) {
                let row = nth(step);
                for first in (0..stride).step_by(V::LANES) {
                    let known = V::load(&sums[(row - rows.start) * SIDES + first..]);
                    let mut rest = V::load(&panel[row * stride + first..]).sub(known);
                    for earlier in (0..step).map(nth) {
                        let factor = V::splat(-matrix[at(row, earlier)]);
                        rest = factor.mul_add(V::load(&panel[earlier * stride + first..]), rest);
                    }
                    rest.mul(V::splat(scale)).store(&mut panel[row * stride + first..]);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::testing::{assert_close, noise, transposed};

    #[test]
    fn the_solution_times_the_triangle_is_the_side() {
        for (n, count) in [(1, 1), (5, 3), (6, 33), (13, 70), (100, 9), (67, 131)] {
            for kind in 0..16 {
                let [is_column_major, is_lower, is_unit, are_rows] = [1, 2, 4, 8].map(|bit| kind & bit != 0);
                let values = noise::<f64>(n * n, 1);
                let element = |row: usize, column: usize| match row == column {
                    true => (!is_unit).then_some(3.0 + values[row]),
                    false => ((row > column) == is_lower).then_some(values[row * n + column] / n as f64),
                };
                let by_rows: Vec<_> =
                    (0..n * n).map(|at| element(at / n, at % n).unwrap_or(f64::NAN)).collect();
                let data = &if is_column_major { transposed(&by_rows, n, n) } else { by_rows };
                let expected = noise::<f64>(n * count, 2);
                let side = |row: usize, side: usize| {
                    let factor = |column| element(row, column).unwrap_or(f64::from(row == column));
                    (0..n).map(|column| factor(column) * expected[column * count + side]).sum()
                };
                let sides: Vec<f64> = (0..n * count).map(|at| side(at / count, at % count)).collect();
                let mut x = if are_rows { transposed(&sides, n, count) } else { sides };
                let triangle = Triangular { is_column_major, is_lower, is_unit };
                solve(
                    data,
                    n,
                    &[triangle],
                    &mut x,
                    are_rows,
                    &mut vec![f64::NAN; room::<f64>(n, count, is_column_major)],
                );
                let x = if are_rows { transposed(&x, count, n) } else { x };
                assert_close(&x, &expected, 1e-13, &(n, count, kind));
            }
        }
    }
}
