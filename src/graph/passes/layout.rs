//! Keeps the channels last from one convolution to the next, and turns the tasks into a program.

use super::{Task, Work};
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::Inputs;
use crate::memory::heap;
use crate::ops::{Builder, ChannelsLast, Identity, Kernel, Op, Program, Specs, Value};
use crate::shape::{Axes, Shape, Spec, Tupled};

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    /// As the graph has it.
    Own,
    /// Axis 1 is moved to the end.
    ChannelsLast,
}

impl Work<'_> {
    /// For each vertex, the form of its operator that it takes, if that has the channels last.
    ///
    /// Moving them costs a pass over the array. So a convolution starts only if another will follow it, and other
    /// operators only carry on.
    pub fn choose_layouts(&self) -> Result<Vec<Option<ChannelsLast>>> {
        let mut forms = heap::try_collect((0..self.tasks.len()).map(|vertex| self.form(vertex)))?;
        let mut is_wanted = heap::filled(false, self.specs.len())?;
        for (task, form) in self.tasks.iter().zip(&forms).rev() {
            if let (Some(task), Some(form)) = (task, form)
                && (form.leads || is_wanted[task.outputs.start])
            {
                self.images(task, form).for_each(|entry| is_wanted[entry] = true);
            }
        }
        let mut is_moved = heap::filled(false, self.specs.len())?;
        for (task, form) in self.tasks.iter().zip(&mut forms) {
            let Some(task) = task.as_ref().filter(|_| form.is_some()) else { continue };
            form.take_if(|form| {
                let starts = form.leads && is_wanted[task.outputs.start];
                !starts && !self.images(task, form).any(|entry| is_moved[entry])
            });
            is_moved[task.outputs.start] = form.is_some();
        }
        Ok(forms)
    }

    fn form(&self, vertex: usize) -> Result<Option<ChannelsLast>> {
        let Some(task) = self.settled(vertex) else { return Ok(None) };
        self.offer(task, |used| {
            let is_plain = |spec: &Spec| spec.dtype == DType::Float32 && spec.shape.size() > 0;
            let applies = (3..=5).contains(&used.output.shape.rank())
                && is_plain(used.output)
                && used.inputs.iter().all(|input| is_plain(input));
            applies.then(|| task.op.channels_last(used))?
        })
    }

    fn images(&self, task: &Task, form: &ChannelsLast) -> impl Iterator<Item = usize> {
        let output = &self.specs[task.outputs.start];
        let inputs = task.inputs.iter().copied().enumerate();
        inputs.filter(|&(input, entry)| form.moves(input, &self.specs[entry], output)).map(|(_, entry)| entry)
    }
}

pub struct Emitter<'a> {
    work: &'a Work<'a>,
    builder: Builder,
    /// Each entry's value in each layout in which it exists so far.
    values: Vec<[Option<Value>; 2]>,
}

impl<'a> Emitter<'a> {
    pub(super) fn new(work: &'a Work) -> Result<Self> {
        let variables = work.graph.inputs(Inputs::All).map(|(_, vertex)| vertex.outputs.start);
        let builder = Builder::new(variables.clone().map(|entry| work.specs[entry].clone()))?;
        let mut values = heap::filled([None; 2], work.specs.len())?;
        variables.enumerate().for_each(|(position, entry)| values[entry][0] = Some(Value(position)));
        Ok(Self { work, builder, values })
    }

    pub fn emit_all(mut self, forms: Vec<Option<ChannelsLast>>) -> Result<Program> {
        let (Work { graph, tasks, .. }, mut forms) = (self.work, forms.into_iter());
        for (vertex, task) in tasks.iter().enumerate() {
            if let (Some(task), form) = (task, forms.next().flatten()) {
                self.emit(vertex, task, form)?;
            }
        }
        let results = heap::try_collect(graph.outputs.iter().map(|&entry| self.value(entry, Layout::Own)))?;
        self.builder.finish(&results)
    }

    fn emit(&mut self, vertex: usize, task: &Task, form: Option<ChannelsLast>) -> Result<()> {
        let Work { graph, specs, mode, .. } = *self.work;
        let layout_if = |is_moved| if is_moved { Layout::ChannelsLast } else { Layout::Own };
        let inputs = heap::try_collect(task.inputs.iter().enumerate().map(|(input, &entry)| {
            let moves = |form: &ChannelsLast| form.moves(input, &specs[entry], &specs[task.outputs.start]);
            self.value(entry, layout_if(form.as_ref().is_some_and(moves)))
        }))?;
        let layout = layout_if(form.is_some());
        let outputs = task.outputs.clone().zip(std::iter::once(layout).chain(std::iter::repeat(Layout::Own)));
        let output_specs =
            heap::try_collect_small(outputs.clone().map(|(entry, layout)| self.spec(entry, layout)))?;
        let op = form.map_or_else(|| task.op.clone(), |form| form.op);
        let kernel = Kernel::new(op, output_specs, mode);
        let Value(first) = self.builder.push(kernel, &inputs, vertex, graph.vertices[vertex].is_open)?;
        for ((entry, layout), value) in outputs.zip(first..) {
            self.values[entry][layout as usize] = Some(Value(value));
        }
        Ok(())
    }

    fn spec(&self, entry: usize, layout: Layout) -> Result<Spec> {
        let spec = &self.work.specs[entry];
        if layout == Layout::Own {
            return Ok(spec.clone());
        }
        let mut dims = Axes::from_slice(&spec.shape);
        dims[1..].rotate_left(1);
        Ok(Spec::new(Shape::new(dims)?, spec.dtype))
    }

    /// Adds a step that moves the channels, if the entry is not in that layout yet.
    fn value(&mut self, entry: usize, layout: Layout) -> Result<Value> {
        if let Some(value) = self.values[entry][layout as usize] {
            return Ok(value);
        }
        let other = self.values[entry][1 - layout as usize].expect("an entry is read before it is computed");
        let shape = &self.work.specs[entry].shape;
        let mut axes: Axes<usize> = (0..shape.rank()).collect();
        axes[1..].rotate_left(if layout == Layout::Own { shape.rank() - 2 } else { 1 });
        let op = match shape.around(1) {
            (_, 1, _) | (_, _, 1) => Op::unregistered("Reshape", Identity),
            _ => Op::named("transpose", &[("axes", &Tupled(&axes))], 1)?,
        };
        let kernel = Kernel::new(op, Specs::from_iter([self.spec(entry, layout)?]), self.work.mode);
        let value = self.builder.push(kernel, &[other], self.work.graph.producer(entry), false)?;
        self.values[entry][layout as usize] = Some(value);
        Ok(value)
    }
}
