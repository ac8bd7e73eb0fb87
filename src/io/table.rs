//! Tables of numbers in text files. The first rows of each file show its separator, its decimal mark and its header.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use super::address::Address;
use super::text::{Lines, checked_number, is_space, number};
use crate::dtype::Element;
use crate::error::{Error, Result, quoted};
use crate::memory::heap;

/// In the order in which they are tried. A space stands for any run of spaces.
const SEPARATORS: [char; 5] = [',', ';', '\t', '|', ' '];
const THOUSANDS: [char; 5] = [',', '.', '\'', '\u{A0}', '\u{202F}'];
const MINUS: char = '\u{2212}';
/// How far down a file its first row of numbers is looked for, and how many rows may show its decimal mark.
const MAX_PREAMBLE: usize = 100;
const SAMPLE: usize = 1000;

parameters! {
    struct Options {
        /// Only csv exists.
        format: String = "csv".to_owned(),
        /// Its first character is the separator.
        delimiter: String = String::new(),
        /// A column to leave out, from 0.
        label_column: i32 = -1,
        /// Another.
        weight_column: i32 = -1,
    }
}

/// What the caller says about all the files of a table.
#[derive(Clone, Copy)]
struct Layout {
    /// How many numbers a row should have.
    width: usize,
    separator: Option<char>,
    left_out: [Option<usize>; 2],
}

pub struct Table {
    pub lines: Lines,
    layout: Layout,
    /// Each with the first row of its file.
    dialects: Vec<(usize, Dialect)>,
}

impl Table {
    /// A row should have `width` numbers.
    pub fn open(address: Address, width: usize) -> Result<Self> {
        let Options { format, delimiter, label_column, weight_column } = address.options()?;
        ensure!(format == "csv", "the path's format is {}, but must be csv", quoted(&format));
        let left_out = [label_column, weight_column].map(|column| column.try_into().ok());
        let layout = Layout { width, separator: delimiter.chars().next(), left_out };
        let mut lines = Lines::open(address, |line| layout.is_idle(line))?;
        let files = heap::try_collect(lines.by_file().map(|file| layout.examine(&lines, file)))?;
        let headers = lines.by_file().zip(&files).filter(|(file, (rows, _))| file.start < rows.start);
        check_order(&lines, headers.map(|(_, (rows, dialect))| (rows.start - 1, dialect.separator)))?;
        lines.keep(files.iter().map(|(rows, _)| rows.clone()));
        let starts = files.iter().scan(0, |end, (rows, _)| Some(std::mem::replace(end, *end + rows.len())));
        Ok(Self { lines, layout, dialects: heap::collect(starts.zip(files.iter().map(|file| file.1)))? })
    }

    /// Fills `target` with these rows. `parameter` is the one that gave their width.
    pub fn read<T: Element>(&self, rows: Range<usize>, target: &mut [T], parameter: &str) -> Result<()> {
        let Layout { width, left_out, .. } = self.layout;
        self.lines.parse_each(rows.clone(), |index, line| {
            let (_, dialect) = self.dialects[self.dialects.partition_point(|file| file.0 <= index) - 1];
            let row = &mut target[(index - rows.start) * width..][..width];
            if left_out == [None; 2] && dialect.first_number.is_none() && dialect.read_plain(line, row) {
                return Ok(());
            }
            let mut count = 0;
            for (place, (column, field)) in self.layout.columns(line, dialect.separator).enumerate() {
                if dialect.first_number.is_some_and(|first| !(first..first + width).contains(&place)) {
                    ensure!(
                        !is_number(field),
                        "column {} has a number, but text in the first row",
                        column + 1
                    );
                    continue;
                }
                let value = dialect.value(field);
                let value = value.map_err(|error| error.during(format_args!("column {}", column + 1)))?;
                if let Some(element) = row.get_mut(count) {
                    *element = value;
                }
                count += 1;
            }
            let hint =
                if width == 1 && count == 2 { "; if that is a decimal comma, write a point" } else { "" };
            ensure!(count == width, "the row has {count} numbers, but {parameter} calls for {width}{hint}");
            Ok(())
        })
    }
}

