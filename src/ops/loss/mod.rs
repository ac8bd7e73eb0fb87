//! Losses, and the output layers whose gradient is that of a loss which they never compute.

mod ctc;
mod hawkes;
mod make_loss;
mod margin;
mod regression;
mod softmax;
mod sparseness;

use crate::cuda::{Grid, Kernel};
use crate::engine::elementwise::GpuElements;
use crate::engine::prelude::*;

pub fn definitions() -> Vec<Definition> {
    let families = [make_loss::definitions, regression::definitions, softmax::definitions];
    families
        .iter()
        .flat_map(|family| family())
        .chain([ctc::definition(), margin::definition()])
        .map(Definition::gpu_kernel)
        .chain([hawkes::definition(), sparseness::definition()])
        .collect()
}

choices! { enum Normalization { Null = "null", Batch = "batch", Valid = "valid" } }

/// Which elements count towards [`Normalization::Valid`].
enum Valid {
    Above(f64),
    OtherThan(i64),
}

impl Valid {
    /// Counts them on a GPU, into one number that stays there.
    fn count(self, call: &Call, values: Tensor) -> Result<Buffer> {
        /// So many for each thread keep the blocks' atomic sums few.
        const EACH: usize = 16;
        let mut count = call.scratch(DType::Int64, 1)?;
        count.view_mut().fill(0)?;
        let (has_threshold, threshold, ignored) = match self {
            Self::Above(threshold) => (1usize, threshold, 0),
            Self::OtherThan(label) => (0, 0.0, label),
        };
        Kernel::new("loss", "count_valid").launch_struct(
            call.device.id,
            Grid::elements(values.size().div_ceil(EACH)),
            &[
                &GpuElements::from(values),
                &values.size(),
                &count.view().address(),
                &has_threshold,
                &threshold,
                &ignored,
            ],
        )?;
        Ok(count)
    }
}
