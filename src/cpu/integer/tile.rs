//! The register-level loops: a few pixels by one panel of filters, from the first input to the stored result.

#![allow(clippy::needless_range_loop)]

use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use super::band::Task;
use super::words::{LANEWISE, PAIRS, QUADS, SIGNED_QUADS, SPLIT_QUADS, Words};
use crate::cpu::gemm::kernel::TILE_ROWS;
use crate::cpu::simd::{prefetch, prefetch_far};
use crate::cpu::vector::MAX_LANES;
use crate::dtype::DType;

const MAX_WIDTH: usize = 4 * MAX_LANES;

/// What [`excess`](super::excess) has listed for the tiles that are yet to come. Either may be empty.
#[derive(Clone, Copy)]
pub struct Extra<'a> {
    pub terms: &'a [u32],
    pub steps: &'a [u32],
}

/// One panel, over a band of input.
pub struct Tiles<'a, 'output> {
    task: &'a Task<'a, 'output>,
    band: &'a [u8],
    runs: &'a [usize],
    extra: Extra<'a>,
    filters: Range<usize>,
    starts: &'a [f32],
    /// Those of the next panels follow.
    weights: &'a [u8],
    scale: [f32; MAX_WIDTH],
    shift: [f32; MAX_WIDTH],
}

/// Where a tile's results go, and what is done to them. It is a copy, so that it stays in registers across stores.
#[derive(Clone, Copy)]
struct Target<V> {
    output: *mut u8,
    stride: usize,
    /// Null if there is none.
    residual: *const u8,
    is_residual_signed: bool,
    factor: V,
    low: V,
    high: V,
}

impl<'a, 'output> Tiles<'a, 'output> {
    #[inline(always)]
    pub fn new(
        task: &'a Task<'a, 'output>,
        band: &'a [u8],
        runs: &'a [usize],
        extra: Extra<'a>,
        panel: usize,
    ) -> Self {
        let plan = task.plan;
        let (header, weights) = task.packed[panel * plan.panel_bytes()..].split_at(8 * plan.width);
        let (units, starts) = bytemuck::cast_slice::<u8, f32>(header).split_at(plan.width);
        let (filters, mut scale, mut shift) = (plan.filters_of(panel), [0.0; MAX_WIDTH], [0.0; MAX_WIDTH]);
        let factors = units.iter().zip(&task.epilogue.scale[filters.clone()]);
        scale.iter_mut().zip(factors).for_each(|(scale, (unit, factor))| *scale = unit * factor);
        shift[..filters.len()].copy_from_slice(&task.epilogue.shift[filters.clone()]);
        Self { task, band, runs, extra, filters, starts, weights, scale, shift }
    }

    /// Computes `count` pixels from `first` on, whose inputs start at these offsets. A tile's worth more follow.
    ///
    /// # Safety
    /// The band must have every run of every offset, and nothing else may be using the outputs.
    #[inline(always)]
    pub unsafe fn compute<V: Words, const METHOD: u8>(&self, offsets: &[usize], first: usize, count: usize) {
        // SAFETY: the caller's promise is passed on.
        unsafe {
            match self.filters.len().div_ceil(V::LANES) {
                4 if V::REGISTERS == 32 => self.of_width::<V, METHOD, 4>(offsets, first, count),
                3 if V::REGISTERS == 32 => self.of_width::<V, METHOD, 3>(offsets, first, count),
                2 => self.of_width::<V, METHOD, 2>(offsets, first, count),
                _ => self.of_width::<V, METHOD, 1>(offsets, first, count),
            }
        }
    }

