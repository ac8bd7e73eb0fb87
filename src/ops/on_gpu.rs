//! What the GPU code of layers needs from a call: addresses, scratch and raw words.

use bytemuck::Pod;

use crate::cuda::{Gemm, Grid, Kernel, Reserve};
use crate::device::Device;
use crate::engine::prelude::*;

impl Call<'_> {
    /// The addresses of the first inputs. Those that the call lacks are null.
    pub fn input_addresses<const N: usize>(&self) -> [usize; N] {
        std::array::from_fn(|input| self.inputs.get(input).map_or(0, |input| input.address()))
    }

    pub fn output_addresses<const N: usize>(&self) -> [usize; N] {
        std::array::from_fn(|output| self.outputs.get(output).map_or(0, TensorMut::address))
    }

    /// Arbitrary elements on the call's device. They may be dropped once their last use is queued.
    pub fn scratch(&self, dtype: DType, len: usize) -> Result<Buffer> {
        Buffer::new(Spec::new(Shape::new([len])?, dtype), self.device)
    }

    /// A copy of `values` on the call's device.
    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer> {
        upload(values, self.device)
    }

    /// Queues a `LIST_KERNEL` of kernels/lists.cuh, with the grid of its largest job. Any launch can fail, so this is
    /// how a call writes several of the caller's arrays.
    pub fn launch_all<T: Pod>(&self, kernel: Kernel, largest: Grid, jobs: &[T]) -> Result<()> {
        let list = self.upload(jobs)?;
        kernel.launch(self.device.id, largest.for_each_of(jobs.len()), &[&list.view().address(), &jobs.len()])
    }
}

/// Lets `launch` reserve scratch on `device`, if it finds that it needs any.
pub fn with_scratch(device: Device, launch: impl FnOnce(Reserve) -> Result<()>) -> Result<()> {
    let mut scratch = None;
    launch(&mut |bytes| {
        let buffer = Buffer::new(Spec::new(Shape::new([bytes])?, DType::Uint8), device)?;
        Ok(scratch.insert(buffer).view().address())
    })
}

/// Queues matrix products, with scratch from the device's pool.
pub fn launch_gemm(device: Device, gemm: Gemm) -> Result<()> {
    with_scratch(device, |reserve| gemm.launch(device.id, reserve))
}

pub fn upload<T: Pod>(values: &[T], device: Device) -> Result<Buffer> {
    let mut buffer = Buffer::new(Spec::new(Shape::new([size_of_val(values)])?, DType::Uint8), device)?;
    buffer.view_mut().copy_from_host(bytemuck::cast_slice(values))?;
    Ok(buffer)
}

/// The bits of `value` as an element of this type.
pub fn word(value: f64, dtype: DType) -> u64 {
    let mut bytes = [0; 8];
    with_type!(any dtype, T => bytes[..dtype.size()].copy_from_slice(bytemuck::bytes_of(&value.cast::<T>())));
    u64::from_le_bytes(bytes)
}

/// The most bytes, up to 16, that a kernel can move at once if it must respect these addresses and sizes.
pub fn widest_word(multiples: impl IntoIterator<Item = usize>) -> usize {
    1 << multiples.into_iter().fold(16, |all, multiple| all | multiple).trailing_zeros()
}
