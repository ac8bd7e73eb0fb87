//! Operators that copy an array and replace some of it: `index_copy` and `fill_element_0index`.

use super::GpuSelection;
use crate::cpu::indexed::Selection;
use crate::engine::prelude::*;
use crate::ops::positions::{positions, within};

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new("_contrib_index_copy", "Returns old_tensor with the given rows replaced.", |()| {
            Ok(Replace::Rows)
        })
        .inputs(&["old_tensor", "index_vector", "new_tensor"])
        .gpu_kernel(),
        Definition::new(
            "fill_element_0index",
            "Returns lhs with element rhs[i] of row i replaced by mhs[i].",
            |()| Ok(Replace::OneInEachRow),
        )
        .inputs(&["lhs", "mhs", "rhs"])
        .input_kind("NDArray")
        .no_gradient()
        .gpu_kernel(),
    ]
}

enum Replace {
    Rows,
    OneInEachRow,
}

impl Replace {
    /// Which inputs hold the indices and the new values.
    fn roles(&self) -> [usize; 2] {
        if matches!(self, Self::Rows) { [1, 2] } else { [2, 1] }
    }

    fn select(&self, whole: &Shape, indices: Tensor) -> Result<Selection> {
        let (_, length, inner) = whole.around(0);
        if matches!(self, Self::Rows) {
            let positions = positions(indices, |_, index| within("index_vector", index, 0, length))?;
            return Ok(Selection { length, inner, positions });
        }
        let position = |row, index| Ok(row * inner + within("rhs", index, 0, inner)?);
        Ok(Selection::of_elements(whole.size(), positions(indices, position)?))
    }
}

impl Operator for Replace {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let whole = shapes.same([0], [0])?;
        if matches!(self, Self::OneInEachRow) {
            let [rows, _] = shapes.input_dims(0)?;
            return (1..3).try_for_each(|input| shapes.set_input(input, [rows]));
        }
        let ([count], Some(dims)) = (shapes.input_dims(1)?, whole.dims()) else { return Ok(()) };
        ensure!(!dims.is_empty(), "old_tensor has no rows");
        shapes.set_input(2, [count].iter().chain(&dims[1..]).copied().collect::<PartialShape>())
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        let [indices, values] = self.roles();
        let dtype = types.same([0, values], [0])?;
        types.suggest_input(indices, dtype);
        Ok(())
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (whole, [indices, values]) = (call.inputs[0], self.roles().map(|input| call.inputs[input]));
        let selection = self.select(whole.shape, indices)?;
        call.outputs[0].copy_from(whole)?;
        if values.size() > 0 && call.device.is_gpu() {
            GpuSelection::upload_last(call, selection)?.scatter(values, &mut call.outputs[0])?;
        } else if values.size() > 0 {
            selection.scatter(values.dtype.size(), values.bytes(), call.outputs[0].bytes_mut());
        }
        Ok(())
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }

    /// As in 1.9.1, each of the new rows for a repeated index gets the gradient.
    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let new = g.apply("take", &[g.head(0), g.input(1)], &[])?;
        let zeros = g.apply("zeros_like", &[new], &[])?;
        let old = g.apply("_contrib_index_copy", &[g.head(0), g.input(1), zeros], &[])?;
        g.set(0, old)?;
        g.set(2, new)
    }
}
