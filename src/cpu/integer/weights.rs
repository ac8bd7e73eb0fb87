//! The weights of an 8-bit convolution, in panels that have a word for each filter at each step.

use super::words::Method;
use super::{Plan, low_byte, unit_of};
use crate::cpu::disjoint::Disjoint;
use crate::cpu::simd::vectorize;
use crate::cpu::tasks::WorkerScratch;
use crate::memory::derived::CacheKey;

/// As `(filters, channels, taps)`.
#[derive(Clone, Copy)]
pub enum Values<'a> {
    /// Each filter is rounded to 255 levels of its own.
    Float(&'a [f32]),
    Int8(&'a [i8]),
}

#[derive(Clone, Copy)]
pub struct Weights<'a> {
    pub values: Values<'a>,
    pub cache_key: Option<&'a CacheKey>,
}

impl Plan {
    /// A panel starts with two words for each filter: what a unit of its weights stands for, and what its sum starts
    /// from if the input is offset to make it unsigned.
    pub(super) fn panel_bytes(&self) -> usize {
        (self.width * (8 + self.runs * self.steps * self.method.weight_bytes())).next_multiple_of(64)
    }

    /// `scratch` has room for one filter.
    pub(super) fn pack(&self, values: Values, packed: &mut [u8], scratch: &mut WorkerScratch<f32>) {
        let (channels, bytes, packed) = (self.depth / self.taps, self.panel_bytes(), Disjoint::new(packed));
        let (group, joined) = (self.method.group().ilog2(), self.taps / self.runs);
        let offset = if self.method == Method::SignedQuads { 128 } else { 0 };
        scratch.run(self.slabs * self.panels, &|panel, scratch| {
            // SAFETY: each task has a panel of its own.
            let target = unsafe { packed.part(panel * bytes, bytes) };
            target.fill(0);
            let (header, body) = target.split_at_mut(8 * self.width);
            let (header, filter) = (
                bytemuck::cast_slice_mut::<u8, u32>(header),
                &mut bytemuck::cast_slice_mut(scratch)[..self.depth],
            );
            let filters = self.filters_of(panel);
            let width = filters.len().next_multiple_of(self.lanes);
            for (place, own) in filters.enumerate() {
                let (unit, total) = round(values, own * self.depth, filter);
                (header[place], header[self.width + place]) =
                    (unit.to_bits(), total.wrapping_mul(-128) as u32);
                for tap in 0..self.taps {
                    if self.method == Method::Lanewise {
                        bytemuck::cast_slice_mut(body)[tap * width + place] = f32::from(filter[tap]);
                        continue;
                    }
                    let first = ((tap / joined * self.steps) << group) + tap % joined * channels;
                    for (at, &weight) in (first..).zip(filter[tap..].iter().step_by(self.taps)) {
                        body[(((at >> group) * width + place) << group) + (at & ((1 << group) - 1))] =
                            weight as u8 ^ offset;
                    }
                }
            }
        });
    }
}

/// Fills `filter` from `start` on, and gives its unit and its sum.
fn round(values: Values, start: usize, filter: &mut [i8]) -> (f32, i32) {
    vectorize(
        #[inline(always)]
        || {
            let mut unit = 1.0;
            match values {
                Values::Int8(all) => filter.copy_from_slice(&all[start..][..filter.len()]),
                Values::Float(all) => {
                    let own = &all[start..][..filter.len()];
                    unit = unit_of(own);
                    filter
                        .iter_mut()
                        .zip(own)
                        .for_each(|(whole, value)| *whole = low_byte(value / unit) as i8);
                }
            }
            (unit, filter.iter().fold(0, |total: i32, &whole| total.wrapping_add(whole.into())))
        },
    )
}
