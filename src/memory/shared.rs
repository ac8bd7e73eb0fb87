//! Host memory that another process can map, given its file descriptor.
//!
//! The file never has a name, so it ends with the last process that holds it, however that ends.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use super::pool::Pool;
use crate::error::{Error, Kind, Result};
use crate::sys::signals::with_write_signals_blocked;
use crate::sys::{file, pages};

pub struct Mapping {
    file: File,
    pool: &'static Pool,
    pub address: usize,
    len: usize,
}

impl Mapping {
    pub fn create(pool: &'static Pool, bytes: usize) -> Result<Self> {
        let len = bytes.max(1);
        let mapping = Self::map(file::in_shared_memory().map_err(|error| failure(error, len))?, pool, len)?;
        // Claiming the pages now turns a full file system into an error here, not SIGBUS at first use.
        with_write_signals_blocked(|| file::allocate(&mapping.file, len))
            .map_err(|error| failure(error, len))?;
        Ok(mapping)
    }

    /// Maps memory that another process made, and takes over its descriptor if that succeeds.
    pub fn adopt(pool: &'static Pool, descriptor: RawFd, bytes: usize) -> Result<Self> {
        let unusable = |error| Error::invalid(format!("shared_id {descriptor} can't be used: {error}"));
        let file = file::duplicate(descriptor).map_err(unusable)?;
        let size = file.metadata().map_err(|error| failure(error, bytes))?.len();
        ensure!(
            size >= bytes as u64,
            "shared_id {descriptor} holds {size} bytes, but the array needs {bytes}"
        );
        let mapping = Self::map(file, pool, bytes.max(1))?;
        // SAFETY: the caller handed the descriptor over.
        drop(unsafe { OwnedFd::from_raw_fd(descriptor) });
        Ok(mapping)
    }

    fn map(file: File, pool: &'static Pool, len: usize) -> Result<Self> {
        pool.charge(len)?;
        let range = pages::map_shared(&file, len).inspect_err(|_| pool.refund(len));
        Ok(Self { file, pool, address: range.map_err(|error| failure(error, len))?.start, len })
    }

    pub fn descriptor(&self) -> RawFd {
        self.file.as_raw_fd()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the mapping made in `map`, and nothing borrows it any more.
        unsafe { pages::unmap(&(self.address..self.address + self.len)) };
        self.pool.refund(self.len);
    }
}

fn failure(error: io::Error, bytes: usize) -> Error {
    let shortage = |state: &str| Error::out_of_memory("cpu_shared(0)", bytes as u128, state);
    match error.kind() {
        ErrorKind::StorageFull => {
            shortage("/dev/shm is full. Enlarge it, or use smaller batches or fewer workers.")
        }
        ErrorKind::OutOfMemory => shortage("The system refused the mapping."),
        _ => Error::new(Kind::Io, format!("can't make an array in shared memory: {error}")),
    }
}