    #[inline(always)]
    unsafe fn of_width<V: Words, const METHOD: u8, const VECTORS: usize>(
        &self,
        offsets: &[usize],
        first: usize,
        count: usize,
    ) {
        let (plan, epilogue) = (self.task.plan, self.task.epilogue);
        let (start, extent) =
            (first * plan.filters + self.filters.start, (count - 1) * plan.filters + self.filters.len());
        let (steps, bytes) = (plan.steps, VECTORS * V::LANES * plan.method.weight_bytes());
        assert!(self.weights.len() >= self.runs.len() * steps * bytes && offsets.len() >= count + TILE_ROWS);
        // Each tile brings its share of the next panel from memory.
        let mut ahead = (
            self.weights.as_ptr().wrapping_add(self.runs.len() * steps * bytes),
            (2 * bytes * TILE_ROWS).div_ceil(count).min(64),
        );
        let is_usual = !epilogue.is_float
            && self.filters.len() == VECTORS * V::LANES
            && epilogue.residual.is_none_or(|(residual, _)| residual.dtype != DType::Float32);
        let (mut done, mut extra) = (0, self.extra);
        if is_usual {
            let mut target = Target {
                output: self.task.output.pointer(start, extent),
                stride: plan.filters,
                residual: epilogue
                    .residual
                    .map_or(std::ptr::null(), |(residual, _)| residual.bytes[start..][..extent].as_ptr()),
                is_residual_signed: epilogue
                    .residual
                    .is_some_and(|(residual, _)| residual.dtype == DType::Int8),
                factor: V::splat(epilogue.residual.map_or(0.0, |(_, factor)| factor)),
                low: V::splat(epilogue.clamp.0),
                high: V::splat(epilogue.clamp.1),
            };
            while done + TILE_ROWS <= count {
                // SAFETY: the operands and the output have been checked, or the caller vouches for them.
                unsafe {
                    for row in 0..TILE_ROWS {
                        prefetch(target.output.wrapping_add(row * target.stride));
                    }
                    let sums = self.sum::<V, METHOD, TILE_ROWS, VECTORS>(
                        offsets.as_ptr().add(done),
                        steps,
                        &mut ahead,
                        &mut extra,
                    );
                    self.store(sums, &mut target);
                }
                done += TILE_ROWS;
            }
        }
        while done < count {
            let (rows, mut sums, offsets) =
                (TILE_ROWS.min(count - done), [[V::zero(); VECTORS]; TILE_ROWS], offsets[done..].as_ptr());
            // SAFETY: as above.
            unsafe {
                match rows {
                    1 => sums[..1].copy_from_slice(
                        &self.sum::<V, METHOD, 1, VECTORS>(offsets, steps, &mut ahead, &mut extra),
                    ),
                    2 | 3 => sums[..3].copy_from_slice(
                        &self.sum::<V, METHOD, 3, VECTORS>(offsets, steps, &mut ahead, &mut extra),
                    ),
                    _ => {
                        sums =
                            self.sum::<V, METHOD, TILE_ROWS, VECTORS>(offsets, steps, &mut ahead, &mut extra)
                    }
                }
                for (row, sums) in std::hint::black_box(&sums[..rows]).iter().enumerate() {
                    self.store_any(sums, start + (done + row) * plan.filters);
                }
            }
            done += rows;
        }
    }

    /// As float32.
    #[inline(always)]
    unsafe fn sum<V: Words, const METHOD: u8, const ROWS: usize, const VECTORS: usize>(
        &self,
        offsets: *const usize,
        steps: usize,
        (upcoming, share): &mut (*const u8, usize),
        extra: &mut Extra,
    ) -> [[V; VECTORS]; ROWS] {
        let bytes = VECTORS * V::LANES * if METHOD == PAIRS { 2 } else { 4 };
        let (mut sums, mut starts, mut weights) =
            ([[V::zero(); VECTORS]; ROWS], [self.band.as_ptr(); ROWS], self.weights.as_ptr());
        // SAFETY: the caller vouches for the offsets, the panel and the band.
        unsafe {
            for row in 0..ROWS {
                starts[row] = starts[row].add(*offsets.add(row));
                if METHOD == QUADS && self.task.is_signed() {
                    sums[row].copy_from_slice(bytemuck::cast_slice(&self.starts[..VECTORS * V::LANES]));
                }
            }
            if METHOD == SIGNED_QUADS {
                let terms;
                (terms, extra.terms) = extra.terms.split_at(TILE_ROWS);
                for row in 0..ROWS {
                    sums[row] = [V::splat(f32::from_bits(terms[row])); VECTORS];
                }
            }
            for &run in self.runs {
                let mut at = run;
                if METHOD == LANEWISE || steps % 2 == 1 {
                    add_step::<V, METHOD, ROWS, VECTORS>(&mut sums, &starts, at, weights);
                    (at, weights) = (at + 4, weights.add(bytes));
                }
                while METHOD != LANEWISE && at < run + 4 * steps {
                    prefetch_far(*upcoming);
                    *upcoming = upcoming.wrapping_add(*share);
                    // Unless the offset is hidden, each row gets a pointer of its own, which every run must set up.
                    at = opaque(at);
                    add_step::<V, METHOD, ROWS, VECTORS>(&mut sums, &starts, at, weights);
                    add_step::<V, METHOD, ROWS, VECTORS>(&mut sums, &starts, at + 4, weights.add(bytes));
                    (at, weights) = (at + 8, weights.add(2 * bytes));
                }
            }
        }
        if let (SPLIT_QUADS | SIGNED_QUADS, [count, rest @ ..]) = (METHOD, extra.steps) {
            let own;
            (own, extra.steps) = rest.split_at(2 * *count as usize);
            for &[at, step] in own.as_chunks().0 {
                // SAFETY: this is one of the steps above, in the band's other half.
                unsafe {
                    add_step::<V, METHOD, ROWS, VECTORS>(
                        &mut sums,
                        &starts,
                        at as usize,
                        self.weights.as_ptr().add(step as usize * bytes),
                    )
                };
            }
        }
        for row in 0..if METHOD == LANEWISE { 0 } else { ROWS } {
            for vector in 0..VECTORS {
                sums[row][vector] = sums[row][vector].to_float();
            }
        }
        sums
    }

