//! The ordinary heap, made unable to abort the process.
//!
//! Rust aborts when a `Box` or `Vec` can't allocate. So when `malloc` refuses a small request, it is
//! served from a static reserve, and [`check`] then fails the call at its next safe point. Collections
//! that input can make large grow through [`reserve`] and [`push`], which fail instead.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, UnsafeCell};
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use smallvec::SmallVec;

use crate::device::Device;
use crate::error::{Error, Result};
use crate::fault;

const UNIT: usize = 64;
const UNITS: usize = (8 << 20) / UNIT;

#[global_allocator]
static HEAP: Heap = Heap;

struct Heap;

#[repr(align(4096))]
struct Reserve {
    /// Zeros, so it takes address space but no memory until it is needed.
    bytes: UnsafeCell<[u8; UNITS * UNIT]>,
    /// A bit for each unit that is in use, and where the last search ended.
    books: UnsafeCell<([u64; UNITS / 64], usize)>,
    busy: AtomicBool,
    units_in_use: AtomicUsize,
}

// SAFETY: `busy` guards the books, and the books give each unit of `bytes` one owner.
unsafe impl Sync for Reserve {}

static RESERVE: Reserve = Reserve::new();

/// What [`live_blocks`] gives.
static BLOCKS: AtomicUsize = AtomicUsize::new(UNCOUNTED);
const UNCOUNTED: usize = usize::MAX;

/// A number that rises and falls with that of the live allocations. Counting starts with the first call,
/// so a program that never asks doesn't pay for it.
pub fn live_blocks() -> usize {
    const START: usize = 1 << 40;
    BLOCKS.compare_exchange(UNCOUNTED, START, Ordering::Relaxed, Ordering::Relaxed).err().unwrap_or(START)
}

#[inline]
fn count_blocks(change: isize) {
    if BLOCKS.load(Ordering::Relaxed) != UNCOUNTED {
        BLOCKS.fetch_add(change as usize, Ordering::Relaxed);
    }
}

thread_local! {
    /// The size of a request that this thread's current call was refused, and went on without, or 0.
    static REFUSED: Cell<usize> = const { Cell::new(0) };
    /// Set while the requester can handle a refusal itself.
    static FALLIBLE: Cell<bool> = const { Cell::new(false) };
}

/// Serves a request that the system refused.
#[cold]
fn fall_back(layout: Layout) -> *mut u8 {
    if FALLIBLE.get() || layout.align() > align_of::<Reserve>() {
        return std::ptr::null_mut();
    }
    REFUSED.set(layout.size());
    RESERVE.take(layout)
}

impl Reserve {
    const fn new() -> Self {
        Self {
            bytes: UnsafeCell::new([0; UNITS * UNIT]),
            books: UnsafeCell::new(([0; UNITS / 64], 0)),
            busy: AtomicBool::new(false),
            units_in_use: AtomicUsize::new(0),
        }
    }

    fn with_books<T>(&self, work: impl FnOnce(&mut [u64; UNITS / 64], &mut usize) -> T) -> T {
        while self.busy.swap(true, Ordering::Acquire) {
            std::thread::yield_now();
        }
        // SAFETY: this thread set `busy`.
        let (used, cursor) = unsafe { &mut *self.books.get() };
        let result = work(used, cursor);
        self.busy.store(false, Ordering::Release);
        result
    }

    #[cold]
    fn take(&self, layout: Layout) -> *mut u8 {
        let units = layout.size().div_ceil(UNIT);
        self.with_books(|used, cursor| {
            if self.units_in_use.load(Ordering::Relaxed) == 0 {
                *cursor = 0;
            }
            let mut run = 0;
            for unit in (*cursor..UNITS).chain(0..UNITS) {
                run = if unit == 0 { 0 } else { run };
                let fits = used[unit / 64] >> (unit % 64) & 1 == 0
                    && (run > 0 || (unit * UNIT).is_multiple_of(layout.align()));
                run = if fits { run + 1 } else { 0 };
                if run == units {
                    *cursor = unit + 1;
                    (*cursor - units..*cursor).for_each(|unit| used[unit / 64] |= 1 << (unit % 64));
                    self.units_in_use.fetch_add(units, Ordering::Relaxed);
                    return self.bytes.get().cast::<u8>().wrapping_add((*cursor - units) * UNIT);
                }
            }
            std::ptr::null_mut()
        })
    }

    fn unit_of(&self, pointer: *mut u8) -> Option<usize> {
        Some(pointer.addr().wrapping_sub(self.bytes.get().addr()) / UNIT).filter(|&unit| unit < UNITS)
    }

    #[cold]
    fn give_back(&self, first: usize, layout: Layout) {
        let units = layout.size().div_ceil(UNIT);
        self.with_books(|used, _| {
            (first..first + units).for_each(|unit| used[unit / 64] &= !(1 << (unit % 64)))
        });
        self.units_in_use.fetch_sub(units, Ordering::Relaxed);
    }
}

