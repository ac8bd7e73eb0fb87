//! The tape: a node for each recorded operator, which keeps only the values that its gradient names.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use smallvec::SmallVec;

use super::recompute::{self, Step};
use crate::array::{Array, Arrays, Saved};
use crate::device::Device;
use crate::engine::{MovingAverage, Op, OpKernel, Recipe, Specs};
use crate::error::Result;
use crate::memory::heap;
use crate::storage::Id;
use crate::sync::Lock;

/// Numbers nodes in the order of recording, which is an order of their dependencies, and constants too.
static CLOCK: AtomicU64 = AtomicU64::new(1);

/// What a backward pass does with a variable's gradient.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Null,
    Write,
    Add,
}

impl Request {
    pub fn from_code(code: u32) -> Result<Self> {
        Ok(match code {
            0 => Self::Null,
            1 | 2 => Self::Write,
            3 => Self::Add,
            _ => bail!("grad_req {code} does not exist; use 0 (null), 1 (write) or 3 (add)"),
        })
    }

    pub fn parse(word: &str) -> Result<Self> {
        Ok(match word {
            "null" => Self::Null,
            "write" => Self::Write,
            "add" => Self::Add,
            _ => bail!("grad_req is {}, but must be 'null', 'write' or 'add'", crate::error::quoted(word)),
        })
    }
}

/// An array that gradients are taken with respect to.
pub struct Variable {
    pub request: Request,
    pub gradient: Array,
    /// What provenance knows the array itself by.
    pub(super) id: Id,
    /// Whether a backward pass has reached it since an optimizer last said otherwise.
    pub is_fresh: AtomicBool,
    /// Whether a backward pass has used up a tape that it is on.
    pub(super) is_used_up: AtomicBool,
}

impl Variable {
    /// Unless the request is null, `gradient` must have the value's shape.
    pub fn new(value: &Array, gradient: Array, request: Request) -> Arc<Self> {
        Arc::new(Self { request, gradient, id: value.id(), is_fresh: false.into(), is_used_up: false.into() })
    }

    /// As in 1.9.1, a variable that requests no gradient has none once its tape is used up.
    pub fn shown_gradient(&self) -> Option<Array> {
        (self.request != Request::Null || !self.is_used_up.load(Relaxed)).then(|| self.gradient.clone())
    }
}

/// Where an array's value came from.
#[derive(Clone)]
pub enum Origin {
    /// From nothing on the tape. The number tells constants apart in a traced symbol. One that was made from
    /// nothing while recording, such as noise, keeps the step that can make it again.
    Constant(u64, #[allow(dead_code)] Option<Arc<Step>>),
    Variable(Arc<Variable>),
    Output(Arc<Node>, usize),
}

impl Origin {
    pub fn constant() -> Self {
        Self::Constant(CLOCK.fetch_add(1, Relaxed), None)
    }

    /// Whether it is a variable, or an output of a node that no backward pass has used up.
    pub fn is_on_tape(&self) -> bool {
        match self {
            Self::Constant(..) => false,
            Self::Variable(variable) => variable.request != Request::Null,
            Self::Output(node, _) => node.body.lock().is_some(),
        }
    }

    /// Whether a backward pass from here reads its head gradient, which that of a loss layer or of `BlockGrad` doesn't.
    pub fn reads_head(&self) -> bool {
        match self {
            Self::Output(node, output) => node.reads_head(*output),
            _ => self.is_on_tape(),
        }
    }

    /// The number of the node that computed it. Later nodes have greater ones.
    pub fn sequence(&self) -> Option<u64> {
        if let Self::Output(node, _) = self { Some(node.sequence) } else { None }
    }

    pub(super) fn needs_gradient(&self) -> bool {
        match self {
            Self::Output(node, _) => node.needs_gradient,
            _ => self.is_on_tape(),
        }
    }
}

/// An array with its place on the tape.
#[derive(Clone)]
pub struct Traced {
    pub array: Array,
    pub origin: Origin,
}

pub type Traceds = SmallVec<[Traced; 3]>;

impl From<Array> for Traced {
    fn from(array: Array) -> Self {
        Self { array, origin: Origin::constant() }
    }
}

impl Traced {
    /// Replaces the array by one that has the same value, such as a copy.
    pub fn map(self, change: impl FnOnce(Array) -> Result<Array>) -> Result<Self> {
        Ok(Self { array: change(self.array)?, origin: self.origin })
    }
}

pub struct Node {
    pub(super) op: Op,
    pub(super) device: Device,
    pub(super) outputs: Specs,
    pub(super) sequence: u64,
    /// The most collective operators on a path to here, this one included.
    stage: u32,
    /// Whether a gradient can flow from here to some variable.
    pub(super) needs_gradient: bool,
    /// Taken by a backward pass that doesn't retain the graph.
    pub(super) body: Lock<Option<Body>>,
    /// Links the nodes that are waiting to be dropped.
    next_orphan: Option<Arc<Node>>,
}

impl Node {
    /// An order of dependencies. A backward pass that follows it in reverse takes all the devices to one collective
    /// operator before it goes on, and so has next to no pending results to find memory for.
    pub(super) fn order(&self) -> (u32, u64) {
        (self.stage, self.sequence)
    }

