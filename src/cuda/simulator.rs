//! Lets a Rust test run on the simulated GPU, and steer it.

use std::ffi::{CStr, c_char, c_int};
use std::process::Command;

use crate::sys::loader::Library;

/// Runs the calling test again in a process of its own, in which it runs `test`. `settings` holds
/// options of ctests/with-simulated-gpu, and after them any `NAME=value` for the environment.
/// A test may call this several times, with different settings.
pub fn simulated(settings: &str, test: impl FnOnce()) {
    const MARKER: &str = "MXKEEL_TEST_SIMULATION";
    const DONE: &str = "the simulation finished";
    if let Ok(wanted) = std::env::var(MARKER) {
        if wanted == settings {
            test();
            println!("{DONE}");
        }
        return;
    }
    let (variables, options): (Vec<_>, Vec<_>) =
        settings.split_whitespace().partition(|word| word.contains('='));
    let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/ctests/with-simulated-gpu"))
        .args(options)
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", "--nocapture", std::thread::current().name().unwrap()])
        .envs(variables.iter().filter_map(|variable| variable.split_once('=')))
        .env(MARKER, settings)
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && text.contains(DONE), "with `{settings}`: {}\n{text}", output.status);
}

macro_rules! control {
    ($name:literal($($argument:expr => $type:ty),*) -> $result:ty) => {{
        let symbol = Library::open("libcuda.so.1".as_ref()).unwrap().symbol(concat!("simulated_gpu_", $name, "\0")).unwrap();
        // SAFETY: ctests/simulated-gpu/src/control.rs defines the function with this signature.
        unsafe {
            std::mem::transmute::<*mut std::ffi::c_void, extern "C" fn($($type),*) -> $result>(symbol.as_ptr())($($argument),*)
        }
    }};
}

/// Makes the `nth` call from now give `code`. Returns whether an earlier plan had not fired yet.
pub fn fail_call(nth: c_int, code: c_int) -> bool {
    control!("fail_call"(nth => c_int, code => c_int) -> c_int) != 0
}

pub fn calls(name: &CStr) -> u64 {
    control!("calls"(name.as_ptr() => *const c_char) -> u64)
}

pub fn take_memory(device: c_int, bytes: usize) {
    control!("take_memory"(device => c_int, bytes => usize) -> ())
}

pub fn allocated_bytes(device: c_int) -> usize {
    control!("allocated_bytes"(device => c_int) -> usize)
}

pub fn pinned_bytes() -> usize {
    control!("pinned_bytes"() -> usize)
}
