//! What an executor or a predictor keeps of its last forward pass, and when it gives that up for one that shares
//! its memory.
//!
//! MXNet lays such executors over the same buffers, so a pass overwrites some of what earlier ones left. Here
//! nothing is overwritten: a result stays right until it is freed, and using it is an error from then on.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use super::budget::{Budget, Charge};
use super::outputs::Outputs;
use crate::autograd::{Origin, tape_bytes};
use crate::error::Result;
use crate::graph::Graph;
use crate::memory::heap;
use crate::shape::Spec;
use crate::sync::Lock;

/// The executors that share memory.
#[derive(Default)]
struct Group {
    /// The size of the largest so far.
    capacity: AtomicUsize,
    /// Those that keep more than the budgets cover, in the order in which they ran.
    holders: Lock<Vec<Weak<Results>>>,
    outputs: Budget,
    tapes: Budget,
}

/// What a backward pass needs of a forward pass.
pub struct Recording {
    /// The outputs' places on the tape.
    pub origins: Vec<Origin>,
    /// The [`Origin::sequence`] of each node that an operator of the graph recorded, in order, with its vertex.
    pub vertices: Vec<(u64, usize)>,
}

enum Tape {
    /// No forward pass has begun.
    Blank,
    None,
    Kept {
        recording: Arc<Recording>,
        awaits_backward: bool,
        charge: Option<Charge>,
    },
    Released,
}

pub struct Results {
    pub outputs: Outputs,
    outputs_charge: Lock<Option<Charge>>,
    tape: Lock<Tape>,
    group: Arc<Group>,
    /// The group's capacity when this joined it. MXNet adds buffers when that grows, so executors that differ in it
    /// may not overlap there.
    capacity: usize,
}

impl Results {
    /// `specs` are those of the graph's entries.
    pub fn new(outputs: Outputs, graph: &Graph, specs: &[Spec], shared: Option<&Self>) -> Arc<Self> {
        let computed = graph.vertices.iter().filter(|vertex| vertex.op.is_some());
        let size = (computed.flat_map(|vertex| &specs[vertex.outputs.clone()]))
            .fold(0usize, |size, spec| size.saturating_add(spec.bytes()));
        let group = shared.map_or_else(Arc::default, |shared| shared.group.clone());
        let capacity = group.capacity.fetch_max(size, Relaxed).max(size);
        Arc::new(Self {
            outputs,
            outputs_charge: Lock::default(),
            tape: Lock::new(Tape::Blank),
            group,
            capacity,
        })
    }

    /// Makes room for a forward pass. Beyond the budgets, the group keeps the outputs of only one earlier pass, as a
    /// lone executor does: those of the last other executor to have run.
    pub fn begin_pass(self: &Arc<Self>) -> Result<()> {
        drop(self.tape.replace(Tape::None));
        drop(self.outputs_charge.replace(None));
        // Dropping a tape may call back into the program, so the list is not locked meanwhile.
        let (mut holders, this) = (self.group.holders.replace(Vec::new()), Arc::downgrade(self));
        holders.retain(|holder| holder.strong_count() > 0 && !holder.ptr_eq(&this));
        if let Some(previous) = holders.pop().and_then(|holder| holder.upgrade()) {
            holders.retain(|holder| holder.upgrade().is_some_and(|holder| !holder.trim(self.capacity)));
            previous.trim_tape(previous.capacity != self.capacity);
            holders.push(Arc::downgrade(&previous));
            if self.outputs.bytes() > Budget::BYTES {
                self.outputs.release();
            }
        }
        let outcome = heap::push(&mut holders, this);
        drop(self.group.holders.replace(holders));
        outcome
    }

    /// Frees what the budgets don't cover. Returns false if it has to leave an output, such as one with views, or
    /// one that a pass at this `capacity` would not overwrite in MXNet.
    fn trim(&self, capacity: usize) -> bool {
        if capacity != self.capacity {
            self.trim_tape(false);
            return false;
        }
        let charge = self.group.outputs.charge(self.outputs.bytes());
        if charge.is_some() {
            drop(self.outputs_charge.replace(charge));
            self.trim_tape(false);
            return true;
        }
        // First, because it may share the outputs' memory.
        drop(self.tape.replace(Tape::Released));
        self.outputs.release();
        self.outputs.bytes() == 0
    }

    fn trim_tape(&self, spares_pending: bool) {
        let mut tape = self.tape.lock();
        let Tape::Kept { recording, awaits_backward, charge: charge @ None } = &mut *tape else { return };
        if spares_pending && *awaits_backward {
            return;
        }
        *charge = tape_bytes(&recording.origins).ok().and_then(|bytes| self.group.tapes.charge(bytes));
        if charge.is_none() {
            drop(tape);
            drop(self.tape.replace(Tape::Released));
        }
    }

    pub fn keep_tape(&self, recording: Recording, awaits_backward: bool) {
        drop(self.tape.replace(Tape::Kept { recording: Arc::new(recording), awaits_backward, charge: None }));
    }

    pub fn has_run(&self) -> bool {
        !matches!(*self.tape.lock(), Tape::Blank)
    }

    /// For a backward pass.
    pub fn recording(&self) -> Result<Arc<Recording>> {
        match &mut *self.tape.lock() {
            Tape::Kept { recording, awaits_backward, .. } => {
                *awaits_backward = false;
                Ok(recording.clone())
            }
            Tape::Blank | Tape::None => bail!("backward needs a forward pass that succeeded"),
            Tape::Released => bail!(
                "the forward pass has given its memory to a later one of an executor that shares it, such as \
                 another bucket's; call backward before that pass, or forward again"
            ),
        }
    }
}
