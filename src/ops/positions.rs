//! Reading an input that holds indices, labels or lengths, in whichever element type it has.

use crate::cpu::threads;
use crate::device::Device;
use crate::engine::prelude::*;

/// The elements in a task.
const PIECE: usize = 1 << 13;

/// The elements, truncated to whole numbers. NaN gives 0, and what is too large saturates.
/// Reading them from a GPU waits for it.
pub fn whole_numbers(tensor: Tensor) -> Result<Scratch<i64>> {
    if tensor.device().is_gpu() {
        return whole_numbers(Buffer::copy_of(tensor, Device::CPU)?.view());
    }
    let mut numbers = Scratch::new(tensor.size())?;
    with_type!(any tensor.dtype, T => {
        let values = tensor.data::<T>();
        threads::for_each_chunk(&mut numbers, PIECE, |piece, numbers| {
            numbers.iter_mut().zip(&values[piece * PIECE..]).for_each(|(number, value)| *number = value.to_i64());
        });
    });
    Ok(numbers)
}

/// Turns each element into a position, given its own place and its whole value.
pub fn positions(
    tensor: Tensor,
    resolve: impl Fn(usize, i64) -> Result<usize> + Sync,
) -> Result<Scratch<usize>> {
    let numbers = whole_numbers(tensor)?;
    let mut positions = Scratch::new(numbers.len())?;
    let pieces = positions.chunks_mut(PIECE).zip(numbers.chunks(PIECE)).enumerate();
    threads::try_for_each_item(pieces, |(piece, (positions, numbers))| {
        let mut places = positions.iter_mut().zip(numbers).zip(piece * PIECE..);
        places.try_for_each(|((position, &number), place)| {
            resolve(place, number).map(|found| *position = found)
        })
    })?;
    Ok(positions)
}

/// A value of the input `name`, which must lie in `least..end`. Otherwise the failure is deferred.
#[inline]
pub fn within(name: &str, value: i64, least: usize, end: usize) -> Result<usize> {
    usize::try_from(value).ok().filter(|value| (least..end).contains(value)).ok_or_else(|| {
        Error::invalid(format!(
            "{name} has the value {value}, but must be at least {least} and less than {end}"
        ))
        .deferred()
    })
}

/// The index within an axis of `len` elements, at least 1, that is nearest to `index`.
#[inline]
pub fn clipped(index: i64, len: usize) -> usize {
    (index.max(0) as usize).min(len - 1)
}

/// The flat positions of the elements that are not zero. Reading them from a GPU waits for it.
pub fn nonzero(tensor: Tensor) -> Result<Scratch<usize>> {
    if tensor.device().is_gpu() {
        return nonzero(Buffer::copy_of(tensor, Device::CPU)?.view());
    }
    with_type!(any tensor.dtype, T => Scratch::positions(tensor.data::<T>().iter().map(|value| value.to_f64() != 0.0)))
}
