//! Mappings of memory, as ranges of addresses.

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

pub fn size() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Whether what stays mapped counts against a limit of the process, even with no pages behind it.
pub fn is_address_space_limited() -> bool {
    [libc::RLIMIT_AS, libc::RLIMIT_DATA].into_iter().any(|resource| {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `limit` is live.
        unsafe { libc::getrlimit(resource, &mut limit) == 0 && limit.rlim_cur != libc::RLIM_INFINITY }
    })
}

fn map_with(bytes: usize, flags: c_int, descriptor: c_int) -> io::Result<Range<usize>> {
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: a new mapping overlaps nothing.
    match unsafe { libc::mmap(std::ptr::null_mut(), bytes, protection, flags, descriptor, 0) } {
        libc::MAP_FAILED => Err(io::Error::last_os_error()),
        start => Ok(start.expose_provenance()..start.addr() + bytes),
    }
}

/// Private pages, which read as zeros.
pub fn map(bytes: usize) -> io::Result<Range<usize>> {
    map_with(bytes, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1)
}

pub fn map_shared(file: &File, bytes: usize) -> io::Result<Range<usize>> {
    map_with(bytes, libc::MAP_SHARED, file.as_raw_fd())
}

pub fn can_map(bytes: usize) -> bool {
    // SAFETY: the mapping is new.
    map(bytes).is_ok_and(|probe| unsafe { unmap(&probe) })
}

/// # Safety
/// The range must have been mapped by this module, and be unused.
pub unsafe fn unmap(range: &Range<usize>) -> bool {
    // SAFETY: the caller's promise.
    unsafe { libc::munmap(range.start as *mut _, range.len()) == 0 }
}

/// Frees the pages, and keeps the mapping.
///
/// # Safety
/// As for [`unmap`].
pub unsafe fn discard(range: &Range<usize>) -> bool {
    // SAFETY: the caller's promise.
    unsafe { libc::madvise(range.start as *mut _, range.len(), libc::MADV_DONTNEED) == 0 }
}

pub fn prefer_huge(range: &Range<usize>) {
    // SAFETY: this advice changes no contents.
    unsafe { libc::madvise(range.start as *mut _, range.len(), libc::MADV_HUGEPAGE) };
}

/// How many bytes of a range of whole pages have no memory behind them.
pub fn absent_bytes(range: Range<usize>) -> usize {
    let (page, mut resident, mut total) = (size(), [0u8; 4096], 0);
    for start in range.clone().step_by(resident.len() * page) {
        let pages = ((range.end - start) / page).min(resident.len());
        // SAFETY: `resident` has a byte for each page, and the call fails for one that is not mapped.
        if unsafe { libc::mincore(start as *mut _, pages * page, resident.as_mut_ptr()) } == 0 {
            total += resident[..pages].iter().filter(|&&state| state & 1 == 0).count() * page;
        }
    }
    total
}
