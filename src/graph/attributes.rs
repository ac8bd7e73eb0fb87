//! A node's keys and values: its operator's parameters, and the `__x__` attributes that describe the node.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use crate::engine::{Definition, Op};
use crate::error::{Result, quoted};
use crate::memory::heap;

/// Users write these without the underscores that mark an attribute.
pub(super) const SHORT_KEYS: [&str; 6] =
    ["ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage", "profiler_scope"];

#[derive(Default)]
pub struct Attributes(BTreeMap<String, String>);

impl Attributes {
    /// From a caller's pairs, in which `lr_mult` and its like stand for `__lr_mult__`.
    pub fn from_pairs<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self> {
        let mut attributes = Self::default();
        for (key, value) in pairs {
            match split_short_key(key) {
                None => attributes.set(key, value)?,
                Some((None, short)) => attributes.set(&format!("__{short}__"), value)?,
                Some((Some(_), short)) => {
                    bail!("{} can't be set on an operator; set {short} on the variable", quoted(key))
                }
            }
        }
        Ok(attributes)
    }

    pub fn try_clone(&self) -> Result<Self> {
        let mut copy = Self::default();
        self.iter().try_for_each(|(key, value)| copy.set(key, value))?;
        Ok(copy)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// All pairs, and `lr_mult` and its like under their short keys too.
    pub fn listing(&self) -> impl Iterator<Item = (&str, &str)> {
        self.iter().flat_map(|(key, value)| {
            let short = key
                .strip_prefix("__")
                .and_then(|key| key.strip_suffix("__"))
                .filter(|key| SHORT_KEYS.contains(key));
            [Some(key), short].into_iter().flatten().map(move |key| (key, value))
        })
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        let long = || SHORT_KEYS.contains(&key).then(|| self.0.get(&format!("__{key}__")))?;
        self.0.get(key).or_else(long).map(String::as_str)
    }

    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        self.0.insert(heap::string(key)?, heap::string(value)?);
        Ok(())
    }

    pub(super) fn remove(&mut self, key: &str) {
        self.0.remove(key);
    }

    pub(super) fn instantiate(
        &self,
        definition: &'static Definition,
        input_count: Option<usize>,
    ) -> Result<Op> {
        let pairs: SmallVec<[_; 16]> = heap::collect_small(self.iter())?;
        definition.instantiate(&pairs, input_count)
    }
}

/// Splits `lr_mult` or `weight_lr_mult` into the input that it is about, if any, and the short key.
pub(super) fn split_short_key(key: &str) -> Option<(Option<&str>, &'static str)> {
    SHORT_KEYS.into_iter().find_map(|short| match key.strip_suffix(short)? {
        "" => Some((None, short)),
        prefix => Some((Some(prefix.strip_suffix('_')?), short)),
    })
}
