//! A `libmxnet.so` that never takes its process down.
//!
//! The modules are layers; `docs/architecture.md` gives their order and the reasons behind them.

#[macro_use]
mod error;
#[macro_use]
mod dtype;
#[macro_use]
mod ops;

mod activity;
mod array;
mod autograd;
mod capi;
mod cpu;
mod cuda;
mod device;
mod engine;
mod fault;
mod files;
mod fork;
mod graph;
mod image;
mod io;
mod json;
mod kvstore;
mod memory;
mod mode;
mod profiler;
mod runners;
mod shape;
mod sync;
mod sys;

/// The version of MXNet whose API and file formats the library has.
const MXNET_VERSION: i32 = 10901;
