//! Finds the chains of operators that one kernel can do.

use super::{Readers, Task, Work};
use crate::error::Result;
use crate::memory::heap;
use crate::ops::{Chain, FusedConvolution, FusedNorm, Fusion, Op, Use};

/// No operator with more can be fused, and looking at one for each of its inputs would take quadratic time.
const MOST_INPUTS: usize = 5;

impl Work<'_> {
    pub fn fuse(&mut self) -> Result<()> {
        let vertices = 0..self.tasks.len();
        // From the end, so that of two convolutions that are added, the later one takes the sum.
        self.fuse_each::<FusedConvolution>(vertices.clone().rev())?;
        self.fuse_each::<FusedNorm>(vertices.clone())?;
        self.fuse_each::<Chain>(vertices)
    }

    /// The fused operator takes the place of the last that it does the work of.
    fn fuse_each<F: Fusion>(&mut self, starts: impl Iterator<Item = usize>) -> Result<()> {
        let mut readers = self.readers()?;
        for first in starts {
            let Some(start) = self.with_one_result(first, &readers) else { continue };
            let Some(mut fused) = self.offer(start, F::start)? else { continue };
            let (name, mut last, mut inputs) = (start.op.name(), first, start.inputs.clone());
            let mut result = start.outputs.start;
            while let Readers::One(reader, position) = readers[result]
                && let Some(next) = self.with_one_result(reader, &readers)
                && self.offer(next, |next| fused.absorb(next, position))?
            {
                let others = next.inputs.iter().enumerate().filter(|&(other, _)| other != position);
                inputs.extend(others.map(|(_, &entry)| entry));
                result = next.outputs.start;
                self.tasks[last] = None;
                last = reader;
            }
            if last != first || F::STANDS_ALONE {
                for (position, &entry) in inputs.iter().enumerate() {
                    if readers[entry] != Readers::Many {
                        readers[entry] = Readers::One(last, position);
                    }
                }
                let op = Op::unregistered(name, fused);
                self.tasks[last] = Some(Task { op, inputs, outputs: result..result + 1 });
            }
            heap::check()?;
        }
        Ok(())
    }

    /// A vertex's task, if it is one of the graph's own operators and only its first output is read.
    fn with_one_result(&self, vertex: usize, readers: &[Readers]) -> Option<&Task> {
        self.settled(vertex).filter(|task| {
            task.op.definition().is_some()
                && task.inputs.len() <= MOST_INPUTS
                && task.outputs.clone().skip(1).all(|entry| readers[entry] == Readers::None)
        })
    }

    pub(super) fn offer<R>(&self, task: &Task, taker: impl FnOnce(Use) -> R) -> Result<R> {
        let (inputs, output) = (self.input_specs(task)?, &self.specs[task.outputs.start]);
        Ok(taker(Use { op: &task.op, inputs: &inputs, output, mode: self.mode }))
    }
}
