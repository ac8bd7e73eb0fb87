//! Operators. Each is one record in one file; `l2_normalization.rs` is a short one to start from.
//!
//! 1. `parameters!` declares a struct that is parsed from the call's strings.
//! 2. `Operator` gives its inference, its CPU code, its GPU launch and its gradient.
//! 3. The family's `definitions` gives its names and inputs, in a [`Definition`].
//!
//! Then its line in `unbuilt.tsv` goes, and rows in `tests/operators` compare it with MXNet 1.9.1.
//! An operator is safe code over slices: locks, aliasing, `out=`, failed inputs and gradient requests are
//! all dealt with once, in the engine.

#![forbid(unsafe_code)]

mod cropping;
mod keys;
mod on_gpu;
mod positions;
mod sums;

mod control;
mod correlation;
mod creation;
pub mod custom;
mod detection;
mod elementwise;
mod identity;
mod image;
mod indexing;
mod khatri_rao;
mod l2_normalization;
mod linalg;
mod linear;
mod loss;
mod movement;
mod normalization;
mod numpy;
mod optimizer;
mod quantized;
pub mod random;
mod reduce;
mod resampling;
mod reshape;
mod softmax;
pub mod sparse;
mod summaries;

pub use control::{ControlFlow, Form};
pub use elementwise::{amp_cast_target, is_amp_cast};
pub use linear::check_cudnn;
pub use movement::concatenation;
pub use positions::whole_numbers;
pub use quantized::OutType;
pub use reshape::{is_reshape, resolve_codes};

use crate::engine::Definition;
use crate::parameters::Argument;

/// The `definitions` of every family.
const FAMILIES: &[fn() -> Vec<Definition>] = &[
    // Keep one family to a line.
    control::definitions,
    creation::definitions,
    elementwise::definitions,
    optimizer::definitions,
    random::definitions,
    correlation::definitions,
    custom::definitions,
    detection::definitions,
    identity::definitions,
    image::definitions,
    indexing::definitions,
    khatri_rao::definitions,
    l2_normalization::definitions,
    linalg::definitions,
    linear::definitions,
    loss::definitions,
    movement::definitions,
    normalization::definitions,
    numpy::definitions,
    quantized::definitions,
    reduce::definitions,
    resampling::definitions,
    reshape::definitions,
    softmax::definitions,
    sparse::definitions,
    summaries::definitions,
];

/// Those in `unbuilt.tsv` exist only to refuse by name: for a name that it doesn't find, the Python frontend keeps a
/// stub that silently does nothing.
pub fn definitions() -> Vec<Definition> {
    let unbuilt = include_str!("unbuilt.tsv").lines().map(unbuilt);
    FAMILIES.iter().flat_map(|family| family()).chain(unbuilt).collect()
}

/// A line has the operator's name, group, aliases, count parameter and arguments.
fn unbuilt(line: &'static str) -> Definition {
    let mut fields = line.split('\t');
    let [name, _group, aliases, count_key, arguments] = [(); 5].map(|()| fields.next().unwrap_or(""));
    let argument = |text: &'static str| {
        let (name, kind) = match text.split_once(':') {
            Some((name, "array")) => (name, "NDArray-or-Symbol"),
            Some((name, _)) => (name, "NDArray-or-Symbol[]"),
            None => (text, "string, optional, default=''"),
        };
        Argument { name, kind: kind.into(), description: "" }
    };
    let mut definition = Definition::unbuilt(name, arguments.split_whitespace().map(argument).collect());
    definition.aliases = aliases.split_whitespace().collect();
    definition.count_key = count_key;
    definition
}
