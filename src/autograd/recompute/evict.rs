//! Choosing the values to give up.
//!
//! The best is cheap to get back, large, and long unused, which on a tape means far from its next use. Its cost includes
//! the absent steps next to it: those that it would need, and those that would need it. So what stays is spread along
//! the tape like checkpoints, and each gap is computed about once.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::sync::Arc;

use smallvec::SmallVec;

use super::step::{self, Step};
use crate::array::Watched;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::memory::shortage::{Effort, Relief};
use crate::memory::{self, heap};
use crate::profiler;
use crate::storage::{Hold, Lease, Presence, Route};

/// A value stays if it would need more steps than this whose results nothing has kept.
const MAX_UNKEPT_STEPS: usize = 128;
/// What a byte's way to the host and back costs, as bytes of a GPU's own memory.
const TRANSFER_COST: f64 = 160.0;

#[derive(Clone, Copy)]
pub enum Goal {
    /// At least this many bytes, or else none.
    Free(usize),
    /// Of all that the tape has saved.
    KeepAThird,
    Everything,
}

/// Gives up values on one device, or on any. Without the heap to choose them, it gives up none.
#[cold]
pub fn run(device: Option<Device>, goal: Goal) -> Relief {
    let mut relief = Relief::default();
    let Ok(mut steps) = step::all() else { return relief };
    steps.retain(|step| device.is_none_or(|device| step.device.shares_memory_with(device)));
    _ = Tape::new(&steps, goal).and_then(|mut tape| tape.give_up(&mut relief));
    relief
}

struct Value<'a> {
    array: &'a Watched,
    lease: &'a Arc<Lease>,
    presence: Presence,
    age: f64,
    producer: Option<usize>,
    consumers: SmallVec<[usize; 2]>,
    may_move: bool,
}

struct Node<'a> {
    step: &'a Arc<Step>,
    inputs: SmallVec<[usize; 4]>,
    /// Its own, or that of all its group if it is the root of one.
    cost: f64,
    /// Absent steps that touch make a group, as a union-find set. A step with no evicted output is in none.
    parent: Option<usize>,
}

struct Tape<'a> {
    values: Vec<Value<'a>>,
    nodes: Vec<Node<'a>>,
    goal: Goal,
}

enum Way {
    /// With the values that are gone and would be needed, each after those that it needs. The value itself is last.
    Recompute(Vec<usize>),
    Move,
    /// For good.
    Drop,
}

impl<'a> Tape<'a> {
    fn new(steps: &'a [Arc<Step>], goal: Goal) -> Result<Self> {
        let (mut tape, mut known) =
            (Self { values: Vec::new(), nodes: heap::with_capacity(steps.len())?, goal }, HashMap::new());
        for (node, step) in steps.iter().enumerate() {
            let mut inputs = SmallVec::new();
            for (position, array) in step.inputs.iter().chain(&step.outputs).enumerate() {
                let Some(lease) = &array.lease else { continue };
                heap::reserve_entry(&mut known)?;
                let value = *known.entry(Arc::as_ptr(lease)).or_insert(tape.values.len());
                if value == tape.values.len() {
                    let ((presence, age), may_move) = (lease.presence(), array.device.is_gpu());
                    let new = Value {
                        array,
                        lease,
                        presence,
                        age,
                        producer: None,
                        consumers: SmallVec::new(),
                        may_move,
                    };
                    heap::push(&mut tape.values, new)?;
                }
                if position < step.inputs.len() {
                    heap::push_small(&mut inputs, value)?;
                    heap::push_small(&mut tape.values[value].consumers, node)?;
                } else {
                    tape.values[value].producer = Some(node);
                }
            }
            tape.nodes.push(Node { step, inputs, cost: step.cost()?, parent: None });
        }
        for value in 0..tape.values.len() {
            if tape.values[value].presence == Presence::Evicted {
                tape.note_absent(value);
            }
        }
        Ok(tape)
    }

    fn root(&mut self, mut node: usize) -> Option<usize> {
        loop {
            let parent = self.nodes[node].parent?;
            if parent == node {
                return Some(node);
            }
            self.nodes[node].parent = self.nodes[parent].parent;
            node = parent;
        }
    }

    /// The roots of the groups that would join a value's, perhaps more than once each.
    fn neighbours(&mut self, value: usize, mut visit: impl FnMut(&mut Self, usize)) {
        let (producer, consumers) = (self.values[value].producer, self.values[value].consumers.len());
        for at in 0..consumers + producer.map_or(0, |node| self.nodes[node].inputs.len()) {
            let node = match at.checked_sub(consumers).zip(producer) {
                None => Some(self.values[value].consumers[at]),
                Some((input, producer)) => {
                    let input = &self.values[self.nodes[producer].inputs[input]];
                    input.producer.filter(|_| input.presence == Presence::Evicted)
                }
            };
            if let Some(root) = node.and_then(|node| self.root(node)) {
                visit(self, root);
            }
        }
    }

    fn note_absent(&mut self, value: usize) {
        self.values[value].presence = Presence::Evicted;
        let Some(node) = self.values[value].producer else { return };
        self.nodes[node].parent.get_or_insert(node);
        self.neighbours(value, |tape, other| {
            if let Some(own) = tape.root(node).filter(|&own| own != other) {
                tape.nodes[own].parent = Some(other);
                tape.nodes[other].cost += tape.nodes[own].cost;
            }
        });
    }

