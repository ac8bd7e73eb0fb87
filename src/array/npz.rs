//! NumPy's `.npz` archives, which are the `.params` files of MXNet 2.0.

use std::io::Read;

use flate2::bufread::DeflateDecoder;
use rawzip::{CompressionMethod, ZipArchive};

use super::format::ArrayList;
use super::{Array, Buffer};
use crate::device::Device;
use crate::dtype::DType;
use crate::error::{Error, Result, quoted};
use crate::memory::heap;
use crate::shape::{MAX_RANK, Shape, Spec};

pub const MAGIC: &[u8] = b"PK\x03\x04";
/// No deflated data is longer than this many times its stored length.
const MAX_RATIO: usize = 1032;
/// More than the decompressor takes from the heap.
const DECOMPRESSOR_BYTES: usize = 128 << 10;

fn damaged(error: impl std::fmt::Display) -> Error {
    Error::bad_file(format!("it is a zip archive that is truncated or damaged ({error})"))
}

/// Arrays that were saved without names, and so are `arr_0` and so on, get none.
pub fn read(file: &[u8]) -> Result<ArrayList> {
    let archive = ZipArchive::from_slice(file).map_err(damaged)?;
    let (mut entries, mut list) = (archive.entries(), ArrayList { arrays: Vec::new(), names: Vec::new() });
    while let Some(entry) = entries.next_entry().map_err(damaged)? {
        let path = entry.file_path();
        let Some(name) = str::from_utf8(path.as_ref()).ok().and_then(|path| path.strip_suffix(".npy")) else {
            return Err(Error::bad_file("it is a zip archive of other files than arrays; unpack it first"));
        };
        ensure!(!name.contains('\0'), "an array's name is not text");
        let stored = archive.get_entry(entry.wayfinder()).map_err(damaged)?;
        let bytes = stored.data();
        let array = match entry.compression_method() {
            CompressionMethod::STORE => array(stored.verifying_reader(bytes), bytes.len()),
            CompressionMethod::DEFLATE => heap::require(DECOMPRESSOR_BYTES).and_then(|()| {
                array(
                    stored.verifying_reader(DeflateDecoder::new(bytes)),
                    bytes.len().saturating_mul(MAX_RATIO),
                )
            }),
            _ => Err(Error::invalid("it is compressed in another way than by numpy")),
        };
        heap::push(&mut list.arrays, Some(array.map_err(|error| error.during(quoted(name)))?))?;
        heap::push(&mut list.names, heap::string(name)?)?;
    }
    if list.names.iter().enumerate().all(|(position, name)| *name == format!("arr_{position}")) {
        list.names.clear();
    }
    Ok(list)
}

/// A `.npy` file of at most `most` bytes. Its header is a Python dictionary.
fn array(mut source: impl Read, most: usize) -> Result<Array> {
    let (mut start, mut length) = ([0; 8], [0; 4]);
    source.read_exact(&mut start).map_err(damaged)?;
    ensure!(start.starts_with(b"\x93NUMPY"), "it is not a NumPy array");
    source.read_exact(&mut length[..if start[6] == 1 { 2 } else { 4 }]).map_err(damaged)?;
    let mut header = heap::filled(0, most.min(u32::from_le_bytes(length) as usize))?;
    source.read_exact(&mut header).map_err(damaged)?;
    let header = str::from_utf8(&header).unwrap_or_default();
    let value = |key: &str, [open, close]: [char; 2]| {
        let found = header.split_once(key).and_then(|(_, rest)| rest.split_once(open)?.1.split_once(close));
        found.map(|(value, _)| value.trim()).ok_or_else(|| Error::invalid(format!("its header lacks {key}")))
    };
    let (dtype, is_swapped) = element_type(value("'descr'", ['\''; 2])?)?;
    let dims = value("'shape'", ['(', ')'])?.split_terminator(',').take(MAX_RANK + 1);
    let dims: Result<Vec<_>, _> = dims.map(|dim| dim.trim().trim_end_matches('L').parse()).collect();
    let spec =
        Spec::new(Shape::from_signed(dims.map_err(|_| Error::invalid("its shape is damaged"))?)?, dtype);
    ensure!(spec.bytes() <= most, "it is too short for an array of {spec}");

    let mut buffer = Buffer::new(spec, Device::CPU)?;
    let mut elements = buffer.view_mut();
    source.read_exact(elements.bytes_mut()).map_err(damaged)?;
    // The checksum is compared at the end.
    ensure!(source.read(&mut [0]).map_err(damaged)? == 0, "it is longer than its shape says");
    if is_swapped {
        elements.bytes_mut().chunks_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    // `fortran_order` is the only flag.
    if header.contains("True") { in_row_major_order(&buffer) } else { Ok(buffer.into()) }
}

/// The type that numpy spells like `<f4`, and whether it is big-endian.
fn element_type(code: &str) -> Result<(DType, bool)> {
    const CODES: [&str; 8] = ["f4", "f8", "f2", "u1", "i4", "i1", "i8", "b1"];
    let found = CODES.iter().position(|&known| known == code.trim_start_matches(['<', '>', '|', '=']));
    let Some(position) = found else {
        bail!("its type is {}, but only dense arrays of MXNet's types can be loaded", quoted(code))
    };
    Ok((DType::ALL[position], code.starts_with('>')))
}

fn in_row_major_order(columns: &Buffer) -> Result<Array> {
    let source = columns.view();
    let (mut rows, size) = (Buffer::new(source.spec(), Device::CPU)?, source.dtype.size());
    for (position, element) in rows.view_mut().bytes_mut().chunks_mut(size).enumerate() {
        let step = |(rest, at): (usize, usize), &dim: &usize| (rest / dim, at * dim + rest % dim);
        let (_, at) = source.shape.iter().rev().fold((position, 0), step);
        element.copy_from_slice(&source.bytes()[at * size..][..size]);
    }
    Ok(rows.into())
}
