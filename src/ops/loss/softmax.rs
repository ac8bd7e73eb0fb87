//! `SoftmaxOutput` and `softmax_cross_entropy`.

use super::{Normalization, Valid};
use crate::cpu::lanewise::per_task;
use crate::cpu::threads;
use crate::cuda::{Divisor, Grid, Kernel};
use crate::engine::prelude::*;
use crate::ops::positions::{positions, whole_numbers, within};
use crate::ops::softmax::{self, Along, Softmax};
use crate::shape::product;

pub fn definitions() -> Vec<Definition> {
    [
        Definition::new(
            "SoftmaxOutput",
            "Returns the softmax of data, and trains it by cross-entropy.",
            Ok::<SoftmaxOutput, _>,
        )
        .aliases(&["Softmax"]),
        Definition::new(
            "softmax_cross_entropy",
            "The cross-entropy of the softmax of data, summed over the batch.",
            |()| Ok(CrossEntropy),
        ),
    ]
    .map(|definition| definition.inputs(&["data", "label"]))
    .into()
}

parameters! {
    struct SoftmaxOutput {
        /// A factor on the gradient.
        grad_scale: f32 = 1.0,
        /// The label that gives no gradient, if use_ignore is set.
        ignore_label: f32 = -1.0,
        /// The classes lie along axis 1, and each position after it has a label.
        multi_output: bool = false,
        /// Whether ignore_label is ignored.
        use_ignore: bool = false,
        /// The classes lie along the last axis. Otherwise all of an instance is one distribution.
        preserve_shape: bool = false,
        /// Divides the gradient by nothing, by the batch size, or by the number of labels other than ignore_label.
        normalization: Normalization = Normalization::Null,
        /// Multiplies the gradient by the one that arrives, which is otherwise not used.
        out_grad: bool = false,
        /// The probability that is taken from the label and shared among the other classes.
        smooth_alpha: f32 = 0.0,
    }
}

impl SoftmaxOutput {
    fn softmax(&self) -> Softmax {
        Softmax::along(match (self.multi_output, self.preserve_shape) {
            (true, _) => Along::Axis(1),
            (_, true) => Along::Axis(-1),
            _ => Along::Instance,
        })
    }

    /// The shapes that the label may have, the usual one first. One like the data's holds probabilities.
    fn label_shapes(&self, dims: &[Dim]) -> [PartialShape; 4] {
        let around = |middle: &[Dim]| dims[..1].iter().chain(middle).chain(&dims[2..]).copied().collect();
        match dims {
            [] | [_] => [(); 4].map(|()| dims.into()),
            _ if self.multi_output => {
                [[dims[0], product(&dims[2..])].into(), around(&[]), around(&[Some(1)]), dims.into()]
            }
            [leading @ .., _] if self.preserve_shape => [leading, leading, leading, dims].map(Into::into),
            [leading @ .., _] => [leading, leading, &dims[..1], dims].map(Into::into),
        }
    }
}

impl Operator for SoftmaxOutput {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let (data, label) = (shapes.same([0], [0])?, shapes.input(1));
        let Some(dims) = data.dims() else { return Ok(()) };
        let least = 1 + usize::from(self.multi_output);
        ensure!(dims.len() >= least, "data has {} axes, but must have at least {least}", dims.len());
        if !shapes.may_guess(1) {
            return Ok(());
        }
        let allowed = self.label_shapes(dims);
        let fitting = allowed.iter().find(|&shape| label.clone().merge(shape.clone()));
        shapes.set_input(1, fitting.unwrap_or(&allowed[0]).clone())
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let pass = self.softmax().pass(call.inputs[0].shape)?;
        call.widened(|call| {
            with_type!(float call.inputs[0].dtype, T => pass.forward::<T>(call.inputs[0].data(), None, call.outputs[0].data_mut()));
            Ok(())
        })
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        softmax::launch(
            self.softmax().pass(call.inputs[0].shape)?,
            call.inputs[0],
            None,
            call.outputs[0].address(),
        )
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let (output, label, spec) = (g.output(0), g.input(1), g.spec(g.output(0)));
        let mut gradient = if g.shape(label) == spec.shape {
            let error = g.apply("elemwise_sub", &[output, label], &[])?;
            g.apply("_mul_scalar", &[error], &[("scalar", &f64::from(self.grad_scale))])?
        } else {
            let pass = self.softmax().pass(&spec.shape)?;
            ensure!(
                g.shape(label).size() * pass.length == spec.shape.size(),
                "label has shape {}, but all of an instance is one distribution; set preserve_shape",
                g.shape(label)
            );
            let backward = Backward { layer: self.clone(), classes: pass.length, inner: pass.inner };
            g.custom("_backward_SoftmaxOutput", backward, &[output, label], &[spec])?[0]
        };
        if self.out_grad {
            gradient = g.apply("elemwise_mul", &[gradient, g.head(0)], &[])?;
        }
        g.set(0, gradient)
    }
}

/// From the probabilities and the labels to the gradient. A label that is no class makes none the right one.
struct Backward {
    layer: SoftmaxOutput,
    classes: usize,
    inner: usize,
}

