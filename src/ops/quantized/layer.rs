//! A quantized operator is its float32 twin between a dequantize and a quantize. The compiler finds the convolutions
//! and dense layers among those steps, and runs them in 8 bits.

use std::sync::Arc;

use super::scaling::{Ends, dequantize, ends, quantize, round_filters};
use crate::engine::formula::{Formula, Steps, Values, expanded, only};
use crate::engine::prelude::*;
use crate::engine::{Fact, Facts, Op, Subgraph, levels, magnitude};
use crate::memory::heap;

/// What an input of the twin is. Those that come with two numbers have them after all these, in the same order.
#[derive(Clone, Copy, PartialEq)]
pub enum Operand {
    Float,
    /// Of any type.
    Indices,
    /// Float32, with the range to quantize it to.
    Ranged,
    /// Float32 filters, each of which is rounded to 8 bits.
    Filters,
    Quantized,
    /// Quantized, as int8.
    Weights,
    /// uint8, with the scale and the shift that gave it.
    Affine,
}

impl Operand {
    fn has_numbers(self) -> bool {
        !matches!(self, Self::Float | Self::Indices | Self::Filters)
    }
}

/// The type and the range of the result.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    /// One float32 output.
    Float,
    Calibrated(DType, [f32; 2]),
    /// The range of its values.
    Measured(DType),
    /// The range of the first operand.
    Given(DType),
    /// The type and the range of the first operand.
    Same,
    /// Those of this operand, whose elements the twin only moves.
    Moved(usize),
    /// int32, in units that are the product of those of the first two operands.
    Product,
    /// int32, with room for the sum of the first two operands.
    Sum,
    /// A type and a range that hold every operand.
    Union,
}

pub struct Layer {
    pub twin: Op,
    pub operands: Vec<Operand>,
    pub outcome: Outcome,
    /// Where they are not those that the definition lists.
    pub input_names: &'static [&'static str],
    pub output_names: &'static [&'static str],
}

/// An int8 or int32 range is given as symmetric.
pub fn reported(dtype: DType, [low, high]: [f32; 2]) -> [f32; 2] {
    if dtype == DType::Uint8 { [low, high] } else { [-magnitude(low, high), magnitude(low, high)] }
}

impl Layer {
    /// The inputs after `operands` are float32.
    pub fn new(twin: Op, operands: &[Operand], outcome: Outcome) -> Result<Self> {
        let operands = heap::collect(
            operands.iter().copied().chain(std::iter::repeat(Operand::Float)).take(twin.arity()),
        )?;
        Ok(Self {
            twin,
            operands,
            outcome,
            input_names: &[],
            output_names: &["output", "min_output", "max_output"],
        })
    }

    pub fn boxed(self) -> Result<Box<dyn Operator>> {
        Ok(Box::new(expanded(self)?))
    }

    /// Lets the twin refine the facts about its inputs and its first output.
    fn delegate<F: Fact>(&self, facts: &mut Facts<F>) -> Result<()> {
        let mut inputs = heap::collect((0..self.operands.len()).map(|input| facts.input(input)))?;
        let mut outputs = heap::filled(F::default(), self.twin.outputs().total)?;
        outputs[0] = facts.output(0);
        facts.guessing =
            Facts::refine_with(&self.twin, (&mut inputs, &mut outputs), facts.numpy, facts.guessing)?;
        inputs.into_iter().enumerate().try_for_each(|(input, fact)| facts.set_input(input, fact))?;
        facts.set_output(0, outputs.swap_remove(0))
    }

    fn result_type(&self, input: impl Fn(usize) -> Option<DType>) -> Option<DType> {
        match self.outcome {
            Outcome::Float => Some(DType::Float32),
            Outcome::Calibrated(dtype, _) | Outcome::Measured(dtype) | Outcome::Given(dtype) => Some(dtype),
            Outcome::Same => input(0),
            Outcome::Moved(operand) => input(operand),
            Outcome::Product | Outcome::Sum => Some(DType::Int32),
            Outcome::Union => (0..self.operands.len()).try_fold(DType::Uint8, |all, operand| {
                Some(if input(operand)? == DType::Uint8 { all } else { DType::Int8 })
            }),
        }
    }

