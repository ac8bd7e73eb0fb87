//! Reading and writing users' files. A save replaces the old file only once the new one is whole.

use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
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
    let file = fork::outside(|| File::open(path)).map_err(|error| failure("open", path, error))?;
    let metadata = file.metadata().map_err(|error| failure("open", path, error))?;
    if metadata.is_dir() {
        return Err(failure("open", path, ErrorKind::IsADirectory.into()));
    }
    Ok((BufReader::new(Patient(file)), metadata.is_file().then_some(metadata.len())))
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
