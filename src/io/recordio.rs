//! RecordIO files: records of any bytes, one after another.
//!
//! A record is one or more parts. Each has the magic word, a word with its kind and length, its bytes, and zeros up
//! to a multiple of 4. Where a record has the magic word at such a multiple, the word is left out and a new part
//! begins. So a reader that starts anywhere can find the next record.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::error::{ByteCount, Error, Result};
use crate::files::{self, OpenFile};
use crate::memory::heap;
use crate::sync::Lock;

const MAGIC: [u8; 4] = 0xCED7_230Au32.to_le_bytes();
const LENGTH_BITS: u32 = 29;

// The kinds of part.
const WHOLE: u32 = 0;
const FIRST: u32 = 1;
const MIDDLE: u32 = 2;
const LAST: u32 = 3;

fn encode(record: &[u8]) -> Result<Vec<u8>> {
    let size = ByteCount::from(record.len());
    ensure!(record.len() >> LENGTH_BITS == 0, "a record of {size} is too long; it must be under 512 MiB");
    let mut bytes = Vec::new();
    let mut append = |kind: u32, part: &[u8]| {
        heap::reserve(&mut bytes, part.len() + 12)?;
        bytes.extend(MAGIC.into_iter().chain((kind << LENGTH_BITS | part.len() as u32).to_le_bytes()));
        bytes.extend_from_slice(part);
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        Ok(())
    };
    let mut start = 0;
    for (word, _) in record.as_chunks().0.iter().enumerate().filter(|(_, word)| **word == MAGIC) {
        append(if start == 0 { FIRST } else { MIDDLE }, &record[start..4 * word])?;
        start = 4 * word + 4;
    }
    append(if start == 0 { WHOLE } else { LAST }, &record[start..]).map(|()| bytes)
}

/// Goes over the record at `start`, and appends its bytes to `record` if that is given. Returns where the next
/// one starts, or nothing at the end of the file.
pub fn read_record(file: &OpenFile, start: u64, mut record: Option<&mut Vec<u8>>) -> Result<Option<u64>> {
    let damaged = |what: &str| Error::bad_file(format!("the record at byte {start} {what}")).during(file);
    let cut_short = || damaged("is cut short; the file is incomplete or damaged");
    let mut at = start;
    loop {
        let mut header = [[0; 4]; 2];
        let count = file.read_at(header.as_flattened_mut(), at)?;
        if count == 0 && at == start {
            return Ok(None);
        } else if count >= 4 && header[0] != MAGIC {
            let what = files::recognize(&header.as_flattened()[..count]).filter(|_| at == 0);
            return Err(damaged(&match what {
                Some(what) => format!("lacks the magic word; the file is {what}"),
                None => {
                    "lacks the magic word; the file is damaged, is not RecordIO, or has another index".into()
                }
            }));
        } else if count < 8 {
            return Err(cut_short());
        }
        let word = u32::from_le_bytes(header[1]);
        let (kind, length) = (word >> LENGTH_BITS, (word % (1 << LENGTH_BITS)) as usize);
        if !if at == start { [WHOLE, FIRST] } else { [MIDDLE, LAST] }.contains(&kind) {
            return Err(damaged("has its parts out of order; the file is damaged"));
        }
        let (padded, is_last) = (length.next_multiple_of(4), kind == WHOLE || kind == LAST);
        let end = at + 8 + padded as u64;
        if !file.may_reach(end)? {
            return Err(cut_short());
        }
        if let Some(record) = &mut record {
            let before = record.len();
            heap::reserve(record, padded + MAGIC.len())?;
            record.resize(before + padded, 0);
            if file.read_at(&mut record[before..], at + 8)? < padded {
                return Err(cut_short());
            }
            record.truncate(before + length);
            record.extend(MAGIC.iter().filter(|_| !is_last));
        }
        at = end;
        if is_last {
            return Ok(Some(at));
        }
    }
}

/// A file that is open for reading records or for writing them.
pub struct RecordFile {
    file: OpenFile,
    pub is_writer: bool,
    position: AtomicU64,
    turn: Lock<()>,
    /// The record that was read last, which a C caller may still be looking at.
    latest: Lock<Option<Arc<Vec<u8>>>>,
}

impl RecordFile {
    pub fn open(path: &Path, is_writer: bool) -> Result<Self> {
        let file = if is_writer { OpenFile::create(path) } else { OpenFile::open(path) }?;
        Ok(Self {
            file,
            is_writer,
            position: AtomicU64::new(0),
            turn: Lock::default(),
            latest: Lock::default(),
        })
    }

    pub fn position(&self) -> u64 {
        self.position.load(Relaxed)
    }

    /// Runs `step` from the position to the one that it returns. Threads take turns, except at a pipe, where a
    /// lock can't be held.
    fn advance(&self, step: impl FnOnce(u64) -> Result<u64>) -> Result<()> {
        let _turn = self.file.length.is_some().then(|| self.turn.lock());
        step(self.position()).map(|end| self.position.store(end, Relaxed))
    }

    pub fn seek(&self, position: u64) -> Result<()> {
        ensure!(
            self.file.length.is_some(),
            "{} is a pipe or a device, which can only be read in order",
            self.file
        );
        if !self.file.may_reach(position)? {
            let text =
                format!("byte {position} is past its end; the file is incomplete, or has another index");
            return Err(Error::bad_file(text).during(&self.file));
        }
        self.advance(|_| Ok(position))
    }

    /// Gives the next record and a NUL after it, or nothing at the end of the file.
    pub fn read(&self) -> Result<Option<Arc<Vec<u8>>>> {
        let mut found = None;
        self.advance(|start| {
            let mut record = Vec::new();
            let end = read_record(&self.file, start, Some(&mut record))?;
            heap::push(&mut record, 0)?;
            found = end.map(|_| Arc::new(record));
            Ok(end.unwrap_or(start))
        })?;
        self.latest.replace(found.clone());
        Ok(found)
    }

    /// Nothing is buffered, so closing the file can't fail, and a forked child has nothing to write again.
    pub fn write(&self, record: &[u8]) -> Result<()> {
        let bytes = encode(record)?;
        self.advance(|end| self.file.append_at(&bytes, end).map(|()| end + bytes.len() as u64))
    }
}
