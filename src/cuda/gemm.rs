//! Batched matrix products: by cuBLAS where it loads, and by kernels/gemm.cu elsewhere.

use super::blas;
use super::gpu::Gpu;
use super::launch::{Grid, Kernel};
use crate::dtype::DType;
use crate::error::{Error, Result};

/// A batch of row-major matrices in device memory. Strides count elements.
#[derive(Clone, Copy, Debug)]
pub struct Matrix {
    pub address: usize,
    /// From one stored row to the next.
    pub row_stride: usize,
    /// From one matrix to the next. With 0, every product uses the same operand.
    pub batch_stride: usize,
    /// Whether the matrix is the transpose of what is stored.
    pub transposed: bool,
}

impl Matrix {
    /// Matrices of `rows` by `columns`, stored one after another without gaps.
    pub fn dense(address: usize, rows: usize, columns: usize) -> Self {
        Self { address, row_stride: columns, batch_stride: rows * columns, transposed: false }
    }

    pub fn transpose(self) -> Self {
        Self { transposed: !self.transposed, ..self }
    }

    /// The kernels' `Strided`.
    fn strided(self) -> [usize; 4] {
        let (row, column) = if self.transposed { (1, self.row_stride) } else { (self.row_stride, 1) };
        [self.address, self.batch_stride, row, column]
    }
}

/// `c = alpha * a * b + beta * c` for each of `batches`, where `a` is `m` by `k` and `b` is `k` by `n`.
/// With a `beta` of zero, `c` is not read. float16 is summed in float32.
#[derive(Clone, Copy, Debug)]
pub struct Gemm {
    pub dtype: DType,
    pub batches: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub alpha: f64,
    pub a: Matrix,
    pub b: Matrix,
    pub beta: f64,
    pub c: Matrix,
}

impl Gemm {
    /// Queues the products.
    pub fn launch(&self, gpu: u32) -> Result<()> {
        /// Large tiles load half as much for each product, but fewer than this leave processors idle.
        const ENOUGH_TILES: usize = 128;

        let &Self { dtype, batches, m, n, k, alpha, a, b, beta, c } = self;
        if !dtype.is_float() {
            return Err(Error::not_implemented(format!("a GPU has no matrix product for {dtype}")));
        }
        let device = Gpu::get(gpu)?;
        if batches == 0 || m == 0 || n == 0 || blas::multiply(device, self)? {
            return Ok(());
        }
        let tiles = |side| batches * m.div_ceil(side) * n.div_ceil(side);
        let large = dtype != DType::Float64 && m.min(n) > 64 && tiles(128) >= ENOUGH_TILES;
        let (name, side) = if large { ("gemm_large", 128) } else { ("gemm_small", 64) };
        Kernel::new("gemm", name).of(dtype).launch(
            gpu,
            Grid::blocks(tiles(side), 256),
            &[&a.strided(), &b.strided(), &c.strided(), &batches, &m, &n, &k, &alpha, &beta],
        )
    }
}
