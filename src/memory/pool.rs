//! The caching pool: size classes for small blocks, best fit for large ones, and a limit over both.

use std::ops::Range;

use super::arena::Arena;
use super::derived::{Copies, Name};
use super::history;
use super::limit::Limit;
use super::shortage::{self, Effort, Relief};
use crate::device::Device;
use crate::error::{ByteCount, Error, Result};
use crate::fault;
use crate::speculation::is_speculative;
use crate::sync::Lock;

/// Every block starts at a multiple of this.
pub const ALIGNMENT: usize = 64;
/// Small blocks come from segments of their own, so that a long-lived one never splits a large range.
const LARGEST_SMALL: usize = 256 << 10;
const SMALL_SEGMENT: usize = 2 << 20;
/// The most bytes that wait in the size classes; further small blocks merge back into their arena.
const CLASS_BUDGET: usize = 4 << 20;
/// Four classes for each doubling up to `LARGEST_SMALL`.
const CLASSES: usize = 4 * (LARGEST_SMALL / ALIGNMENT).ilog2() as usize;

/// Why a source gave no memory.
pub enum Refusal {
    /// There is too little. The sentence says how the source knows.
    Shortage(String),
    /// The source is broken, and returning cached memory won't help.
    Failure(Error),
}

/// The system behind a pool.
pub trait Backend: Send {
    /// Sizes are multiples of this.
    fn granule(&self) -> usize;
    /// Whether [`Backend::release`] takes part of a segment.
    fn releases_parts(&self) -> bool;
    /// If not, each block is a segment of exactly its size, so that a memory checker sees an overrun.
    fn caches(&self) -> bool {
        true
    }
    /// The memory of the whole device, which a limit in percent refers to.
    fn capacity(&self) -> Result<usize>;
    /// Checks that `bytes` more can be had without endangering the process. `limited` says that the
    /// user set a limit, which the pool has checked.
    fn admit(&mut self, bytes: usize, limited: bool) -> Result<(), Refusal>;
    fn acquire(&mut self, bytes: usize) -> Result<usize, Refusal>;
    /// Returns whether the system took the range back.
    fn release(&mut self, range: Range<usize>) -> bool;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Statistics {
    /// Bytes in blocks that are in use.
    pub live: usize,
    /// Bytes taken from the system: live and cached.
    pub reserved: usize,
    /// The most that `live` has been since the peak was last reset.
    pub peak: usize,
    pub limit: Option<usize>,
    pub allocations: u64,
    pub failures: u64,
    /// The bytes of each [`Effort`] so far.
    pub efforts: [u64; 3],
}

impl Statistics {
    fn count(&mut self, allocated: usize) {
        self.allocations += 1;
        self.live += allocated;
        self.peak = self.peak.max(self.live);
    }
}

pub struct Pool {
    device: Device,
    caches: bool,
    state: Lock<State>,
}

struct State {
    source: Box<dyn Backend>,
    small: Arena,
    large: Arena,
    /// Freed small blocks, ready for the next request of their size: the size, and their addresses.
    classes: [(usize, Vec<usize>); CLASSES],
    bytes_in_classes: usize,
    copies: Copies,
    /// The cache is kept while the pool holds less than this, up to four times its peak.
    floor: usize,
    /// A cache of less than this is kept at the tape's expense. See [`State::note_relief`].
    least_cache: usize,
    statistics: Statistics,
}

/// The size of the block that serves a request, and its class if it is small.
fn rounded(bytes: usize) -> (usize, Option<usize>) {
    let units = bytes.div_ceil(ALIGNMENT).max(1);
    if bytes > LARGEST_SMALL {
        return (units.saturating_mul(ALIGNMENT), None);
    }
    let shift = ((units - 1) | 4).ilog2() as usize - 2;
    let steps = units.div_ceil(1 << shift);
    ((steps << shift) * ALIGNMENT, Some(4 * shift + steps - 1))
}

impl Pool {
    pub fn new(device: Device, source: Box<dyn Backend>, limit: Option<Limit>) -> Result<Self> {
        let caches = source.caches();
        let state = State {
            source,
            small: Arena::default(),
            large: Arena::default(),
            classes: [const { (0, Vec::new()) }; CLASSES],
            bytes_in_classes: 0,
            copies: Copies::default(),
            floor: 0,
            least_cache: 0,
            statistics: Statistics::default(),
        };
        let pool = Self { device, caches, state: Lock::new(state) };
        pool.set_limit(limit)?;
        Ok(pool)
    }

    pub fn device(&self) -> Device {
        self.device
    }

