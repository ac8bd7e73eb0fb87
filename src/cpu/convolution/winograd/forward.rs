//! The forward pass, in rounds of a few strips: transform their inputs, multiply, and transform the sums.
//!
//! Where the transformed filters are small, each thread has strips of its own, whose tiles never leave its cache.
//! Otherwise the threads share each round, and each has its own filters.

use std::ops::Range;

use super::direct::{Correction, correct};
use super::peaks::{Mark, mark_outputs};
use super::tiles::{
    FilterSource, ImageBatch, STAGED_CHANNELS, store_pixels, transform_filters, transform_output,
};
use super::{TASK_TILES, Target, Transformed, VECTORS, Winograd};
use crate::cpu::channels_last::Weights;
use crate::cpu::disjoint::Disjoint;
use crate::cpu::epilogue::Place;
use crate::cpu::gemm::kernel::Strip;
use crate::cpu::simd::prefetch_far;
use crate::cpu::strided::{Block, transpose_to_shared};
use crate::cpu::tasks::{self, WorkerScratch, pieces, share};
use crate::cpu::threads;
use crate::cpu::vector::{Real, dispatch, lanes};
use crate::error::Result;
use crate::memory::derived::CacheKey;
use crate::memory::{Scratch, heap};
use crate::sync::Lock;

/// About how much transformed input a thread has at a time, if it works alone.
const OWN_BYTES: usize = 192 << 10;
/// With fewer tiles in a round, the filters can't arrive as fast as they are used.
const LEAST_TILES: usize = 12;
/// Larger transformed filters than this are too slow for every thread to fetch in every round.
const MAX_FETCHED_BYTES: usize = 3 << 20;

#[derive(Clone, Copy)]
struct Schedule {
    rounds: usize,
    /// How many threads take whole rounds. If it is 1, all the threads share each round.
    teams: usize,
    /// The arithmetic that is shared out in a round.
    work: usize,
    /// The most strips in a round, and in a task of it.
    strips: usize,
    task_strips: usize,
    /// The lengths of a task's sums, filters and staging.
    lengths: [usize; 3],
}

/// What one team needs for a round.
struct Workspace<T: Real> {
    transformed: Transformed<T>,
    marks: Scratch<Mark>,
    worker_scratch: WorkerScratch<T>,
}

struct Operands<'a, T> {
    input: ImageBatch<'a, T>,
    weights: FilterSource<'a, T>,
    /// The transformed filters, if they are kept.
    ready: Option<&'a [T]>,
    spare_digits: u32,
    output: Disjoint<'a, T>,
    target: Target<'a, T>,
}

impl Winograd {
    fn schedule<T: Real>(&self) -> Schedule {
        let (lanes, across, points, all) = (lanes::<T>(), self.tiles_across(), self.points(), self.strips());
        let breadth = VECTORS * lanes;
        let work = (all * across * points * self.input_channels)
            .saturating_mul(self.output_channels.div_ceil(breadth));
        let (threads, least) = (tasks::threads_for(work), LEAST_TILES.div_ceil(across));
        let is_even = all.next_multiple_of(threads) * 7 <= all * 8;
        // Either the tiles or the filters must go from one core to another.
        let has_few_filters =
            self.output_channels <= all * across && self.transformed_filter_bytes() <= MAX_FETCHED_BYTES;
        let (rounds, teams, work) = if has_few_filters && all / threads >= least && is_even {
            let each = OWN_BYTES / (across * points * self.input_channels * size_of::<T>());
            let rounds = (all / each.max(least)).max(1).next_multiple_of(threads).min(all);
            (rounds, threads, 0)
        } else {
            let rounds = self.rounds(self.input_channels);
            (rounds, 1, work / rounds)
        };
        let strips = all.div_ceil(rounds);
        let task_strips = (TASK_TILES / across).clamp(1, strips);
        let lengths = [
            points * (task_strips * across * breadth + lanes),
            (points * self.filter_stride(lanes)).max(self.correction_lens::<T>(lanes).iter().sum()),
            self.staged_len().max(self.taps() * STAGED_CHANNELS * lanes).max(self.peaks_len()),
        ];
        Schedule { rounds, teams, work, strips, task_strips, lengths }
    }

    pub fn scratch_bytes<T: Real>(&self) -> usize {
        let Schedule { teams, work, strips, lengths, .. } = self.schedule::<T>();
        let transformed =
            strips * self.tiles_across() * self.points() * self.input_channels.next_multiple_of(self.depth);
        teams * (transformed * size_of::<T>() + WorkerScratch::<T>::bytes(work, lengths.iter().sum()))
    }

