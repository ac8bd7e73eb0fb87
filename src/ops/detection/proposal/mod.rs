//! `Proposal` and `MultiProposal`: the regions that a region proposal network predicts.
//! Coordinates count pixels, and a box includes its last row and column.

mod gpu;

use super::geometry::{centered, confined, cornered, decode, four, overlap};
use super::{keep_best, limit, those};
use crate::cpu::threads;
use crate::engine::prelude::*;

pub fn definitions() -> Vec<Definition> {
    let define = |name, summary, is_batched| {
        Definition::new(name, summary, move |given| Proposal::new(given, is_batched)).inputs(&[
            "cls_prob",
            "bbox_pred",
            "im_info",
        ])
    };
    vec![
        define(
            "_contrib_Proposal",
            "Picks the best regions of one image from predictions for anchors.",
            false,
        ),
        define(
            "_contrib_MultiProposal",
            "Picks the best regions of each image from predictions for anchors.",
            true,
        ),
    ]
}

parameters! {
    struct Parameters {
        /// If positive, only this many of the best boxes take part in suppression.
        rpn_pre_nms_top_n: i32 = 6000,
        /// The regions for each image. If fewer survive, they repeat.
        rpn_post_nms_top_n: i32 = 300,
        /// A box is dropped if it overlaps a better one by more than this.
        threshold: f32 = 0.7,
        /// A box with a shorter side, before the image was scaled, gets the score -1.
        rpn_min_size: i32 = 16,
        /// The sizes of anchors, in strides.
        scales: Tuple<f32> = Tuple::from_slice(&[4.0, 8.0, 16.0, 32.0]),
        /// Their heights over their widths.
        ratios: Tuple<f32> = Tuple::from_slice(&[0.5, 1.0, 2.0]),
        /// The pixels of the image for each of the feature map.
        feature_stride: i32 = 16,
        /// Also returns the scores.
        output_score: bool = false,
        /// Whether the predictions are shifts of an anchor's edges.
        iou_loss: bool = false,
    }
}

struct Proposal {
    given: Parameters,
    is_batched: bool,
}

/// The box as a span of the plane, whose size is the number of its pixels.
fn spanned<T: Float>([left, top, right, bottom]: [T; 4]) -> [T; 4] {
    [left, top, right + T::ONE, bottom + T::ONE]
}

impl Proposal {
    fn new(given: Parameters, is_batched: bool) -> Result<Self> {
        ensure!(given.rpn_post_nms_top_n > 0, "rpn_post_nms_top_n must be positive");
        ensure!(given.feature_stride > 0, "feature_stride must be positive");
        ensure!(!given.scales.is_empty() && !given.ratios.is_empty(), "scales and ratios must not be empty");
        Ok(Self { given, is_batched })
    }

    fn kinds(&self) -> usize {
        self.given.scales.len().saturating_mul(self.given.ratios.len())
    }

    /// Its width and height, from the first pixel to the last.
    fn anchor_size(&self, kind: usize) -> [f32; 2] {
        let (Parameters { scales, ratios, .. }, stride) = (&self.given, self.given.feature_stride as f32);
        let (scale, ratio) = (scales[kind % scales.len()], ratios[kind / scales.len()]);
        let width = ((stride * stride / ratio).floor().sqrt() + 0.5).floor();
        [width * scale - 1.0, (width * ratio + 0.5).floor() * scale - 1.0]
    }

    fn anchor<T: Float>(&self, kind: usize, row: usize, column: usize) -> [T; 4] {
        let ([width, height], stride) = (self.anchor_size(kind), self.given.feature_stride as f32);
        let [x, y] = [column, row].map(|at| at as f32 * stride + 0.5 * (stride - 1.0));
        cornered([x, y, width, height]).map(f32::cast)
    }

