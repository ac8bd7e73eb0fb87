//! Sorting on a GPU, with kernels/sorting.cu: short runs by counting, then merges that double their length.

use crate::cuda::{Divisor, Grid, Kernel};
use crate::engine::prelude::*;

/// The length of the runs that the merges start from.
const FIRST_RUN: usize = 16;

/// Room for lines of the kernels' `Key`.
pub struct Keys {
    /// The first has the keys, and each pass of a sort writes to the second.
    buffers: [Buffer; 2],
    size: usize,
    length: usize,
}

impl Keys {
    pub fn new(call: &Call, lines: usize, length: usize) -> Result<Self> {
        let size = lines * length;
        let buffer = || call.scratch(DType::Int64, 2 * size);
        Ok(Self { buffers: [buffer()?, buffer()?], size, length })
    }

    /// It changes when they are sorted.
    pub fn address(&self) -> usize {
        self.buffers[0].view().address()
    }

    /// Puts the `wanted` least keys of each line at its start, in order. `counts` says how many keys each line has,
    /// unless all are full.
    pub fn sort(&mut self, wanted: usize, counts: Option<Tensor>) -> Result<()> {
        let (mut name, mut run) = ("sort_runs", FIRST_RUN);
        loop {
            Kernel::new("sorting", name).launch_struct(
                self.buffers[0].view().device().id,
                Grid::elements(self.size),
                &[
                    &self.buffers.each_ref().map(|buffer| buffer.view().address()),
                    &[counts.map_or(0, Tensor::address), self.size, run, wanted],
                    &Divisor::new(self.length),
                ],
            )?;
            self.buffers.reverse();
            if run >= self.length {
                return Ok(());
            }
            (name, run) = ("merge_runs", 2 * run);
        }
    }
}
