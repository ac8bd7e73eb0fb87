//! Handles are not pointers. Each is a kind, a generation and a place in one table, so that a null, freed,
//! foreign or wrong-kind handle gives an error, and an object outlives a free that races with its use.

use std::any::Any;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::error::{Error, Kind, Result};
use crate::memory::heap;
use crate::sync::Lock;

/// The bits from `TAG_SHIFT` up are this plus the kind. So a handle is above every address in a process, but below
/// 2^53, since some bindings, such as Perl's, pass pointers through a double.
const FIRST_TAG: usize = 0x10;
const TAG_SHIFT: u32 = 48;
const PLACES: usize = 1 << 28;
const GENERATIONS: u32 = ((1 << TAG_SHIFT) / PLACES) as u32;
const _: () = assert!((FIRST_TAG + NOUNS.len()) << TAG_SHIFT <= 1 << f64::MANTISSA_DIGITS);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HandleKind {
    Array,
    Symbol,
    Executor,
    CachedOp,
    Predictor,
    ArrayList,
    DataIter,
    RecordFile,
    KVStore,
    Object,
    Probe,
    // The handles of these name entries of static lists, and are never freed.
    Operator,
    Iterator,
    Function,
}

const NOUNS: &[&str] = &[
    "an array",
    "a symbol",
    "an executor",
    "a cached operator",
    "a predictor",
    "an array list",
    "a data iterator",
    "a RecordIO file",
    "a key-value store",
    "an object",
    "a profiler's object",
    "an operator",
    "an iterator type",
    "a function",
];

impl HandleKind {
    fn pack(self, generation: u32, place: usize) -> usize {
        ((FIRST_TAG + self as usize) << TAG_SHIFT) + generation as usize * PLACES + place
    }

    #[inline]
    fn unpack(self, bits: usize) -> Result<(u32, usize)> {
        if bits >> TAG_SHIFT != FIRST_TAG + self as usize {
            return Err(self.mismatch(bits));
        }
        Ok(((bits / PLACES) as u32 % GENERATIONS, bits % PLACES))
    }

    #[cold]
    fn mismatch(self, bits: usize) -> Error {
        let found = match NOUNS.get((bits >> TAG_SHIFT).wrapping_sub(FIRST_TAG)) {
            _ if bits == 0 => "null".to_owned(),
            Some(noun) => format!("that of {noun}"),
            None => format!("{bits:#x}, which this library did not give out"),
        };
        Error::new(
            Kind::InvalidHandle,
            format!("expected the handle of {}, but got {found}", NOUNS[self as usize]),
        )
    }

    #[cold]
    fn stale(self) -> Error {
        Error::new(
            Kind::InvalidHandle,
            format!("the handle of {} is used after it was freed", NOUNS[self as usize]),
        )
    }

    /// The handle of an entry of a static list.
    pub fn of_entry(self, position: usize) -> usize {
        self.pack(0, position)
    }

    /// The position that a handle from [`HandleKind::of_entry`] names, in a list of `length` entries.
    pub fn entry(self, bits: usize, length: usize) -> Result<usize> {
        match self.unpack(bits)? {
            (0, position) if position < length => Ok(position),
            _ => Err(self.stale()),
        }
    }
}

type Object = Arc<dyn Any + Send + Sync>;

struct Place {
    generation: u32,
    object: Option<Object>,
}

struct Table {
    places: Vec<Place>,
    /// Always has room for every place, so that a free needs no memory.
    vacant: Vec<u32>,
    live: usize,
}

static TABLE: Lock<Table> = Lock::new(Table { places: Vec::new(), vacant: Vec::new(), live: 0 });

impl Table {
    fn make_room(&mut self, count: usize) -> Result<()> {
        if self.vacant.len() >= count {
            return Ok(());
        }
        let (old, more) = (self.places.len(), count.max(256));
        ensure!(old + more <= PLACES, "too many handles are in use");
        let spare = old + more - self.vacant.len();
        heap::reserve(&mut self.vacant, spare)?;
        heap::reserve(&mut self.places, more)?;
        self.places.resize_with(old + more, || Place { generation: 0, object: None });
        self.vacant.extend((old..old + more).rev().map(|place| place as u32));
        Ok(())
    }

    fn insert(&mut self, kind: HandleKind, object: Object) -> usize {
        let place = self.vacant.pop().expect("room was made") as usize;
        self.places[place].object = Some(object);
        self.live += 1;
        kind.pack(self.places[place].generation, place)
    }

