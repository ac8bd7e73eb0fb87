//! The sparse forms of element-wise operators, reductions and selections of rows.

use std::ops::Range;

use crate::array::Array;
use crate::array::sparse::{Entries, Format, Keys, collect_keys, merged_keys};
use crate::engine::prelude::*;
use crate::engine::{Op, OpKernel, cast};
use crate::memory::heap;
use crate::ops::indexing::Rows;
use crate::ops::positions::{positions, within};

/// The cells of an array at some positions, which may repeat. A sparse array must be in that format.
pub fn cells_at(array: &Array, format: Format, wanted: &Keys) -> Result<Array> {
    let (count, _) = format.cells(array.shape())?;
    if array.format() != format {
        let cells = array.clone().dense()?.reshaped(format.values_shape(array.shape(), count)?)?;
        return Rows(wanted.clone()).take(cells);
    }
    let Entries { keys, values } = array.entries()?;
    if keys[..] == wanted[..] {
        return Ok(values);
    } else if keys.len() == count {
        return Rows(wanted.clone()).take(values);
    }
    if let Some(places) = places_within(&keys, wanted)? {
        return Rows(Keys::new(places)).place(values, wanted.len());
    }
    let found = Scratch::collect(wanted.iter().map(|key| keys.binary_search(key).unwrap_or(usize::MAX)))?;
    let pairs = found.iter().enumerate().filter(|(_, source)| **source != usize::MAX);
    let present = Rows::new(pairs.clone().map(|(_, &source)| source))?.take(values)?;
    Rows::new(pairs.map(|(place, _)| place))?.place(present, wanted.len())
}

/// Where each key is among `wanted`, if those rise and have them all, as a union does.
fn places_within(keys: &[usize], wanted: &[usize]) -> Result<Option<Scratch<usize>>> {
    if wanted.len() < keys.len() || !wanted.is_sorted_by(|a, b| a < b) {
        return Ok(None);
    }
    let (mut places, mut found) = (Scratch::new(keys.len())?, 0);
    for (place, key) in wanted.iter().enumerate() {
        let Some(slot) = places.get_mut(found) else { break };
        *slot = place;
        found += usize::from(keys[found] == *key);
    }
    Ok((found == keys.len()).then_some(places))
}

/// Whether an array broadcasts to the shape of a matrix.
pub fn spreads_over(small: &Spec, matrix: &Spec) -> bool {
    let mut pairs = small.shape.iter().rev().zip(matrix.shape.iter().rev());
    small.shape.rank() <= 2 && pairs.all(|(own, whole)| own == whole || *own == 1)
}

/// Runs an element-wise operator on the cells at `keys`.
fn map(kernel: &OpKernel, inputs: &[Array], format: Format, keys: Keys) -> Result<Array> {
    let output = &kernel.outputs[0];
    let operands = heap::try_collect(inputs.iter().map(|input| {
        if *input.shape() == output.shape {
            return cells_at(input, format, &keys);
        }
        let (shape, width) = (input.shape(), output.shape[1]);
        let columns = shape.last().copied().unwrap_or(1);
        let rows = if shape.rank() == 2 { shape[0] } else { 1 };
        if format == Format::RowSparse {
            return if rows == 1 { input.clone().dense() } else { cells_at(input, format, &keys) };
        }
        let positions = keys.iter().map(|key| key / width % rows * columns + key % width % columns);
        Rows::new(positions)?.take(input.clone().dense()?.reshaped(Shape::new([shape.size()])?)?)
    }))?;
    apply(kernel, operands, format, keys)
}

/// The same, given those cells of each input.
fn apply(kernel: &OpKernel, operands: Vec<Array>, format: Format, keys: Keys) -> Result<Array> {
    let output = &kernel.outputs[0];
    let spec = Spec::new(operands[0].shape().clone(), output.dtype);
    let values = kernel.op.run_to(operands, spec)?;
    Array::from_entries(output.clone(), format, Entries { keys, values })
}

/// At the keys of the first sparse input.
pub fn map_first(kernel: &OpKernel, inputs: &[Array]) -> Result<Array> {
    let first = inputs.iter().find(|input| input.is_sparse()).unwrap_or(&inputs[0]);
    map(kernel, inputs, first.format(), first.entries()?.keys)
}

/// The keys that any of the arrays has. There is at least one.
fn union(arrays: &[Array]) -> Result<Keys> {
    match arrays.split_at(arrays.len() / 2) {
        ([], only) => Ok(only[0].entries()?.keys),
        (first, rest) => Ok(merged_keys(&union(first)?, &union(rest)?)?.0),
    }
}

