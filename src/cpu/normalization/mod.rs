//! Normalisation by mean and variance. Both are taken in two passes, so that a large mean costs no digits.

pub mod channels;
pub mod parts;
pub mod rows;

/// Partial sums come from at most this many tasks, whatever the number of threads, so results repeat.
const MAX_PARTS: usize = 32;

/// How many of `rows` rows of `width` elements go to each task that keeps partial sums.
fn rows_per_part(rows: usize, width: usize) -> usize {
    rows.div_ceil(MAX_PARTS).max(super::lanewise::per_task(width))
}
