//! Cutting a batch of products into tiles, and its inner dimension into parts: the host's side of kernels/gemm.cuh.
//!
//! The cut depends on the sizes alone and the parts are added in a fixed order, so results repeat exactly.

use bytemuck::{Pod, Zeroable};

use super::launch::{Argument, Grid, Kernel};
use super::teams::{Divisor, Lines};
use crate::dtype::DType;
use crate::error::Result;

/// Gives the address of so many bytes of scratch, which last until the work is queued. It is called at most once.
pub type Reserve<'a> = &'a mut dyn FnMut(usize) -> Result<usize>;

/// The kernels of one `PRODUCT_KERNELS`.
pub struct ProductKernels {
    pub small: Kernel,
    pub large: Kernel,
    pub sum_parts: Kernel,
}

/// A batch of products, each with a result of `rows` by `columns`. Only `depth` may be 0.
#[derive(Clone, Copy)]
pub struct Product {
    pub dtype: DType,
    pub batches: usize,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
}

/// The kernels' `Results`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Results {
    extents: [Divisor; 3],
    partial_sums: usize,
}

const SMALL_TILE: usize = 64;
const LARGE_TILE: usize = 128;
/// About as many blocks as the largest GPUs hold at once.
const SMALL_BLOCKS: usize = 384;
const LARGE_BLOCKS: usize = 256;
/// A shorter part would spend more on its partial sums than on its products.
const LEAST_PART: usize = 256;
/// A multiple of the depth of each tile's slices.
const SLICE: usize = 16;

impl Product {
    fn tiles(&self, side: usize) -> usize {
        self.batches * self.rows.div_ceil(side) * self.columns.div_ceil(side)
    }

    /// Queues the products. `operands` are the fields of the kernels' `Product`. Only the last launch writes results.
    pub fn launch(
        &self,
        gpu: u32,
        kernels: &ProductKernels,
        operands: &dyn Argument,
        reserve: Reserve,
    ) -> Result<()> {
        let &Self { dtype, rows, columns, depth, .. } = self;
        let most_parts = (depth / LEAST_PART).max(1);
        // Large tiles load half as much for each product, if there are enough to give each processor one.
        let is_large = dtype != DType::Float64
            && rows.min(columns) > SMALL_TILE
            && self.tiles(LARGE_TILE).saturating_mul(most_parts) >= LARGE_BLOCKS / 2;
        let (kernel, side, room) = match is_large {
            true => (kernels.large, LARGE_TILE, LARGE_BLOCKS),
            false => (kernels.small, SMALL_TILE, SMALL_BLOCKS),
        };
        let part_size =
            depth.div_ceil((room / self.tiles(side)).clamp(1, most_parts)).next_multiple_of(SLICE);
        let parts = if depth == 0 { 1 } else { depth.div_ceil(part_size) };
        let (tiles, blocks) =
            ([rows, columns].map(|all| Divisor::new(all.div_ceil(side))), self.tiles(side) * parts);
        let layers = blocks.div_ceil(i32::MAX as usize);
        let grid =
            Grid { blocks: [blocks.div_ceil(layers) as u32, layers as u32, 1], ..Grid::blocks(1, 256) };
        self.in_parts(gpu, kernels, operands, parts, reserve, |results| {
            kernel.of(dtype).launch_struct(
                gpu,
                grid,
                &[operands, results, &tiles, &[depth, part_size, blocks]],
            )
        })
    }

    /// Calls `multiply`. With several parts, that leaves partial sums in scratch, and a second launch adds them up.
    pub(super) fn in_parts(
        &self,
        gpu: u32,
        kernels: &ProductKernels,
        operands: &dyn Argument,
        parts: usize,
        reserve: Reserve,
        multiply: impl FnOnce(&Results) -> Result<()>,
    ) -> Result<()> {
        let extents = [self.batches, self.rows, self.columns].map(Divisor::new);
        if parts == 1 {
            return multiply(&Results { extents, partial_sums: 0 });
        }
        let (count, sum_size) =
            (self.batches * self.rows * self.columns, self.dtype.size().max(size_of::<f32>()));
        let results = Results { extents, partial_sums: reserve(parts * count * sum_size)? };
        multiply(&results)?;
        let lines = Lines::new(1, parts, count);
        kernels.sum_parts.of(self.dtype).launch_struct(gpu, lines.teams.grid(), &[operands, &results, &lines])
    }
}
