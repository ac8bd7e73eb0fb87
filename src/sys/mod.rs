//! System calls that the standard library lacks, behind safe functions.

pub mod file;
pub mod signals;