    /// Gives nothing, having done nothing, if the weights are not for this method.
    pub fn run<T: Real>(
        &self,
        input: &[T],
        weights: Weights<T>,
        output: &mut [T],
        target: Target<T>,
    ) -> Option<Result<()>> {
        let input = self.source(input, matches!(target, Target::Pixels(_)));
        self.spare_digits(weights)
            .map(|spare_digits| self.convolve(input, weights, spare_digits, output, target))
    }

    fn convolve<T: Real>(
        &self,
        input: ImageBatch<T>,
        weights: Weights<T>,
        spare_digits: u32,
        output: &mut [T],
        target: Target<T>,
    ) -> Result<()> {
        let schedule @ Schedule { rounds, teams, work, strips, task_strips, lengths } = self.schedule::<T>();
        let workspaces = heap::try_collect((0..teams).map(|_| {
            Ok(Lock::new(Workspace {
                transformed: self.transformed(strips, self.input_channels, self.depth)?,
                marks: Scratch::new(strips * self.tile[0] * self.width.output)?,
                worker_scratch: WorkerScratch::new(work, lengths.iter().sum())?,
            }))
        }))?;
        // Tasks can share one transformed copy of the filters even if it is of no use after this call.
        let passing = CacheKey::default();
        let is_repeated = self.strips() > task_strips && self.transformed_filter_bytes() <= MAX_FETCHED_BYTES;
        let ready = self.kept_transforms(Weights {
            cache_key: weights.cache_key.or(is_repeated.then_some(&passing)),
            ..weights
        });
        let kept = if ready.is_none() { self.packed(weights) } else { None };
        let weights = FilterSource { values: weights.values, packed: kept.as_deref() };
        let operands = Operands {
            input,
            weights,
            ready: ready.as_deref(),
            spare_digits,
            output: Disjoint::new(output),
            target,
        };
        let run = |round, team: usize| {
            self.round(
                &operands,
                &schedule,
                share(self.strips(), rounds, round),
                &mut workspaces[team].lock(),
            );
        };
        if teams == 1 {
            (0..rounds).for_each(|round| run(round, 0));
        } else {
            threads::for_each_among(teams, rounds, &run);
        }
        Ok(())
    }

    /// No two rounds that run at once may have a strip in common.
    fn round<T: Real>(
        &self,
        operands: &Operands<T>,
        schedule: &Schedule,
        strips: Range<usize>,
        workspace: &mut Workspace<T>,
    ) {
        let Operands { input, weights, ready, spare_digits, ref output, target } = *operands;
        let Workspace { transformed, marks, worker_scratch } = workspace;
        let Schedule { work, task_strips, lengths: [sums_len, filters_len, _], .. } = *schedule;
        let (lanes, across, strip_len) =
            (lanes::<T>(), self.tiles_across(), self.tile[0] * self.width.output);
        let (breadth, sums_stride) = (VECTORS * lanes, sums_len / self.points());
        let (channel_blocks, unmarked) = (self.output_channels.div_ceil(breadth), Disjoint::new(marks));
        self.transform_inputs(input, &strips, worker_scratch, transformed, &|strip, scratch| {
            // SAFETY: each strip is examined once.
            let marks =
                unsafe { unmarked.part((strip - strips.start) * strip_len, self.outputs_of(strip).len()) };
            dispatch!(mark_outputs::<T>(self, input, strip, spare_digits, scratch, marks));
        });
        let marks_of =
            |index: usize| &marks[index * strip_len..][..self.outputs_of(strips.start + index).len()];
        let mut strip_blocks = strips.len().div_ceil(task_strips);
        while strip_blocks * channel_blocks < tasks::threads_for(work) && strip_blocks < strips.len() {
            strip_blocks += 1;
        }
        worker_scratch.run(strip_blocks * channel_blocks, &|task, scratch| {
            let (sums, scratch) = scratch.split_at_mut(sums_len);
            let (spare, staged) = scratch.split_at_mut(filters_len);
            let own = share(strips.len(), strip_blocks, task / channel_blocks);
            let first = task % channel_blocks * breadth;
            let channels = first..self.output_channels.min(first + breadth);
            let needs_tiles = !own.clone().all(|index| Mark::DIRECT.are_all(marks_of(index)));
            if needs_tiles {
                self.multiply(transformed, &own, weights, ready, &channels, [sums, spare, staged]);
            }
            for (place, index) in own.enumerate() {
                let (strip, marks) = (strips.start + index, marks_of(index));
                let is_marked = !Mark::TILE.are_all(marks);
                for filters in pieces(channels.clone(), lanes) {
                    let sums = &sums[place * across * breadth + filters.start - channels.start..];
                    let is_finite =
                        needs_tiles && dispatch!(transform_output::<T>(self, sums, sums_stride, staged));
                    if is_marked || !is_finite {
                        let filters = filters.clone();
                        let correction =
                            Correction { plan: self, input, weights, strip, filters, marks, is_finite };
                        dispatch!(correct::<T>(&correction, staged, spare));
                    }
                    // SAFETY: this strip of these channels belongs to this task.
                    unsafe { self.store(staged, strip, filters, output, target) };
                }
            }
        });
    }

