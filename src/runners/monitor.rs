//! Shows the values of a pass to the program as they appear.
//!
//! A callback owns the handles that it gets, but many never free them. That costs nothing in MXNet wherever each pass
//! uses the same buffers, so there a handle must not keep its value beyond the next pass here either.

use std::sync::{Arc, Weak};

use super::budget::{Budget, Charge};
use crate::array::Array;
use crate::array::sparse::Format;
use crate::autograd::{Lender, NDArray};
use crate::device::Device;
use crate::error::Result;
use crate::memory::heap;
use crate::shape::Spec;
use crate::sync::Lock;

/// Gets a value's name, its operator's name, and the value.
type Callback = dyn Fn(&str, &str, NDArray) -> Result<()> + Send + Sync;

pub struct Monitor {
    callback: Box<Callback>,
    /// Whether it is shown each operator's inputs too.
    pub sees_inputs: bool,
    /// The values of this pass that the callback has left handles of.
    kept: Lock<Vec<Weak<Shown>>>,
    budget: Budget,
}

struct Shown {
    description: (Spec, Format, Device),
    value: Lock<Option<(Array, Option<Charge>)>>,
}

impl Monitor {
    pub fn new(callback: Box<Callback>, sees_inputs: bool) -> Self {
        Self { callback, sees_inputs, kept: Lock::default(), budget: Budget::default() }
    }

    /// Shows an array that lives on anyway.
    pub(super) fn show_variable(&self, name: &str, operator: &str, array: &Array) -> Result<()> {
        (self.callback)(name, operator, array.clone().into())
    }

    pub(super) fn show(&self, name: &str, operator: &str, array: &Array) -> Result<()> {
        let description = (array.spec().clone(), array.format(), array.device());
        let shown = Arc::new(Shown { description, value: Lock::new(Some((array.clone(), None))) });
        (self.callback)(name, operator, NDArray::lent_by(shown.clone()))?;
        match Arc::strong_count(&shown) {
            1 => Ok(()),
            _ => heap::push(&mut self.kept.lock(), Arc::downgrade(&shown)),
        }
    }

    /// With `reuses_memory`, the values of the pass before are freed unless the budget covers them.
    pub(super) fn begin_pass(&self, reuses_memory: bool) {
        let kept = self.kept.replace(Vec::new());
        for shown in kept.iter().filter(|_| reuses_memory).filter_map(Weak::upgrade) {
            let Ok(array) = shown.array() else { continue };
            let charge = self.budget.charge(array.values().spec().bytes());
            drop(shown.value.replace(charge.map(|charge| (array, Some(charge)))));
        }
    }
}

impl Lender for Shown {
    fn description(&self) -> (&Spec, Format, Device) {
        let (spec, format, device) = &self.description;
        (spec, *format, *device)
    }

    fn array(&self) -> Result<Array> {
        match &*self.value.lock() {
            Some((array, _)) => Ok(array.clone()),
            None => bail!(
                "this value that a monitor was shown has given its memory to a later pass; copy it before that pass"
            ),
        }
    }
}
