//! `IdentityAttachKLSparseReg`: penalises units whose mean activation strays from a target.

use crate::ops::elementwise::derive;
use crate::ops::prelude::*;

pub fn definition() -> Definition {
    let summary = "Returns data, and adds the gradient of a penalty on the moving average of each column.";
    Definition::new("IdentityAttachKLSparseReg", summary, Sparseness::checked)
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

    fn compute<T: Float>(&self, call: &mut Call) -> Result<()> {
        let ([data, moving], [output, averages]) = (*leading(&mut call.inputs), leading(&mut call.outputs));
        let (kept, rows) = (self.momentum.cast::<T>(), T::from_i64(data.shape[0] as i64));
        output.copy_from(data)?;
        averages.copy_from(call.states.first().map_or(moving, TensorMut::view))?;
        if data.size() > 0 {
            let sums = averages.data_mut::<T>();
            sums.iter_mut().for_each(|sum| *sum *= kept);
            for row in data.data::<T>().chunks(sums.len()) {
                sums.iter_mut().zip(row).for_each(|(sum, &x)| *sum += x * (T::ONE - kept) / rows);
            }
        }
        call.states.first_mut().map_or(Ok(()), |moving| moving.copy_from(averages.view()))
    }
}

impl Operator for Sparseness {
    fn input_count(&self) -> Option<usize> {
        Some(2)
    }

    fn input_name(&self, input: usize) -> Option<String> {
        (input == 1).then(|| "moving_avg".into())
    }

    /// The hidden output is the moving average after this batch.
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

    fn mutates(&self, input: usize, mode: Mode) -> bool {
        input == 1 && mode.train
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
        call.widened(|call| with_type!(float call.inputs[0].dtype, T => self.compute::<T>(call)))
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let (target, penalty) = (f64::from(self.sparseness_target), f64::from(self.penalty));
        let gradient = derive(g, [g.head(0), g.output(1)], |[head, average]| {
            head + ((1.0 - target) / (1.0 - average) - target / average) * penalty
        })?;
        g.set(0, gradient)
    }
}
