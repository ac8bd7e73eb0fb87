//! Data input: RecordIO files, and the iterators that read batches from files.
//!
//! A format only says how many examples it has and makes a batch of given ones: it is a [`BatchLoader`]. Order,
//! epochs and the last batch are [`DataIter`]'s. Files are indexed when they are opened and read a batch at a
//! time, so they may be larger than memory.

mod address;
mod augment;
mod batches;
mod csv;
mod dataset;
mod detection;
mod detection_augment;
mod image_batches;
mod image_records;
mod images;
mod libsvm;
mod mnist;
mod normalize;
mod objects;
mod prefetch;
mod recordio;
mod table;
mod text;

pub use batches::DataIter;
pub use recordio::RecordFile;

use self::address::Address;
use self::images::Version;
use crate::array::Array;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::memory::heap;
use crate::parameters::{Argument, Pairs, Parameters};
use crate::shape::Shape;

/// One of the examples of a batch.
#[derive(Clone, Copy)]
struct Pick {
    example: usize,
    epoch: u64,
}

trait BatchLoader: Send + Sync {
    fn len(&self) -> usize;

    /// The data and the labels of these examples. It may replace their `numbers` by ones of its own.
    fn load(&self, picks: &[Pick], numbers: &mut [u64]) -> Result<[Array; 2]>;
}

/// A type of iterator.
pub struct Creator {
    pub name: &'static str,
    pub summary: &'static str,
    /// Its groups of parameters.
    groups: &'static [fn() -> Vec<Argument>],
    open: fn(Pairs) -> Result<DataIter>,
}

/// The frontend fails to import unless it finds all of these.
pub const CREATORS: [Creator; 9] = [
    csv::CREATOR,
    detection::CREATOR,
    images::creator("ImageRecordInt8Iter", |pairs| images::open(pairs, Some(DType::Int8), Version::Second)),
    images::creator("ImageRecordIter", |pairs| images::open(pairs, None, Version::Second)),
    images::creator("ImageRecordIter_v1", |pairs| images::open(pairs, None, Version::First)),
    images::creator("ImageRecordUInt8Iter", |pairs| images::open(pairs, Some(DType::Uint8), Version::Second)),
    images::creator("ImageRecordUInt8Iter_v1", |pairs| {
        images::open(pairs, Some(DType::Uint8), Version::First)
    }),
    libsvm::CREATOR,
    mnist::CREATOR,
];

impl Creator {
    pub fn arguments(&self) -> Vec<Argument> {
        self.groups.iter().flat_map(|group| group()).collect()
    }

    /// Unknown keys are passed over, as in 1.9.1: programs give one set of them to iterators of several types.
    pub fn create(&self, pairs: Pairs) -> Result<DataIter> {
        (self.open)(pairs).map_err(|error| error.during(self.name))
    }
}

/// Parses one group out of all the parameters of an iterator.
fn group<P: Parameters>(pairs: Pairs) -> Result<P> {
    let own = P::describe();
    P::parse(&heap::collect(
        pairs.iter().copied().filter(|pair| own.iter().any(|argument| argument.name == pair.0)),
    )?)
}

parameters! {
    struct Batching {
        /// How many examples a batch has.
        batch_size: u32,
        /// Whether the examples that fill up an epoch's last batch are left out of the next epoch.
        round_batch: bool = true,
    }
}

choices! { enum Consumer { Cpu = "cpu", Gpu = "gpu" } }

parameters! {
    struct Output {
        /// How many batches are loaded ahead, up to 16.
        prefetch_buffer: i64 = 4 => "long (non-negative), optional, default=4",
        /// A hint that changes nothing.
        ctx: Consumer = Consumer::Gpu,
        /// The type of the data. The default is float32.
        dtype: Option<DType> = None
            => "{None, 'bfloat16', 'float16', 'float32', 'float64', 'int32', 'int64', 'int8', 'uint8'},optional, default='None'",
    }
}

impl Output {
    fn dtype(pairs: Pairs) -> Result<Option<DType>> {
        let Self { dtype, .. } = group(pairs)?;
        ensure!(dtype != Some(DType::Bool), "dtype is bool, but must be a type of numbers");
        Ok(dtype)
    }
}

parameters! {
    struct Partition {
        /// How many parts the data is split into, for as many workers.
        num_parts: i32 = 1,
        /// Which of them to read, from 0.
        part_index: i32 = 0,
    }
}

impl Partition {
    /// The index of the part, and the number of parts.
    fn of(pairs: Pairs) -> Result<[u64; 2]> {
        let Self { num_parts, part_index } = group(pairs)?;
        ensure!(
            (0..num_parts).contains(&part_index),
            "part_index is {part_index}, but must be at least 0 and less than num_parts, which is {num_parts}"
        );
        Ok([part_index as u64, num_parts as u64])
    }
}

/// The shape of one example, as the parameter `name` gives it.
fn example_shape(name: &str, dims: &[i64]) -> Result<Shape> {
    ensure!(
        !dims.is_empty() && dims.iter().all(|&dim| dim > 0),
        "{name} must have one or more positive numbers"
    );
    Shape::from_signed(dims.iter().copied()).map_err(|error| error.during(name))
}

fn batch_shape(count: usize, example: &[usize]) -> Result<Shape> {
    Shape::new([count].into_iter().chain(example.iter().copied()))
}

/// A batch of single labels has no axis for them.
fn labels_shape(count: usize, label: &[usize]) -> Result<Shape> {
    batch_shape(count, if label.iter().all(|&dim| dim == 1) { &[] } else { label })
}
