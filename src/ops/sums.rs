//! Sums to which any thread of a kernel may add: the host's side of kernels/sums.cuh.

use bytemuck::{Pod, Zeroable};

use crate::cuda::{self, Grid, Kernel};
use crate::engine::prelude::*;

enum Summing {
    InAnyOrder,
    FindLargest,
    InFixedPoint,
}

/// `Sums` in the kernels.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Sums {
    values: usize,
    digits: usize,
    summing: usize,
}

impl Sums {
    /// For a kernel that has such a field, in a launch that writes to the array but adds nothing.
    pub fn plain(output: &TensorMut) -> Self {
        Self { values: output.address(), digits: 0, summing: Summing::InAnyOrder as usize }
    }

    /// Has `launch` add its terms to `output`, which is float32 or float64 zeros. If results must repeat, it is
    /// called twice, and must give the same terms each time.
    pub fn accumulate(output: &mut TensorMut, launch: impl Fn(Self) -> Result<()>) -> Result<()> {
        if !cuda::is_deterministic()? {
            return launch(Self::plain(output));
        }
        let (device, size) = (output.view().device(), output.size());
        let shape = Shape::new([size, output.dtype.size() / 4])?;
        let mut digits = Buffer::new(Spec::new(shape, DType::Int64), device)?;
        digits.view_mut().fill(0)?;
        let sums = |summing: Summing| Self {
            values: output.address(),
            digits: digits.view().address(),
            summing: summing as usize,
        };
        launch(sums(Summing::FindLargest))?;
        launch(sums(Summing::InFixedPoint))?;
        let finish = Kernel::new("sums", "finish").of(output.dtype);
        finish.launch_struct(device.id, Grid::elements(size), &[&sums(Summing::InFixedPoint), &size])
    }
}
