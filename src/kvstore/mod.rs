//! A store of parameters within one process. It sums what several devices push, and updates or keeps the sum.

mod compression;
mod role;
mod sums;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

pub use self::compression::Compression;
pub use self::role::Role;
use self::sums::Workspace;
use crate::array::sparse::Format;
use crate::array::{Array, Transfers};
use crate::device::Device;
use crate::engine::cast;
use crate::error::{Result, quoted};
use crate::memory::heap;
use crate::storage::{Id, Intent, Provenance};
use crate::sync::Lock;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Number(i32),
    Name(String),
}

impl Key {
    fn try_clone(&self) -> Result<Self> {
        match self {
            &Self::Number(number) => Ok(Self::Number(number)),
            Self::Name(name) => heap::string(name).map(Self::Name),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "key {number}"),
            Self::Name(name) => write!(f, "key {}", quoted(name)),
        }
    }
}

/// Gets a key, how many keys were initialized before it, the pushed sum, and the stored array, which it changes.
pub type Updater = Arc<dyn Fn(&Key, usize, Array, Array) -> Result<()> + Send + Sync>;

pub struct KVStore {
    pub kind: String,
    pub updater: Lock<Option<Updater>>,
    pub compression: Lock<Option<Compression>>,
    values: Lock<HashMap<Key, Stored>>,
    /// The bytes of the values that have been placed on each GPU.
    loads: Lock<HashMap<Device, usize>>,
    workspace: Lock<Workspace>,
}

struct Stored {
    value: Array,
    /// How many keys were initialized before this one.
    position: usize,
    /// The array that it is a copy of, until the first push. A trainer whose first step fails partway initializes all its
    /// keys again, which is harmless until then.
    source: Option<Id>,
    /// Whether its GPU has been chosen.
    is_placed: bool,
    /// What compression has carried over, for each device.
    residuals: Arc<Vec<Array>>,
}

/// One key's part in a push.
struct Push<'a> {
    key: &'a Key,
    stored: Array,
    terms: Vec<Array>,
    provenance: Provenance,
    residuals: Option<Arc<Vec<Array>>>,
}

impl KVStore {
    pub fn new(kind: &str) -> Result<Self> {
        let mut kind = heap::string(kind)?;
        kind.make_ascii_lowercase();
        // Any other name gives a local store, as in 1.9.1.
        if kind.contains("dist") || kind == "mpi" {
            Role::check_distributed(&kind)?;
        }
        let (updater, compression, values, loads, workspace) = Default::default();
        Ok(Self { kind, updater, compression, values, loads, workspace })
    }

    fn sums_on_devices(&self) -> bool {
        self.kind.contains("device") || self.kind.contains("nccl")
    }

    /// Stores a copy of each value under a new key: on its own device for a `device` or `nccl` store, and else on the CPU.
    pub fn init(&self, pairs: &[(Key, Array)]) -> Result<()> {
        let home =
            |value: &Array| if self.sums_on_devices() { value.device().for_results() } else { Device::CPU };
        let copies = heap::try_collect(pairs.iter().map(|(key, value)| {
            let (source, value, residuals) = (Some(value.id()), value.copy_to(home(value))?, Arc::default());
            Ok((key.try_clone()?, Stored { value, position: 0, source, is_placed: false, residuals }))
        }))?;
        let mut values = self.values.lock();
        let distinct = heap::collect_map(pairs.iter().map(|(key, _)| (key, ())))?.len();
        ensure!(distinct == pairs.len(), "a key is initialized twice in one call");
        let is_taken =
            |(key, new): &&(Key, Stored)| values.get(key).is_some_and(|old| old.source != new.source);
        if let Some((key, _)) = copies.iter().find(is_taken) {
            bail!("{key} has already been initialized");
        }
        heap::attempt(copies.len(), || values.try_reserve(copies.len()))?;
        for (key, stored) in copies {
            let position = values.get(&key).map_or(values.len(), |old| old.position);
            values.insert(key, Stored { position, ..stored });
        }
        Ok(())
    }

    /// Initializes, then pulls. If that fails the keys stay unknown, so that the call can be repeated.
    pub fn broadcast(&self, pairs: &[(Key, Array)], targets: &[(Key, Array)]) -> Result<()> {
        self.init(pairs)?;
        self.pull(targets)
            .inspect_err(|_| pairs.iter().for_each(|(key, _)| _ = self.values.lock().remove(key)))
    }

    fn stored(&self, key: &Key, like: &Array) -> Result<Array> {
        let Some(stored) = self.values.lock().get(key).map(|stored| stored.value.clone()) else {
            bail!("{key} has not been initialized")
        };
        ensure!(
            stored.shape() == like.shape(),
            "{key} has shape {}, but the array has {}",
            stored.shape(),
            like.shape()
        );
        Ok(stored)
    }

    /// A key may come several times, once for each device. No value is updated unless there is memory for all the sums.
    pub fn push(&self, pairs: &[(Key, Array)]) -> Result<()> {
        let mut workspace = self.workspace.replace(Workspace::default());
        let outcome = self.push_with(pairs, &mut workspace);
        drop(self.workspace.replace(workspace));
        outcome
    }

