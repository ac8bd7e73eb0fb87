//! Clears the failed gradients that a later batch doesn't overwrite, such as those of a head that few batches use. They
//! would otherwise fail every step that looks at all the gradients, as clipping by their norm does.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::tape::Variable;
use crate::error::Result;
use crate::sync::Lock;

/// The variables whose gradients a backward pass has left failed, by their addresses.
static FAILED: Lock<BTreeMap<usize, Weak<Variable>>> = Lock::new(BTreeMap::new());

/// Takes the variables whose gradients a pass has overwritten, each with whether it has failed. A pass that mends one and
/// fails none belongs to a later batch, and not to another device or loss of the bad one.
pub fn settle<'a>(written: impl Iterator<Item = (&'a Arc<Variable>, bool)> + Clone) -> Result<()> {
    let mut failed = FAILED.lock();
    let has_failed = written.clone().any(|(_, has_failed)| has_failed);
    if failed.is_empty() && !has_failed {
        return Ok(());
    }
    failed.retain(|_, variable| variable.strong_count() > 0);
    let mut has_mended = false;
    for (variable, has_failed) in written {
        crate::memory::heap::check()?;
        let key = Arc::as_ptr(variable).addr();
        match has_failed {
            true => drop(failed.insert(key, Arc::downgrade(variable))),
            false => has_mended |= failed.remove(&key).is_some(),
        }
    }
    if has_failed || !has_mended {
        return Ok(());
    }
    let stale = std::mem::take(&mut *failed);
    drop(failed);
    let mut gradients = stale.values().filter_map(Weak::upgrade).map(|variable| variable.gradient.clone());
    gradients.try_for_each(|gradient| if gradient.is_lost() { gradient.clear() } else { Ok(()) })
}
