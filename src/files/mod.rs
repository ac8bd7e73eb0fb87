//! Reading and writing users' files.

mod listing;
mod lock;
mod save;

use std::ffi::OsStr;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

pub use listing::named_by;
pub use save::{Sink, save, save_with};

use crate::error::{Error, Kind, Result, quoted};
use crate::fork;
use crate::memory::heap;
use crate::sys::signals::with_write_signals_blocked;

/// The local path that a file name or a `file://` address stands for.
pub fn local_path(name: &[u8]) -> Result<&Path> {
    let name = name.strip_prefix(b"file://").unwrap_or(name);
    ensure!(name.len() < crate::sys::file::MAX_PATH, "a file name of {} bytes is too long", name.len());
    let path = Path::new(OsStr::from_bytes(name));
    if ["s3://", "hdfs://", "http://", "https://"].iter().any(|scheme| name.starts_with(scheme.as_bytes())) {
        return Err(Error::not_implemented(format!(
            "{} is not a local file; download it first",
            shown(path)
        )));
    }
    Ok(path)
}

pub fn shown(path: &Path) -> String {
    quoted(&path.to_string_lossy())
}

pub fn failure(verb: &str, path: &Path, error: io::Error) -> Error {
    Error::new(Kind::Io, format!("can't {verb} {}: {error}", shown(path)))
}

/// Whether there is something other than a regular file at `path`, such as a pipe or a device.
pub fn is_stream(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|metadata| !metadata.is_file())
}

/// Opens a file that [`save`] leaves alone until it is closed, and gives its length unless it is a pipe or a device.
pub fn open(path: &Path) -> Result<(BufReader<OpenFile>, Option<u64>)> {
    let file = OpenFile::between_saves(path)?;
    let length = file.length;
    Ok((BufReader::new(file), length))
}

/// The bytes of one [`save`], even if another is under way.
pub fn read_all(path: &Path) -> Result<Vec<u8>> {
    OpenFile::between_saves(path)?.read_all()
}

/// An open file. It prints as its name.
///
/// A regular file is read and written at given positions, so threads and forked children don't disturb each other,
/// and a lock may be held meanwhile. A pipe or a device is taken in order, and lets a fork happen.
pub struct OpenFile {
    file: File,
    path: PathBuf,
    /// The length when it was opened, unless it is a pipe or a device.
    pub length: Option<u64>,
}

impl OpenFile {
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(path, "open", |path| File::open(path))
    }

    /// Refuses a pipe without waiting for its writer, so a lock may be held meanwhile.
    pub fn open_regular(path: &Path) -> Result<Self> {
        let is_refused = is_stream(path) && !path.is_dir();
        ensure!(!is_refused, "{} is a pipe or a device, but must be a regular file", shown(path));
        Self::open(path)
    }

    pub fn create(path: &Path) -> Result<Self> {
        Self::new(path, "write", |path| File::create(path))
    }

    fn between_saves(path: &Path) -> Result<Self> {
        if is_stream(path) {
            return Self::open(path);
        }
        Self::new(path, "open", |path| File::open(path).inspect(lock::for_loading))
    }

    fn new(path: &Path, verb: &str, open: fn(&Path) -> io::Result<File>) -> Result<Self> {
        let file = if is_stream(path) { fork::outside(|| open(path)) } else { open(path) };
        let file = file.map_err(|error| failure(verb, path, error))?;
        let metadata = file.metadata().map_err(|error| failure(verb, path, error))?;
        if metadata.is_dir() {
            return Err(failure(verb, path, ErrorKind::IsADirectory.into()));
        }
        Ok(Self { file, path: path.to_owned(), length: metadata.is_file().then_some(metadata.len()) })
    }

    /// Lets a fork happen during `work` on a pipe, which may wait for the child.
    fn waiting<T>(&self, work: impl FnOnce(&File) -> T) -> T {
        if self.length.is_some() { work(&self.file) } else { fork::outside(|| work(&self.file)) }
    }

    pub fn read_all(mut self) -> Result<Vec<u8>> {
        const PIECE: usize = 1 << 16;
        let mut bytes = heap::with_capacity(self.length.unwrap_or(0) as usize + PIECE)?;
        loop {
            heap::reserve(&mut bytes, PIECE)?;
            let count = self.by_ref().take(PIECE as u64).read_to_end(&mut bytes);
            if count.map_err(|error| failure("read", &self.path, error))? == 0 {
                return Ok(bytes);
            }
        }
    }

    /// False if the file is known to have fewer bytes. It may have grown since it was opened.
    pub fn may_reach(&self, end: u64) -> Result<bool> {
        let now = || self.file.metadata().map_err(|error| failure("read", &self.path, error));
        Ok(self.length.is_none_or(|length| end <= length) || end <= now()?.len())
    }

    /// Fills `buffer` unless the file ends first, and returns how many bytes there were.
    pub fn read_at(&self, buffer: &mut [u8], position: u64) -> Result<usize> {
        let mut done = 0;
        while done < buffer.len() {
            let count = match self.length {
                Some(_) => self.file.read_at(&mut buffer[done..], position + done as u64),
                None => fork::outside(|| (&self.file).read(&mut buffer[done..])),
            };
            match count {
                Ok(0) => break,
                Ok(count) => done += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(failure("read", &self.path, error)),
            }
        }
        Ok(done)
    }

    /// For bytes that were there when the file was opened.
    pub fn read_exactly(&self, buffer: &mut [u8], position: u64) -> Result<()> {
        match self.read_at(buffer, position)? == buffer.len() {
            true => Ok(()),
            false => Err(Error::bad_file(format!("{self} has become shorter since it was opened"))),
        }
    }

    /// Writes at the end of the file, which is at `end`. If that fails, a regular file is cut back to there.
    pub fn append_at(&self, bytes: &[u8], end: u64) -> Result<()> {
        let written = with_write_signals_blocked(|| match self.length {
            Some(_) => self.file.write_all_at(bytes, end).inspect_err(|_| _ = self.file.set_len(end)),
            None => fork::outside(|| (&self.file).write_all(bytes)),
        });
        written.map_err(|error| failure("write", &self.path, error))
    }
}

impl Read for OpenFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.waiting(|mut file| file.read(buffer))
    }
}

impl Write for &OpenFile {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.waiting(|mut file| file.write(buffer))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Display for OpenFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&shown(&self.path))
    }
}

/// Says what a file that starts with `start` is, if it is something that people mistake for a model file.
pub fn recognize(start: &[u8]) -> Option<&'static str> {
    let text = start.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(start).trim_ascii_start();
    Some(match text {
        [] if start.is_empty() => "empty",
        _ if text.starts_with(b"version https://git-lfs") => {
            "a Git LFS pointer; run `git lfs pull` to get the real file"
        }
        _ if text.starts_with(save::UNFINISHED) => "left by a save that was interrupted",
        [b'<', ..] => "an HTML or XML page; the download probably failed",
        [b'P', b'K', 3, 4, ..] => "a zip archive; unpack it first",
        [0x1F, 0x8B, ..] => "a gzip archive; unpack it first",
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => "a NumPy .npy file",
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] => "UTF-16 text; save it as UTF-8",
        [b'{', ..] => "JSON, like a symbol file; are the symbol and .params files swapped?",
        [0x12, 0x01, ..] => "a .params file; are the symbol and .params files swapped?",
        _ => return None,
    })
}
