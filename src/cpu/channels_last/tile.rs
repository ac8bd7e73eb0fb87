//! The register-level loops: a few pixels by one panel of channels, from the first tap to the finished result.

#![allow(clippy::needless_range_loop)]

use std::ops::Range;
use std::ptr::with_exposed_provenance;

use super::filters::Panel;
use crate::cpu::disjoint::Disjoint;
use crate::cpu::epilogue::{Epilogue, Place};
use crate::cpu::gemm::kernel::{Lookahead, TILE_ROWS, add_products};
use crate::cpu::simd::prefetch;
use crate::cpu::vector::{Real, Vector, dispatch};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Each output channel sums over the input channels of its group.
    Dense,
    Depthwise,
    /// It passes over NaN.
    Maximum,
    Sum,
}

const DENSE: u8 = Kind::Dense as u8;
const DEPTHWISE: u8 = Kind::Depthwise as u8;
const MAXIMUM: u8 = Kind::Maximum as u8;
const SUM: u8 = Kind::Sum as u8;

/// Some panels' channels of some pixels.
pub struct Tiles<'a, 'output, T> {
    pub kind: Kind,
    pub pixels: Range<usize>,
    /// How many tiles the pixels are shared among.
    pub count: usize,
    /// For each tap, `listed` addresses: those of the pixels' inputs, and a tile of others.
    pub list: &'a [usize],
    pub listed: usize,
    /// The elements that a dense filter reads at each address.
    pub run: usize,
    pub panels: &'a [Panel],
    pub packed: &'a [T],
    /// What to bring into the cache meanwhile, as far as `packed` is long.
    pub upcoming: &'a [T],
    pub output: &'a Disjoint<'output, T>,
    pub channels: usize,
    pub epilogue: &'a Epilogue<'a, T>,
}

impl<T: Real> Tiles<'_, '_, T> {
    /// # Safety
    /// Each address must have the input channels of every panel, and nothing else may be using their outputs.
    pub unsafe fn compute(&self) {
        /// Each kind is a function of its own, with all the registers to itself.
        macro_rules! only {
            ($kind:ident) => {{
                #[inline(always)]
                unsafe fn kernel<T: Real, V: Vector<T>>(tiles: &Tiles<T>) {
                    // SAFETY: the caller's promise is passed on.
                    unsafe { all_tiles::<T, V, $kind>(tiles) }
                }
                // SAFETY: likewise.
                unsafe { dispatch!(kernel::<T>(self)) }
            }};
        }
        assert!(self.pixels.len() <= self.count * TILE_ROWS && self.pixels.len() + TILE_ROWS <= self.listed);
        match self.kind {
            Kind::Dense => only!(DENSE),
            Kind::Depthwise => only!(DEPTHWISE),
            Kind::Maximum => only!(MAXIMUM),
            Kind::Sum => only!(SUM),
        }
    }
}

/// One tile's pixels and panel.
#[derive(Clone, Copy)]
struct Tile<'a, T> {
    pixel: usize,
    rows: usize,
    panel: &'a Panel,
    weights: &'a [T],
}

#[inline(always)]
unsafe fn all_tiles<T: Real, V: Vector<T>, const KIND: u8>(tiles: &Tiles<T>) {
    let (size, larger) = (tiles.pixels.len() / tiles.count, tiles.pixels.len() % tiles.count);
    let mut ahead = Lookahead::new::<T, V>(tiles.upcoming, tiles.count);
    let (mut pixel, start) = (tiles.pixels.start, tiles.panels[0].place.start);
    for index in 0..tiles.count {
        let rows = size + usize::from(index < larger);
        for panel in tiles.panels {
            let weights = &tiles.packed[panel.place.start - start..panel.place.end - start];
            let (tile, ahead) = (Tile { pixel, rows, panel, weights }, &mut ahead);
            // SAFETY: the caller's promise is passed on.
            unsafe {
                match panel.filters.len().div_ceil(V::LANES) {
                    4 if KIND == DENSE && V::REGISTERS == 32 => of_width::<T, V, KIND, 4>(tiles, tile, ahead),
                    3 if KIND == DENSE && V::REGISTERS == 32 => of_width::<T, V, KIND, 3>(tiles, tile, ahead),
                    2 => of_width::<T, V, KIND, 2>(tiles, tile, ahead),
                    _ => of_width::<T, V, KIND, 1>(tiles, tile, ahead),
                }
            }
        }
        pixel += rows;
    }
}

/// The rows that a tile has too many are computed from other addresses of the list, and not stored.
#[inline(always)]
unsafe fn of_width<T: Real, V: Vector<T>, const KIND: u8, const VECTORS: usize>(
    tiles: &Tiles<T>,
    tile: Tile<T>,
    ahead: &mut Lookahead,
) {
    // SAFETY: the caller's promise is passed on.
    unsafe {
        match tile.rows {
            TILE_ROWS if KIND == DENSE => {
                let tile = Tile { rows: TILE_ROWS, ..tile };
                finish(tiles, tile, dense::<T, V, TILE_ROWS, VECTORS>(tiles, tile, ahead));
            }
            _ if KIND == DENSE => finish(tiles, tile, dense::<T, V, 5, VECTORS>(tiles, tile, ahead)),
            1 => finish(tiles, tile, lanewise::<T, V, KIND, 1, VECTORS>(tiles, tile)),
            _ => finish(tiles, tile, lanewise::<T, V, KIND, TILE_ROWS, VECTORS>(tiles, tile)),
        }
    }
}

