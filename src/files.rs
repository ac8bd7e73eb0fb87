//! Reading and writing users' files. A save replaces the old file only once the new one is whole.

use std::ffi::OsStr;
use std::fmt;
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::error::{Error, Kind, Result, quoted};
use crate::fork;
use crate::memory::{heap, with_write_signals_blocked};

/// The local path that a file name or a `file://` address stands for.
pub fn local_path(name: &[u8]) -> Result<&Path> {
    let name = name.strip_prefix(b"file://").unwrap_or(name);
    ensure!(name.len() < libc::PATH_MAX as usize, "a file name of {} bytes is too long", name.len());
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

/// A file whose reads and writes let a fork happen, since on a pipe they may wait for the child.
pub struct Patient(File);

impl Read for Patient {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        fork::outside(|| self.0.read(buffer))
    }
}

impl Write for Patient {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        fork::outside(|| self.0.write(buffer))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Opens a file, and gives its length unless it is a pipe or a device.
pub fn open(path: &Path) -> Result<(BufReader<Patient>, Option<u64>)> {
    OpenFile::open(path).map(|opened| (BufReader::new(Patient(opened.file)), opened.length))
}

pub fn read_all(path: &Path) -> Result<Vec<u8>> {
    const PIECE: usize = 1 << 16;
    let (mut reader, length) = open(path)?;
    let mut bytes = heap::with_capacity(length.unwrap_or(0) as usize + PIECE)?;
    loop {
        heap::reserve(&mut bytes, PIECE)?;
        let count = reader.by_ref().take(PIECE as u64).read_to_end(&mut bytes);
        if count.map_err(|error| failure("read", path, error))? == 0 {
            return Ok(bytes);
        }
    }
}

/// The path itself, or if it is a folder the files in it that are not hidden, in the order of their names.
pub fn within(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let failed = |error| failure("list", path, error);
    let entries = fs::read_dir(path).map_err(failed)?;
    let mut paths = heap::try_collect(entries.map(|entry| entry.map(|entry| entry.path()).map_err(failed)))?;
    paths.retain(|path| {
        !path.is_dir() && path.file_name().is_some_and(|name| !name.as_bytes().starts_with(b"."))
    });
    paths.sort_unstable();
    Ok(paths)
}

/// A file that stays open between calls. It prints as its name.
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

    pub fn create(path: &Path) -> Result<Self> {
        Self::new(path, "write", |path| File::create(path))
    }

    fn new(path: &Path, verb: &str, open: fn(&Path) -> io::Result<File>) -> Result<Self> {
        let file = fork::outside(|| open(path)).map_err(|error| failure(verb, path, error))?;
        let metadata = file.metadata().map_err(|error| failure(verb, path, error))?;
        if metadata.is_dir() {
            return Err(failure(verb, path, ErrorKind::IsADirectory.into()));
        }
        Ok(Self { file, path: path.to_owned(), length: metadata.is_file().then_some(metadata.len()) })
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

impl fmt::Display for OpenFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&shown(&self.path))
    }
}

/// Where [`save`] sends its bytes.
pub type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// Writes what `produce` gives to `path`. If that fails, a regular file that was there is unchanged.
pub fn save(path: &Path, produce: impl FnOnce(Sink) -> Result<()>) -> Result<()> {
    let failed = |error| failure("write", path, error);
    let write = |file: File| {
        let mut writer = BufWriter::new(Patient(file));
        produce(&mut |bytes| writer.write_all(bytes).map_err(failed))?;
        writer.into_inner().map_err(|error| failed(error.into_error()))
    };
    with_write_signals_blocked(|| {
        let Some((draft, file)) = Draft::beside(path).map_err(failed)? else {
            return write(fork::outside(|| File::create(path)).map_err(failed)?).map(drop);
        };
        let Patient(file) = write(file)?;
        // Some file systems report a full disk only now.
        fork::outside(|| file.sync_data()).map_err(failed)?;
        fs::rename(&draft.path, &draft.destination).map_err(failed)
    })
}

/// A new file that is renamed to its destination once it is whole, and otherwise removed.
struct Draft {
    path: PathBuf,
    destination: PathBuf,
}

impl Draft {
    /// Gives nothing if `path` must be written in place: it is a pipe or a device, or its folder is read-only.
    fn beside(path: &Path) -> io::Result<Option<(Self, File)>> {
        static DRAFTS: AtomicU64 = AtomicU64::new(0);
        let old = fs::metadata(path).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Ok(None);
        }
        if old.is_some() {
            // Renaming over a file would get around its permissions.
            OpenOptions::new().append(true).open(path)?;
        }
        let mut destination = path.to_owned();
        for _ in 0..40 {
            // A link in /proc names an open file, which the caller expects to receive the bytes.
            if destination.starts_with("/proc") || destination.starts_with("/dev/fd") {
                return Ok(None);
            }
            let Ok(target) = fs::read_link(&destination) else { break };
            destination = destination.with_file_name("").join(target);
        }
        let (path, file) = loop {
            let name = format!(".mxkeel-{}-{}.tmp", std::process::id(), DRAFTS.fetch_add(1, Relaxed));
            let path = destination.with_file_name(name);
            match File::create_new(&path) {
                Ok(file) => break (path, file),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) if error.kind() == ErrorKind::PermissionDenied && old.is_some() => {
                    return Ok(None);
                }
                Err(error) => return Err(error),
            }
        };
        let draft = Self { path, destination };
        if let Some(old) = old {
            // Not every file system has permissions.
            _ = file.set_permissions(old.permissions());
        }
        Ok(Some((draft, file)))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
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
