//! The one way to run a graph: compiled, for given input specs and a mode, to a program of kernels.

use std::sync::Arc;

use super::Target;
use crate::array::Array;
use crate::engine::{Program, Step};
use crate::error::{Error, Result};
use crate::graph::{Graph, Nested};
use crate::memory::heap;
use crate::mode::Mode;
use crate::shape::Spec;
use crate::sync::Lock;

/// What a plan is compiled for, besides its inputs.
#[derive(Clone, Copy, PartialEq)]
pub struct Purpose {
    pub mode: Mode,
    /// Nothing while somebody watches the values of single nodes.
    pub target: Option<Target>,
}

pub struct Plan {
    pub graph: Arc<Graph>,
    /// Its arguments are the graph's variables, and the tag of each step is its vertex.
    pub program: Program,
    /// The spec of each entry.
    pub specs: Vec<Spec>,
    inputs: Vec<Spec>,
    pub purpose: Purpose,
}

impl Plan {
    fn new<'a>(graph: &Arc<Graph>, inputs: impl Iterator<Item = &'a Spec>, purpose: Purpose) -> Result<Self> {
        let mode = purpose.mode;
        let inputs = heap::collect(inputs.cloned())?;
        let (shapes, types) =
            (inputs.iter().map(|spec| (&spec.shape).into()), inputs.iter().map(|spec| Some(spec.dtype)));
        let specs = graph.specs(shapes, types, mode.numpy)?;
        let program = super::optimize(graph, &specs, mode, purpose.target)?.lower()?;
        Ok(Self { graph: graph.clone(), program, specs, inputs, purpose })
    }

    /// Says which node of the graph a step's error is about.
    pub fn add_context(&self, step: &Step, error: Error) -> Error {
        self.graph.vertices[step.tag].add_context(error)
    }
}

/// The plans that a graph was last run with, most recent first. Plans hold no arrays, so they are small.
#[derive(Default)]
pub struct PlanCache(Lock<Vec<Arc<Plan>>>);

impl PlanCache {
    const CAPACITY: usize = 8;

    pub fn of(nested: &Nested) -> &Self {
        let plans = nested.plans.get_or_init(|| Box::new(Self::default()));
        plans.downcast_ref().expect("only plans are kept there")
    }

    /// The plan for these arrays. The fused operators are dense, so one sparse input rules them out.
    pub fn for_arrays<'a>(
        &self,
        graph: &Arc<Graph>,
        inputs: impl Iterator<Item = &'a Array> + Clone,
        purpose: Purpose,
    ) -> Result<Arc<Plan>> {
        let target = purpose.target.filter(|_| !inputs.clone().any(Array::is_sparse));
        self.get(graph, inputs.map(Array::spec), Purpose { target, ..purpose })
    }

    /// The plan for dense inputs of these specs.
    pub fn get<'a>(
        &self,
        graph: &Arc<Graph>,
        inputs: impl Iterator<Item = &'a Spec> + Clone,
        purpose: Purpose,
    ) -> Result<Arc<Plan>> {
        {
            let mut plans = self.0.lock();
            if let Some(found) =
                plans.iter().position(|plan| plan.purpose == purpose && plan.inputs.iter().eq(inputs.clone()))
            {
                plans[..=found].rotate_right(1);
                return Ok(plans[0].clone());
            }
        }
        // Compiling a plan and dropping one may both call back into the program, so no lock is held.
        let plan = Arc::new(Plan::new(graph, inputs, purpose)?);
        let mut plans = self.0.lock();
        plans.insert(0, plan.clone());
        let evicted = (plans.len() > Self::CAPACITY).then(|| plans.pop());
        drop(plans);
        drop(evicted);
        Ok(plan)
    }
}
