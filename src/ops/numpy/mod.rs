//! The operators of `mx.np` that have no classic twin. Most are a [`Formula`](super::formula::Formula) over other operators. Those with a
//! twin are defined beside it.

mod arrangement;
mod checks;
mod editing;
mod joining;
mod product;
mod ranges;
mod search;
mod series;
mod statistics;
mod subscripts;

use super::movement::Plan;
use crate::cpu::movement::View;
use crate::engine::formula::Steps;
use crate::engine::prelude::*;

pub fn definitions() -> Vec<Definition> {
    let families = [
        arrangement::definitions,
        checks::definitions,
        editing::definitions,
        joining::definitions,
        product::definitions,
        ranges::definitions,
        search::definitions,
        series::definitions,
        statistics::definitions,
    ];
    families.iter().flat_map(|family| family()).collect()
}

/// The steps that the formulas share.
impl Steps<'_> {
    fn filled(&mut self, shape: &Shape, dtype: DType, value: f64) -> Result<Value> {
        self.apply("_full", &[], &[("shape", shape), ("dtype", &dtype), ("value", &value)])
    }

    /// The whole numbers from `start` up to but excluding `stop`.
    fn range(&mut self, start: i64, stop: i64, dtype: DType) -> Result<Value> {
        self.apply("_arange", &[], &[("start", &start), ("stop", &stop), ("dtype", &dtype)])
    }

    fn reshaped(&mut self, value: Value, dims: impl IntoIterator<Item = usize>) -> Result<Value> {
        self.reshape(value, &Shape::new(dims)?)
    }

    fn flattened(&mut self, value: Value) -> Result<Value> {
        self.reshaped(value, [self.shape(value).size()])
    }

    /// The value with leading axes of length 1 added or dropped, until it has `rank` axes.
    fn with_rank(&mut self, value: Value, rank: usize) -> Result<Value> {
        let shape = self.shape(value);
        let (dropped, kept) = shape.split_at(shape.rank().saturating_sub(rank));
        ensure!(dropped.iter().all(|&dim| dim == 1), "shape {shape} has more than {rank} axes");
        self.reshaped(value, std::iter::repeat_n(1, rank - kept.len()).chain(kept.iter().copied()))
    }

    fn broadcast(&mut self, value: Value, shape: &Shape) -> Result<Value> {
        if self.shape(value) == *shape {
            return Ok(value);
        }
        self.apply("_npi_broadcast_to", &[value], &[("shape", shape)])
    }

    fn joined(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        self.apply("Concat", parts, &[("dim", &axis)])
    }

    fn moved(&mut self, value: Value, plan: Plan, shape: Shape) -> Result<Value> {
        let spec = Spec::new(shape, self.spec(value).dtype);
        Ok(self.custom("_movement", plan, &[value], &[spec])?[0])
    }

    /// A copy of the elements that `view` lists, none of them twice.
    fn read(&mut self, value: Value, view: View) -> Result<Value> {
        let shape = Shape::new(view.dims())?;
        self.moved(value, Plan::reading(view)?, shape)
    }

    fn narrowed(&mut self, value: Value, axis: usize, first: usize, len: usize) -> Result<Value> {
        self.read(value, View::whole(&self.shape(value)).narrowed(axis, first, len, 1))
    }

    /// Axis `i` of the result is axis `order[i]` of the value.
    fn permuted(&mut self, value: Value, order: &[usize]) -> Result<Value> {
        if order.is_sorted() {
            return Ok(value);
        }
        self.read(value, View::whole(&self.shape(value)).permuted(order))
    }

    /// An index out of range takes the nearest end.
    fn taken(&mut self, value: Value, indices: Value, axis: usize) -> Result<Value> {
        self.apply("take", &[value, indices], &[("axis", &axis)])
    }

    fn summed(&mut self, value: Value, axes: &[usize], keepdims: bool) -> Result<Value> {
        self.apply("_np_sum", &[value], &[("axis", &crate::shape::Tupled(axes)), ("keepdims", &keepdims)])
    }
}

/// `shape` with another length on one axis.
fn with_length(shape: &Shape, axis: usize, len: usize) -> Result<Shape> {
    Shape::new(shape.iter().enumerate().map(|(at, &dim)| if at == axis { len } else { dim }))
}

fn value_error(text: impl Into<String>) -> Error {
    Error::invalid(text).raised_as("ValueError")
}
