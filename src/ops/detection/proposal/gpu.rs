//! The launches of kernels/proposal.cu.

use super::Proposal;
use crate::cuda::{Divisor, Kernel};
use crate::engine::prelude::*;
use crate::memory::heap;
use crate::ops::detection::limit;
use crate::ops::detection::ranking::{Ranking, by_image};
use crate::ops::detection::survivors::{Layout, Rows, Rule, Survivors};

impl Proposal {
    pub(super) fn launch(&self, call: &mut Call) -> Result<()> {
        let (scores, given, gpu) = (call.inputs[0], &self.given, call.device.id);
        if scores.size() == 0 {
            return Ok(());
        }
        let (images, pixels) = (scores.shape[0], scores.shape[2] * scores.shape[3]);
        let ranking = Ranking::new(call, images, self.kinds() * pixels)?;
        let sizes = call.upload(&heap::collect((0..self.kinds()).map(|kind| self.anchor_size(kind)))?)?;
        let boxes = call.scratch(scores.dtype, 5 * images * ranking.length)?;
        Kernel::new("proposal", "predict").of(scores.dtype).launch_struct(
            gpu,
            ranking.grid(),
            &[
                &ranking.fields(),
                &call.input_addresses::<3>(),
                &[sizes.view().address(), boxes.view().address(), pixels],
                &[given.feature_stride, given.rpn_min_size, given.iou_loss.into()].map(i64::from),
                &[self.kinds(), scores.shape[3]].map(Divisor::new),
            ],
        )?;

        let (candidates, wanted) = (limit(given.rpn_pre_nms_top_n), limit(given.rpn_post_nms_top_n));
        let rows =
            Rows { values: boxes.view(), width: 5, coordinates: 0, layout: Layout::Pixels, group: None };
        let rule = Rule { candidates, most: wanted, threshold: given.threshold, is_inclusive: false };
        let survivors = Survivors::new(call, ranking, rows, rule)?;
        Kernel::new("proposal", "write").of(scores.dtype).launch_struct(
            gpu,
            by_image(images, wanted),
            &[&survivors.fields(), &boxes.view().address(), &call.output_addresses::<2>(), &wanted],
        )
    }
}
