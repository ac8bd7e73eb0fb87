//! The operators that exist for the sake of sparse arrays. They take dense ones too.

use super::cells::{cells_at, rows_in, sum};
use crate::array::sparse::{Entries, Format, sorted_keys};
use crate::array::{Array, Arrays};
use crate::device::Device;
use crate::engine::prelude::*;
use crate::engine::{Op, OpKernel};
use crate::memory::heap;
use crate::ops::elementwise::derive;
use crate::ops::indexing::Rows;
use crate::ops::reduce::Over;

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new("cast_storage", "Converts to another storage type.", Ok::<CastStorage, _>)
            .aliases(&["_sparse_cast_storage"])
            .gpu_kernel(),
        Definition::new("_identity_with_attr_like_rhs", "Returns lhs in the storage type of rhs.", |()| {
            Ok(LikeSecond)
        })
        .inputs(&["lhs", "rhs"])
        .gpu_kernel(),
        Definition::new("_sparse_retain", "Keeps some rows of a row_sparse array.", |()| Ok(Retain))
            .inputs(&["data", "indices"])
            .gpu_kernel(),
        Definition::new("_contrib_getnnz", "Counts the stored elements of a csr matrix.", Ok::<Count, _>)
            .zero_gradient()
            .gpu_kernel(),
        Definition::new("_square_sum", "The sum of squares along some axes.", SquareSum::new).gpu_kernel(),
        Definition::like(
            "_contrib_SparseEmbedding",
            "Embedding with a sparse gradient.",
            "Embedding",
            &[("sparse_grad", "1")],
        )
        .inputs(&["data", "weight"])
        .gpu_kernel(),
    ]
}

choices! { pub enum StorageType { Csr = "csr", Dense = "default", RowSparse = "row_sparse" } }

impl From<StorageType> for Format {
    fn from(name: StorageType) -> Self {
        match name {
            StorageType::Csr => Self::Csr,
            StorageType::Dense => Self::Dense,
            StorageType::RowSparse => Self::RowSparse,
        }
    }
}

parameters! {
    struct CastStorage {
        /// The storage type of the result.
        stype: StorageType,
    }
}

impl Operator for CastStorage {
    fn sparse(&self, _: Operands) -> Option<Sparse<'_>> {
        Some(Sparse::new(self.stype.into(), |_, inputs| inputs[0].snapshot()))
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::View
    }

    fn format(&self) -> Option<Format> {
        Some(self.stype.into())
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        g.set(0, g.head(0))
    }
}

struct LikeSecond;

impl Operator for LikeSecond {
    fn writes(&self, _: Mode) -> Writes {
        Writes::View
    }

    fn sparse(&self, inputs: Operands) -> Option<Sparse<'_>> {
        Some(Sparse::new(inputs.formats[1], |_, inputs| inputs[0].snapshot()))
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        g.set(0, g.head(0))
    }
}

/// These rows of an array, and zeros for the others.
pub fn retain(array: &Array, indices: &Array) -> Result<Array> {
    let (rows, _) = Format::RowSparse.cells(array.shape())?;
    let keys = sorted_keys(rows_in("indices", indices, rows)?.iter().copied())?;
    let values = cells_at(array, Format::RowSparse, &keys)?;
    Array::from_entries(array.spec().clone(), Format::RowSparse, Entries { keys, values })
}

struct Retain;

impl Operator for Retain {
    fn sparse(&self, _: Operands) -> Option<Sparse<'_>> {
        Some(Sparse::composed(Format::RowSparse))
    }

    fn has_sparse_gradient(&self, input: usize, _: &[Format]) -> bool {
        input == 0
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::Composite
    }

    fn format(&self) -> Option<Format> {
        Some(Format::RowSparse)
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.input_dims::<1>(1)?;
        shapes.same([0], [0]).map(drop)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.same([0], [0]).map(drop)
    }

    fn compose(&self, _: &OpKernel, inputs: &[Array], _: Device) -> Result<Arrays> {
        Ok(Arrays::from_iter([retain(&inputs[0], &inputs[1])?]))
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let gradient = g.apply("_sparse_retain", &[g.head(0), g.input(1)], &[])?;
        g.set(0, gradient)
    }
}

parameters! {
    struct Count {
        /// The axis to count along; both if none is given.
        axis: Option<i32> = None,
    }
}

