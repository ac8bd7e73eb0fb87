//! Operators on 8-bit arrays, and the fused nodes of MXNet's oneDNN back end.

mod conversions;
mod entropy;
mod fused;
mod layer;
mod scaling;

pub use self::conversions::OutType;
use self::layer::Operand::{Affine, Indices, Quantized, Weights};
use self::layer::{Layer, Outcome};
use crate::engine::prelude::*;
use crate::engine::{Op, registry};
use crate::memory::heap;
use crate::parameters::{Pairs, Parameters, field};

parameters! {
    pub struct Calibration {
        /// The least value that calibration found.
        min_calib_range: Option<f32> = None,
        /// The greatest.
        max_calib_range: Option<f32> = None,
    }
}

impl Calibration {
    fn range(&self) -> Option<[f32; 2]> {
        self.min_calib_range.zip(self.max_calib_range).map(Into::into)
    }
}

parameters! {
    struct Multiply {
        /// The least value that calibration found.
        min_calib_range: Option<f32> = None,
        /// The greatest.
        max_calib_range: Option<f32> = None,
        /// Whether the result is float32.
        enable_float_output: bool = false,
    }
}

/// 8 bits if there is a range.
fn calibrated(range: Option<[f32; 2]>, is_unsigned: bool, otherwise: Outcome) -> Outcome {
    range.map_or(otherwise, |range| {
        Outcome::Calibrated(if is_unsigned { DType::Uint8 } else { DType::Int8 }, range)
    })
}

/// An operator with the parameters of its float32 twin, of which `fixed` overrides some.
fn twin_of(
    name: &'static str,
    original: &'static str,
    fixed: Pairs<'static>,
    wrap: fn(Op, Pairs) -> Result<Layer>,
) -> Definition {
    let build = move |pairs: Pairs| {
        // 1.9.1 marks some of these nodes as it does its fused ones.
        let own = heap::collect(pairs.iter().filter(|pair| pair.0 != "quantized").chain(fixed).copied())?;
        wrap(registry::find(original)?.instantiate(&own, None)?, pairs)?.boxed()
    };
    Definition::built(name, "The quantized form of the operator of this name.", Vec::new, Box::new(build))
        .listing_as(original)
}

fn linear(twin: Op, _: Pairs) -> Result<Layer> {
    const UNBIASED: &[&str] = &["data", "weight", "min_data", "max_data", "min_weight", "max_weight"];
    let input_names = if twin.arity() == 2 { UNBIASED } else { &[] };
    Ok(Layer { input_names, ..Layer::new(twin, &[Quantized, Weights, Quantized], Outcome::Product)? })
}

fn same(twin: Op, _: Pairs) -> Result<Layer> {
    Layer::new(twin, &[Quantized], Outcome::Same)
}

fn batch_norm(twin: Op, pairs: Pairs) -> Result<Layer> {
    let [low, high] =
        ["min_calib_range", "max_calib_range"].map(|key| field::<Option<f32>>(pairs, key, Some(None)));
    Layer::new(
        twin,
        &[Quantized],
        calibrated(low?.zip(high?).map(Into::into), false, Outcome::Measured(DType::Int8)),
    )
}

fn recurrent(twin: Op, _: Pairs) -> Result<Layer> {
    const NAMES: &[&str] = &["data", "parameters", "state", "state_cell", "min_data", "max_data"];
    ensure!(twin.arity() == 4, "mode must be lstm, without use_sequence_length");
    let output_names = &["output", "state_output", "statecell_output"];
    Ok(Layer { input_names: NAMES, output_names, ..Layer::new(twin, &[Affine], Outcome::Float)? })
}

fn binary(original: &str, outcome: Outcome) -> Result<Box<dyn Operator>> {
    Layer::new(Op::named(original, &[], 2)?, &[Quantized; 2], outcome)?.boxed()
}

pub fn definitions() -> Vec<Definition> {
    const LINEAR: &[&str] = &[
        "data",
        "weight",
        "bias",
        "min_data",
        "max_data",
        "min_weight",
        "max_weight",
        "min_bias",
        "max_bias",
    ];
    const UNARY: &[&str] = &["data", "min_data", "max_data"];
    const BINARY: &[&str] = &["lhs", "rhs", "lhs_min", "lhs_max", "rhs_min", "rhs_max"];
    let mut concat = twin_of("_contrib_quantized_concat", "Concat", &[], |twin, _| {
        let operands = heap::filled(Quantized, twin.arity())?;
        Layer::new(twin, &operands, Outcome::Union)
    });
    concat = concat.variadic("data", "num_args");
    let layers = [
        twin_of("_contrib_quantized_conv", "Convolution", &[], linear).inputs(LINEAR),
        twin_of("_contrib_quantized_fully_connected", "FullyConnected", &[], linear).inputs(LINEAR),
        twin_of("_contrib_quantized_act", "Activation", &[], same).inputs(UNARY),
        twin_of("_contrib_quantized_pooling", "Pooling", &[], same).inputs(UNARY),
        twin_of("_contrib_quantized_flatten", "Flatten", &[], |twin, _| {
            Layer::new(twin, &[Quantized], Outcome::Moved(0))
        })
        .gpu_kernel()
        .inputs(UNARY),
        twin_of("_contrib_quantized_embedding", "Embedding", &[("dtype", "int8")], |twin, _| {
            Layer::new(twin, &[Indices, Weights], Outcome::Moved(1))
        })
        .gpu_kernel()
        .inputs(&["data", "weight", "min_weight", "max_weight"]),
        twin_of("_contrib_quantized_batch_norm", "BatchNorm", &[], batch_norm).inputs(&[
            "data",
            "gamma",
            "beta",
            "moving_mean",
            "moving_var",
            "min_data",
            "max_data",
        ]),
        twin_of("_contrib_quantized_rnn", "RNN", &[], recurrent).inputs(&[
            "data",
            "parameters",
            "state",
            "state_cell",
            "data_scale",
            "data_shift",
        ]),
        concat,
        Definition::choosing(
            "_contrib_quantized_elemwise_add",
            "Adds two quantized arrays.",
            |given: Calibration| {
                binary(
                    "elemwise_add",
                    calibrated(given.range(), given.min_calib_range >= Some(0.0), Outcome::Sum),
                )
            },
        )
        .inputs(BINARY)
        .inputs_after(Calibration::describe().len()),
        Definition::choosing(
            "_contrib_quantized_elemwise_mul",
            "Multiplies two quantized arrays.",
            |given: Multiply| {
                let range = given.min_calib_range.zip(given.max_calib_range).map(Into::into);
                binary(
                    "elemwise_mul",
                    if given.enable_float_output {
                        Outcome::Float
                    } else {
                        calibrated(range, false, Outcome::Product)
                    },
                )
            },
        )
        .inputs(BINARY),
    ];
    let all = layers.into_iter().chain(conversions::definitions()).chain(fused::definitions());
    all.chain([entropy::definition()]).map(Definition::zero_gradient).collect()
}
