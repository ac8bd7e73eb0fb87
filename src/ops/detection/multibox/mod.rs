//! The layers of SSD: its anchors, its training targets and its detections.

mod gpu;

use super::geometry::{centered, confined, cornered, decode, encode, four, overlap};
use super::matching::pair;
use super::{keep_best, limit, those};
use crate::cpu::threads::{self, PerWorker};
use crate::engine::prelude::*;

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new("_contrib_MultiBoxPrior", "Makes anchors around each pixel of a feature map.", Prior::checked).monitored_as("data")
            .aliases(&["_npx_multibox_prior"]),
        Definition::new(
            "_contrib_MultiBoxTarget",
            "Matches anchors with labelled boxes, and gives each its offsets, their mask and its class.",
            Target::checked,
        )
        .aliases(&["_npx_multibox_target"])
        .inputs(&["anchor", "label", "cls_pred"]),
        Definition::new(
            "_contrib_MultiBoxDetection",
            "Turns predictions into rows of a class, a score and corners. A row that is no detection has class -1.",
            |given: Detection| check_variances(&given.variances).map(|()| given),
        )
        .aliases(&["_npx_multibox_detection"])
        .inputs(&["cls_prob", "loc_pred", "anchor"]),
    ]
}

const VARIANCES: [f32; 4] = [0.1, 0.1, 0.2, 0.2];
const VARIANCES_KIND: &str = "tuple of <float>, optional, default=[0.1,0.1,0.2,0.2]";

fn check_variances(variances: &[f32]) -> Result<()> {
    ensure!(variances.len() == 4, "variances has {} numbers, but must have 4", variances.len());
    Ok(())
}

parameters! {
    struct Prior {
        /// The sizes of anchors, as shares of the image's height. Each goes with the first ratio.
        sizes: Tuple<f32> = Tuple::from_slice(&[1.0]),
        /// Their widths over their heights. Each but the first goes with the first size.
        ratios: Tuple<f32> = Tuple::from_slice(&[1.0]),
        /// Whether to cut anchors at the edges of the image.
        clip: bool = false,
        /// The distance between centres, down and across; one pixel's unless both are positive.
        steps: Tuple<f32> = Tuple::from_slice(&[-1.0, -1.0]),
        /// Where a centre is within its pixel, down and across.
        offsets: Tuple<f32> = Tuple::from_slice(&[0.5, 0.5]),
    }
}

impl Prior {
    fn checked(self) -> Result<Self> {
        ensure!(!self.sizes.is_empty() && !self.ratios.is_empty(), "sizes and ratios must not be empty");
        ensure!(matches!(self.steps[..], [y, x] if y * x >= 0.0), "steps must be two numbers of one sign");
        let is_inside = |offset| (0.0..=1.0).contains(offset);
        ensure!(
            self.offsets.len() == 2 && self.offsets.iter().all(is_inside),
            "offsets must be two numbers from 0 to 1"
        );
        Ok(self)
    }

    fn per_pixel(&self) -> usize {
        self.sizes.len() + self.ratios.len() - 1
    }

    /// The width and the height of one of a pixel's anchors.
    fn anchor_size(&self, kind: usize, [height, width]: [usize; 2]) -> [f32; 2] {
        let size = *self.sizes.get(kind).unwrap_or(&self.sizes[0]);
        let stretch = self.ratios[(kind + 1).saturating_sub(self.sizes.len())].sqrt();
        [size * height as f32 / width as f32 * stretch, size / stretch]
    }

    /// The distances between centres, down and across.
    fn distances(&self, map: [usize; 2]) -> [f32; 2] {
        let has_steps = self.steps.iter().all(|&step| step > 0.0);
        [0, 1].map(|axis| if has_steps { self.steps[axis] } else { 1.0 / map[axis] as f32 })
    }
}

