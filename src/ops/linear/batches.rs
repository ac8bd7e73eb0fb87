//! Products of matrices that lie within larger arrays, on any device.

use crate::cpu::gemm::{self, Matrix, Output};
use crate::cuda::{self, Gemm};
use crate::engine::prelude::*;
use crate::ops::on_gpu::launch_gemm;

/// Row-major matrices within a tensor. Distances count elements.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub tensor: Tensor<'a>,
    pub start: usize,
    /// As stored.
    pub rows: usize,
    pub columns: usize,
    pub row_stride: usize,
    pub batch_stride: usize,
    pub is_transposed: bool,
    /// After how many products the same matrices are used again, if they are.
    pub cycle: Option<usize>,
}

impl<'a> Batch<'a> {
    pub fn dense(tensor: Tensor<'a>, rows: usize, columns: usize) -> Self {
        let (row_stride, batch_stride) = (columns, rows * columns);
        Self { tensor, start: 0, rows, columns, row_stride, batch_stride, is_transposed: false, cycle: None }
    }

    pub fn transposed(self) -> Self {
        Self { is_transposed: !self.is_transposed, ..self }
    }

    pub fn cycling(self, cycle: usize) -> Self {
        Self { cycle: Some(cycle), ..self }
    }

    fn size(&self) -> [usize; 2] {
        if self.is_transposed { [self.columns, self.rows] } else { [self.rows, self.columns] }
    }

    fn start_of(&self, item: usize) -> usize {
        self.start + self.cycle.map_or(item, |cycle| item % cycle) * self.batch_stride
    }

    /// The matrices of the products `first`, `first + step` and so on, where `step` is a multiple of any cycle.
    fn on_gpu(&self, first: usize, step: usize) -> cuda::Matrix {
        cuda::Matrix {
            address: self.tensor.address() + self.start_of(first) * self.tensor.dtype.size(),
            row_stride: self.row_stride,
            batch_stride: self.start_of(step) - self.start,
            transposed: self.is_transposed,
        }
    }
}

/// Writes `count` products, times `scale`, one after another. Only `left` may cycle.
pub fn multiply(count: usize, left: Batch, right: Batch, scale: f64, output: &mut TensorMut) -> Result<()> {
    let ([m, k], [_, n], dtype) = (left.size(), right.size(), output.dtype);
    if output.size() == 0 || k == 0 {
        return output.fill(0);
    }
    if left.tensor.device().is_gpu() {
        let (step, results) = (left.cycle.unwrap_or(1), Batch::dense(output.view(), m, n));
        return (0..step).try_for_each(|first| {
            let [a, b, c] = [left, right, results].map(|batch| batch.on_gpu(first, step));
            launch_gemm(
                left.tensor.device(),
                Gemm { dtype, batches: count / step, m, n, k, alpha: scale, a, b, beta: 0.0, c },
            )
        });
    }
    with_type!(float dtype, T => {
        let [left, right] = [left, right].map(|batch| move |item| {
            let data = &batch.tensor.data::<T>()[batch.start_of(item)..];
            Matrix::strided(data, batch.rows, batch.columns, batch.row_stride).transposed_if(batch.is_transposed)
        });
        let scaling = |_, _, values: &mut [T]| values.iter_mut().for_each(|value| *value *= scale.cast::<T>());
        let output = Output::overwrite(output.data_mut()).finish((scale != 1.0).then_some(&scaling));
        gemm::multiply_each(count, &left, &right, output)
    })
}
