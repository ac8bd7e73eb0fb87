//! `cumsum`: running totals along an axis.

use super::{gpu, narrowed};
use crate::cpu::lanewise::add_up;
use crate::cpu::threads;
use crate::engine::elementwise::{Elements, store};
use crate::engine::prelude::*;

pub fn definitions() -> Vec<Definition> {
    vec![
        Definition::new("_np_cumsum", "The running totals along an axis.", |along| {
            Ok(CumSum { along, is_backward: false })
        })
        .aliases(&["cumsum"])
        .inputs(&["a"]),
    ]
}

parameters! {
    struct Along {
        /// The axis to sum along; the flattened array if None.
        axis: Option<i32> = None,
        /// The type of the result.
        dtype: Option<DType> = None
            => "{None, 'float16', 'float32', 'float64', 'int32', 'int64', 'int8'},optional, default='None'",
    }
}

struct CumSum {
    along: Along,
    /// Whether the totals run from the end, as those of the gradient do.
    is_backward: bool,
}

fn add_up_rows<'a, T: Number>(rows: impl Iterator<Item = &'a mut [T]>) {
    rows.reduce(|before, row| {
        row.iter_mut().zip(before).for_each(|(value, total)| *value = value.plus(*total));
        row
    });
}

impl CumSum {
    fn sum<T: Number>(
        &self,
        data: Elements,
        length: usize,
        inner: usize,
        output: &mut TensorMut,
    ) -> Result<()> {
        const TASK: usize = 1 << 15;
        let (mut totals, plane) = (Scratch::<T>::new(output.size())?, length * inner);
        let (task_len, dtype) = (TASK.next_multiple_of(plane), output.dtype);
        let parts = totals.chunks_mut(task_len).zip(output.bytes_mut().chunks_mut(task_len * dtype.size()));
        threads::for_each_item(parts.enumerate(), |(task, (totals, bytes)), _| {
            data.load(task * task_len, totals);
            for totals in totals.chunks_mut(plane) {
                match (self.is_backward, inner) {
                    (false, 1) => add_up(totals.iter_mut()),
                    (true, 1) => add_up(totals.iter_mut().rev()),
                    (false, _) => add_up_rows(totals.chunks_mut(inner)),
                    (true, _) => add_up_rows(totals.rchunks_mut(inner)),
                }
            }
            store(totals, dtype, bytes);
        });
        Ok(())
    }
}

impl Operator for CumSum {
    fn writes(&self, _: Mode) -> Writes {
        Writes::Direct
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(axis) = self.along.axis else { return shapes.set_output(0, [shapes.input(0).size()]) };
        shapes.same([0], [0])?.rank().map_or(Ok(()), |rank| resolve_axis(axis, rank).map(drop))
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        match self.along.dtype.or((types.input(0) == Some(DType::Bool)).then_some(DType::Int64)) {
            None => types.all_same(),
            dtype => types.set_output(0, dtype),
        }
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (data, output) = (call.inputs[0], &mut call.outputs[0]);
        if data.size() == 0 {
            return Ok(());
        }
        let layout @ (_, length, inner) = match self.along.axis {
            Some(axis) => data.shape.around(resolve_axis(axis, data.shape.rank())?),
            None => (1, data.size(), 1),
        };
        let narrowed = narrowed(data, output.dtype)?;
        let data = narrowed.as_ref().map_or(data, Buffer::view);
        if data.device().is_gpu() {
            return gpu::scan(data, layout, self.is_backward, output.view());
        }
        let sum = if output.dtype.is_float() { Self::sum::<f64> } else { Self::sum::<i64> };
        sum(self, data.into(), length, inner, output)
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        let opposite = Self { along: self.along.clone(), is_backward: !self.is_backward };
        let gradient = g.custom("_backward_cumsum", opposite, &[g.head(0)], &[g.spec(g.head(0))])?;
        g.set(0, gradient[0])
    }
}
