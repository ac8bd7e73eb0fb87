//! The files of a data set, taken as one run of bytes.

use std::ops::Range;

use crate::error::{Result, quoted};
use crate::files::{self, OpenFile};
use crate::memory::heap;

pub struct Dataset {
    /// Each with the position of its first byte.
    files: Vec<(u64, OpenFile)>,
    length: u64,
}

impl Dataset {
    /// Opens files and folders whose names are joined by semicolons.
    pub fn open(names: &str) -> Result<Self> {
        let mut all = Self { files: Vec::new(), length: 0 };
        for name in names.split_terminator(';') {
            for path in files::within(files::local_path(name.as_bytes())?)? {
                let file = OpenFile::open(&path)?;
                let Some(length) = file.length else {
                    bail!("{file} is a pipe or a device, but must be a regular file")
                };
                heap::push(&mut all.files, (all.length, file))?;
                all.length += length;
            }
        }
        ensure!(!all.files.is_empty(), "there are no files at {}", quoted(names));
        Ok(all)
    }

    pub fn files(&self) -> impl Iterator<Item = (u64, &OpenFile)> {
        self.files.iter().map(|(start, file)| (*start, file))
    }

    /// The file that holds a byte, and the byte's position there.
    pub fn locate(&self, position: u64) -> (&OpenFile, u64) {
        let (start, file) = &self.files[self.files.partition_point(|file| file.0 <= position) - 1];
        (file, position - start)
    }

    /// The bytes of one of several equal parts, whose length is a multiple of `unit`.
    pub fn part(&self, [index, count]: [u64; 2], unit: u64) -> Range<u64> {
        let length = self.length.div_ceil(count).next_multiple_of(unit);
        index * length..(index + 1) * length
    }
}
