//! Taking arrays from other libraries, as the NumPy interface does for every function that it leaves to NumPy.

use super::callback::call_out;
use super::prelude::*;
use crate::array::Array;
use crate::dtype::DType;
use crate::shape::{MAX_RANK, Shape, Spec};

const CPU: c_int = 1;

/// DLPack's `DLManagedTensor`, with the structures within it spelt out.
#[repr(C)]
struct ManagedTensor {
    data: *const u8,
    device_type: c_int,
    device_id: c_int,
    ndim: c_int,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: usize,
    manager_ctx: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut c_void)>,
}

impl ManagedTensor {
    fn dtype(&self) -> Result<DType> {
        Ok(match (self.type_code, self.bits, self.lanes) {
            (0, 8, 1) => DType::Int8,
            (0, 32, 1) => DType::Int32,
            (0, 64, 1) => DType::Int64,
            (1, 1, 1) | (6, 8, 1) => DType::Bool,
            (1, 8, 1) => DType::Uint8,
            (2, 16, 1) => DType::Float16,
            (2, 32, 1) => DType::Float32,
            (2, 64, 1) => DType::Float64,
            (code, bits, lanes) => {
                bail!("no element type has DLPack code {code}, {bits} bits and {lanes} lanes")
            }
        })
    }

    /// Its pointers must be valid.
    unsafe fn copy(&self) -> Result<Array> {
        let &Self { data, ndim, shape, strides, .. } = self;
        if self.device_type != CPU {
            return Err(Error::not_implemented("only a DLPack tensor in host memory can be imported"));
        }
        ensure!(ndim <= MAX_RANK as c_int, "a shape may have at most {MAX_RANK} axes");
        let spec = Spec::new(Shape::from_signed(list!(shape, ndim).iter().copied())?, self.dtype()?);
        if !strides.is_null() && spec.shape.size() > 0 {
            let mut axes = list!(strides, ndim).iter().zip(spec.shape.strides()).zip(spec.shape.iter());
            let is_contiguous = axes.all(|((&given, wanted), &dim)| dim == 1 || given == wanted as i64);
            ensure!(is_contiguous, "the DLPack tensor is not contiguous; copy it first");
        }
        let data = if data.is_null() { data } else { data.wrapping_add(self.byte_offset) };
        let (source, array) = (list!(data, spec.bytes()), Array::empty(spec, Device::CPU)?);
        array.overwrite(|mut tensor| tensor.copy_from_host(source))?;
        Ok(array)
    }
}

/// As `MXNDArrayFromDLPackEx`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayFromDLPack(
    dlpack: DLManagedTensorHandle,
    out_handle: *mut NDArrayHandle,
) -> c_int {
    // SAFETY: the caller's promise is the same.
    unsafe { MXNDArrayFromDLPackEx(dlpack, false, out_handle) }
}

/// Makes a copy of a contiguous DLPack tensor in host memory. If that succeeds, it calls the tensor's deleter.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayFromDLPackEx(
    dlpack: DLManagedTensorHandle,
    _transient_handle: bool,
    out_handle: *mut NDArrayHandle,
) -> c_int {
    boundary(|| {
        let (out_handle, tensor) = (out!(out_handle), dlpack.cast::<ManagedTensor>());
        let tensor = &list!(tensor as "dlpack", 1)[0];
        // SAFETY: the C API's promise.
        out_handle.set(NDArrayHandle::new(unsafe { tensor.copy() }.map_err(Error::changed_nothing)?)?)?;
        if let Some(deleter) = tensor.deleter {
            // SAFETY: the tensor is ours to delete, and is not used again.
            call_out(|| unsafe { deleter(dlpack) });
        }
        Ok(())
    })
}
