//! A model with its weights, for inference from C.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Monitor;
use super::outputs::Outputs;
use super::run::Runner;
use crate::array::Array;
use crate::array::format::ArrayList;
use crate::array::sparse::Format;
use crate::autograd::Traced;
use crate::device::Device;
use crate::dtype::DType;
use crate::error::{Result, listed, quoted};
use crate::graph::{Graph, Inputs, Plan, PlanCache, Purpose, Symbol};
use crate::memory::heap;
use crate::mode::Mode;
use crate::ops::Run;
use crate::shape::PartialShape;
use crate::sync::Lock;

/// A variable whose name ends like this is a weight. Others that the file lacks, such as labels, are zeros.
const WEIGHT_ENDINGS: [&str; 6] = ["_weight", "_bias", "_gamma", "_beta", "_mean", "_var"];

struct Input {
    array: Array,
    /// It came from the file, and predictors made from this one share it.
    is_weight: bool,
    /// It looks like a weight that the file should have had, and nobody has set it.
    is_missing: AtomicBool,
}

pub struct Predictor {
    graph: Arc<Graph>,
    plans: PlanCache,
    mode: Mode,
    device: Device,
    inputs: Vec<Input>,
    pub outputs: Outputs,
    pub monitor: Lock<Option<Arc<Monitor>>>,
    /// The pass that [`Predictor::advance`] is partway through.
    partial: Lock<Option<Run<Traced>>>,
}

impl Predictor {
    /// `output_nodes` names the nodes whose outputs are wanted, if not the symbol's own.
    pub fn new(
        symbol: &Symbol,
        output_nodes: &[&str],
        weights: Option<ArrayList>,
        device: Device,
        shapes: &[(&str, PartialShape)],
        types: &[(&str, Option<DType>)],
    ) -> Result<Self> {
        crate::memory::pool(device)?;
        // A name is checked against the whole model, which may have inputs that the chosen outputs don't need.
        let whole = Graph::new(symbol)?;
        whole.by_name(
            shapes.iter().map(|(name, _)| (*name, ())).chain(types.iter().map(|(name, _)| (*name, ()))),
        )?;
        let graph = if output_nodes.is_empty() { whole } else { Graph::new(&select(symbol, output_nodes)?)? };

        let ArrayList { arrays, names } =
            weights.unwrap_or(ArrayList { arrays: Vec::new(), names: Vec::new() });
        ensure!(arrays.len() == names.len(), "the arrays of the .params data have no names");
        let keys =
            names.iter().map(|name| name.strip_prefix("arg:").or(name.strip_prefix("aux:")).unwrap_or(name));
        let weights = heap::collect_map(keys.zip(arrays).filter_map(|(key, array)| Some((key, array?))))?;
        let (shapes, types) =
            (heap::collect_map(shapes.iter().cloned())?, heap::collect_map(types.iter().copied())?);
        let variables = heap::try_collect(graph.inputs(Inputs::All).map(|(_, vertex)| {
            let name = vertex.node.name.as_str();
            let (shape, dtype) = (shapes.get(name), types.get(name).copied().flatten());
            let is_input = |weight: &&Array| shape.is_some_and(|shape| *shape != weight.shape().into());
            Ok(match weights.get(name).filter(|weight| !is_input(weight)) {
                Some(weight) => Source::Weight(
                    crate::ops::cast(weight.clone(), dtype.unwrap_or(weight.dtype()))?.usable_on(device)?,
                ),
                None => {
                    let is_missing = shape.is_none()
                        && !weights.is_empty()
                        && WEIGHT_ENDINGS.iter().any(|end| name.ends_with(end));
                    Source::Zeros { shape: shape.cloned().unwrap_or_default(), dtype, is_missing }
                }
            })
        }))?;
        Self::assemble(Arc::new(graph), device, variables)
    }

    /// A predictor with the same weights and inputs of its own. With no `shapes`, those have the same shapes.
    pub fn reshaped(&self, shapes: &[(&str, PartialShape)]) -> Result<Self> {
        let graph = &self.graph;
        let sources =
            self.inputs.iter().zip(graph.by_name(shapes.iter().cloned())?).map(
                |(input, shape)| match shape {
                    None if input.is_weight => Source::Weight(input.array.clone()),
                    shape => Source::Zeros {
                        shape: shape
                            .or(shapes.is_empty().then(|| input.array.shape().into()))
                            .unwrap_or_default(),
                        dtype: Some(input.array.dtype()),
                        is_missing: input.is_missing.load(Relaxed),
                    },
                },
            );
        Self::assemble(graph.clone(), self.device, heap::collect(sources)?)
    }

