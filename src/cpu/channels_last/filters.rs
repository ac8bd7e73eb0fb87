//! A convolution's weights, packed in panels that have a vector of filters for each tap and input channel.

use std::ops::Range;

use crate::cpu::disjoint::Disjoint;
use crate::cpu::strided::{Block, gather, transpose};
use crate::cpu::tasks;
use crate::cpu::vector::{MAX_LANES, Real, dispatch};
use crate::memory::derived::{CacheKey, Derived};

/// Weights as `(filters, channels, taps)`.
#[derive(Clone, Copy)]
pub struct Weights<'a, T> {
    pub values: &'a [T],
    /// Where a packed copy can be kept until they are written. Without one, tasks pack what they need as they go.
    pub cache_key: Option<&'a CacheKey>,
    /// Whether they are `(channels, filters)` instead, as only those of a dense layer may be.
    pub is_transposed: bool,
}

impl<'a, T: Real> Weights<'a, T> {
    pub fn plain(values: &'a [T]) -> Self {
        Self::kept(values, None)
    }

    pub fn kept(values: &'a [T], cache_key: Option<&'a CacheKey>) -> Self {
        Self { values, cache_key, is_transposed: false }
    }
}

#[derive(Clone, Copy)]
pub struct Filters {
    pub groups: usize,
    /// The filters in a group.
    pub each: usize,
    pub channels: usize,
    pub taps: usize,
    /// The filters in a panel. A group's last has the rest, rounded up to whole vectors.
    pub width: usize,
    pub lanes: usize,
}

pub struct Panel {
    pub filters: Range<usize>,
    /// The first input channel of its group.
    pub channel: usize,
    /// Where it is in a packed copy of all the weights.
    pub place: Range<usize>,
}

impl Filters {
    pub fn depth(&self) -> usize {
        self.channels * self.taps
    }

    pub fn padded(&self) -> usize {
        self.each.next_multiple_of(self.lanes)
    }

    pub fn len(&self) -> usize {
        self.groups * self.padded() * self.depth()
    }

    pub fn panels(&self) -> usize {
        self.groups * self.each.div_ceil(self.width)
    }

    pub fn panel(&self, index: usize) -> Panel {
        let in_group = self.each.div_ceil(self.width);
        let (group, first) = (index / in_group, index % in_group * self.width);
        let (count, start) =
            (self.width.min(self.each - first), (group * self.padded() + first) * self.depth());
        Panel {
            filters: group * self.each + first..group * self.each + first + count,
            channel: group * self.channels,
            place: start..start + count.next_multiple_of(self.lanes) * self.depth(),
        }
    }

    /// The scratch that [`Filters::packed`] needs for this many panels.
    pub fn room(&self, panels: usize) -> usize {
        panels * self.width.min(self.padded()) * self.depth()
    }

    /// A packed copy of all the weights, if there is room to keep one. Ask for it after any scratch, so that it never
    /// takes the memory that a call needs.
    pub fn kept<'a, T: Real>(&self, weights: Weights<'a, T>) -> Option<Derived<'a, T>> {
        let key = [
            weights.values.as_ptr().addr(),
            self.groups,
            self.each,
            self.channels,
            self.taps,
            self.width + usize::from(weights.is_transposed),
        ];
        weights.cache_key?.derive(key, self.len(), |all| {
            let all = Disjoint::new(all);
            tasks::for_each(self.panels(), self.len() / 4, &|index| {
                let panel = self.panel(index);
                // SAFETY: each task has a panel of its own.
                self.pack(&panel, weights, unsafe { all.part(panel.place.start, panel.place.len()) });
            });
        })
    }

    /// Some adjacent panels, and the memory that the next ones will come from.
    pub fn packed<'a, T: Real>(
        &self,
        panels: &[Panel],
        weights: Weights<'a, T>,
        kept: Option<&'a [T]>,
        room: &'a mut [T],
    ) -> (&'a [T], &'a [T]) {
        let (start, last) = (panels[0].place.start, &panels[panels.len() - 1]);
        if let Some(kept) = kept {
            return kept[start..].split_at(last.place.end - start);
        }
        for panel in panels.iter().filter(|panel| !panel.place.is_empty()) {
            self.pack(panel, weights, &mut room[panel.place.start - start..][..panel.place.len()]);
        }
        let upcoming =
            if weights.is_transposed { &[] } else { &weights.values[last.filters.end * self.depth()..] };
        (&room[..last.place.end - start], upcoming)
    }

    fn pack<T: Real>(&self, panel: &Panel, weights: Weights<T>, target: &mut [T]) {
        /// How many of each filter's weights are transposed at a time on their way to another order.
        const STRETCH: usize = 64;
        let (Self { channels, taps, .. }, depth) = (*self, self.depth());
        let (rows, width) = (panel.filters.len(), target.len() / depth);
        if rows < width && (channels == 1 || taps == 1) {
            // The idle lanes are never stored, but stray subnormals in them would be slow.
            target.fill(T::ZERO);
        }
        if weights.is_transposed {
            let block = Block { rows: depth, columns: rows, source_stride: self.each, target_stride: width };
            return dispatch!(gather::<T>(&weights.values[panel.filters.start..], 1, target, block));
        }
        let source = &weights.values[panel.filters.start * depth..];
        let block = Block { rows, columns: depth, source_stride: depth, target_stride: width };
        if channels == 1 || taps == 1 {
            return transpose(source, target, block);
        }
        let mut staged = [T::ZERO; STRETCH * 4 * MAX_LANES];
        for stretch in tasks::pieces(0..depth, STRETCH) {
            transpose(&source[stretch.start..], &mut staged, Block { columns: stretch.len(), ..block });
            // Each tap's rows are `taps` apart here, and adjacent in the panel.
            for first in stretch.clone().take(taps) {
                let rows = (stretch.end - first).div_ceil(taps);
                let block = Block { rows, columns: width, source_stride: taps * width, target_stride: width };
                let target = &mut target[(first % taps * channels + first / taps) * width..];
                dispatch!(gather::<T>(&staged[(first - stretch.start) * width..], 1, target, block));
            }
        }
    }
}
