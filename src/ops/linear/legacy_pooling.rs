//! `Pooling_v1`. It differs from `Pooling` at the edges: its padding is zeros even for a maximum, and its average
//! always divides by the size of the whole window.

use super::pooling::Pooling;
use crate::engine::elementwise::functions::{EQUAL, MAXIMUM, MULTIPLY};
use crate::engine::elementwise::{Operand, evaluate};
use crate::engine::prelude::*;
use crate::ops::cropping;
use crate::ops::elementwise::derive;
use crate::parameters::Parameters as _;
use crate::shape::Tupled;

pub fn definition() -> Definition {
    Definition::new("Pooling_v1", "The first version of Pooling, over two axes.", Legacy::new)
        .monitored_as("data")
        .or_else(cropping::by_pad)
}

choices! { enum Kind { Average = "avg", Maximum = "max", Sum = "sum" } }
choices! { enum Convention { Full = "full", Valid = "valid" } }

parameters! {
    struct Parameters {
        /// The height and the width of the window.
        kernel: Tuple<i64> = Tuple::new(),
        /// How a window is reduced.
        pool_type: Kind = Kind::Maximum,
        /// Whether the window is the whole of each channel, whatever kernel, stride and pad say.
        global_pool: bool = false,
        /// Whether the last window must fit (valid) or may overhang (full).
        pooling_convention: Convention = Convention::Valid,
        /// The step between windows on each axis; 1 if empty.
        stride: Tuple<i64> = Tuple::new(),
        /// The zeros added at both ends of each axis.
        pad: Tuple<i64> = Tuple::new(),
    }
}

struct Legacy {
    pooling: Pooling,
    then: Then,
}

/// What is done to the result of `Pooling`.
#[derive(Clone, Copy)]
enum Then {
    Nothing,
    Scale(f64),
    /// Windows that touch the padding are raised to zero.
    Floor,
}

impl Legacy {
    fn new(given: Parameters) -> Result<Self> {
        let (kind, then) = match given.pool_type {
            kind if given.global_pool => (kind, Then::Nothing),
            Kind::Average => {
                (Kind::Sum, Then::Scale(given.kernel.iter().map(|&side| 1.0 / side as f64).product()))
            }
            Kind::Maximum if given.pad.iter().any(|&pad| pad > 0) => (Kind::Maximum, Then::Floor),
            kind => (kind, Then::Nothing),
        };
        ensure!(given.global_pool || given.kernel.len() == 2, "kernel must have 2 entries");
        let [kernel, stride, pad] =
            [&given.kernel, &given.stride, &given.pad].map(|tuple| Tupled(tuple).to_string());
        let pooling = Pooling::new(super::pooling::Parameters::parse(&[
            ("kernel", &kernel),
            ("stride", &stride),
            ("pad", &pad),
            ("pool_type", &kind.to_string()),
            ("global_pool", &given.global_pool.to_string()),
            ("pooling_convention", &given.pooling_convention.to_string()),
        ])?)?;
        Ok(Self { pooling, then })
    }

    /// The least that each element of a plane of the result may be.
    fn floors(&self, call: &Call) -> Result<Buffer> {
        let result = call.outputs[0].shape;
        let [_, rows, columns] = self.pooling.plan(call.inputs[0].shape, result).geometry.window.0;
        let mut floors = Buffer::new(
            Spec::new(Shape::new([result[2], result[3]])?, DType::Float32),
            crate::device::Device::CPU,
        )?;
        for (at, floor) in floors.view_mut().data_mut::<f32>().iter_mut().enumerate() {
            let is_padded = [(rows, at / result[3]), (columns, at % result[3])].iter().any(|&(axis, at)| {
                axis.pad > 0
                    && (at * axis.stride < axis.pad || at * axis.stride + axis.kernel > axis.pad + axis.input)
            });
            *floor = if is_padded { 0.0 } else { f32::NEG_INFINITY };
        }
        Buffer::copy_of(floors.view(), call.device)
    }

    fn finish(&self, call: &mut Call) -> Result<()> {
        let floors;
        let (function, other) = match self.then {
            Then::Scale(factor) => (&MULTIPLY, Operand::Constant(factor)),
            Then::Floor if call.outputs[0].size() > 0 => {
                floors = self.floors(call)?;
                (&MAXIMUM, floors.view().into())
            }
            _ => return Ok(()),
        };
        let output = &mut call.outputs[0];
        evaluate(function, &[Tensor::in_place_of(output.shape, output.dtype, output).into(), other], output)
    }
}

impl Operator for Legacy {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.pooling.infer_shapes(shapes)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        self.pooling.infer_types(types)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        self.pooling.cpu(call).and_then(|()| self.finish(call))
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.pooling.gpu(call).and_then(|()| self.finish(call))
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let head = match self.then {
            Then::Nothing => g.head(0),
            Then::Scale(factor) => derive(g, [g.head(0)], |[head]| head * factor)?,
            Then::Floor => {
                let plain =
                    g.custom("Pooling", self.pooling.clone(), &[g.input(0)], &[g.spec(g.output(0))])?[0];
                derive(g, [g.head(0), g.output(0), plain], |[head, output, plain]| {
                    head * output.with(&EQUAL, &[plain])
                })?
            }
        };
        g.replace_head(head);
        self.pooling.gradient(g)
    }
}
