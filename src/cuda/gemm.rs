//! Batched matrix products: by cuBLAS where it loads, and by kernels/gemm.cu elsewhere.

use bytemuck::{Pod, Zeroable};

use super::blas;
use super::gpu::Gpu;
use super::launch::Kernel;
use super::teams::ChannelParts;
use super::tiling::{Product, ProductKernels, Reserve};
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

/// The kernels' `Gemm`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Operands {
    matrices: [[usize; 4]; 3],
    alpha: f64,
    beta: f64,
}

const KERNELS: ProductKernels = ProductKernels {
    small: Kernel::new("gemm", "gemm_small"),
    large: Kernel::new("gemm", "gemm_large"),
    sum_parts: Kernel::new("gemm", "gemm_sum_parts"),
};

impl Gemm {
    /// Queues the products. If it fails, `c` is unchanged.
    pub fn launch(&self, gpu: u32, reserve: Reserve) -> Result<()> {
        let &Self { dtype, batches, m, n, k, alpha, a, b, beta, c } = self;
        if !dtype.is_float() {
            return Err(Error::not_implemented(format!("a GPU has no matrix product for {dtype}")));
        }
        let device = Gpu::get(gpu)?;
        if batches == 0 || m == 0 || n == 0 || blas::multiply(device, self)? {
            return Ok(());
        }
        let product = Product { dtype, batches, rows: m, columns: n, depth: k };
        let operands = Operands { matrices: [a, b, c].map(Matrix::strided), alpha, beta };
        if m.min(n) > 1 || k == 0 {
            return product.launch(gpu, &KERNELS, &operands, reserve);
        }
        // Adjacent threads go the way in which the matrix's elements are adjacent.
        let is_contiguous = m.max(n) == 1 || if m == 1 { b.transposed } else { !a.transposed };
        let (outer, inner) = if is_contiguous { (1, k) } else { (k, 1) };
        let parts = ChannelParts::new(outer, batches * m * n, inner);
        product.in_parts(gpu, &KERNELS, &operands, parts.parts(), reserve, |results| {
            let kernel = Kernel::new("gemm", "gemv").of(dtype);
            kernel.launch_struct(gpu, parts.teams.grid(), &[&operands, results, &parts])
        })
    }
}
