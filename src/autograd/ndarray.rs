//! What an array handle stands for.

use std::sync::Arc;

use super::tape::{Origin, Request, Traced, Variable};
use crate::array::Array;
use crate::error::{Error, Result};
use crate::sync::Lock;

/// An array and its place on the tape, or a placeholder that the first result written to it fills.
#[derive(Default)]
pub struct NDArray(Lock<Option<Traced>>);

impl From<Traced> for NDArray {
    fn from(traced: Traced) -> Self {
        Self(Lock::new(Some(traced)))
    }
}

impl From<Array> for NDArray {
    fn from(array: Array) -> Self {
        Traced::from(array).into()
    }
}

impl From<Option<Array>> for NDArray {
    fn from(array: Option<Array>) -> Self {
        Self(Lock::new(array.map(Traced::from)))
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
    #[inline]
    pub fn traced(&self) -> Result<Traced> {
        self.0.lock().clone().ok_or_else(placeholder)
    }

    pub fn array(&self) -> Result<Array> {
        self.contents().ok_or_else(placeholder)
    }

    /// The array, unless this is a placeholder.
    pub fn contents(&self) -> Option<Array> {
        self.0.lock().as_ref().map(|traced| traced.array.clone())
    }

    pub fn set(&self, traced: Traced) {
        drop(self.0.replace(Some(traced)));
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
        let Some(array) = self.contents() else {
            self.set(result.map(Array::into_distinct)?);
            return Ok(());
        };
        let (expected, given) = (result.array.spec(), array.spec());
        ensure!(expected == given, "the output array is {given}, but the result is {expected}");
        array.assign(result.array)?;
        if is_recorded {
            self.set(Traced { array, origin: result.origin });
        }
        Ok(())
    }

    /// Cuts the array off from its history, and makes it a variable whose gradient goes to `gradient`.
    pub fn mark_variable(&self, gradient: Array, request: Request) -> Result<()> {
        let array = self.array()?;
        let origin = Origin::Variable(Variable::new(&array, gradient, request)?);
        self.set(Traced { array, origin });
        Ok(())
    }

    pub fn variable(&self) -> Option<Arc<Variable>> {
        match &self.0.lock().as_ref()?.origin {
            Origin::Variable(variable) => Some(variable.clone()),
            _ => None,
        }
    }
}
