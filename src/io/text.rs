//! Text files with an example on each line, however an editor or a spreadsheet saved them.

use std::ops::Range;

use super::dataset::Dataset;
use crate::dtype::Element;
use crate::error::{Error, Result, quoted};
use crate::files::{self, OpenFile};
use crate::memory::heap;

/// White space, a byte-order mark, which joined files have in their middle too, and the DOS end of file.
pub fn is_space(c: char) -> bool {
    c.is_whitespace() || c == '\u{FEFF}' || c == '\x1A'
}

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
        for (first, file) in dataset.files() {
            for_each_line(file, |line, bytes| {
                let text = trimmed(bytes);
                if text.is_ok_and(|text| text.is_empty() || is_idle(text)) {
                    return Ok(());
                }
                heap::push(&mut lines, Line { start: first + line.start, ..line })
            })?;
        }
        Ok(Self { dataset, lines })
    }

    pub fn len(&self) -> usize {
        self.lines.len()
    }

    /// Opens the labels that go with these lines, unless `names` is `NULL`.
    pub fn labels(&self, names: &str, is_idle: fn(&str) -> bool) -> Result<Option<Self>> {
        match (names != "NULL").then(|| Self::open(names, is_idle)).transpose()? {
            Some(labels) if labels.len() != self.len() => Err(Error::bad_file(format!(
                "the data has {} rows, but {} has {}; does only one of them have a header row?",
                self.len(),
                quoted(names),
                labels.len()
            ))),
            labels => Ok(labels),
        }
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
        let ((file, start), mut bytes) = (self.dataset.locate(start), heap::filled(0, length)?);
        file.read_exactly(&mut bytes, start)?;
        trimmed(&bytes)
            .and_then(parse)
            .map_err(|error| error.in_file().during(format_args!("{file}, line {number}")))
    }
}

fn trimmed(line: &[u8]) -> Result<&str> {
    let text = str::from_utf8(line).ok().filter(|text| !text.contains('\0'));
    text.map(|text| text.trim_matches(is_space)).ok_or_else(|| match files::recognize(line) {
        Some(what) => Error::invalid(format!("the file is {what}")),
        None => Error::invalid("the line is not UTF-8 text; the file must hold only numbers"),
    })
}

fn for_each_line(file: &OpenFile, mut visit: impl FnMut(Line, &[u8]) -> Result<()>) -> Result<()> {
    let (mut block, mut line) = (heap::filled(0, 1 << 16)?, Vec::new());
    let (mut position, mut number, mut after_return) = (0, 1, false);
    loop {
        let count = file.read_at(&mut block, position)?;
        // The last line need not end.
        let bytes = if count == 0 { b"\n" } else { &block[..count] };
        for piece in bytes.split_inclusive(|&byte| byte == b'\n' || byte == b'\r') {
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
