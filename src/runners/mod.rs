//! The three fronts over a compiled plan: CachedOp, the executor and the predictor.

mod binding;
mod budget;
mod cached_op;
mod control;
mod estimate;
mod executor;
mod monitor;
mod outputs;
mod predictor;
mod results;
mod roles;
mod run;

pub use binding::{Placement, Sharing};
pub use cached_op::CachedOp;
pub use estimate::{describe_plan, estimate};
pub use executor::{Binding, Executor};
pub use monitor::Monitor;
pub use predictor::Predictor;
