//! A symbol bound to arrays, with a forward and a backward pass: what `Module` trains with.

use std::sync::Arc;

use super::outputs::Outputs;
use super::results::{Recording, Results};
use super::run::{Runner, name_variables};
use super::{Monitor, Placement};
use crate::array::Array;
use crate::autograd::{
    Backward, End, Keep, Lender, Origin, Request, Traced, Variable, recompute, set_expendable,
};
use crate::compiler::{Plan, PlanCache, Purpose, Target};
use crate::device::Device;
use crate::engine::Op;
use crate::engine::cast;
use crate::error::{Result, quoted};
use crate::graph::{Graph, Inputs, Symbol};
use crate::memory::heap;
use crate::mode::Mode;
use crate::sync::Lock;

/// The arrays of one variable.
#[derive(Clone)]
pub struct Binding {
    pub value: Array,
    /// Nothing if its request is null.
    pub gradient: Option<(Array, Request)>,
}

impl Binding {
    /// The gradient may have any type, and if it is dense, any shape of the right size.
    fn variable(&self) -> Result<Option<Arc<Variable>>> {
        let (Some((gradient, request)), shape) = (&self.gradient, self.value.shape()) else {
            return Ok(None);
        };
        let gradient = match gradient.shape() {
            own if own == shape => gradient.clone(),
            own if own.size() == shape.size() && !gradient.is_sparse() => gradient.reshaped(shape.clone())?,
            _ => bail!(
                "an array of {} can't hold the gradient of one of {}",
                gradient.spec(),
                self.value.spec()
            ),
        };
        Ok(Some(Variable::new(&self.value, gradient, *request)))
    }
}

pub struct Executor {
    pub symbol: Symbol,
    pub graph: Arc<Graph>,
    /// One for each variable of the graph.
    pub bindings: Vec<Binding>,
    pub monitor: Lock<Option<Arc<Monitor>>>,
    inputs: Vec<Traced>,
    /// One for each vertex.
    devices: Vec<Device>,
    /// Whether passes go on the tape, and the shape rules at the time of binding.
    purpose: Purpose,
    plans: PlanCache,
    results: Arc<Results>,
}

impl Executor {
    /// It takes its memory in turns with `shared`, and with all that share that one's.
    pub fn bind(
        symbol: Symbol,
        graph: Graph,
        placement: &Placement,
        bindings: Vec<Binding>,
        shared: Option<&Self>,
    ) -> Result<Self> {
        recompute::read_mirror_setting();
        let devices = placement.devices(&graph)?;
        let inputs = heap::try_collect(graph.variables.iter().zip(&bindings).map(|(&vertex, binding)| {
            let (name, device) = (&graph.vertices[vertex].node.name, binding.value.device());
            ensure!(
                device.shares_memory_with(devices[vertex]),
                "{} is on {device}, but the executor wants it on {}",
                quoted(name),
                devices[vertex]
            );
            let variable = binding.variable().map_err(|error| error.during(quoted(name)))?;
            Ok(Traced {
                array: binding.value.clone(),
                origin: variable.map_or_else(Origin::constant, Origin::Variable),
            })
        }))?;
        name_variables(&graph, &inputs);
        let recording = bindings.iter().any(|binding| binding.gradient.is_some());
        let mode = Mode { train: recording, recording, numpy: Mode::current().numpy };
        let (graph, plans) = (Arc::new(graph.with_own_state()), PlanCache::default());
        let purpose = Purpose { mode, target: Some(Target::of(&devices)) };
        let plan = plans.for_arrays(&graph, inputs.iter().map(|input| &input.array), purpose)?;
        let formats =
            graph.formats(&plan.specs, inputs.iter().map(|input| Some(input.array.format())))?.values;
        let output = |&entry: &usize| (&plan.specs[entry], formats[entry], devices[graph.producer(entry)]);
        let outputs = Outputs::zeros(graph.outputs.iter().map(output))?;
        let results = Results::new(outputs, &graph, &plan.specs, shared.map(|shared| &*shared.results));
        Ok(Self {
            symbol,
            graph,
            bindings,
            monitor: Lock::default(),
            inputs,
            devices,
            purpose,
            plans,
            results,
        })
    }

    pub fn outputs(&self) -> &Outputs {
        &self.results.outputs
    }

    pub fn bindings_of(&self, which: Inputs) -> impl Iterator<Item = &Binding> {
        self.graph.inputs(which).map(|(position, _)| &self.bindings[position])
    }

    fn plan(&self, train: bool, is_watched: bool) -> Result<Arc<Plan>> {
        let Purpose { mode, target } = self.purpose;
        let purpose = Purpose { mode: Mode { train, ..mode }, target: target.filter(|_| !is_watched) };
        self.plans.for_arrays(&self.graph, self.inputs.iter().map(|input| &input.array), purpose)
    }

