//! Operators that index one axis: `take`, `Embedding`, `pick` and `batch_take`.

use std::sync::Arc;

use super::{Gather, GpuSelection, Lookup, NUMERIC_TYPES, Scatter, gather, given};
use crate::cpu::indexed::Selection;
use crate::cuda::{Divisor, Grid, Kernel};
use crate::engine::elementwise::GpuElements;
use crate::engine::prelude::*;
use crate::ops::positions::{clipped, positions, within};
use crate::ops::sparse::{EmbeddingGradient, cells};

pub fn definitions() -> Vec<Definition> {
    [
        Definition::new("take", "Takes slices along an axis.", gather::<Take>)
            .aliases(&["_npi_take"])
            .inputs(&["a", "indices"]),
        Definition::new("Embedding", "Looks up a vector for each index.", Embedding::operator)
            .aliases(&["_npx_embedding", "_sparse_Embedding"])
            .relisting("deterministic", None)
            .inputs(&["data", "weight"]),
        Definition::new(
            "pick",
            "Takes one element along an axis, for each position of the others.",
            |given: PickParameters| {
                let Some(axis) = given.axis else { bail!("axis is None, but must be given") };
                let mode = if given.mode == PickMode::Wrap { Bounds::Wrap } else { Bounds::Clip };
                gather(Pick { axis, keeps_axis: given.keepdims, mode })
            },
        )
        .aliases(&["_npx_pick", "choose_element_0index"])
        .inputs(&["data", "index"]),
        Definition::new("batch_take", "Takes one element from each row.", |()| gather(BatchTake))
            .inputs(&["a", "indices"]),
    ]
    .map(Definition::gpu_kernel)
    .into()
}

choices! { enum Bounds { Clip = "clip", Raise = "raise", Wrap = "wrap" } }
choices! { enum PickMode { Clip = "clip", Wrap = "wrap" } }

fn require_rows(len: usize) -> Result<()> {
    ensure!(len > 0, "nothing can be taken from an empty axis");
    Ok(())
}

impl Bounds {
    /// Clips or wraps on a GPU, without waiting for it. If it `picks`, each index selects a single element.
    fn launch(
        self,
        call: &Call,
        whole: &Shape,
        axis: usize,
        indices: Tensor,
        picks: bool,
    ) -> Result<GpuSelection> {
        let ((_, length, inner), count) = (whole.around(axis), indices.size());
        require_rows(length)?;
        let positions = call.scratch(DType::Int64, count)?;
        let options = [positions.view().address(), count, (self == Self::Wrap).into(), picks.into()];
        Kernel::new("indexing", "resolve").launch_struct(
            call.device.id,
            Grid::elements(count),
            &[&GpuElements::from(indices), &options, &[length, inner].map(Divisor::new)],
        )?;
        let (length, inner) = if picks { (whole.size(), 1) } else { (length, inner) };
        Ok(GpuSelection { length, inner, positions })
    }

    #[inline]
    fn resolve(self, index: i64, len: usize) -> Result<usize> {
        require_rows(len)?;
        match self {
            Self::Clip => Ok(clipped(index, len)),
            Self::Wrap => Ok(index.rem_euclid(len as i64) as usize),
            Self::Raise => within("indices", index, 0, len),
        }
    }

    fn select(self, whole: &Shape, axis: usize, indices: Option<Tensor>) -> Result<Selection> {
        let (_, length, inner) = whole.around(axis);
        Ok(Selection {
            length,
            inner,
            positions: positions(given(indices)?, |_, index| self.resolve(index, length))?,
        })
    }
}

parameters! {
    struct Take {
        /// The axis that is indexed.
        axis: i32 = 0,
        /// What an index out of range does: take the nearest end, fail, or wrap around.
        mode: Bounds = Bounds::Clip,
    }
}

impl Lookup for Take {
    fn sparse(&self, inputs: Operands) -> Option<Sparse<'_>> {
        let takes_rows = inputs.formats == [Format::Csr, Format::Dense]
            && matches!(self.axis, 0 | -2)
            && inputs.rank(1) == 1;
        let format = if self.mode == Bounds::Raise { Format::Dense } else { Format::Csr };
        takes_rows.then(|| {
            Sparse::new(format, |kernel, inputs| {
                let resolve = |_, index| self.mode.resolve(index, inputs[0].shape()[0]);
                let rows = inputs[1].read(|indices| positions(indices, resolve))?;
                cells::take(&inputs[0], &rows, &kernel.outputs[0])
            })
        })
    }

    fn select(&self, whole: &Shape, indices: Option<Tensor>) -> Result<Selection> {
        self.mode.select(whole, resolve_axis(self.axis, whole.rank())?, indices)
    }

    fn select_on_gpu(&self, call: &Call, whole: &Shape, indices: Option<Tensor>) -> Result<GpuSelection> {
        match self.mode {
            Bounds::Raise => GpuSelection::upload(call, self.select(whole, indices)?),
            mode => mode.launch(call, whole, resolve_axis(self.axis, whole.rank())?, given(indices)?, false),
        }
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (whole, indices) = (shapes.input(0), shapes.input(1));
        let Some((dims, indices)) = whole.dims().zip(indices.dims()) else { return Ok(()) };
        let axis = resolve_axis(self.axis, dims.len())?;
        shapes.set_output(
            0,
            dims[..axis].iter().chain(indices).chain(&dims[axis + 1..]).copied().collect::<PartialShape>(),
        )
    }
}

