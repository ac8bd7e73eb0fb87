//! `_linalg_gemm`, `_linalg_gemm2`, `_linalg_syrk` and `_linalg_trmm`.

use super::Matrices;
use super::formulas::Factor::{Plain, Transposed};
use super::formulas::{plus_transpose, product};
use super::parts::Half;
use super::triangular::{
    Parameters as TriangleParameters, Triangle, infer_with_triangle, set_triangle_gradient,
};
use crate::cpu::gemm::{self, Matrix, Output};
use crate::cpu::vector::Real;
use crate::cuda;
use crate::engine::prelude::*;
use crate::ops::elementwise::derive;
use crate::ops::linear::factor_gradients;
use crate::ops::on_gpu::launch_gemm;

pub fn definitions() -> Vec<Definition> {
    [
        Definition::new("_linalg_gemm", "alpha A B + beta C.", |p: Gemm| {
            Ok(Product {
                beta: Some(p.beta),
                axis: p.axis,
                ..Product::new([p.transpose_a, p.transpose_b], p.alpha)
            })
        })
        .inputs(&["A", "B", "C"])
        .aliases(&["linalg_gemm"]),
        Definition::new("_linalg_gemm2", "alpha A B.", |p: Gemm2| {
            Ok(Product { axis: p.axis, ..Product::new([p.transpose_a, p.transpose_b], p.alpha) })
        })
        .inputs(&["A", "B"])
        .aliases(&["linalg_gemm2"]),
        Definition::new("_linalg_syrk", "alpha times A times its transpose.", Ok::<Gram, _>)
            .inputs(&["A"])
            .aliases(&["linalg_syrk"]),
        Definition::new("_linalg_trmm", "Multiplies B by a triangle of A.", |p: TriangleParameters| {
            Ok(ByTriangle { triangle: p.triangle(), alpha: p.alpha })
        })
        .inputs(&["A", "B"])
        .aliases(&["linalg_trmm"]),
    ]
    .map(Definition::gpu_kernel)
    .into()
}

parameters! {
    struct Gemm {
        /// Whether to transpose A first.
        transpose_a: bool = false,
        /// Whether to transpose B first.
        transpose_b: bool = false,
        /// The factor of the product.
        alpha: f64 = 1.0,
        /// The factor of C.
        beta: f64 = 1.0,
        /// The axis of the rows. The columns are always the last.
        axis: i32 = -2,
    }
}

parameters! {
    struct Gemm2 {
        /// Whether to transpose A first.
        transpose_a: bool = false,
        /// Whether to transpose B first.
        transpose_b: bool = false,
        /// The factor of the product.
        alpha: f64 = 1.0,
        /// The axis of the rows. The columns are always the last.
        axis: i32 = -2,
    }
}

#[derive(Clone, Copy)]
pub struct Product {
    transposed: [bool; 2],
    alpha: f64,
    /// With it, a third input is added.
    beta: Option<f64>,
    axis: i32,
}

/// A tensor as `(outer, rows, inner, columns)`. There is a matrix for each `outer` and `inner`.
type Layout = [usize; 4];

impl Product {
    pub fn new(transposed: [bool; 2], alpha: f64) -> Self {
        Self { transposed, alpha, beta: None, axis: -2 }
    }

    pub fn emit(self, g: &mut Gradient, a: Value, b: Value) -> Result<Value> {
        let Self { transposed: [flip_a, flip_b], alpha, axis, .. } = self;
        g.apply(
            "_linalg_gemm2",
            &[a, b],
            &[("transpose_a", &flip_a), ("transpose_b", &flip_b), ("alpha", &alpha), ("axis", &axis)],
        )
    }

    fn layout(self, shape: &Shape) -> Result<Layout> {
        let (axis, last) = (resolve_axis(self.axis, shape.rank())?, shape.rank() - 1);
        Ok([shape[..axis].iter().product(), shape[axis], shape[axis + 1..last].iter().product(), shape[last]])
    }