    #[inline]
    fn find(&mut self, kind: HandleKind, bits: usize) -> Result<&mut Place> {
        let (generation, place) = kind.unpack(bits)?;
        let place = self
            .places
            .get_mut(place)
            .filter(|place| place.generation == generation && place.object.is_some());
        place.ok_or_else(|| kind.stale())
    }

    #[inline]
    fn object<H: Handle>(&mut self, handle: H) -> Result<&H::Object> {
        let object = self.find(H::KIND, handle.bits())?.object.as_deref();
        object.and_then(|object| object.downcast_ref()).ok_or_else(|| H::KIND.stale())
    }
}

/// How many handles have been given out and not freed.
pub fn live() -> usize {
    TABLE.lock().live
}

/// Makes it all but certain that the next `count` handles need no memory.
pub fn make_room(count: usize) -> Result<()> {
    TABLE.lock().make_room(count)
}

/// A handle that its holder owns, and must free.
pub trait Handle: Copy {
    type Object: Any + Send + Sync;
    const KIND: HandleKind;
    fn from_bits(bits: usize) -> Self;
    fn bits(self) -> usize;

    fn null() -> Self {
        Self::from_bits(0)
    }

    fn is_null(self) -> bool {
        self.bits() == 0
    }

    fn new(object: impl Into<Self::Object>) -> Result<Self> {
        let object = Arc::new(object.into());
        let mut table = TABLE.lock();
        table.make_room(1)?;
        Ok(Self::from_bits(table.insert(Self::KIND, object)))
    }

    /// Makes a handle for each object, or none at all. `None` gives null.
    fn new_all(objects: impl IntoIterator<Item = Option<Self::Object>>) -> Result<Vec<Self>> {
        let objects = objects.into_iter();
        let mut shared: SmallVec<[_; 8]> = heap::small_with_capacity(objects.size_hint().0)?;
        for object in objects {
            if shared.spilled() {
                heap::check()?;
            }
            heap::push_small(&mut shared, object.map(Arc::new))?;
        }
        let mut handles = if shared.spilled() { heap::with_capacity(shared.len())? } else { Vec::new() };
        let mut table = TABLE.lock();
        table.make_room(shared.len())?;
        let bits =
            shared.into_iter().map(|object| object.map_or(0, |object| table.insert(Self::KIND, object)));
        handles.extend(bits.map(Self::from_bits));
        Ok(handles)
    }

    fn get(self) -> Result<Arc<Self::Object>> {
        let object = TABLE.lock().find(Self::KIND, self.bits())?.object.clone();
        object.and_then(|object| object.downcast().ok()).ok_or_else(|| Self::KIND.stale())
    }

    /// Cheaper than [`Handle::get`], but `look` runs under the table's lock. It must be brief and drop nothing.
    #[inline]
    fn peek<R>(self, look: impl FnOnce(&Self::Object) -> R) -> Result<R> {
        TABLE.lock().object(self).map(look)
    }

    /// The object, or nothing for a null handle.
    fn get_optional(self) -> Result<Option<Arc<Self::Object>>> {
        (!self.is_null()).then(|| self.get()).transpose()
    }

    /// Freeing null succeeds.
    fn free(self) -> Result<()> {
        if self.is_null() {
            return Ok(());
        }
        let mut table = TABLE.lock();
        let place = table.find(Self::KIND, self.bits())?;
        if !place.object.as_deref().is_some_and(<dyn Any + Send + Sync>::is::<Self::Object>) {
            return Err(Self::KIND.stale());
        }
        let object = place.object.take();
        place.generation += 1;
        // A place that has run through its generations is never used again, so no handle is ever given twice.
        if place.generation < GENERATIONS {
            table.vacant.push((self.bits() % PLACES) as u32);
        }
        table.live -= 1;
        // Dropping the object may call back into the program.
        drop(table);
        drop(object);
        Ok(())
    }
}

pub fn get_all<H: Handle>(name: &str, handles: &[H]) -> Result<SmallVec<[Arc<H::Object>; 6]>> {
    let get = |(index, handle): (usize, &H)| {
        handle.get().map_err(|error| error.during(format_args!("{name}[{index}]")))
    };
    heap::try_collect_small(handles.iter().enumerate().map(get))
}

/// As [`Handle::peek`] for each handle. It also makes it all but certain that the handles of a few results need no memory.
#[inline]
pub fn peek_at_inputs<H: Handle>(
    name: &str,
    handles: &[H],
    mut look: impl FnMut(&H::Object) -> Result<()>,
) -> Result<()> {
    let mut table = TABLE.lock();
    for (index, &handle) in handles.iter().enumerate() {
        look(table.object(handle).map_err(|error| error.during(format_args!("{name}[{index}]")))?)?;
    }
    table.make_room(8)
}
