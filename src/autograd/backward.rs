//! The backward pass. It runs one node's gradient at a time and frees what that node kept before it goes
//! on, so it never holds more than the gradients in flight.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::tape::{
    Keep, Node, Origin, Request, Traced, Traceds, Variable, Visited, apply, reachable, record,
};
use super::{failed_gradients, recompute};
use crate::array::sparse::Format;
use crate::array::{Array, Saved, pending};
use crate::device::Device;
use crate::engine::{MovingAverage, Op, OpKernel, Specs, cast, registry};
use crate::error::{Error, Result};
use crate::memory::heap;
use crate::mode::Mode;
use crate::storage;
use crate::storage::{Intent, Role};

/// An output to differentiate, and the gradient with respect to it; ones if there is none.
pub type Head = (Traced, Option<Traced>);

/// An input or an output of a node, by its position.
#[derive(Clone, Copy)]
pub enum End {
    Input(usize),
    Output(usize),
}

/// Gets a node's [`Origin::sequence`], one of its ends, and the gradient with respect to that end.
pub type Observer<'a> = &'a dyn Fn(u64, End, &Array) -> Result<()>;

#[derive(Clone, Copy)]
pub struct Backward {
    /// Leaves the tape as it is, for another pass. Otherwise even a pass that fails uses it up.
    pub retain_graph: bool,
    /// Records the pass itself, for a higher derivative.
    pub create_graph: bool,
    /// The mode that callbacks see. Built-in gradients follow the mode of their forward call.
    pub train: bool,
}

impl Backward {
    /// Gives each variable that the heads depend on its gradient, as its request says.
    pub fn run(self, heads: Vec<Head>) -> Result<()> {
        self.run_observed(heads, None)
    }

    /// Likewise, and shows `observer` the gradients that each node reads and gives. The graph must be retained.
    pub fn run_observed(self, heads: Vec<Head>, observer: Option<Observer>) -> Result<()> {
        self.pass(heads, None, observer).map(drop)
    }

    /// Returns the gradients of `variables`, and leaves their own buffers alone.
    pub fn gradients(self, heads: Vec<Head>, variables: &[Traced]) -> Result<Vec<Traced>> {
        let marked = |(index, traced): (usize, &Traced)| match &traced.origin {
            Origin::Variable(variable) if variable.request != Request::Null => Ok(variable.clone()),
            _ => bail!("variable {index} does not require a gradient; call attach_grad() on it first"),
        };
        let variables = heap::try_collect(variables.iter().enumerate().map(marked))?;
        let mut sums = self.pass(heads, Some(&variables), None)?;
        let gradients = heap::collect(variables.iter().map(|variable| sums[&key(variable)].sum.clone()))?;
        sums.clear();
        heap::try_collect(variables.iter().zip(gradients).map(|(variable, gradient)| {
            let gradient = match gradient {
                Some(gradient) => gradient.map(|array| array.into_distinct()?.into_gradient(variable.id)),
                None => Array::zeros(
                    variable.gradient.spec().clone(),
                    variable.gradient.format(),
                    variable.gradient.device(),
                )
                .map(Traced::from),
            }?;
            if self.create_graph { on_tape(gradient, variable) } else { Ok(gradient) }
        }))
    }

    fn pass(
        self,
        mut heads: Vec<Head>,
        chosen: Option<&[Arc<Variable>]>,
        observer: Option<Observer>,
    ) -> Result<HashMap<usize, Pending>> {
        for (index, (output, gradient)) in heads.iter_mut().enumerate() {
            ensure!(
                output.origin.is_on_tape(),
                "Cannot differentiate output {index}, because it is not in a computational graph. Compute it under \
                 autograd.record(), and pass retain_graph=True to go backward through a graph more than once."
            );
            // One that nothing reads, such as that of a loss layer, may be any array.
            gradient
                .take_if(|given| given.array.spec() != output.array.spec() && !output.origin.reads_head());
            let (expected, given) =
                (output.array.spec(), gradient.as_ref().map(|gradient| gradient.array.spec()));
            if let Some(given) = given.filter(|&given| given != expected) {
                bail!("the head gradient of output {index} is {given}, but the output is {expected}");
            }
        }
        let mut pass = BackwardPass::plan(self, &heads, chosen)?;
        for input in pass.nodes.iter().flat_map(|(_, inputs)| inputs.iter().flatten()) {
            if let (Origin::Variable(variable), false) = (input, self.retain_graph) {
                variable.is_used_up.store(true, Relaxed);
            }
        }
        let retained =
            heap::collect(pass.nodes.iter().take_while(|_| self.retain_graph).map(|(node, _)| node.clone()))?;
        storage::begin_backward_pass();
        let mode = Mode { train: self.train, recording: false, ..Mode::current() };
        let outcome = mode.during(|| pass.run(heads, observer));
        retained.iter().for_each(|node| node.await_next_pass());
        if !self.retain_graph {
            pass.nodes.iter().for_each(|(node, _)| drop(node.body.replace(None)));
        }
        outcome.map(|()| pass.variables)
    }
}

