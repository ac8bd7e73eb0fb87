//! Launching the kernels of kernels/. A file's PTX is loaded when one of its kernels is first used.

use std::collections::HashMap;
use std::ffi::c_void;
use std::fmt;
use std::ptr::null_mut;

use bytemuck::NoUninit;
use cudarc::driver::sys::{CUfunction, CUmodule};
use smallvec::SmallVec;

use super::gpu::{Gpu, Handle};
use super::ptx;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::sync::Lock;

/// A value that a kernel takes: a number, a `#[repr(C)]` struct, or a device address as a `usize`.
pub trait Argument {
    fn bytes(&self) -> &[u8];
}

impl<T: NoUninit> Argument for T {
    fn bytes(&self) -> &[u8] {
        bytemuck::bytes_of(self)
    }
}

struct Packed(SmallVec<[u8; 1024]>);

impl Argument for Packed {
    fn bytes(&self) -> &[u8] {
        &self.0
    }
}

/// The threads of a launch. One with no blocks launches nothing.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
    /// The size of the kernel's `extern __shared__` array.
    pub shared_bytes: u32,
}

impl Grid {
    /// Far more than any GPU runs at once. Kernels loop over what is left.
    const MAX_BLOCKS: usize = 1 << 16;

    /// For a kernel that uses `FOR_EACH_ELEMENT(index, count)`.
    pub fn elements(count: usize) -> Self {
        Self::blocks(count.div_ceil(256), 256)
    }

    /// The elements that a thread of `FOR_EACH_QUAD` takes at a time.
    pub const QUAD: usize = 4;

    /// For a kernel that uses `FOR_EACH_QUAD(start, count, size)`.
    pub fn quads(size: usize) -> Self {
        Self::elements(size.div_ceil(Self::QUAD))
    }

    /// A row of blocks for each of several jobs, of which this grid is the largest's.
    pub fn for_each_of(self, jobs: usize) -> Self {
        /// Enough to fill a GPU. The smaller jobs get as many, and leave them idle.
        const MAX_BLOCKS: u32 = 1024;
        Self { blocks: [self.blocks[0].min(MAX_BLOCKS), jobs.min(u16::MAX.into()) as u32, 1], ..self }
    }

    /// For a kernel that uses `FOR_EACH_BLOCK(index, count)`.
    pub fn blocks(count: usize, threads: u32) -> Self {
        Self { blocks: [count.min(Self::MAX_BLOCKS) as u32, 1, 1], threads: [threads, 1, 1], shared_bytes: 0 }
    }
}

/// Names a kernel: `Kernel::new("gemm", "gemm_small").of(DType::Float32)` is `gemm_small_float32`
/// in kernels/gemm.cu.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Kernel {
    file: &'static str,
    name: &'static str,
    types: [Option<DType>; 2],
}

/// What a GPU has loaded so far.
pub struct Loaded {
    /// One for each file. The driver may take seconds to compile it, and only its own kernels wait for that.
    modules: Vec<Lock<Option<Handle<CUmodule>>>>,
    functions: Lock<HashMap<Kernel, Function>>,
}

impl Loaded {
    pub fn new() -> Self {
        Self { modules: ptx::MODULES.iter().map(|_| Lock::default()).collect(), functions: Lock::default() }
    }
}

struct Function {
    handle: Handle<CUfunction>,
    parameter_sizes: Vec<usize>,
}

impl Kernel {
    pub const fn new(file: &'static str, name: &'static str) -> Self {
        Self { file, name, types: [None; 2] }
    }

    /// Appends an element type to the name. A kernel can have two.
    pub fn of(mut self, dtype: DType) -> Self {
        self.types[self.types.iter().flatten().count()] = Some(dtype);
        self
    }

    /// Queues the kernel, after checking the arguments' number and sizes against its parameters.
    /// A wrong address can lose the device, but not harm the process.
    pub fn launch(self, gpu: u32, grid: Grid, arguments: &[&dyn Argument]) -> Result<()> {
        let gpu = Gpu::get(gpu)?;
        let Grid { blocks: [x, y, z], threads: [width, height, depth], shared_bytes } = grid;
        if grid.blocks.contains(&0) {
            return Ok(());
        }
        let mut pointers: SmallVec<[*mut c_void; 16]> =
            arguments.iter().map(|argument| argument.bytes().as_ptr().cast_mut().cast()).collect();
        // Loading needs device memory, and so may a launch, for its threads' stacks.
        gpu.reclaiming(|| {
            gpu.with_stream(|stream| {
                let (function, pointers) = (self.function(gpu, arguments)?, pointers.as_mut_ptr());
                // SAFETY: each parameter has an argument of its size, which the driver copies at once.
                gpu.check(unsafe {
                    gpu.driver.cuLaunchKernel(
                        function,
                        x,
                        y,
                        z,
                        width,
                        height,
                        depth,
                        shared_bytes,
                        stream,
                        pointers,
                        null_mut(),
                    )
                })
            })
        })
    }

    /// Queues a kernel whose one parameter is a struct with these fields and no padding.
    pub fn launch_struct(self, gpu: u32, grid: Grid, fields: &[&dyn Argument]) -> Result<()> {
        let mut packed = Packed(SmallVec::new());
        fields.iter().for_each(|field| packed.0.extend_from_slice(field.bytes()));
        self.launch(gpu, grid, &[&packed])
    }

    fn function(self, gpu: &Gpu, arguments: &[&dyn Argument]) -> Result<CUfunction> {
        let mut functions = gpu.loaded.functions.lock();
        let function = match functions.get(&self) {
            Some(function) => function,
            None => {
                drop(functions);
                let function = self.load(gpu)?;
                functions = gpu.loaded.functions.lock();
                functions.entry(self).or_insert(function)
            }
        };
        let (wanted, given) = (&function.parameter_sizes, arguments.iter().map(|value| value.bytes().len()));
        if !given.clone().eq(wanted.iter().copied()) {
            let given: Vec<_> = given.collect();
            return Err(Error::internal(format!(
                "{self} takes arguments of {wanted:?} bytes, not {given:?}"
            )));
        }
        Ok(function.handle.0)
    }

    #[cold]
    fn load(self, gpu: &Gpu) -> Result<Function> {
        let missing = || Error::internal(format!("kernels/{}.cu has no kernel {self}", self.file));
        let index = ptx::MODULES.iter().position(|(file, _)| *file == self.file).ok_or_else(missing)?;
        let text = ptx::MODULES[index].1;
        let parameter_sizes = ptx::parameter_sizes(text, &self.to_string()).ok_or_else(missing)?;
        let mut slot = gpu.loaded.modules[index].lock();
        let mut module = slot.map_or(null_mut(), |module| module.0);
        if module.is_null() {
            // SAFETY: the text ends with a zero byte.
            gpu.check(unsafe { gpu.driver.cuModuleLoadData(&mut module, text.as_ptr().cast()) })?;
            *slot = Some(Handle(module));
        }
        let (mut function, name) = (null_mut(), format!("{self}\0"));
        // SAFETY: the module is never unloaded, and the name ends with a zero byte.
        gpu.check(unsafe { gpu.driver.cuModuleGetFunction(&mut function, module, name.as_ptr().cast()) })?;
        Ok(Function { handle: Handle(function), parameter_sizes })
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)?;
        self.types.iter().flatten().try_for_each(|dtype| write!(f, "_{dtype}"))
    }
}
