//! `khatri_rao`: the Kronecker product of matrices, column by column.

use crate::engine::elementwise::evaluate;
use crate::engine::elementwise::functions::MULTIPLY;
use crate::engine::formula::only;
use crate::engine::prelude::*;
use crate::memory::heap;

pub fn definitions() -> Vec<Definition> {
    let build = |Count { num_args }| {
        ensure!(num_args > 0, "num_args is {num_args}, but must be positive");
        Ok(KhatriRao(num_args as usize))
    };
    let summary = "Multiplies each combination of one row from each matrix.";
    vec![Definition::new("khatri_rao", summary, build).variadic("args", "num_args").listing(&[]).gpu_kernel()]
}

parameters! {
    struct Count {
        num_args: i32,
    }
}

struct KhatriRao(usize);

/// The result as `(rows of the factors before, rows of this factor, rows of those after, columns)`, and the shape
/// in which the factor broadcasts to that.
fn around(result: &Shape, before: usize, rows: usize) -> Result<[Shape; 2]> {
    Ok([
        Shape::new([before, rows, result[0] / (before * rows), result[1]])?,
        Shape::new([rows, 1, result[1]])?,
    ])
}

impl Operator for KhatriRao {
    fn input_count(&self) -> Option<usize> {
        Some(self.0)
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (columns, mut rows) = ((0..self.0).find_map(|input| shapes.input(input).dim(1)), Some(1));
        for input in 0..self.0 {
            shapes.set_input(input, [None, columns])?;
            rows = crate::shape::product(&[rows, shapes.input(input).dim(0)]);
        }
        shapes.set_output(0, [rows, columns])
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (output, mut before) = (&mut call.outputs[0], 1);
        if output.size() == 0 {
            return Ok(());
        }
        output.fill(1)?;
        call.inputs.iter().try_for_each(|factor| {
            let [whole, own] = around(output.shape, before, factor.shape[0])?;
            let mut product = output.reshaped(&whole);
            before *= factor.shape[0];
            let so_far = Tensor::in_place_of(&whole, product.dtype, &product);
            evaluate(&MULTIPLY, &[so_far.into(), factor.reshaped(&own).into()], &mut product)
        })
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }

    /// A factor's is the sum of the head times the product with ones in that factor's place.
    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        if self.0 > 2 {
            // Two at a time, so that the work doesn't grow with the square of their number.
            return g.chain(|s, factors| {
                let join = |so_far, &factor| s.apply("khatri_rao", &[so_far, factor], &[]);
                factors[1..].iter().try_fold(factors[0], join).map(only)
            });
        }
        let (result, mut before) = (g.shape(g.output(0)), 1);
        for input in (0..self.0).filter(|_| result.size() > 0) {
            let (rows, mut factors) =
                (g.shape(g.input(input))[0], heap::collect((0..self.0).map(|at| g.input(at)))?);
            factors[input] = g.apply("ones_like", &[g.input(input)], &[])?;
            let others = g.apply("khatri_rao", &factors, &[])?;
            let terms = g.apply("elemwise_mul", &[g.head(0), others], &[])?;
            let terms = g.reshape(terms, &around(&result, before, rows)?[0])?;
            let gradient = g.apply("sum", &[terms], &[("axis", &"(0,2)")])?;
            g.set(input, gradient)?;
            before *= rows;
        }
        Ok(())
    }
}
