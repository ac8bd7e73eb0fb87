//! Spares convolutions the positions that nothing needs: those that a later stride skips, as between the stages of a
//! ResNet, and those that an average merges, as between the blocks of a DenseNet.

use super::fusions::bare_convolution;
use super::ir::{Ir, Layout, Node, Site, ValueList};
use crate::cpu::convolution::Convolution;
use crate::cpu::movement::{self, View};
use crate::cpu::pooling::Pool;
use crate::cpu::window::{Axis, Window};
use crate::engine::prelude::*;
use crate::engine::{Op, Preference};
use crate::memory::heap;

/// Of the rows and the columns of an image.
type Steps = [usize; 2];
const ALL: Steps = [1, 1];

pub fn run(ir: &mut Ir) -> Result<()> {
    average_first(ir)?;
    average_last(ir)?;
    move_strides_up(ir)
}

/// The geometry of a float32 convolution over rows and columns, with an axis for each even if it is pointwise.
fn planar(ir: &Ir, node: &Node) -> Option<Convolution> {
    let (Some(Primitive::Convolution(geometry)), result) = (&node.primitive, ir.result(node)) else {
        return None;
    };
    let (&[_, _, height, width], DType::Float32) = (&result.shape[..], result.dtype) else { return None };
    let window = if geometry.window.is_pointwise() {
        Window([1, height, width].map(Axis::pointwise))
    } else {
        geometry.window
    };
    Some(Convolution { window, ..*geometry })
}

fn has_one_tap(window: Window) -> bool {
    window
        .0
        .iter()
        .all(|axis| (axis.kernel, axis.pad) == (1, 0) && axis.output == axis.input.div_ceil(axis.stride))
}

fn with_image(spec: &Spec, [height, width]: [usize; 2]) -> Result<Spec> {
    Ok(Spec::new(Shape::new([spec.shape[0], spec.shape[1], height, width])?, spec.dtype))
}

fn add(ir: &mut Ir, op: Op, inputs: ValueList, spec: Spec, site: Site) -> Result<usize> {
    Ok(ir.add(op, inputs, [(spec, Layout::Own)], site)?.outputs.start)
}

/// Whether it averages windows that have no padding, and so keeps a bias as it is.
fn is_mean(node: &Node) -> bool {
    let Some(Primitive::Pooling { geometry, .. }) = &node.primitive else { return false };
    matches!(geometry.pool, Pool::Average { .. })
        && geometry.window.0.iter().all(|axis| axis.pad == 0 && (axis.output - 1) * axis.stride < axis.input)
}

/// Exchanges a pointwise convolution with the average that alone reads it.
fn average_first(ir: &mut Ir) -> Result<()> {
    let (reads, mut current) = (ir.reads()?, heap::collect(0..ir.values.len())?);
    for mut node in ir.take_nodes() {
        let is_only_reader = is_mean(&node) && reads[node.inputs[0]] == 1;
        node.inputs.iter_mut().for_each(|value| *value = current[*value]);
        let before = is_only_reader.then(|| ir.producer(node.inputs[0])).flatten().and_then(|(_, before)| {
            let geometry = planar(ir, before).filter(|geometry| geometry.window.is_pointwise())?;
            Some((geometry, before.inputs.clone(), before.site))
        });
        let (Some((geometry, mut inputs, site)), result) = (before, ir.result(&node).clone()) else {
            ir.push(node)?;
            continue;
        };
        let size = [result.shape[2], result.shape[3]];
        inputs[0] = add(
            ir,
            node.op,
            ValueList::from_slice(&inputs[..1]),
            with_image(ir.spec(inputs[0]), size)?,
            node.site,
        )?;
        let op =
            bare_convolution(Convolution { window: Window::new(&size.map(Axis::pointwise)), ..geometry });
        current[node.outputs.start] = add(ir, op, inputs, result, site)?;
    }
    ir.results.iter_mut().for_each(|value| *value = current[*value]);
    ir.prune()
}

