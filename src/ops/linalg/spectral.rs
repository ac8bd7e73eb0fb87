//! Eigenvalues, singular values, and the pseudo-inverse.

use factorize::Method;

use super::batch::{Batch, own_room};
use super::formulas::Factor::{Plain, Transposed};
use super::formulas::{column_and_row, plus_transpose, product};
use super::{Matrices, layout, promoted, unary};
use crate::device::Device;
use crate::engine::elementwise::functions::{COPY, SELECT};
use crate::engine::elementwise::{Operand, Term, evaluate};
use crate::engine::prelude::*;
use crate::ops::elementwise::{broadcast, derive};

pub fn definitions() -> Vec<Definition> {
    let symmetric = |name, summary, has_vectors| {
        Definition::new(name, summary, move |p: Symmetric| Ok(Eigen { half: Some(p.UPLO), has_vectors }))
            .inputs(&["A"])
    };
    let constants = [
        unary(
            "_npi_eig",
            "The real eigenvalues, and their vectors as columns.",
            Eigen { half: None, has_vectors: true },
        ),
        unary("_npi_eigvals", "The real eigenvalues.", Eigen { half: None, has_vectors: false }),
        symmetric("_npi_eigh", "A symmetric matrix's eigenvalues, and their vectors as columns.", true),
        symmetric("_npi_eigvalsh", "A symmetric matrix's eigenvalues, in rising order.", false),
        Definition::new(
            "_npi_pinv",
            "The pseudo-inverse, with a cut-off for each matrix.",
            |p: ArrayCutoff| Ok(PseudoInverse { cutoff: None, is_symmetric: p.hermitian }),
        )
        .inputs(&["A", "rcond"]),
        Definition::new("_npi_pinv_scalar_rcond", "The pseudo-inverse.", |p: ScalarCutoff| {
            Ok(PseudoInverse { cutoff: Some(p.rcond), is_symmetric: p.hermitian })
        })
        .inputs(&["A"]),
    ];
    let differentiable = [
        unary("_linalg_syevd", "A symmetric matrix's eigenvectors as rows, and its eigenvalues.", EigenRows),
        unary("_npi_svd", "UT, the singular values L, and V, for which UT diag(L) V is A.", Svd),
    ];
    constants.into_iter().map(Definition::zero_gradient).chain(differentiable).collect()
}

/// Fixes the sign of a vector, which a decomposition leaves open: its first largest element becomes positive.
/// Returns the factor that did so.
fn orient(vector: &mut [f64]) -> f64 {
    // Elements that only rounding tells apart count as a tie.
    let is_larger = |x: f64, other: f64| x.abs() > other.abs() * (1.0 + 1e-12);
    let sign =
        vector.iter().fold(0.0, |largest, &x| if is_larger(x, largest) { x } else { largest }).signum();
    vector.iter_mut().for_each(|x| *x *= sign);
    sign
}

fn transpose_square(matrix: &mut [f64], n: usize) {
    (0..n).for_each(|row| (0..row).for_each(|column| matrix.swap(row * n + column, column * n + row)));
}

/// Zero where the divisor is. There a repeated value leaves the vectors open, and they have no derivative.
fn quotient<'a>(dividend: Term<'a>, divisor: Term<'a>) -> Term<'a> {
    (dividend / divisor).with(&SELECT, &[divisor.constant(0.0), divisor])
}

choices! { enum Half { Lower = "L", Upper = "U" } }

parameters! {
    struct Symmetric {
        /// Which half of the matrix is read.
        UPLO: Half = Half::Lower => ", optional, default=L",
    }
}

#[derive(Clone, Copy)]
struct Eigen {
    /// Given for a symmetric matrix.
    half: Option<Half>,
    has_vectors: bool,
}

impl Operator for Eigen {
    fn outputs(&self) -> Outputs {
        Outputs::visible(1 + usize::from(self.has_vectors))
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let a = Matrices::square(&shapes.same([0], 1..shapes.output_count())?)?;
        a.map_or(Ok(()), |a| shapes.set_output(0, a.with(&[a.rows])))
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        promoted(types)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let batch = Batch::of(call, Some(self.half.map_or(Method::Eigen, |_| Method::SymmetricEigen)));
        batch.run(call, &|inputs, outputs, workspace| {
            let (values, rest) = outputs.split_at_mut(1);
            let (values, vectors) = (&mut *values[0], rest.first_mut().map(|vectors| &mut **vectors));
            match self.half {
                Some(half) => {
                    factorize::symmetric_eigen(inputs[0], half == Half::Lower, values, vectors, workspace)?
                }
                None => factorize::eigen(inputs[0], values, vectors, workspace)?,
            }
            for vectors in rest {
                vectors.chunks_mut(batch.rows).for_each(|vector| _ = orient(vector));
                transpose_square(vectors, batch.rows);
            }
            Ok(())
        })
    }
}

#[derive(Clone, Copy)]
struct EigenRows;

impl Operator for EigenRows {
    fn outputs(&self) -> Outputs {
        Outputs::visible(2)
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        Matrices::square(&shapes.same([0], [0])?)?.map_or(Ok(()), |a| shapes.set_output(1, a.with(&[a.rows])))
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        Batch::of(call, Some(Method::SymmetricEigen)).run(call, &|inputs, outputs, workspace| {
            let [vectors, values] = leading(outputs);
            factorize::symmetric_eigen(inputs[0], true, values, Some(vectors), workspace)?;
            vectors.chunks_mut(values.len()).for_each(|vector| _ = orient(vector));
            Ok(())
        })
    }

