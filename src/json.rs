//! Writing JSON through `Display`, which needs no memory but that of the text.

use std::fmt::{self, Write};

/// A JSON string. 1.9.1 reads no `\u` escapes, so only characters that have no other form get one.
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        self.0.chars().try_for_each(|c| match c {
            '"' | '\\' | '\n' | '\r' | '\t' => write!(f, "{}", c.escape_default()),
            ..' ' => write!(f, "\\u{:04x}", c as u32),
            _ => f.write_char(c),
        })?;
        f.write_char('"')
    }
}

/// A JSON array of items that print as JSON.
pub struct Listed<I>(pub I);

impl<I: Iterator<Item: fmt::Display> + Clone> fmt::Display for Listed<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('[')?;
        let mut items = self.0.clone().enumerate();
        items
            .try_for_each(|(position, item)| write!(f, "{}{item}", if position == 0 { "" } else { ", " }))?;
        f.write_char(']')
    }
}
