//! Text files with an example on each line, however an editor or a spreadsheet saved them.

use std::borrow::Cow;
use std::ops::Range;

use super::dataset::Dataset;
use crate::dtype::Element;
use crate::error::{Error, Kind, Result, quoted};
use crate::files::{self, OpenFile};
use crate::memory::heap;

/// White space, a byte-order mark, which joined files have in their middle too, and the DOS end of file.
pub fn is_space(c: char) -> bool {
    c.is_whitespace() || c == '\u{FEFF}' || c == '\x1A'
}

#[derive(Clone, Copy)]
struct Line {
    start: u64,
    length: usize,
    /// Within its file, from 1.
    number: u64,
}

/// The lines that hold something. They may end in LF, CRLF or CR.
pub struct Lines {
    dataset: Dataset,
    lines: Vec<Line>,
}

impl Lines {
    /// Leaves out blank lines, and those that `is_idle` accepts once they are trimmed.
    pub fn open(names: &str, is_idle: fn(&str) -> bool) -> Result<Self> {
        let (dataset, mut lines) = (Dataset::open(names)?, Vec::new());
        dataset.for_each_file(|file, first| {
            for_each_line(file, |line, bytes| match decoded(bytes)?.trim_matches(is_space) {
                text if text.is_empty() || is_idle(text) => Ok(()),
                _ => heap::push(&mut lines, Line { start: first + line.start, ..line }),
            })
        })?;
        Ok(Self { dataset, lines })
    }

    pub fn len(&self) -> usize {
        self.lines.len()
    }

    /// The lines of each file that has any.
    pub fn by_file(&self) -> impl Iterator<Item = Range<usize>> {
        let files =
            self.lines.chunk_by(|a, b| self.dataset.index_of(a.start) == self.dataset.index_of(b.start));
        files.scan(0, |end, lines| Some(std::mem::replace(end, *end + lines.len())..*end))
    }

    /// Keeps only these lines, which are in order.
    pub fn keep(&mut self, ranges: impl Iterator<Item = Range<usize>>) {
        let mut count = 0;
        for range in ranges {
            self.lines.copy_within(range.clone(), count);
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
        let Line { start, length, number } = self.lines[index];
        // With the line ends on both sides, which the start and the end of the file stand for.
        let mut framed = heap::filled(b'\n', length + 2)?;
        let missing = self.dataset.read(start, |file, start| {
            let target = &mut framed[usize::from(start == 0)..];
            Ok(target.len() - file.read_at(target, start.saturating_sub(1))?)
        })?;
        let bytes = &framed[1..=length];
        let outcome = if missing > 1 || !is_line_end(&framed[0]) || !is_line_end(&framed[length + 1]) {
            Err(Error::invalid("the file has changed since it was opened; make a new iterator"))
        } else {
            let text = decoded(bytes)?;
            parse(text.trim_matches(is_space)).map_err(|error| match files::recognize(bytes) {
                _ if error.kind() == Kind::OutOfMemory || !text.contains(['\0', '\u{FFFD}']) => error,
                Some(what) => Error::invalid(format!("the file is {what}")),
                None => Error::invalid("the line is not UTF-8 text; the file must hold only numbers"),
            })
        };
        let place = || self.dataset.locate(start).0;
        outcome.map_err(|error| error.in_file().during(format_args!("{}, line {number}", place())))
    }
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// Only numbers are read, so a title or a path may be in any encoding.
fn decoded(line: &[u8]) -> Result<Cow<'_, str>> {
    if !line.is_ascii() {
        // A byte may become three, in a string that doubles as it grows.
        heap::require(6 * line.len())?;
    }
    Ok(String::from_utf8_lossy(line))
}

fn for_each_line(file: &OpenFile, mut visit: impl FnMut(Line, &[u8]) -> Result<()>) -> Result<()> {
    let (mut block, mut line) = (heap::filled(0, 1 << 16)?, Vec::new());
    let (mut position, mut number, mut after_return) = (0, 1, false);
    loop {
        let count = file.read_at(&mut block, position)?;
        // The last line need not end.
        let bytes = if count == 0 { b"\n" } else { &block[..count] };
        for piece in bytes.split_inclusive(is_line_end) {
            heap::reserve(&mut line, piece.len())?;
            line.extend_from_slice(piece);
            position += piece.len() as u64;
            let Some((&end @ (b'\n' | b'\r'), text)) = line.split_last() else { continue };
            if !(after_return && line == b"\n") {
                visit(Line { start: position - line.len() as u64, length: text.len(), number }, text)?;
                number += 1;
            }
            after_return = end == b'\r';
            line.clear();
        }
        if count == 0 {
            return Ok(());
        }
    }
}

/// Reads a number, which the type must be able to hold. A float is rounded.
pub fn number<T: Element>(text: &str) -> Result<T> {
    let Ok(real) = text.parse::<f64>() else { bail!("{} is not a number", quoted(text)) };
    let (value, fits) = if T::DTYPE.is_float() {
        let value: T = real.cast();
        (value, !value.to_f64().is_infinite() || !text.ends_with(|c: char| c.is_ascii_digit() || c == '.'))
    } else if let Ok(whole) = text.parse::<i64>() {
        (whole.cast(), whole.cast::<T>().to_i64() == whole)
    } else {
        (real.cast(), real.abs() < 2f64.powi(53) && real.cast::<T>().to_f64() == real)
    };
    ensure!(fits, "{} is not a value of type {}; give another dtype", quoted(text), T::DTYPE);
    Ok(value)
}
