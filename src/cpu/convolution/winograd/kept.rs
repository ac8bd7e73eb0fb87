//! The copies of a layer's weights that last from one call to the next.

use super::forms::MAX_TAPS;
use super::tiles::{FilterSource, transform_filters};
use super::{MAX_KEPT_BYTES, VECTORS, Winograd};
use crate::cpu::channels_last::{Filters, Weights};
use crate::cpu::disjoint::Disjoint;
use crate::cpu::tasks;
use crate::cpu::vector::{MAX_LANES, Real, dispatch, lanes};
use crate::memory::derived::Derived;

impl Winograd {
    /// The weights as `[vector of filters][input channel][tap]`, if there is room to keep them so.
    pub(super) fn packed<'a, T: Real>(&self, weights: Weights<'a, T>) -> Option<Derived<'a, T>> {
        let (lanes, channels) = (lanes::<T>(), self.taps() * self.input_channels);
        Filters { groups: 1, each: self.output_channels, channels, taps: 1, width: lanes, lanes }
            .kept(weights)
    }

    /// The transformed filters, for each block of output channels and each stage, if there is room to keep them.
    pub(super) fn kept_transforms<'a, T: Real>(&self, weights: Weights<'a, T>) -> Option<Derived<'a, T>> {
        let (breadth, stages) = (VECTORS * lanes::<T>(), self.input_channels.div_ceil(self.depth));
        let (blocks, each) = (
            self.output_channels.div_ceil(breadth) * stages,
            self.points() * self.filter_stride(lanes::<T>()),
        );
        let source = FilterSource { values: weights.values, packed: None };
        let form = bytemuck::cast::<_, u32>(
            [self.height.kernel, self.width.kernel, self.points(), self.turned.into()]
                .map(|count| count as u8),
        );
        let variant =
            [weights.values.as_ptr().addr(), 0, 0, self.input_channels, self.output_channels, form as usize];
        let is_worth_it = self.transformed_filter_bytes() <= MAX_KEPT_BYTES;
        weights.cache_key.filter(|_| is_worth_it)?.derive(variant, blocks * each, |all| {
            let all = Disjoint::new(all);
            tasks::for_each(blocks, blocks * each / 4, &|block| {
                let staged = &mut [T::ZERO; MAX_TAPS * MAX_LANES * MAX_LANES];
                let (first, depth) = (block / stages * breadth, self.channels_of(block % stages));
                let channels = first..self.output_channels.min(first + breadth);
                // SAFETY: each task has a block of its own.
                let filters = unsafe { all.part(block * each, each) };
                dispatch!(transform_filters::<T>(self, source, &channels, &depth, staged, filters));
            });
        })
    }
}
