//! The storage formats that an executor's arrays need.

use smallvec::SmallVec;

use super::{Graph, Inputs};
use crate::array::sparse::Format;
use crate::engine::sparse::{Operands, Sparse};
use crate::error::Result;
use crate::memory::heap;
use crate::parameters::Parse;
use crate::shape::Spec;

/// A format for each entry.
pub struct Formats {
    pub values: Vec<Format>,
    pub gradients: Vec<Format>,
}

impl Graph {
    /// `given` has an item for each variable. Where that is nothing, the variable's attributes decide.
    pub fn formats(&self, specs: &[Spec], given: impl Iterator<Item = Option<Format>>) -> Result<Formats> {
        let mut values = heap::filled(Format::Dense, self.entry_count())?;
        for ((_, vertex), given) in self.inputs(Inputs::All).zip(given) {
            let code = vertex.node.attribute("__storage_type__")?.and_then(|text| i32::parse(&text));
            let declared =
                || Format::from_code(code.unwrap_or(0).max(0)).map_err(|error| vertex.add_context(error));
            values[vertex.outputs.start] = given.map_or_else(declared, Ok)?;
        }
        // A gradient is sparse if every reader's is.
        let mut gradients = heap::filled(None, self.entry_count())?;
        self.outputs.iter().for_each(|&entry| gradients[entry] = Some(Format::Dense));
        for vertex in &self.vertices {
            let Some(op) = vertex.op.as_ref().filter(|_| !vertex.outputs.is_empty()) else { continue };
            let formats: SmallVec<[_; 8]> =
                heap::collect_small(vertex.inputs.iter().map(|&entry| values[entry]))?;
            let specs: SmallVec<[_; 8]> =
                heap::collect_small(vertex.inputs.iter().map(|&entry| &specs[entry]))?;
            values[vertex.outputs.start] =
                Sparse::of(op, Operands { specs: &specs, formats: &formats }).format;
            let declared = op.declared_formats(&formats).map_err(|error| vertex.add_context(error))?;
            vertex.outputs.clone().zip(declared).for_each(|(entry, format)| values[entry] = format);
            for (input, &entry) in vertex.inputs.iter().enumerate() {
                let is_sparse =
                    gradients[entry] != Some(Format::Dense) && op.has_sparse_gradient(input, &formats);
                gradients[entry] = Some(if is_sparse { Format::RowSparse } else { Format::Dense });
            }
        }
        let gradients = heap::collect(gradients.into_iter().map(|format| format.unwrap_or(Format::Dense)))?;
        Ok(Formats { values, gradients })
    }
}
