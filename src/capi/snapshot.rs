//! Saving the memory history to the file that `MXKEEL_MEMORY_SNAPSHOT` names.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::error::Result;
use crate::files;
use crate::memory::history;

/// Saves a snapshot, if the environment asks for one. At exit it leaves that of a failure alone.
pub fn save_if_environment_says(is_exiting: bool) -> Result<()> {
    static HAS_SAVED: AtomicBool = AtomicBool::new(false);
    let Some(path) = history::snapshot_path().filter(|_| !(is_exiting && HAS_SAVED.load(Relaxed))) else {
        return Ok(());
    };
    let text = history::snapshot()?;
    files::save(&path, |sink| sink(text.as_bytes())).inspect(|()| HAS_SAVED.store(true, Relaxed))
}
