//! Products with only a few left rows. Packing would cost more than the arithmetic, so these read the right
//! operand once, where it lies.

use std::ops::Range;

use super::kernel::{TILE_ROWS, inner_products};
use super::{Matrix, Output};
use crate::cpu::disjoint::Disjoint;
use crate::cpu::lanewise::per_task;
use crate::cpu::simd::vectorize;
use crate::cpu::tasks::{self, pieces};
use crate::cpu::threads;
use crate::cpu::vector::{Real, Vector, dispatch};

/// For a left operand whose rows, and a right one whose columns, are contiguous and these strides apart.
pub fn by_inner_products<T: Real>(
    left: Matrix<T>,
    left_stride: usize,
    right: Matrix<T>,
    right_stride: usize,
    output: Output<T>,
) {
    /// Long sums are taken in stretches, which stay in cache for the next row and lose less to rounding.
    const STRETCH: usize = 4096;
    by_columns(left, right, 16 * TILE_ROWS, output, &|columns, target| {
        for tile in pieces(columns, TILE_ROWS) {
            for stretch in pieces(0..left.columns, STRETCH) {
                let lines = &right.data[tile.start * right_stride + stretch.start..];
                for row in 0..left.rows {
                    let vector = &left.data[row * left_stride..][stretch.clone()];
                    let sums = inner_products(lines, right_stride, tile.len(), vector);
                    // SAFETY: these columns belong to this task.
                    let results = unsafe { target.part(row * right.columns + tile.start, tile.len()) };
                    results.iter_mut().zip(sums).for_each(|(result, sum)| *result += sum);
                }
            }
        }
    });
}

/// For a row-major right operand.
pub fn by_scaled_rows<T: Real>(left: Matrix<T>, right: Matrix<T>, output: Output<T>) {
    let tasks = tasks::threads_for(right.rows * right.columns);
    let width = right.columns.div_ceil(tasks).next_multiple_of(64).min(1024);
    by_columns(left, right, width, output, &|columns, target| {
        for steps in pieces(0..left.columns, TOGETHER) {
            let lines = &right.data[steps.start * right.stride + columns.start..];
            for row in 0..left.rows {
                let mut factors = [T::ZERO; TOGETHER];
                factors.iter_mut().zip(steps.clone()).for_each(|(factor, step)| *factor = left.at(row, step));
                // SAFETY: these columns belong to this task.
                let sums = unsafe { target.part(row * right.columns + columns.start, columns.len()) };
                dispatch!(add_scaled_rows::<T>(&factors[..steps.len()], lines, right.stride, sums));
            }
        }
    });
}

/// The product of a number and a vector.
pub fn scale<T: Real>(number: T, vector: &[T], Output { data, accumulate, .. }: Output<T>) {
    threads::for_each_chunk(data, per_task(1), |task, sums| {
        let pairs = sums.iter_mut().zip(&vector[task * per_task(1)..]);
        vectorize(
            #[inline(always)]
            move || pairs.for_each(|(sum, &x)| *sum = number * x + if accumulate { *sum } else { T::ZERO }),
        );
    });
}

/// Has `add` add the product to the output, in a task for each `width` columns.
fn by_columns<T: Real>(
    left: Matrix<T>,
    right: Matrix<T>,
    width: usize,
    output: Output<T>,
    add: &(dyn Fn(Range<usize>, &Disjoint<T>) + Sync),
) {
    if !output.accumulate {
        output.data.fill(T::ZERO);
    }
    let target = Disjoint::new(output.data);
    tasks::for_each(right.columns.div_ceil(width), right.rows * right.columns * left.rows / 8, &|task| {
        add(task * width..right.columns.min((task + 1) * width), &target);
    });
    output.finish_all(right.columns);
}

/// The right rows that are added in one pass over the sums.
const TOGETHER: usize = 8;

#[inline(always)]
fn add_scaled_rows<T: Real, V: Vector<T>>(factors: &[T], lines: &[T], stride: usize, sums: &mut [T]) {
    let whole = if factors.len() == TOGETHER { sums.len() - sums.len() % V::LANES } else { 0 };
    if whole > 0 {
        let sums: &mut [V] = bytemuck::cast_slice_mut(&mut sums[..whole]);
        let mut terms = [(V::zero(), &[][..]); TOGETHER];
        for (step, term) in terms.iter_mut().enumerate() {
            let line: &[V] = bytemuck::cast_slice(&lines[step * stride..][..whole]);
            *term = (V::splat(factors[step]), &line[..sums.len()]);
        }
        for (index, sum) in sums.iter_mut().enumerate() {
            let mut part = V::zero();
            for (factor, line) in &terms {
                part = factor.mul_add(line[index], part);
            }
            *sum = sum.add(part);
        }
    }
    for (index, sums) in sums[whole..].chunks_mut(V::LANES).enumerate() {
        let mut part = V::zero();
        for (step, &factor) in factors.iter().enumerate() {
            let line = &lines[step * stride + whole + index * V::LANES..][..sums.len()];
            part = V::splat(factor).mul_add(V::load_first(line), part);
        }
        V::load_first(sums).add(part).store_first(sums);
    }
}