    pub fn forward(&self, train: bool) -> Result<()> {
        let monitor = self.monitor.lock().clone();
        self.forward_under(monitor, train)
    }

    fn forward_under(&self, monitor: Option<Arc<Monitor>>, train: bool) -> Result<()> {
        self.results.begin_pass()?;
        name_variables(&self.graph, &self.inputs);
        monitor.iter().for_each(|monitor| monitor.begin_pass(true));
        let plan = self.plan(train, monitor.is_some())?;
        let (device, keep) =
            (&|vertex| self.devices[vertex], self.purpose.mode.recording.then_some(Keep::Reference));
        let runner = Runner { plan: &plan, device, keep, monitor: monitor.as_deref(), shows_variables: true };
        let (run, mut vertices) = (plan.program.start(|input| Ok(self.inputs[input].clone()))?, Vec::new());
        let results = plan.program.finish(run, |step, inputs| {
            let outputs = runner.step(step, inputs)?;
            // Control flow has no node of its own.
            let first = outputs.first().filter(|_| step.op().downcast::<crate::ops::ControlFlow>().is_none());
            if let Some(sequence) = first.and_then(|output| output.origin.sequence()) {
                heap::push(&mut vertices, (sequence, step.tag))?;
            }
            Ok(outputs)
        })?;
        let origins = (results.into_iter().enumerate())
            .map(|(index, result)| self.outputs().set(index, result.array, false).map(|()| result.origin));
        self.results.keep_tape(Recording { origins: heap::try_collect(origins)?, vertices }, train);
        Ok(())
    }

    /// An output without a head gradient gets ones. Those that no gradient reads are passed over, whatever they are.
    pub fn backward(&self, head_gradients: Vec<Option<Traced>>, train: bool) -> Result<()> {
        if !self.purpose.mode.recording {
            return Ok(());
        }
        // MXNet needs no forward pass for a gradient that reads only arguments. Here the tape has to be there.
        if !self.results.has_run() {
            self.forward_under(None, train)?;
        }
        let recording = self.results.recording()?;
        set_expendable(&recording.origins, false)?;
        self.differentiate(&recording, head_gradients, train)?;
        // The tape outlives the pass, but must not make the update copy the weights, or anything else fail. The
        // gradients are written by now, so it is too late to fail for want of heap.
        self.inputs.iter().for_each(|input| input.array.excuse_from_recomputation());
        _ = set_expendable(&recording.origins, true);
        Ok(())
    }

    fn differentiate(
        &self,
        recording: &Recording,
        head_gradients: Vec<Option<Traced>>,
        train: bool,
    ) -> Result<()> {
        let gradients = head_gradients.into_iter().chain(std::iter::repeat(None));
        let heads = self
            .outputs()
            .iter()
            .zip(&recording.origins)
            .zip(gradients)
            .filter(|((_, origin), _)| origin.is_on_tape());
        let heads = heap::try_collect(heads.map(|((output, origin), gradient)| {
            let gradient = (gradient.filter(|_| origin.reads_head()))
                .map(|gradient| cast(gradient.array, output.spec.dtype).map(Traced::from));
            Ok((Traced { array: output.array()?, origin: origin.clone() }, gradient.transpose()?))
        }))?;
        let backward = Backward { retain_graph: true, create_graph: false, train };
        let Some(monitor) = self.monitor.lock().clone() else { return backward.run(heads) };
        let show = |sequence, end, gradient: &Array| {
            let Ok(found) = recording.vertices.binary_search_by_key(&sequence, |pair| pair.0) else {
                return Ok(());
            };
            let vertex = &self.graph.vertices[recording.vertices[found].1];
            let is_shown = monitor.sees_inputs || matches!(end, End::Input(_));
            let Some(op) = vertex.op.as_ref().filter(|_| is_shown) else { return Ok(()) };
            let name = vertex.node.qualified(&monitored_gradient(op, end))?;
            monitor.show(&name, op.name(), gradient).map_err(|error| vertex.add_context(error))
        };
        backward.run_observed(heads, Some(&show))
    }

    /// `Module` reads the last two lines.
    pub fn describe(&self) -> Result<String> {
        let megabytes = self.plan(self.purpose.mode.train, false)?.program.peak_bytes()? >> 20;
        let nodes = self.symbol.describe()?;
        heap::format(format_args!(
            "{nodes}Total {megabytes} MB allocated\nTotal 0 TempSpace resource requested\n"
        ))
    }
}

/// MXNet has a node `NAME_backward`, which takes the gradients of the outputs and gives those of the inputs.
fn monitored_gradient(op: &Op, end: End) -> String {
    match end {
        End::Output(output) => format!("backward_input{output}"),
        End::Input(_) if (1..op.arity()).all(|input| op.is_auxiliary(input)) => "backward_output".into(),
        End::Input(input) => format!("backward_output{input}"),
    }
}
