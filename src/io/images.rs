//! `ImageRecordIter`: images with a fixed number of labels.

use super::augment::{Augmentation, repetitions};
use super::batches::Order;
use super::image_batches::{Examples, ImageBatches, image_shape};
use super::image_records::{ImageRecords, Record};
use super::normalize::Normalization;
use super::*;
use crate::device::{Device, DeviceKind};
use crate::image::{Encoded, Image, Size};
use crate::ops::random::{Stream, Words};
use crate::parameters::Tuple;
use crate::shape::Spec;

/// The first is that of the names that end in `_v1`. Its batches are on cpu(0), and with a fixed type it neither centres
/// nor mirrors.
#[derive(PartialEq)]
pub enum Version {
    First,
    Second,
}

pub const fn creator(name: &'static str, open: fn(Pairs) -> Result<DataIter>) -> Creator {
    Creator {
        name,
        summary: "Reads batches of decoded and augmented images from RecordIO files.",
        groups: &[
            Given::describe,
            Partition::describe,
            Batching::describe,
            Output::describe,
            Augmentation::describe,
            Normalization::describe,
        ],
        open,
    }
}

parameters! {
    struct Given {
        /// A file whose labels replace those of the records. A line is a record's number, its labels and a path.
        path_imglist: String = String::new(),
        /// The RecordIO file, a folder or a pattern of them, or several joined by semicolons.
        path_imgrec: String = String::new(),
        /// Its index file, which saves going through the records when they are opened.
        path_imgidx: String = String::new(),
        /// The augmenters, with commas between them. Only aug_default exists.
        aug_seq: String = "aug_default".to_owned(),
        /// How many labels an image has.
        label_width: i32 = 1,
        /// The channels (1, 3 or 4), the height and the width of an image in a batch.
        data_shape: Tuple<i64>,
        /// How many threads decode the batches that are loaded ahead, up to the number of cores.
        preprocess_threads: i32 = 4,
        /// Changes nothing, since nothing is printed.
        verbose: bool = true,
        /// The batches are on cpu_pinned with this number, or with -1 on cpu(0).
        device_id: i32 = 0,
        /// A hint that changes nothing: all the records are shuffled together.
        shuffle_chunk_size: u64 = 0,
        /// A second seed for the order.
        shuffle_chunk_seed: i32 = 0,
        /// A seed for the augmentations, which are then the same for an image in every epoch.
        seed_aug: Option<i32> = None,
        /// Whether each epoch has a new random order.
        shuffle: bool = false,
        /// The seed of the order and of the augmentations.
        seed: i32 = 0,
    }
}

struct Classes {
    given: Given,
    channels: usize,
    size: Size,
    augmentation: Augmentation,
    repetitions: usize,
}

/// A `fixed` type overrules the parameter.
pub fn open(pairs: Pairs, fixed: Option<DType>, version: Version) -> Result<DataIter> {
    let given: Given = group(pairs)?;
    let dtype = fixed.or(Output::dtype(pairs)?).unwrap_or(DType::Float32);
    ensure!(given.label_width > 0, "label_width is {}, but must be positive", given.label_width);
    let (shape, channels, size) = image_shape(&given.data_shape)?;
    let repetitions = repetitions(&given.aug_seq, "aug_default")?;
    let augmentation = group::<Augmentation>(pairs)?.checked()?;
    let is_normalized = version == Version::Second || fixed.is_none();
    let normalization: Normalization = group(if is_normalized { pairs } else { &[] })?;
    let records = ImageRecords::open(
        &given.path_imgrec,
        &given.path_imgidx,
        &given.path_imglist,
        Partition::of(pairs)?,
    )?;
    let order = Order::of_records(given.shuffle, given.seed, given.shuffle_chunk_seed);
    let pinned = u32::try_from(given.device_id).ok().filter(|_| version == Version::Second);
    let device = pinned.map_or(Device::CPU, |id| Device { kind: DeviceKind::CpuPinned, id });
    let examples = Classes { given, channels, size, augmentation, repetitions };
    let batches = ImageBatches::new(records, examples, normalization, Spec::new(shape, dtype), device)?;
    DataIter::padding(batches, pairs, order)
}

impl Examples for Classes {
    fn label_width(&self) -> usize {
        self.given.label_width as usize
    }

    fn words(&self, pick: Pick) -> Words {
        let (seed, epoch) = self.given.seed_aug.map_or((self.given.seed, pick.epoch), |seed| (seed, 0));
        Stream::new(u64::from(seed as u32), epoch).words_of(pick.example)
    }

    fn make(
        &self,
        records: &ImageRecords,
        record: &Record,
        words: &mut Words,
        labels: &mut [f32],
    ) -> Result<Image> {
        labels.copy_from_slice(&records.labels(record, Some(labels.len()))?);
        let image = Encoded::new(record.image, self.channels)?.decode()?;
        (0..self.repetitions).try_fold(image, |image, _| self.augmentation.apply(image, self.size, words))
    }
}
