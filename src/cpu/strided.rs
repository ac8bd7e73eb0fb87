//! Copies between the rows of matrices: the packing steps of the other kernels.

use super::disjoint::Disjoint;
use super::simd::prefetch_far;
use super::tasks;
use super::vector::{MAX_LANES, Real, Vector, dispatch};

/// The extent of a copy, and the distance between rows on each side.
#[derive(Clone, Copy)]
pub struct Block {
    pub rows: usize,
    pub columns: usize,
    pub source_stride: usize,
    pub target_stride: usize,
}

/// Whether a slice of `len` elements holds `rows` rows of `columns`, both at least 1.
#[inline(always)]
pub(super) fn holds(len: usize, rows: usize, stride: usize, columns: usize) -> bool {
    (rows - 1).checked_mul(stride).and_then(|last| last.checked_add(columns)).is_some_and(|end| end <= len)
}

/// Makes row `i` of the block in `source` column `i` of `target`.
pub fn transpose<T: Real>(source: &[T], target: &mut [T], block: Block) {
    // SAFETY: all of the target is borrowed.
    unsafe { transpose_to_shared(source, &Disjoint::new(target), 0, block) }
}

/// Transposes each of the matrices that `source` consists of.
pub fn transpose_each<T: Real>(source: &[T], target: &mut [T], rows: usize, columns: usize) {
    /// The source rows in a task, unless they are so short that it needs more.
    const BAND: usize = 64;
    if source.is_empty() {
        return;
    }
    let band = BAND.max(4096 / columns).next_multiple_of(MAX_LANES);
    let (len, bands, target) = (rows * columns, rows.div_ceil(band), Disjoint::new(target));
    tasks::for_each(source.len() / len * bands, source.len() / 4, &|task| {
        let (start, first) = (task / bands * len, task % bands * band);
        let block =
            Block { rows: band.min(rows - first), columns, source_stride: columns, target_stride: rows };
        // SAFETY: each task has its own columns of one target matrix.
        unsafe { transpose_to_shared(&source[start + first * columns..], &target, start + first, block) };
    });
}

/// Transposes to the elements from `start` of an output that other tasks are writing too.
///
/// # Safety
/// Nothing else may be using the elements that this writes.
#[inline(never)]
pub(super) unsafe fn transpose_to_shared<T: Real>(
    source: &[T],
    target: &Disjoint<T>,
    start: usize,
    block: Block,
) {
    let Block { rows, columns, source_stride, target_stride } = block;
    if rows > 0 && columns > 0 {
        assert!(
            holds(source.len(), rows, source_stride, columns)
                && holds(usize::MAX, columns, target_stride, rows)
        );
        let target = target.pointer(start, (columns - 1) * target_stride + rows);
        // SAFETY: both sides hold the block.
        unsafe { dispatch!(transpose_block::<T>(source, target, block)) }
    }
}

