//! A stand-in for cuBLAS. It checks layouts, and multiplies on the host in stream order.

use std::ffi::{c_int, c_longlong, c_uint, c_void};
use std::ops::{Add, Mul};

use half::f16;

use crate::driver::{CUstream, Out, store};
use crate::machine::{Machine, Object, in_context, require};
use crate::memory::Memory;
use crate::numbers::tf32;
use crate::{Code, Fault, code};

#[allow(non_camel_case_types)]
mod types {
    use std::ffi::{c_int, c_void};

    pub type cublasHandle_t = *mut c_void;
    pub type cublasOperation_t = c_int;
    pub type libraryPropertyType = std::ffi::c_uint;
    pub type cudaDataType = c_int;
    pub type cublasComputeType_t = c_int;
    pub type cublasGemmAlgo_t = c_int;
}
use types::*;

const REAL_32: cudaDataType = 0;
const REAL_64: cudaDataType = 1;
const REAL_16: cudaDataType = 2;
const COMPUTE_32: cublasComputeType_t = 68;
const COMPUTE_TF32: cublasComputeType_t = 77;
const COMPUTE_64: cublasComputeType_t = 70;
/// A handle can't be created on a device with less than this free.
const HANDLE_ROOM: usize = 8 << 20;

/// Runs a call as the driver's are run, and turns the result into a `cublasStatus_t`.
fn call(name: &'static str, work: impl FnOnce(&mut Machine, usize) -> Result<(), Code>) -> c_int {
    match in_context(name, work) {
        0 => 0,
        // Whatever keeps a handle from being created, the status is NOT_INITIALIZED.
        _ if name == "cublasCreate_v2" => 1,
        code::INVALID_HANDLE | code::NOT_INITIALIZED => 1,
        code::OUT_OF_MEMORY => 3,
        code::INVALID_VALUE => 7,
        code::NOT_SUPPORTED => 15,
        status @ 8 => status,
        _ => 13,
    }
}

fn stream_of(machine: &mut Machine, device: usize, handle: cublasHandle_t) -> Result<&mut usize, Code> {
    let Object::Blas(stream) = machine.object(device, handle)? else { return Err(code::INVALID_HANDLE) };
    Ok(stream)
}

/// It needs no device, is not counted, and never fails on purpose.
#[unsafe(no_mangle)]
pub extern "C" fn cublasGetProperty(property: libraryPropertyType, value: Out<c_int>) -> c_int {
    [12, 0, 2].get(property as usize).and_then(|&part| store(value, part).ok()).map_or(7, |()| 0)
}