/// Records a gradient that is a constant as a flat function of its variable, so that it can be differentiated.
fn on_tape(gradient: Traced, variable: &Arc<Variable>) -> Result<Traced> {
    let Traced { array, origin: Origin::Constant(..) } = gradient else { return Ok(gradient) };
    let flat = registry::find("BlockGrad")?.instantiate(&[], None)?;
    let (kernel, device) =
        (OpKernel::new(flat, Specs::from_iter([array.spec().clone()]), Mode::current()), array.device());
    let inputs = Traceds::from_iter([Traced { array, origin: Origin::Variable(variable.clone()) }]);
    Ok(record(&kernel, inputs, device, Some(Keep::Value), |same| Ok((&*same).into()))?.remove(0))
}

/// What the pass starts from. No gradient of an output that has failed means anything, even one that would not read it.
fn head_gradient(output: Array, given: Option<Traced>) -> Result<Traced> {
    let (spec, device) = (output.spec().clone(), output.device().for_results());
    let is_pending = output.is_pending();
    if !is_pending
        && let provenance = Array::provenance(std::slice::from_ref(&output))?
        && provenance.is_failed()
    {
        return Array::lost(spec, Format::Dense, device, &provenance).map(Traced::from);
    }
    let head = match given {
        Some(given) => given.map(|array| array.snapshot()),
        None => Array::filled(spec, device, 1.0).map(Traced::from),
    }?;
    if is_pending {
        pending::later(&[output], &[head.array.values()], |outputs, heads| {
            let provenance = Array::provenance(outputs)?;
            if provenance.is_failed() { heads[0].write_failed(&provenance, Intent::Replace) } else { Ok(()) }
        })?;
    }
    Ok(head)
}

fn key(variable: &Arc<Variable>) -> usize {
    Arc::as_ptr(variable).addr()
}

/// A variable's gradient so far.
struct Pending {
    variable: Arc<Variable>,
    sum: Option<Traced>,
    /// How many heads and node inputs have yet to contribute.
    uses: usize,
    /// Whether the gradient that was delivered has.
    has_failed: bool,
}

/// When 1.9.1 would come to a node: the first variable that it depends on, and its position.
type Turn = (usize, Reverse<usize>);

struct BackwardPass {
    options: Backward,
    /// The nodes that are still to do, in their [order](Node::order).
    nodes: Vec<Visited>,
    /// For each of them, the gradients of its outputs so far; nothing if no wanted variable needs them.
    heads: Vec<Option<Vec<Option<Traced>>>>,
    variables: HashMap<usize, Pending>,
    /// Whether gradients go to the variables' own buffers.
    delivers: bool,
    add: Op,
}

impl BackwardPass {
    fn plan(options: Backward, heads: &[Head], chosen: Option<&[Arc<Variable>]>) -> Result<Self> {
        let roots = heads.iter().map(|(output, _)| &output.origin);
        let nodes = reachable(roots.clone())?;
        let mut variables = HashMap::new();
        let mut count = |variable: &Arc<Variable>, may_add: bool| {
            heap::reserve_entry(&mut variables)?;
            if may_add && variable.request != Request::Null {
                variables.entry(key(variable)).or_insert_with(|| Pending {
                    variable: variable.clone(),
                    sum: None,
                    uses: 0,
                    has_failed: false,
                });
            }
            variables.entry(key(variable)).and_modify(|pending| pending.uses += 1);
            Ok::<_, Error>(())
        };
        chosen.into_iter().flatten().try_for_each(|variable| count(variable, true))?;
        for origin in roots.chain(nodes.iter().flat_map(|(_, inputs)| inputs.iter().flatten())) {
            if let Origin::Variable(variable) = origin {
                count(variable, chosen.is_none())?;
            }
        }
        let add = registry::find("elemwise_add")?.instantiate(&[], None)?;
        let heads = heap::with_capacity(nodes.len())?;
        let mut pass = Self { options, nodes, heads, variables, delivers: chosen.is_none(), add };
        for position in 0..pass.nodes.len() {
            let (node, inputs) = &pass.nodes[position];
            ensure!(
                inputs.is_some() || !node.needs_gradient,
                "an earlier backward pass has freed the graph at {}; pass retain_graph=True to that one",
                node.op.name()
            );
            let matters = node.needs_gradient && inputs.iter().flatten().any(|input| pass.matters(input));
            pass.heads.push(matters.then(Vec::new));
        }
        ensure!(
            !pass.variables.is_empty(),
            "There are no inputs in the computational graph that require gradients; call attach_grad() before recording."
        );
        Ok(pass)
    }

