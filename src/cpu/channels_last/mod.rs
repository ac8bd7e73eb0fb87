//! Sliding windows over arrays whose channels come last: convolution and pooling.
//!
//! A pixel's channels are adjacent, so vectors go across them and the input is read where it lies, whatever the stride,
//! padding or size of the map. A task lists the address of each tap of its pixels, then runs register tiles of a few
//! pixels and a panel of channels. Each result is one sum in a fixed order, however the work is cut up.

mod depthwise;
mod filters;
mod tile;

use std::ops::Range;

use smallvec::SmallVec;

use self::depthwise::Depthwise;
pub(super) use self::filters::Filters;
use self::filters::Panel;
pub use self::filters::Weights;
pub(super) use self::tile::Kind;
use self::tile::Tiles;
use super::disjoint::Disjoint;
use super::epilogue::Epilogue;
use super::gemm::kernel::{TILE_ROWS, tile_columns};
use super::lanewise::per_task;
use super::tasks::{self, WorkerScratch, pieces, share};
use super::threads;
use super::vector::{Real, lanes};
use super::window::{Axis, Window};
use crate::error::Result;
use crate::memory::Scratch;

/// About how much input a task has. It is read again for each bunch of panels, from the second-level cache.
const TASK_BYTES: usize = 160 << 10;
/// The bounds on its tiles. Each task fetches, and perhaps packs, its weights anew, so a 14x14 map stays whole.
const TASK_TILES: (usize, usize) = (33, 128);
/// With fewer tiles than this, the weights can't arrive as fast as they are used.
const LEAST_TILES: usize = 9;
/// Panels go in bunches that stay in the first-level cache while the task's pixels pass.
const BUNCH_BYTES: usize = 16 << 10;
const MAX_BUNCHED: usize = 32;

/// Neither the input nor the output is empty. Only a dense window has groups, or changes the number of channels.
#[derive(Clone, Copy)]
pub(super) struct Pixels {
    pub kind: Kind,
    pub batch: usize,
    pub groups: usize,
    pub input_channels: usize,
    pub output_channels: usize,
    pub window: Window,
}

/// How the work is cut up.
struct Blocking {
    filters: Filters,
    work: usize,
    tiles: usize,
    row_blocks: usize,
    column_blocks: usize,
    bunch: usize,
    /// The addresses that a task lists for each tap. The last tile may read a few beyond its own.
    listed: usize,
}

impl Pixels {
    fn count(&self) -> usize {
        self.batch * self.window.outputs()
    }

    fn filters<T: Real>(&self) -> Filters {
        let Self { kind, groups, input_channels, output_channels, .. } = *self;
        let (taps, lanes) = (self.window.taps(), lanes::<T>());
        let (channels, width) = match kind {
            Kind::Dense => (input_channels / groups, tile_columns::<T>()),
            Kind::Depthwise => (1, 2 * lanes),
            Kind::Maximum | Kind::Sum => (0, 2 * lanes),
        };
        Filters { groups, each: output_channels / groups, channels, taps, width, lanes }
    }

    /// With few channels a tap is too little work for an address of its own. So the rows are padded in a copy, and
    /// the window that this gives has one tap for each of its rows.
    fn with_joined_taps(&self) -> Option<Window> {
        let Window([depth, height, width]) = self.window;
        let applies = self.kind == Kind::Dense && self.groups == 1 && self.input_channels < 16;
        (applies && width.dilation == 1 && width.kernel > width.pad.max(1))
            .then(|| Window([depth, height, Axis { input: width.padded(), kernel: 1, pad: 0, ..width }]))
    }

    fn padded_len(&self) -> usize {
        let joined = self.with_joined_taps().filter(|joined| joined.0[2].input > self.window.0[2].input);
        joined.map_or(0, |window| window.inputs().saturating_mul(self.batch * self.input_channels))
    }