#[unsafe(no_mangle)]
pub extern "C" fn cublasCreate_v2(handle: Out<cublasHandle_t>) -> c_int {
    call("cublasCreate_v2", |machine, device| {
        require(machine.devices[device].free() >= HANDLE_ROOM, code::OUT_OF_MEMORY)?;
        store(handle, machine.create(device, Object::Blas(0)))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cublasDestroy_v2(handle: cublasHandle_t) -> c_int {
    call("cublasDestroy_v2", |machine, device| {
        stream_of(machine, device, handle)?;
        machine.object(device, handle).map(|object| *object = Object::Destroyed)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cublasSetStream_v2(handle: cublasHandle_t, stream: CUstream) -> c_int {
    call("cublasSetStream_v2", |machine, device| {
        machine.stream(device, stream)?;
        stream_of(machine, device, handle).map(|slot| *slot = stream as usize)
    })
}

/// Knows the modes that lose no precision: default and pedantic, with or without reduced reductions.
#[unsafe(no_mangle)]
pub extern "C" fn cublasSetMathMode(handle: cublasHandle_t, mode: c_uint) -> c_int {
    call("cublasSetMathMode", |machine, device| {
        stream_of(machine, device, handle).and(require(matches!(mode & !16, 0 | 2), code::NOT_SUPPORTED))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cublasGemmStridedBatchedEx(
    handle: cublasHandle_t,
    a_operation: cublasOperation_t,
    b_operation: cublasOperation_t,
    m: c_int,
    n: c_int,
    k: c_int,
    alpha: *const c_void,
    a: *const c_void,
    a_type: cudaDataType,
    a_leading: c_int,
    a_stride: c_longlong,
    b: *const c_void,
    b_type: cudaDataType,
    b_leading: c_int,
    b_stride: c_longlong,
    beta: *const c_void,
    c: *mut c_void,
    c_type: cudaDataType,
    c_leading: c_int,
    c_stride: c_longlong,
    batches: c_int,
    compute_type: cublasComputeType_t,
    algorithm: cublasGemmAlgo_t,
) -> c_int {
    call("cublasGemmStridedBatchedEx", |machine, device| {
        let stream = *stream_of(machine, device, handle)? as CUstream;
        let stream = machine.stream(device, stream)?;
        require(
            m.min(n).min(k).min(batches) >= 0 && !alpha.is_null() && !beta.is_null(),
            code::INVALID_VALUE,
        )?;
        require(a_type == c_type && b_type == c_type && algorithm == -1, code::NOT_SUPPORTED)?;
        let matrices = [
            Matrix::new(a, a_operation, m, k, a_leading, a_stride)?,
            Matrix::new(b, b_operation, k, n, b_leading, b_stride)?,
            Matrix::new(c, 0, m, n, c_leading, c_stride)?,
        ];
        // Results that overlap are undefined.
        require(batches <= 1 || c_stride >= i64::from(m) * i64::from(n), code::INVALID_VALUE)?;
        // SAFETY: the scalars are in host memory, and have the compute type.
        let (singles, doubles) = unsafe {
            (|| [alpha, beta].map(|x| *x.cast::<f32>()), || [alpha, beta].map(|x| *x.cast::<f64>()))
        };
        let product = Product { matrices, batches: batches as usize, stream, device };
        require(compute_type != COMPUTE_TF32 || machine.capability >= 80, code::NOT_SUPPORTED)?;
        match (c_type, compute_type) {
            (REAL_16, COMPUTE_32) => product.submit(machine, singles(), f16::to_f32, f16::from_f32, |x| x),
            (REAL_32, COMPUTE_32) => product.submit(machine, singles(), |x: f32| x, |x| x, |x| x),
            (REAL_32, COMPUTE_TF32) => product.submit(machine, singles(), |x: f32| x, |x| x, tf32),
            (REAL_64, COMPUTE_64) => product.submit(machine, doubles(), |x: f64| x, |x| x, |x| x),
            _ => return Err(code::NOT_SUPPORTED),
        }
        Ok(())
    })
}

/// A batch of column-major matrices, as the product sees them.
struct Matrix {
    address: u64,
    rows: usize,
    columns: usize,
    row_stride: usize,
    column_stride: usize,
    batch_stride: usize,
}

impl Matrix {
    fn new(
        address: *const c_void,
        operation: c_int,
        rows: c_int,
        columns: c_int,
        leading: c_int,
        stride: i64,
    ) -> Result<Self, Code> {
        let stored_rows = if operation == 0 { rows } else { columns };
        require(
            (0..=2).contains(&operation) && leading >= stored_rows.max(1) && stride >= 0,
            code::INVALID_VALUE,
        )?;
        let (row_stride, column_stride) =
            if operation == 0 { (1, leading as usize) } else { (leading as usize, 1) };
        let (rows, columns, batch_stride) = (rows as usize, columns as usize, stride as usize);
        Ok(Self { address: address as u64, rows, columns, row_stride, column_stride, batch_stride })
    }

    /// Where each element of one matrix is, column by column.
    fn elements<T>(&self, memory: &Memory, batch: usize) -> Result<impl Iterator<Item = *mut T>, Fault> {
        let &Self { rows, columns, row_stride, column_stride, .. } = self;
        let address = self.address + (batch * self.batch_stride * size_of::<T>()) as u64;
        if !address.is_multiple_of(size_of::<T>() as u64) {
            return Err(Fault {
                code: code::MISALIGNED_ADDRESS,
                reason: format!("a matrix starts at {address:#x}"),
            });
        }
        let start: *mut T = match rows * columns {
            0 => std::ptr::null_mut(),
            _ => memory
                .find(
                    address,
                    ((rows - 1) * row_stride + (columns - 1) * column_stride + 1) * size_of::<T>(),
                )?
                .cast(),
        };
        Ok((0..columns).flat_map(move |j| {
            (0..rows).map(move |i| start.wrapping_add(i * row_stride + j * column_stride))
        }))
    }
}

struct Product {
    matrices: [Matrix; 3],
    batches: usize,
    stream: usize,
    device: usize,
}

impl Product {
    fn submit<T: Copy, Sum>(
        self,
        machine: &mut Machine,
        [alpha, beta]: [Sum; 2],
        widen: impl Fn(T) -> Sum + Send + 'static,
        narrow: impl Fn(Sum) -> T + Send + 'static,
        round_factor: fn(Sum) -> Sum,
    ) where
        Sum: Copy + Default + PartialEq + Send + Add<Output = Sum> + Mul<Output = Sum> + 'static,
    {
        machine.compute(self.stream, move |devices| {
            let (memory, [a, b, c], zero) = (&devices[self.device].memory, &self.matrices, Sum::default());
            // SAFETY: `elements` gives allocated, aligned addresses.
            let read = |element: *mut T| widen(unsafe { *element });
            for batch in 0..self.batches {
                let left: Vec<Sum> = a.elements(memory, batch)?.map(read).map(round_factor).collect();
                let mut sums = vec![zero; c.rows * c.columns];
                for (index, factor) in b.elements(memory, batch)?.map(read).map(round_factor).enumerate() {
                    let column = &mut sums[index / b.rows * c.rows..][..c.rows];
                    for (sum, &value) in column.iter_mut().zip(&left[index % b.rows * c.rows..]) {
                        *sum = *sum + value * factor;
                    }
                }
                for (element, sum) in c.elements(memory, batch)?.zip(sums) {
                    let kept = if beta == zero { zero } else { beta * read(element) };
                    // SAFETY: as for `read`.
                    unsafe { *element = narrow(alpha * sum + kept) };
                }
            }
            Ok(())
        });
    }
}