    /// Blocks that are already live stay valid under a lower limit; further requests fail.
    pub fn set_limit(&self, limit: Option<Limit>) -> Result<()> {
        if limit.is_some() {
            shortage::withdraw(self.device);
        }
        let mut state = self.state.lock();
        state.statistics.limit = limit.map(|limit| state.bytes_of(limit)).transpose()?;
        if !state.within_limit(0) {
            state.give_up_everything();
        }
        Ok(())
    }

    pub fn statistics(&self) -> Statistics {
        self.state.lock().statistics
    }

    /// Returns the total.
    pub fn note(&self, effort: Effort, bytes: usize) -> u64 {
        let total = &mut self.state.lock().statistics.efforts[effort as usize];
        *total += bytes as u64;
        *total
    }

    pub fn reset_peak(&self) {
        let statistics = &mut self.state.lock().statistics;
        statistics.peak = statistics.live;
    }

    /// Returns all cached memory to the system.
    pub fn empty_cache(&self) {
        self.state.lock().give_up_everything();
    }

    /// What a request for `bytes` adds to the live bytes.
    pub(super) fn block_size(&self, bytes: usize) -> usize {
        if self.caches { rounded(bytes).0 } else { bytes }
    }

    /// Returns the address of `bytes` bytes, which must go back through [`Pool::free`].
    pub(super) fn allocate(&self, bytes: usize) -> Result<usize> {
        if !self.caches {
            return self.request(bytes, bytes, |state, _| state.acquire(bytes));
        }
        let (size, class) = rounded(bytes);
        self.request(bytes, size, |state, first_try| state.allocate(size, class, first_try))
    }

    /// As [`Pool::allocate`], unless that would take giving anything up. Finding no room is no failure.
    pub(super) fn allocate_if_room(&self, bytes: usize) -> Result<Option<usize>> {
        let (state, (size, class)) = (&mut *self.state.lock(), rounded(bytes));
        match if self.caches { state.allocate(size, class, true) } else { state.acquire(bytes) } {
            Ok(address) => {
                state.statistics.count(self.block_size(bytes));
                Ok(Some(address))
            }
            Err(Refusal::Shortage(_)) => Ok(None),
            Err(Refusal::Failure(error)) => Err(error),
        }
    }

    pub(super) fn free(&self, address: usize, bytes: usize) {
        let (size, class) = rounded(bytes);
        let state = &mut *self.state.lock();
        if !self.caches {
            // By way of the arena, which keeps a segment that the source doesn't take at once.
            state.statistics.live -= bytes;
            state.large.grow(address, bytes);
            return state.empty_cache();
        }
        state.statistics.live -= size;
        match class.map(|class| &mut state.classes[class]) {
            Some((class_size, addresses))
                if state.bytes_in_classes + size <= CLASS_BUDGET && addresses.len() < 1024 =>
            {
                *class_size = size;
                addresses.push(address);
                state.bytes_in_classes += size;
            }
            Some(_) => state.small.give_back(address, size),
            None => state.large.give_back(address, size),
        }
    }

    pub(super) fn limit_copies(&self, limit: Limit) -> Result<()> {
        let mut state = self.state.lock();
        state.copies.max_bytes = state.bytes_of(limit)?;
        Ok(())
    }

    pub(super) fn with_copies<T>(&self, work: impl FnOnce(&mut Copies) -> T) -> T {
        work(&mut self.state.lock().copies)
    }

    /// Finds room for a derived copy, unless that would take giving anything up. Finding none is no failure.
    pub(super) fn allocate_copy(&self, name: Name, bytes: usize) -> Option<usize> {
        let (state, (size, class)) = (&mut *self.state.lock(), rounded(bytes));
        let address = state.copies.admits(&name, bytes).then(|| state.allocate(size, class, true))?.ok()?;
        state.copies.add(name, address, bytes);
        Some(address)
    }

    pub(super) fn free_copies(&self, origin: u64) {
        self.state.lock().free_copies(Some(origin));
    }

    /// Counts memory that the caller maps itself against the limit, until [`Pool::refund`].
    pub(super) fn charge(&self, bytes: usize) -> Result<()> {
        self.request(bytes, bytes, |state, _| {
            state.admit(bytes)?;
            state.statistics.reserved += bytes;
            Ok(())
        })
    }

    pub(super) fn refund(&self, bytes: usize) {
        let statistics = &mut self.state.lock().statistics;
        statistics.live -= bytes;
        statistics.reserved -= bytes;
    }