/// The opposite, for an average that keeps the positions, and a convolution that has no bias and drops channels.
fn average_last(ir: &mut Ir) -> Result<()> {
    let (reads, mut current) = (ir.reads()?, heap::collect(0..ir.values.len())?);
    for mut node in ir.take_nodes() {
        let narrows = planar(ir, &node).is_some_and(|geometry| {
            geometry.window.is_pointwise() && geometry.output_channels < geometry.input_channels
        });
        let is_only_reader = narrows && node.inputs.len() == 2 && reads[node.inputs[0]] == 1;
        node.inputs.iter_mut().for_each(|value| *value = current[*value]);
        let before = is_only_reader.then(|| ir.producer(node.inputs[0])).flatten().and_then(|(_, before)| {
            let Some(Primitive::Pooling { geometry, .. }) = &before.primitive else { return None };
            let keeps = matches!(geometry.pool, Pool::Average { .. })
                && ir.spec(before.inputs[0]) == ir.result(before);
            keeps.then(|| (before.op.clone(), before.inputs[0], before.site))
        });
        let Some((average, data, site)) = before else {
            ir.push(node)?;
            continue;
        };
        let result = ir.result(&node).clone();
        node.inputs[0] = data;
        let narrowed = add(ir, node.op, node.inputs, result.clone(), node.site)?;
        current[node.outputs.start] = add(ir, average, ValueList::from_slice(&[narrowed]), result, site)?;
    }
    ir.results.iter_mut().for_each(|value| *value = current[*value]);
    ir.prune()
}

/// The inputs that have the positions of the result, if each result depends on those at its own position alone.
fn images(ir: &Ir, node: &Node) -> Option<ValueList> {
    let shape = &ir.result(node).shape;
    let is_image = |&input: &usize| ir.spec(input).shape == *shape;
    let applies = match node.primitive {
        Some(Primitive::Map(_) | Primitive::Quantize | Primitive::Dequantize) => {
            node.inputs.iter().all(|input| is_image(input) || ir.spec(*input).shape.size() == 1)
        }
        Some(Primitive::Normalization(_)) => true,
        _ => false,
    };
    (applies && shape.rank() == 4).then(|| node.inputs.iter().copied().filter(is_image).collect())
}

/// The steps at which a node reads its first input, if it is a convolution whose result is read at `own`. Inlined, it
/// branches on the bytes of an absent geometry, which is harmless but which Valgrind reports.
#[inline(never)]
fn steps_of_data(ir: &Ir, node: &Node, own: Steps) -> Steps {
    let Some(Convolution { window, .. }) = planar(ir, node) else { return ALL };
    if !has_one_tap(window) {
        return ALL;
    }
    [0, 1].map(|axis| own[axis].saturating_mul(window.0[axis + 1].stride).min(window.0[axis + 1].input))
}

/// For each value, the steps at which all its readers read it.
fn wanted_steps(ir: &Ir) -> Result<Vec<Steps>> {
    const UNREAD: Steps = [0, 0];
    let mut wanted = heap::filled(UNREAD, ir.values.len())?;
    ir.results.iter().for_each(|&value| wanted[value] = ALL);
    for (_, node) in ir.live_nodes().rev().filter(|(_, node)| !node.outputs.is_empty()) {
        if node.outputs.clone().skip(1).any(|hidden| wanted[hidden] != UNREAD) {
            wanted[node.outputs.start] = ALL;
        }
        let (own, images) =
            (wanted[node.outputs.start].map(|step| step.max(1)), images(ir, node).unwrap_or_default());
        for (position, &input) in node.inputs.iter().enumerate() {
            let steps = match position {
                _ if images.contains(&input) => own,
                0 => steps_of_data(ir, node, own),
                _ => ALL,
            };
            wanted[input] = if [UNREAD, steps].contains(&wanted[input]) { steps } else { ALL };
        }
    }
    heap::collect(wanted.into_iter().map(|steps| steps.map(|step| step.max(1))))
}

