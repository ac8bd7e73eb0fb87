//! Triangular factors: Cholesky's, the LQ decomposition, and division by a triangle.

use factorize::{Failure, Method, Outcome};

use super::batch::{Batch, own_room};
use super::formulas::Factor::{Plain, Transposed};
use super::formulas::{divide, mirror_lower, plus_transpose, product, transpose};
use super::parts::Half;
use super::{Matrices, layout, squares_alike, unary};
use crate::cpu::cholesky;
use crate::cpu::triangular::{self, Triangular};
use crate::engine::formula::{Formula, Steps, Values, expanded, only};
use crate::engine::prelude::*;
use crate::ops::elementwise::derive;

pub fn definitions() -> Vec<Definition> {
    const CHOLESKY: &str = "The lower triangle L for which L L' is the positive definite A, or else L'.";
    vec![
        of_either_half("_linalg_potrf", CHOLESKY, Cholesky).aliases(&["linalg_potrf"]),
        of_either_half("_npi_cholesky", CHOLESKY, Cholesky),
        of_either_half(
            "_linalg_potri",
            "The inverse of a matrix, from its Cholesky factor.",
            CholeskyInverse,
        )
        .aliases(&["linalg_potri"]),
        unary("_linalg_gelqf", "Q with orthonormal rows, and the lower triangle L, for which L Q is A.", Lq)
            .aliases(&["linalg_gelqf"]),
        Definition::new("_linalg_trsm", "Divides B by a triangle of A.", |p: Parameters| {
            Ok(Division { triangle: p.triangle(), alpha: p.alpha })
        })
        .inputs(&["A", "B"])
        .aliases(&["linalg_trsm"]),
    ]
}

parameters! {
    struct Side {
        /// Whether the triangle is the lower half, or the upper.
        lower: bool = true,
    }
}

/// `operator` is for the lower half.
fn of_either_half(name: &'static str, summary: &'static str, operator: impl Operator + Copy) -> Definition {
    let build = move |Side { lower }| -> Result<Box<dyn Operator>> {
        Ok(if lower { Box::new(operator) } else { Box::new(expanded(Upper(name))?) })
    };
    Definition::choosing(name, summary, build).inputs(&["A"]).listing(&[])
}