    /// Runs `attempt`. If memory is short it tries again: without the cache, without the batches that were loaded
    /// ahead, and then without some of the tape. Speculation gets only what is free.
    fn request<T>(
        &self,
        bytes: usize,
        size: usize,
        attempt: impl Fn(&mut State, bool) -> Result<T, Refusal>,
    ) -> Result<T> {
        let is_short = |outcome: &Result<T, Refusal>| matches!(outcome, Err(Refusal::Shortage(_)));
        let (mut state, mut given_up) = (self.state.lock(), 0);
        let is_injected = fault::POOL_ALLOCATION.fires();
        let mut outcome = match is_injected {
            true => Err(Refusal::Shortage("The failure was injected.".into())),
            false => attempt(&mut state, true),
        };
        if is_short(&outcome) && is_speculative() {
            outcome = attempt(&mut state, false);
            if is_short(&outcome) {
                return Err(Error::out_of_memory(self.device, bytes as u128, "None is free."));
            }
        }
        let (mut keeps_cache, mut may_relieve) = (is_short(&outcome) && state.needs_its_cache(size), true);
        while is_short(&outcome) && !is_injected {
            let excess = state.excess(size);
            if !keeps_cache && (excess == 0 || !may_relieve) {
                outcome = state.without_cache(size, &attempt);
            }
            if !may_relieve || !is_short(&outcome) {
                break;
            }
            let least = if state.statistics.limit.is_some() { excess } else { state.unmet(size) };
            drop(state);
            let relief = if std::mem::take(&mut keeps_cache) {
                Some(shortage::relieve(self.device, 0))
            } else if shortage::withdraw(self.device) {
                None
            } else {
                let relief = shortage::relieve(self.device, least.max(1));
                (given_up, may_relieve) = (relief.given_up, relief.freed > 0);
                Some(relief)
            };
            state = self.state.lock();
            if let Some(relief) = relief {
                state.note_relief(relief);
            }
            outcome = attempt(&mut state, true);
        }
        let statistics = &mut state.statistics;
        match outcome {
            Ok(value) => {
                statistics.count(size);
                Ok(value)
            }
            Err(Refusal::Failure(error)) => Err(error),
            Err(Refusal::Shortage(reason)) => {
                statistics.failures += 1;
                let limit =
                    statistics.limit.map_or("none".into(), |limit| ByteCount::from(limit).to_string());
                let [live, cached] =
                    [statistics.live, statistics.reserved - statistics.live].map(ByteCount::from);
                let holders = history::failed(self.device, bytes, *statistics).unwrap_or_default();
                let tape = (given_up > 0)
                    .then(|| format!(" The tape had already given up {}.", ByteCount::from(given_up)));
                let state = format!(
                    "Limit {limit}, live {live}, cached {cached}.{}{holders} {reason}",
                    tape.unwrap_or_default()
                );
                Err(Error::out_of_memory(self.device, bytes as u128, state))
            }
        }
    }
}

impl State {
    fn bytes_of(&self, limit: Limit) -> Result<usize> {
        Ok(match limit {
            Limit::Bytes(bytes) => bytes,
            Limit::Share(share) => (self.source.capacity()? as f64 * share) as usize,
        })
    }

    fn allocate(&mut self, size: usize, class: Option<usize>, first_try: bool) -> Result<usize, Refusal> {
        if let Some(address) = class.and_then(|class| self.classes[class].1.pop()) {
            self.bytes_in_classes -= size;
            return Ok(address);
        }
        // Where a segment can only go back whole, a block that splits a far larger one would pin it.
        let splits_freely = class.is_some() || !first_try || self.source.releases_parts();
        let largest = if splits_freely { usize::MAX } else { size.saturating_mul(2).max(16 << 20) };
        if let Some(address) = self.arena(class).take(size, largest) {
            return Ok(address);
        }
        let wanted = match class {
            _ if !first_try => {
                Some(self.at_the_limit(size)).filter(|&ample| self.within_limit(ample)).unwrap_or(size)
            }
            Some(_) => SMALL_SEGMENT,
            None => self.with_room_to_grow(size),
        };
        let segment = wanted.checked_next_multiple_of(self.source.granule()).unwrap_or(usize::MAX);
        self.trim(size, segment);
        let start = self.acquire(segment)?;
        self.arena(class).grow(start, segment);
        let address = self.arena(class).take(size, usize::MAX);
        address.ok_or_else(|| Refusal::Failure(Error::internal("a new segment is too small")))
    }