fn move_strides_up(ir: &mut Ir) -> Result<()> {
    let wanted = wanted_steps(ir)?;
    if wanted.iter().all(|&steps| steps == ALL) {
        return Ok(());
    }
    // The value that stands for each, and whether it has only the wanted positions.
    let mut current = heap::collect((0..wanted.len()).map(|value| (value, false)))?;
    for mut node in ir.take_nodes() {
        let (geometry, images) =
            (planar(ir, &node), node.primitive.as_ref().and_then(|_| images(ir, &node)).unwrap_or_default());
        let steps = if node.outputs.is_empty() { ALL } else { wanted[node.outputs.start] };
        let is_fed = node.inputs.iter().any(|&input| current[input].1);
        let mut inputs: ValueList = heap::collect_small(node.inputs.iter().map(|&input| current[input].0))?;
        if !is_fed && (geometry.is_none() || steps == ALL) {
            node.inputs = inputs;
            ir.push(node)?;
            continue;
        }
        let whole = ir.result(&node).clone();
        let size = [0, 1].map(|axis| whole.shape[axis + 2].div_ceil(steps[axis]));
        let op = match geometry {
            Some(geometry) => {
                let axes = [0, 1].map(|at| match geometry.window.0[at + 1] {
                    _ if is_fed => Axis::pointwise(size[at]),
                    axis => Axis { output: size[at], stride: axis.stride * steps[at], ..axis },
                });
                bare_convolution(Convolution { window: Window::new(&axes), ..geometry })
            }
            None => node.op.clone(),
        };
        for (input, _) in
            inputs.iter_mut().zip(&node.inputs).filter(|(_, old)| images.contains(old) && !current[**old].1)
        {
            *input = subsample(ir, *input, steps, node.site)?;
        }
        let hidden = heap::collect(node.outputs.clone().skip(1).map(|value| ir.spec(value).clone()))?;
        let outputs = [with_image(&whole, size)?].into_iter().chain(hidden).map(|spec| (spec, Layout::Own));
        current[node.outputs.start] = (ir.add(op, inputs, outputs, node.site)?.outputs.start, steps != ALL);
    }
    ir.results.iter_mut().for_each(|value| *value = current[*value].0);
    ir.prune()
}

/// It goes before a dequantize, which a fusion can then take in.
fn subsample(ir: &mut Ir, value: usize, steps: Steps, site: Site) -> Result<usize> {
    let spec =
        with_image(ir.spec(value), [0, 1].map(|axis| ir.spec(value).shape[axis + 2].div_ceil(steps[axis])))?;
    if let Some((_, node)) =
        ir.producer(value).filter(|(_, node)| matches!(node.primitive, Some(Primitive::Dequantize)))
    {
        let (op, mut inputs) = (node.op.clone(), node.inputs.clone());
        inputs[0] = subsample(ir, inputs[0], steps, site)?;
        return add(ir, op, inputs, spec, site);
    }
    add(
        ir,
        Op::unregistered("subsample", Subsample { steps, rows_axis: 2 }),
        ValueList::from_slice(&[value]),
        spec,
        site,
    )
}

/// Keeps every so many rows and columns.
struct Subsample {
    steps: Steps,
    rows_axis: usize,
}

impl Operator for Subsample {
    fn primitive(&self, used: Use) -> Option<Primitive> {
        Some(Primitive::Spatial {
            channels_last: Op::unregistered(used.op.name(), Self { rows_axis: 1, ..*self }),
            preference: Preference::Follows,
        })
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (data, output) = (call.inputs[0], &mut call.outputs[0]);
        let narrow = |view: View, (axis, step): (usize, usize)| {
            view.narrowed(axis, 0, output.shape[axis], step as isize)
        };
        let (from, to) = (
            (self.rows_axis..).zip(self.steps).fold(View::whole(data.shape), narrow),
            View::whole(output.shape),
        );
        movement::copy(data.dtype.size(), data.bytes(), &from, output.bytes_mut(), &to);
        Ok(())
    }
}
