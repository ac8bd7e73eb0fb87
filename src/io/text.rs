//! Text files with an example on each line, however an editor or a spreadsheet saved them.

use std::borrow::Cow;
use std::ops::Range;

use super::address::Address;
use super::dataset::Dataset;
use crate::dtype::Element;
use crate::error::{Error, Kind, Result, quoted};
use crate::files::{self, OpenFile};
use crate::memory::heap;

/// White space, a byte-order mark, which joined files have in their middle too, and the DOS end of file.
pub fn is_space(c: char) -> bool {
    c.is_whitespace() || c == '\u{FEFF}' || c == '\x1A'
}

/// How many bytes are read at a time, unless a line has more.
const BLOCK: usize = 1 << 16;

#[derive(Clone, Copy)]
struct Line {
    start: u64,
    length: u32,
    /// Within its file, from 1.
    number: u32,
}

/// The lines that hold something. They may end in LF, CRLF or CR.
pub struct Lines {
    dataset: Dataset,
    lines: Vec<Line>,
}

impl Lines {
    /// Leaves out blank lines, and those that `is_idle` accepts once they are trimmed. A line that starts with a
    /// digit is kept without asking.
    pub fn open(address: Address, is_idle: impl Fn(&str) -> bool) -> Result<Self> {
        let (dataset, mut lines) = (Dataset::open(address)?, Vec::new());
        dataset.for_each_file(|file, first| {
            for_each_line(file, |line, bytes| {
                if !matches!(bytes, [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..]) {
                    let text = decoded(bytes)?;
                    let text = text.trim_matches(is_space);
                    // A C program may have written its string's terminator.
                    if text.bytes().all(|byte| byte == 0) || is_idle(text) {
                        return Ok(());
                    }
                }
                heap::push(&mut lines, Line { start: first + line.start, ..line })
            })
        })?;
        Ok(Self { dataset, lines })
    }

    pub fn len(&self) -> usize {
        self.lines.len()
    }

    /// The lines of each file that has any.
    pub fn by_file(&self) -> impl Iterator<Item = Range<usize>> {
        let mut end = 0;
        std::iter::from_fn(move || {
            let (start, limit) = (end, self.dataset.end_of_file(self.lines.get(end)?.start));
            end += self.lines[start..].partition_point(|line| line.start < limit).max(1);
            Some(start..end)
        })
    }

    /// Keeps only these lines, which are in order.
    pub fn keep(&mut self, ranges: impl Iterator<Item = Range<usize>>) {
        let mut count = 0;
        for range in ranges {
            if range.start > count {
                self.lines.copy_within(range.clone(), count);
            }
            count += range.len();
        }
        self.lines.truncate(count);
    }

    /// Checks that `labels`, which came from `names`, has a line for each of these.
    pub fn check_labels(&self, labels: &Self, names: &str) -> Result<()> {
        if labels.len() == self.len() {
            return Ok(());
        }
        Err(Error::bad_file(format!(
            "the data has {} rows, but {} has {}; does only one of them have a header row of numbers?",
            self.len(),
            quoted(names),
            labels.len()
        )))
    }

    /// The lines of one of several parts with about as many bytes each. A line goes with the byte before it.
    pub fn part(&self, partition: [u64; 2]) -> Range<usize> {
        let bytes = self.dataset.part(partition, 1);
        let first_from = |byte| self.lines.partition_point(|line| line.start.saturating_sub(1) < byte);
        first_from(bytes.start)..first_from(bytes.end)
    }

    /// Gives `parse` a trimmed line, and adds the file and the line's number to what it finds wrong.
    pub fn parse<T>(&self, index: usize, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        self.parse_framed(self.lines[index], &self.framed(&self.lines[index..=index])?, parse)
    }

    /// Like [`Self::parse`] for each of these lines, whose index it gives too. They are read a block at a time.
    pub fn parse_each(
        &self,
        mut range: Range<usize>,
        mut parse: impl FnMut(usize, &str) -> Result<()>,
    ) -> Result<()> {
        while let lines @ [first, rest @ ..] = &self.lines[range.clone()] {
            let limit = self.dataset.end_of_file(first.start).min(first.start + BLOCK as u64);
            let block = &lines[..=rest.partition_point(|line| line.start < limit)];
            let framed = self.framed(block)?;
            for (&line, index) in block.iter().zip(range.by_ref()) {
                let own = framed.get((line.start - first.start) as usize..).unwrap_or_default();
                self.parse_framed(line, own, |text| parse(index, text))?;
            }
        }
        Ok(())
    }