/// Emits a flat array of `size` zeros, to which `values` are added at their positions. A negative one is left out.
pub fn sum_at(g: &mut Gradient, values: Value, positions: Value, size: usize) -> Result<Value> {
    let (counts, zeros) = (
        g.apply("_greater_equal_scalar", &[positions], &[("scalar", &0)])?,
        g.apply("zeros_like", &[values], &[])?,
    );
    let values = g.apply("where", &[counts, values, zeros], &[])?;
    let scatter = Scatter { lookup: Arc::new(Take { axis: 0, mode: Bounds::Clip }), sums: true };
    let spec = Spec::new(Shape::new([size])?, g.spec(values).dtype);
    Ok(g.custom("_backward_indexing", scatter, &[values, positions], &[spec])?[0])
}

parameters! {
    struct Embedding {
        /// The number of vectors. An index out of range takes the nearest one.
        input_dim: i32,
        /// The length of a vector.
        output_dim: i32,
        /// The type of the weight, unless that is known otherwise.
        dtype: DType = DType::Float32 => NUMERIC_TYPES,
        /// Whether the gradient of the weight is row_sparse. An index out of range then fails it.
        sparse_grad: bool = false,
        /// Whether a GPU must add up a sparse gradient in the same order each time.
        deterministic: bool = false,
    }
}

impl Embedding {
    fn operator(self) -> Result<Gather> {
        ensure!(self.input_dim > 0, "input_dim is {}, but must be at least 1", self.input_dim);
        ensure!(self.output_dim > 0, "output_dim is {}, but must be at least 1", self.output_dim);
        Ok(Gather { lookup: Arc::new(self), source: 1 })
    }
}

impl Lookup for Embedding {
    fn sparse(&self, inputs: Operands) -> Option<Sparse<'_>> {
        (inputs.formats == [Format::Dense, Format::RowSparse])
            .then(|| Sparse::new(Format::Dense, cells::embed))
    }

    fn sparse_gradient(&self) -> Option<EmbeddingGradient> {
        self.sparse_grad.then_some(EmbeddingGradient { is_deterministic: self.deterministic })
    }

    fn select(&self, whole: &Shape, indices: Option<Tensor>) -> Result<Selection> {
        Bounds::Clip.select(whole, 0, indices)
    }

    fn select_on_gpu(&self, call: &Call, whole: &Shape, indices: Option<Tensor>) -> Result<GpuSelection> {
        Bounds::Clip.launch(call, whole, 0, given(indices)?, false)
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let width = Some(self.output_dim as usize);
        shapes.set_input(1, [Some(self.input_dim as usize), width])?;
        if let Some([leading @ .., _]) = shapes.output(0).dims() {
            shapes.set_input(0, leading)?;
        }
        let Some(mut dims) = shapes.input(0).dims().map(Axes::from_slice) else { return Ok(()) };
        dims.push(width);
        shapes.set_output(0, dims)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.same([1], [0])?;
        types.suggest_input(1, Some(self.dtype));
        types.same([1], [0]).map(drop)
    }
}

parameters! {
    struct PickParameters {
        /// The axis that is indexed.
        axis: Option<i32> = Some(-1),
        /// Keeps that axis, with length 1.
        keepdims: bool = false,
        /// What an index out of range does: take the nearest end, or wrap around.
        mode: PickMode = PickMode::Clip,
    }
}

struct Pick {
    axis: i32,
    keeps_axis: bool,
    mode: Bounds,
}

impl Lookup for Pick {
    fn select(&self, whole: &Shape, indices: Option<Tensor>) -> Result<Selection> {
        let (_, length, inner) = whole.around(resolve_axis(self.axis, whole.rank())?);
        let position = |place: usize, index| {
            Ok((place / inner * length + self.mode.resolve(index, length)?) * inner + place % inner)
        };
        Ok(Selection::of_elements(whole.size(), positions(given(indices)?, position)?))
    }

    fn select_on_gpu(&self, call: &Call, whole: &Shape, indices: Option<Tensor>) -> Result<GpuSelection> {
        self.mode.launch(call, whole, resolve_axis(self.axis, whole.rank())?, given(indices)?, true)
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(mut kept) = shapes.input(0).dims().map(Axes::from_slice) else { return Ok(()) };
        let axis = resolve_axis(self.axis, kept.len())?;
        kept[axis] = Some(1);
        let mut dropped = kept.clone();
        if kept.len() > 1 {
            dropped.remove(axis);
        }
        match shapes.input(1).rank() {
            Some(0) if kept.len() == 1 => {}
            None if !shapes.may_guess(1) => {}
            rank => shapes.set_input(1, if rank == Some(kept.len()) { &kept[..] } else { &dropped[..] })?,
        }
        shapes.set_output(0, if self.keeps_axis { kept } else { dropped })
    }
}

struct BatchTake;

impl BatchTake {
    const PICK: Pick = Pick { axis: -1, keeps_axis: false, mode: Bounds::Clip };
}

impl Lookup for BatchTake {
    fn select(&self, whole: &Shape, indices: Option<Tensor>) -> Result<Selection> {
        Self::PICK.select(whole, indices)
    }

    fn select_on_gpu(&self, call: &Call, whole: &Shape, indices: Option<Tensor>) -> Result<GpuSelection> {
        Self::PICK.select_on_gpu(call, whole, indices)
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (data, indices) = (shapes.input(0), shapes.same([1], [0])?);
        let Some(dims) = data.dims() else { return Ok(()) };
        ensure!(dims.len() >= 2, "a has {} axes, but must have at least 2", dims.len());
        if let Some((rows, count)) = crate::shape::product(&dims[..dims.len() - 1]).zip(indices.size()) {
            ensure!(rows == count, "indices has {count} elements, but a has {rows} rows");
        }
        Ok(())
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.set_input(1, DType::Int32)?;
        types.same([0], [0]).map(drop)
    }
}
