//! Turns a graph into a program, for given input specs and a target.

mod chains;
mod constants;
mod fusions;
mod in_place;
mod inline;
mod ir;
mod layout;
mod parts;
mod pattern;
mod plan;
mod print;
mod shrink;
mod simplify;
mod sink;

pub use plan::{Plan, PlanCache, Purpose};

use self::ir::Ir;
use crate::array::sparse::Format;
use crate::device::{Device, DeviceKind};
use crate::error::Result;
use crate::graph::{Graph, Inputs};
use crate::memory::heap;
use crate::mode::Mode;
use crate::shape::Spec;

#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Cpu,
    /// Some or all of the nodes run on GPUs.
    Gpu,
}

impl Target {
    const CPU_ONLY: &[Self] = &[Self::Cpu];
    const ALL: &[Self] = &[Self::Cpu, Self::Gpu];

    pub fn of(devices: &[Device]) -> Self {
        if devices.iter().any(|device| device.is_gpu()) { Self::Gpu } else { Self::Cpu }
    }
}

struct Pass {
    name: &'static str,
    targets: &'static [Target],
    run: fn(&mut Ir) -> Result<()>,
}

const PASSES: &[Pass] = &[
    Pass { name: "inline", targets: Target::ALL, run: inline::run },
    Pass { name: "simplify", targets: Target::ALL, run: simplify::run },
    Pass { name: "constants", targets: Target::CPU_ONLY, run: constants::run },
    Pass { name: "shrink", targets: Target::CPU_ONLY, run: shrink::run },
    Pass { name: "fusions", targets: Target::ALL, run: fusions::run },
    Pass { name: "chains", targets: Target::CPU_ONLY, run: chains::run },
    Pass { name: "layout", targets: Target::CPU_ONLY, run: layout::run },
    Pass { name: "parts", targets: Target::CPU_ONLY, run: parts::run },
    Pass { name: "bands", targets: Target::CPU_ONLY, run: fusions::run_late },
    Pass { name: "residuals", targets: Target::CPU_ONLY, run: in_place::run },
];

/// The tape needs each node as it is.
const RECORDED_PASSES: &[Pass] = &[Pass { name: "sink", targets: Target::ALL, run: sink::run }];

/// `specs` is for each entry. Without a target, each vertex that an output needs stays one node.
fn optimize<'a>(graph: &'a Graph, specs: &[Spec], mode: Mode, target: Option<Target>) -> Result<Ir<'a>> {
    let target = match target {
        Some(target) if can_be_rearranged(graph, specs, mode, target)? => target,
        _ => return Ir::new(graph, specs, mode, None),
    };
    let mut ir = Ir::new(graph, specs, mode, Some(target))?;
    print::trace(&ir, "import")?;
    for pass in (if mode.recording { RECORDED_PASSES } else { PASSES })
        .iter()
        .filter(|pass| pass.targets.contains(&target))
    {
        (pass.run)(&mut ir)?;
        print::trace(&ir, pass.name)?;
    }
    Ok(ir)
}

/// The steps of a prediction on the CPU, one to a line.
pub fn describe(graph: &Graph, specs: &[Spec], mode: Mode) -> Result<String> {
    heap::format(format_args!("{}", optimize(graph, specs, mode, Some(Target::Cpu))?))
}

/// The passes put reads off, so nothing that one vertex changes may be read by another. And their operators are dense.
fn can_be_rearranged(graph: &Graph, specs: &[Spec], mode: Mode, target: Target) -> Result<bool> {
    let mut reads = heap::filled(0usize, specs.len())?;
    let inputs = graph.vertices.iter().flat_map(|vertex| &vertex.inputs);
    inputs.chain(&graph.outputs).for_each(|&entry| reads[entry] += 1);
    let devices: &[Device] = if target == Target::Gpu {
        &[Device::CPU, Device { kind: DeviceKind::Gpu, id: 0 }]
    } else {
        &[Device::CPU]
    };
    for vertex in &graph.vertices {
        let Some(op) = &vertex.op else { continue };
        let mut shared = vertex.inputs.iter().enumerate().filter(|&(_, &entry)| reads[entry] > 1);
        if shared.any(|(input, _)| devices.iter().any(|&device| op.mutates(input, mode, device))) {
            return Ok(false);
        }
    }
    let dense = graph.inputs(Inputs::All).map(|_| Some(Format::Dense));
    Ok(graph.formats(specs, dense)?.values.iter().all(|&format| format == Format::Dense))
}
