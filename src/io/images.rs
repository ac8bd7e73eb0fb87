//! `ImageRecordIter`: RecordIO files in which a record is a header, labels and an encoded image.

use std::collections::HashMap;

use super::augment::Augmentation;
use super::batches::{Order, for_each_example};
use super::dataset::Dataset;
use super::normalize::{Normalization, Normalizer};
use super::recordio::read_record;
use super::text::{Lines, number};
use super::*;
use crate::array::Buffer;
use crate::device::{Device, DeviceKind};
use crate::error::quoted;
use crate::image::{Encoded, Image, Size};
use crate::ops::Tuple;
use crate::ops::random::{Stream, Words};
use crate::shape::Spec;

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
        open: Some(open),
    }
}

parameters! {
    struct Given {
        /// A file whose labels replace those of the records. A line is a record's number, its labels and a path.
        path_imglist: String = String::new(),
        /// The RecordIO file, a folder of them, or several joined by semicolons.
        path_imgrec: String = String::new(),
        /// Its index file, which saves going through the records when they are opened.
        path_imgidx: String = String::new(),
        /// Only aug_default exists.
        aug_seq: String = "aug_default".to_owned(),
        /// How many labels an image has.
        label_width: i32 = 1,
        /// The channels (1, 3 or 4), the height and the width of an image in a batch.
        data_shape: Tuple<i64>,
        /// A hint that changes nothing: decoding uses the threads that operators do.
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

/// The bytes of a float32.
type Label = [u8; 4];

struct Images {
    given: Given,
    dataset: Dataset,
    /// Where each record starts.
    records: Vec<u64>,
    /// The lines of `path_imglist`, and which of them has a record's number.
    list: Option<(Lines, HashMap<u64, usize>)>,
    channels: usize,
    size: Size,
    augmentation: Augmentation,
}

pub fn open(pairs: Pairs, fixed: Option<DType>) -> Result<DataIter> {
    let (given, asked) = (group::<Given>(pairs)?, Output::dtype(pairs)?);
    let dtype = fixed.or(asked).unwrap_or(DType::Float32);
    ensure!(asked.is_none_or(|asked| asked == dtype), "its batches have type {dtype}; leave dtype out");
    ensure!(!given.path_imgrec.is_empty(), "give path_imgrec, the RecordIO file");
    ensure!(given.aug_seq == "aug_default", "aug_seq is {}, but must be aug_default", quoted(&given.aug_seq));
    ensure!(given.label_width > 0, "label_width is {}, but must be positive", given.label_width);
    let shape = example_shape("data_shape", &given.data_shape)?;
    let [channels @ (1 | 3 | 4), height, width] = shape[..] else {
        bail!("data_shape is {shape}, but must be (channels, height, width), with 1, 3 or 4 channels")
    };
    let (augmentation, normalization) =
        (group::<Augmentation>(pairs)?.checked()?, group::<Normalization>(pairs)?);
    let dataset = Dataset::open(&given.path_imgrec)?;
    let records = match &given.path_imgidx[..] {
        "" => scanned(&dataset, Partition::of(pairs)?)?,
        index => indexed(index, Partition::of(pairs)?)?,
    };
    let list = (!given.path_imglist.is_empty()).then(|| listed(&given.path_imglist)).transpose()?;
    let seed = u64::from(given.seed as u32) | (given.shuffle_chunk_seed as u64) << 32;
    let order = if given.shuffle { Order::ShuffledEachEpoch(seed) } else { Order::Stored };
    let device =
        u32::try_from(given.device_id).map_or(Device::CPU, |id| Device { kind: DeviceKind::CpuPinned, id });
    let images = Images { given, dataset, records, list, channels, size: [height, width], augmentation };
    let all = (0..images.records.len()).map(|example| {
        let pick = Pick { example, epoch: 0 };
        images.example(pick, &mut images.words(pick), None).map(|(_, image)| image)
    });
    let normalizer = Normalizer::new(normalization, Spec::new(shape, dtype), all)?;
    DataIter::padding(Batches { images, normalizer, device }, pairs, order)
}

/// The records that start in one of several equal parts of the bytes.
fn scanned(dataset: &Dataset, partition: [u64; 2]) -> Result<Vec<u64>> {
    let (part, mut records) = (dataset.part(partition, 4), Vec::new());
    dataset.for_each_file(|file, first| {
        let mut at = 0;
        while first + at < part.end
            && let Some(next) = read_record(file, at, None)?
        {
            if first + at >= part.start {
                heap::push(&mut records, first + at)?;
            }
            at = next;
        }
        Ok(())
    })?;
    Ok(records)
}

/// One of several equal parts of the records of an index, whose lines are a key and a position.
fn indexed(name: &str, [index, parts]: [u64; 2]) -> Result<Vec<u64>> {
    let lines = Lines::open(name, |_| false)?;
    let position =
        |line: &str| match line.rsplit_once(char::is_whitespace).map(|(_, position)| position.parse::<u64>())
        {
            Some(Ok(position)) if position <= i64::MAX as u64 => Ok(position),
            _ => bail!("a line of an index must be a key, a tab and a position"),
        };
    let mut records = heap::try_collect((0..lines.len()).map(|line| lines.parse(line, position)))?;
    records.sort_unstable();
    let length = records.len().div_ceil(parts as usize);
    heap::collect(records.into_iter().skip(index as usize * length).take(length))
}

fn listed(name: &str) -> Result<(Lines, HashMap<u64, usize>)> {
    let lines = Lines::open(name, |_| false)?;
    let key = |line: &str| number::<i64>(line.split_whitespace().next().unwrap_or_default());
    let keys = heap::try_collect((0..lines.len()).map(|line| lines.parse(line, key)))?;
    Ok((lines, heap::collect_map(keys.into_iter().map(|key| key as u64).zip(0..))?))
}

impl Images {
    fn words(&self, pick: Pick) -> Words {
        let (seed, epoch) = self.given.seed_aug.map_or((self.given.seed, pick.epoch), |seed| (seed, 0));
        Stream::new(u64::from(seed as u32), epoch).words_of(pick.example)
    }

    /// Gives the record's number and its augmented image, and sets its labels.
    fn example(&self, pick: Pick, words: &mut Words, labels: Option<&mut [f32]>) -> Result<(u64, Image)> {
        let (position, mut record) = (self.records[pick.example], Vec::new());
        let read = |file: &_, start| read_record(file, start, Some(&mut record));
        let is_there = self.dataset.read(position, read)?.is_some();
        let unpack = || {
            ensure!(is_there, "the file ends before it; the file is incomplete, or has another index");
            let Some((number, own, encoded)) = split_record(&record) else {
                bail!("it is too short to hold an image")
            };
            labels.map_or(Ok(()), |labels| self.set_labels(number, own, labels))?;
            Ok((
                number,
                self.augmentation.apply(Encoded::new(encoded, self.channels)?.decode()?, self.size, words)?,
            ))
        };
        unpack().map_err(|error| {
            let (file, start) = self.dataset.locate(position);
            error.in_file().during(format_args!("{file}, the record at byte {start}"))
        })
    }

    fn set_labels(&self, record: u64, own: &[Label], labels: &mut [f32]) -> Result<()> {
        let Some((lines, places)) = &self.list else {
            ensure!(
                own.len() == labels.len(),
                "it has {} labels, but label_width is {}",
                own.len(),
                labels.len()
            );
            labels.iter_mut().zip(own).for_each(|(label, &bytes)| *label = f32::from_le_bytes(bytes));
            return Ok(());
        };
        let Some(&line) = places.get(&record) else {
            bail!("path_imglist has no line for its number, {record}")
        };
        lines.parse(line, |line| {
            let mut words = line.split_whitespace().skip(1);
            labels
                .iter_mut()
                .try_for_each(|label| number(words.next().unwrap_or_default()).map(|value| *label = value))
        })
    }
}

/// The number, the labels and the image. The header is a count of labels, a single label that stands in if the
/// count is 0, and two 64-bit numbers.
fn split_record(record: &[u8]) -> Option<(u64, &[Label], &[u8])> {
    let (header, rest) = record.split_first_chunk::<24>()?;
    let (words, number) = (header.as_chunks().0, u64::from_le_bytes(header.as_chunks().0[1]));
    let (labels, image) = rest.split_at_checked(4 * u32::from_le_bytes(words[0]) as usize)?;
    Some((number, if labels.is_empty() { &words[1..2] } else { labels.as_chunks().0 }, image))
}

struct Batches {
    images: Images,
    normalizer: Normalizer,
    device: Device,
}

impl Source for Batches {
    fn len(&self) -> usize {
        self.images.records.len()
    }

    fn load(&self, picks: &[Pick], numbers: &mut [u64]) -> Result<[Array; 2]> {
        let (image, width) = (&self.normalizer.spec, self.images.given.label_width as usize);
        let mut data =
            Buffer::new(Spec::new(batch_shape(picks.len(), &image.shape)?, image.dtype), self.device)?;
        let mut labels =
            Buffer::new(Spec::new(labels_shape(picks.len(), &[width])?, DType::Float32), self.device)?;
        let (mut all_planes, mut all_labels) = (data.view_mut(), labels.view_mut());
        let targets =
            all_planes.bytes_mut().chunks_mut(image.bytes()).zip(all_labels.data_mut().chunks_mut(width));
        for_each_example(targets.zip(picks).zip(numbers), |(((planes, labels), &pick), number)| {
            let mut words = self.images.words(pick);
            let (own, image) = self.images.example(pick, &mut words, Some(labels))?;
            *number = own;
            self.normalizer.store(&image, &mut words, planes);
            Ok(())
        })?;
        Ok([data.into(), labels.into()])
    }
}