#[inline(always)]
unsafe fn transpose_block<T: Real, V: Vector<T>>(source: &[T], target: *mut T, block: Block) {
    let Block { rows, columns, source_stride, target_stride } = block;
    if (rows, target_stride) == (3, 3) {
        // The planes of a colour image would leave most of each square empty.
        let [red, green, blue] = [0, 1, 2].map(|row| &source[row * source_stride..][..columns]);
        // SAFETY: the transposed block has no gaps.
        let pixels = unsafe { std::slice::from_raw_parts_mut(target.cast::<[T; 3]>(), columns) };
        for (at, pixel) in pixels.iter_mut().enumerate() {
            *pixel = [red[at], green[at], blue[at]];
        }
        return;
    }
    for row in (0..rows).step_by(V::LANES) {
        let height = V::LANES.min(rows - row);
        for column in (0..columns).step_by(V::LANES) {
            let width = V::LANES.min(columns - column);
            let mut square = [V::zero(); MAX_LANES];
            let is_whole = width == V::LANES && height == V::LANES;
            if is_whole {
                for (index, vector) in square[..V::LANES].iter_mut().enumerate() {
                    // SAFETY: this is part of a row of the block, which the source holds.
                    *vector = unsafe { *source.as_ptr().add((row + index) * source_stride + column).cast() };
                }
            } else {
                for (index, vector) in square[..V::LANES].iter_mut().enumerate() {
                    let start = (row + index.min(height - 1)) * source_stride + column;
                    // SAFETY: as above.
                    *vector = V::load_first(unsafe { source.get_unchecked(start..start + width) });
                }
            }
            square = V::transpose(square);
            let corner = target.wrapping_add(column * target_stride + row);
            if is_whole {
                for (index, vector) in square[..V::LANES].iter().enumerate() {
                    // SAFETY: this is part of a row of the transposed block, which the target holds.
                    unsafe { *corner.add(index * target_stride).cast() = *vector };
                }
            } else {
                for (index, vector) in square[..V::LANES].iter().enumerate() {
                    if index < width {
                        // SAFETY: as above.
                        vector.store_first(unsafe {
                            std::slice::from_raw_parts_mut(corner.add(index * target_stride), height)
                        });
                    }
                }
            }
        }
    }
}

/// Copies a block whose columns are `step` apart in `source` and adjacent in `target`.
#[inline(always)]
pub(super) fn gather<T: Real, V: Vector<T>>(source: &[T], step: usize, target: &mut [T], block: Block) {
    let Block { rows, columns, source_stride, target_stride } = block;
    if rows == 0 || columns == 0 {
        return;
    }
    assert!(holds(source.len(), rows, source_stride, (columns - 1) * step + 1));
    assert!(holds(target.len(), rows, target_stride, columns));
    let (source, target) = (source.as_ptr(), target.as_mut_ptr());
    // Within a few rows, going down before across keeps each vector's mask out of the inner loop.
    for first in (0..rows).step_by(16) {
        for column in (0..columns).step_by(V::LANES) {
            let width = V::LANES.min(columns - column);
            let span = (width - 1) * step + 1;
            for row in first..rows.min(first + 16) {
                // SAFETY: both slices hold the block, and these are parts of one of its rows.
                let (from, to) = unsafe {
                    (
                        std::slice::from_raw_parts(source.add(row * source_stride + column * step), span),
                        std::slice::from_raw_parts_mut(target.add(row * target_stride + column), width),
                    )
                };
                if column == 0 {
                    // Panels are packed from left to right.
                    prefetch_far(from.as_ptr().wrapping_add(2 * columns * step));
                }
                match step {
                    1 if width == V::LANES => V::load(from).store(to),
                    1 => V::load_first(from).store_first(to),
                    2 if width == V::LANES => {
                        V::load(from).unzip(V::load_first(&from[V::LANES..])).0.store(to)
                    }
                    2 => V::load_first(from)
                        .unzip(V::load_first(&from[V::LANES.min(span)..]))
                        .0
                        .store_first(to),
                    _ => to.iter_mut().zip(from.iter().step_by(step)).for_each(|(to, from)| *to = *from),
                }
            }
        }
    }
}

/// Adds a block whose columns are adjacent in `source` to columns `step` apart in `target`.
#[inline(always)]
pub(super) fn scatter_add<T: Real, V: Vector<T>>(source: &[T], target: &mut [T], step: usize, block: Block) {
    for row in 0..block.rows {
        let source = &source[row * block.source_stride..][..block.columns];
        let target = &mut target[row * block.target_stride..];
        if step == 1 && block.columns > 2 {
            for (from, to) in source.chunks(V::LANES).zip(target[..block.columns].chunks_mut(V::LANES)) {
                V::load_first(from).add(V::load_first(to)).store_first(to);
            }
        } else {
            for (column, &from) in source.iter().enumerate() {
                target[column * step] += from;
            }
        }
    }
}
