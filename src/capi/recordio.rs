//! RecordIO files.

use std::sync::Arc;

use super::boundary::guard;
use super::prelude::*;
use crate::error::Kind;
use crate::files;
use crate::io::RecordFile;

impl RecordIOHandle {
    fn opened(self, for_writing: bool) -> Result<Arc<RecordFile>> {
        let (file, roles) = (self.get()?, ["reader", "writer"]);
        if file.is_writer != for_writing {
            let [wanted, given] = [for_writing, file.is_writer].map(|writes| roles[usize::from(writes)]);
            let text = format!("expected the handle of a RecordIO {wanted}, but got that of a {given}");
            return Err(Error::new(Kind::InvalidHandle, text));
        }
        Ok(file)
    }
}

/// Creates a file of records, or empties the one that is there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOWriterCreate(uri: *const c_char, out: *mut RecordIOHandle) -> c_int {
    boundary(|| {
        let (out, path) = (out!(out), files::local_path(c_string!(uri))?);
        super::handles::make_room(1)?;
        out.set(RecordIOHandle::new(RecordFile::open(path, true)?)?)
    })
}

/// Closes the file. Every record has been written already.
#[unsafe(no_mangle)]
pub extern "C" fn MXRecordIOWriterFree(handle: RecordIOHandle) -> c_int {
    guard(|| handle.free())
}

/// Appends a record of under 512 MiB. If that fails, a regular file still ends after the record before.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOWriterWriteRecord(
    handle: RecordIOHandle,
    buf: *const c_char,
    size: usize,
) -> c_int {
    boundary(|| handle.opened(true)?.write(bytemuck::cast_slice(list!(buf, size))))
}

/// Gives the position of the next record, for an index.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOWriterTell(handle: RecordIOHandle, pos: *mut usize) -> c_int {
    boundary(|| out!(pos).set(handle.opened(true)?.position() as usize))
}

/// Opens a file of records.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOReaderCreate(uri: *const c_char, out: *mut RecordIOHandle) -> c_int {
    boundary(|| {
        let (out, path) = (out!(out), files::local_path(c_string!(uri))?);
        out.set(RecordIOHandle::new(RecordFile::open(path, false)?)?)
    })
}

/// Closes the file.
#[unsafe(no_mangle)]
pub extern "C" fn MXRecordIOReaderFree(handle: RecordIOHandle) -> c_int {
    guard(|| handle.free())
}

/// Gives the next record, which stays until the reader's next one, or null at the end of the file. If that
/// fails, the position in a regular file is unchanged. A NUL follows the record, and `size` doesn't count it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOReaderReadRecord(
    handle: RecordIOHandle,
    buf: *mut *const c_char,
    size: *mut usize,
) -> c_int {
    boundary(|| {
        let (buf, size, record) = (out!(buf), out!(size), handle.opened(false)?.read()?);
        buf.set(record.as_ref().map_or(std::ptr::null(), |record| record.as_ptr().cast()))?;
        size.set(record.as_ref().map_or(0, |record| record.len() - 1))?;
        // Another thread that shares the reader must not free it under this one.
        Returned::new(Slot::Record).list(vec![record]);
        Ok(())
    })
}

/// Goes to a position that a writer or a reader told.
#[unsafe(no_mangle)]
pub extern "C" fn MXRecordIOReaderSeek(handle: RecordIOHandle, pos: usize) -> c_int {
    boundary(|| handle.opened(false)?.seek(pos as u64))
}

/// Gives the position of the next record.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRecordIOReaderTell(handle: RecordIOHandle, pos: *mut usize) -> c_int {
    boundary(|| out!(pos).set(handle.opened(false)?.position() as usize))
}