    fn pad<T: Real>(&self, input: &[T], padded: &mut [T]) {
        let width = self.window.0[2];
        let [len, margin, whole] =
            [width.input, width.pad, width.padded()].map(|pixels| pixels.saturating_mul(self.input_channels));
        let together = per_task(whole);
        threads::for_each_chunk(padded, together * whole, |task, rows| {
            for (row, source) in rows.chunks_mut(whole).zip(input.chunks(len).skip(task * together)) {
                row[..margin].fill(T::ZERO);
                row[margin..][..len].copy_from_slice(source);
                row[margin + len..].fill(T::ZERO);
            }
        });
    }

    fn blocking<T: Real>(&self) -> Blocking {
        let (filters, pixels) = (self.filters::<T>(), self.count());
        let (tiles, panels) = (pixels.div_ceil(TILE_ROWS), filters.panels());
        let steps = filters.taps.saturating_mul(filters.channels.max(2)).saturating_add(8);
        let work = (pixels * self.output_channels.div_ceil(filters.lanes)).saturating_mul(steps) / 2;
        let threads = tasks::threads_for(work);
        let strides = self.window.0.iter().map(|axis| axis.stride.min(axis.kernel).min(axis.input));
        let pixel_bytes = strides.product::<usize>() * self.input_channels * size_of::<T>();
        let most = (TASK_BYTES / TILE_ROWS / pixel_bytes.max(filters.taps)).clamp(TASK_TILES.0, TASK_TILES.1);
        // Several tasks for each thread let the others make up for one that is slowed down.
        let wanted = if threads == 1 { 1 } else { threads * ((work / threads) >> 16).clamp(1, 4) };
        let mut row_blocks = tiles.div_ceil(most);
        if row_blocks >= 4 * threads || filters.len() < pixels.saturating_mul(self.input_channels) {
            row_blocks = row_blocks.max(wanted.min(tiles / LEAST_TILES)).next_multiple_of(threads).min(tiles);
        }
        let column_blocks = wanted.div_ceil(row_blocks).min(panels);
        let panel_bytes = filters.depth() * filters.width.min(filters.padded()) * size_of::<T>();
        let bunch = (BUNCH_BYTES / panel_bytes.max(1)).clamp(1, MAX_BUNCHED);
        let listed = (tiles.div_ceil(row_blocks) + 1) * TILE_ROWS;
        Blocking { filters, work, tiles, row_blocks, column_blocks, bunch, listed }
    }

    /// The lengths of a task's list of addresses, and of its room for packing weights.
    fn task_sizes<T: Real>(&self, blocking: &Blocking) -> [usize; 2] {
        let taps = self.with_joined_taps().unwrap_or(self.window).taps();
        let list = taps.saturating_mul(blocking.listed * size_of::<usize>() / size_of::<T>());
        [list.next_multiple_of(64), blocking.filters.room(blocking.bunch)]
    }

    pub fn scratch_bytes<T: Real>(&self) -> usize {
        let blocking = self.blocking::<T>();
        let worker_scratch =
            WorkerScratch::<T>::bytes(blocking.work, self.task_sizes::<T>(&blocking).iter().sum());
        worker_scratch.saturating_add(self.padded_len().saturating_mul(size_of::<T>()))
    }

    /// Whether many tasks would each pack the same weights.
    pub fn packs_repeatedly<T: Real>(&self) -> bool {
        self.blocking::<T>().row_blocks > 2
    }

    pub fn prepare<T: Real>(self) -> Result<Prepared<T>> {
        let (blocking, window) = (self.blocking::<T>(), self.with_joined_taps().unwrap_or(self.window));
        let [list_len, room] = self.task_sizes::<T>(&blocking);
        let worker_scratch = WorkerScratch::new(blocking.work, list_len.saturating_add(room))?;
        let padded = Scratch::new(self.padded_len())?;
        let mut padding = Scratch::new(self.input_channels.max(blocking.filters.depth() / window.taps()))?;
        padding.fill(if self.kind == Kind::Maximum { T::LOWEST } else { T::ZERO });
        Ok(Prepared { plan: self, blocking, window, list_len, worker_scratch, padded, padding })
    }

