//! `argmax` and `argmin`: the first position of the extreme element, or of a NaN.

use super::fold::{Finish, Fold, MAXIMUM, MINIMUM};
use super::{AxisSet, gpu};
use crate::cpu::threads;
use crate::device::Device;
use crate::engine::elementwise::functions::COPY;
use crate::engine::elementwise::{evaluate, is_nan};
use crate::engine::prelude::*;

pub fn definitions() -> Vec<Definition> {
    const GREATEST: &str = "The index of the greatest element along an axis.";
    const LEAST: &str = "The index of the least element along an axis.";
    let arg = |name, extreme, is_numpy, summary| {
        Definition::new(name, summary, move |along| Ok(Arg { extreme, along, is_numpy }))
    };
    [
        arg("argmax", &MAXIMUM, false, GREATEST).old_default(905, "axis", "-1"),
        arg("argmin", &MINIMUM, false, LEAST).old_default(905, "axis", "-1"),
        arg("_npi_argmax", &MAXIMUM, true, GREATEST),
        arg("_npi_argmin", &MINIMUM, true, LEAST),
        Definition::new("argmax_channel", "The index of the greatest element along axis 1.", |()| {
            Ok(Arg { extreme: &MAXIMUM, along: Along { axis: Some(1), keepdims: false }, is_numpy: false })
        }),
    ]
    .map(Definition::zero_gradient)
    .into()
}

parameters! {
    struct Along {
        /// The axis to search; the flattened array if None.
        axis: Option<i32> = None,
        /// Whether the axis stays, with length 1.
        keepdims: bool = false,
    }
}

struct Arg {
    extreme: &'static Fold,
    along: Along,
    /// Whether the indices are int64, and may have rank 0.
    is_numpy: bool,
}

impl Arg {
    fn axis(&self, rank: usize) -> Result<Option<usize>> {
        let resolved = self.along.axis.map(|axis| resolve_axis(axis, rank.max(self.is_numpy.into())));
        Ok(resolved.transpose()?.filter(|_| rank > 0))
    }
}

fn as_set(axis: Option<usize>) -> AxisSet {
    axis.map_or(AxisSet::ALL, |axis| AxisSet(1 << axis))
}

impl Operator for Arg {
    fn infer_shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let data = shapes.input(0);
        let Some(rank) = data.rank() else { return Ok(()) };
        let axis = self.axis(rank)?;
        ensure!(
            axis.map_or(data.size(), |axis| data.dim(axis)) != Some(0),
            "data is empty along the axis to search"
        );
        as_set(axis).infer(shapes, 0, self.along.keepdims, self.is_numpy)
    }

    fn infer_types(&self, types: &mut Types) -> Result<()> {
        if self.is_numpy { types.set_output(0, DType::Int64) } else { types.all_same() }
    }

    fn cpu(&self, call: &mut Call) -> Result<()> {
        let (data, output) = (call.inputs[0], &mut call.outputs[0]);
        if data.size() == 0 {
            return Ok(());
        }
        let axis = self.axis(data.shape.rank())?;
        let (_, length, inner) = axis.map_or((1, data.size(), 1), |axis| data.shape.around(axis));
        let mut extremes =
            Buffer::new(Spec::new(output.shape.clone(), data.dtype), call.device.for_results())?;
        self.extreme.reduce(data, as_set(axis), Finish::Nothing, &mut extremes.view_mut())?;
        let indices = if call.device.is_gpu() {
            gpu::find(data, extremes.view(), length, inner)?
        } else {
            let mut indices = Buffer::new(Spec::new(output.shape.clone(), DType::Int64), Device::CPU)?;
            with_type!(any data.dtype, T => {
                search::<T>(data.data(), extremes.view().data(), length, inner, indices.view_mut().data_mut());
            });
            indices
        };
        check_exact(indices.view(), length, output.dtype)?;
        evaluate(&COPY, &[indices.view().into()], output)
    }

    fn gpu(&self, call: &mut Call) -> Result<()> {
        self.cpu(call)
    }
}

/// Fails if `dtype` can't hold one of the indices. Only if some position below `length` might not fit does it
/// read them, and so wait for a GPU.
fn check_exact(indices: Tensor, length: usize, dtype: DType) -> Result<()> {
    let exact_to = match dtype {
        DType::Bool => 1,
        DType::Float16 => 1 << 11,
        DType::Float32 => 1 << 24,
        DType::Float64 => 1 << 53,
        _ => with_type!(number dtype, T => T::HIGHEST.to_i64() as usize),
    };
    if length - 1 <= exact_to {
        return Ok(());
    }
    let indices = Buffer::copy_of(indices, Device::CPU)?;
    let mut indices = indices.view().data::<i64>().iter();
    match with_type!(any dtype, T => indices.find(|&&index| T::from_i64(index).to_i64() != index)) {
        Some(index) => {
            let text = format!("{dtype} can't hold the index {index}; cast data to a wider type");
            Err(Error::invalid(text).deferred())
        }
        None => Ok(()),
    }
}

fn search<T: Element>(data: &[T], extremes: &[T], length: usize, inner: usize, indices: &mut [i64]) {
    const TASK: usize = 1 << 15;
    const BLOCK: usize = 32;
    let matches = |x: T, extreme: T| (x == extreme) | is_nan(x);
    let task_len = (TASK / length).max(inner.min(256));
    threads::for_each_chunk(indices, task_len, |task, mut indices| {
        let mut at = task * task_len;
        while !indices.is_empty() {
            let (part, rest) = indices.split_at_mut((inner - at % inner).min(indices.len()));
            let rows = &data[at / inner * length * inner..][at % inner..length * inner];
            if inner == 1 {
                // A whole block is tested without a branch, so that the test vectorises.
                let extreme = extremes[at];
                let lacks = |block: &&[T]| !block.iter().fold(false, |found, &x| found | matches(x, extreme));
                let skipped = rows.chunks_exact(BLOCK).take_while(lacks).count() * BLOCK;
                part[0] =
                    (skipped + rows[skipped..].iter().take_while(|&&x| !matches(x, extreme)).count()) as i64;
            } else {
                for (position, row) in rows.chunks(inner).enumerate().rev() {
                    for ((index, &x), &extreme) in part.iter_mut().zip(row).zip(&extremes[at..]) {
                        *index = if matches(x, extreme) { position as i64 } else { *index };
                    }
                }
            }
            (at, indices) = (at + part.len(), rest);
        }
    });
}
