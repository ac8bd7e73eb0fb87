//! `_contrib_BatchNormWithReLU`, which Gluon's `BatchNormReLU` calls: `BatchNorm`, then `relu` in place.

use super::batch::{BatchNorm, INPUTS, Parameters};
use crate::array::{Array, Arrays};
use crate::device::Device;
use crate::engine::prelude::*;
use crate::engine::{MovingAverage, Op, OpKernel, Specs, registry};
use crate::storage::Intent;

pub fn definition() -> Definition {
    let build = |given: Parameters| {
        let relu = registry::find("relu")?.instantiate(&[], None)?;
        Ok(Rectified { norm: Op::unregistered("BatchNorm", BatchNorm::new(given)?), relu })
    };
    Definition::new("_contrib_BatchNormWithReLU", "Applies BatchNorm, then relu.", build).inputs(&INPUTS)
}

struct Rectified {
    norm: Op,
    relu: Op,
}

impl Operator for Rectified {
    fn outputs(&self) -> Outputs {
        self.norm.outputs()
    }

    fn output_name(&self, output: usize) -> Option<String> {
        self.norm.output_name(output)
    }

    fn is_auxiliary(&self, input: usize) -> bool {
        self.norm.is_auxiliary(input)
    }

    fn initializer(&self, input: usize) -> Option<&'static str> {
        self.norm.initializer(input)
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::Composite
    }

    fn is_repeatable(&self, _: Mode) -> bool {
        true
    }

    fn ignores(&self, input: usize, mode: Mode) -> bool {
        self.norm.ignores(input, mode)
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.norm.infer_shapes(shapes)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        self.norm.infer_types(types)
    }

    fn compose(&self, kernel: &OpKernel, inputs: &[Array], device: Device) -> Result<Arrays> {
        // The running statistics change only once both steps have succeeded.
        let is_state = |input: &usize| self.norm.mutates(*input, kernel.mode, device);
        let mut staged = inputs.to_vec();
        for input in (0..inputs.len()).filter(is_state) {
            staged[input] = inputs[input].copy_to(inputs[input].device().for_results())?;
        }
        let mut outputs =
            OpKernel::new(self.norm.clone(), kernel.outputs.clone(), kernel.mode).run(&staged, device)?;
        let relu = OpKernel::new(self.relu.clone(), Specs::from(&kernel.outputs[..1]), kernel.mode);
        outputs[0] = relu.run_reusing(&mut outputs[..1], device)?.remove(0);
        for (input, statistic) in staged.into_iter().enumerate().filter(|(input, _)| is_state(input)) {
            inputs[input].write(statistic, Intent::Update)?;
        }
        Ok(outputs)
    }

    fn moving_averages(&self, inputs: &[Array], outputs: &[Array], mode: Mode) -> Result<Vec<MovingAverage>> {
        self.norm.moving_averages(inputs, outputs, mode)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let is_active = g.apply("sign", &[g.output(0)], &[])?;
        let head = g.apply("elemwise_mul", &[g.head(0), is_active], &[])?;
        g.replace_head(head);
        self.norm.gradient(g)
    }
}
