//! The tape's claims on values.
//!
//! A lease stands for the present value of some bytes of a block. By itself it only watches them, and the value is
//! gone once they are freed or overwritten. While anyone has a [`Hold`] on it, the value can always be had: it is in
//! memory, or on the host, or has a [`Route`] by which to compute it again. Only a write revokes that, or a
//! shortage once the value is expendable.

use std::any::Any;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use crate::error::Error;
use crate::memory::Block;
use crate::sync::Lock;

/// Counts the uses of all leases.
static CLOCK: AtomicU64 = AtomicU64::new(0);

pub struct Lease {
    /// Within the block that it was taken on.
    pub range: Range<usize>,
    /// Nothing else is locked, allocated or freed under this lock, so a request for memory may take it at any time.
    state: Lock<State>,
}

struct State {
    place: Place,
    holds: usize,
    used_at: u64,
    /// How many gradients read it, and how many of them have in this backward pass.
    readers: usize,
    reads: usize,
    /// Whether it has served its purpose, so that it may be revoked to save memory or a copy.
    is_expendable: bool,
}

/// A block comes with the offset of the bytes in it.
enum Place {
    Watched(Weak<Block>, usize),
    Held(Arc<Block>, usize),
    OnHost(Arc<Block>),
    Evicted(Box<Route>),
    Revoked(Error),
}

impl Place {
    const GONE: Self = Self::Watched(Weak::new(), 0);
}

pub enum Found {
    Here(Arc<Block>, usize),
    OnHost(Arc<Block>),
    /// With the step of its route.
    Evicted(Arc<dyn Any + Send + Sync>),
    Revoked(Error),
    Gone,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    /// It is held, and nothing else keeps its block, which has this many bytes.
    Spare(usize),
    /// It needs no computing, but giving it up would free nothing.
    Fixed,
    OnHost,
    Evicted,
    Gone,
}

impl Lease {
    pub(super) fn on(block: &Arc<Block>, range: Range<usize>) -> Self {
        let place = Place::Watched(Arc::downgrade(block), range.start);
        let state = State { place, holds: 0, used_at: 0, readers: 0, reads: 0, is_expendable: false };
        Self { range, state: Lock::new(state) }
    }

    pub fn touch(&self) {
        let mut state = self.state.lock();
        (state.used_at, state.is_expendable) = (CLOCK.fetch_add(1, Relaxed), false);
    }

    /// Notes one more gradient that will read it.
    pub fn add_reader(&self) {
        self.state.lock().readers += 1;
    }

    pub fn is_read(&self) -> bool {
        self.state.lock().readers > 0
    }

    pub fn note_read(&self) {
        self.state.lock().reads += 1;
    }

    pub fn forget_reads(&self) {
        self.state.lock().reads = 0;
    }

    /// It stays so until its next use.
    pub fn set_expendable(&self, is_expendable: bool) {
        self.state.lock().is_expendable = is_expendable;
    }

    pub fn is_expendable(&self) -> bool {
        self.state.lock().is_expendable
    }

    /// Also gives the time since its last use, which has no end once a backward pass is done with it.
    pub fn presence(&self) -> (Presence, f64) {
        let state = self.state.lock();
        let presence = match &state.place {
            Place::Held(block, _) if block.is_pooled() && Arc::strong_count(block) == 1 => {
                Presence::Spare(block.len())
            }
            Place::Held(..) => Presence::Fixed,
            Place::Watched(block, _) if block.strong_count() > 0 => Presence::Fixed,
            Place::OnHost(_) => Presence::OnHost,
            Place::Evicted(_) => Presence::Evicted,
            Place::Watched(..) | Place::Revoked(_) => Presence::Gone,
        };
        let is_spent = state.is_expendable || (state.reads > 0 && state.reads >= state.readers);
        (
            presence,
            if is_spent {
                f64::INFINITY
            } else {
                CLOCK.load(Relaxed).saturating_sub(state.used_at) as f64 + 1.0
            },
        )
    }

    pub fn find(&self) -> Found {
        match &self.state.lock().place {
            Place::Watched(block, offset) => {
                block.upgrade().map_or(Found::Gone, |block| Found::Here(block, *offset))
            }
            Place::Held(block, offset) => Found::Here(block.clone(), *offset),
            Place::OnHost(block) => Found::OnHost(block.clone()),
            Place::Evicted(route) => Found::Evicted(route.step.clone()),
            Place::Revoked(error) => Found::Revoked(error.clone()),
        }
    }

