//! A symbol that is called like an operator: what a hybridized Gluon block runs.

use std::sync::Arc;

use super::Monitor;
use super::run::{Runner, name_variables};
use crate::array::Array;
use crate::autograd::{Keep, NDArray, Traced, recompute};
use crate::compiler::{PlanCache, Purpose, Target};
use crate::device::Device;
use crate::engine::Op;
use crate::error::{Result, quoted};
use crate::graph::{Graph, Inputs, Symbol};
use crate::memory::heap;
use crate::mode::Mode;
use crate::parameters::{Pairs, Parameters, Tuple};
use crate::shape::Spec;
use crate::sync::Lock;

parameters! {
    /// Plans are always cached, and memory always comes from the pool, so a call is as fast as a static one and an
    /// oversized call leaves nothing behind. The flags only decide how long operators keep their state, and
    /// monitors their values.
    struct Flags {
        static_alloc: bool = false,
        static_shape: bool = false,
        inline_limit: u32 = 2,
        forward_bulk_size: u32 = 0,
        backward_bulk_size: u32 = 0,
        data_indices: Tuple<u32> = Tuple::new(),
        param_indices: Tuple<u32> = Tuple::new(),
        is_dynamic: bool = false,
    }
}

/// It keeps no arrays between calls, so any number of threads may call it at once.
pub struct CachedOp {
    symbol: Symbol,
    graph: Arc<Graph>,
    plans: PlanCache,
    is_static_alloc: bool,
    /// Nothing unless the graph has operators that keep their state from call to call.
    instances: Option<Lock<Vec<Arc<Instance>>>>,
    pub monitor: Lock<Option<Arc<Monitor>>>,
}

/// A copy of the graph whose operators have their own state, and the calls that this was made for.
struct Instance {
    graph: Arc<Graph>,
    plans: PlanCache,
    stateful: Vec<Op>,
    device: Device,
    inputs: Vec<Spec>,
    recording: bool,
}

fn stateful(graph: &Graph) -> impl Iterator<Item = &Op> {
    graph.vertices.iter().flat_map(|vertex| &vertex.op).filter(|op| op.stateful().is_some())
}

impl CachedOp {
    pub fn new(symbol: &Symbol, flags: Pairs) -> Result<Self> {
        let flags = Flags::parse(flags).map_err(|error| error.during("CachedOp"))?;
        recompute::read_mirror_setting();
        let graph = Arc::new(Graph::new(symbol)?);
        let mut ops = graph.vertices.iter().flat_map(|vertex| &vertex.op);
        let is_dynamic = flags.is_dynamic || ops.any(|op| op.is_data_dependent() && op.subgraph_count() == 0);
        let is_static = flags.static_alloc && flags.static_shape && !is_dynamic;
        let instances = (is_static && stateful(&graph).next().is_some()).then(Lock::default);
        Ok(Self {
            symbol: symbol.clone(),
            graph,
            plans: PlanCache::default(),
            is_static_alloc: flags.static_alloc,
            instances,
            monitor: Lock::default(),
        })
    }

    /// The device's first instance that no call or tape is using. It starts afresh for another kind of call.
    fn instance(&self, inputs: &[Traced], device: Device, recording: bool) -> Result<Option<Arc<Instance>>> {
        let Some(instances) = &self.instances else { return Ok(None) };
        let (mut instances, specs) = (instances.lock(), inputs.iter().map(|input| input.array.spec()));
        let idle = instances.iter().position(|instance| {
            instance.device == device
                && Arc::strong_count(instance) == 1
                && !instance.stateful.iter().any(|op| op.is_state_in_use())
        });
        if let Some(instance) = idle.map(|idle| &instances[idle])
            && instance.recording == recording
            && instance.inputs.iter().eq(specs.clone())
        {
            return Ok(Some(instance.clone()));
        }
        let graph = Arc::new(Graph::new(&self.symbol)?.with_own_state());
        let (stateful, inputs) = (heap::collect(stateful(&graph).cloned())?, heap::collect(specs.cloned())?);
        let new =
            Arc::new(Instance { graph, plans: PlanCache::default(), stateful, device, inputs, recording });
        match idle {
            None => heap::push(&mut instances, new.clone())?,
            Some(idle) => {
                // Dropping a state calls back into the program.
                let old = std::mem::replace(&mut instances[idle], new.clone());
                drop(instances);
                drop(old);
            }
        }
        Ok(Some(new))
    }

    /// `inputs` are arguments and auxiliary states together, in the graph's order. With no `targets` it
    /// returns the outputs, and otherwise writes to them.
    pub fn invoke(&self, inputs: &[Traced], targets: &[Arc<NDArray>]) -> Result<Vec<Traced>> {
        let (graph, mode) = (&self.graph, Mode::current());
        let (input_count, output_count) = (graph.variables.len(), graph.outputs.len());
        ensure!(
            inputs.len() == input_count,
            "the graph has {input_count} inputs, but {} were given",
            inputs.len()
        );
        ensure!(
            targets.is_empty() || targets.len() == output_count,
            "the graph has {output_count} outputs, but {} arrays were given for them",
            targets.len()
        );
        let device = inputs.first().map_or(Device::CPU, |input| input.array.device());
        for ((_, variable), input) in graph.inputs(Inputs::All).zip(inputs) {
            let (name, other) = (&variable.node.name, input.array.device());
            ensure!(
                other.shares_memory_with(device),
                "input {} is on {other}, but the first is on {device}",
                quoted(name)
            );
        }
        if mode.recording {
            targets.iter().try_for_each(|target| target.check_recordable())?;
        }
        name_variables(graph, inputs);
        let (keep, monitor) = (mode.recording.then_some(Keep::Value), self.monitor.lock().clone());
        monitor.iter().for_each(|monitor| monitor.begin_pass(self.is_static_alloc));
        let purpose = Purpose { mode, target: monitor.is_none().then(|| Target::of(&[device])) };
        let instance = self.instance(inputs, device, mode.recording)?;
        let (graph, plans) = instance.as_ref().map_or((graph, &self.plans), |own| (&own.graph, &own.plans));
        let plan = plans.for_arrays(graph, inputs.iter().map(|input| &input.array), purpose)?;
        let runner = Runner {
            plan: &plan,
            device: &|_| device,
            keep,
            monitor: monitor.as_deref(),
            shows_variables: false,
        };
        let results = runner.run(|input| Ok(inputs[input].clone()))?.into_iter().map(|result| {
            // An output may be an input, and must not become a second handle of that variable.
            let result = result.map(Array::into_distinct)?;
            Ok(if mode.recording { result } else { result.array.into() })
        });
        let results = heap::try_collect(results)?;
        if targets.is_empty() {
            return Ok(results);
        }
        targets
            .iter()
            .zip(results)
            .try_for_each(|(target, result)| target.receive(result, mode.recording))?;
        Ok(Vec::new())
    }
}
