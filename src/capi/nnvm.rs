//! NNVM's names for operators and symbols: `nnvm/c_api.h`.

use super::prelude::*;
use crate::ops::registry;

/// Finds an operator by its name or an alias.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGetOpHandle(op_name: *const c_char, op_out: *mut OpHandle) -> c_int {
    boundary(|| out!(op_out).set(OpHandle(AtomicSymbolCreator::at(registry::position(text!(op_name))?).0)))
}
