//! `those` and `keep_best` on a GPU: the host's side of kernels/ranking.cuh. How many boxes pass stays on the device.

use crate::cuda::Grid;
use crate::engine::prelude::*;
use crate::ops::keys::Keys;

/// For a kernel that uses `FOR_EACH_IMAGE`, with up to `count` elements for each.
pub fn by_image(images: usize, count: usize) -> Grid {
    /// Enough to fill a GPU, and few enough that a launch which finds nothing to do costs little.
    const MAX_BLOCKS: usize = 2048;
    let (row, rows) = (Grid::elements(count), images.min(MAX_BLOCKS));
    Grid { blocks: [row.blocks[0].min((MAX_BLOCKS / rows.max(1)) as u32), rows as u32, 1], ..row }
}

/// A 64-bit zero for each image.
pub fn counters(call: &Call, images: usize) -> Result<Buffer> {
    let mut counters = call.scratch(DType::Int64, images)?;
    counters.view_mut().fill(0)?;
    Ok(counters)
}

/// For each image, a list of some of its `length` boxes. The lists start empty, and a kernel fills them.
pub struct Ranking {
    keys: Keys,
    counts: Buffer,
    pub images: usize,
    pub length: usize,
}

impl Ranking {
    pub fn new(call: &Call, images: usize, length: usize) -> Result<Self> {
        Ok(Self { keys: Keys::new(call, images, length)?, counts: counters(call, images)?, images, length })
    }

    /// `Ranking` in the kernels.
    pub fn fields(&self) -> [usize; 4] {
        [self.keys.address(), self.counts.view().address(), self.images, self.length]
    }

    /// A thread for each box.
    pub fn grid(&self) -> Grid {
        by_image(self.images, self.length)
    }

    /// Leaves the `count` best of each list at its start, in order.
    pub fn keep_best(&mut self, count: usize) -> Result<()> {
        self.keys.sort(count.min(self.length), Some(self.counts.view()))
    }
}