    /// Moves a value that several GPUs push to for the first time to the one that has least, which then makes its sums
    /// and updates. Returns the value.
    fn place(&self, key: &Key, terms: &[Array]) -> Result<Array> {
        let value = self.stored(key, &terms[0])?;
        let is_placed = self.values.lock().get(key).is_none_or(|own| own.is_placed || own.source.is_none());
        let gpus = terms.iter().map(Array::device).filter(|device| device.is_gpu());
        if is_placed || !self.sums_on_devices() || gpus.clone().count() < 2 {
            return Ok(value);
        }
        let load = |gpu: &Device| self.loads.lock().get(gpu).copied().unwrap_or(0);
        let home = gpus.min_by_key(load).unwrap_or(value.device());
        let value = value.usable_on(home)?;
        let mut loads = self.loads.lock();
        heap::reserve_entry(&mut loads)?;
        *loads.entry(home).or_default() += value.spec().bytes();
        if let Some(own) = self.values.lock().get_mut(key) {
            (own.value, own.is_placed) = (value.clone(), true);
        }
        Ok(value)
    }

    /// Takes all the memory that the key's sum needs. `turn` is its place in the push.
    fn prepare<'a>(
        &self,
        key: &'a Key,
        mut terms: Vec<Array>,
        turn: usize,
        workspace: &mut Workspace,
    ) -> Result<Push<'a>> {
        let (stored, compression) = (self.place(key, &terms)?, *self.compression.lock());
        let mut prepare = || {
            let old = || self.values.lock().get(key).map(|own| own.residuals.clone()).unwrap_or_default();
            let residuals =
                compression.map(|compression| compression.apply(&mut terms, &old())).transpose()?;
            let terms = workspace.prepare(std::mem::take(&mut terms), &stored, turn)?;
            let (provenance, residuals) = (Array::provenance(&terms)?, residuals.map(Arc::new));
            Ok(Push { key, stored: stored.clone(), terms, provenance, residuals })
        };
        prepare().map_err(|error: crate::error::Error| error.during(key))
    }

    fn push_with(&self, pairs: &[(Key, Array)], workspace: &mut Workspace) -> Result<()> {
        let mut order = heap::collect(0..pairs.len())?;
        order.sort_unstable_by_key(|&position| (&pairs[position].0, position));
        let groups = order.chunk_by(|&a, &b| pairs[a].0 == pairs[b].0).enumerate();
        let pushes = heap::try_collect(groups.map(|(turn, group)| {
            let terms = heap::collect(group.iter().map(|&position| pairs[position].1.clone()))?;
            self.prepare(&pairs[group[0]].0, terms, turn, workspace)
        }))?;
        // Each key's terms travel to its GPU while the key before is summed and updated.
        let (updater, mut transfers, mut previous) =
            (self.updater.lock().clone(), Transfers::default(), None::<Push>);
        for (turn, mut next) in pushes.into_iter().map(Some).chain([None]).enumerate() {
            previous.iter().try_for_each(|push| transfers.complete(push.stored.device()))?;
            if let Some(push) = next.as_mut().filter(|push| !push.provenance.is_failed()) {
                workspace.gather(&mut push.terms, push.stored.device(), turn, &mut transfers)?;
            }
            if let Some(push) = std::mem::replace(&mut previous, next) {
                self.apply(push, updater.as_ref(), workspace)?;
            }
        }
        Ok(())
    }

    fn apply(&self, push: Push, updater: Option<&Updater>, workspace: &mut Workspace) -> Result<()> {
        let Push { key, stored, terms, provenance, residuals } = push;
        let position = self.values.lock().get_mut(key).map_or(0, |own| {
            own.source = None;
            if let Some(residuals) = residuals.filter(|_| !provenance.is_failed()) {
                own.residuals = residuals;
            }
            own.position
        });
        if provenance.is_failed() {
            // Without an updater the store holds a step's gradient, which must not stand in for the next one's.
            return stored
                .write_failed(&provenance, if updater.is_some() { Intent::Update } else { Intent::Replace });
        }
        let outcome = workspace.with_sum(terms, stored.device(), |sum| match updater {
            Some(updater) => {
                updater(key, position, sum, stored.clone()).map_err(|error| error.during("the updater"))
            }
            None => stored.assign(cast(sum, stored.dtype())?),
        });
        outcome.map_err(|error| error.during(key))
    }

    /// Leaves sparse targets alone.
    pub fn pull(&self, pairs: &[(Key, Array)]) -> Result<()> {
        self.pull_all(&heap::try_collect(
            pairs
                .iter()
                .filter(|pair| !pair.1.is_sparse())
                .map(|(key, target)| Ok((key.try_clone()?, target.clone()))),
        )?)
    }

    pub fn pull_all(&self, pairs: &[(Key, Array)]) -> Result<()> {
        self.deliver(pairs, |_, stored| Ok(stored))
    }

    /// Gives each target only the rows that its array of indices names.
    pub fn pull_rows(&self, pairs: &[(Key, Array)], rows: &[Array]) -> Result<()> {
        if let Some((key, _)) = pairs.iter().find(|pair| pair.1.format() != Format::RowSparse) {
            bail!("the array for {key} must be row_sparse");
        }
        self.deliver(pairs, |at, stored| crate::ops::sparse::retain(&stored, &rows[at]))
    }

    fn deliver(&self, pairs: &[(Key, Array)], choose: impl Fn(usize, Array) -> Result<Array>) -> Result<()> {
        let values = heap::try_collect(pairs.iter().enumerate().map(|(at, (key, target))| {
            let value = choose(at, self.stored(key, target)?).map_err(|error| error.during(key))?;
            cast(value, target.dtype())
        }))?;
        pairs.iter().zip(values).try_for_each(|((_, target), value)| target.write(value, Intent::Infer))
    }
}
