//! The order of reads and writes, and the failures that are reported late.
//!
//! An operator runs inside the call that asks for it, holding a read or write lock on each [`Storage`] that it
//! uses; on a GPU, "runs" means that it is put on the device's one stream. Only what depends on a call for another
//! device is queued, and takes [`Turns`].

mod contents;
mod failure;
mod lease;
mod lineage;
mod locks;
mod mark;
mod skips;
mod status;
mod turns;

pub use contents::Contents;
pub use failure::{ThreadFailures, this_thread, wait_all};
pub use lease::{Found, Hold, Lease, Presence, Route};
pub use lineage::Id;
pub use locks::{Locks, Storage};
pub use skips::begin_backward_pass;
pub use status::{Intent, Provenance, Role, Status};
pub use turns::{Turn, Turns};