    /// Sums the products of some of a round's strips with some filters, as `[point][tile][filter]`.
    fn multiply<T: Real>(
        &self,
        transformed: &Transformed<T>,
        strips: &Range<usize>,
        weights: FilterSource<T>,
        ready: Option<&[T]>,
        channels: &Range<usize>,
        [sums, filters, staged]: [&mut [T]; 3],
    ) {
        let (lanes, across, points) = (lanes::<T>(), self.tiles_across(), self.points());
        let (breadth, sums_stride) = (VECTORS * lanes, sums.len() / points);
        for stage in 0..transformed.blocks {
            let depth = self.channels_of(stage);
            let filters = match ready {
                Some(all) => {
                    &all[(channels.start / breadth * transformed.blocks + stage)
                        * points
                        * self.filter_stride(lanes)..]
                }
                None => {
                    dispatch!(transform_filters::<T>(self, weights, channels, &depth, staged, filters));
                    &*filters
                }
            };
            // The next stage's weights arrive meanwhile, a little before each product.
            let (source, together) = weights.packed.map_or((weights.values, 1), |packed| (packed, lanes));
            let mut upcoming = channels.clone().step_by(together).flat_map(|filter| {
                let start = (filter * self.input_channels + depth.end * together) * self.taps();
                (start..start + self.depth * together * self.taps()).step_by(16)
            });
            for point in 0..points {
                let lines = upcoming.by_ref().take(if self.turned || ready.is_some() {
                    0
                } else {
                    self.depth * breadth * self.taps() / 16 / points
                });
                lines.for_each(|at| prefetch_far(source.as_ptr().wrapping_add(at)));
                let strip = Strip {
                    rows: strips.len() * across,
                    columns: channels.len().next_multiple_of(lanes),
                    depth: depth.len(),
                    left: &transformed.tiles(stage, point)[strips.start * across * self.depth..],
                    left_step: 1,
                    left_stride: self.depth,
                    panel: &filters[point * self.filter_stride(lanes)..],
                    upcoming: filters
                        .get((point + 2) * self.filter_stride(lanes)..)
                        .filter(|_| ready.is_some())
                        .unwrap_or_default(),
                    output: sums[point * sums_stride..][..strips.len() * across * breadth].as_mut_ptr(),
                    output_stride: breadth,
                    accumulate: stage > 0,
                };
                // SAFETY: the output is borrowed, and has a row for each tile.
                unsafe { strip.multiply() };
            }
        }
    }

    /// Moves a strip from `staged`, which has a vector of channels at each position, to the output.
    ///
    /// # Safety
    /// Nothing else may be using the strip's rows of `channels`.
    unsafe fn store<T: Real>(
        &self,
        staged: &[T],
        strip: usize,
        channels: Range<usize>,
        output: &Disjoint<T>,
        target: Target<T>,
    ) {
        let ((image, _), outputs) = (self.place(strip), self.outputs_of(strip));
        let (first, len, plane_len) = (outputs.start, outputs.len(), self.height.output * self.width.output);
        let finish = match target {
            Target::Planes(finish) => finish,
            Target::Pixels(epilogue) => {
                let (pixel, stride) = (image * plane_len + first, self.output_channels);
                let place =
                    Place { pixel, pixels: len, channel: channels.start, channels: channels.len(), stride };
                // SAFETY: the caller owns these channels of these pixels.
                return unsafe { dispatch!(store_pixels::<T>(staged, epilogue, place, output)) };
            }
        };
        let planes =
            image * self.output_channels + channels.start..image * self.output_channels + channels.end;
        let block =
            Block { rows: len, columns: planes.len(), source_stride: lanes::<T>(), target_stride: plane_len };
        // SAFETY: the caller owns these parts of the planes.
        unsafe {
            transpose_to_shared(staged, output, planes.start * plane_len + first, block);
            planes.for_each(|plane| finish(plane, first, output.part(plane * plane_len + first, len)));
        }
    }
}
