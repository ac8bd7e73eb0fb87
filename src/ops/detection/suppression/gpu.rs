//! The launches of kernels/suppression.cu.

use super::{Restore, Suppression};
use crate::cuda::{Divisor, Grid, Kernel};
use crate::engine::prelude::*;
use crate::ops::detection::geometry::Format;
use crate::ops::detection::limit;
use crate::ops::detection::ranking::Ranking;
use crate::ops::detection::survivors::{Layout, Rows, Rule, Survivors};

enum Conversion {
    None,
    ToCentre,
    ToCorners,
}

impl Suppression {
    pub(super) fn launch(&self, call: &mut Call) -> Result<()> {
        let data = call.inputs[0];
        if data.size() == 0 {
            return Ok(());
        }
        let (_, count, width) = data.shape.around(data.shape.rank() - 2);
        let survivors = (self.topk != 0).then(|| self.survivors(call)).transpose()?;
        let conversion = match self.out_format {
            format if format == self.in_format || self.topk == 0 => Conversion::None,
            Format::Center => Conversion::ToCentre,
            Format::Corner => Conversion::ToCorners,
        };
        Kernel::new("suppression", "write").of(data.dtype).launch_struct(
            call.device.id,
            Grid::elements(data.size()),
            &[
                &survivors.as_ref().map(Survivors::fields).unwrap_or_default(),
                &data.address(),
                &call.output_addresses::<2>(),
                &[data.size(), self.coord_start as usize, conversion as usize],
                &[count, width].map(Divisor::new),
            ],
        )
    }

    fn survivors(&self, call: &Call) -> Result<Survivors> {
        let data = call.inputs[0];
        let (images, count, width) = data.shape.around(data.shape.rank() - 2);
        let ranking = Ranking::new(call, images, count)?;
        Kernel::new("suppression", "list_valid").of(data.dtype).launch_struct(
            call.device.id,
            ranking.grid(),
            &[
                &ranking.fields(),
                &[data.address(), width],
                &[self.score_index, self.id_index, self.background_id].map(i64::from),
                &f64::from(self.valid_thresh),
            ],
        )?;
        let rows = Rows {
            values: data,
            width,
            coordinates: self.coord_start as usize,
            layout: if self.in_format == Format::Center { Layout::Centre } else { Layout::Corners },
            group: usize::try_from(self.id_index).ok().filter(|_| !self.force_suppress),
        };
        let rule = Rule {
            candidates: limit(self.topk),
            most: usize::MAX,
            threshold: self.overlap_thresh,
            is_inclusive: false,
        };
        Survivors::new(call, ranking, rows, rule)
    }
}

impl Restore {
    pub(super) fn launch(call: &mut Call) -> Result<()> {
        let head = call.inputs[0];
        let (_, count, width) = head.shape.around(head.shape.rank() - 2);
        call.outputs[0].fill(0)?;
        Kernel::new("suppression", "restore").launch_struct(
            call.device.id,
            Grid::elements(head.size()),
            &[
                &call.input_addresses::<2>(),
                &[call.outputs[0].address(), head.size(), head.dtype.size()],
                &[count, width].map(Divisor::new),
            ],
        )
    }
}
