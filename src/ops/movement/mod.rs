//! Operators that move elements without looking at them. Each describes its work as a [`Plan`] of strided
//! copies, from which its code and its gradients of every order follow.

mod diagonal;
mod expand;
pub(super) mod gpu;
mod join;
mod permute;
mod plan;
mod slice;
mod split;
mod upsampling;

pub use diagonal::Plane;
pub use join::concatenation;
pub use plan::{Piece, Plan};
pub use slice::slice_range;
use smallvec::SmallVec;

use crate::engine::prelude::*;
use crate::memory::heap;

pub fn definitions() -> Vec<Definition> {
    let families = [
        diagonal::definitions,
        expand::definitions,
        join::definitions,
        permute::definitions,
        slice::definitions,
        split::definitions,
    ];
    families
        .iter()
        .flat_map(|family| family())
        .chain([upsampling::definition()])
        .map(Definition::gpu_kernel)
        .collect()
}

/// The parts of [`Operator`] that differ between these operators, and the plan.
trait Movement: Send + Sync + 'static {
    fn input_count(&self) -> Option<usize> {
        None
    }

    fn output_count(&self) -> usize {
        1
    }

    fn output_name(&self, _output: usize) -> Option<String> {
        None
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()>;

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        types.all_same()
    }

    fn can_be_quantized(&self) -> bool {
        true
    }

    fn primitive(&self, _used: Use) -> Option<Primitive> {
        Some(Primitive::Copy)
    }

    fn sparse(&self, _inputs: Operands) -> Option<Sparse<'_>> {
        None
    }

    /// The shapes have passed inference.
    fn plan(&self, inputs: &[&Shape], outputs: &[&Shape]) -> Result<Plan>;
}

struct Moved<M>(M);

fn moved<M: Movement>(movement: M) -> Result<Moved<M>> {
    Ok(Moved(movement))
}

impl<M: Movement> Operator for Moved<M> {
    fn input_count(&self) -> Option<usize> {
        self.0.input_count()
    }

    fn outputs(&self) -> Outputs {
        Outputs::visible(self.0.output_count())
    }

    fn output_name(&self, output: usize) -> Option<String> {
        self.0.output_name(output)
    }

    fn writes(&self, _: Mode) -> Writes {
        Writes::InSteps
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.0.infer_shapes(shapes)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        self.0.infer_types(types)
    }

    fn can_be_quantized(&self) -> bool {
        self.0.can_be_quantized()
    }

    fn primitive(&self, used: Use) -> Option<Primitive> {
        self.0.primitive(used)
    }

    fn sparse(&self, inputs: Operands) -> Option<Sparse<'_>> {
        self.0.sparse(inputs)
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        plan_of_call(&self.0, call)?.cpu(call)
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        plan_of_call(&self.0, call)?.gpu(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        plan_of_gradient(&self.0, g)?.gradient(g)
    }
}

fn plan_of_call(movement: &dyn Movement, call: &Call) -> Result<Plan> {
    let inputs: SmallVec<[_; 4]> = heap::collect_small(call.inputs.iter().map(|input| input.shape))?;
    let outputs: SmallVec<[_; 4]> = heap::collect_small(call.outputs.iter().map(|output| output.shape))?;
    movement.plan(&inputs, &outputs)
}

fn plan_of_gradient(movement: &dyn Movement, g: &Gradient) -> Result<Plan> {
    let inputs = (0..g.input_count()).map(|input| g.input(input));
    let outputs = (0..movement.output_count()).map(|output| g.output(output));
    let shapes = heap::collect(inputs.chain(outputs).map(|value| g.shape(value)))?;
    let shapes = heap::collect(&shapes)?;
    let (inputs, outputs) = shapes.split_at(g.input_count());
    movement.plan(inputs, outputs)
}

/// Checks a parameter that gives a number of inputs or outputs.
pub fn array_count(name: &str, count: i32) -> Result<usize> {
    const MAX: i32 = 1 << 20;
    ensure!((1..=MAX).contains(&count), "{name} is {count}, but must be from 1 to {MAX}");
    Ok(count as usize)
}

/// Resolves the axis that the parameter `name` gives.
pub fn named_axis(name: &str, axis: impl Into<i64>, rank: usize) -> Result<usize> {
    resolve_axis(axis, rank).map_err(|error| error.during(name))
}

/// Resolves the axes that the parameter `name` lists, none of them twice.
pub fn distinct_axes(name: &str, axes: &[i64], rank: usize) -> Result<Axes<usize>> {
    axes.iter().try_fold(Axes::new(), |mut resolved, &given| {
        let axis = named_axis(name, given, rank)?;
        ensure!(!resolved.contains(&axis), "{name} names axis {given} twice");
        resolved.push(axis);
        Ok(resolved)
    })
}

/// `dims` with another length on one axis.
fn with_dim(dims: &[Dim], axis: usize, dim: Dim) -> PartialShape {
    dims.iter().enumerate().map(|(at, &old)| if at == axis { dim } else { old }).collect()
}

/// A dimension times a factor. It saturates, so that the size check catches it.
fn scaled(dim: Dim, factor: usize) -> Dim {
    dim.map(|dim| dim.saturating_mul(factor))
}
