//! The files of a data set, taken as one run of bytes. Only one of them is open at a time.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::PoisonError;

use super::address::Address;
use crate::error::{Result, quoted};
use crate::files::{self, OpenFile};
use crate::memory::heap;
use crate::sync::RwLock;

pub struct Dataset {
    /// Each with the position of its first byte.
    paths: Vec<(u64, PathBuf)>,
    length: u64,
    /// The file that was read last, and its place among the paths.
    current: RwLock<Option<(usize, OpenFile)>>,
}

impl Dataset {
    pub fn open(address: Address) -> Result<Self> {
        let (mut paths, mut length, mut current) = (Vec::new(), 0, None);
        for name in address.each_name() {
            for path in files::named_by(files::local_path(name.as_bytes())?)? {
                // The program may change its directory before the file is opened again.
                let path = std::path::absolute(&path).unwrap_or(path);
                let size = switch(&mut current, paths.len(), &path)?.length.unwrap_or(0);
                heap::push(&mut paths, (length, path))?;
                heap::check()?;
                length += size;
            }
        }
        ensure!(!paths.is_empty(), "there are no files at {}", quoted(address.names));
        Ok(Self { paths, length, current: RwLock::new(current) })
    }

    /// Gives `visit` each file in turn, and the position of its first byte.
    pub fn for_each_file(&self, mut visit: impl FnMut(&OpenFile, u64) -> Result<()>) -> Result<()> {
        (0..self.paths.len())
            .try_for_each(|index| self.with_file(index, |file| visit(file, self.paths[index].0)))
    }

    /// Gives `read` the file that holds a byte, and the byte's position there.
    pub fn read<T>(&self, position: u64, read: impl FnOnce(&OpenFile, u64) -> Result<T>) -> Result<T> {
        let index = self.index_of(position);
        self.with_file(index, |file| read(file, position - self.paths[index].0))
    }

    /// For messages: the name of the file that holds a byte, and the byte's position there.
    pub fn locate(&self, position: u64) -> (String, u64) {
        let (start, path) = &self.paths[self.index_of(position)];
        (files::shown(path), position - start)
    }

    /// Which of the files holds a byte.
    pub fn index_of(&self, position: u64) -> usize {
        self.paths.partition_point(|path| path.0 <= position) - 1
    }

    /// The position after the file that holds a byte.
    pub fn end_of_file(&self, position: u64) -> u64 {
        self.paths.get(self.index_of(position) + 1).map_or(self.length, |path| path.0)
    }

    /// Threads read the open file at once, and take turns to open another.
    fn with_file<T>(&self, index: usize, work: impl FnOnce(&OpenFile) -> Result<T>) -> Result<T> {
        if let Some((open, file)) = &*self.current.read().unwrap_or_else(PoisonError::into_inner)
            && *open == index
        {
            return work(file);
        }
        let mut current = self.current.write().unwrap_or_else(PoisonError::into_inner);
        work(switch(&mut current, index, &self.paths[index].1)?)
    }

    /// The bytes of one of several equal parts, whose length is a multiple of `unit`.
    pub fn part(&self, [index, count]: [u64; 2], unit: u64) -> Range<u64> {
        let length = self.length.div_ceil(count).next_multiple_of(unit);
        index * length..(index + 1) * length
    }
}

/// Closes the open file before it opens another, so that no second descriptor is needed.
fn switch<'a>(current: &'a mut Option<(usize, OpenFile)>, index: usize, path: &Path) -> Result<&'a OpenFile> {
    let file = match current.take().filter(|open| open.0 == index) {
        Some((_, file)) => file,
        None => OpenFile::open_regular(path)?,
    };
    Ok(&current.insert((index, file)).1)
}
