//! Between float32 and whole numbers. A quantized array comes with the two ends of a range, and its greatest value
//! stands for the greater of their magnitudes.

use crate::cpu::integer::{low_byte, unit_of};
use crate::cpu::lanewise::per_task;
use crate::cpu::simd::vectorize;
use crate::cpu::threads;
use crate::engine::formula::Steps;
use crate::engine::prelude::*;
use crate::engine::{levels, unit};
use crate::memory::heap;

/// The least and the greatest real value, each of shape `(1,)`.
pub type Ends = [Value; 2];

fn retyped(
    s: &mut Steps,
    name: &'static str,
    op: impl Operator,
    inputs: &[Value],
    dtype: DType,
) -> Result<Value> {
    Ok(s.custom(name, op, inputs, &[Spec::new(s.shape(inputs[0]), dtype)])?[0])
}

pub fn quantize(s: &mut Steps, data: Value, [low, high]: Ends, dtype: DType) -> Result<Value> {
    retyped(s, "quantize", Quantize, &[data, low, high], dtype)
}

pub fn dequantize(s: &mut Steps, data: Value, [low, high]: Ends) -> Result<Value> {
    retyped(s, "dequantize", Dequantize, &[data, low, high], DType::Float32)
}

pub fn round_filters(s: &mut Steps, weight: Value) -> Result<Value> {
    retyped(s, "round_filters", RoundFilters, &[weight], DType::Float32)
}

/// Two numbers, which `rule` makes of some others.
pub fn ends(
    s: &mut Steps,
    inputs: &[Value],
    rule: impl Fn(&[f32]) -> [f32; 2] + Send + Sync + 'static,
) -> Result<Ends> {
    let number = Spec::new(Shape::new([1])?, DType::Float32);
    let both = s.custom("range", Numbers(Box::new(rule)), inputs, &[number.clone(), number])?;
    Ok([both[0], both[1]])
}

type Rule = Box<dyn Fn(&[f32]) -> [f32; 2] + Send + Sync>;

struct Numbers(Rule);

impl Operator for Numbers {
    fn cpu(&self, call: &mut Call) -> Result<()> {
        let results = self.0(&heap::collect(call.inputs.iter().map(|input| input.data::<f32>()[0]))?);
        call.outputs.iter_mut().zip(results).for_each(|(output, result)| output.data_mut()[0] = result);
        Ok(())
    }
}

fn convert<A: Element, B: Element>(source: &[A], target: &mut [B], function: impl Fn(A) -> B + Sync) {
    const PIECE: usize = 1 << 15;
    threads::for_each_chunk(target, PIECE, |index, chunk| {
        vectorize(
            #[inline(always)]
            || {
                chunk
                    .iter_mut()
                    .zip(&source[index * PIECE..])
                    .for_each(|(result, &value)| *result = function(value))
            },
        );
    });
}

struct Quantize;

impl Operator for Quantize {
    fn primitive(&self, _: Use) -> Option<Primitive> {
        Some(Primitive::Quantize)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (data, output) = (call.inputs[0].data::<f32>(), &mut call.outputs[0]);
        let unit = unit(call.inputs[1], call.inputs[2], output.dtype);
        let (scale, high) = (if unit == 0.0 { 0.0 } else { unit.recip() }, levels(output.dtype) as f32);
        let scale_32 = scale as f32;
        match output.dtype {
            DType::Int32 => {
                convert(data, output.data_mut(), |x| (f64::from(x) * scale).round_ties_even() as i32)
            }
            DType::Int8 => {
                convert(data, output.data_mut(), |x| low_byte((x * scale_32).clamp(-128.0, high)) as i8)
            }
            _ => convert(data, output.data_mut(), |x| low_byte((x * scale_32).clamp(0.0, high))),
        }
        Ok(())
    }
}

struct Dequantize;

impl Operator for Dequantize {
    fn primitive(&self, _: Use) -> Option<Primitive> {
        Some(Primitive::Dequantize)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (data, output) = (call.inputs[0], call.outputs[0].data_mut());
        let unit = unit(call.inputs[1], call.inputs[2], data.dtype) as f32;
        match data.dtype {
            DType::Int32 => convert(data.data(), output, |whole: i32| whole as f32 * unit),
            DType::Int8 => convert(data.data(), output, |whole: i8| f32::from(whole) * unit),
            _ => convert(data.data(), output, |whole: u8| f32::from(whole) * unit),
        }
        Ok(())
    }
}

struct RoundFilters;

impl Operator for RoundFilters {
    fn primitive(&self, _: Use) -> Option<Primitive> {
        Some(Primitive::RoundFilters)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (weights, filters) = (call.inputs[0].data::<f32>(), call.inputs[0].shape.first().copied());
        let len = (weights.len() / filters.unwrap_or(1).max(1)).max(1);
        threads::for_each_chunk(call.outputs[0].data_mut::<f32>(), per_task(len) * len, |task, chunk| {
            for (results, filter) in chunk.chunks_mut(len).zip(weights.chunks(len).skip(task * per_task(len)))
            {
                let unit = unit_of(filter);
                results
                    .iter_mut()
                    .zip(filter)
                    .for_each(|(result, value)| *result = f32::from(low_byte(value / unit) as i8) * unit);
            }
        });
        Ok(())
    }
}