impl Operator for Count {
    fn sparse(&self, _: Operands) -> Option<Sparse<'_>> {
        Some(Sparse::composed(Format::Dense))
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::Composite
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let dims = shapes.input_dims::<2>(0)?;
        let axis = self.axis.map(|axis| resolve_axis(axis, 2)).transpose()?;
        shapes.set_output(0, [axis.map_or(Some(1), |axis| dims[1 - axis])])
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.set_output(0, DType::Int64)
    }

    fn format(&self) -> Option<Format> {
        Some(Format::Dense)
    }

    fn compose(&self, kernel: &OpKernel, inputs: &[Array], device: Device) -> Result<Arrays> {
        let (keys, width) = (inputs[0].clone().in_format(Format::Csr)?.entries()?.keys, inputs[0].shape()[1]);
        let mut buffer = Buffer::new(kernel.outputs[0].clone(), Device::CPU)?;
        let mut counts = buffer.view_mut();
        counts.fill(0)?;
        let (counts, axis) = (counts.data_mut::<i64>(), self.axis.map(|axis| axis.rem_euclid(2)));
        keys.iter().for_each(|key| {
            counts[axis.map_or(0, |axis| if axis == 0 { key % width } else { key / width })] += 1
        });
        Ok(Arrays::from_iter([Array::from(buffer).usable_on(device)?]))
    }
}

struct SquareSum {
    /// What follows the squares.
    sum: Op,
    over: Over,
}

impl SquareSum {
    fn new(over: Over) -> Result<Self> {
        let Over { axis, keepdims, exclude } = &over;
        let axis = axis
            .as_ref()
            .map_or(Ok("None".into()), |axes| heap::format(format_args!("{}", crate::shape::Tupled(axes))))?;
        Ok(Self {
            sum: Op::named("sum", &[("axis", &axis), ("keepdims", keepdims), ("exclude", exclude)], 1)?,
            over,
        })
    }
}

impl Operator for SquareSum {
    fn sparse(&self, inputs: Operands) -> Option<Sparse<'_>> {
        let keeps_rows = inputs.first() == Format::RowSparse
            && self.over.keepdims
            && self.over.of_matrix() == [false, true];
        Some(Sparse::composed(if keeps_rows { Format::RowSparse } else { Format::Dense }))
    }

    fn has_sparse_gradient(&self, _: usize, formats: &[Format]) -> bool {
        formats == [Format::RowSparse]
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::Composite
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.input_dims::<2>(0)?;
        self.sum.infer_shapes(shapes)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn compose(&self, kernel: &OpKernel, inputs: &[Array], _: Device) -> Result<Arrays> {
        let (squares, output) =
            (Op::named("square", &[], 1)?.run_on([inputs[0].clone()])?, &kernel.outputs[0]);
        Ok(Arrays::from_iter([match squares.is_sparse() {
            true => sum(&squares, self.over.of_matrix(), output)?,
            false => self.sum.run_to([squares], output.clone())?,
        }]))
    }

    /// The product keeps a sparse input's rows.
    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let (shape, axes) = (g.shape(g.input(0)), self.over.of_matrix());
        let head =
            g.reshape(g.head(0), &Shape::new([0, 1].map(|axis| if axes[axis] { 1 } else { shape[axis] }))?)?;
        let gradient = derive(g, [g.input(0), head], |[x, h]| x * h * 2.0)?;
        g.set(0, gradient)
    }
}

/// Gives the weight of an `Embedding` a gradient that has only the rows that were looked up.
pub struct EmbeddingGradient {
    /// A GPU adds atomically, so the host adds instead.
    pub is_deterministic: bool,
}

impl EmbeddingGradient {
    pub fn emit(self, g: &mut Gradient) -> Result<()> {
        let (inputs, output) = ([g.head(0), g.input(0)], g.spec(g.input(1)));
        let gradient = g.custom("_backward_contrib_SparseEmbedding", self, &inputs, &[output])?;
        g.set(1, gradient[0])
    }
}

impl Operator for EmbeddingGradient {
    fn sparse(&self, _: Operands) -> Option<Sparse<'_>> {
        Some(Sparse::composed(Format::RowSparse))
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::Composite
    }

    fn format(&self) -> Option<Format> {
        Some(Format::RowSparse)
    }

    fn compose(&self, kernel: &OpKernel, inputs: &[Array], device: Device) -> Result<Arrays> {
        let weight = &kernel.outputs[0];
        let rows = rows_in("data", &inputs[1], weight.shape[0])?;
        let keys = sorted_keys(rows.iter().copied())?;
        let head = inputs[0].clone().dense()?.reshaped(Shape::new([rows.len(), weight.shape[1]])?)?;
        let head = if self.is_deterministic { head.usable_on(Device::CPU)? } else { head };
        let places = Rows::new(rows.iter().map(|row| keys.partition_point(|key| key < row)))?;
        let values = places.sum(head, keys.len())?.usable_on(device)?;
        Ok(Arrays::from_iter([Array::from_entries(
            weight.clone(),
            Format::RowSparse,
            Entries { keys, values },
        )?]))
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let gradient = g.apply("take", &[g.head(0), g.input(1)], &[])?;
        g.set(0, gradient)
    }
}
