//! A `libmxnet.so` that never takes its process down.
//!
//! The modules are layers; `docs/architecture.md` gives their order and the reasons behind them.
#![allow(dead_code, unused_imports)]

#[macro_use]
mod error;
#[macro_use]
mod dtype;

mod array;
mod cpu;
mod cuda;
mod device;
mod engine;
mod fault;
mod fork;
mod memory;
mod mode;
mod ops;
mod shape;
mod sync;
