//! Borrowed and owned elements with a shape, on the host or on a GPU: what operators compute on.

use std::marker::PhantomData;

use bytemuck::Pod;

use crate::cpu::threads;
use crate::cuda;
use crate::device::Device;
use crate::dtype::{DType, Element};
use crate::error::Result;
use crate::memory::derived::CacheKey;
use crate::memory::{self, Block, history};
use crate::shape::{Shape, Spec};

/// Copies and fills are split over threads in pieces of this many bytes.
const PIECE: usize = 1 << 19;

/// Contiguous elements in row-major order, borrowed for reading.
#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    pub shape: &'a Shape,
    pub dtype: DType,
    device: Device,
    address: usize,
    /// In bytes. Slices take their length from this, since safe code can change the public fields.
    len: usize,
    in_place: bool,
    /// What copies that are derived from the elements are kept under, if every write to them can be noticed.
    pub cache_key: Option<&'a CacheKey>,
    borrow: PhantomData<&'a [u8]>,
}

/// Contiguous elements in row-major order, borrowed for writing.
pub struct TensorMut<'a> {
    pub shape: &'a Shape,
    pub dtype: DType,
    device: Device,
    address: usize,
    len: usize,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> Tensor<'a> {
    /// # Safety
    /// `spec.bytes()` bytes at `address` on `device` must stay valid, and unwritten, for `'a`.
    pub(super) unsafe fn new(spec: &'a Spec, device: Device, address: usize) -> Self {
        Self {
            shape: &spec.shape,
            dtype: spec.dtype,
            device,
            address,
            len: spec.bytes(),
            in_place: false,
            cache_key: None,
            borrow: PhantomData,
        }
    }

    /// Stands for an input whose elements are those of an output or a state. The address is that of the
    /// latter, and only a GPU kernel may use it.
    pub fn in_place_of(shape: &'a Shape, dtype: DType, written: &TensorMut) -> Self {
        let TensorMut { device, address, len, .. } = *written;
        Self { shape, dtype, device, address, len, in_place: true, cache_key: None, borrow: PhantomData }
    }

    /// Whether the elements must be read from the output or state that they are about to become.
    pub fn is_in_place(self) -> bool {
        self.in_place
    }

    /// The same elements in another shape of their size.
    pub fn reshaped(self, shape: &'a Shape) -> Self {
        assert_eq!(shape.size(), self.size());
        Self { shape, ..self }
    }

    pub fn size(self) -> usize {
        self.shape.size()
    }

    pub fn spec(self) -> Spec {
        Spec::new(self.shape.clone(), self.dtype)
    }

    pub fn device(self) -> Device {
        self.device
    }

    /// For a launch. It is never the host's, so a kernel that goes astray stays in the device's memory.
    pub fn address(self) -> usize {
        assert!(self.device.is_gpu(), "host memory given to a GPU");
        self.address
    }

    /// Tells tensors that start at different places apart.
    pub fn identity(self) -> impl Ord + Copy + use<> {
        self.address
    }

    pub fn bytes(self) -> &'a [u8] {
        assert!(!self.in_place && !self.device.is_gpu(), "the tensor can't be read here");
        // SAFETY: `new`'s contract, and the memory is the host's.
        unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(self.address), self.len) }
    }

    pub fn data<T: Element>(self) -> &'a [T] {
        assert_eq!(T::DTYPE, self.dtype);
        self.words()
    }

    /// The elements as any type of their size, for moving them without looking at them.
    pub fn words<W: Pod>(self) -> &'a [W] {
        assert_eq!(size_of::<W>(), self.dtype.size());
        bytemuck::cast_slice(self.bytes())
    }

    /// Copies the elements to host memory of exactly their size, waiting for a GPU to finish them.
    pub fn copy_to_host(self, target: &mut [u8]) -> Result<()> {
        assert_eq!(target.len(), self.len);
        if self.device.is_gpu() {
            return cuda::download(self.device.id, target, self.address);
        }
        copy_bytes(self.bytes(), target);
        Ok(())
    }
}

impl<'a> TensorMut<'a> {
    /// # Safety
    /// `spec.bytes()` bytes at `address` on `device` must stay valid, and be used by nothing else, for `'a`.
    pub(super) unsafe fn new(spec: &'a Spec, device: Device, address: usize) -> Self {
        Self {
            shape: &spec.shape,
            dtype: spec.dtype,
            device,
            address,
            len: spec.bytes(),
            borrow: PhantomData,
        }
    }

