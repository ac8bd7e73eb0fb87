//! The stored part of a sparse array, and its conversion from and to a dense one.

use std::sync::Arc;

use super::Format;
use crate::array::{Access, Array, Buffer, Tensor, TensorMut};
use crate::device::Device;
use crate::dtype::Element;
use crate::error::Result;
use crate::memory::Scratch;
use crate::shape::{Shape, Spec};

/// The positions of cells, in rising order and without repeats. They are always in host memory.
pub type Keys = Arc<Scratch<usize>>;

pub fn collect_keys(keys: impl Iterator<Item = usize> + Clone) -> Result<Keys> {
    Scratch::collect(keys).map(Arc::new)
}

/// The distinct ones among positions in any order.
pub fn sorted_keys(positions: impl Iterator<Item = usize> + Clone) -> Result<Keys> {
    let mut positions = Scratch::collect(positions)?;
    positions.sort_unstable();
    collect_keys(positions.chunk_by(usize::eq).map(|run| run[0]))
}

/// The keys that are in either list, and where those of each list are among them.
pub fn merged_keys(left: &[usize], right: &[usize]) -> Result<(Keys, [Scratch<usize>; 2])> {
    let (mut places, mut merged) =
        ([Scratch::new(left.len())?, Scratch::new(right.len())?], Scratch::new(left.len() + right.len())?);
    let ([of_left, of_right], keys) = (places.each_mut().map(|places| &mut places[..]), &mut merged[..]);
    let (mut len, mut a, mut b) = (0, 0, 0);
    while let (Some(&one), Some(&other)) = (left.get(a), right.get(b)) {
        (keys[len], of_left[a], of_right[b]) = (one.min(other), len, len);
        (len, a, b) = (len + 1, a + usize::from(one <= other), b + usize::from(other <= one));
    }
    for (place, &key) in
        of_left[a..].iter_mut().zip(&left[a..]).chain(of_right[b..].iter_mut().zip(&right[b..]))
    {
        (*place, keys[len], len) = (len, key, len + 1);
    }
    Ok((collect_keys(keys[..len].iter().copied())?, places))
}

/// A cell is a row in the format `row_sparse`, and a single element in `csr`.
#[derive(Clone)]
pub struct Entries {
    pub keys: Keys,
    /// A cell for each key, on the array's device.
    pub values: Array,
}

impl Format {
    /// How many cells a shape has, and how many elements each of those.
    pub fn cells(self, shape: &Shape) -> Result<(usize, usize)> {
        match (self, &shape[..]) {
            (Self::Csr, [_, _]) => Ok((shape.size(), 1)),
            (Self::RowSparse, [rows, rest @ ..]) => Ok((*rows, rest.iter().product())),
            _ => bail!("an array of shape {shape} can't have the storage type {}", self.name()),
        }
    }

    /// The shape of `count` cells.
    pub fn values_shape(self, whole: &Shape, count: usize) -> Result<Shape> {
        Shape::new(
            [count].into_iter().chain(whole.iter().skip(if self == Self::Csr { 2 } else { 1 }).copied()),
        )
    }
}

/// Rearranges `source` by code for the host. The result has the same mark, so the values that a skipped update
/// kept are not lost.
pub(super) fn derive(source: &Array, make: impl FnOnce(Tensor) -> Result<Buffer>) -> Result<Array> {
    let (access, device) = (Access::lock([source], [])?, source.device().for_results());
    let (given, status) = (access.read(source), access.status(source));
    let mut buffer = match device.is_gpu() {
        true => make(Buffer::copy_of(given, Device::CPU)?.view())?,
        false => make(given)?,
    };
    if status.is_lost(&source.marked()) {
        buffer.view_mut().blank()?;
    }
    let made = Array::from(buffer).usable_on(device)?;
    made.storage.write().status = status.of_copy(source.marked(), made.marked());
    Ok(made)
}

/// Copies cells of `width` elements, for each pair of a position in `source` and one in `target`.
fn copy_cells(source: Tensor, mut target: TensorMut, width: usize, pairs: impl Iterator<Item = [usize; 2]>) {
    let (width, source, target) = (width * source.dtype.size(), source.bytes(), target.bytes_mut());
    pairs.for_each(|[from, to]| {
        target[to * width..][..width].copy_from_slice(&source[from * width..][..width])
    });
}

impl Entries {
    pub(super) fn none(spec: &Spec, format: Format, device: Device) -> Result<Self> {
        let values = Array::empty(Spec::new(format.values_shape(&spec.shape, 0)?, spec.dtype), device)?;
        Ok(Self { keys: collect_keys(0..0)?, values })
    }

    /// The cells of a dense array that are not all zero.
    pub(super) fn of(dense: &Array, format: Format) -> Result<Self> {
        let ((_, width), mut keys) = (format.cells(dense.shape())?, collect_keys(0..0)?);
        let values = derive(dense, |whole| {
            keys = with_type!(any whole.dtype, T => {
                let (values, is_set) = (whole.data::<T>(), |value: &T| value.to_f64() != 0.0);
                Keys::new(match width {
                    0 | 1 => Scratch::positions(values.iter().map(is_set))?,
                    _ => Scratch::positions(values.chunks(width).map(|cell| cell.iter().any(is_set)))?,
                })
            });
            let shape = format.values_shape(whole.shape, keys.len())?;
            let mut values = Buffer::new(Spec::new(shape, whole.dtype), Device::CPU)?;
            copy_cells(whole, values.view_mut(), width, keys.iter().enumerate().map(|(at, &key)| [key, at]));
            Ok(values)
        })?;
        Ok(Self { keys, values })
    }

    /// The dense array.
    pub(super) fn spread(&self, spec: &Spec, format: Format) -> Result<Array> {
        let (cells, width) = format.cells(&spec.shape)?;
        if self.keys.len() == cells {
            return self.values.snapshot()?.viewed_as(spec.clone());
        }
        derive(&self.values, |values| {
            let mut whole = Buffer::new(spec.clone(), Device::CPU)?;
            whole.view_mut().fill(0)?;
            copy_cells(
                values,
                whole.view_mut(),
                width,
                self.keys.iter().enumerate().map(|(at, &key)| [at, key]),
            );
            Ok(whole)
        })
    }
}
