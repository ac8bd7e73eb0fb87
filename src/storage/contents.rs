//! What a storage holds: its block, what is known of the elements, and the tape's claims on them.

use std::ops::Range;
use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use super::Status;
use crate::error::Result;
use crate::memory::{Block, heap};
use crate::sync::Lock;

pub struct Contents {
    /// Snapshots and leases share the block; a writer must own it alone.
    block: Arc<Block>,
    pub status: Status,
    /// Someone outside knows the address, so the block is never replaced or shared.
    pub is_exposed: bool,
    /// Those of the present block. Readers add to the list, hence the lock.
    leases: Lock<SmallVec<[Weak<Lease>; 1]>>,
}

/// A claim on the present value of some bytes of a block. Unlike a snapshot it is known to the block's storage, so a
/// writer can move just those bytes aside, or revoke it if there is no memory for them.
pub struct Lease {
    /// Within the block that it was taken on.
    pub range: Range<usize>,
    /// The block that holds the bytes and where they start, or why they were given up.
    pub place: Lock<Result<(Arc<Block>, usize)>>,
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

    /// The block, if nothing shares it.
    #[inline]
    pub fn own_block(&mut self) -> Option<&mut Block> {
        Arc::get_mut(&mut self.block)
    }

    /// Whatever shares the old block keeps it.
    pub fn set_block(&mut self, block: Arc<Block>) {
        self.block = block;
        self.leases.get_mut().clear();
    }

    pub fn lease(&self, range: Range<usize>) -> Result<Arc<Lease>> {
        let mut leases = self.leases.lock();
        if let Some(same) = leases.last().and_then(Weak::upgrade).filter(|last| last.range == range) {
            return Ok(same);
        }
        if leases.len() == leases.capacity() {
            leases.retain(|lease| lease.strong_count() > 0);
            let more = leases.len();
            heap::attempt(more * size_of::<usize>(), || leases.try_reserve(more))?;
        }
        let place = Lock::new(Ok((self.block.clone(), range.start)));
        let lease = Arc::new(Lease { range, place });
        heap::push_small(&mut leases, Arc::downgrade(&lease))?;
        Ok(lease)
    }

    /// The leases, if it is only they that share the block.
    pub fn only_leases(&mut self) -> Result<Option<Vec<Arc<Lease>>>> {
        let leases = heap::collect(self.leases.get_mut().iter().filter_map(Weak::upgrade))?;
        Ok((Arc::strong_count(&self.block) == 1 + leases.len()).then_some(leases))
    }

    /// For a writer that has moved or revoked them all.
    pub fn forget_leases(&mut self) {
        self.leases.get_mut().clear();
    }
}
