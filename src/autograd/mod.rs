//! Automatic differentiation: the tape, and the imperative calls that write to it.

mod backward;
mod failed_gradients;
mod imperative;
mod ndarray;
pub mod recompute;
mod tape;
mod trace;
pub mod views;

pub use backward::{Backward, End, Head};
pub use imperative::invoke;
pub use ndarray::{Lender, NDArray};
pub use tape::{
    Inputs, Keep, Origin, Request, Traced, Traceds, Variable, apply, record, set_expendable, tape_bytes,
};
pub use trace::to_symbol;
