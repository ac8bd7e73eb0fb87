//! `LibSVMIter`: a label and then `index:value` for each element that is not zero.

use std::ops::Range;

use super::batches::{Order, for_each_example, runs};
use super::text::{Lines, checked_number, is_space, number};
use super::*;
use crate::array::Buffer;
use crate::array::sparse::{Entries, Format, collect_keys};
use crate::device::Device;
use crate::dtype::Element;
use crate::error::quoted;
use crate::parameters::Tuple;
use crate::shape::Spec;

pub const CREATOR: Creator = Creator {
    name: "LibSVMIter",
    summary: "Reads csr batches from files in the LibSVM format, whose indices start at 0.",
    groups: &[Given::describe, Partition::describe, Batching::describe, Output::describe],
    open,
};

parameters! {
    struct Given {
        /// The file of the data, a folder or a pattern of them, or several joined by semicolons.
        data_libsvm: String,
        /// How many columns an example has, as a shape.
        data_shape: Tuple<i64>,
        /// Likewise for labels that are sparse rows. With NULL, the label is the first number of the data's line.
        label_libsvm: String = "NULL".to_owned(),
        /// How many columns a label has, as a shape.
        label_shape: Tuple<i64> = Tuple::from_slice(&[1]),
    }
}

parameters! {
    struct Options {
        /// Only libsvm exists.
        format: String = "libsvm".to_owned(),
        /// Indices start at 1 if this is positive, or if it is negative and none of them is 0.
        indexing_mode: i32 = 0,
    }
}

/// How many rows are worth a task of their own.
const ROWS_PER_TASK: usize = 64;

/// A file, its number of columns, and the parameter that gave that.
struct Table {
    lines: Lines,
    columns: usize,
    parameter: &'static str,
    /// The index of the first column.
    origin: usize,
}

struct LibSvm {
    data: Table,
    labels: Option<Table>,
    part: Range<usize>,
    dtype: DType,
}

fn open(pairs: Pairs) -> Result<DataIter> {
    let given: Given = group(pairs)?;
    let has_labels = given.label_libsvm != "NULL";
    ensure!(
        has_labels != given.label_shape.iter().all(|&dim| dim == 1),
        "give both label_libsvm and a label_shape other than (1,), or neither"
    );
    let dtype = Output::dtype(pairs)?.unwrap_or(DType::Float32);
    let data = Table::open(&given.data_libsvm, "data_shape", &given.data_shape)?;
    let part = data.lines.part(Partition::of(pairs)?);
    let labels = has_labels
        .then(|| Table::open(&given.label_libsvm, "label_shape", &given.label_shape))
        .transpose()?;
    labels.as_ref().map_or(Ok(()), |labels| data.lines.check_labels(&labels.lines, &given.label_libsvm))?;
    DataIter::padding(LibSvm { data, labels, part, dtype }, pairs, Order::Stored)
}

const FORM: &str = "a line must be a label and then index:value pairs, with spaces between them";

/// The label, and each index with its value.
fn split_row(line: &str) -> (&str, impl Iterator<Item = Result<(usize, &str)>>) {
    let mut rest = line.split('#').next().unwrap_or_default();
    let is_separator = |c| c == ',' || is_space(c);
    // A word goes on past the spaces beside a colon.
    let mut words = std::iter::from_fn(move || {
        rest = rest.trim_start_matches(is_separator);
        let end_from = |start: usize| rest[start..].find(is_separator).map_or(rest.len(), |end| start + end);
        let mut end = end_from(0);
        while let next = rest[end..].trim_start_matches(is_space)
            && end < rest.len() - next.len()
            && (next.starts_with(':') || rest[..end].ends_with(':'))
        {
            end = end_from(rest.len() - next.len());
        }
        let word;
        (word, rest) = rest.split_at(end);
        Some(word).filter(|word| !word.is_empty())
    });
    let label = words.next().unwrap_or_default();
    // A query only groups the examples of a ranking task.
    let pairs = words.filter(|word| !word.starts_with("qid:")).map(|word| {
        let pair = word.split_once(':').and_then(|(index, value)| {
            Some((checked_number::<i64>(index.trim_end())?.try_into().ok()?, value.trim_start()))
        });
        pair.ok_or_else(|| Error::invalid(format!("{} is not index:value; {FORM}", quoted(word))))
    });
    (label, pairs)
}

