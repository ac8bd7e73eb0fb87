//! Sparse arrays. Both formats are held alike, as [`Entries`]: sorted keys, and a dense array with the values of
//! each. MXNet's index arrays, [`Parts`], exist only on the way in and out.

mod entries;
mod parts;

use std::sync::Arc;

pub use entries::{Entries, Keys, collect_keys, merged_keys, sorted_keys};
pub use parts::Parts;

use super::{Array, View};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::shape::Spec;
use crate::storage::{Intent, Provenance};
use crate::sync::Lock;

/// The discriminants are MXNet's storage type codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Dense = 0,
    RowSparse = 1,
    Csr = 2,
}

impl Format {
    pub fn from_code(code: i32) -> Result<Self> {
        match code {
            0 => Ok(Self::Dense),
            1 => Ok(Self::RowSparse),
            2 => Ok(Self::Csr),
            _ => bail!("storage type {code} does not exist; use 0 (default), 1 (row_sparse) or 2 (csr)"),
        }
    }

    pub fn name(self) -> &'static str {
        ["default", "row_sparse", "csr"][self as usize]
    }

    /// How many index arrays it has.
    pub fn index_count(self) -> usize {
        self as usize
    }
}

pub(super) struct Sparse {
    format: Format,
    /// It is taken before the locks of the arrays within.
    state: Lock<State>,
}

#[derive(Clone)]
enum State {
    /// As the caller gave them, one at a time. Nothing is checked until they are used.
    Given(Parts),
    Sound(Entries),
}

impl State {
    fn values(&self) -> &Array {
        let (Self::Given(Parts { values, .. }) | Self::Sound(Entries { values, .. })) = self;
        values
    }

    /// The same state with other values, which no other array may be a view of.
    fn with_values(&self, values: Array) -> Self {
        match self {
            Self::Given(parts) => Self::Given(Parts { values, indices: parts.indices.clone() }),
            Self::Sound(entries) => Self::Sound(Entries { keys: entries.keys.clone(), values }),
        }
    }
}

impl Array {
    fn with_state(spec: Spec, format: Format, state: State) -> Result<Self> {
        format.cells(&spec.shape)?;
        let empty = Self::empty(Self::holder_spec(), state.values().device())?;
        let sparse = Some(Box::new(Sparse { format, state: Lock::new(state) }));
        Ok(Self(Arc::new(View { storage: empty.storage.clone(), offset: 0, spec, sparse })))
    }

    /// An array of any format whose elements are zero but for `entries`, which are in the format `given`.
    pub fn from_entries(spec: Spec, given: Format, entries: Entries) -> Result<Self> {
        let state = State::Sound(Entries { values: entries.values.snapshot()?, ..entries });
        Self::with_state(spec, given, state)
    }

    pub fn from_parts(spec: Spec, format: Format, parts: Parts) -> Result<Self> {
        Self::with_state(spec, format, State::Given(parts))
    }

    pub fn zeros(spec: Spec, format: Format, device: Device) -> Result<Self> {
        if format == Format::Dense {
            return Self::filled(spec, device, 0.0);
        }
        let entries = Entries::none(&spec, format, device)?;
        Self::with_state(spec, format, State::Sound(entries))
    }

    /// What stands in for a result of any format that has failed.
    pub fn lost(spec: Spec, format: Format, device: Device, provenance: &Provenance) -> Result<Self> {
        let array = Self::zeros(spec, format, device)?;
        array.write_failed(provenance, Intent::Replace).map(|()| array)
    }

    pub fn format(&self) -> Format {
        self.sparse.as_ref().map_or(Format::Dense, |sparse| sparse.format)
    }

    #[inline]
    pub fn is_sparse(&self) -> bool {
        self.sparse.is_some()
    }

    fn state(&self) -> Result<&Lock<State>> {
        self.sparse
            .as_ref()
            .map(|sparse| &sparse.state)
            .ok_or_else(|| Error::invalid("the array is not sparse"))
    }

    /// The stored values, which also carry the array's failure. For a dense array, that is itself.
    pub fn values(&self) -> Self {
        self.sparse.as_ref().map_or_else(|| self.clone(), |sparse| sparse.state.lock().values().clone())
    }

