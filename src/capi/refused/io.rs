//! Data iterators and RecordIO.

use super::*;

const ITERATORS: &str =
    "the built-in data iterators are not implemented; use gluon.data or mx.io.NDArrayIter";
const RECORDS: &str = "RecordIO is not implemented";

/// Always fails: the built-in data iterators are not implemented; use gluon.data or mx.io.NDArrayIter.
#[unsafe(no_mangle)]
pub extern "C" fn MXDataIterCreateIter(
    handle: DataIterCreator,
    num_param: u32,
    keys: *mut *const c_char,
    vals: *mut *const c_char,
    out: *mut DataIterHandle,
) -> c_int {
    refuse("MXDataIterCreateIter", ITERATORS)
}

/// Always fails: the built-in data iterators are not implemented; use gluon.data or mx.io.NDArrayIter.
#[unsafe(no_mangle)]
pub extern "C" fn MXDataIterFree(handle: DataIterHandle) -> c_int {
    refuse("MXDataIterFree", ITERATORS)
}

/// Always fails: the built-in data iterators are not implemented; use gluon.data or mx.io.NDArrayIter.
#[unsafe(no_mangle)]
pub extern "C" fn MXDataIterNext(handle: DataIterHandle, out: *mut c_int) -> c_int {
    refuse("MXDataIterNext", ITERATORS)
}

/// Always fails: the built-in data iterators are not implemented; use gluon.data or mx.io.NDArrayIter.
#[unsafe(no_mangle)]
pub extern "C" fn MXDataIterBeforeFirst(handle: DataIterHandle) -> c_int {
    refuse("MXDataIterBeforeFirst", ITERATORS)
}

/// Always fails: the built-in data iterators are not implemented; use gluon.data or mx.io.NDArrayIter.
#[unsafe(no_mangle)]
pub extern "C" fn MXDataIterGetData(handle: DataIterHandle, out: *mut NDArrayHandle) -> c_int {
    refuse("MXDataIterGetData", ITERATORS)
}

/// Always fails: the built-in data iterators are not implemented; use gluon.data or mx.io.NDArrayIter.
#[unsafe(no_mangle)]
pub extern "C" fn MXDataIterGetIndex(
    handle: DataIterHandle,
    out_index: *mut *mut u64,
    out_size: *mut u64,
) -> c_int {
    refuse("MXDataIterGetIndex", ITERATORS)
}

/// Always fails: the built-in data iterators are not implemented; use gluon.data or mx.io.NDArrayIter.
#[unsafe(no_mangle)]
pub extern "C" fn MXDataIterGetPadNum(handle: DataIterHandle, pad: *mut c_int) -> c_int {
    refuse("MXDataIterGetPadNum", ITERATORS)
}

/// Always fails: the built-in data iterators are not implemented; use gluon.data or mx.io.NDArrayIter.
#[unsafe(no_mangle)]
pub extern "C" fn MXDataIterGetLabel(handle: DataIterHandle, out: *mut NDArrayHandle) -> c_int {
    refuse("MXDataIterGetLabel", ITERATORS)
}

/// Always fails: RecordIO is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXRecordIOWriterCreate(uri: *const c_char, out: *mut RecordIOHandle) -> c_int {
    refuse("MXRecordIOWriterCreate", RECORDS)
}

/// Always fails: RecordIO is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXRecordIOWriterFree(handle: RecordIOHandle) -> c_int {
    refuse("MXRecordIOWriterFree", RECORDS)
}

/// Always fails: RecordIO is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXRecordIOWriterWriteRecord(
    handle: RecordIOHandle,
    buf: *const c_char,
    size: usize,
) -> c_int {
    refuse("MXRecordIOWriterWriteRecord", RECORDS)
}

/// Always fails: RecordIO is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXRecordIOWriterTell(handle: RecordIOHandle, pos: *mut usize) -> c_int {
    refuse("MXRecordIOWriterTell", RECORDS)
}

/// Always fails: RecordIO is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXRecordIOReaderCreate(uri: *const c_char, out: *mut RecordIOHandle) -> c_int {
    refuse("MXRecordIOReaderCreate", RECORDS)
}

/// Always fails: RecordIO is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXRecordIOReaderFree(handle: RecordIOHandle) -> c_int {
    refuse("MXRecordIOReaderFree", RECORDS)
}

/// Always fails: RecordIO is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXRecordIOReaderReadRecord(
    handle: RecordIOHandle,
    buf: *mut *const c_char,
    size: *mut usize,
) -> c_int {
    refuse("MXRecordIOReaderReadRecord", RECORDS)
}

/// Always fails: RecordIO is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXRecordIOReaderSeek(handle: RecordIOHandle, pos: usize) -> c_int {
    refuse("MXRecordIOReaderSeek", RECORDS)
}

/// Always fails: RecordIO is not implemented.
#[unsafe(no_mangle)]
pub extern "C" fn MXRecordIOReaderTell(handle: RecordIOHandle, pos: *mut usize) -> c_int {
    refuse("MXRecordIOReaderTell", RECORDS)
}