pub fn map_union(kernel: &OpKernel, inputs: &[Array]) -> Result<Array> {
    let (format, output) = (inputs[0].format(), &kernel.outputs[0]);
    let is_alike = |input: &Array| input.format() == format && *input.shape() == output.shape;
    let ([left, right], true) = (inputs, inputs.iter().all(is_alike)) else {
        return map(kernel, inputs, format, union(inputs)?);
    };
    let (left, right) = (left.entries()?, right.entries()?);
    let (keys, [first, second]) = merged_keys(&left.keys, &right.keys)?;
    let spread = |values, places: Scratch<usize>| {
        if places.len() == keys.len() {
            Ok(values)
        } else {
            Rows(Keys::new(places)).place(values, keys.len())
        }
    };
    let operands = vec![spread(left.values, first)?, spread(right.values, second)?];
    let result = apply(kernel, operands, format, keys)?;
    if format == Format::Csr { without_zeros(result) } else { Ok(result) }
}

/// 1.9.1 stores no zeros in what it computes from two `csr` matrices, and programs count on that in `getnnz`.
fn without_zeros(matrix: Array) -> Result<Array> {
    let Entries { keys, values } = matrix.entries()?;
    let Entries { keys: kept, values } =
        values.reshaped(Shape::new([1, keys.len()])?)?.in_format(Format::Csr)?.entries()?;
    let keys = if kept.len() == keys.len() { keys } else { collect_keys(kept.iter().map(|&at| keys[at]))? };
    Array::from_entries(matrix.spec().clone(), Format::Csr, Entries { keys, values })
}

/// The sum of sparse arrays of one format. It goes by halves, so that each is not spread over the keys of all.
fn total(terms: &[Array]) -> Result<Array> {
    match terms.split_at(terms.len() / 2) {
        ([], only) => only[0].snapshot(),
        (first, rest) => Op::named("elemwise_add", &[], 2)?.run_on([total(first)?, total(rest)?]),
    }
}

pub fn add_alike(kernel: &OpKernel, inputs: &[Array]) -> Result<Array> {
    if inputs.len() > 8 { total(inputs) } else { map_union(kernel, inputs) }
}

/// Only the sum of each sparse format is made dense.
pub fn add_mixed(_: &OpKernel, inputs: &[Array]) -> Result<Array> {
    let of = |format| heap::collect(inputs.iter().filter(|input| input.format() == format).cloned());
    let mut terms = of(Format::Dense)?;
    for alike in [of(Format::RowSparse)?, of(Format::Csr)?].iter().filter(|alike| !alike.is_empty()) {
        heap::push(&mut terms, total(alike)?)?;
    }
    Op::named("add_n", &[], terms.len())?.run_on(terms)
}

/// The sum of a sparse matrix, with the shape of `output`. That of the rows of `row_sparse` stays sparse if it can.
pub fn sum(matrix: &Array, axes: [bool; 2], output: &Spec) -> Result<Array> {
    let (Entries { keys, values }, width) = (matrix.entries()?, matrix.shape()[1]);
    let length = output.shape.size();
    let sums = match (axes, matrix.format()) {
        ([false, false], _) => return matrix.snapshot(),
        ([true, true], _) => Op::named("sum", &[], 1)?.run_on([values])?,
        ([true, false], Format::Csr) => Rows::new(keys.iter().map(|key| key % width))?.sum(values, length)?,
        ([false, true], Format::Csr) => Rows::new(keys.iter().map(|key| key / width))?.sum(values, length)?,
        ([true, false], _) => Op::named("sum", &[("axis", &0)], 1)?.run_on([values])?,
        ([false, true], _) => {
            let values = Op::named("sum", &[("axis", &1)], 1)?.run_on([values])?;
            let values = values.reshaped(Format::RowSparse.values_shape(&output.shape, keys.len())?)?;
            return Array::from_entries(output.clone(), Format::RowSparse, Entries { keys, values });
        }
    };
    sums.reshaped(output.shape.clone())
}

/// The dense result of a reduction that sums `prepare` of the elements and then applies `finish`. Narrow types would
/// overflow or round on the way, so both work in `dtype`.
fn reduce_in(
    dtype: DType,
    kernel: &OpKernel,
    (matrix, axes): (&Array, [bool; 2]),
    prepare: Option<&str>,
    finish: Option<Op>,
) -> Result<Array> {
    let (output, mut terms) = (&kernel.outputs[0], cast(matrix.clone(), dtype)?);
    if let Some(name) = prepare {
        terms = Op::named(name, &[], 1)?.run_on([terms])?;
    }
    let mut sums = sum(&terms, axes, &Spec::new(output.shape.clone(), dtype))?;
    if let Some(finish) = finish {
        sums = finish.run_on([sums.dense()?])?;
    }
    cast(sums, output.dtype)
}

