//! Operators that put arrays together.

use super::plan::Piece;
use super::{Movement, Plan, array_count, moved, named_axis, with_dim};
use crate::cpu::movement::View;
use crate::engine::Quantizable;
use crate::engine::prelude::*;
use crate::ops::sparse::cells;

pub fn definitions() -> Vec<Definition> {
    let concat = |name, summary, shares_equally| {
        Definition::new(name, summary, move |ConcatParameters { num_args, dim }| {
            moved(Concat {
                count: array_count("num_args", num_args)?,
                axis: dim,
                shares_equally,
                name: "output",
            })
        })
    };
    let stack = |name| {
        Definition::new(name, "Joins arrays of one shape along a new axis.", |stack: Stack| {
            array_count("num_args", stack.num_args).and(moved(stack))
        })
    };
    [
        concat("Concat", "Joins arrays along an axis.", false)
            .aliases(&["_sparse_concat", "concat"])
            .quantizable(Quantizable::As("_contrib_quantized_concat")),
        concat("_rnn_param_concat", "Joins the parameters of a recurrent layer.", true)
            .aliases(&["_npi_rnn_param_concat"]),
        stack("stack"),
        stack("_npi_stack"),
    ]
    .map(|definition| definition.variadic("data", "num_args"))
    .into()
}

/// `np.concatenate`.
pub fn concatenation(count: usize, axis: i32) -> Result<impl Operator> {
    moved(Concat { count, axis, shares_equally: false, name: "out" })
}

/// Lays the inputs one after another along an axis of the output, on which they have these lengths.
fn joined(output: &Shape, axis: usize, lengths: impl Iterator<Item = usize>) -> Result<Plan> {
    let ((outer, total, inner), mut end) = (output.around(axis), 0);
    Plan::of(lengths.enumerate().map(|(input, len)| {
        end += len;
        let to = View::whole(&[outer, total, inner]).narrowed(1, end - len, len, 1);
        Piece { input, from: View::whole(&[outer, len, inner]), output: 0, to }
    }))
}

parameters! {
    struct ConcatParameters {
        /// The number of inputs.
        num_args: i32,
        /// The axis along which they are joined.
        dim: i32 = 1,
    }
}

struct Concat {
    count: usize,
    axis: i32,
    /// Whether inputs of unknown length are known to be equally long, as a layer's two directions are.
    shares_equally: bool,
    name: &'static str,
}

impl Movement for Concat {
    fn output_name(&self, _: usize) -> Option<String> {
        Some(self.name.into())
    }

    fn input_count(&self) -> Option<usize> {
        Some(self.count)
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let rank = (0..self.count).find_map(|input| shapes.input(input).rank());
        let Some(rank) = rank.or(shapes.output(0).rank()) else { return Ok(()) };
        let axis = named_axis("dim", self.axis, rank)?;
        let (mut common, mut known, mut unknown) = (Axes::from_elem(None, rank), 0usize, 0);
        let mut learn = |shape: &PartialShape| {
            common.iter_mut().enumerate().for_each(|(at, dim)| *dim = dim.or(shape.dim(at)));
        };
        for input in 0..self.count {
            let shape = shapes.input(input);
            learn(&shape);
            known = known.saturating_add(shape.dim(axis).unwrap_or(0));
            unknown += usize::from(shape.dim(axis).is_none());
        }
        let output = shapes.output(0);
        learn(&output);
        let rest = output.dim(axis).filter(|_| unknown == 1 || (unknown > 1 && self.shares_equally));
        let share = rest.and_then(|total| total.checked_sub(known)).map(|rest| rest / unknown);
        for input in 0..self.count {
            shapes.set_input(input, with_dim(&common, axis, shapes.input(input).dim(axis).or(share)))?;
        }
        let total = if unknown == 0 { Some(known) } else { share.map(|share| known + share * unknown) };
        shapes.set_output(0, with_dim(&common, axis, total))
    }

    /// 1.9.1 crashes on a file with any other.
    fn can_be_quantized(&self) -> bool {
        self.axis > 0
    }

    fn primitive(&self, used: Use) -> Option<Primitive> {
        Some(Primitive::Concatenation { axis: resolve_axis(self.axis, used.output.shape.rank()).ok()? })
    }

    fn sparse(&self, inputs: Operands) -> Option<Sparse<'_>> {
        let joins_rows = inputs.first() == Format::Csr && inputs.are_alike() && matches!(self.axis, 0 | -2);
        joins_rows.then(|| Sparse::new(Format::Csr, cells::concatenate))
    }

    fn plan(&self, inputs: &[&Shape], outputs: &[&Shape]) -> Result<Plan> {
        let axis = resolve_axis(self.axis, outputs[0].rank())?;
        joined(outputs[0], axis, inputs.iter().map(|shape| shape[axis]))
    }
}

parameters! {
    struct Stack {
        /// The new axis of the output.
        axis: i32 = 0,
        /// The number of inputs.
        num_args: i32,
    }
}

impl Movement for Stack {
    fn input_count(&self) -> Option<usize> {
        Some(self.num_args as usize)
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        if let Some(mut dims) = shapes.output(0).dims().map(Axes::from_slice) {
            dims.remove(resolve_axis(self.axis, dims.len())?);
            shapes.set_input(0, dims)?;
        }
        // As in 1.9.1, the first input gives the shape, and the others may differ from it in axes of length 1.
        let count = shapes.input_count();
        let mut first = shapes.input(0);
        if !first.is_known()
            && (0..count).any(|input| shapes.input(input).rank().is_some())
            && shapes.may_guess(0)
        {
            (1..count).for_each(|input| _ = first.merge(shapes.input(input)));
            shapes.set_input(0, first.clone())?;
        }
        let Some(mut dims) = first.dims().map(Axes::from_slice) else { return Ok(()) };
        (1..count).try_for_each(|input| shapes.set_flat_input(input, first.clone()))?;
        dims.insert(resolve_axis(self.axis, dims.len() + 1)?, Some(count));
        shapes.set_output(0, dims)
    }

    fn plan(&self, inputs: &[&Shape], outputs: &[&Shape]) -> Result<Plan> {
        joined(outputs[0], resolve_axis(self.axis, outputs[0].rank())?, inputs.iter().map(|_| 1))
    }
}
