//! `SVMOutput`: the output layer for the hinge loss of each class against the rest.

use crate::engine::elementwise::functions::{RELU, SIGN};
use crate::engine::prelude::*;
use crate::ops::elementwise::derive;

pub fn definition() -> Definition {
    Definition::new("SVMOutput", "Returns data, and trains it by hinge loss.", Ok::<Hinge, _>)
        .inputs(&["data", "label"])
}

parameters! {
    struct Hinge {
        /// How far beyond zero each score should be.
        margin: f32 = 1.0,
        /// A factor on the gradient.
        regularization_coefficient: f32 = 1.0,
        /// Whether the loss is the shortfall, not its square.
        use_linear: bool = false,
    }
}

impl Operator for Hinge {
    fn writes(&self, _: Mode) -> Writes {
        Writes::View
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let data = shapes.same([0], [0])?;
        let Some(dims) = data.dims() else { return Ok(()) };
        ensure!(dims.len() >= 2, "data must have at least 2 axes");
        shapes.set_input(1, &dims[..dims.len() - 1])
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let Spec { shape, dtype } = g.spec(g.output(0));
        let depth = shape[shape.rank() - 1];
        let sides =
            g.apply("one_hot", &[g.input(1)], &[("depth", &depth), ("off_value", &-1), ("dtype", &dtype)])?;
        let gradient = derive(g, [g.output(0), sides], |[score, side]| {
            let shortfall = (f64::from(self.margin) - side * score).map(&RELU);
            let slope = if self.use_linear { shortfall.map(&SIGN) } else { shortfall * 2.0 };
            slope * side * -f64::from(self.regularization_coefficient)
        })?;
        g.set(0, gradient)
    }
}