/// Where `channel` is for each of the tile's rows, given the list from their place at some tap.
#[inline(always)]
fn inputs<T, const ROWS: usize>(list: &[usize], channel: usize) -> [*const T; ROWS] {
    let (list, mut inputs) = (&list[..ROWS], [std::ptr::null(); ROWS]);
    for row in 0..ROWS {
        inputs[row] = with_exposed_provenance::<T>(list[row]).wrapping_add(channel);
    }
    inputs
}

#[inline(always)]
unsafe fn dense<T: Real, V: Vector<T>, const ROWS: usize, const VECTORS: usize>(
    tiles: &Tiles<T>,
    tile: Tile<T>,
    ahead: &mut Lookahead,
) -> [[V; VECTORS]; ROWS] {
    let first = tile.pixel * tiles.channels + tile.panel.filters.start;
    let output = tiles.output.pointer(first, 0).cast_const();
    for row in 0..ROWS {
        for vector in (0..VECTORS).step_by(64 / size_of::<V>()) {
            let at = row * tiles.channels + vector * V::LANES;
            prefetch(output.wrapping_add(at));
            if let Some(residual) = tiles.epilogue.residual {
                prefetch(residual.as_ptr().wrapping_add(first + at));
            }
        }
    }
    let (mut sums, mut weights) = ([[V::zero(); VECTORS]; ROWS], tile.weights);
    let mut place = tile.pixel - tiles.pixels.start;
    while let Some((own, rest)) = weights.split_at_checked(tiles.run * VECTORS * V::LANES) {
        let left = inputs::<T, ROWS>(&tiles.list[place..], tile.panel.channel);
        // SAFETY: `own` has a row for each element of the run, and the caller vouches for the addresses.
        unsafe { add_products(&mut sums, &left, 1, own.as_ptr().cast(), tiles.run, Some(ahead)) };
        (weights, place) = (rest, place + tiles.listed);
    }
    sums
}

/// For the kinds in which each channel keeps to itself.
#[inline(always)]
unsafe fn lanewise<T: Real, V: Vector<T>, const KIND: u8, const ROWS: usize, const VECTORS: usize>(
    tiles: &Tiles<T>,
    tile: Tile<T>,
) -> [[V; VECTORS]; ROWS] {
    // There is too little arithmetic to hide a miss. The last tap is the first to meet a pixel.
    let following = tiles.list.len() - tiles.listed + tile.pixel - tiles.pixels.start + tile.rows;
    for input in inputs::<T, ROWS>(&tiles.list[following..], tile.panel.filters.start) {
        for vector in (0..VECTORS).step_by(64 / size_of::<V>()) {
            prefetch(input.wrapping_add(vector * V::LANES));
        }
    }
    let last = tile.panel.filters.len() - (VECTORS - 1) * V::LANES;
    // SAFETY: the caller's promise is passed on.
    unsafe {
        if last == V::LANES {
            over_taps::<T, V, KIND, ROWS, VECTORS>(tiles, tile, V::LANES)
        } else {
            over_taps::<T, V, KIND, ROWS, VECTORS>(tiles, tile, last)
        }
    }
}

/// The last vector has `last` channels.
#[inline(always)]
unsafe fn over_taps<T: Real, V: Vector<T>, const KIND: u8, const ROWS: usize, const VECTORS: usize>(
    tiles: &Tiles<T>,
    tile: Tile<T>,
    last: usize,
) -> [[V; VECTORS]; ROWS] {
    let mut results = [[V::splat(if KIND == MAXIMUM { T::LOWEST } else { T::ZERO }); VECTORS]; ROWS];
    let (mut place, mut weights) = (tile.pixel - tiles.pixels.start, tile.weights);
    while place < tiles.list.len() {
        let mut factors = [V::zero(); VECTORS];
        if KIND == DEPTHWISE {
            let own;
            (own, weights) = weights.split_at(VECTORS * V::LANES);
            factors.copy_from_slice(bytemuck::cast_slice(own));
        }
        let inputs = inputs::<T, ROWS>(&tiles.list[place..], tile.panel.filters.start);
        for row in 0..ROWS {
            for vector in 0..VECTORS {
                let len = if vector + 1 < VECTORS { V::LANES } else { last };
                // SAFETY: these are some of the panel's channels, which the caller vouches for.
                let value = V::load_some(unsafe {
                    std::slice::from_raw_parts(inputs[row].add(vector * V::LANES), len)
                });
                let result = &mut results[row][vector];
                *result = match KIND {
                    DEPTHWISE => value.mul_add(factors[vector], *result),
                    MAXIMUM => value.max(*result),
                    _ => result.add(value),
                };
            }
        }
        place += tiles.listed;
    }
    results
}

#[inline(always)]
unsafe fn finish<T: Real, V: Vector<T>, const ROWS: usize, const VECTORS: usize>(
    tiles: &Tiles<T>,
    tile: Tile<T>,
    results: [[V; VECTORS]; ROWS],
) {
    let (Range { start, end }, whole) = (&tile.panel.filters, VECTORS * V::LANES);
    let place = Place {
        pixel: tile.pixel,
        pixels: tile.rows,
        channel: *start,
        channels: whole,
        stride: tiles.channels,
    };
    // SAFETY: the caller's promise is passed on.
    unsafe {
        if end - start == whole {
            tiles.epilogue.store(&results, place, tiles.output);
        } else {
            // A copy of unknown length keeps this rare case a loop, and the other in registers.
            let copy = results;
            tiles.epilogue.store(
                std::hint::black_box(&copy[..]),
                Place { channels: end - start, ..place },
                tiles.output,
            );
        }
    }
}
