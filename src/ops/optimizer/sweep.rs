//! Runs a step over a weight, its gradient and its states, on all cores and without allocating.

use bytemuck::cast_slice_mut;

use super::rules::{MAX_STATES, Step};
use crate::cpu::threads;
use crate::engine::elementwise::{Elements, Staging, store};
use crate::engine::prelude::*;

/// The elements in a task.
pub const TASK: usize = 1 << 14;

/// The written arrays of one weight's update, or a part of each.
pub struct Targets<'a> {
    dtype: DType,
    /// The weight, then its states.
    arrays: [&'a mut [u8]; 1 + MAX_STATES],
    /// In mixed precision, the caller's weight, which is rounded from the float32 one.
    rounded: Option<(DType, &'a mut [u8])>,
}

impl<'a> Targets<'a> {
    /// If `is_mixed`, the last of the states is the weight in float32.
    pub fn new(weight: &'a mut TensorMut, states: &'a mut [TensorMut], is_mixed: bool) -> Self {
        let mut states = states.iter_mut().map(|state| (state.dtype, state.bytes_mut()));
        let own = (weight.dtype, weight.bytes_mut());
        let ((dtype, weight), rounded) = match is_mixed.then(|| states.next_back()).flatten() {
            Some(master) => (master, Some(own)),
            None => (own, None),
        };
        let mut arrays = [weight].into_iter().chain(states.map(|state| state.1));
        Self { dtype, arrays: std::array::from_fn(|_| arrays.next().unwrap_or_default()), rounded }
    }

    pub fn len(&self) -> usize {
        self.arrays[0].len() / self.dtype.size()
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The weight for index 0, and a state for the others.
    pub fn elements(&self, index: usize) -> Elements<'_> {
        Elements { dtype: self.dtype, bytes: self.arrays[index] }
    }

    /// Splits off up to `len` leading elements.
    fn take(&mut self, len: usize) -> Self {
        let front = |bytes: &mut &'a mut [u8], dtype: DType| {
            bytes.split_off_mut(..(len * dtype.size()).min(bytes.len())).unwrap_or_default()
        };
        let dtype = self.dtype;
        let rounded = self.rounded.as_mut().map(|(dtype, bytes)| (*dtype, front(bytes, *dtype)));
        Self { dtype, arrays: self.arrays.each_mut().map(|bytes| front(bytes, dtype)), rounded }
    }

    pub fn update(mut self, step: Step, gradient: Tensor) {
        let gradient = Elements::from(gradient);
        let tasks = (0..self.len().div_ceil(TASK)).map(|task| (task * TASK, self.take(TASK)));
        threads::for_each_item(tasks, |(start, part), _| match part.dtype {
            DType::Float64 => part.update_from::<f64>(start, step, gradient),
            _ => part.update_from::<f32>(start, step, gradient),
        });
    }

    fn update_from<T: Float>(mut self, mut start: usize, step: Step, gradient: Elements) {
        let is_native = self.dtype == T::DTYPE;
        let block = if is_native && gradient.dtype == T::DTYPE { TASK } else { Staging::capacity::<T>() };
        let (mut gradients, mut stagings) = (Staging::default(), <[Staging; 1 + MAX_STATES]>::default());
        while self.len() > 0 {
            let Self { dtype, mut arrays, rounded } = self.take(block);
            let mut pairs = arrays.iter_mut().zip(&mut stagings);
            let [weights, mut states @ ..]: [&mut [T]; 1 + MAX_STATES] =
                std::array::from_fn(|_| match pairs.next() {
                    None | Some(([], _)) => Default::default(),
                    Some((bytes, _)) if is_native => cast_slice_mut(bytes),
                    Some((bytes, staging)) => {
                        let wide = staging.first(bytes.len() / dtype.size());
                        Elements { dtype, bytes }.load(0, wide);
                        wide
                    }
                });
            step.apply(weights, gradient.block(start, weights.len(), &mut gradients), &mut states);
            start += weights.len();
            if let Some((dtype, bytes)) = rounded {
                store(weights, dtype, bytes);
            }
            for (bytes, staging) in
                arrays.into_iter().zip(&mut stagings).filter(|(bytes, _)| !is_native && !bytes.is_empty())
            {
                store::<T>(staging.first(bytes.len() / dtype.size()), dtype, bytes);
            }
        }
    }
}
