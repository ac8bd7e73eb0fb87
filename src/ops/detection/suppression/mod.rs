//! `box_nms`: non-maximum suppression, which keeps the best of each cluster of overlapping boxes.

mod gpu;

use super::geometry::{Format, centered, cornered, four, overlap};
use super::{keep_best, those};
use crate::cpu::threads;
use crate::engine::prelude::*;

pub fn definition() -> Definition {
    Definition::new(
        "_contrib_box_nms",
        "Sorts boxes by score, drops those that overlap a better one, and pads the result with -1.",
        Ok::<Suppression, _>,
    )
    .aliases(&["_contrib_box_non_maximum_suppression"])
}

/// Reads as -1 in the hidden output.
const NONE: usize = usize::MAX;

parameters! {
    struct Suppression {
        /// A box is dropped if its intersection over union with a better one is above this.
        overlap_thresh: f32 = 0.5,
        /// Only boxes whose score is above this take part.
        valid_thresh: f32 = 0.0,
        /// Only this many of the best boxes take part; all if it is negative.
        topk: i32 = -1,
        /// Where a box's four coordinates start.
        coord_start: i32 = 2,
        /// Where a box's score is.
        score_index: i32 = 1,
        /// Where a box's class is, or -1 if it has none.
        id_index: i32 = -1,
        /// Boxes of this class take no part.
        background_id: i32 = -1,
        /// Whether a box also suppresses those of other classes.
        force_suppress: bool = false,
        /// Left, top, right and bottom, or the centre, the width and the height.
        in_format: Format = Format::Corner,
        /// Likewise for the result.
        out_format: Format = Format::Corner,
    }
}

impl Operator for Suppression {
    /// The hidden output says which box each row of the result is, or -1.
    fn outputs(&self) -> Outputs {
        Outputs { visible: 1, total: 2 }
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let data = shapes.same([0], [0])?;
        let Some(dims) = data.dims() else { return Ok(()) };
        let [boxes @ .., _, width] = dims else { bail!("data must have at least 2 axes") };
        width.map_or(Ok(()), |width| self.check_columns(width))?;
        shapes.set_output(1, &dims[..=boxes.len()])
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.same([0], [0])?;
        types.require_float(0)?;
        types.set_output(1, DType::Int64)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| {
            let (data, [output, sources]) = (call.inputs[0], leading(&mut call.outputs));
            let (_, count, width) = data.shape.around(data.shape.rank() - 2);
            if data.size() == 0 {
                return Ok(());
            }
            with_type!(float data.dtype, T => {
                let mut candidates = Scratch::<[T; 5]>::new(sources.size())?;
                let images = data.data::<T>().chunks(count * width).zip(output.data_mut().chunks_mut(count * width));
                let images = images.zip(sources.words_mut().chunks_mut(count)).zip(candidates.chunks_mut(count));
                threads::for_each_item(images, |(((boxes, output), sources), candidates), _| {
                    self.choose(boxes, width, sources, candidates);
                    self.write(boxes, width, sources, output);
                });
            });
            Ok(())
        })
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| self.launch(call))
    }

    /// Each row goes back to the box that it came from. As in 1.9.1, a change of format is left out.
    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let restored =
            g.custom("_backward_box_nms", Restore, &[g.head(0), g.output(1)], &[g.spec(g.input(0))])?;
        g.set(0, restored[0])
    }
}

impl Suppression {
    fn check_columns(&self, width: usize) -> Result<()> {
        let (start, score, id) = (self.coord_start, self.score_index, self.id_index);
        let exists = |column: i64| (0..width as i64).contains(&column);
        let is_free =
            |column: i32| exists(column.into()) && !(start..start.saturating_add(4)).contains(&column);
        ensure!(
            exists(start.into()) && exists(i64::from(start) + 3),
            "coord_start is {start}, but four coordinates must fit in the {width} columns of data"
        );
        ensure!(is_free(score), "score_index is {score}, but must be a column of data that is no coordinate");
        ensure!(
            id < 0 || (is_free(id) && id != score),
            "id_index is {id}, but must be -1, or a column of data that is neither the score nor a coordinate"
        );
        Ok(())
    }

    /// Lists the boxes of one image that survive, the best first, and then [`NONE`].
    /// `kept` gets their corners, and the group within which each competes.
    fn choose<T: Float>(&self, boxes: &[T], width: usize, sources: &mut [usize], kept: &mut [[T; 5]]) {
        if self.topk == 0 {
            those(sources, |_| true);
            return;
        }
        let score = |index: usize| boxes[index * width + self.score_index as usize];
        let class =
            |index: usize| usize::try_from(self.id_index).ok().map(|column| boxes[index * width + column]);
        let is_valid = |index| {
            score(index) > self.valid_thresh.cast() && class(index) != Some(self.background_id.cast())
        };
        let best = keep_best(those(sources, is_valid), super::limit(self.topk), score).len();

        let (mut count, threshold) = (0, self.overlap_thresh.cast::<T>());
        for place in 0..best {
            let index = sources[place];
            let group = T::from_i64(class(index).filter(|_| !self.force_suppress).map_or(0, T::to_i64));
            let own @ [left, top, right, bottom] =
                self.in_format.corners(four(boxes, index * width + self.coord_start as usize));
            if !kept[..count]
                .iter()
                .any(|better| better[4] == group && overlap(four(better, 0), own) > threshold)
            {
                (sources[count], kept[count]) = (index, [left, top, right, bottom, group]);
                count += 1;
            }
        }
        sources[count..].fill(NONE);
    }

    fn write<T: Float>(&self, boxes: &[T], width: usize, sources: &[usize], output: &mut [T]) {
        for (row, &source) in output.chunks_mut(width).zip(sources) {
            if source == NONE {
                row.fill(-T::ONE);
                continue;
            }
            row.copy_from_slice(&boxes[source * width..][..width]);
            let coordinates: &mut [T; 4] = leading(&mut row[self.coord_start as usize..]);
            // 1.9.1 takes a negative first coordinate for padding, and converts nothing if `topk` is 0.
            if self.in_format != self.out_format && self.topk != 0 && coordinates[0] >= T::ZERO {
                let convert = if self.out_format == Format::Center { centered } else { cornered };
                *coordinates = convert(*coordinates);
            }
        }
    }
}

/// Puts the rows of a result back where their boxes were, with zeros for the boxes that were dropped.
struct Restore;

impl Operator for Restore {
    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (head, sources, [output]) = (call.inputs[0], call.inputs[1], leading(&mut call.outputs));
        let (_, count, width) = head.shape.around(head.shape.rank() - 2);
        let bytes = width * head.dtype.size();
        output.fill(0.0)?;
        for (place, (row, &source)) in head.bytes().chunks(bytes).zip(sources.data::<i64>()).enumerate() {
            if let Ok(source) = usize::try_from(source) {
                output.bytes_mut()[(place - place % count + source) * bytes..][..bytes].copy_from_slice(row);
            }
        }
        Ok(())
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        Self::launch(call)
    }
}
