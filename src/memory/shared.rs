//! Host memory that another process can map, given its file descriptor.
//!
//! The file never has a name, so it ends with the last process that holds it, however that ends.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;

use super::pool::Pool;
use crate::error::{Error, Kind, Result};

pub struct Mapping {
    file: File,
    pool: &'static Pool,
    pub address: usize,
    len: usize,
}

impl Mapping {
    pub fn create(pool: &'static Pool, bytes: usize) -> Result<Self> {
        let len = bytes.max(1);
        let mapping = Self::map(unnamed_file().map_err(|error| failure(error, len))?, pool, len)?;
        // Claiming the pages now turns a full file system into an error here, not SIGBUS at first use.
        crate::sys::signals::with_write_signals_blocked(|| {
            loop {
                // SAFETY: the descriptor is open.
                match unsafe { libc::posix_fallocate(mapping.file.as_raw_fd(), 0, len as libc::off_t) } {
                    0 => return Ok(()),
                    libc::EINTR => {}
                    code => return Err(failure(io::Error::from_raw_os_error(code), len)),
                }
            }
        })?;
        Ok(mapping)
    }

    /// Maps memory that another process made, and takes over its descriptor if that succeeds.
    pub fn adopt(pool: &'static Pool, descriptor: RawFd, bytes: usize) -> Result<Self> {
        // SAFETY: `fcntl` only fails if the number is no open descriptor.
        let copy = unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 0) };
        ensure!(copy >= 0, "shared_id {descriptor} can't be used: {}", io::Error::last_os_error());
        // SAFETY: the copy is new, so nothing else owns it.
        let file = unsafe { File::from_raw_fd(copy) };
        let size = file.metadata().map_err(|error| failure(error, bytes))?.len();
        ensure!(
            size >= bytes as u64,
            "shared_id {descriptor} holds {size} bytes, but the array needs {bytes}"
        );
        let mapping = Self::map(file, pool, bytes.max(1))?;
        // SAFETY: the caller handed the descriptor over.
        unsafe { libc::close(descriptor) };
        Ok(mapping)
    }

    fn map(file: File, pool: &'static Pool, len: usize) -> Result<Self> {
        pool.charge(len)?;
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new mapping overlaps nothing.
        let start = unsafe {
            libc::mmap(std::ptr::null_mut(), len, protection, libc::MAP_SHARED, file.as_raw_fd(), 0)
        };
        if start == libc::MAP_FAILED {
            let error = io::Error::last_os_error();
            pool.refund(len);
            return Err(failure(error, len));
        }
        Ok(Self { file, pool, address: start.expose_provenance(), len })
    }

    pub fn descriptor(&self) -> RawFd {
        self.file.as_raw_fd()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the mapping made in `map`, and nothing borrows it any more.
        unsafe { libc::munmap(self.address as *mut _, self.len) };
        self.pool.refund(self.len);
    }
}

/// A file in /dev/shm, whose size is the administrator's limit on shared memory; or, where there is
/// no such directory, one that lives only in memory.
fn unnamed_file() -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600).custom_flags(libc::O_TMPFILE).open("/dev/shm").or_else(|_| {
        // SAFETY: the name is a C string, and a descriptor that comes back is new.
        match unsafe { libc::memfd_create(c"mxkeel".as_ptr(), libc::MFD_CLOEXEC) } {
            -1 => Err(io::Error::last_os_error()),
            // SAFETY: as above.
            descriptor => Ok(unsafe { File::from_raw_fd(descriptor) }),
        }
    })
}

fn failure(error: io::Error, bytes: usize) -> Error {
    let shortage = |state: &str| Error::out_of_memory("cpu_shared(0)", bytes as u128, state);
    match error.raw_os_error() {
        Some(libc::ENOSPC) => {
            shortage("/dev/shm is full. Enlarge it, or use smaller batches or fewer workers.")
        }
        Some(libc::ENOMEM) => shortage("The system refused the mapping."),
        _ => Error::new(Kind::Io, format!("can't make an array in shared memory: {error}")),
    }
}
