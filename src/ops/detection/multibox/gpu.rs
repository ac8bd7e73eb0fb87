//! The launches of kernels/multibox.cu.

use super::{Detection, Prior, Target};
use crate::cuda::{Divisor, Grid, Kernel};
use crate::engine::elementwise::GpuElements;
use crate::engine::prelude::*;
use crate::memory::heap;
use crate::ops::detection::limit;
use crate::ops::detection::matching::pair_on_gpu;
use crate::ops::detection::ranking::{Ranking, by_image, counters};
use crate::ops::detection::survivors::{Layout, Rows, Rule, Survivors};

fn widened(variances: &[f32]) -> [f64; 4] {
    std::array::from_fn(|at| variances[at].into())
}

impl Prior {
    pub(super) fn launch(&self, call: &mut Call) -> Result<()> {
        let (map, count) = ([2, 3].map(|axis| call.inputs[0].shape[axis]), call.outputs[0].size() / 4);
        let sizes =
            call.upload(&heap::collect((0..self.per_pixel()).map(|kind| self.anchor_size(kind, map)))?)?;
        Kernel::new("multibox", "prior").launch_struct(
            call.device.id,
            Grid::elements(count),
            &[
                &GpuElements::from(&call.outputs[0]),
                &[sizes.view().address(), count, self.clip.into()],
                &[[self.offsets[0], self.offsets[1]], self.distances(map)],
                &[self.per_pixel(), map[1]].map(Divisor::new),
            ],
        )
    }
}

impl Target {
    /// No input is empty, and the outputs are those of images without boxes.
    pub(super) fn launch(&self, call: &Call) -> Result<()> {
        let (anchors, labels, predictions) = (call.inputs[0], call.inputs[1], call.inputs[2]);
        let ((images, most, width), count) = (labels.shape.around(1), anchors.shape[1]);
        let (gpu, dtype) = (call.device.id, anchors.dtype);
        let overlaps = [anchors.address(), labels.address(), most, width];
        let mut partners = [call.scratch(dtype, images * count)?, call.scratch(dtype, images * most)?];
        partners.iter_mut().try_for_each(|partners| partners.view_mut().fill(-1))?;
        pair_on_gpu(call, "multibox", &overlaps, images, usize::MAX, partners.each_ref().map(Buffer::view))?;

        let (mut negatives, positives) = (Ranking::new(call, images, count)?, counters(call, images)?);
        let [offsets, masks, classes] = call.output_addresses();
        Kernel::new("multibox", "assign").of(dtype).launch_struct(
            gpu,
            negatives.grid(),
            &[
                &[negatives.fields(), overlaps],
                &[partners[0].view(), predictions, positives.view()].map(Tensor::address),
                &[offsets, masks, classes, predictions.shape[1], self.mines().into()],
                &[self.overlap_threshold, self.negative_mining_thresh].map(f64::from),
                &widened(&self.variances),
            ],
        )?;
        if !self.mines() {
            return Ok(());
        }
        negatives.keep_best(usize::MAX)?;
        Kernel::new("multibox", "mine").of(dtype).launch_struct(
            gpu,
            negatives.grid(),
            &[
                &negatives.fields(),
                &[positives.view().address(), classes, self.minimum_negative_samples as usize],
                &f64::from(self.negative_mining_ratio),
            ],
        )
    }
}

impl Detection {
    /// No input is empty, and the output is all -1.
    pub(super) fn launch(&self, call: &Call) -> Result<()> {
        let (images, classes, count) = call.inputs[0].shape.around(1);
        let (gpu, dtype, output) = (call.device.id, call.inputs[0].dtype, call.outputs[0].address());
        let kernel = |name| Kernel::new("multibox", name).of(dtype);
        let ranking = Ranking::new(call, images, count)?;
        let tiles = count.div_ceil(ranking.grid().threads[0] as usize);
        let (rows, tallies) =
            (call.scratch(dtype, 6 * images * count)?, call.scratch(DType::Int64, images * tiles)?);
        let found = [rows.view().address(), tallies.view().address(), images, count, tiles];
        kernel("detect").launch_struct(
            gpu,
            ranking.grid(),
            &[
                &found,
                &call.input_addresses::<3>(),
                &[classes as i64, self.background_id.into(), self.clip.into()],
                &f64::from(self.threshold),
                &widened(&self.variances),
            ],
        )?;
        let candidates = if self.suppresses() { limit(self.nms_topk).min(count) } else { count };
        kernel("compact").launch_struct(
            gpu,
            ranking.grid(),
            &[&found, &ranking.fields(), &[output, candidates]],
        )?;
        if !self.suppresses() {
            return Ok(());
        }

        let group = (!self.force_suppress).then_some(0);
        let rows = Rows { values: rows.view(), width: 6, coordinates: 2, layout: Layout::Corners, group };
        let rule = Rule { candidates, most: usize::MAX, threshold: self.nms_threshold, is_inclusive: true };
        let survivors = Survivors::new(call, ranking, rows, rule)?;
        kernel("write").launch_struct(
            gpu,
            by_image(images, candidates),
            &[&found, &survivors.fields(), &output],
        )
    }
}