    fn position(&self, node: &Node) -> Option<usize> {
        self.nodes.binary_search_by_key(&node.order(), |(node, _)| node.order()).ok()
    }

    /// Whether a gradient that arrives here can reach a wanted variable.
    fn matters(&self, origin: &Origin) -> bool {
        match origin {
            Origin::Constant(..) => false,
            Origin::Variable(variable) => self.variables.contains_key(&key(variable)),
            Origin::Output(node, _) => {
                self.position(node).is_some_and(|position| self.heads[position].is_some())
            }
        }
    }

    fn keep(&self) -> Option<Keep> {
        self.options.create_graph.then_some(Keep::Value)
    }

    fn run(&mut self, heads: Vec<Head>, observer: Option<Observer>) -> Result<()> {
        let is_training = self.options.train && !heads.iter().any(|(output, _)| output.array.is_lost());
        let averages = if is_training { self.moving_averages()? } else { Vec::new() };
        // All are taken before any gradient is written, since one may be that gradient's array.
        let heads = heap::try_collect(heads.into_iter().map(|(Traced { array, origin }, gradient)| {
            Ok((self.matters(&origin).then(|| head_gradient(array, gradient)).transpose()?, origin))
        }))?;
        heads.into_iter().try_for_each(|(gradient, origin)| self.contribute(&origin, gradient))?;
        while let Some(((node, inputs), heads)) = self.nodes.pop().zip(self.heads.pop()) {
            let (inputs, heads) = (inputs.unwrap_or_default(), heads.unwrap_or_default());
            if let Some(observe) = observer {
                let given =
                    heads.iter().enumerate().filter_map(|(output, head)| Some((output, head.as_ref()?)));
                for (output, head) in given.filter(|&(output, _)| node.reads_head(output)) {
                    observe(node.sequence, End::Output(output), &head.array)?;
                }
            }
            let gradients = self.differentiate(&node, &inputs, heads)?;
            if let Some(observe) = observer {
                for (input, gradient) in &gradients {
                    observe(node.sequence, End::Input(*input), &gradient.array)?;
                }
            }
            let mut gradients = gradients.into_iter().peekable();
            for (input, origin) in inputs.iter().enumerate() {
                let gradient = gradients.next_if(|(owner, _)| *owner == input);
                self.contribute(origin, gradient.map(|(_, gradient)| gradient))?;
            }
        }
        let written = self
            .variables
            .values()
            .filter(|pending| self.delivers && pending.variable.request == Request::Write);
        failed_gradients::settle(written.map(|pending| (&pending.variable, pending.has_failed)))?;
        MovingAverage::update_all(averages.into_iter().map(|(_, average)| average))
    }

    /// Those of every call that lies between a head and a variable, even behind `BlockGrad`, in 1.9.1's order: it works
    /// towards one variable's gradient after another, from the last call to the first.
    fn moving_averages(&self) -> Result<Vec<(Turn, MovingAverage)>> {
        let (mut found, mut variables) = (Vec::new(), HashMap::new());
        if !self
            .nodes
            .iter()
            .any(|(node, _)| node.body.lock().as_ref().is_some_and(|body| !body.averages.is_empty()))
        {
            return Ok(found);
        }
        // For each node, the first variable that it depends on.
        let mut firsts = heap::with_capacity(self.nodes.len())?;
        for (position, (node, inputs)) in self.nodes.iter().enumerate() {
            let mut first = usize::MAX;
            for input in inputs.iter().flatten().filter(|input| self.matters(input)) {
                heap::reserve_entry(&mut variables)?;
                let next = variables.len();
                first = first.min(match input {
                    Origin::Variable(variable) => *variables.entry(key(variable)).or_insert(next),
                    Origin::Output(node, _) => self.position(node).map_or(usize::MAX, |at| firsts[at]),
                    Origin::Constant(..) => usize::MAX,
                });
            }
            firsts.push(first);
            let body = node.body.lock();
            let mut averages =
                body.iter().flat_map(|body| &body.averages).filter(|_| self.heads[position].is_some());
            averages.try_for_each(|average| {
                heap::push(&mut found, ((first, Reverse(position)), average.clone()))
            })?;
        }
        found.sort_unstable_by_key(|(order, _)| *order);
        Ok(found)
    }

