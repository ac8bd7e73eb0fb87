//! `sort`, `argsort` and `topk`. Equal elements keep their order, and NaN is greater than any number.

mod gpu;

use std::sync::Arc;

use super::{GpuSelection, Lookup, Scatter, given, greatest_exact, pull_back, store};
use crate::cpu::indexed::Selection;
use crate::cpu::lanewise::per_task;
use crate::cpu::movement::{self, View};
use crate::cpu::threads::{self, PerWorker};
use crate::engine::prelude::*;
use crate::ops::positions::{positions, within};

pub fn definitions() -> Vec<Definition> {
    [
        Definition::new("sort", "Sorts along an axis.", |Sort { axis, is_ascend }| {
            Ok(Order {
                line: Line(axis),
                count: None,
                is_ascend,
                returns: Returns::Values,
                dtype: DType::Int64,
            })
        })
        .aliases(&["_npi_sort"]),
        Definition::new(
            "argsort",
            "Returns the indices that sort along an axis.",
            |ArgSort { axis, is_ascend, dtype }| {
                Ok(Order { line: Line(axis), count: None, is_ascend, returns: Returns::Indices, dtype })
            },
        )
        .aliases(&["_npi_argsort"])
        .zero_gradient(),
        Definition::new("topk", "Finds the greatest or least elements along an axis.", |given: TopK| {
            let TopK { axis, k, ret_typ: returns, is_ascend, dtype } = given;
            let dtype =
                if matches!(returns, Returns::Indices | Returns::Both) { dtype } else { DType::Int64 };
            Ok(Order { line: Line(axis), count: (k > 0).then_some(k as usize), is_ascend, returns, dtype })
        })
        .aliases(&["_npx_topk"]),
    ]
    .map(Definition::gpu_kernel)
    .into()
}

choices! { enum Returns { Values = "value", Indices = "indices", Both = "both", Mask = "mask" } }

const INDEX_TYPES: &str =
    "{'float16', 'float32', 'float64', 'int32', 'int64', 'uint8'},optional, default='float32'";

parameters! {
    struct Sort {
        /// The axis to sort along, or None to flatten the input.
        axis: Option<i32> = Some(-1),
        /// Whether the least element comes first.
        is_ascend: bool = true,
    }
}

parameters! {
    struct ArgSort {
        /// The axis to sort along, or None to flatten the input.
        axis: Option<i32> = Some(-1),
        /// Whether the least element comes first.
        is_ascend: bool = true,
        /// The type of the indices, which must be able to hold them all.
        dtype: DType = DType::Float32 => INDEX_TYPES,
    }
}

parameters! {
    struct TopK {
        /// The axis to search along, or None to flatten the input.
        axis: Option<i32> = Some(-1),
        /// How many elements to find; all of them if it is not positive.
        k: i32 = 1,
        /// Returns the values, their indices, both, or an array like the input that marks them with 1.
        ret_typ: Returns = Returns::Indices,
        /// Finds the least elements in place of the greatest.
        is_ascend: bool = false,
        /// The type of the indices, which must be able to hold them all.
        dtype: DType = DType::Float32 => INDEX_TYPES,
    }
}

/// The axis along which elements are ordered, if they are not flattened. As a lookup, each of its indices
/// replaces its own coordinate on that axis.
#[derive(Clone, Copy)]
struct Line(Option<i32>);

impl Line {
    fn extent(self, shape: &Shape) -> Result<(usize, usize, usize)> {
        self.0.map_or(Ok((1, shape.size(), 1)), |axis| Ok(shape.around(resolve_axis(axis, shape.rank())?)))
    }
}

/// The position in `(outer, length, inner)` of an index at `place` of `(outer, count, inner)`.
fn flat_position((length, count, inner): (usize, usize, usize), place: usize, index: usize) -> usize {
    (place / (count * inner) * length + index) * inner + place % inner
}

impl Lookup for Line {
    fn select(&self, whole: &Shape, indices: Option<Tensor>) -> Result<Selection> {
        let ((_, length, inner), indices) = (self.extent(whole)?, given(indices)?);
        let count = self.extent(indices.shape)?.1;
        let position = |place, index| {
            let index = within("indices", index, 0, length)?;
            Ok(flat_position((length, count, inner), place, index))
        };
        Ok(Selection::of_elements(whole.size(), positions(indices, position)?))
    }

    fn select_on_gpu(&self, call: &Call, whole: &Shape, indices: Option<Tensor>) -> Result<GpuSelection> {
        let ((_, length, inner), indices) = (self.extent(whole)?, given(indices)?);
        let positions = gpu::locate(call, indices, (length, self.extent(indices.shape)?.1, inner))?;
        Ok(GpuSelection { length: whole.size(), inner: 1, positions })
    }

    /// Only gradients use it, and they give their shapes.
    fn infer_shapes(&self, _: &mut Shapes) -> Result<()> {
        Ok(())
    }
}

/// A number that is ordered as the element is.
#[inline]
fn rank_of<T: Element>(element: T) -> u64 {
    if !T::DTYPE.is_float() {
        return element.to_i64() as u64 ^ 1 << 63;
    }
    // Adding zero turns -0 into 0.
    match element.to_f64() + 0.0 {
        value if value.is_nan() => u64::MAX,
        value if value < 0.0 => !value.to_bits(),
        value => value.to_bits() | 1 << 63,
    }
}

