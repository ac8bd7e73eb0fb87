//! The three fronts over a compiled plan: CachedOp, the executor and the predictor.

mod binding;
mod cached_op;
mod executor;
mod predictor;
mod run;

pub use binding::{Placement, Sharing};
pub use cached_op::CachedOp;
pub use executor::{Binding, Executor};
pub use predictor::Predictor;
