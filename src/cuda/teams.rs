//! How kernels share out index arithmetic and reductions: the host's side of kernels/layers.cuh,
//! teams.cuh and packs.cuh.

use bytemuck::{Pod, Zeroable};

use super::launch::{Grid, Kernel};
use crate::dtype::DType;
use crate::error::Result;

const BLOCK_THREADS: usize = 256;
const WARP: usize = 32;
/// Planes with fewer elements are too short for adjacent threads to share.
const SHORT_PLANE: usize = 8;

/// The elements in a pack of kernels/packs.cuh.
pub fn pack_len(dtype: DType) -> usize {
    16 / dtype.size()
}

/// Lets a kernel divide numbers below 2^63 by multiplying (Granlund and Montgomery, 1994).
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Divisor {
    pub value: usize,
    magic: u64,
    shift: u64,
}

impl Divisor {
    /// Dividing by 0 changes nothing, so that an empty axis needs no special case.
    pub fn new(value: usize) -> Self {
        let divisor = value.max(1) as u128;
        let power = divisor.next_power_of_two();
        Self { value, magic: (((power - divisor) << 64) / divisor + 1) as u64, shift: power.ilog2().into() }
    }
}

/// A team of threads for each of many reductions.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Teams {
    count: usize,
    blocks: usize,
    size: u32,
    spacing: u32,
}

impl Teams {
    /// `is_contiguous` says whether the `terms` of one reduction are adjacent in memory. Otherwise those of
    /// adjacent reductions are.
    pub fn new(count: usize, terms: usize, is_contiguous: bool) -> Self {
        let side_by_side = if is_contiguous { 1 } else { count.min(WARP).next_power_of_two() };
        let size = (terms / 4).min(BLOCK_THREADS / side_by_side).next_power_of_two();
        let spacing = if is_contiguous { 1 } else { BLOCK_THREADS / size };
        Self {
            count,
            blocks: count.div_ceil(BLOCK_THREADS / size),
            size: size as u32,
            spacing: spacing as u32,
        }
    }

    pub fn grid(&self) -> Grid {
        Grid::blocks(self.blocks, BLOCK_THREADS as u32)
    }
}

/// A team for each line along the middle axis of `(outer, length, inner)`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Lines {
    pub teams: Teams,
    length: usize,
    inner: Divisor,
}

impl Lines {
    pub fn new(outer: usize, length: usize, inner: usize) -> Self {
        Self { teams: Teams::new(outer * inner, length, inner == 1), length, inner: Divisor::new(inner) }
    }

    /// For a kernel whose threads take a pack of elements at a time.
    pub fn in_packs(dtype: DType, outer: usize, length: usize, inner: usize) -> Self {
        let teams = Teams::new(outer * inner, length.div_ceil(pack_len(dtype)), inner == 1);
        Self { teams, ..Self::new(outer, length, inner) }
    }

    /// Queues summing each line of `terms`, which have the accumulator type of `dtype`.
    pub fn sum(&self, gpu: u32, dtype: DType, terms: usize, sums: usize) -> Result<()> {
        Kernel::new("teams", "sum_lines").of(dtype).launch_struct(
            gpu,
            self.teams.grid(),
            &[&terms, &sums, self],
        )
    }
}

/// A team for each part of each channel of `(outer, channels, inner)`: the kernels' `Channels`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ChannelParts {
    pub teams: Teams,
    channels: Divisor,
    inner: Divisor,
    part_size: usize,
    channel_size: usize,
}

impl ChannelParts {
    /// No dimension is 0. The parts depend on the shape alone, so results are the same on every device.
    pub fn new(outer: usize, channels: usize, inner: usize) -> Self {
        Self::with_terms([outer, channels, inner], inner >= SHORT_PLANE, 16)
    }

    /// A thread gets at least `least_terms`, unless a channel has too few.
    fn with_terms([outer, channels, inner]: [usize; 3], is_contiguous: bool, least_terms: usize) -> Self {
        /// About as many as the largest GPUs run at once.
        const ENOUGH_THREADS: usize = 1 << 18;
        let channel_size = outer * inner;
        let size = Teams::new(channels, channel_size, is_contiguous).size as usize;
        let part_size =
            channel_size.div_ceil(ENOUGH_THREADS.div_ceil(channels * size)).max(least_terms * size);
        let count = channels * channel_size.div_ceil(part_size);
        let teams = Teams::new(count, part_size.min(channel_size), is_contiguous);
        Self { teams, channels: Divisor::new(channels), inner: Divisor::new(inner), part_size, channel_size }
    }

    /// How many partial results there are, over all channels.
    pub fn count(&self) -> usize {
        self.teams.count
    }

    /// How many parts a channel has.
    pub fn parts(&self) -> usize {
        self.count() / self.channels.value
    }

    /// The lines along which the partial results combine, for `sets` of them one after another.
    pub fn lines(&self, sets: usize) -> Lines {
        Lines::new(sets, self.parts(), self.channels.value)
    }
}

/// The same for a kernel whose threads take a pack of elements at a time.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ChannelPacks {
    pub parts: ChannelParts,
    outer: usize,
    inner: usize,
    is_in_plane: usize,
}

impl ChannelPacks {
    /// The packs are aligned in the array at `address`. No dimension is 0.
    pub fn new(dtype: DType, address: usize, [outer, channels, inner]: [usize; 3]) -> Self {
        let (len, is_in_plane) = (pack_len(dtype), inner >= SHORT_PLANE);
        // The first pack of a plane that is not aligned has empty slots.
        let empty = if address.is_multiple_of(16) && inner.is_multiple_of(len) { 0 } else { len - 1 };
        let packs = match is_in_plane {
            true => [outer, channels, (empty + inner).div_ceil(len)],
            false => [outer.div_ceil(len), channels, inner],
        };
        let parts = ChannelParts::with_terms(packs, is_in_plane, 4);
        Self { parts, outer, inner, is_in_plane: is_in_plane.into() }
    }
}

#[cfg(test)]
mod tests {
    use super::Divisor;

    #[test]
    fn multiplying_gives_the_quotient() {
        let most = i64::MAX as usize;
        for value in [1, 2, 3, 7, 49, 641, (1 << 31) - 1, (1 << 32) + 1, 1 << 59, most] {
            let Divisor { magic, shift, .. } = Divisor::new(value);
            for number in [0, 1, value - 1, value, most / value * value - 1, most / value * value, most] {
                let high = ((number as u128 * u128::from(magic)) >> 64) as usize;
                assert_eq!((high + number) >> shift, number / value, "{number} / {value}");
            }
        }
    }
}