    /// Stores a whole tile as bytes, and moves `target` on to the next.
    #[inline(always)]
    unsafe fn store<V: Words, const VECTORS: usize>(
        &self,
        sums: [[V; VECTORS]; TILE_ROWS],
        target: &mut Target<V>,
    ) {
        let len = VECTORS * V::LANES;
        for row in 0..TILE_ROWS {
            let mut values = sums[row];
            for vector in 0..VECTORS {
                let at = vector * V::LANES;
                values[vector] =
                    values[vector].mul_add(V::load(&self.scale[at..]), V::load(&self.shift[at..]));
            }
            // SAFETY: the caller vouches for this row of both arrays.
            unsafe {
                if !target.residual.is_null() {
                    for vector in 0..VECTORS {
                        let term = V::load_bytes(
                            &from_raw_parts(target.residual, len)[vector * V::LANES..],
                            target.is_residual_signed,
                        );
                        values[vector] = term.mul_add(target.factor, values[vector]);
                    }
                    target.residual = target.residual.wrapping_add(target.stride);
                }
                for vector in 0..VECTORS {
                    values[vector] = target.high.min(target.low.max(values[vector]));
                }
                let bytes = from_raw_parts_mut(target.output, len);
                for pair in 0..VECTORS / 2 {
                    values[2 * pair]
                        .store_bytes_with(values[2 * pair + 1], &mut bytes[2 * pair * V::LANES..]);
                }
                if VECTORS % 2 == 1 {
                    values[VECTORS - 1].store_bytes(&mut bytes[len - V::LANES..]);
                }
            }
            target.output = target.output.wrapping_add(target.stride);
        }
    }

    /// Stores one pixel's results, from element `start` of an output of any type.
    #[inline(always)]
    unsafe fn store_any<V: Words, const VECTORS: usize>(&self, sums: &[V; VECTORS], start: usize) {
        let epilogue = self.task.epilogue;
        for vector in 0..VECTORS {
            let at = vector * V::LANES;
            let (start, len) = (start + at, V::LANES.min(self.filters.len() - at));
            let mut value = sums[vector].mul_add(V::load(&self.scale[at..]), V::load(&self.shift[at..]));
            if let Some((residual, factor)) = epilogue.residual {
                let term = match residual.dtype {
                    DType::Float32 => V::load_some(&bytemuck::cast_slice(residual.bytes)[start..][..len]),
                    dtype => V::load_some_bytes(&residual.bytes[start..], dtype == DType::Int8),
                };
                value = term.mul_add(V::splat(factor), value);
            }
            let (value, size) = (
                V::splat(epilogue.clamp.1).min(V::splat(epilogue.clamp.0).max(value)),
                if epilogue.is_float { 4 } else { 1 },
            );
            // SAFETY: the caller vouches for these outputs.
            let target = unsafe { self.task.output.part(start * size, len * size) };
            if epilogue.is_float {
                value.store_first(bytemuck::cast_slice_mut(target));
            } else if len == V::LANES {
                value.store_bytes(target);
            } else {
                let mut bytes = [0; MAX_LANES];
                value.store_bytes(&mut bytes);
                target.copy_from_slice(&bytes[..len]);
            }
        }
    }
}

/// The same number, of which the optimiser knows nothing.
#[inline(always)]
fn opaque(mut number: usize) -> usize {
    // SAFETY: there is no instruction.
    unsafe { std::arch::asm!("/* {} */", inout(reg) number, options(pure, nomem, nostack, preserves_flags)) };
    number
}

#[inline(always)]
unsafe fn add_step<V: Words, const METHOD: u8, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[V; VECTORS]; ROWS],
    starts: &[*const u8; ROWS],
    offset: usize,
    weights: *const u8,
) {
    // SAFETY: the caller promises this step of the panel and of each row.
    unsafe {
        let mut factors = [V::zero(); VECTORS];
        for vector in 0..VECTORS {
            factors[vector] = match METHOD {
                PAIRS => V::load_pairs(from_raw_parts(weights.add(vector * 2 * V::LANES), 2 * V::LANES)),
                _ => weights.cast::<V>().add(vector).read_unaligned(),
            };
        }
        for row in 0..ROWS {
            let input = starts[row].add(offset);
            let word = V::splat(input.cast::<f32>().read_unaligned());
            for vector in 0..VECTORS {
                let sum = sums[row][vector];
                sums[row][vector] = match METHOD {
                    PAIRS => sum.add_pairs(word, factors[vector]),
                    SPLIT_QUADS => sum.add_small_quads(word, factors[vector]),
                    SIGNED_QUADS => sum.add_small_quads(factors[vector], word),
                    QUADS => sum.add_quads(word, factors[vector]),
                    _ => input.cast::<V>().add(vector).read_unaligned().mul_add(factors[vector], sum),
                };
            }
        }
    }
}
