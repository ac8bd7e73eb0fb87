//! MXNet's `.params` format. All four versions are read; version 2 is written, or 3 with numpy shapes.
//!
//! A file is `0x112`, 0, a count and the arrays, then a count and the names; all of these are `u64`.
//! An array is its magic, a storage type (from version 2), a shape, a device, a type code and the elements.
//! A sparse one has the shape of its values after the storage type, the type and shape of each index array after
//! its own type, and those arrays after its values.
//! The oldest version has no magic, and its dimensions are `u32`, not `i64`. Everything is little-endian.

use std::io::{self, Read};
use std::path::Path;

use super::sparse::{Format, Parts};
use super::{Array, Buffer, npz};
use crate::device::{Device, DeviceKind};
use crate::dtype::DType;
use crate::error::{Error, Kind, Result};
use crate::files::{self, Sink};
use crate::memory::heap;
use crate::shape::{MAX_RANK, Shape, Spec};
use crate::{cuda, memory};

const LIST_MAGIC: u64 = 0x112;
const VERSION_1: u32 = 0xF993_FAC8;
const VERSION_2: u32 = 0xF993_FAC9;
const VERSION_3: u32 = 0xF993_FACA;

/// The contents of a file. An array is `None` if it was saved before it had a shape.
pub struct ArrayList {
    pub arrays: Vec<Option<Array>>,
    /// One for each array, or none at all.
    pub names: Vec<String>,
}

impl ArrayList {
    pub fn load(path: &Path) -> Result<Self> {
        let (reader, length) = files::open(path)?;
        Reader { source: reader, left: length }.list().map_err(|error| error.during(files::shown(path)))
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Reader::of(bytes).list().map_err(|error| error.during("the .params data"))
    }

    pub fn save(&self, path: &Path, numpy: bool) -> Result<()> {
        // Other threads may go on writing to the arrays while the file is slowly written.
        let settled = |array: &Array| array.require_sound().and_then(|()| array.snapshot());
        let arrays =
            heap::try_collect(self.arrays.iter().map(|array| array.as_ref().map(settled).transpose()))?;
        files::save(path, |sink| {
            sink(bytemuck::bytes_of(&[LIST_MAGIC, 0, arrays.len() as u64]))?;
            arrays.iter().try_for_each(|array| write_array(array.as_ref(), numpy, sink))?;
            sink(&self.names.len().to_le_bytes())?;
            self.names
                .iter()
                .try_for_each(|name| sink(&name.len().to_le_bytes()).and_then(|()| sink(name.as_bytes())))
        })
    }
}

/// One array as it stands in a file.
pub fn array_to_bytes(array: Option<&Array>, numpy: bool) -> Result<Vec<u8>> {
    array.map(Array::require_sound).transpose()?;
    let mut bytes = Vec::new();
    write_array(array, numpy, &mut |piece| {
        heap::reserve(&mut bytes, piece.len())?;
        bytes.extend_from_slice(piece);
        Ok(())
    })?;
    Ok(bytes)
}

pub fn array_from_bytes(bytes: &[u8]) -> Result<Option<Array>> {
    Reader::of(bytes).array().map_err(Error::in_file)
}

fn write_array(array: Option<&Array>, numpy: bool, sink: Sink) -> Result<()> {
    if let Some(array) = array.filter(|array| array.is_sparse()) {
        return write_sparse(array, sink);
    }
    let rank = array.map(|array| array.shape().rank() as i32);
    // Version 2 takes rank 0 for an array without a shape.
    let (magic, no_rank) = if numpy || rank == Some(0) { (VERSION_3, -1) } else { (VERSION_2, 0) };
    let storage_type = if array.is_some() { 0 } else { -1 };
    sink(bytemuck::bytes_of(&[magic as i32, storage_type, rank.unwrap_or(no_rank)]))?;
    let Some(array) = array else { return Ok(()) };
    sink(bytemuck::cast_slice(array.shape()))?;
    write_place(array, sink)?;
    write_elements(array, sink)
}

