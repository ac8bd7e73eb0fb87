//! Finds the parts of a graph whose values are the same in every run, such as anchor boxes and position encodings.

use std::collections::{BTreeMap, BTreeSet};

use super::{Readers, Task, Work};
use crate::error::Result;
use crate::memory::heap;
use crate::ops::{Builder, Folded, Kernel, Op, Reads, Value, Writes};

/// The most entries in one constant's part of the graph. It bounds the lists that folding makes.
const MOST_ENTRIES: usize = 256;

impl Work<'_> {
    /// Replaces each root, and the constants that only it reads, by one task that remembers its result. A root is a
    /// constant that is read more than once or by something else, so no work is ever repeated.
    pub fn fold_constants(&mut self) -> Result<()> {
        let mut is_constant = heap::filled(false, self.tasks.len())?;
        for vertex in 0..self.tasks.len() {
            is_constant[vertex] = self.settled(vertex).is_some_and(|task| match task.op.reads(self.mode) {
                _ if task.outputs.len() > 1 => false,
                Reads::Shapes => true,
                Reads::Values => task.inputs.iter().all(|&entry| is_constant[self.graph.producer(entry)]),
                Reads::More => false,
            });
        }
        let readers = self.readers()?;
        let is_inner = |entry: usize| {
            is_constant[self.graph.producer(entry)]
                && matches!(readers[entry], Readers::One(reader, _) if is_constant[reader])
        };
        for root in (0..self.tasks.len()).filter(|&vertex| is_constant[vertex]) {
            if !is_inner(self.graph.vertices[root].outputs.start)
                && let Some(folded) = self.folded(root, &is_inner)?
            {
                self.tasks[root] = Some(folded);
            }
        }
        self.drop_unread()
    }

    /// Its inputs are other roots, and the arrays whose shapes matter, since their failures must still be passed on.
    fn folded(&self, root: usize, is_inner: &dyn Fn(usize) -> bool) -> Result<Option<Task>> {
        let outputs = self.graph.vertices[root].outputs.clone();
        let (mut entries, mut pending) = (BTreeSet::from([outputs.start]), vec![outputs.start]);
        let task_of = |entry: usize| {
            self.tasks[self.graph.producer(entry)]
                .as_ref()
                .filter(|_| entry == outputs.start || is_inner(entry))
        };
        while let Some(entry) = pending.pop() {
            for &input in task_of(entry).iter().flat_map(|task| &task.inputs) {
                if entries.len() == MOST_ENTRIES {
                    return Ok(None);
                }
                pending.extend(entries.insert(input).then_some(input));
            }
        }
        let tasks: Vec<&Task> = entries.iter().filter_map(|&entry| task_of(entry)).collect();
        // A copy of the result costs about as much as one step.
        if tasks.iter().filter(|task| task.op.writes(self.mode) != Writes::View).count() < 2 {
            return Ok(None);
        }
        let inputs: Vec<usize> = entries.iter().copied().filter(|&entry| task_of(entry).is_none()).collect();
        let mut builder = Builder::new(inputs.iter().map(|&entry| self.specs[entry].clone()))?;
        let mut values: BTreeMap<usize, Value> = inputs.iter().copied().zip((0..).map(Value)).collect();
        for Task { op, inputs, outputs } in tasks {
            let kernel = Kernel::new(op.clone(), self.specs[outputs.clone()].into(), self.mode);
            let inputs = heap::collect(inputs.iter().map(|entry| values[entry]))?;
            values.insert(outputs.start, builder.push(kernel, &inputs, 0, false)?);
        }
        let op = Op::unregistered("constant", Folded::new(builder.finish(&[values[&outputs.start]])?));
        Ok(Some(Task { op, inputs: inputs.into(), outputs }))
    }

    /// So that the tasks that have been folded don't count as readers.
    fn drop_unread(&mut self) -> Result<()> {
        let mut is_read = heap::filled(false, self.specs.len())?;
        self.graph.outputs.iter().for_each(|&entry| is_read[entry] = true);
        for task in self.tasks.iter_mut().rev() {
            task.take_if(|task| !is_read[task.outputs.clone()].contains(&true));
            task.iter().flat_map(|task| &task.inputs).for_each(|&entry| is_read[entry] = true);
        }
        Ok(())
    }
}
