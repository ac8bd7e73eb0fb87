//! A model with its weights, for inference from C.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Monitor;
use super::outputs::Outputs;
use super::results::Results;
use super::roles::{Role, dependent_outputs, roles};
use super::run::Runner;
use crate::array::Array;
use crate::array::format::ArrayList;
use crate::array::sparse::Format;
use crate::autograd::{Lender, Traced};
use crate::compiler::{Plan, PlanCache, Purpose, Target};
use crate::device::Device;
use crate::dtype::DType;
use crate::engine::Run;
use crate::error::{Error, Result, listed, quoted};
use crate::graph::{Graph, Inputs, Symbol, Vertex};
use crate::memory::heap;
use crate::mode::Mode;
use crate::shape::{PartialShape, Spec};
use crate::sync::Lock;

/// What a predictor has in common with all that are made from it.
struct Model {
    symbol: Symbol,
    device: Device,
    variables: Vec<Variable>,
    /// The positions of the variables, sorted by name.
    by_name: Vec<usize>,
}

struct Variable {
    role: Role,
    is_in_file: bool,
    /// The caller gave its shape when it loaded the model.
    is_named: bool,
}

/// The value of a variable. Predictors may share one.
struct Input {
    array: Array,
    /// By the file or by the caller.
    is_set: AtomicBool,
    /// Whether the caller expects zeros until then.
    may_be_unset: bool,
    /// What was last set in any of the predictors that were made together. It serves those that were not set.
    latest: Option<Arc<Lock<Option<Array>>>>,
}

impl Input {
    fn set(array: Array) -> Self {
        Self { array, is_set: true.into(), may_be_unset: false, latest: None }
    }

    fn unset(spec: &Spec, device: Device, may_be_unset: bool) -> Result<Self> {
        let array = Array::filled(spec.clone(), device, 0.0)?;
        Ok(Self { array, is_set: false.into(), may_be_unset, latest: None })
    }

    /// Nothing if it has not been set.
    fn value(&self) -> Option<Array> {
        if self.is_set.load(Relaxed) {
            Some(self.array.clone())
        } else {
            self.latest.as_ref()?.lock().clone()
        }
    }

    fn copy(&self) -> Result<Self> {
        match self.value() {
            Some(value) => value.snapshot().map(Self::set),
            None => Self::unset(self.array.spec(), self.array.device(), self.may_be_unset),
        }
    }
}

/// A forward pass that is under way.
struct ForwardPass {
    plan: Arc<Plan>,
    run: Run<Traced>,
    withheld: Option<Withheld>,
}

/// For each output, whether it depends on a variable that has no value, and the error that says so.
type Withheld = (Vec<bool>, Error);

pub struct Predictor {
    model: Arc<Model>,
    graph: Arc<Graph>,
    plans: PlanCache,
    mode: Mode,
    inputs: Vec<Arc<Input>>,
    results: Arc<Results>,
    withheld: Lock<Option<Withheld>>,
    pub monitor: Lock<Option<Arc<Monitor>>>,
    /// The pass that [`Predictor::advance`] is partway through.
    partial: Lock<Option<ForwardPass>>,
}

