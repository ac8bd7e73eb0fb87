//! A `libmxnet.so` that never takes its process down.
//!
//! The modules are layers; `docs/architecture.md` gives their order and the reasons behind them.
#![allow(dead_code)]

#[macro_use]
mod error;
#[macro_use]
mod dtype;

mod cpu;
mod cuda;
mod device;
mod fault;
mod fork;
mod memory;
mod shape;
mod sync;
