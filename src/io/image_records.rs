//! RecordIO files in which a record is a header, labels and an encoded image, and lists that replace the labels.

use std::collections::HashMap;

use super::dataset::Dataset;
use super::recordio::read_record;
use super::text::{Lines, checked_number, number};
use super::*;

/// The bytes of a float32.
type Label = [u8; 4];

pub struct Record<'a> {
    pub number: u64,
    labels: &'a [Label],
    pub image: &'a [u8],
}

pub struct ImageRecords {
    dataset: Dataset,
    /// Where each record starts.
    starts: Vec<u64>,
    /// The lines of `path_imglist`, and which of them has a record's number.
    list: Option<(Lines, HashMap<u64, usize>)>,
}

impl ImageRecords {
    /// The paths of the index and the list may be empty.
    pub fn open(path: &str, index: &str, list: &str, partition: [u64; 2]) -> Result<Self> {
        ensure!(!path.is_empty(), "give path_imgrec, the RecordIO file");
        let dataset = Dataset::open(Address::new(path))?;
        let starts = if index.is_empty() { scanned(&dataset, partition) } else { indexed(index, partition) }?;
        Ok(Self { dataset, starts, list: (!list.is_empty()).then(|| listed(list)).transpose()? })
    }

    pub fn len(&self) -> usize {
        self.starts.len()
    }

    /// Gives `unpack` a record, and adds its file and position to what that finds wrong.
    pub fn read<T>(&self, example: usize, unpack: impl FnOnce(Record) -> Result<T>) -> Result<T> {
        let (position, mut bytes) = (self.starts[example], Vec::new());
        let end = self.dataset.read(position, |file, start| read_record(file, start, Some(&mut bytes)))?;
        let outcome = match end.map(|_| split_record(&bytes)) {
            Some(Some(record)) => unpack(record),
            Some(None) => Err(Error::invalid("it is too short to hold an image")),
            None => {
                Err(Error::invalid("the file ends before it; the file is incomplete, or has another index"))
            }
        };
        outcome.map_err(|error| {
            let (file, start) = self.dataset.locate(position);
            error.in_file().during(format_args!("{file}, the record at byte {start}"))
        })
    }

    /// `width` is how many there must be.
    pub fn labels(&self, record: &Record, width: Option<usize>) -> Result<Vec<f32>> {
        let Some((lines, places)) = &self.list else {
            let (count, width) = (record.labels.len(), width.unwrap_or(record.labels.len()));
            ensure!(count == width, "it has {count} labels, but label_width is {width}");
            return heap::collect(record.labels.iter().map(|&bytes| f32::from_le_bytes(bytes)));
        };
        let Some(&line) = places.get(&record.number) else {
            bail!("path_imglist has no line for its number, {}", record.number)
        };
        lines.parse(line, |line| {
            let mut words = line.split_whitespace().skip(1);
            let count = width.unwrap_or_else(|| count_labels(line));
            heap::try_collect((0..count).map(|_| number(words.next().unwrap_or_default())))
        })
    }

    /// The most labels that a line of the list has or, without one, a record.
    pub fn most_labels(&self) -> Result<usize> {
        let mut most = 0;
        match &self.list {
            Some((lines, _)) => lines.parse_each(0..lines.len(), |_, line| {
                most = most.max(count_labels(line));
                Ok(())
            })?,
            None => {
                for example in 0..self.len() {
                    most = most.max(self.read(example, |record| Ok(record.labels.len()))?);
                }
            }
        }
        Ok(most)
    }
}

/// A line of a list is a key, labels and a path, which may have spaces if tabs part the rest.
fn count_labels(line: &str) -> usize {
    let before_path = line.rsplit_once('\t').filter(|(before, _)| before.contains('\t'));
    let before_path = before_path.or_else(|| line.rsplit_once(char::is_whitespace));
    before_path.map_or(0, |(before, _)| before.split_whitespace().skip(1).count())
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
    let lines = Lines::open(Address::new(name), |_| false)?;
    let position =
        |line: &str| match line.rsplit_once(char::is_whitespace).map(|(_, position)| position.parse::<u64>())
        {
            Some(Ok(position)) if position <= i64::MAX as u64 => Ok(position),
            _ => bail!("a line of an index must be a key, a tab and a position"),
        };
    let mut records = heap::with_capacity(lines.len())?;
    lines.parse_each(0..lines.len(), |_, line| position(line).map(|position| records.push(position)))?;
    records.sort_unstable();
    let length = records.len().div_ceil(parts as usize);
    heap::collect(records.into_iter().skip(index as usize * length).take(length))
}

/// A line that doesn't start with a record's number, such as a header, labels nothing.
fn listed(name: &str) -> Result<(Lines, HashMap<u64, usize>)> {
    let (lines, mut places) = (Lines::open(Address::new(name), |_| false)?, HashMap::new());
    lines.parse_each(0..lines.len(), |index, line| {
        heap::reserve_entry(&mut places)?;
        let key = line.split_whitespace().next().and_then(checked_number::<i64>);
        places.extend(key.map(|key| (key as u64, index)));
        Ok(())
    })?;
    ensure!(!places.is_empty(), "no line of path_imglist starts with a record's number");
    Ok((lines, places))
}

/// The header is a count of labels, a single label that stands in if the count is 0, and two 64-bit numbers.
fn split_record(record: &[u8]) -> Option<Record<'_>> {
    let (header, rest) = record.split_first_chunk::<24>()?;
    let (words, number) = (header.as_chunks().0, u64::from_le_bytes(header.as_chunks().0[1]));
    let (labels, image) = rest.split_at_checked(4 * u32::from_le_bytes(words[0]) as usize)?;
    Some(Record {
        number,
        labels: if labels.is_empty() { &words[1..2] } else { labels.as_chunks().0 },
        image,
    })
}