impl Predictor {
    /// `output_nodes` names the nodes whose outputs are wanted, if not the symbol's own. With no file of `weights`,
    /// they are all zeros. Names that the graph lacks are passed over, such as the label of a trimmed model.
    pub fn new(
        symbol: &Symbol,
        output_nodes: &[&str],
        weights: Option<ArrayList>,
        device: Device,
        shapes: &[(&str, PartialShape)],
        types: &[(&str, Option<DType>)],
    ) -> Result<Self> {
        crate::memory::pool(device)?;
        let symbol = if output_nodes.is_empty() { symbol.clone() } else { select(symbol, output_nodes)? };
        let (graph, has_file) = (Graph::new(&symbol)?, weights.is_some());

        let ArrayList { arrays, names } =
            weights.unwrap_or(ArrayList { arrays: Vec::new(), names: Vec::new() });
        ensure!(arrays.len() == names.len(), "the arrays of the .params data have no names");
        let keys =
            names.iter().map(|name| name.strip_prefix("arg:").or(name.strip_prefix("aux:")).unwrap_or(name));
        let weights = heap::collect_map(keys.zip(arrays).filter_map(|(key, array)| Some((key, array?))))?;
        let (shapes, types) =
            (heap::collect_map(shapes.iter().cloned())?, heap::collect_map(types.iter().copied())?);
        let names = graph.input_names(Inputs::All)?;
        let given = heap::collect(names.iter().map(|name| {
            let shape = shapes.get(*name);
            let fits = |weight: &&Array| shape.is_none_or(|shape| *shape == weight.shape().into());
            (weights.get(*name).filter(fits), shape, types.get(*name).copied().flatten())
        }))?;
        let specs = graph.specs(
            given.iter().map(|(weight, shape, _)| match weight {
                Some(weight) => weight.shape().into(),
                None => shape.cloned().unwrap_or_default(),
            }),
            given.iter().map(|(weight, _, dtype)| dtype.or(weight.map(Array::dtype))),
            Mode::current().numpy,
        )?;

        let roles =
            roles(&graph, given.iter().map(|(weight, shape, _)| weight.is_none() && shape.is_none()))?;
        let variables = heap::collect(roles.into_iter().zip(&given).map(|(role, (weight, shape, _))| {
            Variable { role, is_in_file: weight.is_some(), is_named: shape.is_some() }
        }))?;
        let mut by_name = heap::collect(0..names.len())?;
        by_name.sort_unstable_by_key(|&position| names[position]);
        let model = Arc::new(Model { symbol, device, variables, by_name });
        Self::assemble(model, graph, &specs, None, |position, spec| {
            Ok(Arc::new(match given[position] {
                (Some(weight), ..) => {
                    Input::set(crate::engine::cast(weight.clone(), spec.dtype)?.usable_on(device)?)
                }
                (None, shape, _) => Input::unset(spec, device, shape.is_some() || !has_file)?,
            }))
        })
    }

    /// A predictor for other shapes. The inputs that are named are its own, and keep the values that fit. It shares
    /// the others, unless their shapes change. With no `shapes`, it shares only the weights.
    pub fn reshaped(&self, shapes: &[(&str, PartialShape)]) -> Result<Self> {
        let (graph, Model { device, variables, .. }) = (Graph::new(&self.model.symbol)?, &*self.model);
        let given = heap::collect_map(shapes.iter().cloned())?;
        let named =
            heap::collect(graph.input_names(Inputs::All)?.into_iter().map(|name| given.get(name).cloned()))?;
        let known = self.inputs.iter().zip(variables).zip(&named).map(|((input, variable), named)| {
            let kept = || (variable.is_in_file || shapes.is_empty()).then(|| input.array.shape().into());
            named.clone().or_else(kept).unwrap_or_default()
        });
        let types = self.inputs.iter().map(|input| Some(input.array.dtype()));
        let specs = graph.specs(known, types, Mode::current().numpy)?;
        let shared = (!shapes.is_empty()).then_some(&*self.results);
        Self::assemble(self.model.clone(), graph, &specs, shared, |position, spec| {
            let (old, variable) = (&self.inputs[position], &variables[position]);
            let (is_named, is_same) = (named[position].is_some(), old.array.spec() == spec);
            let is_own = is_named || shapes.is_empty() && !variable.is_weight();
            Ok(Arc::new(match old.value() {
                _ if is_same && !is_own => return Ok(old.clone()),
                _ if is_same => old.copy()?,
                Some(value) if is_named && !variable.is_weight() && spec.bytes() <= value.spec().bytes() => {
                    Input::set(value.dense()?.reshaped(spec.shape.clone())?.copy_to(*device)?)
                }
                Some(_) => Input::unset(spec, *device, is_named && !variable.is_weight())?,
                None => Input::unset(spec, *device, is_named || old.may_be_unset)?,
            }))
        })
    }

