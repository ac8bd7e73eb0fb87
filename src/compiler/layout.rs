//! Keeps the channels last from one convolution to the next.

use super::ir::{Ir, Layout, Node, Site, ValueList};
use crate::dtype::DType;
use crate::engine::{Identity, Op, Preference, Primitive};
use crate::error::Result;
use crate::memory::heap;
use crate::ops::concatenation;
use crate::shape::{Axes, Shape, Spec, Tupled};

/// A node's operator for images whose channels come last. Those are its first output and the inputs of that rank, but
/// for a convolution's weight.
struct Twin {
    op: Op,
    preference: Preference,
}

impl Twin {
    fn of(ir: &Ir, node: &Node) -> Result<Option<Self>> {
        let Some(primitive) = &node.primitive else { return Ok(None) };
        let (rank, inputs) = (ir.result(node).shape.rank(), node.inputs.iter().map(|&input| ir.spec(input)));
        let is_moved_well = |spec: &Spec| matches!(spec.dtype, DType::Float32 | DType::Int8 | DType::Uint8);
        let suits = inputs.clone().chain([ir.result(node)]).all(is_moved_well);
        let op = match primitive {
            _ if !suits || !(3..=5).contains(&rank) => return Ok(None),
            Primitive::Spatial { channels_last, preference } => {
                return Ok(Some(Self { op: channels_last.clone(), preference: *preference }));
            }
            Primitive::Pooling { channels_last, .. } => channels_last.clone(),
            Primitive::Map(_) | Primitive::ElementWise | Primitive::Quantize | Primitive::Dequantize
                if inputs.clone().all(|input| input.shape.rank() == rank || input.shape.size() == 1) =>
            {
                node.op.clone()
            }
            &Primitive::Concatenation { axis } => {
                let axis = if axis == 1 { rank - 1 } else { axis.saturating_sub(1) };
                Op::unregistered(node.op.name(), concatenation(node.inputs.len(), axis as i32)?)
            }
            _ => return Ok(None),
        };
        Ok(Some(Self { op, preference: Preference::Follows }))
    }

    fn moves(&self, ir: &Ir, node: &Node, input: usize) -> bool {
        ir.spec(node.inputs[input]).shape.rank() == ir.result(node).shape.rank()
            && !(self.preference != Preference::Follows && input == 1)
    }

    fn images(&self, ir: &Ir, node: &Node) -> impl Iterator<Item = usize> {
        (0..node.inputs.len()).filter(|&input| self.moves(ir, node, input)).map(|input| node.inputs[input])
    }
}

pub fn run(ir: &mut Ir) -> Result<()> {
    let twins = choose(ir)?;
    if twins.iter().all(Option::is_none) {
        return Ok(());
    }
    let mut copies = Copies(heap::collect((0..ir.values.len()).map(|value| [Some(value), None]))?);
    for (mut node, twin) in ir.take_nodes().zip(twins) {
        let inputs = heap::try_collect_small((0..node.inputs.len()).map(|input| {
            let is_moved = twin.as_ref().is_some_and(|twin| twin.moves(ir, &node, input));
            let layout = if is_moved { Layout::ChannelsLast } else { Layout::Own };
            copies.get(ir, node.inputs[input], layout, node.site)
        }))?;
        let Some(twin) = twin else {
            node.inputs = inputs;
            ir.push(node)?;
            continue;
        };
        let layouts = node
            .outputs
            .clone()
            .zip([Layout::ChannelsLast].into_iter().chain(std::iter::repeat(Layout::Own)));
        let outputs = layouts.clone().map(|(value, layout)| Ok((arranged(ir.spec(value), layout)?, layout)));
        let added = ir.add(twin.op, inputs, heap::try_collect(outputs)?, node.site)?;
        added.absorbed = node.absorbed;
        for ((value, layout), copy) in layouts.zip(added.outputs.clone()) {
            copies.0[value] = [None; 2];
            copies.0[value][layout as usize] = Some(copy);
        }
    }
    for result in 0..ir.results.len() {
        let value = ir.results[result];
        let copy = copies.0[value].into_iter().flatten().next();
        if let Some(site) = copy.and_then(|copy| ir.producer(copy)).map(|(_, node)| node.site) {
            ir.results[result] = copies.get(ir, value, Layout::Own, site)?;
        }
    }
    Ok(())
}

/// The twin that each node takes, if any.
///
/// Moving the channels costs a pass over the array. So a convolution starts only if another will follow it, and other
/// operators only carry on.
fn choose(ir: &Ir) -> Result<Vec<Option<Twin>>> {
    let nodes = heap::collect(ir.live_nodes().map(|(_, node)| node))?;
    let mut twins =
        heap::try_collect(nodes.iter().map(|node| heap::check().and_then(|()| Twin::of(ir, node))))?;
    let mut is_wanted = heap::filled(false, ir.values.len())?;
    for (node, twin) in nodes.iter().zip(&twins).rev() {
        if let Some(twin) = twin
            .as_ref()
            .filter(|twin| twin.preference != Preference::Follows || is_wanted[node.outputs.start])
        {
            twin.images(ir, node).for_each(|value| is_wanted[value] = true);
        }
    }
    let mut is_moved = heap::filled(false, ir.values.len())?;
    for (node, twin) in nodes.iter().zip(&mut twins).filter(|(_, twin)| twin.is_some()) {
        twin.take_if(|twin| {
            let starts = twin.preference == Preference::Needs
                || (twin.preference == Preference::Gains && is_wanted[node.outputs.start]);
            !starts && !twin.images(ir, node).any(|value| is_moved[value])
        });
        is_moved[node.outputs.start] = twin.is_some();
    }
    Ok(twins)
}

fn arranged(spec: &Spec, layout: Layout) -> Result<Spec> {
    if layout == Layout::Own {
        return Ok(spec.clone());
    }
    let mut dims = Axes::from_slice(&spec.shape);
    dims[1..].rotate_left(1);
    Ok(Spec::new(Shape::new(dims)?, spec.dtype))
}

/// For each value from before the pass, the one that holds it in each layout in which it exists so far.
struct Copies(Vec<[Option<usize>; 2]>);

impl Copies {
    /// Adds a node that moves the channels, if the value is not in that layout yet. It runs where the value was
    /// computed.
    fn get(&mut self, ir: &mut Ir, value: usize, layout: Layout, reader: Site) -> Result<usize> {
        if let Some(copy) = self.0[value][layout as usize] {
            return Ok(copy);
        }
        let other = self.0[value][1 - layout as usize].expect("a value is in some layout");
        let shape = &ir.spec(value).shape;
        let mut axes: Axes<usize> = (0..shape.rank()).collect();
        axes[1..].rotate_left(if layout == Layout::Own { shape.rank() - 2 } else { 1 });
        let op = match shape.around(1) {
            (_, 1, _) | (_, _, 1) => Op::unregistered("Reshape", Identity),
            _ => Op::named("transpose", &[("axes", &Tupled(&axes))], 1)?,
        };
        let vertex =
            ir.producer(other).map_or_else(|| ir.graph.producer(value), |(_, node)| node.site.vertex);
        let (output, site) =
            ((arranged(ir.spec(value), layout)?, layout), Site { vertex, is_open: false, ..reader });
        let copy = ir.add(op, ValueList::from_slice(&[other]), [output], site)?.outputs.start;
        self.0[value][layout as usize] = Some(copy);
        Ok(copy)
    }
}