    fn result_range(
        &self,
        s: &mut Steps,
        result: Value,
        inputs: &[Value],
        ranges: &[Option<Ends>],
    ) -> Result<Ends> {
        let numbers = &inputs[self.operands.len()..];
        let own = |operand: usize| ranges[operand].ok_or_else(|| Error::internal("an operand has no range"));
        match self.outcome {
            Outcome::Float | Outcome::Same => own(0),
            Outcome::Moved(operand) => own(operand),
            Outcome::Calibrated(_, range) => ends(s, &[], move |_| range),
            Outcome::Given(dtype) => ends(s, numbers, move |given| reported(dtype, [given[0], given[1]])),
            Outcome::Measured(_) if s.shape(result).size() == 0 => ends(s, &[], |_| [0.0; 2]),
            Outcome::Measured(dtype) => {
                let extremes = [s.apply("min", &[result], &[])?, s.apply("max", &[result], &[])?];
                ends(s, &extremes, move |found| reported(dtype, [found[0], found[1]]))
            }
            Outcome::Product => {
                let factor = levels(DType::Int32)
                    / (levels(s.spec(inputs[0]).dtype) * levels(s.spec(inputs[1]).dtype));
                ends(s, numbers, move |given| {
                    let product =
                        f64::from(magnitude(given[0], given[1])) * f64::from(magnitude(given[2], given[3]));
                    reported(DType::Int32, [0.0, (product * factor) as f32])
                })
            }
            Outcome::Sum => ends(s, numbers, |given| {
                reported(DType::Int32, [0.0, magnitude(given[0], given[1]) + magnitude(given[2], given[3])])
            }),
            Outcome::Union => ends(s, numbers, |given| {
                given.chunks(2).fold([0.0; 2], |[low, high], own| [low.min(own[0]), high.max(own[1])])
            }),
        }
    }
}

impl Formula for Layer {
    fn input_count(&self) -> Option<usize> {
        Some(self.operands.len() + 2 * self.operands.iter().filter(|operand| operand.has_numbers()).count())
    }

    fn input_name(&self, input: usize) -> Option<String> {
        self.input_names.get(input).map(|&name| name.into())
    }

    fn is_auxiliary(&self, input: usize) -> bool {
        input < self.operands.len() && self.twin.is_auxiliary(input)
    }

    fn output_count(&self) -> usize {
        if self.outcome == Outcome::Float { 1 } else { 3 }
    }

    fn output_name(&self, output: usize) -> Option<String> {
        self.output_names.get(output).map(|&name| name.into())
    }

    fn subgraphs(&self) -> &[Arc<dyn Subgraph>] {
        self.twin.subgraphs()
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.delegate(shapes)?;
        (self.operands.len()..shapes.input_count())
            .try_for_each(|input| shapes.set_flat_input(input, [Some(1)]))?;
        (1..shapes.output_count()).try_for_each(|output| shapes.set_output(output, [Some(1)]))
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        for input in 0..types.input_count() {
            match self.operands.get(input) {
                Some(Operand::Indices) => types.suggest_input(input, Some(DType::Float32)),
                Some(Operand::Weights) => types.set_input(input, DType::Int8)?,
                Some(Operand::Affine) => types.set_input(input, DType::Uint8)?,
                Some(Operand::Quantized) => {
                    types.suggest_input(
                        input,
                        Some(if self.outcome == Outcome::Union { DType::Uint8 } else { DType::Int8 }),
                    );
                    if let Some(dtype) = types.input(input) {
                        let name = types.name_of_input(input);
                        ensure!(
                            matches!(dtype, DType::Int8 | DType::Uint8 | DType::Int32),
                            "{name} has type {dtype}, but must have int8, uint8 or int32"
                        );
                    }
                }
                _ => types.set_input(input, DType::Float32)?,
            }
        }
        types.set_output(0, self.result_type(|input| types.input(input)))?;
        (1..types.output_count()).try_for_each(|output| types.set_output(output, DType::Float32))
    }

    fn emit(&self, s: &mut Steps, inputs: &[Value]) -> Result<Values> {
        let one = Shape::new([1])?;
        let numbers =
            heap::try_collect(inputs[self.operands.len()..].iter().map(|&number| s.reshape(number, &one)))?;
        let mut pairs = numbers.as_chunks::<2>().0.iter().copied();
        let ranges =
            heap::collect(self.operands.iter().map(|operand| operand.has_numbers().then(|| pairs.next())?))?;
        let is_moved = matches!(self.outcome, Outcome::Moved(_));
        let reals = self.operands.iter().zip(inputs).zip(&ranges).map(|((operand, &input), &range)| {
            match (operand, range) {
                (Operand::Quantized | Operand::Weights, Some(range)) if !is_moved => {
                    dequantize(s, input, range)
                }
                (Operand::Affine, Some([scale, shift])) => {
                    let whole = s.cast(input, DType::Float32)?;
                    let centered = s.apply("broadcast_sub", &[whole, shift], &[])?;
                    s.apply("broadcast_div", &[centered, scale], &[])
                }
                (Operand::Filters, _) => round_filters(s, input),
                _ => Ok(input),
            }
        });
        let reals = heap::try_collect(reals)?;
        let result = s.apply_op(self.twin.clone(), &reals)?[0];
        let dtype = self.result_type(|input| Some(s.spec(inputs[input]).dtype));
        let Some(dtype) = dtype.filter(|_| self.outcome != Outcome::Float) else { return Ok(only(result)) };
        let range @ [low, high] = self.result_range(s, result, inputs, &ranges)?;
        Ok(Values::from_slice(&[
            if is_moved { result } else { quantize(s, result, range, dtype)? },
            low,
            high,
        ]))
    }
}
