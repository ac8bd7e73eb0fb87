//! Functions of MXNet 1.9.1 that exist so that programs link and load, and that fail with the reason.
#![allow(unused_variables)]

mod compilation;
/// cbindgen:ignore
mod dmlc;
mod legacy;
mod old_operators;
mod plugins;

use std::ffi::c_uint;

use super::prelude::*;

fn refuse(function: &str, reason: &str) -> c_int {
    boundary(|| Err(Error::not_implemented(format!("{function}: {reason}"))))
}
