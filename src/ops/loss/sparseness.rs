//! `IdentityAttachKLSparseReg`: penalises units whose mean activation strays from a target.

use crate::array::Array;
use crate::device::Device;
use crate::engine::MovingAverage;
use crate::engine::prelude::*;
use crate::ops::elementwise::derive;

pub fn definition() -> Definition {
    let summary = "Returns data, and adds the gradient of a penalty on the moving average of each column.";
    Definition::new("IdentityAttachKLSparseReg", summary, Sparseness::checked).monitored_as("data")
}

parameters! {
    struct Sparseness {
        /// The mean activation that costs nothing.
        sparseness_target: f32 = 0.1,
        /// The factor on the Kullback-Leibler divergence from the target.
        penalty: f32 = 0.001,
        /// The share of the moving average that a training step keeps.
        momentum: f32 = 0.9,
    }
}

impl Sparseness {
    fn checked(self) -> Result<Self> {
        for (name, value) in [("sparseness_target", self.sparseness_target), ("momentum", self.momentum)] {
            ensure!((0.0..=1.0).contains(&value), "{name} is {value}, but must be from 0 to 1");
        }
        Ok(self)
    }

    fn compute<T: Float>(call: &mut Call) -> Result<()> {
        let (data, [output, means]) = (call.inputs[0], leading(&mut call.outputs));
        output.copy_from(data)?;
        means.fill(0)?;
        let (sums, rows) = (means.data_mut::<T>(), T::from_i64(data.shape[0] as i64));
        for row in data.data::<T>().chunks(sums.len().max(1)) {
            sums.iter_mut().zip(row).for_each(|(sum, &x)| *sum += x / rows);
        }
        Ok(())
    }
}

impl Operator for Sparseness {
    fn input_count(&self) -> Option<usize> {
        Some(2)
    }

    fn input_name(&self, input: usize) -> Option<String> {
        (input == 1).then(|| "moving_avg".into())
    }

    /// The hidden output is the mean of each column.
    fn outputs(&self) -> Outputs {
        Outputs { visible: 1, total: 2 }
    }

    fn output_name(&self, output: usize) -> Option<String> {
        Some(["output", "average"][output].into())
    }

    fn is_auxiliary(&self, input: usize) -> bool {
        input == 1
    }

    fn initializer(&self, input: usize) -> Option<&'static str> {
        (input == 1).then_some(r#"["zero", {}]"#)
    }

    /// As in 1.9.1, it is the backward pass that moves the average.
    fn mutates(&self, _: usize, _: Mode, _: Device) -> bool {
        false
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0], [0])?;
        let [_, units] = shapes.input_dims(0)?;
        shapes.set_input(1, [units])?;
        shapes.same([1], [1]).map(drop)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| with_type!(float call.inputs[0].dtype, T => Self::compute::<T>(call)))
    }

    fn moving_averages(&self, inputs: &[Array], outputs: &[Array], _: Mode) -> Result<Vec<MovingAverage>> {
        let (state, statistic) = (inputs[1].clone(), outputs[1].snapshot()?);
        Ok(vec![MovingAverage { state, momentum: self.momentum.into(), statistic }])
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let (target, penalty) = (f64::from(self.sparseness_target), f64::from(self.penalty));
        let kept = f64::from(self.momentum);
        let average =
            derive(g, [g.input(1), g.output(1)], |[moving, mean]| moving * kept + mean * (1.0 - kept))?;
        let gradient = derive(g, [g.head(0), average], |[head, average]| {
            head + ((1.0 - target) / (1.0 - average) - target / average) * penalty
        })?;
        g.set(0, gradient)
    }
}
