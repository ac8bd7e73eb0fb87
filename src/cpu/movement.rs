//! Copies and sums between strided views of contiguous arrays: the one loop behind all data movement.

use std::cmp::Reverse;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use smallvec::SmallVec;

use super::disjoint::Disjoint;
use super::simd::vectorize;
use super::strided::{Block, transpose_to_shared};
use super::threads;
use super::vector::Real;
use crate::dtype::Number;
use crate::shape::Axes;

/// About how many elements a task moves.
const TASK: usize = 1 << 15;
/// The side of the squares in which a transposition goes, so that both sides stay in the cache.
const SQUARE: usize = 64;
/// A line shorter than this costs more to set up than to move.
const SHORT: usize = 8;

/// Some of an array's elements, in some order. An element may appear more than once.
#[derive(Clone, Debug)]
pub struct View {
    start: usize,
    /// Each axis's length, and the distance in elements between neighbours along it.
    axes: Axes<(usize, isize)>,
}

impl View {
    /// All of an array with these dimensions, in row-major order.
    pub fn whole(dims: &[usize]) -> Self {
        let stride = |axis: usize| dims[axis + 1..].iter().fold(1usize, |size, &dim| size.wrapping_mul(dim));
        Self { start: 0, axes: (0..dims.len()).map(|axis| (dims[axis], stride(axis) as isize)).collect() }
    }

    /// The index of the first element.
    pub fn start(&self) -> usize {
        self.start
    }

    pub fn dims(&self) -> Axes<usize> {
        self.axes.iter().map(|axis| axis.0).collect()
    }

    pub fn size(&self) -> usize {
        self.axes.iter().fold(1, |size, axis| size.saturating_mul(axis.0))
    }

    /// Keeps `len` positions of `axis`, from `first` and `step` apart. A step of 0 repeats one.
    pub fn narrowed(mut self, axis: usize, first: usize, len: usize, step: isize) -> Self {
        let stride = self.axes[axis].1;
        self.start = self.start.wrapping_add_signed(stride.wrapping_mul(first as isize));
        self.axes[axis] = (len, stride.wrapping_mul(step));
        self
    }

    /// Axis `i` of the result is axis `order[i]` of this view.
    pub fn permuted(&self, order: &[usize]) -> Self {
        Self { start: self.start, axes: order.iter().map(|&axis| self.axes[axis]).collect() }
    }

    /// Replaces two axes by a last one that runs along both, `offset` further on the second.
    pub fn diagonal(self, first: usize, second: usize, offset: i64) -> Self {
        let skipped = [-offset, offset].map(|skipped| skipped.max(0) as usize);
        let len =
            self.axes[first].0.saturating_sub(skipped[0]).min(self.axes[second].0.saturating_sub(skipped[1]));
        let mut view = self.narrowed(first, skipped[0], len, 1).narrowed(second, skipped[1], len, 1);
        let stride =
            view.axes.remove(first.max(second)).1.wrapping_add(view.axes.remove(first.min(second)).1);
        view.axes.push((len, stride));
        view
    }

    /// Inserts an axis along which nothing changes.
    pub fn repeated(mut self, axis: usize, len: usize) -> Self {
        self.axes.insert(axis, (len, 0));
        self
    }

    /// Whether all of a view that is not empty lies within an array of `len` elements.
    pub fn fits(&self, len: usize) -> bool {
        let reaches = self.axes.iter().map(|&(len, stride)| (len as i128 - 1).saturating_mul(stride as i128));
        let (below, above) = reaches.fold((0i128, 0i128), |(below, above), reach| {
            (below.saturating_add(reach.min(0)), above.saturating_add(reach.max(0)))
        });
        below >= -(self.start as i128) && above < len as i128 - self.start as i128
    }
}

/// An axis of both views.
#[derive(Clone, Copy)]
pub struct Axis {
    pub len: usize,
    pub from: isize,
    pub to: isize,
}

