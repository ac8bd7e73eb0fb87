//! The arrays that an executor or a predictor leaves its results in.

use crate::array::Array;
use crate::array::sparse::Format;
use crate::device::Device;
use crate::error::Result;
use crate::memory::heap;
use crate::shape::Spec;
use crate::sync::Lock;

/// Each stays the same array from pass to pass, unless values decide its shape and give it another.
pub struct Outputs(Vec<Lock<Array>>);

impl Outputs {
    pub fn zeros<'a>(outputs: impl Iterator<Item = (&'a Spec, Format, Device)>) -> Result<Self> {
        let zeros =
            |(spec, format, device): (&Spec, _, _)| Array::zeros(spec.clone(), format, device).map(Lock::new);
        heap::try_collect(outputs.map(zeros)).map(Self)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Array> {
        self.0.iter().map(|output| output.lock().clone())
    }

    pub fn get(&self, index: usize) -> Result<Array> {
        let Some(output) = self.0.get(index) else {
            bail!("index is {index}, but the model has {} outputs", self.0.len())
        };
        Ok(output.lock().clone())
    }

    pub fn set(&self, index: usize, result: Array) -> Result<()> {
        let output = self.get(index)?;
        if output.spec() == result.spec() {
            return output.assign(result);
        }
        drop(self.0[index].replace(result.into_distinct()?));
        Ok(())
    }
}