    /// Fails if the indices that the array was made from are bad. The values are the array's own, not a copy.
    pub fn entries(&self) -> Result<Entries> {
        let mut state = self.state()?.lock();
        let entries = match &*state {
            State::Sound(entries) => return Ok(entries.clone()),
            State::Given(parts) => parts.entries(&self.spec, self.format())?,
        };
        *state = State::Sound(entries.clone());
        Ok(entries)
    }

    pub fn parts(&self) -> Result<Parts> {
        let state = self.state()?.lock().clone();
        match state.with_values(state.values().snapshot()?) {
            State::Given(parts) => Ok(parts),
            State::Sound(entries) => Parts::of(entries, self.shape(), self.format()),
        }
    }

    /// Replaces the values, or else one index array, by a copy of `source`.
    pub fn set_part(&self, index: Option<usize>, source: &Self) -> Result<()> {
        let mut parts = self.parts()?;
        parts.set(index, source, self.device())?;
        drop(self.state()?.replace(State::Given(parts)));
        Ok(())
    }

    /// Fails unless the indices are in range, in order and without repeats.
    pub fn check_format(&self) -> Result<()> {
        match self.sparse.as_ref().map(|sparse| sparse.state.lock().clone()) {
            Some(State::Given(parts)) => parts.check(&self.spec, self.format()),
            _ => Ok(()),
        }
    }

    /// The array itself if it has that format, or else a converted copy.
    pub fn in_format(self, format: Format) -> Result<Self> {
        match (self.format(), format) {
            (old, new) if old == new => Ok(self),
            (Format::Dense, _) => Self::from_entries(self.spec.clone(), format, Entries::of(&self, format)?),
            (old, _) => self.entries()?.spread(&self.spec, old)?.in_format(format),
        }
    }

    pub fn dense(self) -> Result<Self> {
        self.in_format(Format::Dense)
    }

    /// A dense view through which every element can be written. A sparse array stores all its zeros from now on.
    pub fn completed(&self) -> Result<Self> {
        if !self.is_sparse() {
            return Ok(self.clone());
        }
        let (cells, _) = self.format().cells(self.shape())?;
        let mut entries = self.entries()?;
        if entries.keys.len() < cells {
            let values = entries.spread(&self.spec, self.format())?;
            let values = values.reshaped(self.format().values_shape(self.shape(), cells)?)?;
            entries = Entries { keys: collect_keys(0..cells)?, values };
            drop(self.state()?.replace(State::Sound(entries.clone())));
        }
        entries.values.viewed_as(self.spec.clone())
    }

    /// Sets every element to zero.
    pub fn clear(&self) -> Result<()> {
        if self.is_sparse() {
            return self.assign(Self::zeros(self.spec.clone(), self.format(), self.device())?);
        }
        self.overwrite(|mut tensor| tensor.fill(0.0))
    }

    pub(super) fn copy_sparse(&self, device: Device) -> Result<Self> {
        let state = self.state()?.lock().clone();
        let values = state.values();
        let values = if values.device() == device { values.snapshot() } else { values.copy_to(device) };
        Self::with_state(self.spec.clone(), self.format(), state.with_values(values?))
    }

    pub(super) fn write_sparse(&self, source: Self, intent: Intent) -> Result<()> {
        ensure!(
            source.spec == self.spec,
            "an array of {} can't be copied to one of {}",
            source.spec,
            self.spec
        );
        let (mut provenance, old) = (Self::provenance(std::slice::from_ref(&source))?, self.values());
        let is_update = {
            let status = &old.storage.read().status;
            status.check_step(&mut provenance, intent);
            status.is_updated_by(&provenance, intent)
        };
        if is_update && provenance.is_failed() {
            return self.write_failed(&provenance, intent);
        }
        let state = source.in_format(self.format())?.copy_sparse(self.device())?.state()?.lock().clone();
        // The new values are the same array to the program, so they take the place of the old in its history.
        let mut status = old.storage.read().status.successor();
        status.note_written(state.values().marked(), &provenance, intent);
        state.values().storage.write().status = status;
        drop(self.state()?.replace(state));
        Ok(())
    }
}
