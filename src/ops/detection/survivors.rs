//! Non-maximum suppression on a GPU, with kernels/survivors.cu.

use super::ranking::{Ranking, by_image, counters};
use crate::cuda::{Grid, Kernel};
use crate::engine::prelude::*;

const WARP: usize = 32;
/// The boxes that are settled at a time.
const TILE: usize = WARP * WARP;

#[derive(Clone, Copy)]
pub enum Layout {
    Corners,
    Centre,
    /// Corners, of a box that includes its last row and column.
    Pixels,
}

/// A row of `width` numbers for each box of a ranking.
pub struct Rows<'a> {
    pub values: Tensor<'a>,
    pub width: usize,
    /// The first of the four columns of coordinates.
    pub coordinates: usize,
    pub layout: Layout,
    /// The column of the class, if a box competes only within its own.
    pub group: Option<usize>,
}

pub struct Rule {
    /// Only this many of the best boxes take part. It is positive, as is `most`.
    pub candidates: usize,
    /// Suppression may stop once this many have survived.
    pub most: usize,
    /// A box is dropped if it overlaps a better survivor by more than this,
    pub threshold: f32,
    /// or also by just as much.
    pub is_inclusive: bool,
}

pub struct Survivors {
    ranking: Ranking,
    /// The most candidates that an image has.
    room: usize,
    is_dropped: Buffer,
    places: Buffer,
    counts: Buffer,
}

impl Survivors {
    /// Sorts the ranking, which has room for at least one box, and suppresses within it.
    pub fn new(call: &Call, mut ranking: Ranking, rows: Rows, rule: Rule) -> Result<Self> {
        let (gpu, dtype) = (call.device.id, rows.values.dtype);
        let (images, room) = (ranking.images, rule.candidates.min(ranking.length));
        ranking.keep_best(room)?;
        let survivors = Self {
            ranking,
            room,
            is_dropped: call.scratch(DType::Int32, images * room)?,
            places: call.scratch(DType::Int64, images * room)?,
            counts: counters(call, images)?,
        };
        let (width, most) = (room.min(TILE), rule.most.min(room));
        let words = width.div_ceil(WARP);
        let scratch =
            [call.scratch(dtype, 5 * images * room)?, call.scratch(DType::Int32, images * words * width)?];
        let [candidates, masks] = scratch.each_ref().map(|buffer| buffer.view().address());

        let (fields, kernel) = (survivors.fields(), |name| Kernel::new("survivors", name));
        kernel("gather").of(dtype).launch_struct(
            gpu,
            by_image(images, room),
            &[
                &fields,
                &[candidates, rows.values.address(), rows.width, rows.coordinates],
                &[rows.group.unwrap_or(usize::MAX), rows.layout as usize],
            ],
        )?;
        for start in (0..room).step_by(TILE) {
            let tile = [masks, words, width, start, most];
            kernel("compare").of(dtype).launch_struct(
                gpu,
                by_image(images, (words + start.min(most).div_ceil(WARP)) * TILE),
                &[&fields, &tile, &candidates, &f64::from(rule.threshold), &usize::from(rule.is_inclusive)],
            )?;
            kernel("settle").launch_struct(gpu, Grid::blocks(images, WARP as u32), &[&fields, &tile])?;
        }
        Ok(survivors)
    }

    /// `Survivors` in the kernels.
    pub fn fields(&self) -> [usize; 8] {
        let [keys, listed, images, length] = self.ranking.fields();
        let [is_dropped, places, counts] =
            [&self.is_dropped, &self.places, &self.counts].map(|buffer| buffer.view().address());
        [keys, listed, images, length, self.room, is_dropped, places, counts]
    }
}
