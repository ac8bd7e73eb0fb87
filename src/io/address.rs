//! How an iterator is told its files: `a.csv;b.csv?delimiter=|&label_column=0#cache`.

use crate::error::{Result, quoted};
use crate::files;
use crate::memory::heap;
use crate::parameters::Parameters;

#[derive(Clone, Copy)]
pub struct Address<'a> {
    /// Files, folders and patterns, joined by semicolons.
    pub names: &'a str,
    options: &'a str,
}

impl<'a> Address<'a> {
    /// The name of a cache file is dropped, since nothing is cached.
    pub fn new(text: &'a str) -> Self {
        let literal = Self { names: text, options: "" };
        // The names of files that exist may have any characters.
        if literal.each_name().all(|name| files::local_path(name.as_bytes()).is_ok_and(|path| path.exists()))
        {
            return literal;
        }
        let text = text.split_once('#').map_or(text, |(text, _)| text);
        let (names, options) = text.split_once('?').unwrap_or((text, ""));
        Self { names, options }
    }

    pub fn each_name(self) -> impl Iterator<Item = &'a str> {
        self.names.split(';').filter(|name| !name.is_empty())
    }

    pub fn options<P: Parameters>(self) -> Result<P> {
        let options = self.options.split('&').filter(|option| !option.is_empty());
        let pairs = heap::collect(options.map(|option| option.split_once('=').unwrap_or((option, ""))))?;
        P::parse(&pairs).map_err(|error| error.during(format_args!("the options of {}", quoted(self.names))))
    }
}
