//! Rewrites a graph's work for a run on the CPU in which nobody needs the values between its nodes.

mod constants;
mod fusion;
mod layout;

use std::ops::Range;

use smallvec::SmallVec;

use self::layout::Emitter;
use super::{Graph, Inputs};
use crate::array::sparse::Format;
use crate::device::Device;
use crate::error::Result;
use crate::memory::heap;
use crate::mode::Mode;
use crate::ops::{Op, Program};
use crate::shape::Spec;

/// An operator, and the entries that it reads and computes.
#[derive(Clone)]
struct Task {
    op: Op,
    inputs: SmallVec<[usize; 3]>,
    outputs: Range<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Readers {
    None,
    /// A vertex, and which of its inputs the entry is.
    One(usize, usize),
    /// Several, or the graph's caller.
    Many,
}

struct Work<'a> {
    graph: &'a Graph,
    /// The spec of each entry.
    specs: &'a [Spec],
    mode: Mode,
    /// For each vertex. A variable has none, nor has a vertex whose work a later one does.
    tasks: Vec<Option<Task>>,
}

/// The program's arguments are the graph's variables, and the tag of each step is its vertex. To be optimised, it must
/// run on dense arrays on the CPU, and not be recorded.
pub fn compile(graph: &Graph, specs: &[Spec], mode: Mode, optimise: bool) -> Result<Program> {
    let tasks = heap::collect(graph.vertices.iter().map(|vertex| {
        Some(Task { op: vertex.op.clone()?, inputs: vertex.inputs.clone(), outputs: vertex.outputs.clone() })
    }))?;
    let mut work = Work { graph, specs, mode, tasks };
    let optimise = optimise && work.can_be_rearranged()?;
    if optimise {
        work.fold_constants()?;
        work.fuse()?;
    }
    Emitter::new(&work)?.emit_all(if optimise { work.choose_layouts()? } else { Vec::new() })
}

impl Work<'_> {
    fn readers(&self) -> Result<Vec<Readers>> {
        let mut readers = heap::filled(Readers::None, self.graph.entry_count())?;
        for (reader, task) in self.tasks.iter().enumerate() {
            for (position, &entry) in task.iter().flat_map(|task| &task.inputs).enumerate() {
                let is_first = readers[entry] == Readers::None;
                readers[entry] = if is_first { Readers::One(reader, position) } else { Readers::Many };
            }
        }
        self.graph.outputs.iter().for_each(|&entry| readers[entry] = Readers::Many);
        Ok(readers)
    }

    /// The passes put reads off, so nothing that one task changes may be read by another. And their operators are dense.
    fn can_be_rearranged(&self) -> Result<bool> {
        let readers = self.readers()?;
        let disturbs = |task: &Task| {
            let mut inputs = task.inputs.iter().enumerate();
            inputs.any(|(input, &entry)| {
                task.op.mutates(input, self.mode, Device::CPU) && readers[entry] == Readers::Many
            })
        };
        let dense = self.graph.inputs(Inputs::All).map(|_| Some(Format::Dense));
        Ok(!self.tasks.iter().flatten().any(disturbs)
            && self.graph.formats(self.specs, dense)?.values.iter().all(|&format| format == Format::Dense))
    }

    /// The task of a vertex whose shapes are known.
    fn settled(&self, vertex: usize) -> Option<&Task> {
        self.tasks[vertex]
            .as_ref()
            .filter(|task| !self.graph.vertices[vertex].is_open && !task.outputs.is_empty())
    }

    fn input_specs(&self, task: &Task) -> Result<SmallVec<[&Spec; 8]>> {
        heap::collect_small(task.inputs.iter().map(|&entry| &self.specs[entry]))
    }
}
