//! The AdaGrad updates that frontends use for sparse gradients.

use smallvec::smallvec;

use crate::engine::prelude::*;
use crate::ops::movement::gpu::overwrite_all;
use crate::ops::sparse::lazy_update;

hyperparameters! {
    Plain: [lr {#[doc = "Keeps the divisor from zero."] epsilon: f32 = 1e-7} wd rescale_grad clip_gradient];
    Grouped: [lr rescale_grad clip_gradient {#[doc = "Keeps the divisor from zero."] epsilon: f32 = 1e-5}];
}

pub fn definitions() -> Vec<Definition> {
    [
        Definition::new("_sparse_adagrad_update", "A step of AdaGrad.", |plain: Plain| {
            let Plain { lr, epsilon, wd, rescale_grad, clip_gradient } = plain;
            ensure!(wd == 0.0, "wd is {wd}, but must be 0");
            Ok(AdaGrad { step: Grouped { lr, rescale_grad, clip_gradient, epsilon }, is_grouped: false })
        }),
        Definition::new("_contrib_group_adagrad_update", "AdaGrad with one rate for each row.", |step| {
            Ok(AdaGrad { step, is_grouped: true })
        }),
    ]
    .map(|definition| definition.inputs(&["weight", "grad", "history"]).no_gradient())
    .into()
}

struct AdaGrad {
    step: Grouped,
    /// Whether the history has an element for each row of the weight, and not for each element.
    is_grouped: bool,
}

impl Operator for AdaGrad {
    fn sparse(&self, inputs: Operands) -> Option<Sparse<'_>> {
        let is_lazy = matches!(inputs.formats, [Format::Dense | Format::RowSparse, Format::RowSparse, _]);
        is_lazy.then(|| lazy_update(inputs.first()))
    }

    fn is_auxiliary(&self, input: usize) -> bool {
        input == 2
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::Update { stride: 3 }
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        if !self.is_grouped {
            return shapes.all_same();
        }
        shapes.same([0, 1], [0])?;
        let [rows, _] = shapes.input_dims(0)?;
        if shapes.input(2).rank() == Some(1) {
            shapes.set_input(2, [rows])
        } else {
            shapes.set_input(2, [rows, Some(1)])
        }
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let Grouped { lr, rescale_grad, clip_gradient, epsilon } = self.step;
        let bound = if clip_gradient >= 0.0 { f64::from(clip_gradient) } else { f64::INFINITY };
        let width = if self.is_grouped { call.outputs[0].shape[1].max(1) } else { 1 };
        with_type!(any call.inputs[1].dtype, T => {
            let scaled = |gradient: &T| (gradient.to_f64() * f64::from(rescale_grad)).clamp(-bound, bound);
            let groups = call.outputs[0].data_mut::<T>().chunks_mut(width).zip(call.inputs[1].data::<T>().chunks(width));
            for ((weights, gradients), history) in groups.zip(call.states[0].data_mut::<T>()) {
                let sum = history.to_f64() + gradients.iter().map(|each| scaled(each).powi(2)).sum::<f64>() / width as f64;
                let rate = f64::from(lr) / (sum + f64::from(epsilon)).sqrt();
                *history = T::from_f64(sum);
                for (weight, gradient) in weights.iter_mut().zip(gradients) {
                    *weight = T::from_f64(weight.to_f64() - rate * scaled(gradient));
                }
            }
        });
        Ok(())
    }

    /// Results come back from the host one at a time, so they go to copies first.
    fn gpu(&self, call: &mut Call) -> Result<()> {
        let targets = [call.outputs[0].view(), call.states[0].view()];
        let mut copies =
            [Buffer::copy_of(targets[0], call.device)?, Buffer::copy_of(targets[1], call.device)?];
        {
            let [weight, history] = copies.each_mut().map(Buffer::view_mut);
            let in_place = |at: usize, copy| Tensor::in_place_of(targets[at].shape, targets[at].dtype, copy);
            let inputs = smallvec![in_place(0, &weight), call.inputs[1], in_place(1, &history)];
            Call { inputs, outputs: smallvec![weight], states: smallvec![history], ..*call }
                .on_host(|call| self.cpu(call))?;
        }
        overwrite_all(call, copies.iter().map(|copy| Some(copy.view())).zip(targets))
    }
}
