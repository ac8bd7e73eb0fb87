//! A warp's state, and the two ways of applying a function to its lanes.

use crate::Fault;
use crate::memory::{Memory, Region};

pub const LANES: usize = 32;
pub type Lanes = [u64; LANES];
/// A set of lanes, one bit each.
pub type Mask = u32;
/// The index of a register or constant.
pub type Row = usize;
/// What a step does to the lanes of a mask.
pub type Action = Box<dyn Fn(&mut Warp, Mask) -> Result<(), Fault> + Send + Sync>;

pub struct Warp<'a> {
    pub rows: Vec<Lanes>,
    pub global: &'a Memory,
    pub parameters: Region,
    /// The variables of known size, and the array that the launch sizes.
    pub shared: [Region; 2],
    /// The first lane's local memory. The others' follow it, `local_stride` apart.
    pub local: Region,
    pub local_stride: usize,
}

pub fn lanes_of(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % LANES);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

impl Warp<'_> {
    /// The lanes in which a predicate is true.
    #[inline]
    pub fn holds(&self, predicate: Row) -> Mask {
        self.rows[predicate]
            .iter()
            .enumerate()
            .fold(0, |mask, (lane, &bits)| mask | (bits as Mask & 1) << lane)
    }

    #[inline(always)]
    pub fn write(&mut self, target: Row, mask: Mask, values: &Lanes) {
        let row = &mut self.rows[target];
        if mask == Mask::MAX {
            *row = *values;
        } else {
            lanes_of(mask).for_each(|lane| row[lane] = values[lane]);
        }
    }
}

/// Where an operation's result goes, and up to four operands. Missing ones are zero.
#[derive(Clone, Copy)]
pub struct Rows {
    pub target: Row,
    pub sources: [Row; 4],
}

impl Rows {
    /// For common, cheap operations: a vectorised loop over all lanes, active or not.
    pub fn fast(self, operation: impl Fn(u64, u64, u64) -> u64 + Send + Sync + 'static) -> Action {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            return Box::new(move |warp, mask| {
                // SAFETY: the processor has both features.
                unsafe { self.apply_with_avx2(warp, mask, &operation) };
                Ok(())
            });
        }
        self.slow(move |[a, b, c, _]| operation(a, b, c))
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,fma")]
    fn apply_with_avx2(self, warp: &mut Warp, mask: Mask, operation: &impl Fn(u64, u64, u64) -> u64) {
        let [a, b, c, _] = self.sources;
        let (a, b, c, mut results) = (&warp.rows[a], &warp.rows[b], &warp.rows[c], [0; LANES]);
        for lane in 0..LANES {
            results[lane] = operation(a[lane], b[lane], c[lane]);
        }
        warp.write(self.target, mask, &results);
    }

    /// For the rest: a call for each active lane.
    pub fn slow(self, operation: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static) -> Action {
        Box::new(move |warp, mask| {
            for lane in lanes_of(mask) {
                warp.rows[self.target][lane] = operation(self.sources.map(|row| warp.rows[row][lane]));
            }
            Ok(())
        })
    }
}

/// Runs several actions as one step.
pub fn sequence(actions: Vec<Action>) -> Action {
    Box::new(move |warp, mask| actions.iter().try_for_each(|action| action(warp, mask)))
}
