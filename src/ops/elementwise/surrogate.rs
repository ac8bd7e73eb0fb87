//! Operators whose gradient is a multiple of their head, whatever their derivative is.

use super::derive;
use super::tables::Scalar;
use crate::engine::elementwise::functions::{COPY, ROUND, SIGN};
use crate::engine::elementwise::{Function, evaluate};
use crate::engine::prelude::*;
use crate::ops::sparse::cells;

pub fn definitions() -> Vec<Definition> {
    let straight = |name, alias, summary, function| {
        Definition::new(name, summary, move |()| Ok(Surrogate { function, slope: 1.0 })).aliases(&[alias])
    };
    vec![
        straight(
            "_contrib_round_ste",
            "_sparse__contrib_round_ste",
            "Rounds, and lets the gradient through.",
            &ROUND,
        ),
        straight(
            "_contrib_sign_ste",
            "_sparse__contrib_sign_ste",
            "The sign, and lets the gradient through.",
            &SIGN,
        ),
        Definition::new(
            "_contrib_gradientmultiplier",
            "Returns the input, and scales its gradient.",
            |given: Scalar| Ok(Surrogate { function: &COPY, slope: given.scalar }),
        ),
    ]
}

struct Surrogate {
    function: &'static Function,
    slope: f64,
}

impl Operator for Surrogate {
    fn sparse(&self, inputs: Operands) -> Option<Sparse<'_>> {
        inputs.are_alike().then(|| Sparse::new(inputs.first(), cells::map_first))
    }

    fn has_sparse_gradient(&self, _: usize, formats: &[Format]) -> bool {
        formats == [Format::RowSparse]
    }

    fn writes(&self, _: Mode) -> Writes {
        if std::ptr::eq(self.function, &COPY) { Writes::View } else { Writes::ElementWise }
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        evaluate(self.function, &[call.inputs[0].into()], &mut call.outputs[0])
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let gradient =
            derive(g, [g.head(0)], |[head]| if self.slope == 1.0 { head } else { head * self.slope })?;
        g.set(0, gradient)
    }
}
