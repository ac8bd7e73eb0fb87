//! `foreach`, `while_loop`, `cond` and calls: their parameters and inference. They have no code or gradient of their
//! own: a runner puts the steps of their subgraphs on the tape like any others.

use std::sync::Arc;

use crate::engine::prelude::*;
use crate::engine::{Ends, Fact, Subgraph};
use crate::error::Kind;
use crate::memory::heap;

pub fn definitions() -> Vec<Definition> {
    [
        Definition::new("_foreach", "Runs a subgraph on each slice of the first axis.", ForEach::operator)
            .variadic("data", "num_args")
            .subgraphs(&["fn"]),
        Definition::new("_while_loop", "Runs a subgraph for as long as another holds.", While::operator)
            .variadic("data", "num_args")
            .subgraphs(&["cond", "func"]),
        Definition::new("_cond", "Runs one of two subgraphs, as a third decides.", Cond::operator)
            .variadic("data", "num_args")
            .subgraphs(&["cond", "then_branch", "else_branch"]),
        Definition::new("_CachedOp", "Runs a subgraph that a back end has cut out.", |()| {
            let (states, sources, subgraphs) = (Vec::new(), vec![Vec::new()], Vec::new());
            Ok(ControlFlow {
                form: Form::Call,
                stacked: 0,
                states,
                sources,
                subgraphs,
                inputs: 0,
                outputs: 1,
            })
        })
        .variadic("data", ""),
    ]
    .map(Definition::gpu_kernel)
    .into()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// Its subgraph gets slices of the first inputs, and the others whole.
    ForEach { sliced: usize },
    /// Its subgraphs are the condition and the body.
    While { limit: usize },
    /// Its subgraphs are the condition and the two branches.
    Cond,
    /// Its inputs and outputs are those of its subgraph.
    Call,
}

pub struct ControlFlow {
    pub form: Form,
    /// How many of the first outputs are stacked over the iterations.
    pub stacked: usize,
    /// For each further output of a loop, the input that it replaces in the next iteration.
    pub states: Vec<usize>,
    /// For each input of each subgraph, which input of the operator it is.
    pub sources: Vec<Vec<usize>>,
    /// Empty until the operator is composed.
    pub subgraphs: Vec<Arc<dyn Subgraph>>,
    inputs: usize,
    outputs: usize,
}

type Locations = Tuple<i64>;

/// A list of positions, each of which must be below `end`.
fn locations(name: &str, given: &Locations, end: usize) -> Result<Vec<usize>> {
    heap::try_collect(given.iter().map(|&location| {
        ensure!((0..end as i64).contains(&location), "{name} has {location}, but must be below {end}");
        Ok(location as usize)
    }))
}

fn at_least(name: &str, value: i32, least: usize) -> Result<usize> {
    ensure!(i64::from(value) >= least as i64, "{name} is {value}, but must be at least {least}");
    Ok(value as usize)
}

/// The outputs of a loop, and how many of them are stacked.
fn loop_outputs(num_outputs: i32, num_out_data: i32, states: usize) -> Result<(usize, usize)> {
    let (outputs, stacked) =
        (at_least("num_outputs", num_outputs, 1)?, at_least("num_out_data", num_out_data, 0)?);
    ensure!(
        outputs == stacked + states,
        "num_outputs is {outputs}, but there are {stacked} stacked outputs and {states} states"
    );
    Ok((outputs, stacked))
}

parameters! {
    struct ForEach {
        /// The number of inputs, counting the subgraph.
        num_args: i32,
        num_outputs: i32,
        /// How many of the outputs are not states.
        num_out_data: i32,
        /// Where the states are among the subgraph's inputs.
        in_state_locs: Locations => "tuple of <long>, required",
        /// Where the slices are.
        in_data_locs: Locations => "tuple of <long>, required",
        /// Where the other inputs are.
        remain_locs: Locations => "tuple of <long>, required",
    }
}

impl ForEach {
    fn operator(self) -> Result<ControlFlow> {
        let inputs = at_least("num_args", self.num_args, 2)? - 1;
        let (sliced, states) = (self.in_data_locs.len(), self.in_state_locs.len());
        let (outputs, stacked) = loop_outputs(self.num_outputs, self.num_out_data, states)?;
        ensure!(sliced > 0, "in_data_locs is empty, so there is nothing to loop over");
        let lists = [&self.in_data_locs, &self.in_state_locs, &self.remain_locs];
        let places = heap::collect(lists.into_iter().flat_map(|list| list.iter().copied()))?;
        let mut sources = heap::collect(0..places.len())?;
        sources.sort_unstable_by_key(|&input| places[input]);
        ensure!(
            sources.iter().map(|&input| places[input]).eq(0..inputs as i64),
            "in_data_locs, in_state_locs and remain_locs must together name each of {inputs} inputs once"
        );
        let (form, states) = (Form::ForEach { sliced }, heap::collect(sliced..sliced + states)?);
        Ok(ControlFlow {
            form,
            stacked,
            states,
            sources: vec![sources],
            subgraphs: Vec::new(),
            inputs,
            outputs,
        })
    }
}