    /// It works on any device. float16 must have been widened on the CPU.
    fn run(self, operands: [Tensor; 2], addend: Option<Tensor>, output: &mut TensorMut) -> Result<()> {
        if output.size() == 0 {
            return Ok(());
        }
        let layouts =
            [self.layout(operands[0].shape)?, self.layout(operands[1].shape)?, self.layout(output.shape)?];
        let addend = addend.zip(self.beta).filter(|&(_, beta)| beta != 0.0);
        if output.view().device().is_gpu() {
            return self.launch(operands, layouts, addend, output);
        }
        with_type!(float output.dtype, T => {
            let (output, alpha) = (output.data_mut::<T>(), T::from_f64(self.alpha));
            self.multiply(operands.map(Tensor::data::<T>), layouts, output)?;
            if let Some((addend, beta)) = addend {
                let beta = T::from_f64(beta);
                output.iter_mut().zip(addend.data::<T>()).for_each(|(y, &c)| *y = alpha * *y + beta * c);
            } else if self.alpha != 1.0 {
                output.iter_mut().for_each(|y| *y *= alpha);
            }
        });
        Ok(())
    }

    fn multiply<T: Real>(self, operands: [&[T]; 2], layouts: [Layout; 3], output: &mut [T]) -> Result<()> {
        let [outer, m, inner, n] = layouts[2];
        let matrices = |at: usize| {
            [0, 1].map(|input| {
                let [_, rows, _, columns] = layouts[input];
                let start = (at / inner * rows * inner + at % inner) * columns;
                let data = operands[input].get(start..).unwrap_or_default();
                Matrix::strided(data, rows, columns, inner * columns).transposed_if(self.transposed[input])
            })
        };
        let [a, b] = matrices(0);
        match (outer, inner) {
            (1, 1) => return gemm::multiply(a, b, Output::overwrite(output)),
            (_, 1) => return gemm::multiply_batch(outer, a, b, Output::overwrite(output)),
            _ => {}
        }
        let mut result = Scratch::<T>::new(m * n)?;
        for at in 0..outer * inner {
            let ([a, b], start) = (matrices(at), (at / inner * m * inner + at % inner) * n);
            gemm::multiply(a, b, Output::overwrite(&mut result))?;
            let rows = output[start..].chunks_mut(inner * n).zip(result.chunks(n));
            rows.for_each(|(to, row)| to[..n].copy_from_slice(row));
        }
        Ok(())
    }

    fn launch(
        self,
        [a, b]: [Tensor; 2],
        layouts: [Layout; 3],
        addend: Option<(Tensor, f64)>,
        output: &mut TensorMut,
    ) -> Result<()> {
        addend.map(|(addend, _)| output.copy_from(addend)).transpose()?;
        let ([outer, m, inner, n], dtype) = (layouts[2], output.dtype);
        let k = layouts[0][if self.transposed[0] { 1 } else { 3 }];
        let (addresses, beta) =
            ([a.address(), b.address(), output.address()], addend.map_or(0.0, |pair| pair.1));
        (0..inner).try_for_each(|at| {
            let [a, b, c] = [0, 1, 2].map(|which| {
                let [_, rows, _, columns] = layouts[which];
                let address = addresses[which] + at * columns * dtype.size();
                let stored = cuda::Matrix::dense(address, rows, inner * columns);
                if self.transposed.get(which) == Some(&true) { stored.transpose() } else { stored }
            });
            launch_gemm(
                output.view().device(),
                cuda::Gemm { dtype, batches: outer, m, n, k, alpha: self.alpha, a, b, beta, c },
            )
        })
    }

    fn run_call(self, call: &mut Call) -> Result<()> {
        self.run(*leading(&mut call.inputs), call.inputs.get(2).copied(), &mut call.outputs[0])
    }
}

