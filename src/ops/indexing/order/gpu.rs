//! The operators that sort, on a GPU: their elements become keys, and the sorted keys become their results.

use super::{Order, Returns};
use crate::cuda::{Divisor, Grid, Kernel};
use crate::engine::elementwise::GpuElements;
use crate::engine::prelude::*;
use crate::ops::keys::Keys;
use crate::ops::on_gpu::word;

impl Order {
    pub(super) fn launch(&self, call: &mut Call) -> Result<()> {
        let (data, gpu) = (call.inputs[0], call.device.id);
        if data.size() == 0 {
            return Ok(());
        }
        let (outer, length, inner) = self.line.extent(data.shape)?;
        let (count, grid) = (self.count.unwrap_or(length), Grid::elements(data.size()));
        let mut keys = Keys::new(call, outer * inner, length)?;
        let (elements, lines) = (GpuElements::from(data), [length, inner].map(Divisor::new));
        let flip = if self.is_ascend { 0 } else { usize::MAX };
        Kernel::new("sorting", "rank").launch_struct(
            gpu,
            grid,
            &[&elements, &[keys.address(), data.size(), flip], &lines],
        )?;
        keys.sort(count, None)?;

        if self.returns == Returns::Mask {
            call.outputs[0].fill(0)?;
        }
        let (first, last) = (&call.outputs[0], &call.outputs[call.outputs.len() - 1]);
        let has_indices = self.returns != Returns::Mask && last.size() > 0;
        let indices = if has_indices { last.into() } else { GpuElements::default() };
        let target = |kinds: &[Returns]| if kinds.contains(&self.returns) { first.address() } else { 0 };
        let size = outer * count * inner;
        Kernel::new("sorting", "report").launch_struct(
            gpu,
            Grid::elements(size),
            &[
                &[
                    keys.address(),
                    data.address(),
                    target(&[Returns::Values, Returns::Both]),
                    target(&[Returns::Mask]),
                ],
                &indices,
                &word(1.0, data.dtype),
                &[data.dtype.size(), size, length],
                &[count, inner].map(Divisor::new),
            ],
        )
    }
}

/// The position in `(outer, length, inner)` of each of the indices `(outer, count, inner)`.
pub fn locate(call: &Call, indices: Tensor, (length, count, inner): (usize, usize, usize)) -> Result<Buffer> {
    let positions = call.scratch(DType::Int64, indices.size())?;
    Kernel::new("sorting", "locate").launch_struct(
        call.device.id,
        Grid::elements(indices.size()),
        &[
            &GpuElements::from(indices),
            &[positions.view().address(), indices.size(), length],
            &[count, inner].map(Divisor::new),
        ],
    )?;
    Ok(positions)
}
