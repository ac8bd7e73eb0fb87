//! The JSON reader, and inference. A symbol that loads can be saved, and the saved text loads to the same.
#![no_main]

use std::ffi::{CStr, CString, c_int};
use std::ptr::{null, null_mut};

use mxkeel_fuzz::{Handle, Text, ok, trial};

#[rustfmt::skip]
unsafe extern "C" {
    fn MXSymbolCreateFromJSON(json: Text, symbol: &mut Handle) -> c_int;
    fn MXSymbolSaveToJSON(symbol: Handle, json: &mut Text) -> c_int;
    fn MXSymbolFree(symbol: Handle) -> c_int;
    fn MXSymbolInferShapeEx64(
        symbol: Handle, given: u32, keys: *const Text, offsets: *const i64, dims: *const i64,
        in_size: &mut usize, in_ndim: &mut usize, in_data: &mut usize,
        out_size: &mut usize, out_ndim: &mut usize, out_data: &mut usize,
        aux_size: &mut usize, aux_ndim: &mut usize, aux_data: &mut usize, complete: &mut c_int,
    ) -> c_int;
    fn MXSymbolInferType(
        symbol: Handle, given: u32, keys: *const Text, types: *const c_int,
        in_size: &mut u32, in_data: &mut usize, out_size: &mut u32, out_data: &mut usize,
        aux_size: &mut u32, aux_data: &mut usize, complete: &mut c_int,
    ) -> c_int;
}

#[rustfmt::skip]
fn load_and_save(json: &CStr) -> Option<CString> {
    let (mut symbol, mut saved) = (null_mut(), null());
    // SAFETY: the texts are C strings, and each result has room for a pointer or a count.
    unsafe {
        ok(MXSymbolCreateFromJSON(json.as_ptr(), &mut symbol)).then_some(())?;
        ok(MXSymbolInferShapeEx64(
            symbol, 0, null(), null(), null(),
            &mut 0, &mut 0, &mut 0, &mut 0, &mut 0, &mut 0, &mut 0, &mut 0, &mut 0, &mut 0,
        ));
        ok(MXSymbolInferType(symbol, 0, null(), null(), &mut 0, &mut 0, &mut 0, &mut 0, &mut 0, &mut 0, &mut 0));
        assert!(ok(MXSymbolSaveToJSON(symbol, &mut saved)) && ok(MXSymbolFree(symbol)));
        Some(CStr::from_ptr(saved).into())
    }
}

libfuzzer_sys::fuzz_target!(|json: &[u8]| trial(|| {
    if let Some(saved) = CString::new(json).ok().and_then(|json| load_and_save(&json)) {
        assert_eq!(load_and_save(&saved).as_ref(), Some(&saved));
    }
}));