    pub(super) fn holds_block(&self, block: &Arc<Block>) -> bool {
        matches!(&self.state.lock().place, Place::Held(own, _) if Arc::ptr_eq(own, block))
    }

    /// If the value is gone, it is held by way of `route`, or not at all.
    pub fn hold(self: &Arc<Self>, mut route: Option<Box<Route>>) -> Option<Hold> {
        let mut state = self.state.lock();
        if let Place::Watched(block, offset) = &state.place {
            state.place = match block.upgrade() {
                Some(block) => Place::Held(block, *offset),
                None => Place::Evicted(route.take()?),
            };
        } else if let Place::Revoked(_) = state.place {
            return None;
        }
        state.holds += 1;
        Some(Hold(Some(self.clone())))
    }

    /// Changes the place of a held value if `may` allows, and says whether it did.
    fn relocate(&self, place: Place, may: impl FnOnce(&Place) -> bool) -> bool {
        let mut state = self.state.lock();
        let is_changed = state.holds > 0 && may(&state.place);
        let unused = if is_changed { std::mem::replace(&mut state.place, place) } else { place };
        drop(state);
        drop(unused);
        is_changed
    }

    /// Frees a spare value.
    pub fn evict(&self, route: Box<Route>) -> bool {
        self.relocate(
            Place::Evicted(route),
            |old| matches!(old, Place::Held(block, _) if Arc::strong_count(block) == 1),
        )
    }

    pub fn revoke(&self, reason: Error) -> bool {
        self.relocate(Place::Revoked(reason), |old| matches!(old, Place::Held(..)))
    }

    pub fn move_to_host(&self, copy: Block) -> bool {
        self.relocate(Place::OnHost(Arc::new(copy)), |old| matches!(old, Place::Held(..)))
    }

    /// Gives an absent value its place again, if anyone still wants it.
    pub fn put_back(&self, block: Arc<Block>, offset: usize) -> bool {
        self.relocate(Place::Held(block, offset), |old| matches!(old, Place::Evicted(_) | Place::OnHost(_)))
    }

    /// For a writer, which has copied the bytes or says why not.
    pub fn move_aside(&self, copy: Result<Arc<Block>, Error>) {
        self.relocate(copy.map_or_else(Place::Revoked, |copy| Place::Held(copy, 0)), |old| {
            matches!(old, Place::Held(..))
        });
    }
}

/// Keeps a lease's value within reach.
pub struct Hold(Option<Arc<Lease>>);

impl Hold {
    pub fn lease(&self) -> &Arc<Lease> {
        self.0.as_ref().expect("a hold has its lease until it is dropped")
    }

    /// The last one leaves the value's place for the caller to drop.
    fn release(&mut self) -> Option<Place> {
        let lease = self.0.take()?;
        let mut state = lease.state.lock();
        state.holds -= 1;
        let watched = match &state.place {
            _ if state.holds > 0 => return None,
            Place::Held(block, offset) => Place::Watched(Arc::downgrade(block), *offset),
            _ => Place::GONE,
        };
        (state.readers, state.reads) = (0, 0);
        Some(std::mem::replace(&mut state.place, watched))
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.release();
    }
}

/// How to compute a value again: a step, and holds on all that it reads.
pub struct Route {
    step: Arc<dyn Any + Send + Sync>,
    inputs: Vec<Hold>,
    /// Links the routes that are waiting to be dropped.
    next_orphan: Option<Box<Route>>,
}

impl Route {
    pub fn new(step: Arc<dyn Any + Send + Sync>, inputs: Vec<Hold>) -> Box<Self> {
        Box::new(Self { step, inputs, next_orphan: None })
    }
}

/// Routes may lead back through a million values, so dropping one must neither recurse nor allocate.
impl Drop for Route {
    fn drop(&mut self) {
        let (mut inputs, mut orphans) = (std::mem::take(&mut self.inputs), None);
        loop {
            for mut input in inputs {
                if let Some(Place::Evicted(mut route)) = input.release() {
                    route.next_orphan = orphans;
                    orphans = Some(route);
                }
            }
            let Some(mut orphan) = orphans else { return };
            (inputs, orphans) = (std::mem::take(&mut orphan.inputs), orphan.next_orphan.take());
        }
    }
}