    fn assemble(graph: Arc<Graph>, device: Device, sources: Vec<Source>) -> Result<Self> {
        let mode = Mode { numpy: Mode::current().numpy, ..Mode::default() };
        let facts = sources.iter().map(|source| match source {
            Source::Weight(weight) => (weight.shape().into(), Some(weight.dtype())),
            Source::Zeros { shape, dtype, .. } => (shape.clone(), *dtype),
        });
        let specs = graph.specs(facts.clone().map(|fact| fact.0), facts.map(|fact| fact.1), mode.numpy)?;
        let inputs = heap::try_collect(graph.inputs(Inputs::All).zip(sources).map(
            |((_, vertex), source)| match source {
                Source::Weight(array) => Ok(Input { array, is_weight: true, is_missing: false.into() }),
                Source::Zeros { is_missing, .. } => {
                    let array = Array::filled(specs[vertex.outputs.start].clone(), device, 0.0)
                        .map_err(|error| vertex.blame(error))?;
                    Ok(Input { array, is_weight: false, is_missing: is_missing.into() })
                }
            },
        ))?;
        let outputs =
            Outputs::zeros(graph.outputs.iter().map(|&entry| (&specs[entry], Format::Dense, device)))?;
        let (plans, monitor, partial) = Default::default();
        Ok(Self { graph, plans, mode, device, inputs, outputs, monitor, partial })
    }

    /// Lets `write` set the variable of that name.
    pub fn set_input(&self, name: &str, write: impl Fn(&Array) -> Result<()>) -> Result<()> {
        let graph = &self.graph;
        let mut named = graph.inputs(Inputs::All).filter(|(_, vertex)| vertex.node.name == name).peekable();
        if named.peek().is_none() {
            graph.by_name([(name, ())])?;
        }
        named.try_for_each(|(position, vertex)| {
            write(&self.inputs[position].array).map_err(|error| vertex.blame(error))?;
            self.inputs[position].is_missing.store(false, Relaxed);
            Ok(())
        })
    }

    pub fn forward(&self) -> Result<()> {
        self.with_runner(false, |runner| self.finish(runner, self.start(runner.plan)?))
    }

    /// Runs one more operator, or the first if `restart`, and returns how many remain.
    pub fn advance(&self, restart: bool) -> Result<usize> {
        self.with_runner(true, |runner| {
            let mut run = match (restart, self.partial.replace(None)) {
                (true, _) => self.start(runner.plan)?,
                (false, Some(run)) => run,
                (false, None) => bail!("no pass is under way; start with step 0"),
            };
            let left = runner.plan.program.advance(&mut run, |step, inputs| runner.step(step, inputs))?;
            match left {
                0 => self.finish(runner, run)?,
                _ => drop(self.partial.replace(Some(run))),
            }
            Ok(left)
        })
    }

    fn start(&self, plan: &Plan) -> Result<Run<Traced>> {
        let variables = self.graph.inputs(Inputs::All).zip(&self.inputs);
        let mut missing = variables.filter(|(_, input)| input.is_missing.load(Relaxed)).peekable();
        ensure!(
            missing.peek().is_none(),
            "the .params data has no {}; do the two files belong together?",
            listed(missing.map(|((_, vertex), _)| quoted(&vertex.node.name)))
        );
        self.monitor.lock().iter().for_each(|monitor| monitor.begin_pass(true));
        plan.program.start(|input| Ok(self.inputs[input].array.clone().into()))
    }

    fn finish(&self, runner: &Runner, run: Run<Traced>) -> Result<()> {
        let results = runner.plan.program.finish(run, |step, inputs| runner.step(step, inputs))?;
        results
            .into_iter()
            .enumerate()
            .try_for_each(|(index, result)| self.outputs.set(index, result.array.dense()?))
    }

    fn with_runner<T>(&self, is_stepwise: bool, work: impl FnOnce(&Runner) -> Result<T>) -> Result<T> {
        let monitor = self.monitor.lock().clone();
        let purpose = Purpose {
            mode: self.mode,
            may_fuse: !(is_stepwise || monitor.is_some() || self.device.is_gpu()),
        };
        let plan =
            self.plans.for_arrays(&self.graph, self.inputs.iter().map(|input| &input.array), purpose)?;
        work(&Runner {
            plan: &plan,
            device: &|_| self.device,
            keep: None,
            monitor: monitor.as_deref(),
            shows_variables: true,
        })
    }
}

/// Where a variable's array comes from.
enum Source {
    Weight(Array),
    Zeros { shape: PartialShape, dtype: Option<DType>, is_missing: bool },
}

fn select(symbol: &Symbol, nodes: &[&str]) -> Result<Symbol> {
    let internals = symbol.internals()?;
    let names = internals.output_names()?;
    let find = |node: &&str| {
        let is_named = |name: &String| name == node || name.strip_suffix("_output") == Some(node);
        let Some(position) = names.iter().position(is_named) else {
            bail!("the model has no node named {}", quoted(node))
        };
        Ok(internals.outputs[position].clone())
    };
    Symbol::new(heap::try_collect(nodes.iter().map(find))?)
}
