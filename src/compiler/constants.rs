//! Finds the parts of a graph whose values are the same in every run, such as anchor boxes and position encodings.

use std::collections::{BTreeMap, BTreeSet};

use super::ir::{Ir, Node, ValueList};
use crate::array::{Array, Arrays};
use crate::device::Device;
use crate::engine::prelude::*;
use crate::engine::{Builder, Op, OpKernel, Program};
use crate::memory::derived::CacheKey;
use crate::memory::heap;

/// The most values in one constant's part of the graph. It bounds the lists that folding makes.
const MAX_VALUES: usize = 256;

/// Replaces each root, and the constants that only it reads, by one node that remembers its result. A root is a
/// constant that is read more than once or by something else, so no work is ever repeated.
pub fn run(ir: &mut Ir) -> Result<()> {
    let reads = ir.reads()?;
    let (mut is_constant, mut is_inner) =
        (heap::filled(false, reads.len())?, heap::filled(false, reads.len())?);
    for (_, node) in ir.live_nodes().filter(|(_, node)| node.outputs.len() == 1) {
        let Some(primitive) = &node.primitive else { continue };
        if matches!(primitive, Primitive::Constant) || node.inputs.iter().all(|&input| is_constant[input]) {
            is_constant[node.outputs.start] = true;
            node.inputs.iter().for_each(|&input| is_inner[input] = is_constant[input] && reads[input] == 1);
        }
    }
    for root in 0..ir.nodes.len() {
        let Some(node) = ir.nodes[root].as_ref().filter(|node| node.outputs.len() == 1) else { continue };
        let result = node.outputs.start;
        if is_constant[result] && !is_inner[result] {
            fold(ir, root, result, &is_inner)?;
        }
    }
    Ok(())
}

/// The new node's inputs are other roots, and the arrays whose shapes matter, since their failures must still be
/// passed on.
fn fold(ir: &mut Ir, root: usize, result: usize, is_inner: &[bool]) -> Result<()> {
    let (mut values, mut pending) = (BTreeSet::from([result]), vec![result]);
    let part_for = |value: usize| ir.producer(value).filter(|_| value == result || is_inner[value]);
    while let Some(value) = pending.pop() {
        for &input in part_for(value).iter().flat_map(|(_, node)| &node.inputs) {
            if values.len() == MAX_VALUES {
                return Ok(());
            }
            pending.extend(values.insert(input).then_some(input));
        }
    }
    let parts: BTreeMap<usize, &Node> = values.iter().filter_map(|&value| part_for(value)).collect();
    // A copy of the result costs about as much as one step.
    if parts.values().filter(|node| node.op.writes(node.site.mode) != Writes::View).count() < 2 {
        return Ok(());
    }
    let inputs: ValueList = values.iter().copied().filter(|&value| part_for(value).is_none()).collect();
    let mut builder = Builder::new(inputs.iter().map(|&value| ir.spec(value).clone()))?;
    let mut places: BTreeMap<usize, Value> = inputs.iter().copied().zip((0..).map(Value)).collect();
    for node in parts.values() {
        let inputs = heap::collect(node.inputs.iter().map(|value| places[value]))?;
        places.insert(node.outputs.start, builder.push(ir.kernel(node)?, &inputs, 0, false)?);
    }
    let folded = Folded { program: builder.finish(&[places[&result]])?, cache_key: CacheKey::default() };
    let parts: Vec<usize> = parts.into_keys().collect();
    ir.fuse(root, parts, Op::unregistered("constant", folded), inputs)
}

/// A program whose one result is the same in every run. It is run again only when the pool has taken its copy back.
struct Folded {
    program: Program,
    cache_key: CacheKey,
}

impl Operator for Folded {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Composite
    }

    fn scratch_bytes(&self, _: &[&Spec], outputs: &[Spec]) -> usize {
        self.program.peak_bytes().unwrap_or(0).saturating_sub(outputs[0].bytes())
    }

    fn compose(&self, kernel: &OpKernel, inputs: &[Array], device: Device) -> Result<Arrays> {
        let is_sound = |arrays: &[Array]| Array::provenance(arrays).is_ok_and(|value| value.is_clean());
        // First the result, because the pool can't take back a copy that is in use.
        let mut result = Buffer::new(kernel.outputs[0].clone(), device)?;
        if let Some(copy) = self.cache_key.find::<u8>(Default::default()).filter(|_| is_sound(inputs)) {
            result.view_mut().copy_from_host(&copy)?;
            return Ok(Arrays::from_iter([result.into()]));
        }
        drop(result);
        let run = self.program.start(|input| Ok(inputs[input].clone()))?;
        let results =
            self.program.finish(run, |step, mut inputs| step.kernel.run_reusing(&mut inputs, device))?;
        if is_sound(&results) {
            results[0].read(|result| {
                let bytes = result.bytes();
                self.cache_key.derive(Default::default(), bytes.len(), |copy| copy.copy_from_slice(bytes));
                Ok(())
            })?;
        }
        heap::collect_small(results)
    }
}