parameters! {
    struct While {
        /// The number of inputs, counting the subgraphs.
        num_args: i32,
        num_outputs: i32,
        /// How many of the outputs are not loop variables.
        num_out_data: i32,
        /// The length of those outputs. What lies beyond the last iteration is zero.
        max_iterations: i32,
        /// The inputs that the condition takes.
        cond_input_locs: Locations => "tuple of <long>, required",
        /// The inputs that the body takes.
        func_input_locs: Locations => "tuple of <long>, required",
        /// Where the loop variables are among the body's inputs.
        func_var_locs: Locations => "tuple of <long>, required",
    }
}

impl While {
    fn operator(self) -> Result<ControlFlow> {
        let inputs = at_least("num_args", self.num_args, 2)? - 2;
        let (outputs, stacked) = loop_outputs(self.num_outputs, self.num_out_data, self.func_var_locs.len())?;
        let body = locations("func_input_locs", &self.func_input_locs, inputs)?;
        let variables = locations("func_var_locs", &self.func_var_locs, body.len())?;
        let states = heap::collect(variables.into_iter().map(|variable| body[variable]))?;
        let sources = vec![locations("cond_input_locs", &self.cond_input_locs, inputs)?, body];
        let form = Form::While { limit: at_least("max_iterations", self.max_iterations, 1)? };
        Ok(ControlFlow { form, stacked, states, sources, subgraphs: Vec::new(), inputs, outputs })
    }
}

parameters! {
    struct Cond {
        /// The number of inputs, counting the subgraphs.
        num_args: i32,
        num_outputs: i32,
        /// The inputs that the condition takes.
        cond_input_locs: Locations => "tuple of <long>, required",
        /// The inputs that the first branch takes.
        then_input_locs: Locations => "tuple of <long>, required",
        /// The inputs that the second branch takes.
        else_input_locs: Locations => "tuple of <long>, required",
    }
}

impl Cond {
    fn operator(self) -> Result<ControlFlow> {
        let inputs = at_least("num_args", self.num_args, 3)? - 3;
        let sources = vec![
            locations("cond_input_locs", &self.cond_input_locs, inputs)?,
            locations("then_input_locs", &self.then_input_locs, inputs)?,
            locations("else_input_locs", &self.else_input_locs, inputs)?,
        ];
        let (outputs, states) = (at_least("num_outputs", self.num_outputs, 1)?, Vec::new());
        Ok(ControlFlow {
            form: Form::Cond,
            stacked: 0,
            states,
            sources,
            subgraphs: Vec::new(),
            inputs,
            outputs,
        })
    }
}

impl ControlFlow {
    fn is_condition(&self, subgraph: usize) -> bool {
        subgraph == 0 && !matches!(self.form, Form::ForEach { .. } | Form::Call)
    }

    /// Refines the facts about one iteration. If `is_steady`, states keep theirs and branches agree; if not,
    /// nothing follows for the outputs.
    fn infer<F: Fact>(
        &self,
        (inputs, outputs): Ends<F>,
        mut refine: impl FnMut(&dyn Subgraph, Ends<F>) -> Result<()>,
        is_steady: bool,
    ) -> Result<()> {
        ensure!(!self.subgraphs.is_empty(), "it has no subgraph; call it through symbol.contrib");
        let absorb = |known: &mut F, new: &F| {
            ensure!(
                known.absorb(new),
                "an array must have both {} {} and {}",
                F::NOUN,
                known.show(),
                new.show()
            );
            Ok(())
        };
        let tie = |inputs: &mut [F], outputs: &mut [F]| {
            let mut pairs = self.states.iter().zip(&mut outputs[self.stacked..]).filter(|_| is_steady);
            pairs.try_for_each(|(&state, next)| {
                absorb(next, &inputs[state])?;
                absorb(&mut inputs[state], next)
            })
        };
        tie(inputs, outputs)?;
        for (position, (subgraph, sources)) in self.subgraphs.iter().zip(&self.sources).enumerate().rev() {
            let mut own = heap::collect(sources.iter().map(|&source| inputs[source].clone()))?;
            let results = if is_steady && !self.is_condition(position) { &mut *outputs } else { &mut [] };
            refine(&**subgraph, (&mut own, results))?;
            sources.iter().zip(&own).try_for_each(|(&source, fact)| absorb(&mut inputs[source], fact))?;
        }
        tie(inputs, outputs)
    }

