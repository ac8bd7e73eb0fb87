//! The operators that quantize an array, or turn it back.

use super::layer::{Layer, Operand, Outcome, reported};
use super::scaling::ends;
use super::{Calibration, calibrated};
use crate::engine::formula::{Formula, Steps, Values, expanded};
use crate::engine::prelude::*;
use crate::engine::{Op, Quantizable, levels, magnitude};

pub fn definitions() -> [Definition; 5] {
    const RANGED: &[&str] = &["data", "min_range", "max_range"];
    [
        Definition::choosing(
            "_contrib_quantize",
            "Quantizes float32 to a given range.",
            |Given { out_type }| {
                conversion(
                    Operand::Ranged,
                    Outcome::Given(if out_type == Narrow::Int8 { DType::Int8 } else { DType::Uint8 }),
                )?
                .boxed()
            },
        )
        .inputs(RANGED),
        Definition::new(
            "_contrib_quantize_v2",
            "Quantizes to a calibrated range, or to that of the data.",
            |given: Chosen| {
                let outcome = match given.outcome() {
                    Outcome::Calibrated(dtype, range) => Outcome::Calibrated(dtype, reported(dtype, range)),
                    measured => measured,
                };
                expanded(Entrance(conversion(Operand::Float, outcome)?))
            },
        )
        .monitored_as("data")
        .quantizable(Quantizable::Calibrated),
        Definition::choosing("_contrib_requantize", "Narrows int32 to 8 bits.", |given: Chosen| {
            let outcome = match given.outcome() {
                Outcome::Calibrated(DType::Uint8, [low, high]) => {
                    Outcome::Calibrated(DType::Uint8, [0.0, magnitude(low, high)])
                }
                Outcome::Calibrated(dtype, range) => Outcome::Calibrated(dtype, reported(dtype, range)),
                measured => measured,
            };
            conversion(Operand::Quantized, outcome)?.boxed()
        })
        .inputs(RANGED)
        .quantizable(Quantizable::Calibrated),
        Definition::choosing("_contrib_dequantize", "Turns a quantized array into float32.", |_: Widened| {
            conversion(Operand::Quantized, Outcome::Float)?.boxed()
        })
        .inputs(RANGED),
        Definition::new(
            "_contrib_quantize_asym",
            "Quantizes to uint8, with a scale and a shift.",
            |given: Calibration| expanded(Asymmetric(given.range())),
        )
        .monitored_as("data"),
    ]
}

fn conversion(operand: Operand, outcome: Outcome) -> Result<Layer> {
    Ok(Layer { output_names: &[], ..Layer::new(Op::named("_copy", &[], 1)?, &[operand], outcome)? })
}

choices! { enum Narrow { Int8 = "int8", Uint8 = "uint8" } }
choices! { pub enum OutType { Auto = "auto", Int8 = "int8", Uint8 = "uint8" } }
choices! { enum Wide { Float32 = "float32" } }

parameters! {
    struct Given {
        /// The type of the result.
        out_type: Narrow = Narrow::Uint8,
    }
}

parameters! {
    struct Widened {
        /// The type of the result.
        out_type: Wide = Wide::Float32,
    }
}

parameters! {
    struct Chosen {
        /// The type of the result. With auto it is uint8 if the calibrated range has no negative part.
        out_type: OutType = OutType::Int8,
        /// The least value that calibration found.
        min_calib_range: Option<f32> = None,
        /// The greatest.
        max_calib_range: Option<f32> = None,
    }
}

impl Chosen {
    fn outcome(&self) -> Outcome {
        let range = self.min_calib_range.zip(self.max_calib_range).map(<[f32; 2]>::from);
        let is_unsigned = match self.out_type {
            OutType::Auto => range.is_some_and(|[low, _]| low >= 0.0),
            chosen => chosen == OutType::Uint8,
        };
        calibrated(
            range,
            is_unsigned,
            Outcome::Measured(if is_unsigned { DType::Uint8 } else { DType::Int8 }),
        )
    }
}

fn is_byte(dtype: DType) -> bool {
    matches!(dtype, DType::Int8 | DType::Uint8)
}

/// Lets data that is in 8 bits already pass.
struct Entrance(Layer);

impl Formula for Entrance {
    fn output_count(&self) -> usize {
        3
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.0.infer_shapes(shapes)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.suggest_input(0, Some(DType::Float32));
        match types.input(0) {
            Some(dtype) if !is_byte(dtype) => return self.0.infer_types(types),
            dtype => types.set_output(0, dtype)?,
        }
        (1..3).try_for_each(|output| types.set_output(output, DType::Float32))
    }

    fn emit(&self, s: &mut Steps, inputs: &[Value]) -> Result<Values> {
        let range = match (s.spec(inputs[0]).dtype, self.0.outcome) {
            (DType::Float32, _) => return self.0.emit(s, inputs),
            (_, Outcome::Calibrated(_, range)) => range,
            (dtype, _) => reported(dtype, [0.0, levels(dtype) as f32]),
        };
        let [low, high] = ends(s, &[], move |_| range)?;
        Ok(Values::from_slice(&[inputs[0], low, high]))
    }
}

struct Asymmetric(Option<[f32; 2]>);

impl Formula for Asymmetric {
    fn output_count(&self) -> usize {
        3
    }

    fn output_name(&self, output: usize) -> Option<String> {
        Some(["output", "scale", "shift"][output].into())
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0], [0])?;
        (1..3).try_for_each(|output| shapes.set_output(output, [Some(1)]))
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.suggest_input(0, Some(DType::Float32));
        if types.input(0).is_some_and(|dtype| !is_byte(dtype)) {
            types.set_input(0, DType::Float32)?;
        }
        [DType::Uint8, DType::Float32, DType::Float32]
            .into_iter()
            .enumerate()
            .try_for_each(|(output, dtype)| types.set_output(output, dtype))
    }

    fn emit(&self, s: &mut Steps, inputs: &[Value]) -> Result<Values> {
        let line = |low: f32, high: f32| {
            let scale = if high == low { 1.0 } else { 255.0 / (high - low) };
            [scale, 255.0 - high * scale]
        };
        let (Spec { shape, dtype }, data) = (s.spec(inputs[0]), s.cast(inputs[0], DType::Float32)?);
        let known = match dtype {
            DType::Int8 => Some([-128.0, 127.0]),
            _ if dtype == DType::Uint8 || shape.size() == 0 => Some([0.0, 255.0]),
            _ => self.0,
        };
        let [scale, shift] = match known {
            Some([low, high]) => ends(s, &[], move |_| line(low, high))?,
            None => {
                let extremes = [s.apply("min", &[data], &[])?, s.apply("max", &[data], &[])?];
                ends(s, &extremes, move |found| line(found[0], found[1]))?
            }
        };
        let scaled = s.apply("broadcast_mul", &[data, scale], &[])?;
        let shifted = s.apply("broadcast_add", &[scaled, shift], &[])?;
        let rounded = s.apply("round", &[shifted], &[])?;
        let limited = s.apply("clip", &[rounded], &[("a_min", &0), ("a_max", &255)])?;
        Ok(Values::from_slice(&[s.reshape(limited, &shape)?, scale, shift]))
    }
}