    /// Enters, as `[tap][pixel]`, the addresses of the taps that miss the padding. Each has `extent` elements.
    fn list_taps<T>(
        &self,
        window: &Window,
        input: &[T],
        extent: usize,
        pixels: Range<usize>,
        list: &mut [usize],
    ) {
        let step = window.0[2].stride.wrapping_mul(self.input_channels);
        for (tap, list) in list.chunks_mut(list.len() / window.taps()).enumerate() {
            for run in window.runs(tap, pixels.clone()) {
                let first = (run.image * window.inputs() + run.input) * self.input_channels;
                let mut next = input[first..][..(run.len - 1) * step + extent].as_ptr().expose_provenance();
                for address in &mut list[run.position - pixels.start..][..run.len] {
                    (*address, next) = (next, next.wrapping_add(step.wrapping_mul(size_of::<T>())));
                }
            }
        }
    }
}

/// A plan with its scratch, which can no longer fail.
pub(super) struct Prepared<T: Real> {
    plan: Pixels,
    blocking: Blocking,
    /// With its taps joined, if they are.
    window: Window,
    list_len: usize,
    worker_scratch: WorkerScratch<T>,
    padded: Scratch<T>,
    /// What a tap reads where it misses the input.
    padding: Scratch<T>,
}

impl<T: Real> Prepared<T> {
    /// Overwrites `output`. Pooling has no weights.
    pub fn run(&mut self, input: &[T], weights: Weights<T>, output: &mut [T], epilogue: &Epilogue<T>) {
        let Self {
            plan,
            ref blocking,
            window,
            list_len,
            ref mut worker_scratch,
            ref mut padded,
            ref padding,
        } = *self;
        let Blocking { filters, tiles, row_blocks, column_blocks, bunch, listed, .. } = *blocking;
        let (pixels, run) = (plan.count(), filters.depth() / window.taps());
        assert_eq!(output.len(), pixels * plan.output_channels);
        plan.pad(input, padded);
        let input = if padded.is_empty() { input } else { padded };
        let kept = filters.kept(weights);
        if let Some(packed) = kept.as_deref().filter(|_| Depthwise::<T>::applies(&plan)) {
            return Depthwise { plan, input, padding, packed, epilogue }.run(blocking.work, output);
        }
        let output = Disjoint::new(output);
        worker_scratch.run(row_blocks * column_blocks, &|task, scratch| {
            let own = share(tiles, row_blocks, task / column_blocks);
            let first = share(pixels, tiles, own.start).start;
            let (list, room) = scratch.split_at_mut(list_len);
            let list = &mut bytemuck::cast_slice_mut(list)[..window.taps() * listed];
            list.fill(padding.as_ptr().expose_provenance());
            let own_pixels = first..share(pixels, tiles, own.end - 1).end;
            plan.list_taps(&window, input, padding.len(), own_pixels.clone(), list);
            for panels in pieces(share(filters.panels(), column_blocks, task % column_blocks), bunch) {
                let panels: SmallVec<[Panel; MAX_BUNCHED]> = panels.map(|at| filters.panel(at)).collect();
                let (packed, upcoming) = filters.packed(&panels, weights, kept.as_deref(), room);
                let tiles = Tiles {
                    kind: plan.kind,
                    pixels: own_pixels.clone(),
                    count: own.len(),
                    list,
                    listed,
                    run,
                    panels: &panels,
                    packed,
                    upcoming,
                    output: &output,
                    channels: plan.output_channels,
                    epilogue,
                };
                // SAFETY: each address has as many elements as the padding, which covers every panel's input. These
                // channels of these pixels belong to this task.
                unsafe { tiles.compute() };
            }
        });
    }
}