    /// After a backward pass that has retained it.
    pub(super) fn await_next_pass(&self) {
        if let Some(Body { saved, step, .. }) = &*self.body.lock() {
            saved.iter().filter_map(|(_, saved)| saved.lease()).for_each(|lease| lease.forget_reads());
            step.iter().for_each(|step| step.forget_repeats());
        }
    }

    pub(super) fn reads_head(&self, output: usize) -> bool {
        self.body.lock().as_ref().is_some_and(|Body { inputs, recipe, .. }| {
            recipe.as_ref().is_some_and(|recipe| recipe.needs(inputs.len() + self.outputs.len() + output))
        })
    }
}

pub(super) struct Body {
    pub inputs: SmallVec<[Origin; 2]>,
    pub recipe: Option<Arc<Recipe>>,
    /// The inputs and outputs that the recipe names, each with its number as an argument of the recipe.
    pub saved: Vec<(usize, Saved)>,
    pub averages: Vec<MovingAverage>,
    /// While this lasts, its results can be given up.
    pub step: Option<Arc<Step>>,
}

/// A tape may be a million nodes deep, so dropping it must neither recurse nor allocate.
impl Drop for Node {
    fn drop(&mut self) {
        let (mut body, mut orphans) = (self.body.get_mut().take(), None);
        loop {
            for input in body.map(|body| body.inputs).unwrap_or_default() {
                if let Origin::Output(mut node, _) = input
                    && let Some(orphan) = Arc::get_mut(&mut node)
                {
                    orphan.next_orphan = orphans;
                    orphans = Some(node);
                }
            }
            let Some(mut orphan) = orphans.and_then(Arc::into_inner) else { return };
            (body, orphans) = (orphan.body.get_mut().take(), orphan.next_orphan.take());
        }
    }
}

/// How the tape keeps an input that is a variable or a constant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    /// With the value that it has now.
    Value,
    /// With whatever value it has in the backward pass, as an executor does. Its tape outlives that pass,
    /// and would otherwise make every update copy the weights.
    Reference,
}

/// The inputs of a step. Its kernel reads the arrays, and the tape takes the origins.
#[derive(Default)]
pub struct Inputs {
    pub arrays: Arrays,
    origins: SmallVec<[Origin; 2]>,
}

impl Inputs {
    /// Makes room for this many, so that adding them can't fail. It must have none yet.
    #[inline(always)]
    pub fn reserve(&mut self, count: usize) -> Result<()> {
        if count > self.origins.capacity() {
            (self.arrays, self.origins) =
                (heap::small_with_capacity(count)?, heap::small_with_capacity(count)?);
        }
        Ok(())
    }

    pub fn of(all: impl IntoIterator<Item = Traced, IntoIter: ExactSizeIterator>) -> Result<Self> {
        let (mut inputs, all) = (Self::default(), all.into_iter());
        inputs.reserve(all.len())?;
        all.for_each(|input| inputs.push(input));
        Ok(inputs)
    }

    #[inline(always)]
    pub fn push(&mut self, Traced { array, origin }: Traced) {
        self.arrays.push(array);
        self.origins.push(origin);
    }
}

/// Runs a kernel, on the tape if `keep` says how.
pub fn apply(kernel: &OpKernel, inputs: Traceds, device: Device, keep: Option<Keep>) -> Result<Traceds> {
    let (mut outputs, run) = (Traceds::new(), |inputs: &mut [Array]| kernel.run_reusing(inputs, device));
    let run = |inputs: &mut [Array]| Step::around(kernel, inputs, device, keep.is_some(), run);
    record_into(kernel, &mut Inputs::of(inputs)?, device, keep, run, &mut outputs).map(|()| outputs)
}

/// Likewise, but gets all the outputs from `run`, which is never repeated.
pub fn record(
    kernel: &OpKernel,
    inputs: Traceds,
    device: Device,
    keep: Option<Keep>,
    run: impl FnOnce(&mut [Array]) -> Result<Arrays>,
) -> Result<Traceds> {
    let (mut outputs, run) = (Traceds::new(), |inputs: &mut [Array]| Ok((run(inputs)?, None)));
    record_into(kernel, &mut Inputs::of(inputs)?, device, keep, run, &mut outputs).map(|()| outputs)
}

