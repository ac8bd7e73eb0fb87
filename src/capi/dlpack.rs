//! Sharing arrays with other libraries by DLPack, without a copy.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::boundary::guard;
use super::callback::{IS_SHUTTING_DOWN, UserData, call_out};
use super::prelude::*;
use crate::array::{Array, Buffer};
use crate::cuda;
use crate::device::DeviceKind;
use crate::dtype::DType;
use crate::memory::{self, Block};
use crate::shape::{MAX_RANK, Shape, Spec};
use crate::sync::Lock;

/// DLPack's code and bits for each type. A boolean has two: MXNet's own, and that of later versions of DLPack.
const TYPES: [(DType, u8, u8); 9] = [
    (DType::Int8, 0, 8),
    (DType::Int32, 0, 32),
    (DType::Int64, 0, 64),
    (DType::Uint8, 1, 8),
    (DType::Float16, 2, 16),
    (DType::Float32, 2, 32),
    (DType::Float64, 2, 64),
    (DType::Bool, 1, 1),
    (DType::Bool, 6, 8),
];

/// DLPack's `DLManagedTensor`, with the structures within it spelt out and its pointers as numbers.
#[derive(Clone, Copy)]
#[repr(C)]
struct ManagedTensor {
    data: usize,
    /// 1, 2 and 3 mean what they do in MXNet.
    device_type: c_int,
    device_id: c_int,
    ndim: c_int,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: usize,
    strides: usize,
    byte_offset: usize,
    manager_ctx: usize,
    deleter: Option<unsafe extern "C" fn(*mut c_void)>,
}

impl ManagedTensor {
    /// Its pointers must be valid.
    unsafe fn spec(&self) -> Result<Spec> {
        let &Self { ndim, type_code, bits, lanes, .. } = self;
        let Some(&(dtype, ..)) = TYPES.iter().find(|row| (row.1, row.2, 1) == (type_code, bits, lanes))
        else {
            bail!("no element type has DLPack code {type_code}, {bits} bits and {lanes} lanes")
        };
        ensure!(ndim <= MAX_RANK as c_int, "a shape may have at most {MAX_RANK} axes");
        let [shape, strides] = [self.shape, self.strides].map(std::ptr::with_exposed_provenance::<i64>);
        let shape = Shape::from_signed(list!(shape, ndim).iter().copied())?;
        if !strides.is_null() && shape.size() > 0 {
            let mut axes = list!(strides, ndim).iter().zip(shape.strides()).zip(shape.iter());
            let is_contiguous = axes.all(|((&given, wanted), &dim)| dim == 1 || given == wanted as i64);
            ensure!(is_contiguous, "the DLPack tensor is not contiguous; copy it first");
        }
        Ok(Spec::new(shape, dtype))
    }

    fn device(&self) -> Result<Device> {
        if !(1..=3).contains(&self.device_type) {
            let text = format!(
                "DLPack device type {} is not supported; only host memory and CUDA are",
                self.device_type
            );
            return Err(Error::not_implemented(text));
        }
        let device = Device::from_codes(self.device_type, self.device_id)?;
        memory::pool(device).map(|_| device)
    }

    /// An array over its memory, which must stay valid until `loan` is dropped.
    unsafe fn borrow(&self, loan: Arc<Loan>) -> Result<Array> {
        // SAFETY: the caller's promise.
        let (spec, device) = (unsafe { self.spec() }?, self.device()?);
        let address = self.data.wrapping_add(self.byte_offset);
        if spec.bytes() > 0 {
            ensure!(self.data != 0, "the data of the DLPack tensor is null");
            ensure!(
                address.is_multiple_of(spec.dtype.size()),
                "the DLPack tensor is not aligned for {}; copy it first",
                spec.dtype
            );
        }
        // SAFETY: the caller's promise.
        let array =
            Array::from(Buffer::over(unsafe { Block::borrowed(address, spec.bytes(), loan) }, spec, device));
        array.expose().map(|_| array)
    }
}

/// A tensor that must go back to its owner.
struct PendingDeleter {
    tensor: ManagedTensor,
    /// What the deleter gets, unless that is `tensor`, because the caller's own did not last.
    original: Option<UserData>,
    next: Option<Box<PendingDeleter>>,
}

/// Lives as long as the borrowed memory is in use. It is empty until the import has succeeded.
#[derive(Default)]
struct Loan(Lock<Option<Box<PendingDeleter>>>);

thread_local! {
    /// The tensors that this thread's call has let go of. A lock may have been held then, so their deleters wait.
    static DUE: Cell<ManuallyDrop<Option<Box<PendingDeleter>>>> = const { Cell::new(ManuallyDrop::new(None)) };
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(mut pending) = self.0.get_mut().take() {
            pending.next = ManuallyDrop::into_inner(DUE.take());
            DUE.set(ManuallyDrop::new(Some(pending)));
        }
    }
}

/// Calls the deleters that are due. Every call ends with this, when it holds no lock.
#[inline]
pub fn run_pending_deleters() {
    let mut due = ManuallyDrop::into_inner(DUE.take());
    while let Some(mut pending) = due {
        due = pending.next.take();
        pending.run();
    }
}

