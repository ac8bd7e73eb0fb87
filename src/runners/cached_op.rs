//! A symbol that is called like an operator: what a hybridized Gluon block runs.

use std::sync::Arc;

use super::run::Runner;
use crate::array::Array;
use crate::autograd::{Keep, NDArray, Traced};
use crate::device::Device;
use crate::error::{Result, quoted};
use crate::graph::{Graph, Inputs, Monitor, PlanCache, Purpose, Symbol};
use crate::memory::heap;
use crate::mode::Mode;
use crate::ops::{Pairs, Parameters, Tuple};
use crate::sync::Lock;

parameters! {
    /// All are hints about memory and scheduling. Plans are always cached, and memory always comes from the
    /// pool, so a call is as fast as a static one and an oversized call leaves nothing behind.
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
    graph: Arc<Graph>,
    plans: PlanCache,
    pub monitor: Lock<Option<Arc<Monitor>>>,
}

impl CachedOp {
    pub fn new(symbol: &Symbol, flags: Pairs) -> Result<Self> {
        Flags::parse(flags).map_err(|error| error.during("CachedOp"))?;
        Ok(Self {
            graph: Arc::new(Graph::new(symbol)?),
            plans: PlanCache::default(),
            monitor: Lock::default(),
        })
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
        let (keep, monitor) = (mode.recording.then_some(Keep::Value), self.monitor.lock().clone());
        let purpose = Purpose { mode, may_fuse: monitor.is_none() && !device.is_gpu() };
        let plan = self.plans.for_arrays(graph, inputs.iter().map(|input| &input.array), purpose)?;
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
