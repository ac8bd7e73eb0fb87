//! Linear algebra on batches of matrices, which lie in the last two axes.
//!
//! Products use the library's own kernels. Factorisations run on the host, in float64, in the `factorize` crate.

mod batch;
mod formulas;
mod norm;
mod parts;
mod products;
mod spectral;
mod systems;
mod triangular;

use crate::engine::prelude::*;

pub fn definitions() -> Vec<Definition> {
    let families = [
        norm::definitions,
        parts::definitions,
        products::definitions,
        spectral::definitions,
        systems::definitions,
        triangular::definitions,
    ];
    families.iter().flat_map(|family| family()).collect()
}

/// An operator on the one input `A`, without parameters.
fn unary(name: &'static str, summary: &'static str, operator: impl Operator + Copy) -> Definition {
    Definition::new(name, summary, move |()| Ok(operator)).inputs(&["A"])
}

/// NumPy's rule: the outputs have the inputs' type if they share a floating-point one, and else float64.
fn promoted(types: &mut Types) -> Result<()> {
    let [Some(first), Some(last)] = [0, types.input_count() - 1].map(|input| types.input(input)) else {
        return Ok(());
    };
    let dtype = if first == last && first.is_float() { first } else { DType::Float64 };
    (0..types.output_count()).try_for_each(|output| types.set_output(output, dtype))
}

/// What is known about the shape of a batch of matrices.
struct Matrices {
    batch: Axes<Dim>,
    rows: Dim,
    columns: Dim,
}

impl Matrices {
    /// Gives nothing while the rank is unknown.
    fn of(shape: &PartialShape) -> Result<Option<Self>> {
        match shape.dims() {
            None => Ok(None),
            Some(&[ref batch @ .., rows, columns]) => Ok(Some(Self { batch: batch.into(), rows, columns })),
            Some(_) => bail!("shape {shape} must have at least 2 axes to hold matrices"),
        }
    }

    fn square(shape: &PartialShape) -> Result<Option<Self>> {
        let Some(Self { batch, rows, columns }) = Self::of(shape)? else { return Ok(None) };
        ensure!(
            rows.zip(columns).is_none_or(|(m, n)| m == n),
            "the matrices of shape {shape} must be square"
        );
        Ok(Some(Self { batch, rows: rows.or(columns), columns: rows.or(columns) }))
    }

    fn wide(shape: &PartialShape) -> Result<Option<Self>> {
        let matrices = Self::of(shape)?;
        let is_tall = |matrices: &Self| matrices.rows.zip(matrices.columns).is_some_and(|(m, n)| m > n);
        ensure!(
            !matrices.as_ref().is_some_and(is_tall),
            "the matrices of shape {shape} must have no more rows than columns; transpose them"
        );
        Ok(matrices)
    }

    /// The batch, followed by these axes.
    fn with(&self, dims: &[Dim]) -> PartialShape {
        self.batch.iter().chain(dims).copied().collect()
    }

    /// One number for each matrix.
    fn numbers(&self, has_rank_0: bool) -> PartialShape {
        self.with(if self.batch.is_empty() && !has_rank_0 { &[Some(1)] } else { &[] })
    }
}

/// The input and the output are square matrices of one shape.
fn squares_alike(shapes: &mut Shapes) -> Result<()> {
    Matrices::square(&shapes.same([0], [0])?).map(drop)
}

/// The number of matrices in a shape that inference has passed, and their rows and columns.
fn layout(shape: &Shape) -> [usize; 3] {
    let (count, rows, columns) = shape.around(shape.rank() - 2);
    [count, rows, columns]
}
