//! `moments`: the mean and the variance.

use super::AxisSet;
use super::fold::{Finish, SQUARES, SUM};
use crate::engine::elementwise::evaluate;
use crate::engine::elementwise::functions::SUBTRACT;
use crate::engine::prelude::*;
use crate::ops::elementwise::derive;

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new("moments", "The mean and the variance along some axes.", Ok::<Moments, _>)
            .monitored_as("data"),
    ]
}

parameters! {
    struct Moments {
        /// The axes to reduce; all of them if none is given.
        axes: Option<Tuple<i64>> = None,
        /// Whether the reduced axes stay, with length 1.
        keepdims: bool = false,
    }
}

impl Moments {
    fn axes(&self, rank: usize) -> Result<AxisSet> {
        AxisSet::resolve(self.axes.as_deref(), false, rank)
    }
}

impl Operator for Moments {
    fn outputs(&self) -> Outputs {
        Outputs::visible(2)
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(rank) = shapes.input(0).rank() else { return Ok(()) };
        (0..2).try_for_each(|output| self.axes(rank)?.infer(shapes, output, self.keepdims, false))
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (data, [mean, variance]) = (call.inputs[0], leading(&mut call.outputs));
        let axes = self.axes(data.shape.rank())?;
        let device = call.device.for_results();
        let mut centre = Buffer::new(Spec::new(axes.kept(data.shape)?, data.dtype), device)?;
        SUM.reduce(data, axes, Finish::Mean, &mut centre.view_mut())?;
        // Deviations may be negative, or too large for the data's own type.
        let dtype = if matches!(data.dtype, DType::Float32 | DType::Float16) {
            DType::Float32
        } else {
            DType::Float64
        };
        let mut deviations = Buffer::new(Spec::new(data.shape.clone(), dtype), device)?;
        evaluate(&SUBTRACT, &[data.into(), centre.view().into()], &mut deviations.view_mut())?;
        SQUARES.reduce(deviations.view(), axes, Finish::Mean, variance)?;
        mean.copy_from(centre.view())
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let shape = g.shape(g.input(0));
        let axes = self.axes(shape.rank())?;
        let (kept, count) = (axes.kept(&shape)?, axes.count(&shape) as f64);
        let mean = g.reshape(g.output(0), &kept)?;
        let values = [g.input(0), mean, g.reshape(g.head(0), &kept)?, g.reshape(g.head(1), &kept)?];
        let is_real = g.spec(mean).dtype.is_float();
        let gradient = derive(g, values, |[x, mean, mean_head, variance_head]| match is_real {
            true => (x - mean) * (variance_head * (2.0 / count)) + mean_head / count,
            false => (x - mean) * variance_head * 2.0 / count + mean_head / count,
        })?;
        g.set(0, gradient)
    }
}
