//! `dot` and `batch_dot`.

use std::fmt::Display;

use crate::array::sparse::Format;
use crate::cpu::convolution::Convolution;
use crate::cpu::gemm::{self, Matrix, Output};
use crate::cpu::window::{Axis, Window};
use crate::cuda::{self, Gemm};
use crate::engine::prelude::*;
use crate::ops::on_gpu::launch_gemm;
use crate::ops::sparse::{StorageType, multiply};

pub fn definitions() -> [Definition; 2] {
    [
        Definition::new(
            "dot",
            "Sums products over the last axis of lhs and the first of rhs.",
            |parameters| Dot::new(parameters, false),
        )
        .aliases(&["_sparse_dot"]),
        Definition::new(
            "batch_dot",
            "Multiplies the matrices in the last two axes, pair by pair.",
            |parameters| Dot::new(parameters, true),
        )
        .aliases(&["_npx_batch_dot"]),
    ]
    .map(|definition| definition.inputs(&["lhs", "rhs"]))
}

parameters! {
    struct Parameters {
        /// Whether to transpose lhs first.
        transpose_a: bool = false,
        /// Whether to transpose rhs first.
        transpose_b: bool = false,
        /// The storage type of the result of dot.
        forward_stype: Option<StorageType> = None,
    }
}

pub struct Dot {
    transposed: [bool; 2],
    batched: bool,
    format: Option<Format>,
}

/// An operand's axes: those of the batch, those that reach the output, and the one that is summed over.
struct Operand<'a, D> {
    batch: &'a [D],
    free: &'a [D],
    summed: D,
}

impl Dot {
    fn new(parameters: Parameters, batched: bool) -> Result<Self> {
        let format = parameters.forward_stype.filter(|_| !batched).map(Format::from);
        Ok(Self { transposed: [parameters.transpose_a, parameters.transpose_b], batched, format })
    }

    fn sums_first_axis(&self, input: usize) -> bool {
        self.transposed[input] == (input == 0)
    }

    fn operand<'a, D: Copy>(&self, input: usize, dims: &'a [D]) -> Operand<'a, D> {
        let (batch, own) = dims.split_at(if self.batched { dims.len() - 2 } else { 0 });
        match self.sums_first_axis(input) {
            true => Operand { batch, free: &own[1..], summed: own[0] },
            false => Operand { batch, free: &own[..own.len() - 1], summed: own[own.len() - 1] },
        }
    }

    /// The inverse of [`Self::operand`].
    fn shape(&self, input: usize, Operand { batch, free, summed }: Operand<Dim>) -> PartialShape {
        let summed = &[summed][..];
        let parts = if self.sums_first_axis(input) { [batch, summed, free] } else { [batch, free, summed] };
        parts.into_iter().flatten().copied().collect()
    }

    /// An operand as the count, rows and columns of its matrices, before any transposition.
    pub fn matrices(&self, input: usize, shape: &Shape) -> [usize; 3] {
        let Operand { batch, free, summed } = self.operand(input, shape);
        let (batch, free) = (batch.iter().product(), free.iter().product());
        if self.sums_first_axis(input) { [batch, summed, free] } else { [batch, free, summed] }
    }
}

impl Operator for Dot {
    fn multiplications(&self, inputs: &[&Spec], output: &Spec) -> f64 {
        output.shape.size() as f64 * self.operand(0, &inputs[0].shape).summed as f64
    }

    fn primitive(&self, used: Use) -> Option<Primitive> {
        let [[count, rows, input_channels], [_, high, wide]] =
            [0, 1].map(|input| self.matrices(input, &used.inputs[input].shape));
        let (is_transposed, window) = (!self.transposed[1], Window::new(&[Axis::pointwise(rows)]));
        let output_channels = if is_transposed { wide } else { high };
        let geometry = Convolution { batch: 1, groups: 1, input_channels, output_channels, window };
        let is_layer =
            count == 1 && !self.transposed[0] && (self.batched || used.inputs[1].shape.rank() == 2);
        is_layer.then_some(Primitive::Product { geometry, is_transposed })
    }

