//! Keeps saves and loads of one file apart, between threads and between processes.
//!
//! The locks are on bytes far past the end of any file, and last until it is closed. A child would inherit them, so
//! whoever takes one stays inside the fork gate from opening the file to closing it.

use std::fs::File;

use crate::sys::file::{LockKind, conflicting_lock, lock_byte};

/// Held for the whole of a save.
const SAVING: i64 = 1 << 62;
/// Held by a save while it waits for `CONTENTS`, so that a stream of loads can't starve it.
const QUEUE: i64 = SAVING + 1;
const CONTENTS: i64 = SAVING + 2;

/// Goes without the lock where the file system has none, or the program has locked the whole file: it may be the
/// caller that holds that lock.
fn take(file: &File, byte: i64, kind: LockKind) {
    if conflicting_lock(file, byte, kind).is_ok_and(|start| start.is_none_or(|start| start >= SAVING)) {
        _ = lock_byte(file, byte, kind);
    }
}

pub fn exclude_saves(file: &File) {
    take(file, SAVING, LockKind::Exclusive);
}

pub fn exclude_loads(file: &File) {
    take(file, QUEUE, LockKind::Exclusive);
    take(file, CONTENTS, LockKind::Exclusive);
}

pub fn for_loading(file: &File) {
    take(file, QUEUE, LockKind::Shared);
    take(file, CONTENTS, LockKind::Shared);
    _ = lock_byte(file, QUEUE, LockKind::Unlocked);
}
