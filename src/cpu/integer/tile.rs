//! The register-level loops: a few pixels by one panel of filters, from the first input to the stored result.

#![allow(clippy::needless_range_loop)]

use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use smallvec::SmallVec;

use super::band::Task;
use super::words::{LANEWISE, PAIRS, QUADS, Words};
use crate::cpu::gemm::kernel::TILE_ROWS;
use crate::cpu::simd::prefetch_far;
use crate::cpu::vector::MAX_LANES;
use crate::dtype::DType;

const MAX_VECTORS: usize = 4;
const MAX_WIDTH: usize = MAX_VECTORS * MAX_LANES;

type Sums<V> = [[V; MAX_VECTORS]; TILE_ROWS];

struct Panel<'a> {
    filters: Range<usize>,
    starts: &'a [f32],
    weights: &'a [u8],
    scale: [f32; MAX_WIDTH],
    shift: [f32; MAX_WIDTH],
}

/// A bunch of panels, over a band of input.
pub struct Tiles<'a, 'output> {
    task: &'a Task<'a, 'output>,
    band: &'a [u8],
    runs: &'a [usize],
    panels: SmallVec<[Panel<'a>; MAX_BUNCHED]>,
    /// The next bunch, of which each tile brings a share from memory.
    upcoming: *const u8,
    share: usize,
}

pub const MAX_BUNCHED: usize = 8;

impl<'a, 'output> Tiles<'a, 'output> {
    /// For a band of `count` tiles.
    #[inline(never)]
    pub fn new(
        task: &'a Task<'a, 'output>,
        band: &'a [u8],
        runs: &'a [usize],
        panels: Range<usize>,
        count: usize,
    ) -> Self {
        let (plan, bytes) = (task.plan, task.plan.panel_bytes());
        let panel = |index: usize| {
            let (header, weights) = task.packed[index * bytes..][..bytes].split_at(8 * plan.width);
            let (units, starts) = bytemuck::cast_slice::<u8, f32>(header).split_at(plan.width);
            let (filters, mut scale, mut shift) =
                (plan.filters_of(index), [0.0; MAX_WIDTH], [0.0; MAX_WIDTH]);
            let factors = units.iter().zip(&task.epilogue.scale[filters.clone()]);
            scale.iter_mut().zip(factors).for_each(|(scale, (unit, factor))| *scale = unit * factor);
            shift[..filters.len()].copy_from_slice(&task.epilogue.shift[filters.clone()]);
            Panel { filters, starts, weights, scale, shift }
        };
        let upcoming = task.packed[panels.end * bytes..].as_ptr();
        let share = if panels.end < task.panels.end {
            (plan.width * plan.method.weight_bytes() * 2).div_ceil(count).min(64)
        } else {
            0
        };
        Self { task, band, runs, panels: panels.map(panel).collect(), upcoming, share }
    }

    /// Computes the `rows` pixels from `pixel` on, whose inputs start at these offsets.
    ///
    /// # Safety
    /// The band must have every run of every offset, and nothing else may be using the outputs.
    #[inline(always)]
    pub unsafe fn compute<V: Words, const METHOD: u8>(
        &mut self,
        offsets: &[usize],
        pixel: usize,
        rows: usize,
    ) {
        let mut upcoming = self.upcoming;
        for panel in &self.panels {
            let mut sums = [[V::zero(); MAX_VECTORS]; TILE_ROWS];
            macro_rules! of_width {
                ($vectors:literal) => {
                    match rows {
                        1 => self.sum::<V, METHOD, 1, $vectors>(offsets, panel, &mut upcoming, &mut sums),
                        2 | 3 => self.sum::<V, METHOD, 3, $vectors>(offsets, panel, &mut upcoming, &mut sums),
                        _ => self.sum::<V, METHOD, TILE_ROWS, $vectors>(
                            offsets,
                            panel,
                            &mut upcoming,
                            &mut sums,
                        ),
                    }
                };
            }
            // SAFETY: the caller's promise is passed on.
            unsafe {
                match panel.filters.len().div_ceil(V::LANES) {
                    4 if V::REGISTERS == 32 => of_width!(4),
                    3 if V::REGISTERS == 32 => of_width!(3),
                    2 => of_width!(2),
                    _ => of_width!(1),
                }
                match rows {
                    TILE_ROWS => self.finish(&sums, panel, pixel, TILE_ROWS),
                    _ => self.finish(&sums, panel, pixel, rows),
                }
            }
        }
        self.upcoming = upcoming;
    }