    /// The gradients of a node's inputs, in their order, each with its input's position.
    fn differentiate(
        &self,
        node: &Arc<Node>,
        inputs: &[Origin],
        mut heads: Vec<Option<Traced>>,
    ) -> Result<SmallVec<[(usize, Traced); 2]>> {
        let restore = |saved: &[(usize, Saved)]| {
            let needed = saved.iter().filter(|_| !heads.is_empty());
            heap::try_collect(needed.map(|(argument, saved)| Ok((*argument, recompute::restore(saved)?))))
        };
        let body = if self.options.retain_graph {
            node.body.lock().as_ref().map(|body| (body.recipe.clone(), restore(&body.saved)))
        } else {
            node.body.replace(None).map(|body| (body.recipe, restore(&body.saved)))
        };
        if heads.is_empty() {
            return Ok(SmallVec::new());
        }
        let Some((Some(recipe), saved)) = body else {
            bail!("another thread's backward pass has freed the graph")
        };
        let during = |error: Error| error.during(format_args!("the gradient of {}", node.op.name()));
        let ((program, owners), saved) = (recipe.compiled()?, saved.map_err(during)?);
        let kept =
            saved.iter().filter(|_| self.options.retain_graph).map(|(_, array)| array.spec().bytes()).sum();
        let (mut saved, first_head) = (saved.into_iter(), inputs.len() + node.outputs.len());
        let run = program.start(|argument| {
            if let Some(output) = argument.checked_sub(first_head) {
                let zeros =
                    || Array::filled(node.outputs[output].clone(), node.device, 0.0).map(Traced::from);
                return heads[output].take().map_or_else(zeros, Ok);
            }
            let (_, array) = saved.next().ok_or_else(|| Error::internal("a value was not saved"))?;
            let output = || Origin::Output(node.clone(), argument - inputs.len());
            Ok(Traced { array, origin: inputs.get(argument).cloned().unwrap_or_else(output) })
        });
        drop(heads);
        let gradients = run
            .and_then(|run| {
                program.finish(run, |step, inputs| apply(&step.kernel, inputs, node.device, self.keep()))
            })
            .map_err(during)?;
        recompute::after_step(kept);
        heap::collect_small(owners.iter().copied().zip(gradients))
    }

    /// Counts one use of `origin`, and adds the gradient that it gave, if any.
    fn contribute(&mut self, origin: &Origin, gradient: Option<Traced>) -> Result<()> {
        let (add, keep) = (&self.add, self.keep());
        match origin {
            Origin::Constant(..) => Ok(()),
            Origin::Output(node, output) => {
                let heads = self.position(node).and_then(|position| self.heads[position].as_mut());
                let Some((heads, gradient)) = heads.zip(gradient) else { return Ok(()) };
                if heads.is_empty() {
                    *heads = heap::filled(None, node.outputs.len())?;
                }
                accumulate(&mut heads[*output], gradient, add, node.device, keep)
            }
            Origin::Variable(variable) => {
                let Some(pending) = self.variables.get_mut(&key(variable)) else { return Ok(()) };
                if let Some(gradient) = gradient {
                    accumulate(
                        &mut pending.sum,
                        gradient,
                        add,
                        variable.gradient.device().for_results(),
                        keep,
                    )?;
                }
                pending.uses -= 1;
                if pending.uses == 0 && self.delivers { deliver(pending, add) } else { Ok(()) }
            }
        }
    }
}

fn adding(add: &Op, like: &Array) -> OpKernel {
    OpKernel::new(add.clone(), Specs::from_iter([like.spec().clone()]), Mode::current())
}

fn accumulate(
    sum: &mut Option<Traced>,
    term: Traced,
    add: &Op,
    device: Device,
    keep: Option<Keep>,
) -> Result<()> {
    let term = term.map(|array| array.usable_on(device))?;
    *sum = match sum.take() {
        None => Some(term),
        Some(old) => apply(&adding(add, &term.array), Traceds::from_iter([old, term]), device, keep)?.pop(),
    };
    Ok(())
}

fn deliver(pending: &mut Pending, add: &Op) -> Result<()> {
    let Variable { request, gradient: target, id, is_fresh, .. } = &*pending.variable;
    target.set_role(if *request == Request::Add { Role::GradientSum } else { Role::Gradient });
    let sum = pending.sum.take().map(|sum| cast(sum.array, target.dtype())?.into_gradient(*id));
    match (sum.transpose()?, request) {
        (Some(sum), Request::Add) => {
            let inputs = [target.clone(), sum];
            adding(add, target).run_into(&inputs, &inputs[..1], target.device().for_results())?;
        }
        (Some(sum), _) => target.assign(sum)?,
        (None, Request::Add) => {}
        (None, _) => target.clear()?,
    }
    is_fresh.store(true, Relaxed);
    pending.has_failed = target.is_lost();
    Ok(())
}