impl Layout {
    fn separators(self) -> impl Iterator<Item = char> {
        self.separator.into_iter().chain(SEPARATORS.into_iter().filter(move |_| self.separator.is_none()))
    }

    /// The fields that are not left out, each with its place.
    fn columns(self, line: &str, separator: char) -> impl Iterator<Item = (usize, &str)> {
        fields(line, separator).enumerate().filter(move |(column, _)| !self.left_out.contains(&Some(*column)))
    }

    fn fields(self, line: &str, separator: char) -> impl Iterator<Item = &str> {
        self.columns(line, separator).map(|(_, field)| field)
    }

    /// A comment, or an empty row, which a spreadsheet saves with its separators. `#N/A` is neither.
    fn is_idle(self, line: &str) -> bool {
        let is_blank = |c| SEPARATORS.contains(&c) || Some(c) == self.separator || is_space(c);
        line == "#" || line.starts_with("# ") || line.chars().all(is_blank)
    }

    /// The lines of a file that are below its title and header, and how they are written.
    fn examine(self, lines: &Lines, file: Range<usize>) -> Result<(Range<usize>, Dialect)> {
        let mut first_row =
            self.find_row(lines, file.clone(), |line| self.separator_of(line).map(Dialect::new))?;
        // Only then, so that a title with a number in it is not taken for a row.
        if first_row.is_none() {
            first_row = self.find_row(lines, file.clone(), |line| self.among_text(line))?;
        }
        let Some((start, mut dialect, has_quotes)) = first_row else {
            // No row is whole. Only a header that fits is left out, so that a page of text is not taken for an
            // empty table.
            return lines.parse(file.start, |line| {
                let separator = self.separators().find(|&separator| line.contains(separator));
                let separator = separator.or(self.separator).unwrap_or(',');
                let has_header = self.is_header(line)
                    && self.width > 1
                    && self.fields(line, separator).count() >= self.width
                    && !self.has_numbers(line, separator);
                Ok((file.start + usize::from(has_header)..file.end, Dialect::new(separator)))
            });
        };
        let separator = dialect.separator;
        lines.parse_each(file.start..start, |_, line| {
            ensure!(
                !self.has_numbers(line, separator),
                "the line has numbers, but is not a whole row; if it is a title or a header, put '# ' before it"
            );
            Ok(())
        })?;
        let sample = if separator != ',' || has_quotes { SAMPLE } else { 0 };
        lines.parse_each(start..file.end.min(start + sample), |_, line| {
            self.fields(line, separator).for_each(|field| dialect.learn_from(field));
            Ok(())
        })?;
        Ok((start..file.end, dialect))
    }

    /// Looks for a line that `recognize` takes for a row. Gives the first line below any header, how the row is
    /// written, and whether it has quotes.
    fn find_row(
        self,
        lines: &Lines,
        file: Range<usize>,
        recognize: impl Fn(&str) -> Option<Dialect>,
    ) -> Result<Option<(usize, Dialect, bool)>> {
        let mut start = file.start;
        for index in file.take(MAX_PREAMBLE) {
            match lines
                .parse(index, |line| Ok((recognize(line), self.is_header(line), line.contains('"'))))?
            {
                (Some(dialect), _, has_quotes) => return Ok(Some((start, dialect, has_quotes))),
                (None, true, _) => start = index + 1,
                // A damaged row, which reading reports, unless a header below shows it to be a title.
                (None, false, _) => {}
            }
        }
        Ok(None)
    }

    /// How the line is written, if it has a whole row of numbers with names or empty columns beside it.
    fn among_text(self, line: &str) -> Option<Dialect> {
        let is_text = |field: &str| !is_number(field) && field.chars().next().is_none_or(char::is_alphabetic);
        self.separators().filter(|&separator| separator != ' ').find_map(|separator| {
            let fields = || self.fields(line, separator);
            let first = fields().take_while(|field| is_text(field)).count();
            let count = fields().skip(first).take_while(|field| is_number(field)).count();
            (count == self.width && fields().skip(first + count).all(is_text))
                .then_some(Dialect { first_number: Some(first), ..Dialect::new(separator) })
        })
    }

