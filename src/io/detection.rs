//! `ImageDetRecordIter`: images with any number of objects.

use super::augment::repetitions;
use super::batches::Order;
use super::detection_augment::DetectionAugmentation;
use super::image_batches::{Examples, ImageBatches, image_shape};
use super::image_records::{ImageRecords, Record};
use super::normalize::Normalization;
use super::objects::Objects;
use super::*;
use crate::device::Device;
use crate::image::{Encoded, Image, Size};
use crate::ops::random::{Stream, Words};
use crate::parameters::Tuple;
use crate::shape::Spec;

pub const CREATOR: Creator = Creator {
    name: "ImageDetRecordIter",
    summary: "Reads batches of augmented images and the boxes of their objects from RecordIO files.",
    groups: &[
        Given::describe,
        Partition::describe,
        Batching::describe,
        Output::describe,
        DetectionAugmentation::describe,
        Centering::describe,
    ],
    open,
};

parameters! {
    struct Given {
        /// A file whose labels replace those of the records. A line is a record's number, its labels and a path.
        path_imglist: String = String::new(),
        /// The RecordIO file, a folder or a pattern of them, or several joined by semicolons.
        path_imgrec: String = "./data/imgrec.rec".to_owned(),
        /// The augmenters, with commas between them. Only det_aug_default exists.
        aug_seq: String = "det_aug_default".to_owned(),
        /// How many labels an image has, or -1 for any number.
        label_width: i32 = -1,
        /// The channels (1, 3 or 4), the height and the width of an image in a batch.
        data_shape: Tuple<i64>,
        /// How many threads decode the batches that are loaded ahead, up to the number of cores.
        preprocess_threads: i32 = 4,
        /// Changes nothing, since nothing is printed.
        verbose: bool = true,
        /// A hint that changes nothing: all the records are shuffled together.
        shuffle_chunk_size: u64 = 0,
        /// A second seed for the order.
        shuffle_chunk_seed: i32 = 0,
        /// If it is positive, how many labels a row of a batch has room for. Otherwise, the most that an image has.
        label_pad_width: i32 = 0,
        /// What fills that room up.
        label_pad_value: f32 = -1.0,
        /// Whether each epoch has a new random order.
        shuffle: bool = false,
        /// The seed of the order and of the augmentations.
        seed: i32 = 0,
    }
}

parameters! {
    struct Centering {
        /// A file with one array of data_shape, to subtract. If it doesn't exist, the mean image is saved there.
        mean_img: String = String::new(),
        /// Subtracted from the red channel, or the only one, if any of these four is positive.
        mean_r: f32 = 0.0,
        /// Likewise for the green channel.
        mean_g: f32 = 0.0,
        /// Likewise for the blue channel.
        mean_b: f32 = 0.0,
        /// Likewise for the opacity.
        mean_a: f32 = 0.0,
        /// If it is positive, it then divides the red channel, or the only one.
        std_r: f32 = 0.0,
        /// Likewise for the green channel.
        std_g: f32 = 0.0,
        /// Likewise for the blue channel.
        std_b: f32 = 0.0,
        /// Likewise for the opacity.
        std_a: f32 = 0.0,
        /// Multiplies the result.
        scale: f32 = 1.0,
    }
}

impl Centering {
    fn normalization(self) -> Result<Normalization> {
        let Self { mean_img, mean_r, mean_g, mean_b, mean_a, scale, .. } = self;
        let [std_r, std_g, std_b, std_a] =
            [self.std_r, self.std_g, self.std_b, self.std_a].map(|std| if std > 0.0 { std } else { 1.0 });
        let scaled = Normalization { std_r, std_g, std_b, std_a, scale, ..group(&[])? };
        let by_channel = Normalization { mean_r, mean_g, mean_b, mean_a, ..scaled.clone() };
        Ok(if by_channel.has_channel_means() { by_channel } else { Normalization { mean_img, ..scaled } })
    }
}

/// A row of labels starts with the image's channels, height and width, and the number of its own labels.
const PREFIX: usize = 4;

struct Detections {
    given: Given,
    channels: usize,
    size: Size,
    /// How many labels an image must have, and how many a row has room for.
    width: Option<usize>,
    room: usize,
    augmentation: DetectionAugmentation,
    repetitions: usize,
}

fn open(pairs: Pairs) -> Result<DataIter> {
    let (given, dtype) = (group::<Given>(pairs)?, Output::dtype(pairs)?.unwrap_or(DType::Float32));
    ensure!(dtype.is_float(), "dtype is {dtype}, but must be a floating-point type");
    let (shape, channels, size) = image_shape(&given.data_shape)?;
    let repetitions = repetitions(&given.aug_seq, "det_aug_default")?;
    let augmentation = group::<DetectionAugmentation>(pairs)?.checked()?;
    let normalization = group::<Centering>(pairs)?.normalization()?;
    let records = ImageRecords::open(&given.path_imgrec, "", &given.path_imglist, Partition::of(pairs)?)?;
    let [width, room] = [given.label_width, given.label_pad_width].map(|x| (x > 0).then_some(x as usize));
    let most = width.map_or_else(|| records.most_labels(), Ok)?;
    let room = room.unwrap_or(most);
    ensure!(most <= room, "label_pad_width is {room}, but an image has {most} labels");
    let order = Order::of_records(given.shuffle, given.seed, given.shuffle_chunk_seed);
    let examples = Detections { given, channels, size, width, room, augmentation, repetitions };
    let batches = ImageBatches::new(records, examples, normalization, Spec::new(shape, dtype), Device::CPU)?;
    DataIter::padding(batches, pairs, order)
}

impl Examples for Detections {
    fn label_width(&self) -> usize {
        PREFIX + self.room
    }

    fn words(&self, pick: Pick) -> Words {
        Stream::new(u64::from(self.given.seed as u32), pick.epoch).words_of(pick.example)
    }

    fn make(
        &self,
        records: &ImageRecords,
        record: &Record,
        words: &mut Words,
        row: &mut [f32],
    ) -> Result<Image> {
        let mut labels = records.labels(record, self.width)?;
        ensure!(labels.len() <= self.room, "the file has changed since it was opened; make a new iterator");
        let mut image = Encoded::new(record.image, self.channels)?.decode()?;
        for _ in 0..self.repetitions {
            let mut objects = Objects::new(labels)?;
            image = self.augmentation.apply(image, &mut objects, self.size, words)?;
            labels = objects.labels;
        }
        let [height, width] = image.size;
        row.fill(self.given.label_pad_value);
        row[..PREFIX].copy_from_slice(&[self.channels, height, width, labels.len()].map(|x| x as f32));
        row[PREFIX..][..labels.len()].copy_from_slice(&labels);
        image.padded([0; 2], [self.size[0].saturating_sub(height), self.size[1].saturating_sub(width)], 0)
    }
}