/// Leaves the `count` least ranks at the start of `keys`, in order, each with its index in the low half.
/// `keys` has room for all the ranks, or for more than `count`.
fn keep_least(ranks: impl Iterator<Item = u64>, count: usize, keys: &mut [u128]) {
    let (mut kept, mut bound) = (0, u128::MAX);
    for (index, rank) in ranks.enumerate() {
        let key = u128::from(rank) << 64 | index as u128;
        if key < bound {
            if kept == keys.len() {
                (kept, bound) = (count, *keys.select_nth_unstable(count - 1).1);
            }
            keys[kept] = key;
            kept += 1;
        }
    }
    keys[..kept].sort_unstable();
}

struct Order {
    line: Line,
    count: Option<usize>,
    is_ascend: bool,
    returns: Returns,
    /// The type of the indices.
    dtype: DType,
}

impl Order {
    /// The indices of the first elements of each line of data that is not empty, as `(outer, count, inner)`.
    fn leaders(
        &self,
        data: Tensor,
        (outer, length, inner): (usize, usize, usize),
        count: usize,
    ) -> Result<Scratch<usize>> {
        let flip = if self.is_ascend { 0 } else { u64::MAX };
        let room = length.min(2 * count + 16);
        let (mut by_line, each) = (Scratch::<usize>::new(outer * inner * count)?, per_task(4 * length));
        let order = |task: usize, lines: &mut [usize], keys: &mut [u128]| {
            for (indices, line) in lines.chunks_mut(count).zip(task * each..) {
                let start = line / inner * length * inner + line % inner;
                with_type!(any data.dtype, T => {
                    let line = data.data::<T>()[start..].iter().step_by(inner).take(length);
                    keep_least(line.map(|&element| rank_of(element) ^ flip), count, keys);
                });
                indices.iter_mut().zip(&*keys).for_each(|(index, &key)| *index = key as u64 as usize);
            }
        };
        if outer * inner <= each {
            order(0, &mut by_line, &mut Scratch::new(room)?);
        } else {
            let keys = PerWorker::new(room)?;
            threads::for_each_item(by_line.chunks_mut(each * count).enumerate(), |(task, lines), worker| {
                keys.with(worker, |keys| order(task, lines, keys));
            });
        }
        if inner == 1 {
            return Ok(by_line);
        }
        let mut indices = Scratch::<usize>::new(by_line.len())?;
        let (from, to) =
            (View::whole(&[outer, inner, count]).permuted(&[0, 2, 1]), View::whole(&[outer, count, inner]));
        movement::copy(
            size_of::<usize>(),
            bytemuck::cast_slice(&by_line),
            &from,
            bytemuck::cast_slice_mut(&mut indices),
            &to,
        );
        Ok(indices)
    }
}

impl Operator for Order {
    fn outputs(&self) -> Outputs {
        match self.returns {
            Returns::Values => Outputs { visible: 1, total: 2 },
            Returns::Both => Outputs::visible(2),
            Returns::Indices | Returns::Mask => Outputs::visible(1),
        }
    }

    fn is_only_for_gradient(&self, output: usize) -> bool {
        output == 1 && self.returns == Returns::Values
    }

    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let data = shapes.input(0);
        let Some(dims) = data.dims() else { return Ok(()) };
        let (mut dims, axis) = match self.line.0 {
            Some(axis) => (Axes::from_slice(dims), resolve_axis(axis, dims.len())?),
            None => (Axes::from_slice(&[data.size()]), 0),
        };
        if let Some(length) = dims[axis] {
            let (count, dtype) = (self.count.unwrap_or(length), self.dtype);
            ensure!(count <= length, "k is {count}, but there are only {length} elements to choose from");
            ensure!(
                length as u64 <= greatest_exact(dtype) + 1,
                "dtype is {dtype}, which can't hold {length} indices"
            );
        }
        if self.returns == Returns::Mask {
            return shapes.set_output(0, data);
        }
        dims[axis] = self.count.or(dims[axis]);
        (0..shapes.output_count()).try_for_each(|output| shapes.set_output(output, &dims[..]))
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        if self.returns != Returns::Indices {
            types.same([0], [0])?;
        }
        if self.returns == Returns::Mask {
            Ok(())
        } else {
            types.set_output(types.output_count() - 1, self.dtype)
        }
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let data = call.inputs[0];
        if data.size() == 0 {
            return Ok(());
        }
        let extent @ (_, length, inner) = self.line.extent(data.shape)?;
        let count = self.count.unwrap_or(length);
        let mut positions = self.leaders(data, extent, count)?;
        match (self.returns, &mut call.outputs[..]) {
            (Returns::Indices, [indices]) => {
                store(&positions, indices);
                return Ok(());
            }
            (_, [_, indices]) => store(&positions, indices),
            _ => {}
        }
        for (place, position) in positions.iter_mut().enumerate() {
            *position = flat_position((length, count, inner), place, *position);
        }
        let output = &mut call.outputs[0];
        if self.returns == Returns::Mask {
            output.fill(0)?;
            with_type!(any output.dtype, T => {
                let marks = output.data_mut::<T>();
                positions.iter().for_each(|&position| marks[position] = T::ONE);
            });
        } else {
            Selection::of_elements(data.size(), positions).gather(
                data.dtype.size(),
                data.bytes(),
                output.bytes_mut(),
            );
        }
        Ok(())
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.launch(call)
    }

    fn gradient(&self, g: &mut Gradient) -> Result<()> {
        if matches!(self.returns, Returns::Indices | Returns::Mask) {
            return Ok(());
        }
        pull_back(g, Scatter { lookup: Arc::new(self.line), sums: true }, Some(g.output(1)), 0)
    }
}
