//! A selection of rows on a GPU, and the launches of kernels/indexing.cu that move them.

use bytemuck::{Pod, Zeroable};

use crate::cpu::indexed::Selection;
use crate::cuda::{Divisor, Grid, Kernel};
use crate::engine::prelude::*;
use crate::memory::heap;
use crate::ops::on_gpu::widest_word;
use crate::ops::sums::Sums;

/// As [`Selection`], with 64-bit positions in device memory.
pub struct GpuSelection {
    pub length: usize,
    pub inner: usize,
    pub positions: Buffer,
}

/// `Selection` in the kernels.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Selected {
    positions: usize,
    size: usize,
    length: usize,
    divisors: [Divisor; 2],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Move {
    arrays: [usize; 2],
    word: usize,
    gathers: usize,
    selected: Selected,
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

    /// For a kernel over `size` selected elements, `per_word` at a time.
    fn selected(&self, size: usize, per_word: usize) -> Selected {
        let positions = self.positions.view();
        let divisors =
            [positions.spec().bytes() / size_of::<usize>(), self.inner / per_word].map(Divisor::new);
        Selected { positions: positions.address(), size: size / per_word, length: self.length, divisors }
    }

    fn job(&self, source: Tensor, target: &TensorMut, gathers: bool) -> Move {
        let (arrays, element) = ([source.address(), target.address()], source.dtype.size());
        let word = widest_word([arrays[0], arrays[1], self.inner * element]);
        let size = if gathers { target.size() } else { source.size() };
        Move { arrays, word, gathers: gathers.into(), selected: self.selected(size, word / element) }
    }

    fn move_rows(&self, source: Tensor, target: &TensorMut, gathers: bool) -> Result<()> {
        let job = self.job(source, target, gathers);
        Kernel::new("indexing", "move").launch(source.device().id, Grid::elements(job.selected.size), &[&job])
    }

    /// Does several scatters in one launch.
    pub fn scatter_all<'a, 'b: 'a>(
        call: &Call,
        parts: impl Iterator<Item = ((&'a Self, Tensor<'a>), &'a TensorMut<'b>)>,
    ) -> Result<()> {
        let jobs =
            heap::collect(parts.map(|((selection, selected), whole)| selection.job(selected, whole, false)))?;
        let largest = jobs.iter().map(|job| job.selected.size).max().unwrap_or(0);
        call.launch_all(Kernel::new("indexing", "move_all"), Grid::elements(largest), &jobs)
    }

    pub fn gather(&self, whole: Tensor, selected: &mut TensorMut) -> Result<()> {
        self.move_rows(whole, selected, true)
    }

    pub fn scatter(&self, selected: Tensor, whole: &mut TensorMut) -> Result<()> {
        self.move_rows(selected, whole, false)
    }

    /// `whole` is float32 or float64 zeros.
    pub fn scatter_add(&self, selected: Tensor, whole: &mut TensorMut) -> Result<()> {
        let kernel = Kernel::new("indexing", "scatter_add").of(selected.dtype);
        let (gpu, size) = (selected.device().id, selected.size());
        Sums::accumulate(whole, |sums| {
            kernel.launch_struct(
                gpu,
                Grid::elements(size),
                &[&selected.address(), &sums, &self.selected(size, 1)],
            )
        })
    }
}
