//! A strided array in device memory, as a descriptor gives it.

use std::ffi::c_void;

use half::f16;

use super::types::*;
use crate::memory::Memory;
use crate::{Fault, code};

/// One of rank 4 has a depth of 1.
#[derive(Clone, Copy)]
pub struct Tensor {
    pub element: cudnnDataType_t,
    pub rank: usize,
    pub dims: [usize; 5],
    pub strides: [usize; 5],
}

impl Tensor {
    pub fn size(&self) -> usize {
        self.dims.iter().product()
    }

    pub fn element_bytes(&self) -> usize {
        [4, 8, 2][self.element as usize]
    }

    /// The coordinates of every element, in the order of `read` and `write`.
    pub fn coordinates(&self) -> impl Iterator<Item = [usize; 5]> + use<> {
        let [_, c, d, h, w] = self.dims;
        (0..self.size()).map(move |i| [i / w / h / d / c, i / w / h / d % c, i / w / h % d, i / w % h, i % w])
    }

    pub fn index(&self, coordinates: [usize; 5]) -> usize {
        coordinates.iter().zip(self.dims).fold(0, |index, (coordinate, dim)| index * dim + coordinate)
    }

    /// # Safety
    /// `pointer` is to a `double` for a tensor of those, and to a `float` for any other.
    pub unsafe fn scalar(&self, pointer: *const c_void) -> f64 {
        // SAFETY: the caller's promise.
        unsafe {
            if self.element == CUDNN_DATA_DOUBLE {
                *pointer.cast()
            } else {
                f64::from(*pointer.cast::<f32>())
            }
        }
    }

    /// The real kernels for tensor cores fault on an address that is not a multiple of 16.
    fn places(&self, memory: &Memory, address: u64) -> Result<impl Iterator<Item = *mut u8>, Fault> {
        if !address.is_multiple_of(16) {
            return Err(Fault {
                code: code::MISALIGNED_ADDRESS,
                reason: format!("a tensor starts at {address:#x}"),
            });
        }
        let (strides, bytes) = (self.strides, self.element_bytes());
        let offset =
            move |at: [usize; 5]| bytes * at.iter().zip(strides).map(|(i, step)| i * step).sum::<usize>();
        let start = memory.find(address, offset(self.dims.map(|dim| dim - 1)) + bytes)?;
        Ok(self.coordinates().map(move |at| start.wrapping_add(offset(at))))
    }

    pub fn read(&self, memory: &Memory, address: u64) -> Result<Vec<f64>, Fault> {
        // SAFETY: `places` gives allocated, aligned addresses.
        let read = |place: *mut u8| unsafe {
            match self.element {
                CUDNN_DATA_HALF => (*place.cast::<f16>()).to_f64(),
                CUDNN_DATA_FLOAT => f64::from(*place.cast::<f32>()),
                _ => *place.cast(),
            }
        };
        Ok(self.places(memory, address)?.map(read).collect())
    }

    /// Stores `alpha * values + beta * old`. With a `beta` of zero, the old values are not read.
    pub fn blend(
        &self,
        memory: &Memory,
        address: u64,
        values: &[f64],
        [alpha, beta]: [f64; 2],
    ) -> Result<(), Fault> {
        let old = if beta == 0.0 { vec![0.0; values.len()] } else { self.read(memory, address)? };
        for ((place, value), old) in self.places(memory, address)?.zip(values).zip(old) {
            let value = alpha * value + beta * old;
            // SAFETY: as in `read`.
            unsafe {
                match self.element {
                    CUDNN_DATA_HALF => *place.cast() = f16::from_f64(value),
                    CUDNN_DATA_FLOAT => *place.cast() = value as f32,
                    _ => *place.cast() = value,
                }
            }
        }
        Ok(())
    }
}