    /// The separator by which the line is a row of numbers. A single number is no row of a wider table.
    fn separator_of(self, line: &str) -> Option<char> {
        self.separators().find(|&separator| {
            // In `1 234,5` the space is likelier to mark thousands.
            !(separator == ' ' && self.separator.is_none() && line.contains(','))
                && self.fields(line, separator).all(is_number)
                && self.fields(line, separator).nth(self.width.min(2) - 1).is_some()
        })
    }

    /// Whether a field is a number. Spaces also part the words of a title, so they count only in a full row.
    fn has_numbers(self, line: &str, separator: char) -> bool {
        self.fields(line, separator).any(is_bare_number)
            && (separator != ' ' || self.fields(line, separator).count() == self.width)
    }

    /// Whether the line has a name, and nothing that could be a value.
    fn is_header(self, line: &str) -> bool {
        let is_value = |field: &str| {
            let word = field.split(is_space).next().unwrap_or_default();
            let words = ["na", "n/a", "#n/a", "null", "none", "true", "false"];
            is_bare_number(field)
                || words.iter().any(|value| word.eq_ignore_ascii_case(value))
                || (word.starts_with('#') && word.ends_with(['!', '?']))
        };
        let is_mark = |c: char| c.is_ascii_punctuation() || c == ' ';
        let is_name = |field: &str| field.trim_start_matches(is_mark).starts_with(char::is_alphabetic);
        let mut all = line.split(|c| c != ' ' && self.separators().any(|other| c == other)).map(unquoted);
        all.clone().any(is_name) && !all.any(is_value)
    }
}

/// Columns are read by position, so the files' headers must not have the same names in different orders.
fn check_order(lines: &Lines, headers: impl Iterator<Item = (usize, char)>) -> Result<()> {
    let mut orders = HashMap::new();
    for (index, separator) in headers {
        lines.parse(index, |line| {
            let hash = |name| BuildHasherDefault::<DefaultHasher>::new().hash_one(name);
            let order = heap::collect(fields(line, separator).map(hash))?;
            let names = order.iter().fold(0, |sum, &name| u64::wrapping_add(sum, name));
            heap::reserve_entry(&mut orders)?;
            let earlier = orders.entry(names).or_insert(heap::collect(order.iter().copied())?);
            ensure!(*earlier == order, "the columns are in another order than in an earlier file");
            Ok(())
        })?;
    }
    Ok(())
}

fn fields(line: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    // Empty columns, a semicolon and a comment may follow the numbers.
    let line = line.split_once(" # ").map_or(line, |(row, _)| row);
    let split = line.trim_end_matches(|c| c == separator || c == ';' || is_space(c)).split(move |c| {
        is_quoted ^= c == '"';
        c == separator && !is_quoted
    });
    split.filter(move |field| separator != ' ' || !field.is_empty()).map(unquoted)
}

fn unquoted(field: &str) -> &str {
    let field = field.trim_matches(is_space);
    field.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).map_or(field, str::trim)
}

/// What marks the thousands of a field such as `1,234` or `-1.234.567,8`, and whether it could be a decimal mark.
fn grouping(field: &str) -> Option<(char, bool)> {
    let digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let field = without_percent(field).trim_start_matches(['+', '-', MINUS]);
    let mark = field.chars().find(|c| !c.is_ascii_digit()).filter(|c| THOUSANDS.contains(c))?;
    let (whole, fraction) = field.split_once(|c| c != mark && matches!(c, '.' | ',')).unwrap_or((field, ""));
    let (first, rest) = whole.split_once(mark)?;
    let is_grouped = matches!(first.as_bytes(), [b'1'..=b'9', more @ ..] if more.len() < 3)
        && rest.split(mark).all(|group| group.len() == 3 && digits(group))
        && digits(fraction);
    is_grouped.then_some((mark, matches!(mark, '.' | ',') && field.len() == first.len() + 4))
}