    pub fn view(&self) -> Tensor<'_> {
        let Self { shape, dtype, device, address, len, .. } = *self;
        Tensor { shape, dtype, device, address, len, in_place: false, cache_key: None, borrow: PhantomData }
    }

    /// The same tensor, borrowed for a shorter time.
    pub fn reborrow(&mut self) -> TensorMut<'_> {
        TensorMut { ..*self }
    }

    /// The same elements in another shape of their size, borrowed for a shorter time.
    pub fn reshaped<'b>(&'b mut self, shape: &'b Shape) -> TensorMut<'b> {
        assert_eq!(shape.size(), self.size());
        TensorMut { shape, ..*self }
    }

    pub fn size(&self) -> usize {
        self.shape.size()
    }

    pub fn address(&self) -> usize {
        self.view().address()
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        assert!(!self.device.is_gpu(), "GPU memory used on the host");
        let pointer = std::ptr::with_exposed_provenance_mut(self.address);
        // SAFETY: `new`'s contract, and the memory is the host's.
        unsafe { std::slice::from_raw_parts_mut(pointer, self.len) }
    }

    pub fn data_mut<T: Element>(&mut self) -> &mut [T] {
        assert_eq!(T::DTYPE, self.dtype);
        self.words_mut()
    }

    /// The elements as any type of their size, for moving them without looking at them.
    pub fn words_mut<W: Pod>(&mut self) -> &mut [W] {
        assert_eq!(size_of::<W>(), self.dtype.size());
        bytemuck::cast_slice_mut(self.bytes_mut())
    }

    /// Copies from a tensor with as many bytes, on any device.
    pub fn copy_from(&mut self, source: Tensor) -> Result<()> {
        assert_eq!(self.len, source.len);
        match (self.device.is_gpu(), source.device.is_gpu()) {
            (true, true) => {
                cuda::copy(self.device.id, self.address, source.device.id, source.address, source.len)
            }
            (true, false) => self.copy_from_host(source.bytes()),
            (false, _) => source.copy_to_host(self.bytes_mut()),
        }
    }

    pub fn copy_from_host(&mut self, source: &[u8]) -> Result<()> {
        assert_eq!(self.len, source.len());
        if self.device.is_gpu() {
            return memory::upload(self.device.id, self.address, source);
        }
        copy_bytes(source, self.bytes_mut());
        Ok(())
    }

    /// Sets every element to `value`, converted to the tensor's type. It works on any device.
    pub fn fill(&mut self, value: impl Element) -> Result<()> {
        with_type!(any self.dtype, T => {
            let value: T = value.cast();
            if self.device.is_gpu() {
                return cuda::fill(self.device.id, self.address, self.len, bytemuck::bytes_of(&value));
            }
            threads::for_each_chunk(self.data_mut(), PIECE / size_of::<T>(), |_, chunk| chunk.fill(value));
        });
        Ok(())
    }

    /// Fills with what a failed result reads as: NaN, or 0 for other types than floating-point ones.
    pub fn blank(&mut self) -> Result<()> {
        self.fill(if self.dtype.is_float() { f64::NAN } else { 0.0 })
    }
}

fn copy_bytes(source: &[u8], target: &mut [u8]) {
    threads::for_each_chunk(target, PIECE, |index, chunk| {
        chunk.copy_from_slice(&source[index * PIECE..][..chunk.len()]);
    });
}

/// A tensor that owns its memory and that nothing else can see: a result in the making, or a temporary.
pub struct Buffer {
    pub(super) block: Block,
    pub(super) spec: Spec,
    pub(super) device: Device,
}

impl Buffer {
    /// The elements are arbitrary.
    pub fn new(spec: Spec, device: Device) -> Result<Self> {
        match Block::new(device, spec.bytes()) {
            Ok(block) => Ok(Self::over(block, spec, device)),
            Err(error) => Err(error.wanted_for(format_args!("a {} array {}", spec.dtype, spec.shape))),
        }
    }

    #[inline]
    pub fn over(block: Block, spec: Spec, device: Device) -> Self {
        assert_eq!(block.len(), spec.bytes());
        history::describe(&block, &spec);
        Self { block, spec, device }
    }

    pub fn copy_of(source: Tensor, device: Device) -> Result<Self> {
        let mut copy = Self::new(source.spec(), device)?;
        copy.view_mut().copy_from(source)?;
        Ok(copy)
    }

    pub fn view(&self) -> Tensor<'_> {
        // SAFETY: the block has the spec's size, and stays borrowed.
        unsafe { Tensor::new(&self.spec, self.device, self.block.address()) }
    }

    pub fn view_mut(&mut self) -> TensorMut<'_> {
        // SAFETY: the block has the spec's size, and stays borrowed exclusively.
        unsafe { TensorMut::new(&self.spec, self.device, self.block.address()) }
    }
}
