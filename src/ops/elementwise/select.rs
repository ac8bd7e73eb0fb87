//! `where`: chooses between two arrays, element by element or row by row.

use crate::engine::elementwise::functions::SELECT;
use crate::engine::elementwise::{Operand, evaluate};
use crate::engine::prelude::*;

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new("where", "Takes x where the condition is not 0, and y elsewhere.", |()| Ok(Where))
            .inputs(&["condition", "x", "y"])
            .aliases(&["_sparse_where"]),
    ]
}

struct Where;

impl Operator for Where {
    fn writes(&self, _: Mode) -> Writes {
        Writes::ElementWise
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let values = shapes.same([1, 2], [0])?;
        match (shapes.input(0).rank(), values.dims()) {
            (Some(1), Some([rows, _, ..])) => shapes.set_input(0, [*rows]),
            (Some(1), None) => Ok(()),
            (None, Some([_, _, ..])) if !shapes.may_guess(0) => Ok(()),
            _ => shapes.all_same(),
        }
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.same([1, 2], [0]).map(drop)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let [tensor, x, y] = *leading(&mut call.inputs);
        let trailing = x.shape.rank() - tensor.shape.rank();
        let condition = Operand::Array { tensor, trailing, is_condition: true };
        evaluate(&SELECT, &[x.into(), y.into(), condition], &mut call.outputs[0])
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let (condition, head) = (g.input(0), g.head(0));
        let zeros = g.apply("zeros_like", &[head], &[])?;
        for (input, choices) in [(1, [condition, head, zeros]), (2, [condition, zeros, head])] {
            let gradient = g.apply("where", &choices, &[])?;
            g.set(input, gradient)?;
        }
        Ok(())
    }
}