    /// Predictors that share only the weights. An input that one of them never sets is what another last set it to.
    pub fn for_threads(&self, count: usize) -> Result<Vec<Self>> {
        let latest = heap::try_collect(self.inputs.iter().map(|_| heap::check().map(|()| Arc::default())))?;
        heap::try_collect((0..count).map(|_| {
            let mut predictor = self.reshaped(&[])?;
            for (input, latest) in predictor.inputs.iter_mut().zip(&latest) {
                if let Some(own) = Arc::get_mut(input) {
                    own.latest = Some(Arc::clone(latest));
                }
            }
            Ok(predictor)
        }))
    }

    /// `input` gets each variable's position and spec.
    fn assemble(
        model: Arc<Model>,
        graph: Graph,
        specs: &[Spec],
        shared: Option<&Results>,
        input: impl Fn(usize, &Spec) -> Result<Arc<Input>>,
    ) -> Result<Self> {
        let inputs = heap::try_collect(graph.inputs(Inputs::All).map(|(position, vertex)| {
            heap::check()?;
            input(position, &specs[vertex.outputs.start]).map_err(|error| vertex.add_context(error))
        }))?;
        let outputs =
            Outputs::zeros(graph.outputs.iter().map(|&entry| (&specs[entry], Format::Dense, model.device)))?;
        let results = Results::new(outputs, &graph, specs, shared);
        let mode = Mode { numpy: Mode::current().numpy, ..Mode::default() };
        let (graph, (plans, withheld, monitor, partial)) =
            (Arc::new(graph.with_own_state()), Default::default());
        Ok(Self { model, graph, plans, mode, inputs, results, withheld, monitor, partial })
    }

    fn vertex(&self, variable: usize) -> &Vertex {
        &self.graph.vertices[self.graph.variables[variable]]
    }

    /// Lets `write` set the variable of that name.
    pub fn set_input(&self, name: &str, write: impl Fn(&Array) -> Result<()>) -> Result<()> {
        let (sorted, name_of) =
            (&self.model.by_name, |&position: &usize| self.vertex(position).node.name.as_str());
        let rest = &sorted[sorted.partition_point(|position| name_of(position) < name)..];
        let named = &rest[..rest.partition_point(|position| name_of(position) == name)];
        if named.is_empty() {
            self.graph.by_name([(name, ())])?;
        }
        named.iter().try_for_each(|&position| {
            let Input { array, is_set, latest, .. } = &*self.inputs[position];
            write(array).map_err(|error| self.vertex(position).add_context(error))?;
            is_set.store(true, Relaxed);
            latest.iter().for_each(|latest| drop(latest.replace(Some(array.clone()))));
            Ok(())
        })
    }

    pub fn outputs(&self) -> &Outputs {
        &self.results.outputs
    }

    /// From now on, passes of the predictors that share this one's memory may take it.
    pub fn output(&self, index: usize) -> Result<Array> {
        let output = self.outputs().get(index)?;
        match &*self.withheld.lock() {
            Some((is_withheld, error)) if is_withheld[index] => {
                Err(error.clone().during(format_args!("output {index}")))
            }
            _ => output.array().inspect(|_| output.is_awaited.store(false, Relaxed)),
        }
    }

    pub fn forward(&self) -> Result<()> {
        drop(self.partial.replace(None));
        let monitor = self.monitor.lock().clone();
        self.finish(self.start(monitor.is_none())?, monitor.as_deref())
    }