const UNIT: Axis = Axis { len: 1, from: 0, to: 0 };

/// A matrix of elements to move, and where it starts on each side.
#[derive(Clone, Copy)]
struct Tile {
    from: isize,
    to: isize,
    rows: Axis,
    columns: Axis,
}

/// The distances, in the source and in the target, to position `index` of the axes.
pub fn distances(axes: &[Axis], mut index: usize) -> (isize, isize) {
    axes.iter().rev().fold((0, 0), |(from, to), axis| {
        let at = (index % axis.len) as isize;
        index /= axis.len;
        (from + at * axis.from, to + at * axis.to)
    })
}

/// The fewest axes that describe both views, in the target's order.
pub fn simplified(from: &View, to: &View) -> SmallVec<[Axis; 6]> {
    let pairs = from.axes.iter().zip(&to.axes).filter(|(from, _)| from.0 > 1);
    let mut axes: SmallVec<[Axis; 6]> =
        pairs.map(|(&(len, from), &(_, to))| Axis { len, from, to }).collect();
    axes.sort_unstable_by_key(|axis| (axis.to != 0, Reverse(axis.to.unsigned_abs())));
    axes.dedup_by(|inner, outer| {
        let len = inner.len as isize;
        let is_one = (outer.from, outer.to) == (inner.from * len, inner.to * len);
        if is_one {
            *outer = Axis { len: outer.len * inner.len, ..*inner };
        }
        is_one
    });
    axes
}

/// Covers the views with tiles that lie within arrays of the two lengths, and calls `visit` on each. Tiles that
/// are visited at the same time share no element of the target.
fn walk(from: &View, source_len: usize, to: &View, target_len: usize, visit: &(dyn Fn(Tile) + Sync)) {
    assert!(from.axes.iter().map(|axis| axis.0).eq(to.axes.iter().map(|axis| axis.0)));
    if from.size() == 0 {
        return;
    }
    assert!(from.fits(source_len) && to.fits(target_len), "a view leaves its array");
    let mut axes = simplified(from, to);
    let revisits: SmallVec<[Axis; 6]> = axes.drain(..axes.partition_point(|axis| axis.to == 0)).collect();
    axes.iter().rev().fold(0, |reach, axis| {
        assert!(axis.to.unsigned_abs() > reach, "the target's axes overlap");
        reach + (axis.len - 1) * axis.to.unsigned_abs()
    });

    let mut columns = axes.pop().unwrap_or(UNIT);
    let adjacent = axes.iter().position(|axis| axis.from == 1).filter(|_| columns.from.abs() > 1);
    let mut rows = adjacent.map(|at| axes.remove(at)).or_else(|| axes.pop()).unwrap_or(UNIT);
    if columns.len < SHORT && rows.len > columns.len {
        std::mem::swap(&mut rows, &mut columns);
    }
    let area = if adjacent.is_some() || columns.to.abs() > 1 { SQUARE * SQUARE } else { TASK };
    let width = columns.len.min(if area < TASK { area / rows.len.min(SQUARE) } else { area });
    let height = rows.len.min((area / width).next_power_of_two());
    let (down, across) = (rows.len.div_ceil(height), columns.len.div_ceil(width));
    let count = |axes: &[Axis]| axes.iter().map(|axis| axis.len).product::<usize>();
    let (tiles, visits) = (count(&axes) * down * across, count(&revisits));
    let per_task = (TASK / (width * height * visits)).max(1);

    threads::for_each(tiles.div_ceil(per_task), |task, _| {
        for tile in task * per_task..tiles.min((task + 1) * per_task) {
            let (row, column) = (tile / across % down * height, tile % across * width);
            let (source, target) = distances(&axes, tile / across / down);
            let source =
                from.start as isize + source + row as isize * rows.from + column as isize * columns.from;
            let to = to.start as isize + target + row as isize * rows.to + column as isize * columns.to;
            let rows = Axis { len: height.min(rows.len - row), ..rows };
            let columns = Axis { len: width.min(columns.len - column), ..columns };
            for again in 0..visits {
                visit(Tile { from: source + distances(&revisits, again).0, to, rows, columns });
            }
        }
    });
}