    fn sparse(&self, inputs: Operands) -> Option<Sparse<'_>> {
        use Format::{Csr, Dense, RowSparse};
        let format = match (inputs.formats, self.transposed) {
            _ if self.batched => return None,
            ([Csr, Dense | RowSparse], [true, false]) if inputs.rank(1) <= 2 => RowSparse,
            ([Csr, Dense | RowSparse], _) if inputs.rank(1) <= 2 => Dense,
            ([Dense, Csr], [flips, _]) if inputs.rank(0) == 2 => {
                if flips {
                    Dense
                } else {
                    Csr
                }
            }
            _ => return None,
        };
        Some(Sparse::new(format, |kernel, inputs| multiply(inputs, self.transposed, &kernel.outputs[0])))
    }

    fn has_sparse_gradient(&self, input: usize, formats: &[Format]) -> bool {
        input == 1 && formats[0] == Format::Csr && self.transposed == [false; 2]
    }

    fn format(&self) -> Option<Format> {
        self.format
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (lhs, rhs) = (shapes.input(0), shapes.input(1));
        let (Some(lhs), Some(rhs)) = (lhs.dims(), rhs.dims()) else { return Ok(()) };
        let ranks = (lhs.len(), rhs.len());
        if self.batched {
            ensure!(
                ranks.0 >= 3 && ranks.0 == ranks.1,
                "lhs and rhs must have the same number of axes, at least 3"
            );
        }
        ensure!(ranks.0 > 0 && ranks.1 > 0, "lhs and rhs must each have at least one axis");
        ensure!(
            ranks != (1, 1) || self.transposed == [false; 2],
            "transpose_a and transpose_b must be off, since two vectors can't be transposed"
        );
        let (left, right) = (self.operand(0, lhs), self.operand(1, rhs));
        let summed = left.summed.or(right.summed);
        let mut output: Axes<Dim> =
            [left.batch, left.free, right.free].into_iter().flatten().copied().collect();
        output.iter_mut().zip(right.batch).for_each(|(dim, &other)| *dim = dim.or(other));
        if output.is_empty() {
            output.push(Some(1));
        }
        shapes.set_output(0, output)?;

        let output = shapes.output(0);
        let (batch, free) = output.dims().unwrap_or_default().split_at(left.batch.len());
        let (rows, columns) = free.split_at(left.free.len());
        shapes.set_input(0, self.shape(0, Operand { batch, free: rows, summed }))?;
        shapes.set_input(1, self.shape(1, Operand { batch, free: &columns[..right.free.len()], summed }))
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        if call.outputs[0].size() == 0 {
            return Ok(());
        }
        call.widened(|call| {
            with_type!(float call.inputs[0].dtype, T => {
                let [left, right] = [0, 1].map(|input| {
                    let [_, rows, columns] = self.matrices(input, call.inputs[input].shape);
                    Matrix::<T>::new(call.inputs[input].data(), rows, columns).transposed_if(self.transposed[input])
                });
                let output = Output::overwrite(call.outputs[0].data_mut());
                match self.matrices(0, call.inputs[0].shape) {
                    [1, ..] => gemm::multiply(left, right, output),
                    [batch, ..] => gemm::multiply_batch(batch, left, right, output),
                }
            })
        })
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let [(a, [batches, m, k]), (b, [.., n])] = [0, 1].map(|input| {
            let [batches, rows, columns] = self.matrices(input, call.inputs[input].shape);
            let stored = cuda::Matrix::dense(call.inputs[input].address(), rows, columns);
            match self.transposed[input] {
                true => (stored.transpose(), [batches, columns, rows]),
                false => (stored, [batches, rows, columns]),
            }
        });
        let (dtype, c) = (call.inputs[0].dtype, cuda::Matrix::dense(call.outputs[0].address(), m, n));
        launch_gemm(call.device, Gemm { dtype, batches, m, n, k, alpha: 1.0, a, b, beta: 0.0, c })
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let [lhs, rhs] = [0, 1].map(|input| self.matrices(input, &g.shape(g.input(input))));
        let [flip_lhs, flip_rhs] = self.transposed;
        let output = [lhs[0], lhs[1 + usize::from(flip_lhs)], rhs[2 - usize::from(flip_rhs)]];
        // A matrix keeps its shape, and so its format.
        let shape = |dims: [usize; 3]| Shape::new(dims.into_iter().skip(usize::from(!self.batched)));
        let lhs = g.reshape(g.input(0), &shape(lhs)?)?;
        let rhs = g.reshape(g.input(1), &shape(rhs)?)?;
        let head = g.reshape(g.head(0), &shape(output)?)?;
        product_gradient(g, [lhs, rhs], self.transposed, head)
    }
}

/// Sets the gradients of inputs 0 and 1, given the operands and the head as matrices or batches of them.
pub fn product_gradient(
    g: &mut Gradient,
    operands: [Value; 2],
    transposed: [bool; 2],
    head: Value,
) -> Result<()> {
    let [lhs, rhs] = product_gradients(g, operands, transposed, head)?;
    g.set(0, lhs)?;
    g.set(1, rhs)
}

/// The gradients of the two operands of such a product.
pub fn product_gradients(
    g: &mut Gradient,
    [lhs, rhs]: [Value; 2],
    transposed: [bool; 2],
    head: Value,
) -> Result<[Value; 2]> {
    let [lhs, rhs] = factor_gradients([lhs, rhs], transposed, head).map(|(operands, [first, second])| {
        let parameters: [(_, &dyn Display); 2] = [("transpose_a", &first), ("transpose_b", &second)];
        g.apply(if g.shape(head).rank() == 2 { "dot" } else { "batch_dot" }, &operands, &parameters)
    });
    Ok([lhs?, rhs?])
}

/// For each factor of a product, the factors of its gradient, and whether they are transposed.
pub fn factor_gradients(
    [lhs, rhs]: [Value; 2],
    [flip_lhs, flip_rhs]: [bool; 2],
    head: Value,
) -> [([Value; 2], [bool; 2]); 2] {
    [
        if flip_lhs { ([rhs, head], [flip_rhs, true]) } else { ([head, rhs], [false, !flip_rhs]) },
        if flip_rhs { ([head, lhs], [true, flip_lhs]) } else { ([lhs, head], [!flip_lhs, false]) },
    ]
}
