//! `L2Normalization`: divides each group of elements by its Euclidean norm.

use super::reduce::euclidean_norms;
use crate::cpu::threads;
use crate::engine::elementwise::functions::{COPY, DIVIDE};
use crate::engine::elementwise::{arithmetic, evaluate};
use crate::engine::prelude::*;

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new(
            "L2Normalization",
            "Divides each instance, each position across channels, or each channel by its Euclidean norm.",
            Ok::<L2Normalization, _>,
        )
        .monitored_as("data")
        .gpu_kernel(),
    ]
}

choices! { enum Group { Instance = "instance", Channel = "channel", Spatial = "spatial" } }

parameters! {
    struct L2Normalization {
        /// Added to the sum of squares, so that zeros stay finite.
        eps: f32 = 1e-10,
        /// Which elements share a norm.
        mode: Group = Group::Instance,
    }
}

impl Group {
    fn spans(self, axis: usize) -> bool {
        match self {
            Self::Instance => axis >= 1,
            Self::Channel => axis == 1,
            Self::Spatial => axis >= 2,
        }
    }

    /// Sees the data as `(outer, length, inner)`, where the norm is taken along `length`.
    fn layout(self, shape: &Shape) -> (usize, usize, usize) {
        let (batch, channels, positions) = shape.around(1);
        match self {
            Self::Instance => (batch, channels * positions, 1),
            Self::Channel => (batch, channels, positions),
            Self::Spatial => (batch * channels, positions, 1),
        }
    }
}

impl Operator for L2Normalization {
    fn outputs(&self) -> Outputs {
        Outputs { visible: 1, total: 2 }
    }

    fn output_name(&self, output: usize) -> Option<String> {
        Some(["output", "norm"][output].into())
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let data = shapes.same([0], [0])?;
        let Some(dims) = data.dims() else { return Ok(()) };
        let least = if self.mode == Group::Spatial { 3 } else { 2 };
        ensure!(dims.len() >= least, "data must have at least {least} axes in mode {}", self.mode);
        let norm: PartialShape = match self.mode {
            Group::Instance => dims[..1].into(),
            Group::Channel => [dims[0], Some(1)].iter().chain(&dims[2..]).copied().collect(),
            Group::Spatial => dims[..2].into(),
        };
        shapes.set_output(1, norm)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| {
            let (data, [output, norm]) = (call.inputs[0], leading(&mut call.outputs));
            if data.size() == 0 {
                return norm.fill(self.eps.sqrt());
            }
            let (_, length, inner) = self.mode.layout(data.shape);
            with_type!(float data.dtype, T => {
                normalize::<T>(data.data(), output.data_mut(), norm.data_mut(), length, inner, self.eps.cast());
            });
            Ok(())
        })
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        let (data, [output, norm]) = (call.inputs[0], leading(&mut call.outputs));
        let norms =
            euclidean_norms(data, |axis| self.mode.spans(axis), self.eps.into(), arithmetic(data.dtype))?;
        evaluate(&DIVIDE, &[data.into(), norms.view().into()], output)?;
        evaluate(&COPY, &[norms.view().into()], norm)
    }

    /// With `y = x / norm`, it is `(head - y * sum(head * y)) / norm`.
    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let (outer, length, inner) = self.mode.layout(&g.shape(g.input(0)));
        let grouped = Shape::new([outer, length, inner])?;
        let (head, output) = (g.reshape(g.head(0), &grouped)?, g.reshape(g.output(0), &grouped)?);
        let norm = g.reshape(g.output(1), &Shape::new([outer, 1, inner])?)?;
        let product = g.apply("elemwise_mul", &[head, output], &[])?;
        let along = g.apply("sum", &[product], &[("axis", &1), ("keepdims", &true)])?;
        let parallel = g.apply("broadcast_mul", &[output, along], &[])?;
        let across = g.apply("elemwise_sub", &[head, parallel], &[])?;
        let through_output = g.apply("broadcast_div", &[across, norm], &[])?;
        // The norm is an output too. Only a second derivative sends a gradient to it.
        let norm_head = g.reshape(g.head(1), &g.shape(norm))?;
        let through_norm = g.apply("broadcast_mul", &[output, norm_head], &[])?;
        let gradient = g.apply("elemwise_add", &[through_output, through_norm], &[])?;
        g.set(0, gradient)
    }
}

fn normalize<T: Float>(data: &[T], output: &mut [T], norms: &mut [T], length: usize, inner: usize, eps: T) {
    let groups =
        data.chunks(length * inner).zip(output.chunks_mut(length * inner)).zip(norms.chunks_mut(inner));
    threads::for_each_item(groups, |((data, output), norms), _| {
        if let [norm] = norms {
            *norm = (T::from_f64(data.iter().map(|x| x.to_f64().powi(2)).sum()) + eps).sqrt();
            output.iter_mut().zip(data).for_each(|(y, &x)| *y = x / *norm);
            return;
        }
        norms.fill(eps);
        for row in data.chunks(inner) {
            norms.iter_mut().zip(row).for_each(|(sum, &x)| *sum += x * x);
        }
        norms.iter_mut().for_each(|norm| *norm = norm.sqrt());
        for (row, output) in data.chunks(inner).zip(output.chunks_mut(inner)) {
            output.iter_mut().zip(row).zip(&*norms).for_each(|((y, &x), &norm)| *y = x / norm);
        }
    });
}