impl PendingDeleter {
    #[cold]
    fn run(&mut self) {
        if self.tensor.device_type == DeviceKind::Gpu as c_int {
            // Queued work may still use the memory. A GPU that fails to finish it uses nothing any more.
            _ = cuda::synchronize(self.tensor.device_id as u32);
        }
        if let Some(deleter) = self.tensor.deleter.filter(|_| !IS_SHUTTING_DOWN.load(Relaxed)) {
            let tensor = self.original.map_or((&raw mut self.tensor).cast(), UserData::pointer);
            // SAFETY: the tensor is ours to delete, and is not used again.
            _ = call_out(|| unsafe { deleter(tensor) });
        }
    }
}

/// What an exported tensor's `manager_ctx` points to.
struct Export {
    tensor: ManagedTensor,
    _shape: Vec<i64>,
    array: Array,
}

unsafe extern "C" fn delete_export(tensor: *mut c_void) {
    guard(|| {
        // SAFETY: the consumer passes the tensor, or a copy of it, once.
        let export = unsafe { tensor.cast::<ManagedTensor>().as_ref() }.map(|tensor| tensor.manager_ctx);
        // SAFETY: `MXNDArrayToDLPack` leaked this box.
        drop(
            export.map(|export| unsafe {
                Box::<Export>::from_raw(std::ptr::with_exposed_provenance_mut(export))
            }),
        );
        Ok(())
    });
}

/// A function may have several addresses, but a static has one value.
static DELETE_EXPORT: unsafe extern "C" fn(*mut c_void) = delete_export;

/// Gives a `DLManagedTensor` over the elements of a dense array, once they have been computed. They stay at that
/// address until its deleter is called, even if the array is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayToDLPack(
    handle: NDArrayHandle,
    out_dlpack: *mut DLManagedTensorHandle,
) -> c_int {
    boundary(|| {
        let (out_dlpack, array) = (out!(out_dlpack), handle.get()?.array()?);
        let (data, device) = (array.expose()?, array.device());
        array.require_sound()?;
        let &(_, type_code, bits) =
            TYPES.iter().find(|row| row.0 == array.dtype()).expect("every type is listed");
        let shape = heap::collect(array.shape().iter().map(|&dim| dim as i64))?;
        let device = if device.is_gpu() { device } else { Device::CPU };
        let tensor = ManagedTensor {
            data,
            device_type: device.kind as c_int,
            device_id: device.id as c_int,
            ndim: shape.len() as c_int,
            type_code,
            bits,
            lanes: 1,
            shape: shape.as_ptr().expose_provenance(),
            strides: 0,
            byte_offset: 0,
            manager_ctx: 0,
            deleter: Some(DELETE_EXPORT),
        };
        let export = Box::into_raw(Box::new(Export { tensor, _shape: shape, array }));
        // SAFETY: the box was leaked just now.
        let tensor = unsafe { &mut (*export).tensor };
        tensor.manager_ctx = export.expose_provenance();
        out_dlpack.set(std::ptr::from_mut(tensor).cast())
    })
}

/// Calls the deleter of a `DLManagedTensor`, if neither is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCallDLPackDeleter(dlpack: DLManagedTensorHandle) -> c_int {
    guard(|| {
        let tensor = dlpack.cast::<ManagedTensor>();
        if let Some(deleter) = list!(tensor as "dlpack", usize::from(!tensor.is_null()))
            .first()
            .and_then(|tensor| tensor.deleter)
        {
            // SAFETY: the C API's promise.
            _ = call_out(|| unsafe { deleter(dlpack) });
        }
        Ok(())
    })
}

/// As `MXNDArrayFromDLPackEx`, for a `DLManagedTensor` that lasts until its deleter is called.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayFromDLPack(
    dlpack: DLManagedTensorHandle,
    out_handle: *mut NDArrayHandle,
) -> c_int {
    // SAFETY: the caller's promise is the same.
    unsafe { MXNDArrayFromDLPackEx(dlpack, false, out_handle) }
}

/// Makes an array over the memory of a contiguous and aligned `DLManagedTensor`. The call that lets go of that
/// memory last calls the tensor's deleter, with a copy of the structure if `transient_handle` is set. If this call
/// fails, the tensor is still the caller's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayFromDLPackEx(
    dlpack: DLManagedTensorHandle,
    transient_handle: bool,
    out_handle: *mut NDArrayHandle,
) -> c_int {
    boundary(|| {
        let (out_handle, tensor) = (out!(out_handle), dlpack.cast::<ManagedTensor>());
        let (tensor, loan) = (list!(tensor as "dlpack", 1)[0], Arc::<Loan>::default());
        // SAFETY: the C API's promise.
        let mut array = unsafe { tensor.borrow(loan.clone()) }?;
        if tensor.deleter.is_some_and(|deleter| std::ptr::fn_addr_eq(deleter, DELETE_EXPORT)) {
            // SAFETY: a tensor with this deleter is one of ours, and has not been deleted.
            let own = unsafe { &(*std::ptr::with_exposed_provenance::<Export>(tensor.manager_ctx)).array };
            // As a view of the exported array, it shares that one's locks and is known to overlap it.
            if own.spec() == array.spec() && own.expose()? == array.expose()? {
                array = own.clone();
            }
        }
        out_handle.set(NDArrayHandle::new(array)?)?;
        let original = (!transient_handle).then(|| UserData::new(dlpack));
        loan.0.replace(Some(Box::new(PendingDeleter { tensor, original, next: None })));
        Ok(())
    })
}