impl Operator for Product {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let known = [shapes.input(0), shapes.input(1), shapes.same(2..shapes.input_count(), [0])?];
        let Some(rank) = known.iter().find_map(PartialShape::rank) else { return Ok(()) };
        ensure!(rank >= 2, "the inputs must have at least 2 axes to hold matrices");
        let (row, column) = (resolve_axis(self.axis, rank)?, rank - 1);
        ensure!(row != column, "axis is {}, but the last axis holds the columns", self.axis);
        let [a, b] = self.transposed.map(|flip| if flip { [column, row] } else { [row, column] });
        let dim = |which: usize, axis| known[which].dims().and_then(|dims| *dims.get(axis)?);
        let (m, k, n) =
            (dim(0, a[0]).or(dim(2, row)), dim(0, a[1]).or(dim(1, b[0])), dim(1, b[1]).or(dim(2, column)));
        let shape = |axes: [usize; 2], dims: [Dim; 2]| {
            let mut shape: Axes<Dim> =
                (0..rank).map(|axis| (0..3).find_map(|which| dim(which, axis))).collect();
            [shape[axes[0]], shape[axes[1]]] = dims;
            shape
        };
        shapes.set_input(0, shape(a, [m, k]))?;
        shapes.set_input(1, shape(b, [k, n]))?;
        (2..shapes.input_count())
            .try_for_each(|input| shapes.set_input(input, shape([row, column], [m, n])))?;
        shapes.set_output(0, shape([row, column], [m, n]))
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| self.run_call(call))
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.run_call(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let products = factor_gradients([g.input(0), g.input(1)], self.transposed, g.head(0));
        for (input, ([a, b], transposed)) in products.into_iter().enumerate() {
            let gradient = Self { transposed, ..*self }.emit(g, a, b)?;
            g.set(input, gradient)?;
        }
        let Some(beta) = self.beta else { return Ok(()) };
        let gradient = derive(g, [g.head(0)], |[head]| head * beta)?;
        g.set(2, gradient)
    }
}

parameters! {
    struct Gram {
        /// Whether the transpose is the left factor.
        transpose: bool = false,
        /// The factor of the product.
        alpha: f64 = 1.0,
    }
}

impl Gram {
    fn run(&self, call: &mut Call) -> Result<()> {
        let product = Product::new([self.transpose, !self.transpose], self.alpha);
        product.run([call.inputs[0]; 2], None, &mut call.outputs[0])
    }
}

impl Operator for Gram {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(a) = Matrices::of(&shapes.input(0))? else { return Ok(()) };
        shapes.set_output(0, a.with(&[if self.transpose { a.columns } else { a.rows }; 2]))
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| self.run(call))
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.run(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let (a, both) = (Plain(g.input(0)), Plain(plus_transpose(g, g.head(0), 1.0)?));
        let gradient = product(g, self.alpha, &if self.transpose { [a, both] } else { [both, a] })?;
        g.set(0, gradient)
    }
}

struct ByTriangle {
    triangle: Triangle,
    alpha: f64,
}

impl ByTriangle {
    fn run(&self, call: &mut Call) -> Result<()> {
        let ([a, b], Triangle { lower, transposed, on_right }) = (*leading(&mut call.inputs), self.triangle);
        let mut half = Buffer::new(a.spec(), a.device().for_results())?;
        Half { lower, has_diagonal: true }.keep(a, &mut half.view_mut())?;
        let operands = if on_right { [b, half.view()] } else { [half.view(), b] };
        let product = Product::new([transposed && !on_right, transposed && on_right], self.alpha);
        product.run(operands, None, &mut call.outputs[0])
    }
}

impl Operator for ByTriangle {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        infer_with_triangle(shapes, self.triangle)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| self.run(call))
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.run(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let Triangle { lower, transposed, on_right } = self.triangle;
        let half = Half { lower, has_diagonal: true }.emit(g, g.input(0))?;
        let (flipped, head) = (if transposed { Plain(half) } else { Transposed(half) }, Plain(g.head(0)));
        let gradient = product(g, self.alpha, &if on_right { [head, flipped] } else { [flipped, head] })?;
        g.set(1, gradient)?;
        set_triangle_gradient(g, self.triangle, self.alpha, [g.head(0), g.input(1)])
    }
}