/// 1.9.1 reads sparse arrays only in version 2.
fn write_sparse(array: &Array, sink: Sink) -> Result<()> {
    let Parts { values, indices } = array.parts()?;
    let write_shape = |array: &Array, sink: Sink| {
        sink(&(array.shape().rank() as i32).to_le_bytes())?;
        sink(bytemuck::cast_slice(array.shape()))
    };
    sink(bytemuck::bytes_of(&[VERSION_2, array.format() as u32]))?;
    write_shape(&values, sink)?;
    write_shape(array, sink)?;
    write_place(array, sink)?;
    for indices in &indices {
        sink(&indices.dtype().code().to_le_bytes())?;
        write_shape(indices, sink)?;
    }
    [&values].into_iter().chain(&indices).try_for_each(|part| write_elements(part, sink))
}

fn write_place(array: &Array, sink: Sink) -> Result<()> {
    let device = array.device();
    sink(bytemuck::bytes_of(&[device.kind as i32, device.id as i32, array.dtype().code()]))
}

fn write_elements(array: &Array, sink: Sink) -> Result<()> {
    let on_host = array.clone().usable_on(Device::CPU)?;
    let access = super::Access::lock([&on_host], [])?;
    sink(access.read(&on_host).bytes())
}

struct Reader<R> {
    source: R,
    /// How many bytes remain, if the source can tell.
    left: Option<u64>,
}

impl<'a> Reader<&'a [u8]> {
    fn of(bytes: &'a [u8]) -> Self {
        Self { source: bytes, left: Some(bytes.len() as u64) }
    }
}

fn truncated() -> Error {
    Error::bad_file("it ends too early; it is truncated or damaged")
}

fn unreadable(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => truncated(),
        _ => Error::new(Kind::Io, format!("it can't be read: {error}")),
    }
}

impl<R: Read> Reader<R> {
    /// Fails unless the source can still hold `bytes`, so that a damaged size allocates nothing.
    fn expect(&self, bytes: u64) -> Result<()> {
        if self.left.is_some_and(|left| left < bytes) { Err(truncated()) } else { Ok(()) }
    }

    fn fill(&mut self, target: &mut [u8]) -> Result<()> {
        self.source.read_exact(target).map_err(unreadable)?;
        self.left = self.left.map(|left| left.saturating_sub(target.len() as u64));
        Ok(())
    }

    fn number<T: bytemuck::Pod>(&mut self) -> Result<T> {
        let mut value = T::zeroed();
        self.fill(bytemuck::bytes_of_mut(&mut value))?;
        Ok(value)
    }

    /// Adds all that is left to `bytes`.
    fn rest(&mut self, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        const PIECE: usize = 1 << 16;
        heap::reserve(&mut bytes, PIECE.saturating_add(self.left.unwrap_or(0) as usize))?;
        while self.source.by_ref().take(PIECE as u64).read_to_end(&mut bytes).map_err(unreadable)? == PIECE {
            heap::reserve(&mut bytes, PIECE)?;
        }
        Ok(bytes)
    }