    fn infer_shapes_if(&self, is_steady: bool, shapes: &mut Shapes) -> Result<()> {
        let (sliced, mut length) = match self.form {
            Form::ForEach { sliced } => (sliced, None),
            Form::While { limit } => (0, Some(limit)),
            Form::Cond | Form::Call => (0, None),
        };
        let mut inputs = heap::collect((0..self.inputs).map(|input| shapes.input(input)))?;
        let mut outputs = heap::collect((0..self.outputs).map(|output| shapes.output(output)))?;
        for shape in inputs[..sliced].iter_mut().chain(&mut outputs[..self.stacked]) {
            length = length.or(shape.dim(0));
            *shape = match shape.dims() {
                None => PartialShape::UNKNOWN,
                Some([]) => bail!("an array of rank 0 has no axis to loop over"),
                Some([_, rest @ ..]) => rest.into(),
            };
        }
        // A slice of a vector has shape (1,).
        let is_vector = heap::collect(inputs[..sliced].iter().map(|shape| shape.rank() == Some(0)))?;
        inputs.iter_mut().zip(&is_vector).filter(|pair| *pair.1).for_each(|pair| *pair.0 = [Some(1)].into());

        self.infer(
            (&mut inputs, &mut outputs),
            |subgraph, ends| subgraph.refine_shapes(ends, shapes.numpy, &mut shapes.guessing),
            is_steady,
        )?;

        let stack = |shape: PartialShape| match shape.dims() {
            Some(dims) => [length].iter().chain(dims).copied().collect(),
            None => shape,
        };
        for (input, shape) in inputs.into_iter().enumerate() {
            match is_vector.get(input) {
                Some(true) => shapes.set_input(input, [length])?,
                Some(false) => shapes.set_input(input, stack(shape))?,
                None => shapes.set_input(input, shape)?,
            }
        }
        outputs.into_iter().enumerate().try_for_each(|(output, shape)| {
            shapes.set_output(output, if output < self.stacked { stack(shape) } else { shape })
        })
    }
}

impl Operator for ControlFlow {
    fn subgraphs(&self) -> &[Arc<dyn Subgraph>] {
        &self.subgraphs
    }

    fn subgraph_count(&self) -> usize {
        self.sources.len()
    }

    fn with_subgraphs(&self, subgraphs: Vec<Arc<dyn Subgraph>>) -> Result<Box<dyn Operator>> {
        if self.form == Form::Call {
            let (inputs, outputs) = subgraphs[0].counts();
            let (states, sources) = (Vec::new(), vec![heap::collect(0..inputs)?]);
            return Ok(Box::new(Self { states, sources, subgraphs, inputs, outputs, ..*self }));
        }
        for (position, (subgraph, sources)) in subgraphs.iter().zip(&self.sources).enumerate() {
            let (inputs, outputs) = subgraph.counts();
            let wanted = (sources.len(), if self.is_condition(position) { 1 } else { self.outputs });
            ensure!(
                (inputs, outputs) == wanted,
                "subgraph {position} has {inputs} inputs and {outputs} outputs, but must have {} and {}",
                wanted.0,
                wanted.1
            );
        }
        let copy = |list: &Vec<usize>| heap::collect(list.iter().copied());
        let (states, sources) = (copy(&self.states)?, heap::try_collect(self.sources.iter().map(copy))?);
        Ok(Box::new(Self { states, sources, subgraphs, ..*self }))
    }

    fn is_auxiliary(&self, input: usize) -> bool {
        self.form == Form::Call && self.subgraphs.first().is_some_and(|subgraph| subgraph.is_auxiliary(input))
    }

    fn input_count(&self) -> Option<usize> {
        Some(self.inputs)
    }

    fn outputs(&self) -> Outputs {
        Outputs::visible(self.outputs)
    }

    /// Branches may differ in shape, and loop variables may change theirs.
    fn is_data_dependent(&self) -> bool {
        self.is_condition(0) || self.subgraphs.iter().any(|subgraph| subgraph.is_data_dependent())
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        if self.subgraphs.iter().any(|subgraph| subgraph.is_data_dependent()) {
            return self.infer_shapes_if(false, shapes);
        }
        match self.infer_shapes_if(true, shapes) {
            Err(error) if self.is_data_dependent() && error.kind() != Kind::OutOfMemory => {
                self.infer_shapes_if(false, shapes)
            }
            outcome => outcome,
        }
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        let mut inputs = heap::collect((0..self.inputs).map(|input| types.input(input)))?;
        let mut outputs = heap::collect((0..self.outputs).map(|output| types.output(output)))?;
        self.infer(
            (&mut inputs, &mut outputs),
            |subgraph, ends| subgraph.refine_types(ends, types.numpy, &mut types.guessing),
            true,
        )?;
        inputs.into_iter().enumerate().try_for_each(|(input, dtype)| types.set_input(input, dtype))?;
        outputs.into_iter().enumerate().try_for_each(|(output, dtype)| types.set_output(output, dtype))
    }
}
