//! A store of parameters within one process. It sums what several devices push, and updates or keeps the sum.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use crate::array::Array;
use crate::array::sparse::Format;
use crate::device::Device;
use crate::error::{Error, Result, quoted};
use crate::memory::heap;
use crate::mode::Mode;
use crate::ops::{self, Kernel, registry};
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

/// Gets a key, the pushed sum, and the stored array, which it changes.
pub type Updater = Arc<dyn Fn(&Key, Array, Array) -> Result<()> + Send + Sync>;

pub struct KVStore {
    pub kind: String,
    pub updater: Lock<Option<Updater>>,
    values: Lock<HashMap<Key, Array>>,
}

impl KVStore {
    pub fn new(kind: &str) -> Result<Self> {
        let mut kind = heap::string(kind)?;
        kind.make_ascii_lowercase();
        if kind.contains("dist") || kind.contains("nccl") {
            return Err(Error::not_implemented(format!(
                "the key-value store {} is not supported; use 'local' or 'device'",
                quoted(&kind)
            )));
        }
        ensure!(
            kind.starts_with("local") || kind == "device",
            "there is no key-value store of type {}; use 'local' or 'device'",
            quoted(&kind)
        );
        Ok(Self { kind, updater: Lock::default(), values: Lock::default() })
    }

    /// Stores a copy of each value under a new key: on its own device for a `device` store, and else on the CPU.
    pub fn init(&self, pairs: &[(Key, Array)]) -> Result<()> {
        let home = |value: &Array| {
            if self.kind.contains("device") { value.device().for_results() } else { Device::CPU }
        };
        let copies = heap::try_collect(
            pairs.iter().map(|(key, value)| Ok((key.try_clone()?, value.copy_to(home(value))?))),
        )?;
        let mut values = self.values.lock();
        let copies = heap::collect_map(copies)?;
        ensure!(copies.len() == pairs.len(), "a key is initialized twice in one call");
        if let Some(key) = copies.keys().find(|key| values.contains_key(key)) {
            bail!("{key} has already been initialized");
        }
        heap::attempt(copies.len(), || values.try_reserve(copies.len()))?;
        values.extend(copies);
        Ok(())
    }

    /// Initializes, then pulls. If that fails the keys stay unknown, so that the call can be repeated.
    pub fn broadcast(&self, pairs: &[(Key, Array)], targets: &[(Key, Array)]) -> Result<()> {
        self.init(pairs)?;
        self.pull(targets)
            .inspect_err(|_| pairs.iter().for_each(|(key, _)| _ = self.values.lock().remove(key)))
    }

    fn stored(&self, key: &Key, like: &Array) -> Result<Array> {
        let Some(stored) = self.values.lock().get(key).cloned() else {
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

    /// A key may come several times, once for each device. No value is updated unless all the sums could be made.
    pub fn push(&self, pairs: &[(Key, Array)]) -> Result<()> {
        let mut order = heap::collect(0..pairs.len())?;
        order.sort_unstable_by_key(|&position| (&pairs[position].0, position));
        let sums = heap::try_collect(order.chunk_by(|&a, &b| pairs[a].0 == pairs[b].0).map(|group| {
            let (key, first) = &pairs[group[0]];
            let stored = self.stored(key, first)?;
            let terms = heap::try_collect(
                group.iter().map(|&position| pairs[position].1.clone().usable_on(stored.device())),
            )?;
            Ok((key, sum(terms, stored.device()).map_err(|error| error.during(key))?, stored))
        }))?;
        let updater = self.updater.lock().clone();
        sums.into_iter().try_for_each(|(key, sum, stored)| match &updater {
            Some(updater) => updater(key, sum, stored),
            None => stored.update(ops::cast(sum, stored.dtype())?),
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
        self.deliver(pairs, |at, stored| ops::sparse::retain(&stored, &rows[at]))
    }

    fn deliver(&self, pairs: &[(Key, Array)], choose: impl Fn(usize, Array) -> Result<Array>) -> Result<()> {
        let values = heap::try_collect(pairs.iter().enumerate().map(|(at, (key, target))| {
            let value = choose(at, self.stored(key, target)?).map_err(|error| error.during(key))?;
            ops::cast(value, target.dtype())
        }))?;
        pairs.iter().zip(values).try_for_each(|((_, target), value)| target.update(value))
    }
}

fn sum(mut terms: Vec<Array>, device: Device) -> Result<Array> {
    if terms.len() > 1 {
        let add = registry::find("add_n")?.instantiate(&[], Some(terms.len()))?;
        return Ok(Kernel::prepare(add, terms.iter().map(Array::spec), [].iter(), Mode::default())?
            .run(&terms, device)?
            .remove(0));
    }
    Ok(terms.remove(0))
}