// SAFETY: every pointer comes from `System` or from the reserve, and goes back to where it came from.
unsafe impl GlobalAlloc for Heap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let pointer = if fault::HEAP_ALLOCATION.fires() {
            std::ptr::null_mut()
        } else {
            // SAFETY: the caller's contract is `System`'s.
            unsafe { System.alloc(layout) }
        };
        let pointer = if pointer.is_null() { fall_back(layout) } else { pointer };
        count_blocks((!pointer.is_null()).into());
        pointer
    }

    #[inline]
    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count_blocks(-1);
        match RESERVE.unit_of(pointer) {
            Some(unit) => RESERVE.give_back(unit, layout),
            // SAFETY: the pointer is not the reserve's, so it is `System`'s.
            None => unsafe { System.dealloc(pointer, layout) },
        }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller promises a live allocation of `layout`, and a valid new size.
        unsafe {
            let new_layout = Layout::from_size_align_unchecked(new_size, layout.align());
            let moved = if RESERVE.unit_of(pointer).is_some() {
                self.alloc(new_layout)
            } else if !fault::HEAP_ALLOCATION.fires()
                && let resized = System.realloc(pointer, layout, new_size)
                && !resized.is_null()
            {
                return resized;
            } else {
                let moved = fall_back(new_layout);
                count_blocks((!moved.is_null()).into());
                moved
            };
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(pointer, layout.size().min(new_size));
                self.dealloc(pointer, layout);
            }
            moved
        }
    }
}

pub fn exhausted(bytes: usize) -> Error {
    Error::out_of_memory(Device::CPU, bytes as u128, "The process's heap is exhausted.")
        .wanted_for("bookkeeping")
}

/// Starts a call with a clean slate. Fails if earlier calls left so much in the reserve that this one
/// might not finish, and the heap is still exhausted.
#[inline]
pub fn begin_call() -> Result<()> {
    take_shortage();
    if RESERVE.units_in_use.load(Ordering::Relaxed) > UNITS / 4 { require(UNITS * UNIT / 4) } else { Ok(()) }
}

/// Clears this thread's shortage, and returns the size of the request, or 0 if there was none.
#[inline]
pub fn take_shortage() -> usize {
    REFUSED.replace(0)
}

/// Leaves a shortage of `bytes`, unless that is 0, for this thread's next [`check`] to report.
#[inline]
pub fn note_shortage(bytes: usize) {
    if bytes > 0 {
        REFUSED.set(bytes);
    }
}

/// Fails if this call has had to use the reserve. Call it in every loop that allocates once for
/// each piece of input, and before changing anything that a failure must leave alone.
#[inline]
pub fn check() -> Result<()> {
    match REFUSED.get() {
        0 => Ok(()),
        bytes => Err(exhausted(bytes)),
    }
}

/// Whether a `try_reserve` succeeds without the reserve. For what a call can do without.
pub fn grants<E>(try_reserve: impl FnOnce() -> Result<(), E>) -> bool {
    FALLIBLE.set(true);
    let outcome = try_reserve();
    FALLIBLE.set(false);
    outcome.is_ok()
}

/// Runs a `try_reserve` of about `bytes`, without touching the reserve.
pub fn attempt<E>(bytes: usize, try_reserve: impl FnOnce() -> Result<(), E>) -> Result<()> {
    if grants(try_reserve) { check() } else { Err(exhausted(bytes)) }
}

/// For code that can't return an error: leaves the shortage for the next [`check`] to report.
pub fn or_defer<T>(outcome: Result<T>, bytes: usize) -> Option<T> {
    outcome.inspect_err(|_| note_shortage(bytes.max(1))).ok()
}

/// Fails unless the heap can give `bytes` now. For use before code that allocates infallibly.
pub fn require(bytes: usize) -> Result<()> {
    std::hint::black_box(with_capacity::<u8>(bytes)).map(drop)
}

/// Makes room for `more` elements.
#[inline]
pub fn reserve<T>(list: &mut Vec<T>, more: usize) -> Result<()> {
    if list.capacity() - list.len() >= more {
        return check();
    }
    attempt(list.len().saturating_add(more).saturating_mul(size_of::<T>()), || list.try_reserve(more))
}

pub fn with_capacity<T>(capacity: usize) -> Result<Vec<T>> {
    let mut list = Vec::new();
    reserve(&mut list, capacity)?;
    Ok(list)
}

pub fn filled<T: Clone>(value: T, len: usize) -> Result<Vec<T>> {
    let mut list = with_capacity(len)?;
    list.resize(len, value);
    Ok(list)
}

#[inline]
pub fn push<T>(list: &mut Vec<T>, item: T) -> Result<()> {
    reserve(list, 1)?;
    list.push(item);
    Ok(())
}

