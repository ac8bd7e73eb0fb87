//! `multi_lars`, which gives each layer a learning rate, and `reset_arrays`, which clears gradients.

use crate::cuda::{Grid, Kernel};
use crate::engine::prelude::*;
use crate::ops::movement::gpu::overwrite_all;

hyperparameters! {
    Lars: [{#[doc = "The trust coefficient."] eta: f32} {#[doc = "Keeps the divisor from zero."] eps: f32}
        rescale_grad];
    Reset: [{#[doc = "The number of inputs."] num_arrays: i32}];
}

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new("multi_lars", "Scales learning rates by each layer's ratio of norms.", Ok::<Lars, _>)
            .inputs(&["lrs", "weights_sum_sq", "grads_sum_sq", "wds"]),
        Definition::new("reset_arrays", "Sets the inputs to zero.", |reset: Reset| {
            ensure!(reset.num_arrays > 0, "num_arrays is {}, but must be positive", reset.num_arrays);
            Ok(reset)
        })
        .variadic("data", ""),
    ]
}

impl Operator for Lars {
    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.set_input(0, DType::Float32)?;
        types.all_same()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let [lrs, weights, gradients, wds] = leading(&mut call.inputs).map(Tensor::data::<f32>);
        for (at, rate) in call.outputs[0].data_mut::<f32>().iter_mut().enumerate() {
            let (weight, gradient) = (weights[at].sqrt(), gradients[at].sqrt());
            let ratio = self.eta * weight / (gradient * self.rescale_grad + wds[at] * weight + self.eps);
            *rate = if weight > 0.0 && gradient > 0.0 { lrs[at] * ratio } else { lrs[at] };
        }
        Ok(())
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let [lrs, weights, gradients, wds] = leading(&mut call.inputs).map(Tensor::address);
        let (rates, size) = (call.outputs[0].address(), call.outputs[0].size());
        Kernel::new("optimizer", "lars").launch(
            call.device.id,
            Grid::elements(size),
            &[&rates, &size, &lrs, &weights, &gradients, &wds, &self.eta, &self.eps, &self.rescale_grad],
        )
    }
}

impl Operator for Reset {
    fn input_count(&self) -> Option<usize> {
        Some(self.num_arrays as usize)
    }

    fn input_name(&self, input: usize) -> Option<String> {
        Some(format!("array_{input}"))
    }

    fn outputs(&self) -> Outputs {
        Outputs::visible(0)
    }

    fn is_auxiliary(&self, _: usize) -> bool {
        true
    }

    fn infer_shapes(&self, _: &mut Shapes) -> Result<()> {
        Ok(())
    }

    fn infer_types(&self, _: &mut Types) -> Result<()> {
        Ok(())
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.states.iter_mut().try_for_each(|array| array.fill(0))
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        overwrite_all(call, call.states.iter().map(|array| (None, array.view())))
    }
}
