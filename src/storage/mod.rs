//! The order of reads and writes, and the failures that are reported late.
//!
//! There is no queue. An operator runs inside the call that asks for it, holding a read or write lock on
//! each [`Storage`] that it uses; on a GPU, "runs" means that it is put on the device's one stream.

mod contents;
mod failure;
mod lease;
mod lineage;
mod locks;
mod mark;
mod skips;
mod status;

pub use contents::Contents;
pub use failure::{ThreadFailures, wait_all};
pub use lease::{Found, Hold, Lease, Presence, Route};
pub use lineage::Id;
pub use locks::{Locks, Storage};
pub use skips::begin_backward_pass;
pub use status::{Intent, Provenance, Role, Status};
