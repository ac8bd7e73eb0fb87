//! The products of multi-head attention, on projections that are interleaved in one array.
//!
//! Such an array is `(length, batch, heads * parts * depth)`, where the parts of a head are its query, key and
//! value, or some of them. The products read it in place. Scores are `(batch * heads, queries, keys)`.

use super::batches::{Batch, multiply};
use super::dot::product_gradients;
use crate::cpu::movement::{self, View};
use crate::engine::prelude::*;

pub fn definitions() -> [Definition; 4] {
    let define = |name, inputs, summary, queries, memory| {
        Definition::new(name, summary, move |Parameters { heads }| {
            ensure!(heads > 0, "heads is {heads}, but must be positive");
            Ok(Attention { heads: heads as usize, queries, memory })
        })
        .inputs(inputs)
    };
    let part = |input, index, of| Part { input, index, of };
    [
        define(
            "_contrib_interleaved_matmul_selfatt_qk",
            &["queries_keys_values"],
            "The scaled products of the queries and keys of self-attention.",
            Some(part(0, 0, 3)),
            part(0, 1, 3),
        ),
        define(
            "_contrib_interleaved_matmul_selfatt_valatt",
            &["queries_keys_values", "attention"],
            "The values of self-attention, weighted by attention.",
            None,
            part(0, 2, 3),
        ),
        define(
            "_contrib_interleaved_matmul_encdec_qk",
            &["queries", "keys_values"],
            "The scaled products of a decoder's queries and an encoder's keys.",
            Some(part(0, 0, 1)),
            part(1, 0, 2),
        ),
        define(
            "_contrib_interleaved_matmul_encdec_valatt",
            &["keys_values", "attention"],
            "The values of an encoder, weighted by attention.",
            None,
            part(0, 1, 2),
        ),
    ]
}

parameters! {
    struct Parameters {
        /// The number of heads.
        heads: i32,
    }
}

/// One of the projections that an input interleaves.
#[derive(Clone, Copy)]
struct Part {
    input: usize,
    index: usize,
    of: usize,
}

/// With queries, it multiplies them by the keys in `memory`. Without, it multiplies input 1 by the values there.
struct Attention {
    heads: usize,
    queries: Option<Part>,
    memory: Part,
}

impl Attention {
    /// The length, the batch and the depth of a part.
    fn infer(&self, shapes: &mut Shapes, Part { input, of, .. }: Part) -> Result<[Dim; 3]> {
        let ([length, batch, width], vectors) = (shapes.input_dims(input)?, self.heads * of);
        ensure!(
            width.is_none_or(|width| width.is_multiple_of(vectors)),
            "input {input} has shape {}, but its last dimension must be a multiple of {of} times heads",
            shapes.input(input)
        );
        Ok([length, batch, width.map(|width| width / vectors)])
    }

    /// The length of a part, how many matrices it has, and its depth.
    fn extent(&self, part: Part, shape: &Shape) -> [usize; 3] {
        [shape[0], shape[1].saturating_mul(self.heads), shape[2] / (self.heads * part.of)]
    }

