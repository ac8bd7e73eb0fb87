//! A sparse array as callers and files know it: values, and one or two arrays of indices.

use smallvec::SmallVec;

use super::entries::derive;
use super::{Entries, Format, collect_keys, sorted_keys};
use crate::array::{Array, Buffer};
use crate::device::Device;
use crate::dtype::{DType, Element};
use crate::error::Result;
use crate::memory::Scratch;
use crate::shape::{Shape, Spec};

#[derive(Clone)]
pub struct Parts {
    pub values: Array,
    /// Vectors of int64 on the host, which nobody writes to: the rows for `row_sparse`, and for `csr` where
    /// each row starts and then the columns.
    pub indices: SmallVec<[Array; 2]>,
}

fn index_array(len: usize, index: impl Fn(usize) -> usize) -> Result<Array> {
    let mut buffer = Buffer::new(Spec::new(Shape::new([len])?, DType::Int64), Device::CPU)?;
    buffer.view_mut().data_mut().iter_mut().enumerate().for_each(|(at, slot)| *slot = index(at) as i64);
    Ok(buffer.into())
}

fn below(name: &str, indices: &Array, end: usize) -> Result<Scratch<usize>> {
    indices.read(|tensor| {
        let indices = tensor.data::<i64>();
        if let Some(bad) = indices.iter().find(|&&index| !(0..end as i64).contains(&index)) {
            bail!(
                "the sparse array's {name} has the value {bad}, but must be at least 0 and less than {end}"
            );
        }
        Scratch::collect(indices.iter().map(|&index| index as usize))
    })
}

impl Parts {
    pub(super) fn of(Entries { keys, values }: Entries, shape: &Shape, format: Format) -> Result<Self> {
        let indices = match format {
            Format::Csr => smallvec::smallvec![
                index_array(shape[0] + 1, |row| keys.partition_point(|&key| key < row * shape[1]))?,
                index_array(keys.len(), |at| keys[at] % shape[1])?,
            ],
            _ => smallvec::smallvec![index_array(keys.len(), |at| keys[at])?],
        };
        Ok(Self { values, indices })
    }

    pub fn index(&self, index: usize) -> Result<&Array> {
        let Some(indices) = self.indices.get(index) else {
            bail!("i is {index}, but the array has {} index arrays", self.indices.len())
        };
        Ok(indices)
    }

    pub(super) fn set(&mut self, index: Option<usize>, source: &Array, device: Device) -> Result<()> {
        ensure!(!source.is_sparse(), "a part of a sparse array must be dense");
        let (given, dtype) = (source.spec(), self.values.dtype());
        match index {
            None => {
                ensure!(given.dtype == dtype, "the values are {given}, but must be {dtype}");
                self.values = source.copy_to(device)?;
            }
            Some(index) => {
                self.index(index)?;
                ensure!(given.dtype == DType::Int64, "the indices are {given}, but must be int64");
                self.indices[index] = source.copy_to(Device::CPU)?;
            }
        }
        Ok(())
    }

    /// The key of each value, in their order.
    fn positions(&self, spec: &Spec, format: Format) -> Result<Scratch<usize>> {
        let (last, shape) = (&self.indices[format.index_count() - 1], &spec.shape);
        let (count, values) = (last.shape().size(), self.values.shape());
        let wanted = format.values_shape(shape, count)?;
        ensure!(
            last.shape().rank() == 1 && (*values == wanted || (count == 0 && values.size() == 0)),
            "the sparse array of shape {shape} has indices of shape {}, but values of shape {values}",
            last.shape()
        );
        if format == Format::RowSparse {
            return below("indices", last, shape[0]);
        }
        let (starts, mut positions) =
            (below("indptr", &self.indices[0], count + 1)?, below("indices", last, shape[1])?);
        // An array without values may leave out the starts.
        ensure!(
            (starts.is_empty() && count == 0)
                || (starts.len() == shape[0] + 1
                    && starts.is_sorted()
                    && (starts[0], starts[shape[0]]) == (0, count)),
            "the sparse array's indptr must have {} entries that rise from 0 to {count}",
            shape[0] + 1
        );
        for (row, range) in starts.windows(2).enumerate() {
            positions[range[0]..range[1]].iter_mut().for_each(|position| *position += row * shape[1]);
        }
        Ok(positions)
    }

    pub(super) fn check(&self, spec: &Spec, format: Format) -> Result<()> {
        let positions = self.positions(spec, format)?;
        ensure!(positions.is_sorted_by(usize::lt), "the sparse array's indices must rise, without repeats");
        Ok(())
    }

    /// Sorts the cells, and adds up those that repeat.
    pub(super) fn entries(&self, spec: &Spec, format: Format) -> Result<Entries> {
        let (positions, (_, width)) = (self.positions(spec, format)?, format.cells(&spec.shape)?);
        let values_spec = |count| Ok(Spec::new(format.values_shape(&spec.shape, count)?, spec.dtype));
        if positions.is_sorted_by(usize::lt) {
            let values = self.values.viewed_as(values_spec(positions.len())?)?;
            return Ok(Entries { keys: collect_keys(positions.iter().copied())?, values });
        }
        let keys = sorted_keys(positions.iter().copied())?;
        let values = derive(&self.values, |given| {
            let mut buffer = Buffer::new(values_spec(keys.len())?, Device::CPU)?;
            let mut sums = buffer.view_mut();
            sums.fill(0)?;
            with_type!(any spec.dtype, T => {
                let add = |sum: T, term: T| match spec.dtype.is_float() {
                    true => T::from_f64(sum.to_f64() + term.to_f64()),
                    false => T::from_i64(sum.to_i64().wrapping_add(term.to_i64())),
                };
                for (position, cell) in positions.iter().zip(given.data::<T>().chunks(width.max(1))) {
                    let sums = &mut sums.data_mut::<T>()[keys.partition_point(|key| key < position) * width..];
                    sums.iter_mut().zip(cell).for_each(|(sum, &term)| *sum = add(*sum, term));
                }
            });
            Ok(buffer)
        })?;
        Ok(Entries { keys, values })
    }
}
