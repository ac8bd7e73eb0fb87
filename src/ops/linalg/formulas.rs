//! The matrix algebra that gradients are written in. Each step has a gradient itself.

use super::parts::Half;
use super::products::Product;
use super::triangular::{Division, Triangle};
use crate::engine::prelude::*;
use crate::ops::elementwise::derive;
use crate::shape::Tupled;

/// A factor of a product.
#[derive(Clone, Copy)]
pub enum Factor {
    Plain(Value),
    Transposed(Value),
}

impl Factor {
    fn parts(self) -> (Value, bool) {
        match self {
            Self::Plain(value) => (value, false),
            Self::Transposed(value) => (value, true),
        }
    }
}

/// `alpha` times the factors.
pub fn product(g: &mut Gradient, alpha: f64, factors: &[Factor]) -> Result<Value> {
    let mut left = factors[0];
    for (at, right) in factors[1..].iter().enumerate() {
        let ((a, flip_a), (b, flip_b)) = (left.parts(), right.parts());
        let product = Product::new([flip_a, flip_b], if at == 0 { alpha } else { 1.0 });
        left = Factor::Plain(product.emit(g, a, b)?);
    }
    Ok(left.parts().0)
}

pub fn transpose(g: &mut Gradient, matrices: Value) -> Result<Value> {
    let rank = g.shape(matrices).rank();
    g.apply("SwapAxis", &[matrices], &[("dim1", &(rank - 2)), ("dim2", &(rank - 1))])
}

/// `m + sign * m'`.
pub fn plus_transpose(g: &mut Gradient, matrices: Value, sign: f64) -> Result<Value> {
    let transposed = transpose(g, matrices)?;
    derive(g, [matrices, transposed], |[m, transposed]| m + transposed * sign)
}

/// The symmetric matrices that have the same lower halves.
pub fn mirror_lower(g: &mut Gradient, matrices: Value) -> Result<Value> {
    let lower = Half { lower: true, has_diagonal: true }.emit(g, matrices)?;
    let below = Half { lower: true, has_diagonal: false }.emit(g, matrices)?;
    let above = transpose(g, below)?;
    derive(g, [lower, above], |[lower, above]| lower + above)
}

/// `b`, divided by a triangle of `a`.
pub fn divide(g: &mut Gradient, b: Value, a: Value, triangle: Triangle) -> Result<Value> {
    Ok(g.custom("_linalg_trsm", Division { triangle, alpha: 1.0 }, &[a, b], &[g.spec(b)])?[0])
}

/// A view whose last `replaced` axes are `dims` instead.
pub fn with_last(g: &mut Gradient, value: Value, replaced: usize, dims: &[usize]) -> Result<Value> {
    let shape = g.shape(value);
    g.reshape(value, &Shape::new(shape[..shape.rank() - replaced].iter().chain(dims).copied())?)
}

/// A batch of vectors as one of columns, and as one of rows.
pub fn column_and_row(g: &mut Gradient, vectors: Value) -> Result<[Value; 2]> {
    let shape = g.shape(vectors);
    let len = shape[shape.rank() - 1];
    Ok([with_last(g, vectors, 1, &[len, 1])?, with_last(g, vectors, 1, &[1, len])?])
}

/// One number for each matrix of `like`, in a shape that broadcasts to it.
pub fn per_matrix(g: &mut Gradient, numbers: Value, like: Value) -> Result<Value> {
    let shape = g.shape(like);
    g.reshape(numbers, &Shape::new(shape[..shape.rank() - 2].iter().copied().chain([1, 1]))?)
}

pub fn permute(g: &mut Gradient, value: Value, order: &[usize]) -> Result<Value> {
    if order.is_sorted() { Ok(value) } else { g.apply("transpose", &[value], &[("axes", &Tupled(order))]) }
}

/// Sets the gradient of input 0, given that of the input with its axes in `order`.
pub fn set_permuted(g: &mut Gradient, gradient: Value, order: &[usize]) -> Result<()> {
    let shape = g.shape(g.input(0));
    let gradient = g.reshape(gradient, &Shape::new(order.iter().map(|&axis| shape[axis]))?)?;
    let mut inverse: Axes<usize> = (0..order.len()).collect();
    inverse.sort_unstable_by_key(|&at| order[at]);
    let gradient = permute(g, gradient, &inverse)?;
    g.set(0, gradient)
}
