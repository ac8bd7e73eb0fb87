//! Small results outlast the pass that ends large ones, since programs may well look at them later.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The bytes that have been spent.
#[derive(Clone, Default)]
pub struct Budget(Arc<AtomicUsize>);

/// A part of a budget, which goes back when this is dropped.
pub struct Charge(Budget, usize);

impl Budget {
    pub const BYTES: usize = 4 << 20;

    pub fn charge(&self, bytes: usize) -> Option<Charge> {
        let spend = |spent: usize| Some(spent.saturating_add(bytes)).filter(|&total| total <= Self::BYTES);
        self.0.fetch_update(Relaxed, Relaxed, spend).ok().map(|_| Charge(self.clone(), bytes))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.0.fetch_sub(self.1, Relaxed);
    }
}