    fn matrices<'a>(&self, part: Part, inputs: &[Tensor<'a>]) -> Batch<'a> {
        let [length, count, depth] = self.extent(part, inputs[part.input].shape);
        let (start, batch_stride) = (part.index * depth, part.of * depth);
        Batch {
            start,
            batch_stride,
            row_stride: count * batch_stride,
            ..Batch::dense(inputs[part.input], length, depth)
        }
    }

    fn compute(&self, call: &mut Call) -> Result<()> {
        let [_, count, depth] = self.extent(self.memory, call.inputs[self.memory.input].shape);
        let memory = self.matrices(self.memory, &call.inputs);
        if let Some(queries) = self.queries {
            let (queries, scale) = (self.matrices(queries, &call.inputs), (depth as f64).sqrt().recip());
            return multiply(count, queries, memory.transposed(), scale, &mut call.outputs[0]);
        }
        if call.outputs[0].size() == 0 {
            return Ok(());
        }
        let (scores, length) = (call.inputs[1], call.inputs[1].shape[1]);
        let mut by_head = call.scratch(scores.dtype, call.outputs[0].size())?;
        multiply(count, Batch::dense(scores, length, memory.rows), memory, 1.0, &mut by_head.view_mut())?;
        let (from, to) =
            (View::whole(&[count, length, depth]).permuted(&[1, 0, 2]), View::whole(&[length, count, depth]));
        if call.device.is_gpu() {
            return crate::ops::movement::gpu::copy(by_head.view(), &from, &mut call.outputs[0], &to);
        }
        movement::copy(scores.dtype.size(), by_head.view().bytes(), &from, call.outputs[0].bytes_mut(), &to);
        Ok(())
    }

    /// A part as `(batch * heads, length, depth)`.
    fn unpack(&self, g: &mut Gradient, part: Part, packed: Value) -> Result<Value> {
        let [length, count, depth] = self.extent(part, &g.shape(packed));
        let parts = g.reshape(packed, &Shape::new([length, count, part.of, depth])?)?;
        let own = g.apply(
            "slice_axis",
            &[parts],
            &[("axis", &2), ("begin", &part.index), ("end", &(part.index + 1))],
        )?;
        let own = g.reshape(own, &Shape::new([length, count, depth])?)?;
        g.apply("SwapAxis", &[own], &[("dim1", &0), ("dim2", &1)])
    }
}

/// Sets the gradient of an input from those of some of its parts.
fn pack(g: &mut Gradient, gradients: &[(Part, Value)]) -> Result<()> {
    let (Part { input, of, .. }, first) = gradients[0];
    let mut parts = Axes::from_elem(g.apply("zeros_like", &[first], &[])?, of);
    gradients.iter().for_each(|&(part, gradient)| parts[part.index] = gradient);
    let joined = g.apply("Concat", &parts, &[("dim", &2)])?;
    let gradient = g.apply("SwapAxis", &[joined], &[("dim1", &0), ("dim2", &1)])?;
    g.set(input, gradient)
}

impl Operator for Attention {
    fn multiplications(&self, inputs: &[&Spec], output: &Spec) -> f64 {
        let [keys, _, depth] = self.extent(self.memory, &inputs[self.memory.input].shape);
        output.shape.size() as f64 * if self.queries.is_some() { depth } else { keys } as f64
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let [keys, batch, depth] = self.infer(shapes, self.memory)?;
        let (count, width) =
            (batch.map(|batch| batch.saturating_mul(self.heads)), depth.map(|depth| depth * self.heads));
        if let Some(queries) = self.queries {
            shapes.set_input(queries.input, [None, batch, width.map(|width| width * queries.of)])?;
            return shapes.set_output(0, [count, shapes.input(queries.input).dim(0), keys]);
        }
        // Only self-attention has as many queries as keys.
        shapes.set_input(1, [count, keys.filter(|_| self.memory.of == 3), keys])?;
        shapes.set_output(0, [shapes.input(1).dim(1), batch, width])
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same_float()
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        call.widened(|call| self.compute(call))
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.compute(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let memory = self.unpack(g, self.memory, g.input(self.memory.input))?;
        let Some(part) = self.queries else {
            let head = self.unpack(g, Part { input: 0, index: 0, of: 1 }, g.head(0))?;
            let [scores, values] = product_gradients(g, [g.input(1), memory], [false; 2], head)?;
            g.set(1, scores)?;
            return pack(g, &[(self.memory, values)]);
        };
        // Scaling the operands is cheaper than scaling the scores.
        let mut operands = [self.unpack(g, part, g.input(part.input))?, memory];
        let scale = (g.shape(memory)[2] as f64).sqrt().recip();
        for operand in &mut operands {
            *operand = g.apply("_mul_scalar", &[*operand], &[("scalar", &scale)])?;
        }
        let [queries, keys] = product_gradients(g, operands, [false, true], g.head(0))?;
        let gradients = [(part, queries), (self.memory, keys)];
        gradients.chunk_by(|a, b| a.0.input == b.0.input).try_for_each(|parts| pack(g, parts))
    }
}