    /// It is symmetric, as the input is taken to be.
    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let (u, [column, row]) = (g.output(0), column_and_row(g, g.output(1))?);
        let turn = product(g, 0.5, &[Plain(g.head(0)), Transposed(u)])?;
        let (turn, stretch) =
            (plus_transpose(g, turn, -1.0)?, g.apply("_linalg_makediag", &[g.head(1)], &[])?);
        let inner = derive(g, [turn, stretch, column, row], |[turn, stretch, column, row]| {
            quotient(turn, column - row) + stretch
        })?;
        let gradient = product(g, 1.0, &[Transposed(u), Plain(inner), Plain(u)])?;
        g.set(0, gradient)
    }
}

#[derive(Clone, Copy)]
struct Svd;

impl Operator for Svd {
    fn outputs(&self) -> Outputs {
        Outputs::visible(3)
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(a) = Matrices::wide(&shapes.same([0], [2])?)? else { return Ok(()) };
        shapes.set_output(0, a.with(&[a.rows; 2]))?;
        shapes.set_output(1, a.with(&[a.rows]))
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let batch @ Batch { rows, columns, .. } = Batch::of(call, Some(Method::Svd));
        batch.run(call, &|inputs, outputs, workspace| {
            let [left, values, right] = leading(outputs);
            factorize::svd(inputs[0], [rows, columns], values, Some([left, right]), workspace)?;
            for (left, right) in left.chunks_mut(rows).zip(right.chunks_mut(columns)) {
                let sign = orient(right);
                left.iter_mut().for_each(|x| *x *= sign);
            }
            transpose_square(left, rows);
            Ok(())
        })
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let (u, v, [column, row]) = (g.output(0), g.output(2), column_and_row(g, g.output(1))?);
        let of_u = product(g, 1.0, &[Transposed(u), Plain(g.head(0))])?;
        let of_v = product(g, 1.0, &[Plain(v), Transposed(g.head(2))])?;
        let (turn_u, turn_v) = (plus_transpose(g, of_u, -1.0)?, plus_transpose(g, of_v, -1.0)?);
        let stretch = g.apply("_linalg_makediag", &[g.head(1)], &[])?;
        let inner =
            derive(g, [turn_u, turn_v, stretch, column, row], |[turn_u, turn_v, stretch, column, row]| {
                quotient(turn_u * row + column * turn_v, (row - column) * (row + column)) + stretch
            })?;
        // The rows of V can also turn out of the space that they span.
        let (inside, along) =
            (product(g, 1.0, &[Plain(inner), Plain(v)])?, product(g, 1.0, &[Transposed(of_v), Plain(v)])?);
        let sum = derive(g, [inside, g.head(2), along, column], |[inside, head, along, column]| {
            inside + quotient(head - along, column)
        })?;
        let gradient = product(g, 1.0, &[Plain(u), Plain(sum)])?;
        g.set(0, gradient)
    }
}

parameters! {
    struct ArrayCutoff {
        /// Whether the matrices are symmetric, so that only their lower halves are read.
        hermitian: bool = false,
    }
}

parameters! {
    struct ScalarCutoff {
        /// Singular values up to this share of the largest count as zero.
        rcond: f64 = 1e-15,
        /// Whether the matrices are symmetric, so that only their lower halves are read.
        hermitian: bool = false,
    }
}

struct PseudoInverse {
    /// Without it, the second input broadcasts to the batch.
    cutoff: Option<f64>,
    is_symmetric: bool,
}

impl Operator for PseudoInverse {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let read = if self.is_symmetric { Matrices::square } else { Matrices::of };
        let Some(a) = read(&shapes.input(0))? else { return Ok(()) };
        if self.cutoff.is_none() {
            let (cutoffs, batch) = (shapes.input(1), a.with(&[]));
            let fits = broadcast(&cutoffs, &batch)?.merge(batch.clone());
            ensure!(fits, "rcond has shape {cutoffs}, which does not broadcast to the batch {batch}");
        }
        shapes.set_output(0, a.with(&[a.columns, a.rows]))
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        if call.outputs[0].size() == 0 {
            return Ok(());
        }
        call.in_float64(|call| {
            let a = call.inputs[0];
            let batch_shape = Shape::new(a.shape[..a.shape.rank() - 2].iter().copied())?;
            let mut cutoffs = Buffer::new(Spec::new(batch_shape, DType::Float64), Device::CPU)?;
            let cutoff = self.cutoff.map_or_else(|| call.inputs[1].into(), Operand::Constant);
            evaluate(&COPY, &[cutoff], &mut cutoffs.view_mut())?;

            let [_, rows, columns] = layout(a.shape);
            let lens = [1, rows, columns].map(|len| len * rows.min(columns));
            let batch = Batch::of(call, Some(Method::Svd)).with_room(lens.iter().sum());
            let outputs = [call.outputs[0].data_mut()].into_iter().collect();
            batch.run_on(&[a.data(), cutoffs.view().data()], outputs, &|inputs, outputs, mut workspace| {
                let ([values, left, right], x) =
                    (lens.map(|len| own_room(&mut workspace, len)), &mut *outputs[0]);
                x.copy_from_slice(inputs[0]);
                for row in (0..rows).filter(|_| self.is_symmetric) {
                    (0..row).for_each(|column| x[column * rows + row] = x[row * rows + column]);
                }
                factorize::svd(x, [rows, columns], values, Some([left, right]), workspace)?;
                for (vector, &value) in left.chunks_mut(rows).zip(&*values) {
                    let is_kept = value > (inputs[1][0] * values[0]).max(0.0);
                    vector.iter_mut().for_each(|x| *x = if is_kept { *x / value } else { 0.0 });
                }
                factorize::sum_outer_products(right, left, values.len(), x);
                Ok(())
            })
        })
    }
}
