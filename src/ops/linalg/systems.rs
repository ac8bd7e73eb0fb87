//! What an LU decomposition gives: solutions, inverses and determinants.

use factorize::{Method, Outcome};

use super::batch::{Batch, moved_to_end, own_room, permuted};
use super::formulas::Factor::{Plain, Transposed};
use super::formulas::{per_matrix, permute, product, set_permuted, transpose};
use super::{Matrices, layout, promoted, squares_alike, unary};
use crate::cpu::triangular::{self, Triangular};
use crate::engine::prelude::*;
use crate::ops::elementwise::derive;
use crate::shape::product as size_of_dims;

pub fn definitions() -> Vec<Definition> {
    vec![
        unary("_linalg_inverse", "The inverse of each matrix.", Inverse::Strict)
            .aliases(&["_npi_inv", "linalg_inverse"]),
        unary("_linalg_det", "The determinant of each matrix.", Determinant { is_log: false })
            .aliases(&["_npi_det", "linalg_det"]),
        unary(
            "_linalg_slogdet",
            "The sign of each determinant, and the logarithm of its size.",
            Determinant { is_log: true },
        )
        .aliases(&["_npi_slogdet", "linalg_slogdet"]),
        Definition::new("_npi_solve", "The X for which A X is B.", |()| Ok(Solve)).inputs(&["A", "B"]),
        Definition::new("_npi_tensorinv", "The inverse with respect to tensordot.", Ok::<TensorInverse, _>)
            .inputs(&["a"]),
        Definition::new("_npi_tensorsolve", "The x whose tensordot with a is b.", Ok::<TensorSolve, _>)
            .inputs(&["a", "b"]),
    ]
}

/// Solves `a x = b` for one matrix of the batch. Without `b`, `x` is the inverse.
fn solve(batch: &Batch, a: &[f64], b: Option<&[f64]>, x: &mut [f64], mut workspace: &mut [u8]) -> Outcome {
    let room = own_room(&mut workspace, batch.room);
    let factors = factorize::eliminate(a, batch.rows, b, x, workspace)?;
    let half = |is_lower| Triangular { is_column_major: true, is_lower, is_unit: is_lower };
    triangular::solve(factors, batch.rows, &[half(true), half(false)], x, false, room);
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Inverse {
    Strict,
    /// Makes the gradient of a singular matrix's determinant zero, as in 1.9.1.
    ZeroIfSingular,
}

impl Inverse {
    fn run(self, call: &mut Call, layout: [usize; 3]) -> Result<()> {
        let batch = Batch::new(layout, Some(Method::Lu)).solving_for(call.outputs[0].size(), true);
        batch.run(call, &|inputs, outputs, workspace| {
            match solve(&batch, inputs[0], None, outputs[0], workspace) {
                Err(_) if self == Self::ZeroIfSingular => outputs[0].fill(0.0),
                outcome => outcome?,
            }
            Ok(())
        })
    }
}

fn set_inverse_gradient(g: &mut Gradient, inverse: Value, head: Value) -> Result<()> {
    let gradient = product(g, -1.0, &[Transposed(inverse), Plain(head), Transposed(inverse)])?;
    g.set(0, gradient)
}

impl Operator for Inverse {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        squares_alike(shapes)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        self.run(call, layout(call.inputs[0].shape))
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        set_inverse_gradient(g, g.output(0), g.head(0))
    }
}

parameters! {
    struct TensorInverse {
        /// How many of the first axes are the rows.
        ind: i32 = 2,
    }
}

impl Operator for TensorInverse {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let a = shapes.input(0);
        ensure!(self.ind > 0, "ind is {}, but must be positive", self.ind);
        let Some(dims) = a.dims() else { return Ok(()) };
        let (rows, columns) = dims.split_at(dims.len().min(self.ind as usize));
        ensure!(
            size_of_dims(rows).zip(size_of_dims(columns)).is_none_or(|(m, n)| m == n),
            "a has shape {a}, which is not square when it is split after {} axes",
            self.ind
        );
        shapes.set_output(0, columns.iter().chain(rows).copied().collect::<PartialShape>())
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let n = call.inputs[0].size().isqrt();
        Inverse::Strict.run(call, [1, n, n])
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let square = Shape::new([g.shape(g.input(0)).size().isqrt(); 2])?;
        let (inverse, head) = (g.reshape(g.output(0), &square)?, g.reshape(g.head(0), &square)?);
        set_inverse_gradient(g, inverse, head)
    }
}

#[derive(Clone, Copy)]
struct Determinant {
    is_log: bool,
}

impl Operator for Determinant {
    fn outputs(&self) -> Outputs {
        Outputs::visible(1 + usize::from(self.is_log))
    }

