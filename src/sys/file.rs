//! What files can do beyond the standard library.

use std::ffi::{CString, c_int};
use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub const MAX_PATH: usize = libc::PATH_MAX as usize;

/// Repeats a call that a signal interrupts.
fn retrying(mut call: impl FnMut() -> c_int) -> io::Result<()> {
    while call() == -1 {
        let error = io::Error::last_os_error();
        if error.kind() != ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(())
}

/// # Safety
/// `descriptor` is -1, or one that nothing else owns.
unsafe fn owned(descriptor: RawFd) -> io::Result<File> {
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { File::from_raw_fd(descriptor) })
}

pub fn duplicate(descriptor: RawFd) -> io::Result<File> {
    // SAFETY: the copy is new, and `fcntl` only fails if the number is no open descriptor.
    unsafe { owned(libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 0)) }
}

/// A file without a name in /dev/shm, whose size is the administrator's limit on shared memory; or, where there is
/// no such directory, one that lives only in memory.
pub fn in_shared_memory() -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600).custom_flags(libc::O_TMPFILE).open("/dev/shm").or_else(|_| {
        // SAFETY: the name is a C string, and a descriptor that comes back is new. The C library has a wrapper only
        // from glibc 2.27.
        unsafe {
            owned(libc::syscall(libc::SYS_memfd_create, c"mxkeel".as_ptr(), libc::MFD_CLOEXEC) as RawFd)
        }
    })
}

/// Opens an existing file for writing. A pipe without a reader is an error.
pub fn open_without_waiting(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).custom_flags(libc::O_NONBLOCK).open(path)
}

/// Makes the file at least this long, with space behind every byte.
pub fn allocate(file: &File, length: usize) -> io::Result<()> {
    loop {
        // SAFETY: the call takes no pointers.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, length as libc::off_t) } {
            0 => return Ok(()),
            libc::EINTR => {}
            code => return Err(io::Error::from_raw_os_error(code)),
        }
    }
}

/// Makes sure that the first `length` bytes can be written, and changes neither the file's contents nor its length.
/// Returns false if the file system can't promise that.
pub fn reserve(file: &File, length: u64) -> io::Result<bool> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is live.
    retrying(|| unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) })?;
    if length > limit.rlim_cur {
        return Err(io::Error::from_raw_os_error(libc::EFBIG));
    }
    // SAFETY: the call takes no pointers.
    let allocate = || unsafe { libc::fallocate(file.as_raw_fd(), libc::FALLOC_FL_KEEP_SIZE, 0, length as _) };
    match retrying(allocate) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOSPC | libc::EDQUOT | libc::EFBIG)) => {
            Err(error)
        }
        outcome => Ok(outcome.is_ok()),
    }
}

/// Gives each of two files the other's name, in one step.
pub fn exchange(first: &Path, second: &Path) -> io::Result<()> {
    let [first, second] = [first, second].map(|path| CString::new(path.as_os_str().as_bytes()));
    let (first, second, here) = (first?, second?, libc::AT_FDCWD);
    // SAFETY: both are C strings. The C library has a wrapper only from glibc 2.28.
    retrying(|| unsafe {
        libc::syscall(libc::SYS_renameat2, here, first.as_ptr(), here, second.as_ptr(), libc::RENAME_EXCHANGE)
    } as c_int)
}

#[derive(Clone, Copy)]
pub enum LockKind {
    Shared = libc::F_RDLCK as isize,
    Exclusive = libc::F_WRLCK as isize,
    Unlocked = libc::F_UNLCK as isize,
}

fn lock_command(file: &File, command: c_int, byte: i64, kind: LockKind) -> io::Result<libc::flock> {
    let mut lock =
        libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: byte, l_len: 1, l_pid: 0 };
    // SAFETY: each lock command takes a pointer to a `flock`, and this one is live.
    retrying(|| unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) }).map(|()| lock)
}

/// Waits for an advisory lock. It belongs to this opening of the file, so it keeps threads apart as it does
/// processes, and it ends when the file is closed.
pub fn lock_byte(file: &File, byte: i64, kind: LockKind) -> io::Result<()> {
    lock_command(file, libc::F_OFD_SETLKW, byte, kind).map(drop)
}

/// The first byte of a lock that [`lock_byte`] would wait for.
pub fn conflicting_lock(file: &File, byte: i64, kind: LockKind) -> io::Result<Option<i64>> {
    let lock = lock_command(file, libc::F_OFD_GETLK, byte, kind)?;
    Ok((c_int::from(lock.l_type) != libc::F_UNLCK).then_some(lock.l_start))
}
