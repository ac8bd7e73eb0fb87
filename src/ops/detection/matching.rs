//! `bipartite_matching`: pairs rows with columns greedily, the best score first.

use super::{keep_best, limit, those};
use crate::cpu::threads;
use crate::cuda::{Argument, Divisor, Grid, Kernel};
use crate::engine::prelude::*;

pub fn definitions() -> Vec<Definition> {
    vec![Definition::new(
        "_contrib_bipartite_matching",
        "Pairs rows with columns by their scores, and gives each one's partner, or -1.",
        Ok::<Matching, _>,
    )]
}

parameters! {
    struct Matching {
        /// Whether lower scores are better.
        is_ascend: bool = false,
        /// A pair's score must be better than this.
        threshold: f32,
        /// If positive, the most pairs to make.
        topk: i32 = -1,
    }
}

/// Makes up to `most` pairs from `candidates`, which index a matrix and are in order. Rows and columns start
/// with a negative partner.
pub fn pair<T: Float>(candidates: &[usize], most: usize, rows: &mut [T], columns: &mut [T]) {
    let mut left = most.min(rows.len()).min(columns.len());
    for &candidate in candidates {
        let (row, column) = (candidate / columns.len(), candidate % columns.len());
        if left == 0 {
            return;
        } else if rows[row] < T::ZERO && columns[column] < T::ZERO {
            (rows[row], columns[column]) = (T::from_i64(column as i64), T::from_i64(row as i64));
            left -= 1;
        }
    }
}

/// Likewise for each of `images` matrices, none empty, with the `MATCHING_KERNELS` of a file and its `Scores`.
/// `partners` are those of the rows and of the columns.
pub fn pair_on_gpu(
    call: &Call,
    file: &'static str,
    scores: &dyn Argument,
    images: usize,
    most: usize,
    partners: [Tensor; 2],
) -> Result<()> {
    let [rows, columns] = partners.map(|partners| partners.size() / images);
    let best = call.scratch(DType::Int64, 2 * images * columns)?;
    let threads = rows.max(columns).next_multiple_of(32).min(256) as u32;
    [("start", images * columns), ("pair", images)].into_iter().try_for_each(|(name, blocks)| {
        Kernel::new(file, name).of(partners[0].dtype).launch_struct(
            call.device.id,
            Grid::blocks(blocks, threads),
            &[
                &[best.view(), partners[0], partners[1]].map(Tensor::address),
                &[images, rows, most.min(rows).min(columns)],
                &Divisor::new(columns),
                scores,
            ],
        )
    })
}

impl Operator for Matching {
    fn outputs(&self) -> Outputs {
        Outputs::visible(2)
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let data = shapes.input(0);
        let Some(dims) = data.dims() else { return Ok(()) };
        let [batch @ .., rows, columns] = dims else { bail!("data must have at least 2 axes") };
        shapes.set_output(0, batch.iter().chain([rows]).copied().collect::<PartialShape>())?;
        shapes.set_output(1, batch.iter().chain([columns]).copied().collect::<PartialShape>())
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| {
            call.outputs.iter_mut().try_for_each(|output| output.fill(-1))?;
            let (data, [rows, columns]) = (call.inputs[0], leading(&mut call.outputs));
            let (images, height, width) = data.shape.around(data.shape.rank() - 2);
            if data.size() == 0 {
                return Ok(());
            } else if call.device.is_gpu() {
                let threshold = f64::from(self.threshold).to_bits() as usize;
                let scores = [data.address(), height, width, self.is_ascend.into(), threshold];
                let partners = [0, 1].map(|output| call.outputs[output].view());
                return pair_on_gpu(call, "matching", &scores, images, limit(self.topk), partners);
            }
            let mut lists = Scratch::new(data.size())?;
            with_type!(float data.dtype, T => {
                let sign = if self.is_ascend { -1.0 } else { 1.0 };
                let matrices = data.data::<T>().chunks(height * width).zip(lists.chunks_mut(height * width));
                let partners = rows.data_mut::<T>().chunks_mut(height).zip(columns.data_mut().chunks_mut(width));
                threads::for_each_item(matrices.zip(partners), |((scores, list), (rows, columns)), _| {
                    let good = those(list, |at| scores[at] * sign > self.threshold.cast::<T>() * sign);
                    pair(keep_best(good, usize::MAX, |at| scores[at] * sign), limit(self.topk), rows, columns);
                });
            });
            Ok(())
        })
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }
}
