//! The `.params` reader. An array that loads can be saved, and the saved bytes load to the same array.
#![no_main]

use std::ffi::c_int;
use std::ptr::{null, null_mut};

use mxkeel_fuzz::{Handle, MXNDArrayFree, Text, handles, ok, trial};

unsafe extern "C" {
    fn MXNDArrayLoadFromBuffer(
        bytes: *const u8,
        size: usize,
        count: &mut u32,
        arrays: &mut *const Handle,
        name_count: &mut u32,
        names: &mut *const Text,
    ) -> c_int;
    fn MXNDArraySaveRawBytes(array: Handle, size: &mut usize, bytes: &mut *const u8) -> c_int;
    fn MXNDArrayLoadFromRawBytes(bytes: *const u8, size: usize, array: &mut Handle) -> c_int;
}

fn save_and_free(array: Handle) -> Vec<u8> {
    let (mut size, mut bytes) = (0, null());
    // SAFETY: the library gives `size` bytes.
    let saved = unsafe {
        assert!(ok(MXNDArraySaveRawBytes(array, &mut size, &mut bytes)));
        std::slice::from_raw_parts(bytes, size).to_vec()
    };
    assert!(ok(MXNDArrayFree(array)));
    saved
}

// SAFETY: each pointer goes with its length.
libfuzzer_sys::fuzz_target!(|file: &[u8]| trial(|| unsafe {
    let (mut count, mut arrays) = (0, null());
    if !ok(MXNDArrayLoadFromBuffer(file.as_ptr(), file.len(), &mut count, &mut arrays, &mut 0, &mut null())) {
        return;
    }
    for array in handles(arrays, count as usize) {
        let (saved, mut copy) = (save_and_free(array), null_mut());
        assert!(ok(MXNDArrayLoadFromRawBytes(saved.as_ptr(), saved.len(), &mut copy)));
        assert_eq!(save_and_free(copy), saved);
    }
}));
