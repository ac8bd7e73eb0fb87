//! The operator that applies a function to its inputs and to constants.

use smallvec::SmallVec;

use super::derive::{derive, record};
use super::sparsity::Sparsity;
use crate::engine::elementwise::functions::{ADD, CLIP, DIVIDE, MODULO, RELU, WHOLE_POWER};
use crate::engine::elementwise::term::Node;
use crate::engine::elementwise::{Function, MAX_OPERANDS, Mapping, Operand, Slot, evaluate};
use crate::engine::prelude::*;
use crate::shape::Tupled;

#[derive(Clone, Copy)]
pub enum Inference {
    Same,
    /// As `Same`, for floating-point types only.
    Float,
    Broadcast,
    /// The constant takes the result's type, which is wider than the input's if that can't stand for it.
    Scalar {
        is_int: bool,
    },
}

#[derive(Clone)]
pub struct Map {
    function: &'static Function,
    slots: SmallVec<[Slot; MAX_OPERANDS]>,
    inference: Inference,
    sparsity: Sparsity,
}

/// The function that an operator applies, if it is a [`Map`].
pub fn function_of(op: &crate::engine::Op) -> Option<&'static Function> {
    op.downcast::<Map>().map(|map| map.function)
}

impl Map {
    pub fn new(function: &'static Function, slots: impl IntoIterator<Item = Slot>) -> Self {
        Self {
            function,
            slots: slots.into_iter().collect(),
            inference: Inference::Same,
            sparsity: Sparsity::Dense,
        }
    }

    /// A function of the one input, followed by `constants`.
    pub fn unary(function: &'static Function, constants: &[f64]) -> Self {
        Self::new(function, [Slot::Input(0)].into_iter().chain(constants.iter().copied().map(Slot::Constant)))
    }

    pub fn binary(function: &'static Function) -> Self {
        Self::new(function, [Slot::Input(0), Slot::Input(1)])
    }

    pub fn inferring(self, inference: Inference) -> Self {
        Self { inference, ..self }
    }

    pub(super) fn with_sparsity(self, sparsity: Sparsity) -> Self {
        Self { sparsity, ..self }
    }

    /// For a result of this type.
    pub fn mapping(&self, dtype: DType) -> Mapping {
        let (function, slots) = self.bound(dtype);
        Mapping { function, slots: slots.collect() }
    }

    /// The type of the result, and of a scalar, beside an input of `dtype`.
    pub(super) fn result_type(&self, dtype: DType) -> DType {
        match (self.inference, dtype) {
            (Inference::Scalar { is_int: false }, _) if !dtype.is_float() => DType::Float64,
            (Inference::Scalar { .. }, DType::Bool) => DType::Int64,
            _ => dtype,
        }
    }

    fn constant(&self, value: f64, dtype: DType) -> f64 {
        match self.inference {
            Inference::Scalar { .. } => rounded(value, dtype),
            _ => value,
        }
    }

    /// The function and its operands, for a result of this type.
    pub fn bound(&self, dtype: DType) -> (&'static Function, impl ExactSizeIterator<Item = Slot>) {
        let slots = self.slots.iter().map(move |&slot| match slot {
            Slot::Constant(value) => Slot::Constant(self.constant(value, dtype)),
            input => input,
        });
        (self.function, slots)
    }

    /// Emits the gradient of the function's result, given the values that stand for the inputs.
    ///
    /// For integers it follows 1.9.1: the head is multiplied by the whole part of the slope, and a remainder has none.
    pub fn differentiate(&self, g: &mut Gradient, inputs: &[Value]) -> Result<()> {
        self.differentiate_but(g, inputs, None)
    }

    /// Likewise, leaving out one input.
    pub fn differentiate_but(
        &self,
        g: &mut Gradient,
        inputs: &[Value],
        constant: Option<usize>,
    ) -> Result<()> {
        let (dtype, is) = (g.spec(g.output(0)).dtype, |function| std::ptr::eq(self.function, function));
        let Some(partial) = self.function.partial.filter(|_| dtype.is_float() || !is(&MODULO)) else {
            return Ok(());
        };
        let is_truncated =
            !dtype.is_float() && (self.function.integer.is_none() || is(&DIVIDE) || is(&WHOLE_POWER));
        let real =
            |g: &mut Gradient, value| if is_truncated { g.cast(value, DType::Float64) } else { Ok(value) };
        let result = real(g, g.output(0))?;
        let head = if is_truncated { g.apply("ones_like", &[result], &[])? } else { g.head(0) };
        let operands = self.slots.iter().map(|slot| match *slot {
            Slot::Input(input) => real(g, inputs[input]).map(Node::Value),
            Slot::Constant(value) => Ok(Node::Constant(self.constant(value, dtype))),
        });
        let nodes: Vec<Node> =
            [head, result].map(Node::Value).map(Ok).into_iter().chain(operands).collect::<Result<_>>()?;
        for (operand, slot) in self.slots.iter().enumerate() {
            if let Slot::Input(input) = *slot
                && input < g.input_count()
                && g.wants(input)
                && constant != Some(input)
                && let Some(mut value) =
                    record(g, &nodes, &|terms| partial(operand, terms[0], terms[1], &terms[2..]))?
            {
                if is_truncated {
                    let slope = g.cast(value, dtype)?;
                    value = derive(g, [g.head(0), slope], |[h, slope]| h * slope)?;
                }
                let gradient = sum_to(g, value, &g.shape(inputs[input]))?;
                g.set(input, gradient)?;
            }
        }
        Ok(())
    }
}