impl Backward {
    /// The probabilities that the label and each other class should have.
    fn targets(&self) -> [f64; 2] {
        let alpha = f64::from(self.layer.smooth_alpha);
        [1.0 - alpha, alpha / (self.classes.max(2) - 1) as f64]
    }

    fn compute<T: Float>(&self, output: &[T], labels: &[i64], gradient: &mut [T]) {
        let Self { ref layer, classes, inner } = *self;
        let ignored = layer.ignore_label as i64;
        let divisor = match layer.normalization {
            Normalization::Null => inner,
            Normalization::Batch => labels.len(),
            Normalization::Valid => labels.iter().filter(|&&label| label != ignored).count(),
        };
        let scale = T::from_f64(f64::from(layer.grad_scale) / divisor.max(1) as f64);
        let [right, wrong] = self.targets().map(T::from_f64);
        let (size, each) = (classes * inner, per_task(classes * inner));
        threads::for_each_chunk(gradient, each * size, |task, gradient| {
            let output = &output[task * each * size..][..gradient.len()];
            gradient.iter_mut().zip(output).for_each(|(gradient, &y)| *gradient = (y - wrong) * scale);
            for (place, &label) in
                labels[task * each * inner..][..gradient.len() / classes].iter().enumerate()
            {
                let at = |class: usize| place / inner * size + class * inner + place % inner;
                if layer.use_ignore && label == ignored {
                    (0..classes).for_each(|class| gradient[at(class)] = T::ZERO);
                } else if (0..classes as i64).contains(&label) {
                    gradient[at(label as usize)] = (output[at(label as usize)] - right) * scale;
                }
            }
        });
    }
}

impl Operator for Backward {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let labels = whole_numbers(call.inputs[1])?;
        call.widened(|call| {
            with_type!(float call.inputs[0].dtype, T => self.compute::<T>(call.inputs[0].data(), &labels, call.outputs[0].data_mut()));
            Ok(())
        })
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let (Self { layer, classes, inner }, [output, labels]) = (self, *leading(&mut call.inputs));
        let ignored = layer.ignore_label as i64;
        let (divisor, valid) = match layer.normalization {
            Normalization::Null => (*inner, None),
            Normalization::Batch => (labels.size(), None),
            Normalization::Valid => (1, Some(Valid::OtherThan(ignored).count(call, labels)?)),
        };
        let (scale, valid_count) = (
            f64::from(layer.grad_scale) / divisor.max(1) as f64,
            valid.as_ref().map_or(0, |count| count.view().address()),
        );
        let arrays = [output.address(), labels.address(), call.outputs[0].address(), output.size()];
        let (divisors, ignoring) = ([*classes, *inner].map(Divisor::new), [layer.use_ignore.into(), ignored]);
        Kernel::new("loss", "softmax_gradient").of(output.dtype).launch_struct(
            call.device.id,
            Grid::elements(output.size()),
            &[&arrays, &divisors, &ignoring, &self.targets(), &scale, &valid_count],
        )
    }
}

struct CrossEntropy;

/// Keeps the loss finite, as in 1.9.1.
const LEAST_PROBABILITY: f64 = 1e-8;

/// Where each label's probability is.
fn places_of(labels: Tensor, classes: usize) -> Result<Scratch<usize>> {
    positions(labels, |row, label| Ok(row * classes + within("label", label, 0, classes)?))
}

impl Operator for CrossEntropy {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let [batch, _] = shapes.input_dims(0)?;
        shapes.set_input(1, [batch])?;
        shapes.set_output(0, [Some(1)])
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let pass = Softmax::along(Along::Instance).pass(call.inputs[0].shape)?;
        let places = places_of(call.inputs[1], pass.length)?;
        call.widened(|call| {
            with_type!(float call.inputs[0].dtype, T => {
                let mut probabilities = Scratch::<T>::new(call.inputs[0].size())?;
                pass.forward(call.inputs[0].data(), None, &mut probabilities);
                let loss = |&place: &usize| -probabilities[place].to_f64().clamp(LEAST_PROBABILITY, 1.0).ln();
                call.outputs[0].fill(places.iter().map(loss).sum::<f64>())
            })
        })
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let pass = Softmax::along(Along::Instance).pass(call.inputs[0].shape)?;
        let places = call.upload(&places_of(call.inputs[1], pass.length)?)?;
        call.widened(|call| {
            let [data, labels] = *leading(&mut call.inputs);
            let probabilities = Buffer::new(data.spec(), call.device)?;
            let read = [&probabilities, &places].map(|buffer| buffer.view().address());
            softmax::launch(pass, data, None, read[0])?;
            Kernel::new("loss", "cross_entropy").of(data.dtype).launch_struct(
                call.device.id,
                Grid::blocks(1, 256),
                &[&read, &labels.size(), &LEAST_PROBABILITY, &call.outputs[0].address()],
            )
        })
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let Spec { shape, dtype } = g.spec(g.input(0));
        let probabilities = g.apply("softmax", &[g.input(0)], &[])?;
        let truth = g.apply("one_hot", &[g.input(1)], &[("depth", &shape[1]), ("dtype", &dtype)])?;
        let error = g.apply("elemwise_sub", &[probabilities, truth], &[])?;
        let gradient = g.apply("broadcast_mul", &[error, g.head(0)], &[])?;
        g.set(0, gradient)
    }
}