/// The sum or the mean of a matrix along `axes`.
pub fn reduce(kernel: &OpKernel, matrix: &Array, axes: [bool; 2], is_mean: bool) -> Result<Array> {
    let dtype = match matrix.dtype() {
        DType::Float16 => DType::Float32,
        dtype if dtype.is_float() => dtype,
        _ => DType::Int64,
    };
    let count = matrix.shape().size() / kernel.outputs[0].shape.size().max(1);
    let mean = is_mean.then(|| Op::named("_div_scalar", &[("scalar", &count)], 1));
    reduce_in(dtype, kernel, (matrix, axes), None, mean.transpose()?)
}

/// A norm of all the elements.
pub fn whole_norm(kernel: &OpKernel, inputs: &[Array]) -> Result<Array> {
    kernel.op.run_on([inputs[0].entries()?.values])?.reshaped(kernel.outputs[0].shape.clone())
}

/// The L1 or the L2 norm of a matrix along `axes`.
pub fn norm(kernel: &OpKernel, matrix: &Array, axes: [bool; 2], is_l1: bool) -> Result<Array> {
    let (prepare, finish) = if is_l1 { ("abs", None) } else { ("square", Some(Op::named("sqrt", &[], 1)?)) };
    reduce_in(DType::Float64, kernel, (matrix, axes), Some(prepare), finish)
}

/// Some rows of a `csr` matrix, each with its place in the result, cut to a range of columns.
fn select(
    Entries { keys, values }: &Entries,
    width: usize,
    rows: impl Iterator<Item = (usize, usize)> + Clone,
    columns: Range<usize>,
    output: &Spec,
) -> Result<Array> {
    let start = columns.start;
    let first_at = |row: usize, column: usize| keys.partition_point(|&key| key < row * width + column);
    let chosen = rows.flat_map(|(place, row)| {
        (first_at(row, start)..first_at(row, columns.end)).map(move |at| (place, row, at))
    });
    let values = Rows::new(chosen.clone().map(|(.., at)| at))?.take(values.clone())?;
    let keys = collect_keys(
        chosen.map(|(place, row, at)| place * output.shape[1] + keys[at] - row * width - start),
    )?;
    Array::from_entries(output.clone(), Format::Csr, Entries { keys, values })
}

/// The part of a `csr` matrix that starts at `corner` and has the shape of `output`.
pub fn slice(matrix: &Array, corner: [usize; 2], output: &Spec) -> Result<Array> {
    let [rows, columns] = [0, 1].map(|axis| corner[axis]..corner[axis] + output.shape[axis]);
    let (entries, width) = (matrix.entries()?, matrix.shape()[1]);
    let [first, end] =
        [rows.start, rows.end].map(|row| entries.keys.partition_point(|&key| key < row * width));
    if columns.len() == width {
        let keys = collect_keys(entries.keys[first..end].iter().map(|key| key - rows.start * width))?;
        let values = Rows::new(first..end)?.take(entries.values)?;
        return Array::from_entries(output.clone(), Format::Csr, Entries { keys, values });
    }
    let stored = entries.keys[first..end].chunk_by(|a, b| a / width == b / width).map(|run| run[0] / width);
    select(&entries, width, stored.map(|row| (row - rows.start, row)), columns, output)
}

/// These rows of a `csr` matrix.
pub fn take(matrix: &Array, rows: &[usize], output: &Spec) -> Result<Array> {
    let width = matrix.shape()[1];
    select(&matrix.entries()?, width, rows.iter().copied().enumerate(), 0..width, output)
}

pub fn concatenate(kernel: &OpKernel, inputs: &[Array]) -> Result<Array> {
    let mut end = 0;
    let parts = heap::try_collect(inputs.iter().map(|input| {
        end += input.shape().size();
        Ok((end - input.shape().size(), input.entries()?))
    }))?;
    let keys =
        collect_keys(parts.iter().flat_map(|(first, part)| part.keys.iter().map(move |key| first + key)))?;
    let values = heap::collect(parts.into_iter().map(|(_, part)| part.values))?;
    let values = Op::named("Concat", &[("dim", &0)], values.len())?.run_on(values)?;
    Array::from_entries(kernel.outputs[0].clone(), Format::Csr, Entries { keys, values })
}

/// The elements of an input, as rows of an array that has `end` of them.
pub fn rows_in(name: &str, indices: &Array, end: usize) -> Result<Keys> {
    indices
        .clone()
        .dense()?
        .read(|indices| positions(indices, |_, index| within(name, index, 0, end)))
        .map(Keys::new)
}

/// `Embedding` with a `row_sparse` weight.
pub fn embed(kernel: &OpKernel, inputs: &[Array]) -> Result<Array> {
    let rows = rows_in("data", &inputs[0], inputs[1].shape()[0])?;
    cells_at(&inputs[1], Format::RowSparse, &rows)?.snapshot()?.reshaped(kernel.outputs[0].shape.clone())
}