impl Operator for Map {
    fn can_be_quantized(&self) -> bool {
        let is = |function| std::ptr::eq(self.function, function);
        is(&ADD)
            || is(&RELU)
            || (is(&CLIP)
                && matches!(self.slots[1..], [Slot::Constant(0.0), Slot::Constant(high)] if high > 0.0))
    }

    fn input_count(&self) -> Option<usize> {
        Some(self.slots.iter().filter(|slot| matches!(slot, Slot::Input(_))).count())
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::ElementWise
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        match self.inference {
            Inference::Broadcast => shapes.set_output(0, broadcast(&shapes.input(0), &shapes.input(1))?),
            _ => shapes.all_same(),
        }
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        match (self.inference, types.input(0)) {
            (Inference::Float, _) => types.all_same_float(),
            (_, Some(dtype)) if self.result_type(dtype) != dtype => {
                types.set_output(0, self.result_type(dtype))
            }
            _ => types.all_same(),
        }
    }

    fn primitive(&self, used: Use) -> Option<Primitive> {
        Some(Primitive::Map(self.mapping(used.output.dtype)))
    }

    fn sparse(&self, inputs: Operands) -> Option<Sparse<'_>> {
        self.sparsity.form(self, inputs)
    }

    fn has_sparse_gradient(&self, _: usize, formats: &[Format]) -> bool {
        formats == [Format::RowSparse] && self.sparsity.keeps_zero(self, DType::Float64)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let mut operands = [Operand::Constant(0.0); MAX_OPERANDS];
        let (function, slots) = self.bound(call.outputs[0].dtype);
        operands.iter_mut().zip(slots).for_each(|(operand, slot)| *operand = slot.operand(&call.inputs));
        evaluate(function, &operands[..self.slots.len()], &mut call.outputs[0])
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let inputs: Vec<Value> = (0..g.input_count()).map(|input| g.input(input)).collect();
        self.differentiate(g, &inputs)
    }
}

/// `value` as an element of this type holds it.
pub fn rounded(value: f64, dtype: DType) -> f64 {
    with_type!(any dtype, T => Element::to_f64(<T as Element>::from_f64(value)))
}

/// What is known of the shape that two shapes broadcast to.
pub fn broadcast(left: &PartialShape, right: &PartialShape) -> Result<PartialShape> {
    let (Some(lefts), Some(rights)) = (left.dims(), right.dims()) else { return Ok(PartialShape::UNKNOWN) };
    let from_end =
        |dims: &[Dim], back: usize| dims.len().checked_sub(back).map_or(Some(1), |axis| dims[axis]);
    (1..=lefts.len().max(rights.len()))
        .rev()
        .map(|back| match (from_end(lefts, back), from_end(rights, back)) {
            (Some(1), other) | (other, Some(1)) | (None, other) | (other, None) => Ok(other),
            (one, other) if one == other => Ok(one),
            _ => bail!("operands could not be broadcast together with shapes {left} and {right}"),
        })
        .collect()
}

/// Sums a gradient over the axes along which an array of `shape` was broadcast.
pub fn sum_to(g: &mut Gradient, gradient: Value, shape: &Shape) -> Result<Value> {
    let full = g.shape(gradient);
    let added = full.rank().saturating_sub(shape.rank());
    let was_repeated = |&axis: &usize| full[axis] != axis.checked_sub(added).map_or(1, |own| shape[own]);
    let axes: Axes<usize> = (0..full.rank()).filter(was_repeated).collect();
    if axes.is_empty() {
        return Ok(gradient);
    }
    g.apply("sum", &[gradient], &[("axis", &Tupled(&axes)), ("keepdims", &true)])
}