    #[inline(always)]
    unsafe fn sum<V: Words, const METHOD: u8, const ROWS: usize, const VECTORS: usize>(
        &self,
        offsets: &[usize],
        panel: &Panel,
        upcoming: &mut *const u8,
        results: &mut Sums<V>,
    ) {
        let (steps, step_bytes) = (
            if METHOD == LANEWISE { 1 } else { self.task.plan.steps },
            VECTORS * V::LANES * if METHOD == PAIRS { 2 } else { 4 },
        );
        let (mut sums, mut starts) = ([[V::zero(); VECTORS]; ROWS], [self.band.as_ptr(); ROWS]);
        for row in 0..ROWS {
            starts[row] = starts[row].wrapping_add(offsets[row]);
            if METHOD == QUADS && self.task.is_signed() {
                sums[row].copy_from_slice(bytemuck::cast_slice(&panel.starts[..VECTORS * V::LANES]));
            }
        }
        let mut weights = panel.weights[..self.runs.len() * steps * step_bytes].as_ptr();
        for &run in self.runs {
            // SAFETY: the panel was found to have every step, and the caller vouches for the band.
            unsafe {
                for pair in 0..steps / 2 {
                    prefetch_far(*upcoming);
                    *upcoming = upcoming.wrapping_add(self.share);
                    add_step::<V, METHOD, ROWS, VECTORS>(&mut sums, &starts, run + 8 * pair, weights);
                    add_step::<V, METHOD, ROWS, VECTORS>(
                        &mut sums,
                        &starts,
                        run + 8 * pair + 4,
                        weights.add(step_bytes),
                    );
                    weights = weights.add(2 * step_bytes);
                }
                if steps % 2 == 1 {
                    add_step::<V, METHOD, ROWS, VECTORS>(&mut sums, &starts, run + 4 * (steps - 1), weights);
                    weights = weights.add(step_bytes);
                }
            }
        }
        for row in 0..ROWS {
            for vector in 0..VECTORS {
                results[row][vector] =
                    if METHOD == LANEWISE { sums[row][vector] } else { sums[row][vector].to_float() };
            }
        }
    }

    #[inline(always)]
    unsafe fn finish<V: Words>(&self, sums: &Sums<V>, panel: &Panel, pixel: usize, rows: usize) {
        let (epilogue, stride) = (self.task.epilogue, self.task.plan.filters);
        let (first, extent) =
            (pixel * stride + panel.filters.start, (rows - 1) * stride + panel.filters.len());
        let size = if epilogue.is_float { 4 } else { 1 };
        let (target, low, high) = (
            self.task.output.pointer(first * size, extent * size),
            V::splat(epilogue.clamp.0),
            V::splat(epilogue.clamp.1),
        );
        for vector in 0..panel.filters.len().div_ceil(V::LANES).min(MAX_VECTORS) {
            let (start, mut values) = (vector * V::LANES, [V::zero(); TILE_ROWS]);
            let len = V::LANES.min(panel.filters.len() - start);
            let (scale, shift) = (V::load(&panel.scale[start..]), V::load(&panel.shift[start..]));
            for row in 0..rows {
                values[row] = sums[row][vector].mul_add(scale, shift);
            }
            if let Some((residual, factor)) = epilogue.residual {
                for row in 0..rows {
                    let at = first + row * stride + start;
                    let term = match residual.dtype {
                        DType::Float32 => V::load_some(&bytemuck::cast_slice(residual.bytes)[at..][..len]),
                        dtype => load_some_bytes(&residual.bytes[at..], dtype == DType::Int8),
                    };
                    values[row] = term.mul_add(V::splat(factor), values[row]);
                }
            }
            for row in 0..rows {
                let value = high.min(low.max(values[row]));
                // SAFETY: the output was found to hold the tile, which the caller vouches for.
                let target =
                    unsafe { from_raw_parts_mut(target.add((row * stride + start) * size), len * size) };
                if len == V::LANES && !epilogue.is_float {
                    value.store_bytes(target);
                } else if epilogue.is_float {
                    value.store_first(bytemuck::cast_slice_mut(target));
                } else {
                    let mut bytes = [0; MAX_LANES];
                    value.store_bytes(&mut bytes);
                    target.copy_from_slice(&bytes[..len]);
                }
            }
        }
    }
}

#[inline(always)]
fn load_some_bytes<V: Words>(bytes: &[u8], is_signed: bool) -> V {
    if bytes.len() >= V::LANES {
        return V::load_bytes(bytes, is_signed);
    }
    let mut last = [0; MAX_LANES];
    last[..bytes.len()].copy_from_slice(bytes);
    V::load_bytes(&last, is_signed)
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
                    QUADS => sum.add_quads(word, factors[vector]),
                    _ => input.cast::<V>().add(vector).read_unaligned().mul_add(factors[vector], sum),
                };
            }
        }
    }
}
