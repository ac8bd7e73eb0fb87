//! What an array handle stands for.

use std::sync::Arc;

use super::tape::{Origin, Request, Traced, Variable};
use crate::array::Array;
use crate::array::sparse::Format;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::shape::Spec;
use crate::storage::Intent;
use crate::sync::Lock;

/// An array and its place on the tape, or a placeholder that the first result written to it fills.
#[derive(Default)]
pub struct NDArray(Lock<State>);

#[derive(Clone, Default)]
enum State {
    #[default]
    Placeholder,
    Filled(Traced),
    Lent(Arc<dyn Lender>, Origin),
}

/// The owner of an array that handles stand for without keeping its memory, such as an executor's output.
pub trait Lender: Send + Sync {
    /// These never change, whether or not there is an array now.
    fn description(&self) -> (&Spec, Format, Device);
    fn array(&self) -> Result<Array>;
}

impl From<Traced> for NDArray {
    fn from(traced: Traced) -> Self {
        Self(Lock::new(State::Filled(traced)))
    }
}

impl From<Array> for NDArray {
    fn from(array: Array) -> Self {
        Traced::from(array).into()
    }
}

impl From<Option<Array>> for NDArray {
    fn from(array: Option<Array>) -> Self {
        array.map_or_else(Self::default, Self::from)
    }
}

impl Clone for NDArray {
    fn clone(&self) -> Self {
        Self(Lock::new(self.0.lock().clone()))
    }
}

fn placeholder() -> Error {
    Error::invalid("the array is a placeholder with no shape; write a result to it first")
}

impl NDArray {
    pub fn lent_by(lender: Arc<dyn Lender>) -> Self {
        Self(Lock::new(State::Lent(lender, Origin::constant())))
    }

    #[inline]
    pub fn traced(&self) -> Result<Traced> {
        match &*self.0.lock() {
            State::Placeholder => Err(placeholder()),
            State::Filled(traced) => Ok(traced.clone()),
            State::Lent(lender, origin) => Ok(Traced { array: lender.array()?, origin: origin.clone() }),
        }
    }

    pub fn array(&self) -> Result<Array> {
        self.contents()?.ok_or_else(placeholder)
    }

    pub fn is_placeholder(&self) -> bool {
        matches!(*self.0.lock(), State::Placeholder)
    }

    /// The array, unless this is a placeholder.
    pub fn contents(&self) -> Result<Option<Array>> {
        match &*self.0.lock() {
            State::Placeholder => Ok(None),
            State::Filled(traced) => Ok(Some(traced.array.clone())),
            State::Lent(lender, _) => lender.array().map(Some),
        }
    }

    /// Shows `look` what the array is like, unless this is a placeholder.
    pub fn describe<T>(&self, look: impl FnOnce(&Spec, Format, Device) -> T) -> Option<T> {
        let state = self.0.lock();
        let (spec, format, device) = match &*state {
            State::Placeholder => return None,
            State::Filled(Traced { array, .. }) => (array.spec(), array.format(), array.device()),
            State::Lent(lender, _) => lender.description(),
        };
        Some(look(spec, format, device))
    }

    pub fn set(&self, traced: Traced) {
        drop(self.0.replace(State::Filled(traced)));
    }

    /// Fails if a recorded write to the array would cut it off from its history.
    pub fn check_recordable(&self) -> Result<()> {
        ensure!(
            !self.traced().is_ok_and(|traced| traced.origin.is_on_tape()),
            "an array that is already in a computational graph can't be written to while recording. Use x = x + y \
             in place of x += y, x[i] = y or out=x, or do the write outside of autograd.record()."
        );
        Ok(())
    }

    /// Copies a result into the array, or makes it a placeholder's array.
    pub fn receive(&self, result: Traced, is_recorded: bool) -> Result<()> {
        let Some(array) = self.contents()? else {
            self.set(result.map(Array::into_distinct)?);
            return Ok(());
        };
        let (expected, given) = (result.array.spec(), array.spec());
        ensure!(expected == given, "the output array is {given}, but the result is {expected}");
        array.write(result.array, Intent::Infer)?;
        if is_recorded {
            self.set(Traced { array, origin: result.origin });
        }
        Ok(())
    }

    /// Cuts the array off from its history, and makes it a variable whose gradient goes to `gradient`.
    pub fn mark_variable(&self, gradient: Array, request: Request) -> Result<()> {
        let array = self.array()?;
        ensure!(
            request == Request::Null || gradient.spec() == array.spec(),
            "an array of {} can't hold the gradient of one of {}",
            gradient.spec(),
            array.spec()
        );
        let origin = Origin::Variable(Variable::new(&array, gradient, request));
        self.set(Traced { array, origin });
        Ok(())
    }

    pub fn variable(&self) -> Option<Arc<Variable>> {
        match &*self.0.lock() {
            State::Filled(Traced { origin: Origin::Variable(variable), .. }) => Some(variable.clone()),
            _ => None,
        }
    }
}
