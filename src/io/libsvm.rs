//! `LibSVMIter`: a label and then `index:value` for each element that is not zero.

use std::ops::Range;

use super::batches::{Order, for_each_example};
use super::text::{Lines, is_space, number};
use super::*;
use crate::array::Buffer;
use crate::array::sparse::{Entries, Format, collect_keys};
use crate::device::Device;
use crate::dtype::Element;
use crate::error::quoted;
use crate::ops::Tuple;
use crate::shape::Spec;

pub const CREATOR: Creator = Creator {
    name: "LibSVMIter",
    summary: "Reads csr batches from files in the LibSVM format, whose indices start at 0.",
    groups: &[Given::describe, Partition::describe, Batching::describe, Output::describe],
    open: Some(open),
};

parameters! {
    struct Given {
        /// The file of the data, a folder of them, or several joined by semicolons.
        data_libsvm: String,
        /// How many columns an example has, as a shape.
        data_shape: Tuple<i64>,
        /// Likewise for labels that are sparse rows. With NULL, the label is the first number of the data's line.
        label_libsvm: String = "NULL".to_owned(),
        /// How many columns a label has, as a shape.
        label_shape: Tuple<i64> = Tuple::from_slice(&[1]),
    }
}

/// A file, its number of columns, and the parameter that gave that.
struct Table {
    lines: Lines,
    columns: usize,
    parameter: &'static str,
}

struct LibSvm {
    data: Table,
    labels: Option<Table>,
    part: Range<usize>,
    dtype: DType,
}

fn open(pairs: Pairs) -> Result<DataIter> {
    let given: Given = group(pairs)?;
    let table = |lines, parameter, dims: &[i64]| match example_shape(parameter, dims)?[..] {
        [columns] => Ok(Table { lines, columns, parameter }),
        _ => bail!("{parameter} has {} numbers, but must have 1", dims.len()),
    };
    ensure!(
        (given.label_libsvm == "NULL") == (given.label_shape[..] == [1]),
        "give both label_libsvm and a label_shape other than (1,), or neither"
    );
    let is_idle = |line: &str| line.starts_with('#');
    let (dtype, data) =
        (Output::dtype(pairs)?.unwrap_or(DType::Float32), Lines::open(&given.data_libsvm, is_idle)?);
    let part = data.part(Partition::of(pairs)?);
    let labels =
        (given.label_libsvm != "NULL").then(|| Lines::open(&given.label_libsvm, is_idle)).transpose()?;
    labels.as_ref().map_or(Ok(()), |labels| data.check_labels(labels, &given.label_libsvm))?;
    let labels = labels.map(|labels| table(labels, "label_shape", &given.label_shape)).transpose()?;
    let data = table(data, "data_shape", &given.data_shape)?;
    DataIter::padding(LibSvm { data, labels, part, dtype }, pairs, Order::Stored)
}

impl Table {
    /// Gives the label, and adds the entries in the order of their columns.
    fn parse_row<T: Element>(&self, line: &str, entries: &mut Vec<(usize, T)>) -> Result<T> {
        const FORM: &str = "a line must be a label and then index:value pairs, with spaces between them";
        let mut words =
            line.split('#').next().unwrap_or_default().split(is_space).filter(|word| !word.is_empty());
        let label = words.next().unwrap_or_default();
        ensure!(
            label.parse::<f64>().is_ok(),
            "{} is not a label; {FORM}, and the file has no header",
            quoted(label)
        );
        // A query only groups the examples of a ranking task.
        for word in words.filter(|word| !word.starts_with("qid:")) {
            let pair =
                word.split_once(':').and_then(|(index, value)| Some((index.parse::<usize>().ok()?, value)));
            let Some((index, value)) = pair else { bail!("{} is not index:value; {FORM}", quoted(word)) };
            ensure!(
                index < self.columns,
                "there is an index {index}, but {} is ({},), and indices start at 0",
                self.parameter,
                self.columns
            );
            heap::push(entries, (index, number(value)?))?;
        }
        entries.sort_unstable_by_key(|entry| entry.0);
        if let Some(pair) = entries.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            bail!("the index {} is given twice", pair[0].0);
        }
        number(label)
    }

    /// The rows as a csr array, and their labels.
    fn load<T: Element>(&self, first: usize, picks: &[Pick]) -> Result<[Array; 2]> {
        let buffer = |len| Buffer::new(Spec::new(Shape::new([len])?, T::DTYPE), Device::CPU);
        let spec = Spec::new(Shape::new([picks.len(), self.columns])?, T::DTYPE);
        let (mut rows, mut labels) = (heap::filled(Vec::new(), picks.len())?, buffer(picks.len())?);
        for_each_example(
            rows.iter_mut().zip(labels.view_mut().data_mut()).zip(picks),
            |((row, label), pick)| {
                self.lines
                    .parse(first + pick.example, |line| self.parse_row::<T>(line, row))
                    .map(|value| *label = value)
            },
        )?;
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

impl Source for LibSvm {
    fn len(&self) -> usize {
        self.part.len()
    }

    fn load(&self, picks: &[Pick], _: &mut [u64]) -> Result<[Array; 2]> {
        let load = |table: &Table| with_type!(any self.dtype, T => table.load::<T>(self.part.start, picks));
        let [data, own_labels] = load(&self.data)?;
        Ok([data, self.labels.as_ref().map(load).transpose()?.map_or(own_labels, |[rows, _]| rows)])
    }
}
