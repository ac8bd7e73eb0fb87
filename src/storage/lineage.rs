//! Which arrays a value was computed from. It tells an update, such as `v[:] = 0.9 * v + g`, from any other write.
//!
//! `0.9 * v` is sound, and may be computed before anything has failed, so every value keeps its nearest ancestors. That
//! takes no allocation. A failed value keeps many more, as [`Sources`].

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::error::Result;
use crate::memory::heap;

/// Names a storage and all its views, and no other for the life of the process. Older ones sort first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(u64);

impl Id {
    const NONE: Self = Self(0);

    #[inline]
    pub(super) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

const NEAREST: usize = 8;

/// Distinct ids, nearest first.
#[derive(Clone, Copy, Default)]
struct Nearest([Id; NEAREST]);

impl Nearest {
    /// Adds it, unless it is there or the list is full.
    #[inline(always)]
    fn add(&mut self, id: Id) {
        if let Some(place) = self.0.iter_mut().find(|place| **place == id || **place == Id::NONE) {
            *place = id;
        }
    }

    /// Adds the first of each list, then the second of each, and so on.
    #[inline]
    fn interleave<'a>(&mut self, lists: impl Iterator<Item = &'a Self> + Clone) {
        for depth in 0..NEAREST {
            let mut ids = lists.clone().map(|list| list.0[depth]).filter(|&id| id != Id::NONE).peekable();
            if ids.peek().is_none() || self.0[NEAREST - 1] != Id::NONE {
                return;
            }
            ids.for_each(|id| self.add(id));
        }
    }
}

/// A value's nearest ancestors. Those that were loaded or written in place are the likely targets of an update, so they
/// are kept apart, where a long formula's temporaries can't crowd them out.
#[derive(Clone, Copy, Default)]
pub(super) struct Lineage {
    stored: Nearest,
    computed: Nearest,
}

impl Lineage {
    #[inline(always)]
    pub fn add_parent(&mut self, id: Id, is_stored: bool) {
        if is_stored { self.stored.add(id) } else { self.computed.add(id) }
    }

    /// Takes the lineages of the parents, once all those have been added.
    pub fn add_ancestors<'a>(&mut self, parents: impl Iterator<Item = &'a Self> + Clone) {
        self.stored.interleave(parents.clone().map(|parent| &parent.stored));
        self.computed.interleave(parents.map(|parent| &parent.computed));
    }

    pub fn only(stored: Id) -> Self {
        let mut lineage = Self::default();
        lineage.add_parent(stored, true);
        lineage
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.stored.0[0] == Id::NONE && self.computed.0[0] == Id::NONE
    }

    #[inline]
    pub fn contains(&self, id: Id) -> bool {
        self.stored.0.contains(&id) || self.computed.0.contains(&id)
    }

    pub fn ids(&self) -> impl Iterator<Item = Id> {
        self.stored.0.into_iter().chain(self.computed.0).filter(|&id| id != Id::NONE)
    }
}

/// The ancestors of a failed value, in order.
#[derive(Clone, Default)]
pub(super) struct Sources(Arc<Vec<Id>>);

impl Sources {
    /// A failed value can be computed on for ever, so there is a bound. The oldest ancestors stay, since weights and
    /// states are older than the temporaries of a step.
    const MAX_INHERITED: usize = 1024;

    pub fn of<'a>(near: impl Iterator<Item = Id>, inherited: impl Iterator<Item = &'a Self>) -> Result<Self> {
        let tidy = |ids: &mut Vec<Id>| {
            ids.sort_unstable();
            ids.dedup();
        };
        let mut ids = Vec::new();
        for Self(more) in inherited {
            heap::reserve(&mut ids, more.len())?;
            ids.extend_from_slice(more);
            if ids.len() > Self::MAX_INHERITED {
                tidy(&mut ids);
                ids.truncate(Self::MAX_INHERITED);
            }
        }
        near.into_iter().try_for_each(|id| heap::push(&mut ids, id))?;
        tidy(&mut ids);
        Ok(Self(Arc::new(ids)))
    }

    pub fn contains(&self, id: Id) -> bool {
        self.0.binary_search(&id).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of<'a>(parents: impl Iterator<Item = (Id, bool, &'a Lineage)> + Clone) -> Lineage {
        let mut lineage = Lineage::default();
        parents.clone().for_each(|(id, is_stored, _)| lineage.add_parent(id, is_stored));
        lineage.add_ancestors(parents.map(|(.., own)| own));
        lineage
    }

    #[test]
    fn a_stored_ancestor_outlasts_any_number_of_temporaries() {
        let (weight, mut temporaries) = (Id::new(), Vec::new());
        let mut lineage = Lineage::only(weight);
        for _ in 0..100 {
            temporaries.push(Id::new());
            lineage = of([(temporaries[temporaries.len() - 1], false, &lineage)].into_iter());
        }
        assert!(lineage.contains(weight) && !lineage.contains(Id::new()));
        assert_eq!(temporaries.iter().position(|&id| lineage.contains(id)), Some(100 - NEAREST));
    }

    #[test]
    fn a_long_lineage_does_not_crowd_out_a_short_one() {
        let (state, others) = (Id::new(), [(); 20].map(|()| Id::new()));
        let none = Lineage::default();
        let long = of(others.iter().map(|&id| (id, true, &none)));
        let both = [(Id::new(), false, &long), (Id::new(), false, &Lineage::only(state))];
        assert!(of(both.into_iter()).contains(state));
    }

    #[test]
    fn sources_keep_the_oldest_and_the_nearest() {
        let ids: Vec<Id> = (0..3 * Sources::MAX_INHERITED).map(|_| Id::new()).collect();
        let grow = |sources, &id| Sources::of([id].into_iter(), [&sources].into_iter()).unwrap();
        let sources = ids.iter().fold(Sources::default(), grow);
        assert!(sources.contains(ids[0]) && sources.contains(ids[ids.len() - 1]));
        assert_eq!(sources.0.len(), Sources::MAX_INHERITED + 1);
    }
}
