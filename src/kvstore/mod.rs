//! A store of parameters within one process. It sums what several devices push, and updates or keeps the sum.

mod sums;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use self::sums::Workspace;
use crate::array::Array;
use crate::array::sparse::Format;
use crate::device::Device;
use crate::engine::cast;
use crate::error::{Error, Result, quoted};
use crate::memory::heap;
use crate::storage::{Id, Intent};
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
    values: Lock<HashMap<Key, Stored>>,
    workspace: Lock<Workspace>,
}

struct Stored {
    value: Array,
    /// How many keys were initialized before this one.
    position: usize,
    /// The array that it is a copy of, until the first push. A trainer whose first step fails partway initializes all its
    /// keys again, which is harmless until then.
    source: Option<Id>,
}

impl KVStore {
    pub fn new(kind: &str) -> Result<Self> {
        let mut kind = heap::string(kind)?;
        kind.make_ascii_lowercase();
        // Any other name gives a local store, as in 1.9.1. With these, each process would silently train alone.
        if kind.contains("dist") || kind == "mpi" {
            return Err(Error::not_implemented(format!(
                "the key-value store {} is not supported; use 'local' or 'device'",
                quoted(&kind)
            )));
        }
        Ok(Self { kind, updater: Lock::default(), values: Lock::default(), workspace: Lock::default() })
    }

    /// Stores a copy of each value under a new key: on its own device for a `device` or `nccl` store, and else on the CPU.
    pub fn init(&self, pairs: &[(Key, Array)]) -> Result<()> {
        let stays = self.kind.contains("device") || self.kind.contains("nccl");
        let home = |value: &Array| if stays { value.device().for_results() } else { Device::CPU };
        let copies = heap::try_collect(pairs.iter().map(|(key, value)| {
            let stored = Stored { value: value.copy_to(home(value))?, position: 0, source: Some(value.id()) };
            Ok((key.try_clone()?, stored))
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

    fn push_with(&self, pairs: &[(Key, Array)], workspace: &mut Workspace) -> Result<()> {
        let mut order = heap::collect(0..pairs.len())?;
        order.sort_unstable_by_key(|&position| (&pairs[position].0, position));
        let sums = heap::try_collect(order.chunk_by(|&a, &b| pairs[a].0 == pairs[b].0).map(|group| {
            let (key, first) = &pairs[group[0]];
            let stored = self.stored(key, first)?;
            let terms = heap::collect(group.iter().map(|&position| pairs[position].1.clone()))?;
            Ok((key, workspace.prepare(terms, &stored).map_err(|error| error.during(key))?, stored))
        }))?;
        let updater = self.updater.lock().clone();
        sums.into_iter().try_for_each(|(key, terms, stored)| {
            let position = self.values.lock().get_mut(key).map_or(0, |stored| {
                stored.source = None;
                stored.position
            });
            let provenance = Array::provenance(&terms)?;
            if provenance.is_failed() {
                // Without an updater the store holds a step's gradient, which must not stand in for the next one's.
                return stored.write_failed(
                    &provenance,
                    if updater.is_some() { Intent::Update } else { Intent::Replace },
                );
            }
            let outcome = workspace.with_sum(terms, stored.device(), |sum| match &updater {
                Some(updater) => {
                    updater(key, position, sum, stored.clone()).map_err(|error| error.during("the updater"))
                }
                None => stored.assign(cast(sum, stored.dtype())?),
            });
            outcome.map_err(|error| error.during(key))
        })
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