/// Collects a list whose length input controls.
pub fn collect<T>(items: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
    try_collect(items.into_iter().map(Ok))
}

pub fn try_collect<T>(items: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>> {
    let items = items.into_iter();
    let mut list = with_capacity(items.size_hint().0)?;
    for item in items {
        push(&mut list, item?)?;
    }
    Ok(list)
}

/// Collects a list that is usually short enough to need no allocation.
#[inline(always)]
pub fn collect_small<A: smallvec::Array>(items: impl IntoIterator<Item = A::Item>) -> Result<SmallVec<A>> {
    let mut list = SmallVec::new();
    extend_small(&mut list, items)?;
    Ok(list)
}

#[inline(always)]
pub fn extend_small<A: smallvec::Array>(
    list: &mut SmallVec<A>,
    items: impl IntoIterator<Item = A::Item>,
) -> Result<()> {
    for item in items {
        push_small(list, item)?;
    }
    Ok(())
}

#[inline(always)]
pub fn try_collect_small<A: smallvec::Array>(
    items: impl IntoIterator<Item = Result<A::Item>>,
) -> Result<SmallVec<A>> {
    let mut list = SmallVec::new();
    for item in items {
        push_small(&mut list, item?)?;
    }
    Ok(list)
}

#[inline(always)]
pub fn small_with_capacity<A: smallvec::Array>(capacity: usize) -> Result<SmallVec<A>> {
    let mut list = SmallVec::new();
    if capacity > list.capacity() {
        attempt(capacity.saturating_mul(size_of::<A::Item>()), || list.try_reserve_exact(capacity))?;
    }
    Ok(list)
}

#[inline(always)]
pub fn push_small<A: smallvec::Array>(list: &mut SmallVec<A>, item: A::Item) -> Result<()> {
    if list.len() == list.capacity() {
        attempt(2 * list.len() * size_of::<A::Item>(), || list.try_reserve(1))?;
    } else if list.spilled() {
        check()?;
    }
    list.push(item);
    Ok(())
}

/// Copies text whose length input controls.
pub fn string(text: &str) -> Result<String> {
    let mut copy = String::new();
    attempt(text.len(), || copy.try_reserve_exact(text.len()))?;
    copy.push_str(text);
    Ok(copy)
}

/// Text whose length input controls. Writing never fails; [`Text::finish`] says whether all of it was kept.
#[derive(Default)]
pub struct Text(String, Option<Error>);

impl std::fmt::Write for Text {
    fn write_str(&mut self, piece: &str) -> std::fmt::Result {
        if self.1.is_none() && self.0.capacity() - self.0.len() < piece.len() {
            self.1 = attempt(self.0.len() + piece.len(), || self.0.try_reserve(piece.len())).err();
        }
        if self.1.is_none() {
            self.0.push_str(piece);
        }
        Ok(())
    }
}

impl Text {
    pub fn finish(self) -> Result<String> {
        self.1.map_or(Ok(self.0), Err)
    }
}

pub fn format(arguments: std::fmt::Arguments) -> Result<String> {
    let mut text = Text::default();
    _ = std::fmt::write(&mut text, arguments);
    text.finish()
}

pub fn collect_map<K: Eq + Hash, V>(entries: impl IntoIterator<Item = (K, V)>) -> Result<HashMap<K, V>> {
    let mut map = HashMap::new();
    for (key, value) in entries {
        reserve_entry(&mut map)?;
        map.insert(key, value);
    }
    Ok(map)
}

/// Makes room for one more entry in a map.
pub fn reserve_entry<K: Eq + Hash, V>(map: &mut HashMap<K, V>) -> Result<()> {
    attempt((map.len() + 1) * size_of::<(K, V)>(), || map.try_reserve(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reserve_serves_aligned_disjoint_blocks_and_fails_the_call() {
        let layouts = [(1, 1), (100, 8), (5000, 256), (64, 64)]
            .map(|(size, align)| Layout::from_size_align(size, align).unwrap());
        let pointers = layouts.map(fall_back);
        assert!(check().unwrap_err().to_string().contains("heap is exhausted"));
        for (index, (pointer, layout)) in pointers.iter().zip(layouts).enumerate() {
            assert_eq!(pointer.addr() % layout.align(), 0);
            assert!(pointers[index + 1..].iter().all(|later| later.addr() >= pointer.addr() + layout.size()));
            RESERVE.give_back(RESERVE.unit_of(*pointer).unwrap(), layout);
        }
        assert_eq!(RESERVE.units_in_use.load(Ordering::Relaxed), 0);
        begin_call().unwrap();
        check().unwrap();
    }

    #[test]
    fn an_impossible_request_fails_without_touching_the_reserve() {
        assert!(with_capacity::<u64>(1 << 58).is_err());
        check().unwrap();
    }
}