/// The named operator, between two transpositions.
struct Upper(&'static str);

impl Formula for Upper {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        squares_alike(shapes)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn emit(&self, s: &mut Steps, inputs: &[Value]) -> Result<Values> {
        let lower = transpose(s, inputs[0])?;
        let result = s.apply(self.0, &[lower], &[])?;
        transpose(s, result).map(only)
    }
}

/// How a triangular matrix meets another one.
#[derive(Clone, Copy, Debug)]
pub struct Triangle {
    /// Which half holds it. The other is not read.
    pub lower: bool,
    pub transposed: bool,
    /// Whether it is the right factor.
    pub on_right: bool,
}

impl Triangle {
    /// Dividing from the right is dividing the transposes from the left.
    fn is_flipped(self) -> bool {
        self.transposed != self.on_right
    }

    /// What to solve with, to divide by this triangle.
    fn divisor(self) -> Triangular {
        let is_flipped = self.is_flipped();
        Triangular { is_column_major: is_flipped, is_lower: self.lower != is_flipped, is_unit: false }
    }
}

const LOWER: Triangle = Triangle { lower: true, transposed: false, on_right: false };
const LOWER_TRANSPOSED: Triangle = Triangle { transposed: true, ..LOWER };

parameters! {
    pub struct Parameters {
        /// Whether to transpose the triangle first.
        transpose: bool = false,
        /// Whether the triangle is on the right of B.
        rightside: bool = false,
        /// Whether the triangle is the lower half of A, or the upper.
        lower: bool = true,
        /// The factor of the result.
        alpha: f64 = 1.0,
    }
}

impl Parameters {
    pub fn triangle(&self) -> Triangle {
        Triangle { lower: self.lower, transposed: self.transpose, on_right: self.rightside }
    }
}

/// The shapes of a triangle, a matrix that it multiplies or divides, and the result.
pub fn infer_with_triangle(shapes: &mut Shapes, triangle: Triangle) -> Result<()> {
    if let Some(a) = Matrices::square(&shapes.input(0))? {
        shapes.set_input(1, a.with(&if triangle.on_right { [None, a.rows] } else { [a.rows, None] }))?;
    }
    let Some(b) = Matrices::of(&shapes.same([1], [0])?)? else { return Ok(()) };
    shapes.set_input(0, b.with(&[if triangle.on_right { b.columns } else { b.rows }; 2]))
}

/// Sets the gradient of the triangle, input 0, in `alpha` times its product with `other`.
pub fn set_triangle_gradient(
    g: &mut Gradient,
    triangle: Triangle,
    alpha: f64,
    [head, other]: [Value; 2],
) -> Result<()> {
    let [first, second] =
        if triangle.transposed == triangle.on_right { [head, other] } else { [other, head] };
    let factors = if triangle.on_right {
        [Transposed(first), Plain(second)]
    } else {
        [Plain(first), Transposed(second)]
    };
    let whole = product(g, alpha, &factors)?;
    let gradient = Half { lower: triangle.lower, has_diagonal: true }.emit(g, whole)?;
    g.set(0, gradient)
}

/// With this many rows and sides, one system has work for several threads, and float32 is not worth widening.
const LARGE: usize = 128;

pub struct Division {
    pub triangle: Triangle,
    pub alpha: f64,
}

impl Operator for Division {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        infer_with_triangle(shapes, self.triangle)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        // As in BLAS, the triangle is then not read, and may be singular.
        if self.alpha == 0.0 {
            return call.outputs[0].fill(0);
        }
        let [count, n, _] = layout(call.inputs[0].shape);
        if call.outputs[0].dtype == DType::Float32
            && n >= LARGE
            && call.outputs[0].size() >= count.max(1) * n * LARGE
        {
            let (results, each) = (call.outputs[0].data_mut::<f32>(), call.inputs[1].size() / count);
            let mut room = Scratch::new(triangular::room::<f32>(n, each / n, self.triangle.is_flipped()))?;
            let operands = call.inputs[0].data().chunks(n * n).zip(call.inputs[1].data::<f32>().chunks(each));
            for (x, (a, b)) in results.chunks_mut(each).zip(operands) {
                x.iter_mut().zip(b).for_each(|(x, b)| *x = self.alpha as f32 * b);
                triangular::solve(a, n, &[self.triangle.divisor()], x, self.triangle.on_right, &mut room);
            }
            return Ok(());
        }
        let batch = Batch::of(call, None).solving_for(call.outputs[0].size(), self.triangle.is_flipped());
        batch.run(call, &|inputs, outputs, mut workspace| {
            let (triangle, room) = (self.triangle.divisor(), own_room(&mut workspace, batch.room));
            outputs[0].iter_mut().zip(inputs[1]).for_each(|(x, b)| *x = self.alpha * b);
            triangular::solve(inputs[0], batch.rows, &[triangle], outputs[0], self.triangle.on_right, room);
            Ok(())
        })
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let flipped = Triangle { transposed: !self.triangle.transposed, ..self.triangle };
        let divided = divide(g, g.head(0), g.input(0), flipped)?;
        let gradient = derive(g, [divided], |[divided]| divided * self.alpha)?;
        g.set(1, gradient)?;
        set_triangle_gradient(g, self.triangle, -1.0, [divided, g.output(0)])
    }
}

/// As in 1.9.1, a matrix that is not finite has factors of NaN. Training loops skip a batch whose loss is NaN.
fn passing_on_nan(outcome: Outcome, matrix: &[f64], factors: &mut [&mut [f64]]) -> Outcome {
    if outcome.is_ok() || matrix.iter().all(|x| x.is_finite()) {
        return outcome;
    }
    factors.iter_mut().for_each(|factor| factor.fill(f64::NAN));
    Ok(())
}

#[derive(Clone, Copy)]
struct Cholesky;

