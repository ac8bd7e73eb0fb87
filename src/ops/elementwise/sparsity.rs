//! The sparse forms of element-wise operators. The formats of their results are those of MXNet 1.9.1 on a CPU.

use super::Map;
use crate::array::sparse::Format::{Csr, Dense, RowSparse};
use crate::engine::elementwise::Slot;
use crate::engine::elementwise::functions::{DIVIDE, MULTIPLY, NEGATE, RELU_BACKWARD, SIGN};
use crate::engine::prelude::*;
use crate::ops::sparse::{cells, lazy_update};

#[derive(Clone, Copy, PartialEq)]
pub enum Sparsity {
    Dense,
    /// A function of one array that is taken to keep zero as it is.
    Kept,
    /// Likewise, if it does so with its constants.
    KeptIfZero,
    /// Likewise, for `csr` alone.
    CsrIfZero,
    /// It applies to the stored elements, whatever it does to zero. Beside a second array, the first is `row_sparse`.
    Stored,
    /// Arrays of one sparse format give that format.
    Union,
    /// As `Union`, and a sparse array is added to a dense one cell by cell.
    Sum,
    /// Only the second half of `Sum`.
    BroadcastSum,
    /// As `Union`, and a sparse array beside a dense one gives its own format.
    Product,
    /// `csr` by a dense array gives `csr`.
    BroadcastProduct,
    /// A step of a gradient, which is sparse if it only scales its first input.
    GradientStep,
}

impl Sparsity {
    /// Whether `map` keeps zero, with its constants as `dtype` holds them.
    pub fn keeps_zero(self, map: &Map, dtype: DType) -> bool {
        match self {
            Self::Kept => true,
            Self::KeptIfZero | Self::CsrIfZero => map.mapping(dtype).at_zero() == 0.0,
            _ => false,
        }
    }

    pub fn form(self, map: &Map, inputs: Operands) -> Option<Sparse<'static>> {
        let (first, specs) = (inputs.first(), inputs.specs);
        let keeps_zero =
            || self.keeps_zero(map, DType::Float64) && self.keeps_zero(map, map.result_type(specs[0].dtype));
        let at_first = |format| Some(Sparse::new(format, cells::map_first));
        match (self, inputs.formats) {
            (Self::Kept | Self::KeptIfZero, [RowSparse | Csr]) | (Self::CsrIfZero, [Csr]) if keeps_zero() => {
                at_first(first)
            }
            (Self::Stored, [RowSparse | Csr] | [RowSparse, _]) => at_first(first),
            (Self::Union | Self::Sum | Self::Product, _) if inputs.are_alike() => {
                Some(Sparse::new(first, cells::map_union))
            }
            (Self::Sum | Self::BroadcastSum, [Dense, RowSparse | Csr]) if specs[0] == specs[1] => {
                Some(lazy_update(Dense))
            }
            (Self::Product, &[format, Dense] | &[Dense, format]) if format != Dense => at_first(format),
            (Self::BroadcastProduct, [Csr, Dense]) if cells::spreads_over(specs[1], specs[0]) => {
                at_first(Csr)
            }
            (Self::GradientStep, [RowSparse | Csr, ..]) if scales_first(map, inputs) => at_first(first),
            _ => None,
        }
    }
}

/// Whether it is zero wherever its first input is.
fn scales_first(map: &Map, inputs: Operands) -> bool {
    let (mapping, first) = (map.mapping(DType::Float64), inputs.specs[0]);
    let fits =
        |spec: &&Spec| spec.shape == first.shape || (inputs.rank(0) == 2 && cells::spreads_over(spec, first));
    let scales = [&MULTIPLY, &NEGATE, &SIGN, &RELU_BACKWARD].into_iter().any(|function| mapping.is(function))
        || (mapping.is(&DIVIDE) && inputs.specs.len() == 1);
    scales && matches!(mapping.slots[0], Slot::Input(0)) && inputs.specs[1..].iter().all(fits)
}
