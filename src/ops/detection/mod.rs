//! The operators of object detectors that work on boxes. Those that pool regions are in `resampling`.

mod boxes;
mod geometry;
mod matching;
mod multibox;
mod proposal;
mod ranking;
mod suppression;
mod survivors;

use std::cmp::Ordering;

use crate::engine::prelude::*;

pub fn definitions() -> Vec<Definition> {
    let families = [boxes::definitions, matching::definitions, multibox::definitions, proposal::definitions];
    let constant = families.iter().flat_map(|family| family()).map(Definition::zero_gradient);
    constant.chain([suppression::definition()]).map(Definition::gpu_kernel).collect()
}

/// Leaves the `count` best of `indices` at their start, in order. Ties go to the lower index, and NaN comes last.
fn keep_best<T: Float>(indices: &mut [usize], count: usize, score: impl Fn(usize) -> T) -> &mut [usize] {
    let order = |a: &usize, b: &usize| -> Ordering {
        let (first, second) = (score(*a), score(*b));
        second.partial_cmp(&first).unwrap_or_else(|| first.is_nan().cmp(&second.is_nan())).then(a.cmp(b))
    };
    let count = count.min(indices.len());
    if count < indices.len() {
        indices.select_nth_unstable_by(count, order);
    }
    indices[..count].sort_unstable_by(order);
    &mut indices[..count]
}

/// Puts the indices below `list.len()` that pass the test at the start of `list`.
fn those(list: &mut [usize], passes: impl Fn(usize) -> bool) -> &mut [usize] {
    let mut count = 0;
    for index in (0..list.len()).filter(|&index| passes(index)) {
        list[count] = index;
        count += 1;
    }
    &mut list[..count]
}

/// A parameter that limits a count only if it is positive.
fn limit(most: i32) -> usize {
    if most > 0 { most as usize } else { usize::MAX }
}
