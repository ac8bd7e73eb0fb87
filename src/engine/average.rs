//! Auxiliary states that are moving averages, and that a backward pass updates.

use std::collections::HashMap;

use super::Op;
use crate::array::Array;
use crate::error::Result;
use crate::memory::heap;
use crate::storage::{Id, Intent};

/// A state, and what one batch does to it.
#[derive(Clone)]
pub struct MovingAverage {
    pub state: Array,
    /// The share of the state that stays.
    pub momentum: f64,
    /// The batch's value, which nothing else writes to.
    pub statistic: Array,
}

/// Applies an element-wise operator that takes a scalar.
pub fn with_scalar(operator: &str, array: Array, scalar: f64) -> Result<Array> {
    let spec = array.spec().clone();
    Op::named(operator, &[("scalar", &scalar)], 1)?.run_to([array], spec)
}

impl MovingAverage {
    /// Applies them in order. All the new values are computed before any state changes, so a pass that fails here can be
    /// repeated without counting its batch twice.
    pub fn update_all(averages: impl Iterator<Item = Self>) -> Result<()> {
        // For each storage, its states and their new values.
        let mut moved = HashMap::<Id, Vec<(Array, Array)>>::new();
        for Self { state, momentum, statistic } in averages {
            heap::reserve_entry(&mut moved)?;
            let own = moved.entry(state.id()).or_default();
            let earlier = own.iter().position(|(other, _)| other.coincides(&state));
            let old = earlier.map_or_else(|| state.clone(), |position| own.swap_remove(position).1);
            let kept = with_scalar("_mul_scalar", old.dense()?.usable_on(statistic.device())?, momentum)?;
            let statistic = statistic.reshaped(state.shape().clone())?;
            let terms = [kept, with_scalar("_mul_scalar", statistic, 1.0 - momentum)?];
            let new = Op::named("elemwise_add", &[], 2)?.run_to(terms, state.spec().clone())?;
            heap::push(own, (state, new))?;
        }
        moved.into_values().flatten().try_for_each(|(state, new)| state.write(new, Intent::Update))
    }
}
