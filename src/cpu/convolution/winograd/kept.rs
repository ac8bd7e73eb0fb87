//! The copies of a layer's weights that last from one call to the next.

use super::tiles::{FilterSource, transform_filters};
use super::{DEPTH, VECTORS, Winograd, filter_stride};
use crate::cpu::channels_last::{Filters, Weights};
use crate::cpu::disjoint::Disjoint;
use crate::cpu::tasks::WorkerScratch;
use crate::cpu::vector::{Real, dispatch, lanes};
use crate::memory::derived::Derived;

/// Transformed filters are four times the weights. More than this are hardly faster to fetch than to make.
const MAX_TRANSFORMED_BYTES: usize = 12 << 20;

impl Winograd {
    /// The weights as `[vector of filters][input channel][tap]`, if there is room to keep them so.
    pub(super) fn packed<'a, T: Real>(&self, weights: Weights<'a, T>) -> Option<Derived<'a, T>> {
        let (lanes, channels) = (lanes::<T>(), 9 * self.input_channels);
        Filters { groups: 1, each: self.output_channels, channels, taps: 1, width: lanes, lanes }
            .kept(weights)
    }

    /// The transformed filters, for each block of output channels and each stage, if there is room to keep them.
    pub(super) fn kept_transforms<'a, T: Real>(
        &self,
        weights: Weights<'a, T>,
        worker_scratch: &mut WorkerScratch<T>,
    ) -> Option<Derived<'a, T>> {
        let (breadth, stages, each) = (
            VECTORS * lanes::<T>(),
            self.input_channels.div_ceil(DEPTH),
            self.points() * filter_stride(lanes::<T>()),
        );
        let (blocks, source) = (
            self.output_channels.div_ceil(breadth) * stages,
            FilterSource { values: weights.values, packed: None },
        );
        let variant =
            [weights.values.as_ptr().addr(), 0, 0, self.input_channels, self.output_channels, self.tile];
        let is_worth_it = !self.turned && blocks * each * size_of::<T>() <= MAX_TRANSFORMED_BYTES;
        weights.cache_key.filter(|_| is_worth_it)?.derive(variant, blocks * each, |all| {
            let all = Disjoint::new(all);
            worker_scratch.run(blocks, &|block, staged| {
                let (first, start) = (block / stages * breadth, block % stages * DEPTH);
                let (channels, depth) = (
                    first..self.output_channels.min(first + breadth),
                    start..self.input_channels.min(start + DEPTH),
                );
                // SAFETY: each task has a block of its own.
                let filters = unsafe { all.part(block * each, each) };
                dispatch!(transform_filters::<T>(self, source, &channels, &depth, staged, filters));
            });
        })
    }
}