/// The field with a decimal point, an ASCII minus, `e` for the `D` of Fortran's `1.5D+02`, and no percent sign or marks
/// of thousands, unless it is too long for a number.
fn respelled(field: &str, thousands: Option<char>) -> String {
    let field = without_percent(field);
    let plain = |(at, c): (usize, char)| match c {
        ',' => '.',
        MINUS => '-',
        'D' | 'd' if field[at + 1..].starts_with(['+', '-']) => 'e',
        _ => c,
    };
    field.char_indices().filter(|&(_, c)| field.len() < 400 && Some(c) != thousands).map(plain).collect()
}

/// As in 1.9.1, `25%` is 25.
fn without_percent(field: &str) -> &str {
    field.strip_suffix('%').map_or(field, str::trim_end)
}

fn is_number(field: &str) -> bool {
    field.parse::<f64>().is_ok() || grouping(field).is_some() || respelled(field, None).parse::<f64>().is_ok()
}

/// A number that is unlikely in a header, where `25%` may name a percentile.
fn is_bare_number(field: &str) -> bool {
    is_number(field) && !field.ends_with('%')
}

/// The marks matter only for a number such as `1,234` or `1.234`.
#[derive(Clone, Copy)]
struct Dialect {
    separator: char,
    decimal_mark: char,
    thousands_mark: Option<char>,
    /// Where the numbers start, in a file that has columns of text beside them.
    first_number: Option<usize>,
}

impl Dialect {
    fn new(separator: char) -> Self {
        Self { separator, decimal_mark: '.', thousands_mark: None, first_number: None }
    }

    fn learn_from(&mut self, field: &str) {
        let thousands = match grouping(field) {
            Some((_, true)) => return,
            found => found.map(|(mark, _)| mark),
        };
        self.thousands_mark = thousands.or(self.thousands_mark);
        if thousands == Some('.') || (thousands != Some(',') && field.contains(',') && is_number(field)) {
            self.decimal_mark = ',';
        }
    }

    /// The quick way for a row with nothing but numbers and separators. False if it is another.
    fn read_plain<T: Element>(self, line: &str, row: &mut [T]) -> bool {
        // A list of characters is compared directly, which for short fields beats the search for a single one.
        let mut fields = line.split([self.separator]);
        let read = |element: &mut T| {
            fields.next().and_then(|field| checked_number(field.trim_ascii())).map(|value| *element = value)
        };
        self.decimal_mark == '.' && row.iter_mut().try_for_each(read).is_some() && fields.next().is_none()
    }

    fn value<T: Element>(self, field: &str) -> Result<T> {
        if self.decimal_mark == '.'
            && let Some(value) = checked_number(field)
        {
            return Ok(value);
        }
        let thousands = match grouping(field) {
            Some((mark, true)) if (mark == self.decimal_mark) == (Some(mark) == self.thousands_mark) => {
                bail!(
                    "{} may be a fraction or thousands; write a decimal point throughout, and no thousands separators",
                    quoted(field)
                )
            }
            Some((mark, true)) if mark == self.decimal_mark => None,
            found => found.map(|(mark, _)| mark),
        };
        number(&respelled(field, thousands)).map_err(|error| explained(field, error))
    }
}

/// Says what is probably behind a field that is not a number.
fn explained(field: &str, error: Error) -> Error {
    let advice = match field {
        _ if is_number(field) => return error,
        "" => return Error::invalid("the value is missing; write a number, or nan"),
        _ if field.starts_with(|c: char| c.is_alphabetic() || c == '#')
            || !field.contains(char::is_numeric) =>
        {
            "remove any column of text, and any text between or below the rows, and write a missing value as nan"
        }
        _ if field.contains(&SEPARATORS[1..]) => {
            "all rows need the same separator, and a number has no spaces"
        }
        _ => "write it like -1234.5, in ASCII and without units or thousands separators",
    };
    Error::invalid(format!("{} is not a number; {advice}", quoted(field)))
}