/// Sets each element of the tile in the target to `combine(itself, the source's)`.
///
/// # Safety
/// The tile must be one that [`walk`] is visiting for these arrays.
#[inline(always)]
unsafe fn combine_tile<W: Pod>(source: &[W], target: &Disjoint<W>, tile: Tile, combine: impl Fn(W, W) -> W) {
    let Tile { rows, columns, .. } = tile;
    for row in 0..rows.len as isize {
        // SAFETY: both arrays hold the tile, and no other thread is using its elements of the target.
        unsafe {
            let from = source.as_ptr().offset(tile.from + row * rows.from);
            let to = target.pointer(0, 0).offset(tile.to + row * rows.to);
            let line = || std::slice::from_raw_parts_mut(to, columns.len).iter_mut();
            match (columns.from, columns.to) {
                (1, 1) => {
                    let from = std::slice::from_raw_parts(from, columns.len);
                    line().zip(from).for_each(|(to, &from)| *to = combine(*to, from));
                }
                (0, 1) => {
                    let from = *from;
                    line().for_each(|to| *to = combine(*to, from));
                }
                _ => {
                    for column in 0..columns.len as isize {
                        let to = to.offset(column * columns.to);
                        *to = combine(*to, *from.offset(column * columns.from));
                    }
                }
            }
        }
    }
}

fn copy_words<W: Pod + Send + Sync>(source: &[W], from: &View, target: &mut [W], to: &View) {
    let (len, target) = (target.len(), Disjoint::new(target));
    // SAFETY: the tile is `walk`'s.
    walk(from, source.len(), to, len, &|tile| unsafe { combine_tile(source, &target, tile, |_, new| new) });
}

/// As [`copy_words`], for the sizes that vector registers can transpose.
fn copy_lanes<T: Real>(source: &[T], from: &View, target: &mut [T], to: &View) {
    let (len, target) = (target.len(), Disjoint::new(target));
    walk(from, source.len(), to, len, &|tile @ Tile { rows, columns, .. }| {
        if (rows.from, columns.to) == (1, 1) && columns.from > 1 && rows.to > 1 && rows.len >= SHORT {
            let (source_stride, target_stride) = (columns.from as usize, rows.to as usize);
            let block = Block { rows: columns.len, columns: rows.len, source_stride, target_stride };
            // SAFETY: the block is the tile, whose elements of the target no other thread is using.
            unsafe { transpose_to_shared(&source[tile.from as usize..], &target, tile.to as usize, block) }
        } else {
            // SAFETY: the tile is `walk`'s.
            unsafe { combine_tile(source, &target, tile, |_, new| new) }
        }
    });
}

/// Copies elements of `size` bytes between two views with the same dimensions.
pub fn copy(size: usize, source: &[u8], from: &View, target: &mut [u8], to: &View) {
    match size {
        _ if from.size() == 0 => {}
        1 => copy_words(source, from, target, to),
        2 => copy_words::<u16>(cast_slice(source), from, cast_slice_mut(target), to),
        4 => copy_lanes::<f32>(cast_slice(source), from, cast_slice_mut(target), to),
        _ => copy_lanes::<f64>(cast_slice(source), from, cast_slice_mut(target), to),
    }
}

/// Adds one view to another with the same dimensions. An element that `to` repeats gets the sum of its terms.
pub fn add<T: Number>(source: &[T], from: &View, target: &mut [T], to: &View) {
    let (len, target) = (target.len(), Disjoint::new(target));
    walk(from, source.len(), to, len, &|tile| {
        vectorize(
            #[inline(always)]
            // SAFETY: the tile is `walk`'s.
            || unsafe { combine_tile(source, &target, tile, T::plus) },
        )
    });
}