impl Operator for Prior {
    fn reads_only_shapes(&self) -> bool {
        true
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let [.., height, width] = shapes.input_dims::<4>(0)?;
        shapes.set_output(
            0,
            [Some(1), crate::shape::product(&[height, width, Some(self.per_pixel())]), Some(4)],
        )
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (map, anchors) = ([2, 3].map(|axis| call.inputs[0].shape[axis]), &mut call.outputs[0]);
        let (sizes, distances) = (
            Scratch::collect((0..self.per_pixel()).map(|kind| self.anchor_size(kind, map)))?,
            self.distances(map),
        );
        with_type!(any anchors.dtype, T => {
            for (pixel, own) in anchors.data_mut::<T>().chunks_mut(4 * sizes.len()).enumerate() {
                let place = [pixel / map[1], pixel % map[1]];
                let [y, x] = [0, 1].map(|axis| (place[axis] as f32 + self.offsets[axis]) * distances[axis]);
                for (anchor, &[width, height]) in own.as_chunks_mut().0.iter_mut().zip(&*sizes) {
                    *anchor = cornered([x, y, width, height]).map(|at| if self.clip { confined(at, 1.0) } else { at }.cast());
                }
            }
        });
        Ok(())
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.launch(call)
    }
}

parameters! {
    struct Target {
        /// Each box gets its best anchor. If this is positive, so does any anchor that overlaps it by more.
        overlap_threshold: f32 = 0.5,
        /// The class of an anchor that is neither positive nor negative.
        ignore_label: f32 = -1.0,
        /// If positive, only this many anchors for each positive one are negative: those least taken for background.
        negative_mining_ratio: f32 = -1.0,
        /// Mining considers only anchors that overlap every box by less than this.
        negative_mining_thresh: f32 = 0.5,
        /// The fewest negative anchors that mining looks for.
        minimum_negative_samples: i32 = 0,
        /// What the four offsets are divided by.
        variances: Tuple<f32> = Tuple::from_slice(&VARIANCES) => VARIANCES_KIND,
    }
}

impl Target {
    fn checked(self) -> Result<Self> {
        check_variances(&self.variances)?;
        ensure!(
            !self.mines() || self.negative_mining_thresh > 0.0,
            "negative_mining_thresh must be positive"
        );
        Ok(Self { minimum_negative_samples: self.minimum_negative_samples.max(0), ..self })
    }

    fn mines(&self) -> bool {
        self.negative_mining_ratio > 0.0
    }

    fn compute<T: Float>(&self, call: &mut Call) -> Result<()> {
        let [anchors, labels, predictions] = *leading(&mut call.inputs);
        let ((_, most, width), count) = (labels.shape.around(1), anchors.shape[1]);
        let [offsets, masks, classes] = leading(&mut call.outputs);
        offsets.fill(0).and(masks.fill(0)).and(classes.fill(self.ignore_label))?;
        if classes.size() == 0 || most == 0 {
            return Ok(());
        } else if call.device.is_gpu() {
            return self.launch(call);
        }
        let (anchors, pairs) = (anchors.data::<T>(), count.saturating_mul(most));
        let (lists, numbers) =
            (PerWorker::new(pairs)?, PerWorker::<f64>::new(pairs.saturating_add(2 * count + most))?);
        let inputs = labels
            .data::<T>()
            .chunks(most * width)
            .zip(predictions.data::<T>().chunks(predictions.shape[1] * count));
        let [offsets, masks] = [offsets, masks].map(|output| output.data_mut::<T>().chunks_mut(4 * count));
        let images = inputs.zip(offsets.zip(masks).zip(classes.data_mut::<T>().chunks_mut(count)));
        threads::for_each_item(images, |((labels, predictions), ((offsets, masks), classes)), worker| {
            let boxes = labels.chunks(width).take_while(|label| label[0] != -T::ONE).count();
            if boxes == 0 {
                return;
            }
            let overlap_of =
                |at: usize| overlap(four(anchors, at / boxes * 4), four(labels, at % boxes * width + 1));
            lists.with(worker, |list| {
                numbers.with(worker, |numbers| {
                    let (overlaps, rest) = numbers.split_at_mut(count * boxes);
                    let (matches, rest) = rest.split_at_mut(count);
                    overlaps.iter_mut().zip(0..).for_each(|(value, at)| *value = overlap_of(at).to_f64());
                    self.assign(overlaps, matches, &mut rest[..boxes], list);
                    for (anchor, &matched) in
                        matches.iter().enumerate().filter(|(_, matched)| **matched >= 0.0)
                    {
                        let label = &labels[matched as usize * width..];
                        let code = encode(centered(four(label, 1)), centered(four(anchors, 4 * anchor)));
                        (0..4).for_each(|at| offsets[4 * anchor + at] = code[at] / self.variances[at].cast());
                        masks[4 * anchor..][..4].fill(T::ONE);
                        classes[anchor] = label[0] + T::ONE;
                    }
                    let negatives = self.negatives(overlaps, matches, predictions, &mut list[..count], rest);
                    negatives.iter().for_each(|&anchor| classes[anchor] = T::ZERO);
                });
            });
        });
        Ok(())
    }