    /// For [`Way::Recompute`], if there is such a way.
    fn needs(&self, value: usize) -> Option<Vec<usize>> {
        let (mut order, mut path) = (Vec::new(), vec![(value, 0)]);
        while let Some((value, next)) = path.pop() {
            let node = &self.nodes[self.values[value].producer?];
            let is_gone =
                |input: &usize| self.values[*input].presence == Presence::Gone && !order.contains(input);
            if !node.step.may_repeat() || order.len() + path.len() > MAX_UNKEPT_STEPS {
                return None;
            }
            match node.inputs[next..].iter().position(is_gone) {
                Some(found) => path.extend([(value, next + found + 1), (node.inputs[next + found], 0)]),
                None => order.push(value),
            }
        }
        Some(order)
    }

    /// The cheaper way to give up a spare value, and its score. The lower, the better.
    fn assess(&mut self, value: usize) -> Result<Option<(Way, f64)>> {
        let Value { presence: Presence::Spare(bytes), age, may_move, .. } = self.values[value] else {
            return Ok(None);
        };
        let mut best = may_move.then_some((Way::Move, TRANSFER_COST * bytes as f64));
        if let Some(needed) = self.needs(value) {
            let (mut counted, mut outcome) = (SmallVec::<[usize; 16]>::new(), Ok(()));
            for &value in &needed {
                let own = self.values[value].producer.map(|node| self.root(node).unwrap_or(node));
                heap::extend_small(&mut counted, own)?;
                self.neighbours(value, |_, root| {
                    outcome = outcome.clone().and(heap::push_small(&mut counted, root))
                });
            }
            outcome?;
            counted.sort_unstable();
            counted.dedup();
            let cost = counted.iter().map(|&node| self.nodes[node].cost).sum();
            best = best.filter(|(_, moving)| *moving < cost).or(Some((Way::Recompute(needed), cost)));
        }
        if best.is_none() && matches!(self.goal, Goal::Free(_)) && self.values[value].lease.is_expendable() {
            best = Some((Way::Drop, 0.0));
        }
        Ok(best.map(|(way, cost)| (way, cost / bytes as f64 / age)))
    }

    fn give_up(&mut self, relief: &mut Relief) -> Result<()> {
        // Scores are not negative, so they are in the order of their bits.
        let (mut candidates, mut spare) = (Vec::new(), 0);
        for value in 0..self.values.len() {
            match (self.values[value].presence, self.assess(value)?) {
                (Presence::Spare(bytes), Some((_, score))) => {
                    heap::push(&mut candidates, Reverse((score.to_bits(), value, bytes)))?;
                    spare += bytes;
                }
                (Presence::Evicted | Presence::OnHost, _) if self.values[value].lease.is_read() => {
                    relief.given_up += self.values[value].lease.range.len();
                }
                _ => {}
            }
        }
        let wanted = match self.goal {
            Goal::Free(bytes) if bytes > spare || (bytes, relief.given_up) == (0, 0) => 0,
            // Each round looks at the whole tape, so it makes room for the next few requests too.
            Goal::Free(bytes) => bytes.max(spare / 8),
            Goal::KeepAThird => spare.saturating_sub((spare + relief.given_up) / 3),
            Goal::Everything => spare,
        };
        relief.spare = spare;
        let mut candidates = BinaryHeap::from(candidates);
        while let Some(Reverse((old, value, bytes))) = candidates.pop().filter(|_| relief.freed < wanted) {
            heap::check()?;
            let Some((way, score)) = self.assess(value)? else { continue };
            // Its neighbours may have gone since it was assessed.
            if score > 1.1 * f64::from_bits(old) && !matches!(self.goal, Goal::Everything) {
                candidates.push(Reverse((score.to_bits(), value, bytes)));
            } else if self.take(value, &way)? {
                (relief.freed, relief.given_up) = (relief.freed + bytes, relief.given_up + bytes);
                relief.spare -= bytes;
            } else if let Way::Move = way {
                self.values[value].may_move = false;
                candidates.push(Reverse((old, value, bytes)));
            }
        }
        Ok(())
    }

    /// Says whether it worked. The host may be full, and other threads may have used or freed any of the values.
    fn take(&mut self, value: usize, way: &Way) -> Result<bool> {
        let (Value { array, lease, .. }, bytes) = (&self.values[value], self.values[value].lease.range.len());
        let (array, lease, pool) = (*array, *lease, memory::pool(array.device)?);
        let needed = match way {
            Way::Recompute(needed) => needed,
            Way::Move => {
                let is_moved = array.move_to_host()?;
                if is_moved {
                    self.values[value].presence = Presence::OnHost;
                    profiler::count_memory("moved bytes", pool.note(Effort::Moved, bytes));
                }
                return Ok(is_moved);
            }
            Way::Drop => {
                self.values[value].presence = Presence::Gone;
                let text =
                    "memory was short, and took what the last backward pass had left; call forward again";
                return Ok(lease.revoke(Error::invalid(text)));
            }
        };
        // Each is held here until the routes of later ones hold it.
        let mut holds = Vec::new();
        for &earlier in &needed[..needed.len() - 1] {
            let Some(hold) = self.values[earlier].lease.hold(self.route_to(earlier)?) else {
                return Ok(false);
            };
            holds.push(hold);
        }
        let is_evicted = self.route_to(value)?.is_some_and(|route| lease.evict(route));
        if is_evicted {
            needed.iter().for_each(|&value| self.note_absent(value));
            pool.note(Effort::Evicted, bytes);
        }
        Ok(is_evicted)
    }

    fn route_to(&self, value: usize) -> Result<Option<Box<Route>>> {
        let Some(node) = self.values[value].producer.map(|node| &self.nodes[node]) else { return Ok(None) };
        let mut inputs: Vec<Hold> = heap::with_capacity(node.inputs.len())?;
        inputs.extend(node.inputs.iter().map_while(|&input| self.values[input].lease.hold(None)));
        Ok((inputs.len() == node.inputs.len()).then(|| Route::new(node.step.clone(), inputs)))
    }
}