/// As [`record`], with lists that are lent. `run` may also give a step that repeats it.
#[inline]
pub(super) fn record_into(
    kernel: &OpKernel,
    Inputs { arrays, origins }: &mut Inputs,
    device: Device,
    keep: Option<Keep>,
    run: impl FnOnce(&mut [Array]) -> Result<(Arrays, Option<Arc<Step>>)>,
    outputs: &mut Traceds,
) -> Result<()> {
    if kernel.outputs.len() > outputs.capacity() {
        *outputs = heap::small_with_capacity(kernel.outputs.len())?;
    }
    let Some(keep) = keep.filter(|_| !arrays.is_empty()) else {
        let (results, step) = run(arrays)?;
        for array in results {
            outputs
                .push(Traced { array, origin: Origin::Constant(CLOCK.fetch_add(1, Relaxed), step.clone()) });
        }
        return Ok(());
    };
    let mut origins = std::mem::take(origins);
    for used_up in
        origins.iter_mut().filter(|origin| matches!(origin, Origin::Output(..)) && !origin.is_on_tape())
    {
        *used_up = Origin::constant();
    }
    let wanted: SmallVec<[bool; 16]> = heap::collect_small(origins.iter().map(Origin::needs_gradient))?;
    let recipe = kernel.recipe(arrays, &wanted)?;
    let is_named = |argument: &usize| recipe.as_ref().is_some_and(|recipe| recipe.needs(*argument));

    let named_outputs = (arrays.len()..arrays.len() + kernel.outputs.len()).filter(is_named);
    let mut saved =
        heap::with_capacity((0..arrays.len()).filter(is_named).chain(named_outputs.clone()).count())?;
    for input in (0..arrays.len()).filter(is_named) {
        let by_reference = kernel.op.is_auxiliary(input)
            || keep == Keep::Reference && !matches!(origins[input], Origin::Output(..));
        let array = &arrays[input];
        saved.push((input, if by_reference { Saved::reference(array) } else { Saved::value(array)? }));
        heap::check()?;
    }
    let specs = heap::collect_small(kernel.outputs.iter().cloned())?;
    let (results, step) = run(arrays)?;
    for argument in named_outputs {
        saved.push((argument, Saved::value(&results[argument - arrays.len()])?));
    }

    let averages =
        if recipe.is_some() { kernel.op.moving_averages(arrays, &results, kernel.mode)? } else { Vec::new() };

    let saved_bytes = saved.iter().map(|(_, saved)| saved.bytes()).sum();
    let stages =
        origins.iter().map(|origin| if let Origin::Output(node, _) = origin { node.stage } else { 0 });
    let node = Arc::new(Node {
        stage: stages.max().unwrap_or(0).saturating_add(kernel.op.is_collective(kernel.mode).into()),
        op: kernel.op.clone(),
        device,
        outputs: specs,
        sequence: CLOCK.fetch_add(1, Relaxed),
        needs_gradient: recipe.is_some(),
        body: Lock::new(Some(Body { inputs: origins, recipe, saved, averages, step })),
        next_orphan: None,
    });
    let traced = |(output, array)| Traced { array, origin: Origin::Output(node.clone(), output) };
    outputs.extend(results.into_iter().enumerate().map(traced));
    recompute::after_step(saved_bytes);
    Ok(())
}

/// A node, with the origins of its inputs unless it has been used up.
pub(super) type Visited = (Arc<Node>, Option<SmallVec<[Origin; 2]>>);

/// The nodes that `roots` depend on, in their [order](Node::order).
pub(super) fn reachable<'a>(roots: impl Iterator<Item = &'a Origin>) -> Result<Vec<Visited>> {
    let (mut found, mut seen) = (Vec::<Visited>::new(), std::collections::HashMap::new());
    let mut visit = |origin: &Origin, found: &mut Vec<Visited>| {
        let Origin::Output(node, _) = origin else { return Ok(()) };
        heap::reserve_entry(&mut seen)?;
        if seen.insert(node.sequence, ()).is_some() {
            return Ok(());
        }
        let inputs = node.body.lock().as_ref().map(|body| heap::collect_small(body.inputs.iter().cloned()));
        heap::push(found, (node.clone(), inputs.transpose()?))
    };
    roots.into_iter().try_for_each(|root| visit(root, &mut found))?;
    let mut next = 0;
    while next < found.len() {
        let inputs = found[next].1.take();
        inputs.iter().flatten().try_for_each(|input| visit(input, &mut found))?;
        found[next].1 = inputs;
        next += 1;
    }
    found.sort_unstable_by_key(|(node, _)| node.order());
    Ok(found)
}

/// Says whether the tape behind `roots` may lose values that it could not compute again, when memory is short.
pub fn set_expendable(roots: &[Origin], is_expendable: bool) -> Result<()> {
    for (node, _) in reachable(roots.iter())? {
        let body = node.body.lock();
        let leases = body.iter().flat_map(|body| &body.saved).filter_map(|(_, saved)| saved.lease());
        leases.for_each(|lease| lease.set_expendable(is_expendable));
    }
    Ok(())
}

/// About how much memory the tape behind `roots` keeps alive, besides variables and constants.
pub fn tape_bytes(roots: &[Origin]) -> Result<usize> {
    let bytes = |(node, _): Visited| {
        let body = node.body.lock();
        let values = body.iter().flat_map(|Body { inputs, saved, .. }| {
            let is_computed = |argument| matches!(inputs.get(argument), None | Some(Origin::Output(..)));
            saved.iter().filter(move |(argument, _)| is_computed(*argument))
        });
        size_of::<Node>() + values.map(|(_, saved)| saved.bytes()).sum::<usize>()
    };
    Ok(reachable(roots.iter())?.into_iter().map(bytes).sum())
}
