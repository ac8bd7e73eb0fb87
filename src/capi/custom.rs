//! Operators and gradients that the program supplies.

use super::prelude::*;

/// Remembers the creator of a type of custom operator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCustomOpRegister(op_type: *const c_char, _creator: *mut c_void) -> c_int {
    boundary(|| heap::string(text!(op_type)).map(drop))
}