impl Operator for Cholesky {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        squares_alike(shapes)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let [_, n, _] = layout(call.inputs[0].shape);
        if n >= cholesky::LEAST_ROWS {
            let factored = call.widened(|call| with_type!(float call.inputs[0].dtype, T => {
                let mut pairs = call.inputs[0].data::<T>().chunks(n * n).zip(call.outputs[0].data_mut().chunks_mut(n * n));
                pairs.try_for_each(|(a, l)| cholesky::factor(a, n, l))
            }));
            // The general way says what is wrong with a matrix.
            if !factored.as_ref().is_err_and(Error::is_deferred) {
                return factored;
            }
        }
        let batch = Batch::of(call, Some(Method::Cholesky));
        batch.run(call, &|inputs, outputs, workspace| {
            let outcome = factorize::cholesky(inputs[0], batch.rows, outputs[0], workspace);
            passing_on_nan(outcome, inputs[0], outputs)
        })
    }

    /// It is symmetric, as the input is taken to be.
    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let l = g.output(0);
        let inner = product(g, 0.5, &[Transposed(l), Plain(g.head(0))])?;
        let inner = mirror_lower(g, inner)?;
        let left = divide(g, inner, l, LOWER_TRANSPOSED)?;
        let gradient = divide(g, left, l, Triangle { on_right: true, ..LOWER })?;
        g.set(0, gradient)
    }
}

#[derive(Clone, Copy)]
struct CholeskyInverse;

impl Operator for CholeskyInverse {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        squares_alike(shapes)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let batch = Batch::of(call, None).solving_for(call.outputs[0].size(), true);
        batch.run(call, &|inputs, outputs, mut workspace| {
            let (x, n) = (&mut *outputs[0], batch.rows);
            x.fill(0.0);
            x.iter_mut().step_by(n + 1).for_each(|x| *x = 1.0);
            if inputs[0].iter().step_by(n + 1).any(|&pivot| pivot == 0.0) {
                return Err(Failure::Singular);
            }
            let triangles = [LOWER.divisor(), LOWER_TRANSPOSED.divisor()];
            triangular::solve(inputs[0], n, &triangles, x, false, own_room(&mut workspace, batch.room));
            // Rounding has left it not quite symmetric.
            (0..n).for_each(|row| (0..row).for_each(|column| x[column * n + row] = x[row * n + column]));
            Ok(())
        })
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let both = plus_transpose(g, g.head(0), 1.0)?;
        let left = product(g, -1.0, &[Plain(g.output(0)), Plain(both)])?;
        let whole = divide(g, left, g.input(0), Triangle { on_right: true, ..LOWER_TRANSPOSED })?;
        let gradient = Half { lower: true, has_diagonal: true }.emit(g, whole)?;
        g.set(0, gradient)
    }
}

#[derive(Clone, Copy)]
struct Lq;

impl Operator for Lq {
    fn outputs(&self) -> Outputs {
        Outputs::visible(2)
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        Matrices::wide(&shapes.same([0], [0])?)?
            .map_or(Ok(()), |a| shapes.set_output(1, a.with(&[a.rows; 2])))
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let batch = Batch::of(call, Some(Method::Lq));
        batch.run(call, &|inputs, outputs, workspace| {
            let [q, l] = leading(outputs);
            let outcome = factorize::lq(inputs[0], [batch.rows, batch.columns], l, q, workspace);
            passing_on_nan(outcome, inputs[0], outputs)
        })
    }

    /// With `m` the lower half of `L' dL - dQ Q'`, mirrored, it is `inverse(L') (dQ + m Q)`.
    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let (q, l) = (g.output(0), g.output(1));
        let through_l = product(g, 1.0, &[Transposed(l), Plain(g.head(1))])?;
        let through_q = product(g, 1.0, &[Plain(g.head(0)), Transposed(q)])?;
        let inner = derive(g, [through_l, through_q], |[l, q]| l - q)?;
        let inner = mirror_lower(g, inner)?;
        let sum = g.apply("_linalg_gemm", &[inner, q, g.head(0)], &[])?;
        let gradient = divide(g, sum, l, LOWER_TRANSPOSED)?;
        g.set(0, gradient)
    }
}
