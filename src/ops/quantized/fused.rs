//! The nodes that MXNet's oneDNN back end leaves in a graph. They stand for the operators that they replaced.

use std::sync::Arc;

use super::calibrated;
use super::layer::{Layer, Operand, Outcome};
use crate::engine::elementwise::functions::{ABS, CLIP, EXP, RELU, SIGMOID, SOFTRELU, SQRT, SQUARE};
use crate::engine::formula::{Formula, Steps, Values, expanded};
use crate::engine::prelude::*;
use crate::engine::{Ends, Fact, Facts, Op, Quantizable, Subgraph};
use crate::memory::heap;
use crate::ops::elementwise::function_of;

pub fn definitions() -> [Definition; 4] {
    let fused = |name, summary, is_dense| {
        Definition::new(name, summary, move |flags| Ok(Fused { flags, is_dense }))
            .inputs(&[])
            .listing(&[])
            .counted_by("num_args")
            .quantizable(Quantizable::Fused { is_dense })
    };
    let attention = |name, original, inputs: &'static [&'static str]| {
        Definition::choosing(
            name,
            "A product of self-attention, perhaps quantized.",
            move |given: Attention| {
                let twin = Op::named(original, &[("heads", &given.heads)], inputs.len())?;
                if !given.quantized {
                    return Layer::new(twin, &[], Outcome::Float)?.boxed();
                }
                let range = given.min_calib_range.zip(given.max_calib_range).map(Into::into);
                let outcome =
                    if given.enable_float_output { Outcome::Float } else { calibrated(range, false, WIDE) };
                let input_names: &[_] = match inputs.len() {
                    1 => &["queries_keys_values", "min_qkv", "max_qkv"],
                    _ => &[
                        "queries_keys_values",
                        "attention",
                        "min_qkv",
                        "max_qkv",
                        "min_attention",
                        "max_attention",
                    ],
                };
                Layer { input_names, ..Layer::new(twin, &[Operand::Quantized; 2], outcome)? }.boxed()
            },
        )
        .inputs(inputs)
        .spare_subgraph()
    };
    [
        fused("_sg_mkldnn_conv", "A convolution and what follows it, perhaps quantized.", false),
        fused("_sg_mkldnn_fully_connected", "A dense layer and its activation, perhaps quantized.", true),
        attention(
            "_sg_mkldnn_selfatt_qk",
            "_contrib_interleaved_matmul_selfatt_qk",
            &["queries_keys_values"],
        ),
        attention(
            "_sg_mkldnn_selfatt_valatt",
            "_contrib_interleaved_matmul_selfatt_valatt",
            &["queries_keys_values", "attention"],
        ),
    ]
}

/// Without calibration, a result is int32, for a requantize to narrow.
const WIDE: Outcome = Outcome::Measured(DType::Int32);

parameters! {
    struct Attention {
        /// The number of heads.
        heads: i32,
        /// Whether the inputs are quantized.
        quantized: bool = false,
        /// Whether the result is float32 even so.
        enable_float_output: bool = false,
        /// The least result that calibration found.
        min_calib_range: Option<f32> = None,
        /// The greatest.
        max_calib_range: Option<f32> = None,
    }
}

parameters! {
    struct Flags {
        num_args: Option<i32> = None,
        quantized: bool = false,
        enable_float_output: bool = false,
        channel_wise_quantize: Option<bool> = None,
        with_bn: bool = false,
        with_act: bool = false,
        with_eltwise: bool = false,
        with_sum: bool = false,
        with_postsum_act: bool = false,
        // What is added is the data itself.
        dedup_sum: bool = false,
        min_calib_range: Option<f32> = None,
        max_calib_range: Option<f32> = None,
    }
}

/// A node that has yet to get its subgraph.
struct Fused {
    flags: Flags,
    is_dense: bool,
}

impl Operator for Fused {
    fn subgraph_count(&self) -> usize {
        1
    }

    fn with_subgraphs(&self, subgraphs: Vec<Arc<dyn Subgraph>>) -> Result<Box<dyn Operator>> {
        let (flags, subgraph) = (&self.flags, subgraphs[0].clone());
        let (inputs, outputs) = subgraph.counts();
        let has_sum = flags.with_sum && !flags.dedup_sum;
        ensure!(
            inputs >= 2 + usize::from(has_sum) && outputs == 1 && !subgraph.is_data_dependent(),
            "its subgraph has {inputs} inputs and {outputs} outputs, and is not a layer with weights"
        );
        let last = subgraph.last().as_ref().and_then(function_of);
        let twin = Op::unregistered("subgraph", expanded(Inlined([subgraph]))?);
        if !flags.quantized {
            return Layer::new(twin, &[], Outcome::Float)?.boxed();
        }
        let mut operands = heap::filled(Operand::Float, inputs)?;
        if self.is_dense && flags.channel_wise_quantize != Some(true) {
            operands.fill(Operand::Weights);
        } else {
            operands[1] = Operand::Filters;
        }
        operands[0] = Operand::Quantized;
        if has_sum {
            operands[inputs - 1] = Operand::Quantized;
        }
        let non_negative = [&RELU, &CLIP, &SIGMOID, &SOFTRELU, &SQUARE, &SQRT, &EXP, &ABS];
        let is_unsigned =
            last.is_some_and(|last| non_negative.iter().any(|&function| std::ptr::eq(function, last)));
        let range = flags.min_calib_range.zip(flags.max_calib_range).map(Into::into);
        let outcome =
            if flags.enable_float_output { Outcome::Float } else { calibrated(range, is_unsigned, WIDE) };
        Layer::new(twin, &operands, outcome)?.boxed()
    }

    fn infer_shapes(&self, _: &mut Shapes) -> Result<()> {
        bail!("it has no subgraph; only a graph that MXNet has fused can hold this operator")
    }
}

/// The steps of a subgraph, as at inference.
struct Inlined([Arc<dyn Subgraph>; 1]);

fn refine<F: Fact>(
    facts: &mut Facts<F>,
    within: impl FnOnce(Ends<F>, &mut Facts<F>) -> Result<()>,
) -> Result<()> {
    let (mut inputs, mut output) =
        (heap::collect((0..facts.input_count()).map(|input| facts.input(input)))?, [facts.output(0)]);
    within((&mut inputs, &mut output), facts)?;
    inputs.into_iter().enumerate().try_for_each(|(input, fact)| facts.set_input(input, fact))?;
    facts.set_output(0, output[0].clone())
}

impl Formula for Inlined {
    fn input_count(&self) -> Option<usize> {
        Some(self.0[0].counts().0)
    }

    fn is_auxiliary(&self, input: usize) -> bool {
        self.0[0].is_auxiliary(input)
    }

    fn subgraphs(&self) -> &[Arc<dyn Subgraph>] {
        &self.0
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        refine(shapes, |ends, shapes| self.0[0].refine_shapes(ends, shapes.numpy, &mut shapes.guessing))
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        refine(types, |ends, types| self.0[0].refine_types(ends, types.numpy, &mut types.guessing))
    }

    fn emit(&self, s: &mut Steps, inputs: &[Value]) -> Result<Values> {
        self.0[0].emit(s, inputs)
    }
}
