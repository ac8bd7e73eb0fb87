//! The order of reads and writes, and the failures that are reported late.
//!
//! There is no queue. An operator runs inside the call that asks for it, holding a read or write lock on
//! each [`Storage`] that it uses; on a GPU, "runs" means that it is put on the device's one stream.

mod failure;
mod storage;

pub use failure::{Failure, Mark, wait_all};
pub use storage::{Contents, Locks, Storage};
