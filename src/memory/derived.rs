//! Copies that are made once and used many times, such as packed weights.
//!
//! They are part of the host pool's cache: they count towards its limit but not as live, and the pool takes back those
//! that are not in use before it refuses a request. So whoever asks for one must be able to do without.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::num::NonZeroUsize;
use std::ops::Deref;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use once_cell::race::OnceNonZeroUsize;

use super::host;
use super::pool::Pool;

/// Which of an owner's copies is meant.
pub type Variant = [usize; 6];

/// Stands for the present value of something that copies are derived from. They go when it does.
#[derive(Default)]
pub struct CacheKey {
    /// A number that no other value has had, from the time that a copy is first asked for.
    number: OnceNonZeroUsize,
}

impl CacheKey {
    fn number(&self) -> u64 {
        static TAKEN: AtomicUsize = AtomicUsize::new(0);
        self.number.get_or_init(|| NonZeroUsize::MIN.saturating_add(TAKEN.fetch_add(1, Relaxed))).get() as u64
    }

    /// The copy, if there is one.
    pub fn find<T: Pod>(&self, variant: Variant) -> Option<Derived<'_, T>> {
        let (pool, name) = (host::pool().ok()?, (self.number(), variant));
        let (address, bytes) = pool.with_copies(|copies| copies.borrow(&name))?;
        Some(Derived {
            pool,
            name,
            address,
            len: bytes / size_of::<T>(),
            is_filled: true,
            borrow: PhantomData,
        })
    }

    /// The copy, which `fill` makes if there is none yet. Gives nothing if there is no room for `len` elements, or
    /// while another thread is making it.
    pub fn derive<T: Pod>(
        &self,
        variant: Variant,
        len: usize,
        fill: impl FnOnce(&mut [T]),
    ) -> Option<Derived<'_, T>> {
        if let Some(found) = self.find(variant) {
            return Some(found);
        }
        let (pool, name) = (host::pool().ok()?, (self.number(), variant));
        let address =
            pool.allocate_copy(name, len.checked_mul(size_of::<T>()).filter(|&bytes| bytes > 0)?)?;
        let mut copy = Derived { pool, name, address, len, is_filled: false, borrow: PhantomData };
        // SAFETY: the pool has set this mapped memory aside, and lends it to nobody else until it is filled.
        fill(unsafe { std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(address), len) });
        copy.is_filled = true;
        Some(copy)
    }
}

impl Drop for CacheKey {
    #[inline]
    fn drop(&mut self) {
        if let Some(number) = self.number.get()
            && let Ok(pool) = host::pool()
        {
            pool.free_copies(number.get() as u64);
        }
    }
}

/// A copy that is in use.
pub struct Derived<'a, T> {
    pool: &'static Pool,
    name: Name,
    address: usize,
    len: usize,
    /// It stays false if filling panics.
    is_filled: bool,
    borrow: PhantomData<(&'a CacheKey, &'a [T])>,
}

impl<T: Pod> Deref for Derived<'_, T> {
    type Target = [T];
    fn deref(&self) -> &[T] {
        // SAFETY: the pool keeps a copy that is in use, and nobody writes to one that has been filled.
        unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(self.address), self.len) }
    }
}

impl<T> Drop for Derived<'_, T> {
    fn drop(&mut self) {
        self.pool.with_copies(|copies| copies.give_back(&self.name, self.is_filled));
    }
}

/// An owner's number, and which copy.
pub(super) type Name = (u64, Variant);

struct Entry {
    address: usize,
    bytes: usize,
    users: usize,
    is_filled: bool,
}

/// A pool's list of its copies.
///
/// When it is full it takes no more. Networks use their weights in a cycle, so making room would evict each copy just
/// before its next use.
#[derive(Default)]
pub(super) struct Copies {
    entries: BTreeMap<Name, Entry>,
    pub bytes: usize,
    pub max_bytes: usize,
}

impl Copies {
    const MAX_ENTRIES: usize = 4096;

    pub fn admits(&self, name: &Name, bytes: usize) -> bool {
        bytes <= self.max_bytes.saturating_sub(self.bytes)
            && self.entries.len() < Self::MAX_ENTRIES
            && !self.entries.contains_key(name)
    }

    /// The copy starts out in use by the caller, who fills it.
    pub fn add(&mut self, name: Name, address: usize, bytes: usize) {
        self.entries.insert(name, Entry { address, bytes, users: 1, is_filled: false });
        self.bytes += bytes;
    }

    pub fn borrow(&mut self, name: &Name) -> Option<(usize, usize)> {
        let entry = self.entries.get_mut(name).filter(|entry| entry.is_filled)?;
        entry.users += 1;
        Some((entry.address, entry.bytes))
    }

    pub fn give_back(&mut self, name: &Name, is_filled: bool) {
        if let Some(entry) = self.entries.get_mut(name) {
            (entry.users, entry.is_filled) = (entry.users - 1, is_filled);
        }
    }

    /// Removes a copy that is not in use, of one owner or of any, and returns its address and size.
    pub fn remove_idle(&mut self, cache_key: Option<u64>) -> Option<(usize, usize)> {
        let names = (cache_key.unwrap_or(0), [0; _])..=(cache_key.unwrap_or(u64::MAX), [usize::MAX; _]);
        let name = *self.entries.range(names).find(|(_, entry)| entry.users == 0)?.0;
        let Entry { address, bytes, .. } = self.entries.remove(&name)?;
        self.bytes -= bytes;
        Some((address, bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fault;

    const VARIANT: Variant = [1; _];

    #[test]
    fn a_copy_is_made_once_for_each_key_and_variant() {
        let (keys, mut made) = ([CacheKey::default(), CacheKey::default()], 0u32);
        for (cache_key, variant, expected) in
            [(0, VARIANT, 1), (1, VARIANT, 2), (0, [2; _], 3), (0, VARIANT, 1), (1, VARIANT, 2)]
        {
            let fill = |copy: &mut [u32]| {
                made += 1;
                copy.fill(made);
            };
            assert_eq!(*keys[cache_key].derive(variant, 5, fill).unwrap(), [expected; 5]);
        }
    }

    #[test]
    fn a_copy_is_not_lent_before_it_is_filled() {
        let cache_key = CacheKey::default();
        let outcome = fault::catch(|| {
            cache_key.derive::<u8>(VARIANT, 1, |_| {
                assert!(cache_key.derive::<u8>(VARIANT, 1, |_| {}).is_none());
                panic!("filling failed");
            });
            Ok(())
        });
        assert!(outcome.unwrap_err().to_string().contains("filling failed"));
        assert!(cache_key.find::<u8>(VARIANT).is_none());
    }

    #[test]
    fn only_idle_copies_are_removed() {
        let mut copies = Copies { max_bytes: 300, ..Copies::default() };
        (1..=3).for_each(|cache_key| copies.add((cache_key, VARIANT), cache_key as usize, 100));
        assert!(!copies.admits(&(4, VARIANT), 1));
        (2..=3).for_each(|cache_key| copies.give_back(&(cache_key, VARIANT), true));
        assert_eq!(copies.remove_idle(Some(3)), Some((3, 100)));
        assert_eq!([(); 2].map(|()| copies.remove_idle(None)), [Some((2, 100)), None]);
        assert!(copies.admits(&(4, VARIANT), 200) && !copies.admits(&(1, VARIANT), 1));
    }
}