    /// At a limit, segments come and go all the time. Whole huge pages are far quicker to fault in than small ones.
    fn at_the_limit(&self, size: usize) -> usize {
        let ample = size.checked_next_multiple_of(SMALL_SEGMENT).unwrap_or(size).max(2 * SMALL_SEGMENT);
        let has_room = self.statistics.limit.is_some() && self.excess(ample) == 0;
        if has_room && self.source.releases_parts() { ample } else { size }
    }

    /// A request that just misses a cached segment probably belongs to a shape that grows, so its segment gets
    /// a quarter more. That can't go back by itself, so it is added only while memory is plentiful.
    fn with_room_to_grow(&self, size: usize) -> usize {
        if self.source.releases_parts() || !self.large.has_free(size - size / 4..size) {
            return size;
        }
        let Statistics { reserved, limit, .. } = self.statistics;
        let plenty = self.source.capacity().map_or(0, |all| all.min(limit.unwrap_or(all)) / 2);
        if reserved.saturating_add(size) <= plenty { size + size / 4 } else { size }
    }

    /// Nothing cached fits, and inputs that keep growing would leave ever more such ranges behind. So the cache
    /// goes if a new `segment` takes the pool well past the most that has been live.
    fn trim(&mut self, size: usize, segment: usize) {
        let Statistics { live, reserved, peak, .. } = self.statistics;
        let busiest = peak.max(live.saturating_add(size));
        let held = reserved.saturating_sub(self.copies.bytes);
        let floor = self.floor.min(busiest.saturating_mul(4));
        let allowed = busiest.saturating_add(busiest / 4).max(floor).saturating_add(8 << 20);
        if held.saturating_add(segment) <= allowed {
            return;
        }
        self.empty_cache();
        // Where segments stay whole, a steady loop may need that much, and must not pay for it in every pass.
        if !self.source.releases_parts() && self.statistics.reserved < reserved {
            self.floor = 2 * held;
        }
    }

    fn acquire(&mut self, bytes: usize) -> Result<usize, Refusal> {
        self.admit(bytes)?;
        let start = self.source.acquire(bytes)?;
        self.statistics.reserved += bytes;
        Ok(start)
    }

    fn arena(&mut self, class: Option<usize>) -> &mut Arena {
        if class.is_some() { &mut self.small } else { &mut self.large }
    }

    /// How far the live bytes would be past the limit with `more`, whatever became of the cache.
    fn excess(&self, more: usize) -> usize {
        self.statistics
            .limit
            .map_or(0, |limit| self.statistics.live.saturating_add(more).saturating_sub(limit))
    }

    /// A tape that is already giving values up gives a few more, so that a little cache can stay, which would otherwise
    /// be given back and faulted in again all the time. It is a share of the tape and not of the limit, most of which
    /// may be taken by weights.
    fn note_relief(&mut self, Relief { given_up, spare, .. }: Relief) {
        self.least_cache = if given_up > 0 { (spare / 8).min(4 * SMALL_SEGMENT) } else { 0 };
    }

    fn needs_its_cache(&self, more: usize) -> bool {
        let Statistics { live, reserved, limit, .. } = self.statistics;
        limit.is_some() && self.excess(more) == 0 && reserved - live < self.least_cache
    }

    /// As [`State::excess`], for the size of the device.
    fn unmet(&self, more: usize) -> usize {
        self.source.capacity().map_or(0, |all| self.statistics.live.saturating_add(more).saturating_sub(all))
    }

    #[cold]
    fn without_cache<T>(
        &mut self,
        size: usize,
        attempt: impl Fn(&mut State, bool) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        // Pages that go back must be faulted in again, so at a limit only as many go as must.
        if let Some(limit) = self.statistics.limit.filter(|_| self.excess(size) == 0) {
            let needed = self.at_the_limit(size).next_multiple_of(self.source.granule());
            self.release_cache(self.statistics.reserved.saturating_add(needed).saturating_sub(limit));
            match attempt(self, false) {
                Err(Refusal::Shortage(_)) => {}
                outcome => return outcome,
            }
        }
        self.give_up_everything();
        attempt(self, false)
    }

    fn within_limit(&self, more: usize) -> bool {
        self.statistics.limit.is_none_or(|limit| self.statistics.reserved.saturating_add(more) <= limit)
    }

    fn admit(&mut self, bytes: usize) -> Result<(), Refusal> {
        if !self.within_limit(bytes) {
            return Err(Refusal::Shortage("Free some arrays, use smaller ones, or raise the limit.".into()));
        }
        self.source.admit(bytes, self.statistics.limit.is_some())
    }

    fn free_copies(&mut self, origin: Option<u64>) {
        while let Some((address, bytes)) = self.copies.remove_idle(origin) {
            let (size, class) = rounded(bytes);
            self.arena(class).give_back(address, size);
        }
    }

