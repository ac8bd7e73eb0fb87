//! The register-level loops of matrix multiplication.

use crate::cpu::simd::{prefetch, prefetch_far};
use crate::cpu::vector::{Real, Vector, dispatch};

/// The rows of a register tile. With two or four vectors in each, they fill three quarters of the registers.
pub const TILE_ROWS: usize = 6;

/// A narrow tile has so little arithmetic in a step that the loop's own instructions, and waiting for the panel to
/// come from the second-level cache, both show. So it takes this many steps at a time, and fetches that many ahead.
const UNROLL: usize = 4;
const AHEAD: usize = 8;

/// The columns of the widest register tile.
pub fn tile_columns<T: Real>() -> usize {
    fn count<T: Real, V: Vector<T>>() -> usize {
        V::LANES * V::REGISTERS / 8
    }
    dispatch!(count::<T>())
}

/// One product of some rows with packed panels, which lie one after another. Each has [`tile_columns`] in each of its
/// rows, but the last has what is left of `columns`, rounded up to whole vectors.
#[derive(Clone, Copy)]
pub struct Strip<'a, T> {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    pub left: &'a [T],
    /// The distances between the rows of `left`, and between the elements of a row.
    pub left_stride: usize,
    pub left_step: usize,
    pub panel: &'a [T],
    /// What to bring into the cache meanwhile, as far as the panels are long. It may be empty.
    pub upcoming: &'a [T],
    pub output: *mut T,
    pub output_stride: usize,
    pub accumulate: bool,
}

impl<T: Real> Strip<'_, T> {
    /// # Safety
    /// `output` must point to `rows` rows of `columns` elements that nothing else is using.
    #[inline(never)]
    pub unsafe fn multiply(&self) {
        /// A step that is a constant leaves the loops with a third of the instructions.
        #[inline(always)]
        unsafe fn along_rows<T: Real, V: Vector<T>>(strip: &Strip<T>) {
            // SAFETY: the caller's promise is passed on.
            unsafe { multiply_strip::<T, V>(&Strip { left_step: 1, ..*strip }) }
        }
        // SAFETY: likewise.
        unsafe {
            match self.left_step {
                1 => dispatch!(along_rows::<T>(self)),
                _ => dispatch!(multiply_strip::<T>(self)),
            }
        }
    }
}

#[inline(always)]
unsafe fn multiply_strip<T: Real, V: Vector<T>>(strip: &Strip<T>) {
    let (width, Strip { rows, columns, depth, .. }) = (V::LANES * V::REGISTERS / 8, *strip);
    assert!(rows > 0 && depth > 0 && strip.panel.len() >= depth * columns.next_multiple_of(V::LANES));
    assert!(strip.left.len() > (rows - 1) * strip.left_stride + (depth - 1) * strip.left_step);
    let from = |first: usize| Strip {
        columns: width.min(columns - first),
        panel: &strip.panel[first * depth..],
        output: strip.output.wrapping_add(first),
        ..*strip
    };
    let (mut first, ahead) = (0, &mut Lookahead::new::<T, V>(strip.upcoming, rows.div_ceil(TILE_ROWS)));
    // SAFETY: the operands were just checked, and the caller vouches for the output.
    unsafe {
        // With these constants, the commonest tile has next to no set-up and no branches when it stores.
        while rows == TILE_ROWS
            && strip.upcoming.is_empty()
            && strip.left_step == 1
            && first + width <= columns
        {
            let whole = Strip { rows: TILE_ROWS, columns: width, left_step: 1, ..from(first) };
            match V::REGISTERS {
                32 => tile::<T, V, TILE_ROWS, 4>(&whole, 0, None),
                _ => tile::<T, V, TILE_ROWS, 2>(&whole, 0, None),
            };
            first += width;
        }
        while first < columns {
            let part = &from(first);
            match part.columns.div_ceil(V::LANES) {
                4 if V::REGISTERS == 32 => tiles::<T, V, 4>(part, ahead),
                3 if V::REGISTERS == 32 => tiles::<T, V, 3>(part, ahead),
                2 => tiles::<T, V, 2>(part, ahead),
                _ => tiles::<T, V, 1>(part, ahead),
            }
            first += width;
        }
    }
}

#[inline(always)]
unsafe fn tiles<T: Real, V: Vector<T>, const VECTORS: usize>(strip: &Strip<T>, ahead: &mut Lookahead) {
    let mut row = 0;
    while row < strip.rows {
        // SAFETY: the conditions are those of `multiply_strip`, and `row` is within the strip.
        row += unsafe {
            match strip.rows - row {
                1 | 2 => tile::<T, V, 2, VECTORS>(strip, row, Some(ahead)),
                3 | 4 | 7 | 8 => tile::<T, V, 4, VECTORS>(strip, row, Some(ahead)),
                5 | 9 | 10 | 13..=15 | 19 | 20 | 25 => tile::<T, V, 5, VECTORS>(strip, row, Some(ahead)),
                _ => tile::<T, V, TILE_ROWS, VECTORS>(strip, row, Some(ahead)),
            }
        };
    }
}

