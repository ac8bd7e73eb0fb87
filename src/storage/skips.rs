//! The updates that were skipped lately. Once a failure has been raised, a skip leaves no mark on its target, and yet two
//! things depend on it.
//!
//! - An optimizer that is several calls must not go on to move a weight by state that has missed its gradient. Adamax
//!   would divide 0 by 0 in a first step.
//! - State that is kept by `v = 0.9 * v + g` stays failed, and so would have every later update skipped in silence.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use super::failure::{Failure, now};
use super::lineage::{Id, Lineage, Sources};
use super::mark::Cause;
use crate::sync::Lock;

struct Skip {
    failure: Weak<Failure>,
    time: u64,
    depth: u64,
    /// Whether that was more than at the skip before.
    has_deepened: bool,
    /// Those of the value that the target missed, if it is an optimizer's state.
    sources: Option<Sources>,
}

/// The latest skip of each target.
static SKIPS: Lock<BTreeMap<Id, Skip>> = Lock::new(BTreeMap::new());
const MAX_SKIPS: usize = 1 << 13;
/// Whether there are any.
static HAS_SKIPS: AtomicBool = AtomicBool::new(false);
/// A step lasts from one backward pass to the next, on any thread.
static STEP_START: AtomicU64 = AtomicU64::new(0);

pub fn begin_backward_pass() {
    STEP_START.store(now(), Relaxed);
    if HAS_SKIPS.load(Relaxed) {
        let mut skips = SKIPS.lock();
        skips.retain(|_, skip| {
            skip.sources = None;
            skip.failure.strong_count() > 0
        });
        HAS_SKIPS.store(!skips.is_empty(), Relaxed);
    }
}

/// Notes a skip. Returns whether the program must be told anew: it has heard nothing since the last skip of this target,
/// for a failure that it keeps computing on. The chain from that failure has then grown, across a backward pass or twice.
pub(super) fn note(target: Id, cause: &Cause, is_optimizer_state: bool) -> bool {
    let (mut skips, failure) = (SKIPS.lock(), Arc::downgrade(&cause.failure));
    let earlier = skips
        .remove(&target)
        .filter(|earlier| earlier.failure.ptr_eq(&failure) && earlier.depth < cause.depth);
    if skips.len() == MAX_SKIPS {
        // The newest targets are the likeliest to be temporaries.
        skips.pop_last();
    }
    HAS_SKIPS.store(true, Relaxed);
    let sources = is_optimizer_state.then(|| cause.sources.clone());
    skips.insert(
        target,
        Skip { failure, time: now(), depth: cause.depth, has_deepened: earlier.is_some(), sources },
    );
    earlier.is_some_and(|earlier| {
        (earlier.has_deepened || earlier.time < STEP_START.load(Relaxed))
            && cause.failure.is_raised()
            && !cause.failure.was_raised_since(earlier.time)
    })
}

/// Why `target` must not be updated by a value of this lineage: it uses state that has, in this step, missed a value
/// computed from `target`.
#[inline]
pub(super) fn missed(lineage: &Lineage, target: Id) -> Option<Cause> {
    let skips = HAS_SKIPS.load(Relaxed).then(|| SKIPS.lock())?;
    lineage.ids().filter(|&state| state != target).find_map(|state| {
        let skip = skips.get(&state)?;
        let sources = skip.sources.clone().filter(|sources| sources.contains(target))?;
        Some(Cause { failure: skip.failure.upgrade()?, sources, is_of_gradient: true, depth: 0 })
    })
}
