//! `CSVIter`: a row of numbers for each example.

use super::batches::{Order, for_each_example, runs};
use super::table::Table;
use super::*;
use crate::array::Buffer;
use crate::device::Device;
use crate::parameters::Tuple;
use crate::shape::Spec;

pub const CREATOR: Creator = Creator {
    name: "CSVIter",
    summary: "Reads batches from files with a row of numbers for each example.",
    groups: &[Given::describe, Batching::describe, Output::describe],
    open,
};

parameters! {
    struct Given {
        /// The file of the data, a folder or a pattern of them, or several joined by semicolons. `?delimiter=` may follow.
        data_csv: String,
        /// The shape of one example, whose elements are the numbers of a row.
        data_shape: Tuple<i64>,
        /// Likewise for the labels. With NULL, they are all 0.
        label_csv: String = "NULL".to_owned(),
        /// The shape of one label.
        label_shape: Tuple<i64> = Tuple::from_slice(&[1]),
    }
}

/// About how many numbers are worth a task of their own.
const NUMBERS_PER_TASK: usize = 1 << 13;

struct Csv {
    data: Table,
    data_shape: Shape,
    labels: Option<Table>,
    label_shape: Shape,
    dtype: DType,
}

fn open(pairs: Pairs) -> Result<DataIter> {
    let given: Given = group(pairs)?;
    let data_shape = example_shape("data_shape", &given.data_shape)?;
    let is_single = given.label_csv == "NULL" || given.label_shape.is_empty();
    let label_shape = example_shape("label_shape", if is_single { &[1] } else { &given.label_shape })?;
    let dtype = Output::dtype(pairs)?.unwrap_or(DType::Float32);
    let data = Table::open(Address::new(&given.data_csv), data_shape.size())?;
    let labels = (given.label_csv != "NULL")
        .then(|| Table::open(Address::new(&given.label_csv), label_shape.size()))
        .transpose()?;
    labels.as_ref().map_or(Ok(()), |labels| data.lines.check_labels(&labels.lines, &given.label_csv))?;
    DataIter::padding(Csv { data, data_shape, labels, label_shape, dtype }, pairs, Order::Stored)
}

impl Csv {
    fn rows(&self, table: &Table, picks: &[Pick], shape: Shape, parameter: &str) -> Result<Array> {
        let width = shape.size() / picks.len();
        let mut batch = Buffer::new(Spec::new(shape, self.dtype), Device::CPU)?;
        let count = NUMBERS_PER_TASK.div_ceil(width);
        with_type!(any self.dtype, T => {
            let mut all = batch.view_mut();
            for_each_example(all.data_mut::<T>().chunks_mut(count * width).zip(picks.chunks(count)), |(part, picks)| {
                runs(picks).try_for_each(|(at, rows)| table.read(rows, &mut part[at * width..], parameter))
            })
        })?;
        Ok(batch.into())
    }
}

impl BatchLoader for Csv {
    fn len(&self) -> usize {
        self.data.lines.len()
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
