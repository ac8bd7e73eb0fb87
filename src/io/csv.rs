//! `CSVIter`: a row of numbers with commas between them for each example.

use super::batches::{Order, for_each_example};
use super::text::{Lines, is_space, number};
use super::*;
use crate::array::Buffer;
use crate::device::Device;
use crate::dtype::Element;
use crate::error::quoted;
use crate::ops::Tuple;
use crate::shape::Spec;

pub const CREATOR: Creator = Creator {
    name: "CSVIter",
    summary: "Reads batches from files with a row of comma-separated numbers for each example.",
    groups: &[Given::describe, Batching::describe, Output::describe],
    open: Some(open),
};

parameters! {
    struct Given {
        /// The file of the data, a folder of them, or several joined by semicolons.
        data_csv: String,
        /// The shape of one example, whose elements are the numbers of a row.
        data_shape: Tuple<i64>,
        /// Likewise for the labels. With NULL, they are all 0.
        label_csv: String = "NULL".to_owned(),
        /// The shape of one label.
        label_shape: Tuple<i64> = Tuple::from_slice(&[1]),
    }
}

struct Csv {
    data: Lines,
    data_shape: Shape,
    labels: Option<Lines>,
    label_shape: Shape,
    dtype: DType,
}

fn open(pairs: Pairs) -> Result<DataIter> {
    let given: Given = group(pairs)?;
    let data_shape = example_shape("data_shape", &given.data_shape)?;
    let label_shape = example_shape("label_shape", &given.label_shape)?;
    // A spreadsheet saves an empty row with its commas.
    let is_idle = |line: &str| line.chars().all(|c| c == ',' || is_space(c));
    let (dtype, data) =
        (Output::dtype(pairs)?.unwrap_or(DType::Float32), Lines::open(&given.data_csv, is_idle)?);
    let labels = data.labels(&given.label_csv, is_idle)?;
    DataIter::padding(Csv { data, data_shape, labels, label_shape, dtype }, pairs, Order::Stored)
}

impl Csv {
    fn rows(&self, lines: &Lines, picks: &[Pick], shape: Shape, parameter: &str) -> Result<Array> {
        let width = shape.size() / picks.len();
        let mut batch = Buffer::new(Spec::new(shape, self.dtype), Device::CPU)?;
        with_type!(any self.dtype, T => {
            for_each_example(batch.view_mut().data_mut::<T>().chunks_mut(width).zip(picks), |(row, pick)| {
                lines.parse(pick.example, |line| parse_row(line, row, parameter))
            })
        })?;
        Ok(batch.into())
    }
}

impl Source for Csv {
    fn len(&self) -> usize {
        self.data.len()
    }

    fn load(&self, picks: &[Pick], _: &mut [u64]) -> Result<[Array; 2]> {
        let data = self.rows(&self.data, picks, batch_shape(picks.len(), &self.data_shape)?, "data_shape")?;
        let shape = labels_shape(picks.len(), &self.label_shape)?;
        let labels = match &self.labels {
            Some(labels) => self.rows(labels, picks, shape, "label_shape")?,
            None => Array::filled(Spec::new(shape, self.dtype), Device::CPU, 0.0)?,
        };
        Ok([data, labels])
    }
}

fn parse_row<T: Element>(line: &str, row: &mut [T], parameter: &str) -> Result<()> {
    let mut count = 0;
    // Empty columns may follow the numbers.
    for field in line.trim_end_matches(|c| c == ',' || is_space(c)).split(',') {
        let field = field.trim_matches(is_space);
        let field = field.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(field).trim();
        count += 1;
        let value =
            number(field).map_err(|error| explained(field, error).during(format_args!("column {count}")))?;
        if let Some(element) = row.get_mut(count - 1) {
            *element = value;
        }
    }
    ensure!(count == row.len(), "the row has {count} numbers, but {parameter} calls for {}", row.len());
    Ok(())
}

/// Says what is probably behind a field that is not a number.
fn explained(field: &str, error: Error) -> Error {
    let advice = match field {
        _ if field.parse::<f64>().is_ok() => return error,
        "" => return Error::invalid("the value is missing; write a number, or nan"),
        _ if field.starts_with(|c: char| c.is_alphabetic() || c == '#')
            || !field.contains(char::is_numeric) =>
        {
            "remove any header row, title, comment or column of text, and write a missing value as nan"
        }
        _ if field.contains([';', '\t', '|', ' ']) => {
            "only commas may separate the values, and a number has no spaces"
        }
        _ => "write it like -1234.5, in ASCII and without units or thousands separators",
    };
    Error::invalid(format!("{} is not a number; {advice}", quoted(field)))
}
