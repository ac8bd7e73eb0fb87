//! A selection of rows on a GPU, and the launches of kernels/indexing.cu that move them.

use crate::cpu::indexed::Selection;
use crate::cuda::{Argument, Divisor, Grid, Kernel};
use crate::ops::on_gpu::widest_word;
use crate::ops::prelude::*;

/// As [`Selection`], with 64-bit positions in device memory.
pub struct GpuSelection {
    pub length: usize,
    pub inner: usize,
    pub positions: Buffer,
}

impl GpuSelection {
    pub fn upload(call: &Call, Selection { length, inner, positions }: Selection) -> Result<Self> {
        Ok(Self { length, inner, positions: call.upload(&positions)? })
    }

    /// Of the rows for one position, it keeps only the last, so that a scatter has no race.
    pub fn upload_last(call: &Call, mut selection: Selection) -> Result<Self> {
        let positions = &mut selection.positions;
        let mut order = Scratch::new(positions.len())?;
        order.iter_mut().enumerate().for_each(|(row, slot)| *slot = row);
        order.sort_unstable_by_key(|&row| (positions[row], row));
        for pair in order.windows(2) {
            if positions[pair[0]] == positions[pair[1]] {
                positions[pair[0]] = usize::MAX;
            }
        }
        Self::upload(call, selection)
    }

    /// Launches a kernel over `size` selected elements, `per_word` at a time. It takes two arrays, then `options`.
    fn launch(
        &self,
        kernel: Kernel,
        arrays: [usize; 2],
        options: &dyn Argument,
        size: usize,
        per_word: usize,
    ) -> Result<()> {
        let (positions, size) = (self.positions.view(), size / per_word);
        let count = positions.spec().bytes() / size_of::<usize>();
        let divisors = [count, self.inner / per_word].map(Divisor::new);
        kernel.launch_struct(
            positions.device().id,
            Grid::elements(size),
            &[&arrays, options, &positions.address(), &size, &self.length, &divisors],
        )
    }

    fn move_rows(&self, source: Tensor, target: &TensorMut, gathers: bool) -> Result<()> {
        let (arrays, element) = ([source.address(), target.address()], source.dtype.size());
        let word = widest_word([arrays[0], arrays[1], self.inner * element]);
        let size = if gathers { target.size() } else { source.size() };
        self.launch(Kernel::new("indexing", "move"), arrays, &[word, gathers.into()], size, word / element)
    }

    pub fn gather(&self, whole: Tensor, selected: &mut TensorMut) -> Result<()> {
        self.move_rows(whole, selected, true)
    }

    pub fn scatter(&self, selected: Tensor, whole: &mut TensorMut) -> Result<()> {
        self.move_rows(selected, whole, false)
    }

    /// For float32 and float64.
    pub fn scatter_add(&self, selected: Tensor, whole: &mut TensorMut) -> Result<()> {
        let kernel = Kernel::new("indexing", "scatter_add").of(selected.dtype);
        self.launch(kernel, [selected.address(), whole.address()], &(), selected.size(), 1)
    }
}
