//! `box_nms`: non-maximum suppression, which keeps the best of each cluster of overlapping boxes.

use crate::cpu::threads;
use crate::ops::prelude::*;

pub fn definition() -> Definition {
    Definition::new(
        "_contrib_box_nms",
        "Sorts boxes by score, drops those that overlap a better one, and pads the result with -1.",
        Ok::<Suppression, _>,
    )
    .aliases(&["_contrib_box_non_maximum_suppression"])
}

choices! { enum Format { Corner = "corner", Center = "center" } }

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
                let mut candidates = Scratch::<[T; 6]>::new(sources.size())?;
                let images = data.data::<T>().chunks(count * width).zip(output.data_mut().chunks_mut(count * width));
                let images = images.zip(sources.data_mut().chunks_mut(count)).zip(candidates.chunks_mut(count));
                threads::for_each_item(images, |(((boxes, output), sources), candidates), _| {
                    self.choose(boxes, width, sources, candidates);
                    self.write(boxes, width, sources, output);
                });
            });
            Ok(())
        })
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

    /// Lists the boxes of one image that survive, the best first, and then -1.
    fn choose<T: Float>(&self, boxes: &[T], width: usize, sources: &mut [i64], kept: &mut [[T; 6]]) {
        sources.iter_mut().zip(0..).for_each(|(source, index)| *source = index);
        if self.topk == 0 {
            return;
        }
        let row = |index: i64| &boxes[index as usize * width..][..width];
        let score = |index| row(index)[self.score_index as usize];
        let class = |index| usize::try_from(self.id_index).ok().map(|column| row(index)[column]);
        let mut valid = 0;
        for index in 0..sources.len() as i64 {
            if score(index) > self.valid_thresh.cast() && class(index) != Some(self.background_id.cast()) {
                sources[valid] = index;
                valid += 1;
            }
        }
        let order = |a: &i64, b: &i64| {
            score(*b).partial_cmp(&score(*a)).unwrap_or(std::cmp::Ordering::Equal).then(a.cmp(b))
        };
        let best = usize::try_from(self.topk).map_or(valid, |topk| topk.min(valid));
        if best < valid {
            sources[..valid].select_nth_unstable_by(best, order);
        }
        sources[..best].sort_unstable_by(order);

        let (mut count, threshold) = (0, self.overlap_thresh.cast::<T>());
        for place in 0..best {
            let index = sources[place];
            let group = class(index).filter(|_| !self.force_suppress).map_or(0, T::to_i64);
            let this = self.measured(row(index), T::from_i64(group));
            if !kept[..count].iter().any(|better| better[5] == this[5] && overlap(better, &this) > threshold)
            {
                (sources[count], kept[count]) = (index, this);
                count += 1;
            }
        }
        sources[count..].fill(-1);
    }

    /// A box's corners, its area, and the group within which it competes.
    fn measured<T: Float>(&self, row: &[T], group: T) -> [T; 6] {
        let given: [T; 4] = std::array::from_fn(|at| row[self.coord_start as usize + at]);
        let ([left, top, right, bottom], [.., width, height]) = match self.in_format {
            Format::Corner => (given, centered(given)),
            Format::Center => (cornered(given), given),
        };
        let area = if width < T::ZERO || height < T::ZERO { T::ZERO } else { width * height };
        [left, top, right, bottom, area, group]
    }

    fn write<T: Float>(&self, boxes: &[T], width: usize, sources: &[i64], output: &mut [T]) {
        for (row, &source) in output.chunks_mut(width).zip(sources) {
            let Ok(source) = usize::try_from(source) else {
                row.fill(-T::ONE);
                continue;
            };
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

fn centered<T: Float>([left, top, right, bottom]: [T; 4]) -> [T; 4] {
    let half = T::from_f64(0.5);
    [(left + right) * half, (top + bottom) * half, right - left, bottom - top]
}

fn cornered<T: Float>([x, y, width, height]: [T; 4]) -> [T; 4] {
    let half = T::from_f64(0.5);
    [x - width * half, y - height * half, x + width * half, y + height * half]
}

/// The intersection over the union of two measured boxes.
#[inline]
fn overlap<T: Float>(a: &[T; 6], b: &[T; 6]) -> T {
    let shared = |axis: usize| {
        let start = if a[axis] > b[axis] { a[axis] } else { b[axis] };
        let end = if a[axis + 2] < b[axis + 2] { a[axis + 2] } else { b[axis + 2] };
        if end > start { end - start } else { T::ZERO }
    };
    let intersection = shared(0) * shared(1);
    intersection / (a[4] + b[4] - intersection)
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
}