    /// Gives each anchor the index of its box, or -1. `overlaps` has a row for each anchor.
    fn assign(&self, overlaps: &[f64], matches: &mut [f64], partners: &mut [f64], list: &mut [usize]) {
        matches.iter_mut().chain(&mut *partners).for_each(|partner| *partner = -1.0);
        let touching = those(&mut list[..overlaps.len()], |at| overlaps[at] > 1e-6);
        pair(keep_best(touching, usize::MAX, |at| overlaps[at]), usize::MAX, matches, partners);
        let threshold = f64::from(self.overlap_threshold);
        for (matched, row) in matches.iter_mut().zip(overlaps.chunks(partners.len())) {
            let best = (0..row.len()).fold(0, |best, at| if row[at] > row[best] { at } else { best });
            if *matched < 0.0 && threshold > 0.0 && row[best] > threshold {
                *matched = best as f64;
            }
        }
    }

    /// Lists the anchors that are to learn the background. `hardness` has room for a number for each anchor.
    fn negatives<'a, T: Float>(
        &self,
        overlaps: &[f64],
        matches: &[f64],
        predictions: &[T],
        list: &'a mut [usize],
        hardness: &mut [f64],
    ) -> &'a [usize] {
        if !self.mines() {
            return those(list, |anchor| matches[anchor] < 0.0);
        }
        let (count, boxes) = (matches.len(), overlaps.len() / matches.len());
        let is_far = |anchor| {
            overlaps[anchor * boxes..][..boxes]
                .iter()
                .all(|&value| value < self.negative_mining_thresh.into())
        };
        let candidates = those(list, |anchor| matches[anchor] < 0.0 && is_far(anchor));
        for &anchor in &*candidates {
            // The reciprocal of the background's probability.
            let logits = predictions[anchor..].iter().step_by(count);
            hardness[anchor] = logits.map(|&logit| (logit - predictions[anchor]).to_f64().exp()).sum();
        }
        let positives = matches.iter().filter(|&&matched| matched >= 0.0).count();
        let wanted = (positives as f32 * self.negative_mining_ratio) as usize;
        keep_best(candidates, wanted.max(self.minimum_negative_samples as usize), |anchor| hardness[anchor])
    }
}

impl Operator for Target {
    fn outputs(&self) -> Outputs {
        Outputs::visible(3)
    }

    fn output_name(&self, output: usize) -> Option<String> {
        Some(["loc_target", "loc_mask", "cls_target"][output].into())
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.set_input(0, [Some(1), None, Some(4)])?;
        let ([batch, _, width], count) = (shapes.input_dims(1)?, shapes.input(0).dim(1));
        ensure!(width.is_none_or(|width| width >= 5), "a row of label must have a class and four corners");
        shapes.set_input(2, [batch, None, count])?;
        ensure!(shapes.input(2).dim(1) != Some(0), "cls_pred has no classes");
        (0..2).try_for_each(|output| shapes.set_output(output, [batch, count.map(|count| 4 * count)]))?;
        shapes.set_output(2, [batch, count])
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| with_type!(float call.inputs[0].dtype, T => self.compute::<T>(call)))
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }
}

parameters! {
    struct Detection {
        /// Whether to cut boxes at the edges of the image.
        clip: bool = true,
        /// The least score of a detection.
        threshold: f32 = 0.01,
        /// The class that is the background. The others are numbered without it.
        background_id: i32 = 0,
        /// A box is dropped if it overlaps a better one by this much. Outside (0, 1], nothing is dropped or sorted.
        nms_threshold: f32 = 0.5,
        /// Whether a box also suppresses those of other classes.
        force_suppress: bool = false,
        /// The factors on the four offsets.
        variances: Tuple<f32> = Tuple::from_slice(&VARIANCES) => VARIANCES_KIND,
        /// If positive, only this many of the best boxes are kept.
        nms_topk: i32 = -1,
    }
}

