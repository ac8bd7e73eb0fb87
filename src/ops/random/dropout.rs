//! `Dropout`. Its hidden mask takes a byte for each element, whatever the data's type.

use super::generator::BATCH;
use super::{Stream, gpu};
use crate::engine::elementwise::functions::MASK;
use crate::engine::elementwise::{Operand, evaluate};
use crate::engine::prelude::*;
use crate::ops::elementwise::derive;

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new("Dropout", "Zeroes random elements, and scales up the rest.", |dropout: Dropout| {
            ensure!((0.0..=1.0).contains(&dropout.p), "p is {}, but must be from 0 to 1", dropout.p);
            Ok(dropout)
        })
        .monitored_as("data")
        .aliases(&["_npx_dropout"])
        .gpu_kernel(),
    ]
}

choices! { enum When { Training = "training", Always = "always" } }

parameters! {
    struct Dropout {
        /// The probability that an element is dropped.
        p: f32 = 0.5,
        /// Whether to drop only while training.
        mode: When = When::Training,
        /// The axes along which the mask is shared.
        axes: Tuple<i64> = Tuple::new(),
        /// A hint for cuDNN, which has no effect.
        cudnn_off: Option<bool> = Some(false),
    }
}

impl Dropout {
    fn drops(&self, mode: Mode) -> bool {
        self.p > 0.0 && (mode.train || self.mode == When::Always)
    }

    fn scale(&self) -> f64 {
        if self.p < 1.0 { 1.0 / (1.0 - f64::from(self.p)) } else { 0.0 }
    }

    /// Sets the dimensions along which the mask is shared to `one`.
    fn mask_dims<D: Copy>(&self, data: &[D], one: D) -> Result<Axes<D>> {
        let mut dims = Axes::from_slice(data);
        for &axis in &self.axes {
            dims[resolve_axis(axis, data.len()).map_err(|error| error.during("axes"))?] = one;
        }
        Ok(dims)
    }

    fn apply(
        &self,
        stream: Stream,
        data: Tensor,
        mask: &mut TensorMut,
        output: &mut TensorMut,
    ) -> Result<()> {
        // A word is kept if it is greater, so that with p = 1 none is.
        let threshold = (f64::from(self.p) * f64::from(u32::MAX)) as u32;
        if data.device().is_gpu() {
            gpu::mask(stream, threshold, mask)?;
        } else {
            Stream::batches(mask, &|start, len, kept| {
                let words = &mut [0; BATCH][..len];
                stream.words(start, words);
                kept.iter_mut().zip(&*words).for_each(|(kept, &word)| *kept = u8::from(word > threshold));
            });
        }
        evaluate(&MASK, &[data.into(), mask.view().into(), Operand::Constant(self.scale())], output)
    }
}

impl Operator for Dropout {
    fn outputs(&self) -> Outputs {
        Outputs { visible: 1, total: 2 }
    }

    fn output_name(&self, output: usize) -> Option<String> {
        Some(["output", "mask"][output].into())
    }

    fn is_only_for_gradient(&self, output: usize) -> bool {
        output == 1
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::ElementWise
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let data = shapes.same([0], [0])?;
        data.dims().map_or(Ok(()), |dims| shapes.set_output(1, self.mask_dims(dims, Some(1))?))
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.same([0], [0])?;
        types.require_float(0)?;
        types.set_output(1, DType::Uint8)
    }

    fn primitive(&self, used: Use) -> Option<Primitive> {
        (!self.drops(used.mode)).then_some(Primitive::ElementWise)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (data, [output, mask]) = (call.inputs[0], leading(&mut call.outputs));
        if !self.drops(call.mode) {
            mask.fill(1)?;
            return if data.is_in_place() { Ok(()) } else { output.copy_from(data) };
        }
        let spec = Spec::new(Shape::new(self.mask_dims(data.shape, 1)?)?, DType::Uint8);
        let mut unkept = (*mask.shape != spec.shape)
            .then(|| Buffer::new(spec, data.device().for_results()))
            .transpose()?;
        let mut mask = unkept.as_mut().map_or(mask.reborrow(), Buffer::view_mut);
        self.apply(Stream::next(call.device)?, data, &mut mask, output)
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        if !self.drops(g.mode) {
            return g.set(0, g.head(0));
        }
        let gradient = derive(g, [g.head(0), g.output(1)], |[h, mask]| {
            h.with(&MASK, &[mask, h.constant(self.scale())])
        })?;
        g.set(0, gradient)
    }
}
