//! The product of a `csr` matrix and a dense or `row_sparse` one, in time proportional to the stored elements.

use super::cells::cells_at;
use crate::array::Array;
use crate::array::sparse::{Entries, Format, Keys, collect_keys, sorted_keys};
use crate::cpu::lanewise::per_task;
use crate::cpu::simd::vectorize;
use crate::cpu::threads;
use crate::engine::Op;
use crate::engine::prelude::*;

pub fn multiply(inputs: &[Array], [flip_lhs, flip_rhs]: [bool; 2], output: &Spec) -> Result<Array> {
    let transpose = |array: Array| Op::named("transpose", &[], 1)?.run_on([array]);
    let other = |input: usize, flips: bool| {
        if flips { transpose(inputs[input].clone()) } else { Ok(inputs[input].clone()) }
    };
    if inputs[0].format() == Format::Csr {
        let entries = product(&inputs[0], flip_lhs, other(1, flip_rhs)?)?;
        return Array::from_entries(output.clone(), Format::RowSparse, entries);
    }
    // The transposed product has whole rows, so this one has whole columns.
    let Entries { keys: columns, values } = product(&inputs[1], !flip_rhs, other(0, !flip_lhs)?)?;
    let values = transpose(values)?;
    let key = |at: usize| at / columns.len() * output.shape[1] + columns[at % columns.len()];
    let keys = collect_keys((0..values.shape().size()).map(key))?;
    let values = values.reshaped(Shape::new([keys.len()])?)?;
    Array::from_entries(output.clone(), Format::Csr, Entries { keys, values })
}

/// The rows of the product that can be other than zero.
fn product(matrix: &Array, flips: bool, mut other: Array) -> Result<Entries> {
    let (Entries { keys, values }, width) = (matrix.entries()?, matrix.shape()[1]);
    if !flips && !other.is_sparse() && !other.device().is_gpu() {
        let next = |start: usize| {
            let end = (keys.get(start)? / width + 1) * width;
            // A row is short beside the matrix, so the search begins near.
            let near = (4..)
                .map(|power| keys.len().min(start + (1 << power)))
                .find(|&at| keys.get(at).is_none_or(|&key| key >= end))?;
            Some(start + keys[start..near].partition_point(|&key| key < end))
        };
        let ends = Scratch::collect(std::iter::successors(next(0), |&start| next(start)))?;
        let rows = collect_keys(ends.iter().map(|end| keys[end - 1] / width))?;
        return Product { terms: Terms::Stored { keys, width }, ends }.apply(rows, values, other);
    }
    let mut terms = sorted_terms(&keys, width, flips)?;
    if other.is_sparse() {
        let stored = other.entries()?.keys;
        terms =
            Scratch::collect(terms.iter().copied().filter(|term| stored.binary_search(&term[1]).is_ok()))?;
    }
    if other.is_sparse() || other.device().is_gpu() {
        let used = sorted_keys(terms.iter().map(|term| term[1]))?;
        terms.iter_mut().for_each(|term| term[1] = used.partition_point(|&row| row < term[1]));
        other = cells_at(&other, Format::RowSparse, &used)?;
    }
    let ends = Scratch::positions(
        (0..=terms.len()).map(|at| at > 0 && terms.get(at).is_none_or(|next| next[0] != terms[at - 1][0])),
    )?;
    let rows = collect_keys(ends.iter().map(|end| terms[end - 1][0]))?;
    Product { terms: Terms::Listed(terms), ends }.apply(rows, values, other)
}

/// The row, the column and the place of each stored element of a matrix or of its transpose, in row-major order.
fn sorted_terms(keys: &[usize], width: usize, flips: bool) -> Result<Scratch<[usize; 3]>> {
    // The keys rise, so only a new row takes a division.
    let cells = keys.iter().enumerate().scan(0, |row, (place, &key)| {
        if key - *row * width >= width {
            *row = key / width;
        }
        Some([*row, key - *row * width, place])
    });
    let mut terms = Scratch::new(keys.len())?;
    if !flips {
        terms.iter_mut().zip(cells).for_each(|(term, cell)| *term = cell);
    } else if width > 8 * keys.len() {
        terms.iter_mut().zip(cells).for_each(|(term, [row, column, place])| *term = [column, row, place]);
        terms.sort_unstable();
    } else {
        // With no more columns than this, counting them is quicker than sorting.
        let mut starts = Scratch::<usize>::zeroed(width + 1)?;
        cells.clone().for_each(|[_, column, _]| starts[column + 1] += 1);
        (0..width).for_each(|column| starts[column + 1] += starts[column]);
        for [row, column, place] in cells {
            terms[starts[column]] = [column, row, place];
            starts[column] += 1;
        }
    }
    Ok(terms)
}

enum Terms {
    /// A row of the result, the row of the other matrix that is added to it, and the value that it is scaled by.
    Listed(Scratch<[usize; 3]>),
    /// All the elements of a matrix that is this wide, as they lie.
    Stored { keys: Keys, width: usize },
}

struct Product {
    terms: Terms,
    /// Where the terms of each row end.
    ends: Scratch<usize>,
}

impl Product {
    fn apply(self, rows: Keys, values: Array, other: Array) -> Result<Entries> {
        let spec = Spec::new(Format::RowSparse.values_shape(other.shape(), rows.len())?, other.dtype());
        Ok(Entries {
            keys: rows,
            values: Op::unregistered("_sparse_product", self).run_to([values, other], spec)?,
        })
    }

    fn run<T: Float>(&self, values: &[T], other: &[T], output: &mut [T]) {
        let width = output.len() / self.ends.len();
        let each = per_task(width * self.ends[self.ends.len() - 1] / self.ends.len());
        threads::for_each_chunk(output, each * width, |task, rows| {
            vectorize(
                #[inline(always)]
                || {
                    for (row, sums) in (task * each..).zip(rows.chunks_exact_mut(width)) {
                        let own =
                            row.checked_sub(1).map_or(0, |previous| self.ends[previous])..self.ends[row];
                        match &self.terms {
                            Terms::Listed(terms) => {
                                sum_rows(
                                    terms[own].iter().map(|&[_, source, at]| (source, values[at])),
                                    other,
                                    sums,
                                );
                            }
                            Terms::Stored { keys, width } => {
                                let (keys, values) = (&keys[own.clone()], &values[own]);
                                let first = keys[0] - keys[0] % width;
                                sum_rows(
                                    keys.iter().zip(values).map(|(key, &value)| (key - first, value)),
                                    other,
                                    sums,
                                );
                            }
                        }
                    }
                },
            )
        });
    }
}

/// Each term is a row of `other` and its factor.
#[inline(always)]
fn sum_rows<T: Float>(terms: impl Iterator<Item = (usize, T)>, other: &[T], sums: &mut [T]) {
    if let [sum] = sums {
        return *sum = terms.fold(T::ZERO, |sum, (source, factor)| sum + factor * other[source]);
    }
    sums.fill(T::ZERO);
    for (source, factor) in terms {
        let row = &other[source * sums.len()..];
        sums.iter_mut().zip(row).for_each(|(sum, &term)| *sum += factor * term);
    }
}

impl Operator for Product {
    fn cpu(&self, call: &mut Call) -> Result<()> {
        if call.outputs[0].size() == 0 {
            return Ok(());
        }
        call.widened(|call| {
            with_type!(float call.inputs[0].dtype, T => {
                self.run::<T>(call.inputs[0].data(), call.inputs[1].data(), call.outputs[0].data_mut());
            });
            Ok(())
        })
    }
}
