//! The memory behind an array and its views, and the locks that order access to it.

use std::sync::{Arc, PoisonError};

use smallvec::SmallVec;

use super::{Contents, Turns};
use crate::device::Device;
use crate::error::Result;
use crate::memory::heap;
use crate::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

pub struct Storage {
    pub device: Device,
    /// The size in bytes, which never changes.
    pub len: usize,
    /// The block's address once it has been given out, and until then 0. Another storage may then be the same memory.
    pub exposed_at: std::sync::atomic::AtomicUsize,
    pub turns: Turns,
    contents: RwLock<Contents>,
}

impl Storage {
    #[inline(always)]
    pub fn new(device: Device, len: usize, contents: Contents) -> Arc<Self> {
        let (turns, contents) = (Turns::default(), RwLock::new(contents));
        Arc::new(Self { device, len, exposed_at: 0.into(), turns, contents })
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Contents> {
        self.contents.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, Contents> {
        self.contents.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn key(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

enum Guard<'a> {
    Read(RwLockReadGuard<'a, Contents>),
    Write(RwLockWriteGuard<'a, Contents>),
}

/// All the locks of one operator. Each is taken once and in address order, so calls can't deadlock.
#[derive(Default)]
pub struct Locks<'a>(SmallVec<[(usize, Guard<'a>); 6]>);

impl<'a> Locks<'a> {
    /// Each request says whether it is for writing. All are read before any lock is taken. The set must hold none yet;
    /// it is filled in place because moving a full one costs as much as taking it.
    #[inline]
    pub fn take(&mut self, requests: impl Iterator<Item = (&'a Storage, bool)>) -> Result<()> {
        let mut sorted = SmallVec::<[_; 6]>::new();
        heap::extend_small(&mut sorted, requests)?;
        sorted.sort_unstable_by_key(|&(storage, writes)| (storage.key(), !writes));
        let mut last = 0;
        let distinct =
            sorted.iter().filter(|(storage, _)| std::mem::replace(&mut last, storage.key()) != last);
        let lock = |&(storage, writes): &(&'a Storage, bool)| {
            (storage.key(), if writes { Guard::Write(storage.write()) } else { Guard::Read(storage.read()) })
        };
        heap::extend_small(&mut self.0, distinct.map(lock))
    }

    #[inline]
    fn position(&self, storage: &Storage) -> usize {
        self.0.binary_search_by_key(&storage.key(), |&(key, _)| key).expect("the storage was not locked")
    }

    #[inline]
    pub fn contents(&self, storage: &Storage) -> &Contents {
        match &self.0[self.position(storage)].1 {
            Guard::Read(contents) => contents,
            Guard::Write(contents) => contents,
        }
    }

    pub fn contents_mut(&mut self, storage: &Storage) -> &mut Contents {
        let position = self.position(storage);
        match &mut self.0[position].1 {
            Guard::Write(contents) => contents,
            Guard::Read(_) => panic!("the storage was not locked for writing"),
        }
    }
}
