//! The output layers for squared, absolute and logistic loss.

use crate::engine::elementwise::evaluate;
use crate::engine::elementwise::functions::SIGMOID;
use crate::engine::prelude::*;

pub fn definitions() -> Vec<Definition> {
    let layer = |name, alias, summary, loss| {
        Definition::new(name, summary, move |Parameters { grad_scale }| Ok(Regression { loss, grad_scale }))
            .aliases(&[alias])
            .inputs(&["data", "label"])
    };
    vec![
        layer(
            "LinearRegressionOutput",
            "_sparse_LinearRegressionOutput",
            "Returns data, and trains it by squared loss.",
            Loss::Squared,
        ),
        layer(
            "MAERegressionOutput",
            "_sparse_MAERegressionOutput",
            "Returns data, and trains it by absolute loss.",
            Loss::Absolute,
        ),
        layer(
            "LogisticRegressionOutput",
            "_sparse_LogisticRegressionOutput",
            "Returns the sigmoid of data, and trains it by cross-entropy.",
            Loss::Logistic,
        ),
    ]
}

parameters! {
    struct Parameters {
        /// A factor on the gradient.
        grad_scale: f32 = 1.0,
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Loss {
    Squared,
    Absolute,
    Logistic,
}

struct Regression {
    loss: Loss,
    grad_scale: f32,
}

impl Operator for Regression {
    fn writes(&self, _: Mode) -> Writes {
        if self.loss == Loss::Logistic { Writes::Direct } else { Writes::View }
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (data, label) = (shapes.same([0], [0])?, shapes.input(1));
        if let Some((wanted, size)) = data.size().zip(label.size()) {
            let fits = size == wanted && label.dim(0) == data.dim(0);
            ensure!(fits, "label has shape {label}, but must have the batch and the size of data's {data}");
            return Ok(());
        }
        match (data.dims(), label.rank()) {
            (Some(_), _) if !shapes.may_guess(1) => Ok(()),
            (Some(&[batch, Some(1)]), None | Some(1)) => shapes.set_input(1, [batch]),
            // The label's rank would depend on the last dimension.
            (Some(&[_, None]), None) => Ok(()),
            (Some(dims), rank) if rank.is_none_or(|rank| rank == dims.len()) => shapes.set_input(1, dims),
            _ => Ok(()),
        }
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        ensure!(
            call.inputs[0].dtype.is_float(),
            "{} is not supported; cast to a floating-point type",
            call.inputs[0].dtype
        );
        evaluate(&SIGMOID, &[call.inputs[0].into()], &mut call.outputs[0])
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let shape = g.shape(g.output(0));
        let label = g.reshape(g.input(1), &shape)?;
        let mut error = g.apply("elemwise_sub", &[g.output(0), label], &[])?;
        if self.loss == Loss::Absolute {
            // An exact prediction counts as too low, as in 1.9.1.
            let is_high = g.apply("_greater_scalar", &[error], &[("scalar", &0)])?;
            let doubled = g.apply("_mul_scalar", &[is_high], &[("scalar", &2)])?;
            error = g.apply("_minus_scalar", &[doubled], &[("scalar", &1)])?;
        }
        let scale = f64::from(self.grad_scale / shape.iter().skip(1).product::<usize>().max(1) as f32);
        let gradient = g.apply("_mul_scalar", &[error], &[("scalar", &scale)])?;
        g.set(0, gradient)
    }
}
