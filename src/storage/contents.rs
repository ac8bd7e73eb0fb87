//! What a storage holds: its block, what is known of the elements, and the tape's claims on them.

use std::ops::Range;
use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use super::{Lease, Status};
use crate::error::Result;
use crate::memory::{Block, heap};
use crate::sync::Lock;

pub struct Contents {
    /// Snapshots and leases share the block; a writer must own it alone.
    block: Arc<Block>,
    pub status: Status,
    /// Someone outside knows the address, so the block is never replaced or shared.
    pub is_exposed: bool,
    /// Those of the present block. Unlike a snapshot, one is known here, so a writer can move just its bytes aside, or
    /// revoke it if there is no memory for them. Readers add to the list, hence the lock.
    leases: Lock<SmallVec<[Weak<Lease>; 1]>>,
}

impl Contents {
    #[inline(always)]
    pub fn new(block: Arc<Block>, status: Status, is_exposed: bool) -> Self {
        Self { block, status, is_exposed, leases: Lock::default() }
    }

    #[inline]
    pub fn block(&self) -> &Arc<Block> {
        &self.block
    }

    /// The block, if nothing shares it. Leases that only watch it lose their values.
    #[inline]
    pub fn own_block(&mut self) -> Option<&mut Block> {
        if Arc::weak_count(&self.block) > 0 && Arc::strong_count(&self.block) == 1 {
            self.lose_watchers();
        }
        Arc::get_mut(&mut self.block)
    }

    #[inline(never)]
    fn lose_watchers(&mut self) {
        match Arc::try_unwrap(std::mem::replace(&mut self.block, Arc::new(Block::empty()))) {
            Ok(block) => {
                *Arc::get_mut(&mut self.block).expect("it is new") = block;
                self.forget_leases();
            }
            Err(shared) => self.block = shared,
        }
    }

    pub fn is_watched(&self) -> bool {
        Arc::weak_count(&self.block) > 0 || Arc::strong_count(&self.block) > 1
    }

    /// Lets the next write revoke the leases that no gradient reads.
    pub fn make_leases_expendable(&self) {
        self.leases
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|lease| !lease.is_read())
            .for_each(|lease| lease.set_expendable(true));
    }

    /// Whatever shares the old block keeps it.
    pub fn set_block(&mut self, block: Arc<Block>) {
        self.block = block;
        self.leases.get_mut().clear();
    }

    pub fn lease(&self, range: Range<usize>) -> Result<Arc<Lease>> {
        let mut leases = self.leases.lock();
        if let Some(same) =
            leases.iter().rev().take(4).filter_map(Weak::upgrade).find(|recent| recent.range == range)
        {
            return Ok(same);
        }
        if leases.len() == leases.capacity() {
            leases.retain(|lease| lease.strong_count() > 0);
            let more = leases.len();
            heap::attempt(more * size_of::<usize>(), || leases.try_reserve(more))?;
        }
        let lease = Arc::new(Lease::on(&self.block, range));
        heap::push_small(&mut leases, Arc::downgrade(&lease))?;
        Ok(lease)
    }

    /// The leases that hold the block, if it is only they that share it.
    pub fn only_leases(&mut self) -> Result<Option<Vec<Arc<Lease>>>> {
        let leases = heap::collect(
            self.leases
                .get_mut()
                .iter()
                .filter_map(Weak::upgrade)
                .filter(|lease| lease.holds_block(&self.block)),
        )?;
        Ok((Arc::strong_count(&self.block) == 1 + leases.len()).then_some(leases))
    }

    /// For a writer that has moved or revoked them all.
    pub fn forget_leases(&mut self) {
        self.leases.get_mut().clear();
    }
}
