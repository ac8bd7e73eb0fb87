//! The two changes of an array that every layer needs: of its shape, and of its type.

use super::Op;
use super::prelude::*;
use crate::array::Array;
use crate::array::sparse::Entries;

/// A view of its input, with the shape that its kernel's output has.
pub struct Identity;

impl Operator for Identity {
    fn writes(&self, _: Mode) -> Writes {
        Writes::View
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        g.set(0, g.head(0))
    }
}

/// The array itself if it has that type, or else a converted copy.
pub fn cast(array: Array, dtype: DType) -> Result<Array> {
    if dtype == array.dtype() {
        return Ok(array);
    }
    let spec = Spec::new(array.shape().clone(), dtype);
    if array.is_sparse() {
        let Entries { keys, values } = array.entries()?;
        return Array::from_entries(spec, array.format(), Entries { keys, values: cast(values, dtype)? });
    }
    Op::named("Cast", &[("dtype", &dtype)], 1)?.run_to([array], spec)
}
