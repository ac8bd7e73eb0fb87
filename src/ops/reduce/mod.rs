//! Reductions, and the broadcasts that are their gradients. `fold.rs` does the arithmetic for all of them.

mod arg;
mod broadcast;
mod cumulative;
mod fold;
mod gpu;
mod moments;
mod reduction;
mod whole;

pub use self::reduction::Over;
use crate::engine::elementwise::functions::COPY;
use crate::engine::elementwise::{Operand, evaluate};
use crate::engine::prelude::*;

pub fn definitions() -> Vec<Definition> {
    [
        reduction::definitions,
        arg::definitions,
        broadcast::definitions,
        cumulative::definitions,
        moments::definitions,
        whole::definitions,
    ]
    .iter()
    .flat_map(|family| family())
    .map(Definition::gpu_kernel)
    .collect()
}

/// The root of `added` plus the sum of squares along the axes that are `reduced`, which keep a length of 1.
pub fn euclidean_norms(
    data: Tensor,
    reduced: impl Fn(usize) -> bool,
    added: f64,
    dtype: DType,
) -> Result<Buffer> {
    let axes = AxisSet((0..data.shape.rank()).filter(|&axis| reduced(axis)).map(|axis| 1 << axis).sum());
    let mut norms = Buffer::new(Spec::new(axes.kept(data.shape)?, dtype), data.device().for_results())?;
    fold::SQUARES.reduce(data, axes, fold::Finish::Root { added }, &mut norms.view_mut())?;
    Ok(norms)
}

/// The data in the result's type, if that drops fractions or magnitudes. NumPy drops them before it accumulates.
fn narrowed(data: Tensor, dtype: DType) -> Result<Option<Buffer>> {
    let is_condition = dtype == DType::Bool;
    if dtype == data.dtype || dtype.is_float() || !(is_condition || data.dtype.is_float()) {
        return Ok(None);
    }
    let mut copy = Buffer::new(Spec::new(data.shape.clone(), dtype), data.device().for_results())?;
    evaluate(&COPY, &[Operand::Array { tensor: data, trailing: 0, is_condition }], &mut copy.view_mut())?;
    Ok(Some(copy))
}

/// The axes that are reduced, a bit for each.
#[derive(Clone, Copy)]
pub struct AxisSet(u64);

impl AxisSet {
    const ALL: Self = Self(u64::MAX);

    /// No axes at all mean every axis, whatever `exclude` says.
    fn resolve(axes: Option<&[i64]>, exclude: bool, rank: usize) -> Result<Self> {
        let Some(axes) = axes.filter(|axes| !axes.is_empty()) else { return Ok(Self::ALL) };
        let mut bits = 0u64;
        for &axis in axes {
            let bit = 1 << resolve_axis(axis, rank)?;
            ensure!(bits & bit == 0, "axis {axis} is given twice");
            bits |= bit;
        }
        Ok(Self(if exclude { !bits } else { bits }))
    }

    /// As NumPy reads axes: an empty list is no axis, and an array of rank 0 has an axis 0.
    pub fn resolve_numpy(axes: Option<&[i64]>, rank: usize) -> Result<Self> {
        if axes == Some(&[]) { Ok(Self(0)) } else { Self::resolve(axes, false, rank.max(1)) }
    }

    pub fn contains(self, axis: usize) -> bool {
        self.0 >> axis & 1 == 1
    }

    /// How many elements go into each result.
    fn count(self, shape: &Shape) -> usize {
        (0..shape.rank()).filter(|&axis| self.contains(axis)).map(|axis| shape[axis]).product()
    }

    /// The shape with 1 for each reduced axis.
    fn kept(self, shape: &Shape) -> Result<Shape> {
        Shape::new(shape.iter().enumerate().map(|(axis, &dim)| if self.contains(axis) { 1 } else { dim }))
    }

    /// Infers between input 0, whose rank is known, and an output. A result with no axes left has shape `(1,)`,
    /// unless the operator `is_numpy`.
    fn infer(self, shapes: &mut Shapes, output: usize, keepdims: bool, is_numpy: bool) -> Result<()> {
        let data = shapes.input(0);
        let axes = 0..data.rank().unwrap_or(0);
        let remaining = axes.clone().filter(|&axis| keepdims || !self.contains(axis));
        let mut dims: Axes<Dim> =
            remaining.map(|axis| if self.contains(axis) { Some(1) } else { data.dim(axis) }).collect();
        if dims.is_empty() && !keepdims && !is_numpy {
            dims.push(Some(1));
        }
        shapes.set_output(output, dims)?;
        if data.is_known() {
            return Ok(());
        }
        let (result, mut next) = (shapes.output(output), 0..);
        let dims = axes.map(|axis| {
            let own = if keepdims || !self.contains(axis) { next.next() } else { None };
            own.filter(|_| !self.contains(axis)).and_then(|own| result.dim(own))
        });
        shapes.set_input(0, dims.collect::<PartialShape>())
    }
}