impl Table {
    fn open(path: &str, parameter: &'static str, dims: &[i64]) -> Result<Self> {
        let [columns] = example_shape(parameter, dims)?[..] else {
            bail!("{parameter} has {} numbers, but must have 1", dims.len())
        };
        let address = Address::new(path);
        let Options { format, indexing_mode } = address.options()?;
        ensure!(format == "libsvm", "the path's format is {}, but must be libsvm", quoted(&format));
        let lines = Lines::open(address, |line| line.starts_with('#'))?;
        let mut is_from_zero = indexing_mode == 0;
        if indexing_mode < 0 {
            lines.parse_each(0..lines.len(), |_, line| {
                is_from_zero = is_from_zero || split_row(line).1.any(|pair| matches!(pair, Ok((0, _))));
                heap::check()
            })?;
        }
        Ok(Self { lines, columns, parameter, origin: usize::from(!is_from_zero) })
    }

    /// Gives the label, and adds the entries in the order of their columns.
    fn parse_row<T: Element>(&self, line: &str, entries: &mut Vec<(usize, T)>) -> Result<T> {
        let (first, pairs) = split_row(line);
        // A batch has no place for an example's weight.
        let (label, weight) = first.split_once(':').unwrap_or((first, "1"));
        ensure!(
            label.parse::<f64>().is_ok() && weight.parse::<f64>().is_ok(),
            "{} is not a label; {FORM}, and the file has no header",
            quoted(first)
        );
        for pair in pairs {
            let (index, value) = pair?;
            ensure!(
                (self.origin..self.origin + self.columns).contains(&index),
                "there is an index {index}, but {} is ({},), and indices start at {}",
                self.parameter,
                self.columns,
                self.origin
            );
            heap::push(entries, (index - self.origin, number(value)?))?;
        }
        entries.sort_unstable_by_key(|entry| entry.0);
        if let Some(pair) = entries.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            bail!("the index {} is given twice", pair[0].0 + self.origin);
        }
        number(label)
    }

    /// The rows as a csr array, and their labels.
    fn load<T: Element>(&self, first: usize, picks: &[Pick]) -> Result<[Array; 2]> {
        let buffer = |len| Buffer::new(Spec::new(Shape::new([len])?, T::DTYPE), Device::CPU);
        let spec = Spec::new(Shape::new([picks.len(), self.columns])?, T::DTYPE);
        let (mut rows, mut labels) = (heap::filled(Vec::new(), picks.len())?, buffer(picks.len())?);
        let mut all_labels = labels.view_mut();
        let targets =
            rows.chunks_mut(ROWS_PER_TASK).zip(all_labels.data_mut::<T>().chunks_mut(ROWS_PER_TASK));
        for_each_example(targets.zip(picks.chunks(ROWS_PER_TASK)), |((rows, labels), picks)| {
            runs(picks).try_for_each(|(place, run)| {
                self.lines.parse_each(first + run.start..first + run.end, |index, line| {
                    let at = place + (index - first - run.start);
                    self.parse_row(line, &mut rows[at]).map(|label| labels[at] = label)
                })
            })
        })?;
        let starts = rows.iter().zip((0..).step_by(self.columns));
        let keys =
            collect_keys(starts.flat_map(|(row, start)| row.iter().map(move |entry| start + entry.0)))?;
        let mut values = buffer(keys.len())?;
        values
            .view_mut()
            .data_mut()
            .iter_mut()
            .zip(rows.iter().flatten())
            .for_each(|(value, entry)| *value = entry.1);
        Ok([Array::from_entries(spec, Format::Csr, Entries { keys, values: values.into() })?, labels.into()])
    }
}

impl BatchLoader for LibSvm {
    fn len(&self) -> usize {
        self.part.len()
    }

    fn load(&self, picks: &[Pick], _: &mut [u64]) -> Result<[Array; 2]> {
        let load = |table: &Table| with_type!(any self.dtype, T => table.load::<T>(self.part.start, picks));
        let [data, own_labels] = load(&self.data)?;
        Ok([data, self.labels.as_ref().map(load).transpose()?.map_or(own_labels, |[rows, _]| rows)])
    }
}