    fn list(&mut self) -> Result<ArrayList> {
        let mut start = Vec::with_capacity(64);
        self.source.by_ref().take(24).read_to_end(&mut start).map_err(unreadable)?;
        self.left = self.left.map(|left| left.saturating_sub(24));
        if start.starts_with(npz::MAGIC) {
            return npz::read(&self.rest(start)?).map_err(Error::in_file);
        }
        if start.is_empty() || !start.iter().zip(LIST_MAGIC.to_le_bytes()).all(|(&ours, magic)| ours == magic)
        {
            let what = files::recognize(&start).unwrap_or("not in MXNet's .params format");
            return Err(Error::bad_file(format!("it is {what}")));
        }
        let count: u64 = bytemuck::pod_read_unaligned(start.get(16..24).ok_or_else(truncated)?);
        self.expect(count.saturating_mul(4))?;
        let mut list = ArrayList { arrays: Vec::new(), names: Vec::new() };
        for index in 0..count {
            let array =
                self.array().map_err(|error| error.in_file().during(format_args!("array {index}")))?;
            heap::push(&mut list.arrays, array)?;
        }
        let name_count: u64 = self.number()?;
        if name_count != 0 && name_count != count {
            return Err(Error::bad_file(format!("it has {count} arrays but {name_count} names")));
        }
        for _ in 0..name_count {
            let length: u64 = self.number()?;
            self.expect(length)?;
            let mut name = heap::filled(0, length as usize)?;
            self.fill(&mut name)?;
            let name = String::from_utf8(name).ok().filter(|name| !name.contains('\0'));
            heap::push(&mut list.names, name.ok_or_else(|| Error::bad_file("an array's name is not text"))?)?;
        }
        Ok(list)
    }

    fn array(&mut self) -> Result<Option<Array>> {
        let magic: u32 = self.number()?;
        let code = if matches!(magic, VERSION_2 | VERSION_3) { self.number()? } else { 0 };
        let format = if code == -1 { Format::Dense } else { Format::from_code(code)? };
        let values_shape = (format != Format::Dense).then(|| self.ranked_shape()).transpose()?;
        let has_magic = matches!(magic, VERSION_1 | VERSION_2 | VERSION_3);
        let rank = if has_magic { self.number()? } else { magic as i32 };
        if rank == if magic == VERSION_3 { -1 } else { 0 } {
            return Ok(None);
        }
        let shape = self.shape(rank, has_magic)?;
        let [device_kind, device_id, dtype]: [i32; 3] = self.number()?;
        let spec = Spec::new(shape, DType::from_code(dtype)?);
        let array = match values_shape {
            Some(values_shape) => self.sparse(spec, format, values_shape)?,
            None => self.elements(spec)?,
        };
        // An array that was saved on a GPU goes back there, if this machine has that GPU.
        let gpu = Device { kind: DeviceKind::Gpu, id: device_id as u32 };
        let has_gpu = || (gpu.id as usize) < cuda::device_count() && memory::pool(gpu).is_ok();
        let device = if device_kind == gpu.kind as i32 && has_gpu() { gpu } else { Device::CPU };
        array.usable_on(device).map(Some)
    }

    fn shape(&mut self, rank: i32, is_wide: bool) -> Result<Shape> {
        ensure!((0..=MAX_RANK as i32).contains(&rank), "it claims to have {rank} axes");
        let mut dimension =
            || if is_wide { self.number::<i64>() } else { self.number::<u32>().map(i64::from) };
        Shape::from_signed((0..rank).map(|_| dimension()).collect::<Result<Vec<_>>>()?)
    }

    fn ranked_shape(&mut self) -> Result<Shape> {
        let rank = self.number()?;
        self.shape(rank, true)
    }

    fn elements(&mut self, spec: Spec) -> Result<Array> {
        self.expect(spec.bytes() as u64)?;
        let mut buffer = Buffer::new(spec, Device::CPU)?;
        self.fill(buffer.view_mut().bytes_mut())?;
        Ok(buffer.into())
    }

    fn sparse(&mut self, spec: Spec, format: Format, values_shape: Shape) -> Result<Array> {
        let index_shapes = heap::try_collect((0..format.index_count()).map(|_| {
            let dtype = DType::from_code(self.number()?)?;
            ensure!(dtype == DType::Int64, "its indices are {dtype}, but must be int64");
            self.ranked_shape()
        }))?;
        let values = self.elements(Spec::new(values_shape, spec.dtype))?;
        let indices = index_shapes.into_iter().map(|shape| self.elements(Spec::new(shape, DType::Int64)));
        let array =
            Array::from_parts(spec, format, Parts { values, indices: heap::try_collect_small(indices)? })?;
        array.entries()?;
        Ok(array)
    }
}