    /// Runs one more operator, or the first if `restart`, and returns how many remain.
    pub fn advance(&self, restart: bool) -> Result<usize> {
        let mut pass = match self.partial.replace(None).filter(|_| !restart) {
            Some(pass) => pass,
            None if restart => self.start(false)?,
            None => bail!("no pass is under way; start with step 0"),
        };
        let (monitor, ForwardPass { plan, run, .. }) = (self.monitor.lock().clone(), &mut pass);
        let left = self.with_runner(plan, monitor.as_deref(), |runner| {
            plan.program.advance(run, |step, inputs| runner.step(step, inputs))
        })?;
        match left {
            0 => self.finish(pass, monitor.as_deref())?,
            _ => drop(self.partial.replace(Some(pass))),
        }
        Ok(left)
    }

    fn start(&self, may_fuse: bool) -> Result<ForwardPass> {
        let withheld = self.check_inputs()?;
        self.results.begin_pass()?;
        self.monitor.lock().iter().for_each(|monitor| monitor.begin_pass(true));
        let purpose = Purpose { mode: self.mode, target: may_fuse.then(|| Target::of(&[self.model.device])) };
        let plan =
            self.plans.for_arrays(&self.graph, self.inputs.iter().map(|input| &input.array), purpose)?;
        let value = |input: &Input| input.value().unwrap_or_else(|| input.array.clone());
        let run = plan.program.start(|input| Ok(value(&self.inputs[input]).into()))?;
        Ok(ForwardPass { plan, run, withheld })
    }

    /// Fails if a weight has no value, or if every output depends on a variable that has none.
    fn check_inputs(&self) -> Result<Option<Withheld>> {
        let role = |position: usize| self.model.variables[position].role;
        let missing = heap::collect((0..self.inputs.len()).filter(|&position| {
            let input = &self.inputs[position];
            !input.is_set.load(Relaxed)
                && !input.may_be_unset
                && role(position) != Role::Optional
                && input.value().is_none()
        }))?;
        if missing.is_empty() {
            return Ok(None);
        }
        let error = Error::invalid(format!(
            "the .params data has no {}, and no such input has been set; do the two files belong together?",
            listed(missing.iter().map(|&position| quoted(&self.vertex(position).node.name)))
        ));
        let is_withheld = dependent_outputs(&self.graph, &missing)?;
        let is_fatal =
            missing.iter().any(|&position| role(position) == Role::Weight) || !is_withheld.contains(&false);
        if is_fatal { Err(error) } else { Ok(Some((is_withheld, error))) }
    }

    fn finish(
        &self,
        ForwardPass { plan, run, withheld }: ForwardPass,
        monitor: Option<&Monitor>,
    ) -> Result<()> {
        let results = self.with_runner(&plan, monitor, |runner| {
            plan.program.finish(run, |step, inputs| runner.step(step, inputs))
        })?;
        drop(self.withheld.replace(withheld));
        results
            .into_iter()
            .enumerate()
            .try_for_each(|(index, result)| self.outputs().set(index, result.array.dense()?, true))
    }

    fn with_runner<T>(&self, plan: &Plan, monitor: Option<&Monitor>, work: impl FnOnce(&Runner) -> T) -> T {
        work(&Runner { plan, device: &|_| self.model.device, keep: None, monitor, shows_variables: true })
    }
}

impl Variable {
    fn is_weight(&self) -> bool {
        self.is_in_file && !self.is_named
    }
}

fn select(symbol: &Symbol, nodes: &[&str]) -> Result<Symbol> {
    let internals = symbol.internals()?;
    let names = internals.output_names()?;
    // Of two with one name, the first wins.
    let positions: HashMap<&str, usize> =
        heap::collect_map(names.iter().enumerate().rev().flat_map(|(position, name)| {
            [Some(name.as_str()), name.strip_suffix("_output")]
                .into_iter()
                .flatten()
                .map(move |name| (name, position))
        }))?;
    let find = |node: &&str| {
        let Some(&position) = positions.get(node) else {
            bail!("the model has no node named {}", quoted(node))
        };
        Ok(internals.outputs[position].clone())
    };
    Symbol::new(heap::try_collect(nodes.iter().map(find))?)
}
