//! All that is particular to Linux and its C library, behind functions that say what the rest needs.

pub mod file;
pub mod headroom;
pub mod loader;
pub mod pages;
pub mod process;
pub mod signals;
pub mod thread;
