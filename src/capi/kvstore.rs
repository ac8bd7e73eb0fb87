//! The key-value store.

use super::prelude::*;

/// Gives 1: there is no parameter server, so every process is a worker.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStoreIsWorkerNode(ret: *mut c_int) -> c_int {
    boundary(|| out!(ret).set(1))
}