    /// Lines of one file with the line ends on both sides, which the start and the end of the file stand for.
    /// There are fewer bytes if the file has become shorter.
    fn framed(&self, lines: &[Line]) -> Result<Vec<u8>> {
        let (first, last) = (lines[0], lines[lines.len() - 1]);
        let mut framed = heap::filled(b'\n', (last.start - first.start) as usize + last.length as usize + 2)?;
        let missing = self.dataset.read(first.start, |file, start| {
            let target = &mut framed[usize::from(start == 0)..];
            Ok(target.len() - file.read_at(target, start.saturating_sub(1))?)
        })?;
        if missing > 1 {
            framed.truncate(framed.len() - missing);
        }
        Ok(framed)
    }

    /// `framed` starts with the byte before the line.
    fn parse_framed<T>(&self, line: Line, framed: &[u8], parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        let outcome = match framed.get(..line.length as usize + 2) {
            Some([before, bytes @ .., after]) if is_line_end(before) && is_line_end(after) => {
                let text = decoded(bytes)?;
                parse(text.trim_matches(is_space)).map_err(|error| match files::recognize(bytes) {
                    _ if error.kind() == Kind::OutOfMemory || !text.contains(['\0', '\u{FFFD}']) => error,
                    Some(what) => Error::invalid(format!("the file is {what}")),
                    None => Error::invalid("the line is not UTF-8 text; the file must hold only numbers"),
                })
            }
            _ => Err(Error::invalid("the file has changed since it was opened; make a new iterator")),
        };
        let place = || self.dataset.locate(line.start).0;
        outcome.map_err(|error| error.in_file().during(format_args!("{}, line {}", place(), line.number)))
    }
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// Only numbers are read, so a title or a path may be in any encoding.
fn decoded(line: &[u8]) -> Result<Cow<'_, str>> {
    if let Ok(text) = str::from_utf8(line) {
        return Ok(text.into());
    }
    // A byte may become three, in a string that doubles as it grows.
    heap::require(6 * line.len())?;
    Ok(String::from_utf8_lossy(line))
}

fn for_each_line(file: &OpenFile, mut visit: impl FnMut(Line, &[u8]) -> Result<()>) -> Result<()> {
    // The buffer starts with the line that is unfinished, which is at `position` in the file.
    let (mut buffer, mut position, mut number, mut after_return) = (Vec::new(), 0, 1u64, false);
    loop {
        let known = buffer.len();
        heap::reserve(&mut buffer, BLOCK)?;
        buffer.resize(known + BLOCK, b'\n');
        let count = file.read_at(&mut buffer[known..], position + known as u64)?;
        // The last line need not end.
        buffer.truncate(known + count.max(1));
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', &buffer[known..]).map(|end| known + end) {
            if !(after_return && end == start && buffer[end] == b'\n') {
                let (Ok(length), Ok(own)) = (u32::try_from(end - start), u32::try_from(number)) else {
                    let text = "a line must be under 4 GiB, and a file must have fewer than 2^32 of them";
                    return Err(Error::bad_file(text).during(file));
                };
                visit(Line { start: position + start as u64, length, number: own }, &buffer[start..end])?;
                number += 1;
            }
            (start, after_return) = (end + 1, buffer[end] == b'\r');
        }
        if count == 0 {
            return Ok(());
        }
        buffer.drain(..start);
        position += start as u64;
    }
}

/// Reads a number, which the type must be able to hold. A float is rounded.
pub fn number<T: Element>(text: &str) -> Result<T> {
    match checked_number(text) {
        Some(value) => Ok(value),
        None if text.parse::<f64>().is_err() => bail!("{} is not a number", quoted(text)),
        None => bail!("{} is not a value of type {}; give another dtype", quoted(text), T::DTYPE),
    }
}

/// Like [`number`], without a message.
pub fn checked_number<T: Element>(text: &str) -> Option<T> {
    let (value, fits) = if T::DTYPE.is_float() {
        // A number may be written as in C, like 0.5f.
        let text = text.strip_suffix('f').filter(|rest| !rest.ends_with(['n', 'N'])).unwrap_or(text);
        let value: T = text.parse::<f64>().ok()?.cast();
        (value, !value.to_f64().is_infinite() || !text.ends_with(|c: char| c.is_ascii_digit() || c == '.'))
    } else if let Ok(whole) = text.parse::<i64>() {
        (whole.cast(), whole.cast::<T>().to_i64() == whole)
    } else {
        let real = text.parse::<f64>().ok()?;
        (real.cast(), real.abs() < 2f64.powi(53) && real.cast::<T>().to_f64() == real)
    };
    fits.then_some(value)
}
