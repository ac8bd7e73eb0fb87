//! `FullyConnected`.

use super::dot::product_gradient;
use crate::cpu::convolution::Convolution;
use crate::cpu::gemm::{self, Matrix, Output};
use crate::cpu::movement::View;
use crate::cpu::window::{Axis, Window};
use crate::cuda::{self, Gemm};
use crate::engine::Quantizable;
use crate::engine::prelude::*;
use crate::ops::movement;
use crate::ops::on_gpu::launch_gemm;
use crate::shape::product;

pub fn definition() -> Definition {
    let summary = "Multiplies data by the transpose of weight, and adds bias.";
    Definition::new("FullyConnected", summary, |layer: FullyConnected| {
        ensure!(layer.num_hidden > 0, "num_hidden is {}, but must be at least 1", layer.num_hidden);
        Ok(layer)
    })
    .aliases(&["_npx_fully_connected", "_sparse_FullyConnected"])
    .inputs(&["data", "weight", "bias"])
    .quantizable(Quantizable::Dense)
}

parameters! {
    pub struct FullyConnected {
        /// The number of output features.
        num_hidden: i32 => "int, required",
        /// Whether to leave out the bias.
        no_bias: bool = false,
        /// Whether all axes but the first are features. Otherwise only the last is.
        flatten: bool = true,
    }
}

impl FullyConnected {
    /// The first axis of features in data of this rank, which is at least 1.
    fn first_feature_axis(&self, rank: usize) -> usize {
        if self.flatten { 1 } else { rank - 1 }
    }

    /// The number of samples in the data, of features in each, and of results for each.
    pub fn extents(&self, data: &Shape) -> [usize; 3] {
        let (samples, features) = data.split_at(self.first_feature_axis(data.rank()));
        [samples.iter().product(), features.iter().product(), self.num_hidden as usize]
    }
}

impl Operator for FullyConnected {
    fn multiplications(&self, inputs: &[&Spec], _: &Spec) -> f64 {
        inputs[0].shape.size() as f64 * f64::from(self.num_hidden)
    }

    fn primitive(&self, used: Use) -> Option<Primitive> {
        let [samples, input_channels, output_channels] = self.extents(&used.inputs[0].shape);
        let window = Window::new(&[Axis::pointwise(samples)]);
        Some(Primitive::Dense(Convolution { batch: 1, groups: 1, input_channels, output_channels, window }))
    }

    fn input_count(&self) -> Option<usize> {
        Some(if self.no_bias { 2 } else { 3 })
    }

    fn writes(&self, _: Mode) -> Writes {
        if self.no_bias { Writes::Direct } else { Writes::InSteps }
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let hidden = Some(self.num_hidden as usize);
        if !self.no_bias && shapes.input(2).rank() == Some(2) {
            // A column, as a row_sparse bias must be.
            shapes.set_input(2, [hidden, Some(1)])?;
        } else if !self.no_bias {
            shapes.set_input(2, [hidden])?;
        }
        let data = shapes.input(0);
        let Some(dims) = data.dims() else {
            return if self.flatten { shapes.set_output(0, [None, hidden]) } else { Ok(()) };
        };
        ensure!(!dims.is_empty(), "data must have at least one axis");
        let (samples, features) = dims.split_at(self.first_feature_axis(dims.len()));
        shapes.set_input(1, [hidden, product(features)])?;
        shapes.set_output(0, samples.iter().copied().chain([hidden]).collect::<PartialShape>())?;

        let output = shapes.output(0);
        let feature = if features.len() == 1 { shapes.input(1).dim(1) } else { None };
        let dims = (0..dims.len()).map(|axis| if axis < samples.len() { output.dim(axis) } else { feature });
        shapes.set_input(0, dims.collect::<PartialShape>())
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let [samples, features, hidden] = self.extents(call.inputs[0].shape);
        call.widened(|call| {
            with_type!(float call.inputs[0].dtype, T => {
                let data = Matrix::<T>::new(call.inputs[0].data(), samples, features);
                let weight = Matrix::new(call.inputs[1].data(), hidden, features);
                let add_bias = call.inputs.get(2).map(|bias| gemm::add_to_each_row(bias.data()));
                let output = Output::overwrite(call.outputs[0].data_mut());
                gemm::multiply(data, weight.transposed(), output.finish(add_bias.as_ref().map(|add| add as _)))
            })
        })
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let [m, k, n] = self.extents(call.inputs[0].shape);
        // The product adds to the bias, so that float16 is rounded once.
        if let Some(&bias) = call.inputs.get(2) {
            let rows = View::whole(&[n]).repeated(0, m);
            movement::gpu::copy(bias, &rows, &mut call.outputs[0], &View::whole(&[m, n]))?;
        }
        let ([data, weight], [output]) = (call.input_addresses(), call.output_addresses());
        let (a, b) = (cuda::Matrix::dense(data, m, k), cuda::Matrix::dense(weight, n, k).transpose());
        let (beta, c) = (f64::from(!self.no_bias), cuda::Matrix::dense(output, m, n));
        launch_gemm(
            call.device,
            Gemm { dtype: call.inputs[0].dtype, batches: 1, m, n, k, alpha: 1.0, a, b, beta, c },
        )
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let [samples, features, hidden] = self.extents(&g.shape(g.input(0)));
        let data = g.reshape(g.input(0), &Shape::new([1, samples, features])?)?;
        let weight = g.reshape(g.input(1), &Shape::new([1, hidden, features])?)?;
        let head = g.reshape(g.head(0), &Shape::new([1, samples, hidden])?)?;
        product_gradient(g, [data, weight], [false, true], head)?;
        if !self.no_bias {
            let bias = g.apply("sum", &[head], &[("axis", &1)])?;
            g.set(2, bias)?;
        }
        Ok(())
    }
}