    fn give_up_everything(&mut self) {
        self.free_copies(None);
        self.empty_cache();
    }

    fn empty_cache(&mut self) {
        self.release_cache(usize::MAX);
    }

    /// Returns free ranges to the system, until they come to `bytes`.
    fn release_cache(&mut self, mut bytes: usize) {
        for (size, addresses) in &mut self.classes {
            addresses.drain(..).for_each(|address| self.small.give_back(address, *size));
        }
        self.bytes_in_classes = 0;
        let page = self.source.releases_parts().then(|| self.source.granule());
        for arena in [&mut self.large, &mut self.small] {
            self.statistics.reserved -= arena.shrink(page, |range| {
                let is_released = bytes > 0 && self.source.release(range.clone());
                bytes = bytes.saturating_sub(if is_released { range.len() } else { 0 });
                is_released
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// Hands out addresses that nothing backs, as a device does.
    struct Addresses {
        next: usize,
        releases_parts: bool,
    }

    impl Backend for Addresses {
        fn granule(&self) -> usize {
            4096
        }
        fn releases_parts(&self) -> bool {
            self.releases_parts
        }
        fn capacity(&self) -> Result<usize> {
            Ok(2048 * MIB)
        }
        fn admit(&mut self, _: usize, _: bool) -> Result<(), Refusal> {
            Ok(())
        }
        fn acquire(&mut self, bytes: usize) -> Result<usize, Refusal> {
            self.next += bytes;
            Ok(self.next - bytes)
        }
        fn release(&mut self, _: Range<usize>) -> bool {
            true
        }
    }

    fn pools(limit: Option<Limit>) -> [Pool; 2] {
        let source = |releases_parts| Box::new(Addresses { next: 4096, releases_parts });
        [true, false].map(|releases_parts| Pool::new(Device::CPU, source(releases_parts), limit).unwrap())
    }

    #[test]
    fn each_class_has_one_size_that_wastes_at_most_a_quarter() {
        let mut sizes = [None; CLASSES];
        for bytes in 1..=LARGEST_SMALL {
            let (size, class) = rounded(bytes);
            assert!(size >= bytes && size < bytes + bytes / 4 + ALIGNMENT && size % ALIGNMENT == 0);
            assert_eq!(*sizes[class.unwrap()].get_or_insert(size), size);
        }
    }

    #[test]
    fn the_limit_refuses_a_request_and_freed_memory_serves_the_next() {
        for pool in pools(Some(Limit::Share(0.5))) {
            let blocks = [(); 3].map(|()| pool.allocate(315 * MIB).unwrap());
            let message = pool.allocate(315 * MIB).unwrap_err().to_string();
            assert!(
                message.contains("needs 315.0 MiB. Limit 1.0 GiB, live 945.0 MiB, cached 0 B"),
                "{message}"
            );
            blocks.into_iter().for_each(|address| pool.free(address, 315 * MIB));
            pool.allocate(MIB).unwrap();
            pool.allocate(1000 * MIB).unwrap();
        }
    }

    #[test]
    fn growing_requests_do_not_pile_up() {
        let [host, device] = pools(None);
        for step in 1..500 {
            for pool in [&host, &device] {
                pool.free(pool.allocate(step * MIB).unwrap(), step * MIB);
            }
            assert!(host.statistics().reserved <= (step + step / 4 + 9) * MIB);
            assert!(device.statistics().reserved <= (4 * step + 9) * MIB);
        }
    }

    #[test]
    fn live_blocks_never_overlap_and_everything_goes_back() {
        for pool in pools(Some(Limit::Bytes(64 * MIB))) {
            let (mut live, mut seed) = (Vec::<(usize, usize)>::new(), 1usize);
            for _ in 0..20_000 {
                seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                let bytes = 1 + (seed >> 20) % (1 << ((seed >> 8) % 24));
                if live.len() > (seed >> 56) {
                    let (address, bytes) = live.swap_remove((seed >> 32) % live.len());
                    pool.free(address, bytes);
                } else if let Ok(start) = pool.allocate(bytes) {
                    assert!(
                        live.iter().all(|&(other, size)| other + size <= start || start + bytes <= other)
                    );
                    live.push((start, bytes));
                }
                assert!(pool.statistics().reserved <= 64 * MIB);
            }
            live.into_iter().for_each(|(address, bytes)| pool.free(address, bytes));
            pool.empty_cache();
            assert_eq!((pool.statistics().live, pool.statistics().reserved), (0, 0));
        }
    }
}