type Row<T> = [T; 6];

impl Detection {
    fn suppresses(&self) -> bool {
        self.nms_threshold > 0.0 && self.nms_threshold <= 1.0
    }

    /// An anchor's row, if it is a detection.
    fn row<T: Float>(&self, [scores, offsets, anchors]: [&[T]; 3], anchor: usize) -> Option<Row<T>> {
        let classes = scores[anchor..].iter().step_by(anchors.len() / 4).zip(0i64..);
        let objects =
            classes.filter(|&(_, class)| class != i64::from(self.background_id)).map(|(&score, _)| score);
        let (score, class) =
            objects.zip(0..).fold((-T::ONE, -1), |best, own| if own.0 > best.0 { own } else { best });
        (class >= 0 && score >= self.threshold.cast()).then(|| {
            let code = std::array::from_fn(|at| offsets[4 * anchor + at] * self.variances[at].cast());
            let corners = cornered(decode(code, centered(four(anchors, 4 * anchor))));
            let [left, top, right, bottom] =
                if self.clip { corners.map(|at| confined(at, T::ONE)) } else { corners };
            [T::from_i64(class), score, left, top, right, bottom]
        })
    }

    /// Sorts `rows`, which start as a copy of `found`, and marks those that are dropped.
    fn suppress<T: Float>(&self, found: &[Row<T>], rows: &mut [Row<T>], list: &mut [usize]) {
        let best = keep_best(those(list, |_| true), limit(self.nms_topk), |at| found[at][1]);
        rows[best.len()..].iter_mut().for_each(|row| row[0] = -T::ONE);
        for (place, &at) in best.iter().enumerate() {
            let own = found[at];
            let is_rival = |row: &&Row<T>| row[0] == own[0] || (self.force_suppress && row[0] >= T::ZERO);
            let covers = |row: &Row<T>| overlap(four(row, 2), four(&own, 2)) >= self.nms_threshold.cast();
            let is_dropped = rows[..place].iter().filter(is_rival).any(covers);
            rows[place] = own;
            if is_dropped {
                rows[place][0] = -T::ONE;
            }
        }
    }

    fn compute<T: Float>(&self, call: &mut Call) -> Result<()> {
        let ([scores, offsets, anchors], output) = (*leading(&mut call.inputs), &mut call.outputs[0]);
        let (_, classes, count) = scores.shape.around(1);
        output.fill(-1)?;
        if scores.size() == 0 {
            return Ok(());
        } else if call.device.is_gpu() {
            return self.launch(call);
        }
        let (mut lists, mut found) =
            (Scratch::<usize>::new(output.size() / 6)?, Scratch::<Row<T>>::new(output.size() / 6)?);
        let inputs = scores.data::<T>().chunks(classes * count).zip(offsets.data::<T>().chunks(4 * count));
        let rows = output.data_mut::<T>().as_chunks_mut::<6>().0.chunks_mut(count);
        let images = inputs.zip(rows).zip(found.chunks_mut(count).zip(lists.chunks_mut(count)));
        threads::for_each_item(images, |(((scores, offsets), rows), (found, list)), _| {
            let mut valid = 0;
            for row in
                (0..count).filter_map(|anchor| self.row::<T>([scores, offsets, anchors.data()], anchor))
            {
                (rows[valid], found[valid]) = (row, row);
                valid += 1;
            }
            if self.suppresses() {
                self.suppress(found, &mut rows[..valid], &mut list[..valid]);
            }
        });
        Ok(())
    }
}

impl Operator for Detection {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let [batch, _, count] = shapes.input_dims(0)?;
        shapes.set_input(1, [batch, count.map(|count| 4 * count)])?;
        shapes.set_input(2, [Some(1), count, Some(4)])?;
        shapes.set_output(0, [batch, count, Some(6)])
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| with_type!(float call.inputs[0].dtype, T => self.compute::<T>(call)))
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }
}