/// Computes `ROWS` rows from `first` and returns that count. Rows past the strip's end repeat its last, unstored.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn tile<T: Real, V: Vector<T>, const ROWS: usize, const VECTORS: usize>(
    strip: &Strip<T>,
    first: usize,
    ahead: Option<&mut Lookahead>,
) -> usize {
    let Strip { rows, columns, depth, left_stride, left_step, output_stride, accumulate, .. } = *strip;
    let output = strip.output.wrapping_add(first * output_stride);
    let mut left = [strip.left.as_ptr(); ROWS];
    for row in 0..ROWS {
        left[row] = left[row].wrapping_add((first + row).min(rows - 1) * left_stride);
        for vector in 0..VECTORS {
            prefetch(output.wrapping_add(row * output_stride + vector * V::LANES));
        }
    }
    let mut sums = [[V::zero(); VECTORS]; ROWS];
    // SAFETY: the panel has `depth` rows, and each left row that many elements.
    unsafe { add_products(&mut sums, &left, left_step, strip.panel.as_ptr().cast(), depth, ahead) };
    let last = columns - (VECTORS - 1) * V::LANES;
    for row in 0..ROWS {
        if first + row < rows {
            let target = output.wrapping_add(row * output_stride).cast::<V>();
            for vector in 0..VECTORS {
                let (target, sum) = (target.wrapping_add(vector), sums[row][vector]);
                if vector + 1 < VECTORS || last == V::LANES {
                    // SAFETY: this whole vector lies in a row of the output.
                    unsafe { *target = if accumulate { sum.add(*target) } else { sum } };
                } else {
                    // SAFETY: these are the last elements of a row of the output.
                    let target = unsafe { std::slice::from_raw_parts_mut(target.cast::<T>(), last) };
                    (if accumulate { sum.add(V::load_first(target)) } else { sum }).store_first(target);
                }
            }
        }
    }
    ROWS
}

/// Brings the next panels from memory, a little in each turn of the loops over the present ones.
pub struct Lookahead {
    next: *const u8,
    step: usize,
}

impl Lookahead {
    /// For panels that will each be gone through `passes` times. It gets as far into `upcoming` as they are long.
    #[inline(always)]
    pub fn new<T: Real, V: Vector<T>>(upcoming: &[T], passes: usize) -> Self {
        let step =
            if upcoming.is_empty() { 0 } else { (2 * UNROLL * size_of::<V>()).div_ceil(passes).min(64) };
        Self { next: upcoming.as_ptr().cast(), step }
    }
}

/// Adds the products of `depth` elements of each left row with as many rows of the panel.
///
/// # Safety
/// They must have that many.
#[inline(always)]
pub unsafe fn add_products<T: Real, V: Vector<T>, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[V; VECTORS]; ROWS],
    left: &[*const T; ROWS],
    left_step: usize,
    panel: *const [V; VECTORS],
    depth: usize,
    mut ahead: Option<&mut Lookahead>,
) {
    // On AArch64 the callers' sums stay in memory, and would be stored at every step.
    #[cfg(target_arch = "aarch64")]
    let (sums, results) = (&mut { *sums }, sums);
    let unrolled = if ahead.is_some() || (ROWS > 2 && VECTORS == 2) { depth / UNROLL * UNROLL } else { 0 };
    for start in (0..unrolled).step_by(UNROLL) {
        for step in 0..UNROLL {
            if VECTORS == 2 {
                prefetch(panel.wrapping_add(start + step + AHEAD));
            }
            if let Some(ahead) = ahead.as_deref_mut().filter(|_| 2 * step < VECTORS) {
                prefetch_far(ahead.next);
                ahead.next = ahead.next.wrapping_add(ahead.step);
            }
            // SAFETY: the caller's promise covers this step.
            unsafe { add_step(sums, left, left_step, panel, start + step) };
        }
    }
    for step in unrolled..depth {
        // SAFETY: as above.
        unsafe { add_step(sums, left, left_step, panel, step) };
    }
    #[cfg(target_arch = "aarch64")]
    {
        *results = *sums;
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn add_step<T: Real, V: Vector<T>, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[V; VECTORS]; ROWS],
    left: &[*const T; ROWS],
    left_step: usize,
    panel: *const [V; VECTORS],
    step: usize,
) {
    // SAFETY: the caller promises that the panel has this row.
    let right = unsafe { *panel.add(step) };
    for row in 0..ROWS {
        // SAFETY: likewise for this element of each left row.
        let value = V::splat(unsafe { *left[row].add(step.wrapping_mul(left_step)) });
        for vector in 0..VECTORS {
            sums[row][vector] = value.mul_add(right[vector], sums[row][vector]);
        }
    }
}

/// The inner products of `vector` with up to [`TILE_ROWS`] rows that are `stride` apart in `matrix`.
#[inline(never)]
pub fn inner_products<T: Real>(matrix: &[T], stride: usize, rows: usize, vector: &[T]) -> [T; TILE_ROWS] {
    dispatch!(inner_product_tile::<T>(matrix, stride, rows, vector))
}

#[inline(always)]
#[allow(clippy::needless_range_loop)]
fn inner_product_tile<T: Real, V: Vector<T>>(
    matrix: &[T],
    stride: usize,
    rows: usize,
    vector: &[T],
) -> [T; TILE_ROWS] {
    let whole = vector.len() - vector.len() % V::LANES;
    let vectors: &[V] = bytemuck::cast_slice(&vector[..whole]);
    let mut lines = [vectors; TILE_ROWS];
    let mut sums = [V::zero(); TILE_ROWS];
    let rest = V::load_first(&vector[whole..]);
    for row in 0..TILE_ROWS {
        let line = &matrix[row.min(rows - 1) * stride..][..vector.len()];
        lines[row] = &bytemuck::cast_slice(&line[..whole])[..vectors.len()];
        sums[row] = V::load_first(&line[whole..]).mul(rest);
    }
    for step in 0..vectors.len() {
        for row in 0..TILE_ROWS {
            sums[row] = lines[row][step].mul_add(vectors[step], sums[row]);
        }
    }
    let mut totals = [T::ZERO; TILE_ROWS];
    for row in 0..TILE_ROWS {
        totals[row] = sums[row].sum();
    }
    totals
}
