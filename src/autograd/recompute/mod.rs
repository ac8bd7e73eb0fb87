//! Spending time in place of memory: the tape gives up saved values when memory is short, and the backward pass computes
//! them again. The method is dynamic tensor rematerialisation (Kirisame and others, 2021).
//!
//! Each recorded call leaves a [`Step`], which only watches its arrays and so keeps none alive. Giving up a value
//! [holds](crate::storage::Hold) what its step reads. That happens within a request for memory, on any thread and under
//! any locks, so it takes none but those of the leases and the list of steps.

mod evict;
mod restore;
mod step;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use self::evict::Goal;
pub(super) use self::restore::restore;
pub(super) use self::step::Step;
use crate::error::{Result, quoted};
use crate::memory::shortage;

const SETTING: &str = "MXKEEL_RECOMPUTE";

static IS_ON: AtomicBool = AtomicBool::new(true);
static IS_FORCED: AtomicBool = AtomicBool::new(false);
static MIRRORS: AtomicBool = AtomicBool::new(false);

/// What has been recorded since values were last given up unasked: steps, or bytes with [`MIRRORS`]. And how much may be.
static RECORDED: AtomicUsize = AtomicUsize::new(0);
static ALLOWANCE: AtomicUsize = AtomicUsize::new(0);

pub fn start_as_environment_says() -> Result<()> {
    match &*std::env::var_os(SETTING).unwrap_or_default().to_string_lossy().trim().to_lowercase() {
        "" | "1" | "on" | "true" => {}
        "0" | "off" | "false" => IS_ON.store(false, Relaxed),
        "always" => IS_FORCED.store(true, Relaxed),
        other => bail!("{SETTING}: {} is not on, off or always", quoted(other)),
    }
    shortage::on_shortage(|device, bytes| evict::run(Some(device), Goal::Free(bytes)));
    read_mirror_setting();
    Ok(())
}

/// Programs set it at any time before they bind or hybridize.
pub fn read_mirror_setting() {
    let setting = std::env::var_os("MXNET_BACKWARD_DO_MIRROR")
        .unwrap_or_default()
        .to_string_lossy()
        .trim()
        .to_lowercase();
    MIRRORS.store(setting == "true" || setting.parse::<i64>().is_ok_and(|number| number != 0), Relaxed);
}

/// Gives values up without a shortage, if a setting asks for that. `bytes` have just been put on the tape, or back on it.
#[inline]
pub(super) fn after_step(bytes: usize) {
    let is_forced = IS_FORCED.load(Relaxed);
    if !is_forced && !MIRRORS.load(Relaxed) {
        return;
    }
    // Each round looks at the whole tape, so they grow rarer as it grows.
    let more = if is_forced { 1 } else { bytes };
    if RECORDED.fetch_add(more, Relaxed).saturating_add(more) > ALLOWANCE.load(Relaxed) {
        let relief = evict::run(None, if is_forced { Goal::Everything } else { Goal::KeepAThird });
        RECORDED.store(0, Relaxed);
        ALLOWANCE.store(if is_forced { step::count() / 64 } else { relief.given_up / 16 }, Relaxed);
    }
}

/// No tape is left.
fn start_afresh() {
    ALLOWANCE.store(0, Relaxed);
}