    /// The corners and the score that are predicted for each anchor of an image.
    fn predict<T: Float>(&self, [scores, offsets, image]: [&[T]; 3], width: usize, boxes: &mut [[T; 5]]) {
        let (kinds, pixels) = (self.kinds(), boxes.len() / self.kinds());
        let least = self.given.rpn_min_size.cast::<T>() * image[2];
        let real = [0, 1].map(|axis| (image[axis] / self.given.feature_stride.cast()).to_i64());
        for (index, predicted) in boxes.iter_mut().enumerate() {
            let (pixel, kind) = (index / kinds, index % kinds);
            let anchor = self.anchor::<T>(kind, pixel / width, pixel % width);
            let code: [T; 4] = std::array::from_fn(|at| offsets[(4 * kind + at) * pixels + pixel]);
            let moved = if self.given.iou_loss {
                std::array::from_fn(|at| anchor[at] + code[at])
            } else {
                let [left, top, right, bottom] = cornered(decode(code, centered(spanned(anchor))));
                [left, top, right - T::ONE, bottom - T::ONE]
            };
            let [left, top, right, bottom] =
                std::array::from_fn(|at| confined(moved[at], image[1 - at % 2] - T::ONE));
            let is_small = right - left + T::ONE < least || bottom - top + T::ONE < least;
            let is_padding = (pixel / width) as i64 >= real[0] || (pixel % width) as i64 >= real[1];
            let margin = if is_small { least / T::from_i64(2) } else { T::ZERO };
            let score =
                if is_small || is_padding { -T::ONE } else { scores[(kinds + kind) * pixels + pixel] };
            *predicted = [left - margin, top - margin, right + margin, bottom + margin, score];
        }
    }

    /// The boxes that survive suppression, the best first.
    fn survivors<'a, T: Float>(&self, boxes: &[[T; 5]], list: &'a mut [usize]) -> &'a [usize] {
        let best = keep_best(those(list, |_| true), limit(self.given.rpn_pre_nms_top_n), |at| boxes[at][4]);
        let (mut count, span) = (0, |at: usize| spanned(four(&boxes[at], 0)));
        for place in 0..best.len() {
            let own = span(best[place]);
            if count == limit(self.given.rpn_post_nms_top_n) {
                break;
            } else if !best[..count].iter().any(|&at| overlap(span(at), own) > self.given.threshold.cast()) {
                best[count] = best[place];
                count += 1;
            }
        }
        &best[..count]
    }

    fn compute<T: Float>(&self, call: &mut Call) -> Result<()> {
        let (shape, wanted) = (call.inputs[0].shape, limit(self.given.rpn_post_nms_top_n));
        let ([scores, offsets, images], count) =
            (leading(&mut call.inputs).map(Tensor::data::<T>), shape.around(0).2 / 2);
        let (mut lists, mut boxes) =
            (Scratch::new(scores.len() / 2)?, Scratch::<[T; 5]>::new(scores.len() / 2)?);
        let [regions, ratings] = leading(&mut call.outputs).each_mut().map(TensorMut::data_mut::<T>);
        let outputs = regions.chunks_mut(5 * wanted).zip(ratings.chunks_mut(wanted));
        let work = outputs.zip(boxes.chunks_mut(count).zip(lists.chunks_mut(count))).enumerate();
        threads::for_each_item(work, |(image, ((regions, ratings), (boxes, list))), _| {
            self.predict(
                [&scores[2 * count * image..], &offsets[4 * count * image..], &images[3 * image..]],
                shape[3],
                boxes,
            );
            let chosen = self.survivors(boxes, list).iter().cycle();
            for ((region, rating), &at) in regions.chunks_mut(5).zip(ratings).zip(chosen) {
                (region[0], *rating) = (T::from_i64(image as i64), boxes[at][4]);
                region[1..].copy_from_slice(&boxes[at][..4]);
            }
        });
        Ok(())
    }
}

impl Operator for Proposal {
    fn outputs(&self) -> Outputs {
        Outputs { visible: 1 + usize::from(self.given.output_score), total: 2 }
    }

    fn output_name(&self, output: usize) -> Option<String> {
        Some(["output", "score"][output].into())
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let planes = |each: usize| Some(self.kinds().saturating_mul(each));
        shapes.set_input(0, [(!self.is_batched).then_some(1), planes(2), None, None])?;
        let [batch, _, height, width] = shapes.input_dims(0)?;
        ensure!(height != Some(0) && width != Some(0), "cls_prob has no anchors to choose from");
        shapes.set_input(1, [batch, planes(4), height, width])?;
        shapes.set_input(2, [batch, Some(3)])?;
        let count = batch.map(|batch| batch.saturating_mul(limit(self.given.rpn_post_nms_top_n)));
        shapes.set_output(0, [count, Some(5)])?;
        shapes.set_output(1, [count, Some(1)])
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| with_type!(float call.inputs[0].dtype, T => self.compute::<T>(call)))
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| self.launch(call))
    }
}
