//! A `libmxnet.so` that never takes its process down.
//!
//! The modules are layers; `docs/architecture.md` gives their order and the reasons behind them.

#[macro_use]
mod error;
#[macro_use]
mod dtype;
#[macro_use]
mod parameters;

mod activity;
mod array;
mod autograd;
mod capi;
mod compiler;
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
mod ops;
mod profiler;
mod runners;
mod shape;
mod speculation;
mod storage;
mod sync;
mod sys;

/// The operators, for the engine's registry, which is below them.
const OPERATORS: fn() -> Vec<engine::Definition> = ops::definitions;

/// The version of MXNet whose API and file formats the library has.
const MXNET_VERSION: i32 = 10901;
