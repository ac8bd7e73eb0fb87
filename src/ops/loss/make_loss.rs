//! `MakeLoss` and `make_loss`: their input is the loss, so they start a gradient and ignore the one that arrives.

use super::{Normalization, Valid};
use crate::cuda::{Grid, Kernel};
use crate::engine::elementwise::GpuElements;
use crate::engine::prelude::*;
use crate::ops::sparse::cells;

pub fn definitions() -> Vec<Definition> {
    let plain = |()| Ok(MakeLoss { given: None });
    vec![
        Definition::new("MakeLoss", "Marks its input as a loss, with a scale.", |given| {
            Ok(MakeLoss { given: Some(given) })
        })
        .monitored_as("data"),
        Definition::new("make_loss", "Marks its input as a loss.", plain).aliases(&["_sparse_make_loss"]),
    ]
}

parameters! {
    struct Scaling {
        /// The gradient of each element, before normalization.
        grad_scale: f32 = 1.0,
        /// Elements above this count as valid.
        valid_thresh: f32 = 0.0,
        /// Divides the gradient by nothing, by the batch size, or by the number of valid elements.
        normalization: Normalization = Normalization::Null,
    }
}

struct MakeLoss {
    given: Option<Scaling>,
}

impl Operator for MakeLoss {
    fn sparse(&self, inputs: Operands) -> Option<Sparse<'_>> {
        (self.given.is_none() && inputs.are_alike()).then(|| Sparse::new(inputs.first(), cells::map_first))
    }

    fn has_sparse_gradient(&self, _: usize, formats: &[Format]) -> bool {
        self.given.is_none() && formats == [Format::RowSparse]
    }

    fn output_name(&self, _: usize) -> Option<String> {
        self.given.is_none().then(|| "loss".into())
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::View
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let (spec, mut seed) = (g.spec(g.input(0)), Seed { scale: 1.0, threshold: None });
        if let Some(given) = &self.given {
            let batch = spec.shape.first().filter(|_| given.normalization == Normalization::Batch);
            seed.scale = f64::from(given.grad_scale) / batch.map_or(1.0, |&batch| batch as f64);
            seed.threshold =
                (given.normalization == Normalization::Valid).then_some(given.valid_thresh.into());
        }
        let counted = seed.threshold.map(|_| g.input(0));
        let gradient = g.custom("_backward_MakeLoss", seed, counted.as_slice(), &[spec])?;
        g.set(0, gradient[0])
    }
}

/// Fills its output with `scale`, divided by the number of its input's elements above the threshold if there is one.
struct Seed {
    scale: f64,
    threshold: Option<f64>,
}

impl Operator for Seed {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let valid = self.threshold.zip(call.inputs.first()).map_or(1, |(threshold, loss)| {
            with_type!(any loss.dtype, T => loss.data::<T>().iter().filter(|x| x.to_f64() > threshold).count())
        });
        call.outputs[0].fill(self.scale / valid.max(1) as f64)
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let Some(threshold) = self.threshold else { return self.cpu(call) };
        let (count, gradient) = (Valid::Above(threshold).count(call, call.inputs[0])?, &call.outputs[0]);
        Kernel::new("loss", "seed").launch_struct(
            call.device.id,
            Grid::elements(gradient.size()),
            &[&GpuElements::from(gradient), &gradient.size(), &self.scale, &count.view().address()],
        )
    }

    fn gradient(&self, _: &mut Gradient) -> Result<()> {
        Ok(())
    }
}