    fn output_name(&self, output: usize) -> Option<String> {
        Some(format!("output{output}"))
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(a) = Matrices::square(&shapes.input(0))? else { return Ok(()) };
        (0..shapes.output_count()).try_for_each(|output| shapes.set_output(output, a.numbers(shapes.numpy)))
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let batch = Batch::of(call, Some(Method::Lu));
        batch.run(call, &|inputs, outputs, workspace| {
            // The exponent is kept apart, so that only the whole product can overflow.
            let (mut fraction, mut exponent) = (1.0, 0);
            factorize::pivots(inputs[0], batch.rows, workspace, &mut |pivot| {
                let (scaled, power) = libm::frexp(fraction * pivot);
                (fraction, exponent) = (scaled, power.saturating_add(exponent));
            });
            if self.is_log {
                outputs[0][0] = if fraction == 0.0 { 0.0 } else { fraction.signum() };
                outputs[1][0] =
                    (2.0 * fraction.abs()).ln() + (f64::from(exponent) - 1.0) * std::f64::consts::LN_2;
            } else {
                outputs[0][0] = libm::scalbn(fraction, exponent);
            }
            Ok(())
        })
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let a = g.input(0);
        let inverse = g.custom("_linalg_inverse", Inverse::ZeroIfSingular, &[a], &[g.spec(a)])?[0];
        let factor = match self.is_log {
            true => g.head(1),
            false => derive(g, [g.head(0), g.output(0)], |[head, determinant]| head * determinant)?,
        };
        let (factor, transposed) = (per_matrix(g, factor, a)?, transpose(g, inverse)?);
        let gradient = derive(g, [transposed, factor], |[transposed, factor]| transposed * factor)?;
        g.set(0, gradient)
    }
}

/// Sets the gradient of input 1, and returns that of `a`. The right-hand sides are seen in shape `sides`.
fn solution_gradient(g: &mut Gradient, a: Value, sides: &Shape) -> Result<Value> {
    let (x, head) = (g.reshape(g.output(0), sides)?, g.reshape(g.head(0), sides)?);
    let transposed = transpose(g, a)?;
    let of_b = g.apply("_npi_solve", &[transposed, head], &[])?;
    g.set(1, of_b)?;
    product(g, -1.0, &[Plain(of_b), Transposed(x)])
}

struct Solve;

impl Operator for Solve {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let b = shapes.same([1], [0])?;
        let (Some(a), Some(rank)) = (Matrices::square(&shapes.input(0))?, b.rank()) else { return Ok(()) };
        let own = if rank == a.batch.len() + 1 { 1 } else { 2 };
        shapes.set_input(1, a.with(&[a.rows, None][..own]))?;
        shapes.same([1], [0]).map(drop)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        promoted(types)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let batch = Batch::of(call, Some(Method::Lu)).solving_for(call.outputs[0].size(), true);
        batch.run(call, &|inputs, outputs, workspace| {
            solve(&batch, inputs[0], Some(inputs[1]), outputs[0], workspace)
        })
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let (b, rank) = (g.shape(g.input(1)), g.shape(g.input(0)).rank());
        let gradient =
            solution_gradient(g, g.input(0), &Shape::new(b.iter().copied().chain([1]).take(rank))?)?;
        g.set(0, gradient)
    }
}

parameters! {
    struct TensorSolve {
        /// The axes of a to move to the end first.
        a_axes: Tuple<i64> = Tuple::new(),
    }
}

impl TensorSolve {
    fn order(&self, rank: usize) -> Result<Axes<usize>> {
        moved_to_end(self.a_axes.iter().copied(), rank)
    }
}

impl Operator for TensorSolve {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (Some(a), Some(b)) = (shapes.input(0).known(), shapes.input(1).known()) else { return Ok(()) };
        // As NumPy slices it, also where b has as many axes as a, or more.
        let skipped = if a.rank() > b.rank() { b.rank() } else { b.rank() - a.rank() };
        let x = Shape::new(self.order(a.rank())?.iter().skip(skipped).map(|&axis| a[axis]))?;
        ensure!(
            x.size() == b.size() && x.size().checked_pow(2) == Some(a.size()),
            "a has shape {a}, which is not square when it is split after the axes of b, of shape {b}"
        );
        shapes.set_output(0, &x)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        promoted(types)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.in_float64(|call| {
            let ([a, b], x) = (*leading(&mut call.inputs), call.outputs[0].data_mut());
            let (a, n) = (permuted(a, &self.order(a.shape.rank())?)?, b.size());
            let batch = Batch::new([1, n, n], Some(Method::Lu)).solving_for(n, true);
            batch.run_on(&[&a, b.data()], [x].into_iter().collect(), &|inputs, outputs, workspace| {
                solve(&batch, inputs[0], Some(inputs[1]), outputs[0], workspace)
            })
        })
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let (order, n) = (self.order(g.shape(g.input(0)).rank())?, g.shape(g.input(1)).size());
        let a = permute(g, g.input(0), &order)?;
        let a = g.reshape(a, &Shape::new([n, n])?)?;
        let gradient = solution_gradient(g, a, &Shape::new([n, 1])?)?;
        set_permuted(g, gradient, &order)
    }
}
