//! Saves that reach the very file that was named, and leave its old bytes if they fail.
//!
//! A new file is written under another name and then renamed. An old one must be overwritten, since open
//! descriptors, hard links and mounts refer to it and not to its name. So all that can be known to fail is tried
//! first, and a copy of the old bytes is made. That copy has the name meanwhile, in case the process is killed.

use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, BufWriter, ErrorKind, Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{OpenFile, failure, is_stream, lock, shown};
use crate::error::{Error, Kind, Result};
use crate::sys;
use crate::sys::signals::with_write_signals_blocked;

/// What a file starts with while it is being overwritten, so that a mix of old and new never loads.
pub(super) const UNFINISHED: &[u8; 8] = b"\0partial";

/// Where [`save`] sends its bytes.
pub type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

type Producer<'a> = &'a dyn Fn(&mut dyn Write) -> Result<()>;

/// Writes what `produce` gives to `path`. If that fails, a regular file that was there has its old bytes.
/// `produce` may be called twice, and must give as many bytes each time.
pub fn save(path: &Path, produce: impl Fn(Sink) -> Result<()>) -> Result<()> {
    save_with(path, &|out| produce(&mut |bytes| out.write_all(bytes).map_err(unwritable(path))))
}

/// [`save`] for a producer that needs a writer. It steps outside the fork gate only if the path [`is_stream`].
pub fn save_with(path: &Path, produce: Producer) -> Result<()> {
    with_write_signals_blocked(|| {
        if is_stream(path) {
            return write_buffered(&OpenFile::create(path)?, path, produce);
        }
        match open_in_turn(path) {
            Ok((file, old)) => replace(path, &file, &old, produce),
            Err(error) if error.kind() == ErrorKind::NotFound => create(path, produce),
            Err(error) => Err(unwritable(path)(error)),
        }
    })
}

fn unwritable(path: &Path) -> impl Fn(io::Error) -> Error + Copy {
    move |error| failure("write", path, error)
}

fn write_buffered(target: impl Write, path: &Path, produce: Producer) -> Result<()> {
    let mut writer = BufWriter::new(target);
    produce(&mut writer)?;
    writer.flush().map_err(unwritable(path))
}

fn create(path: &Path, produce: Producer) -> Result<()> {
    let (failed, destination) = (unwritable(path), without_links(path));
    let draft = Temporary::beside(&destination, 0o666).map_err(failed)?;
    write_buffered(&draft.file, path, produce)?;
    // Some file systems report a full disk only now.
    draft.file.sync_data().map_err(failed)?;
    fs::rename(&draft.path, destination).map_err(failed)
}

/// Opens an old file once no other save is at work on it.
fn open_in_turn(path: &Path) -> io::Result<(File, Metadata)> {
    // Some file systems give a file no steady number.
    let mut attempts = 0..100;
    loop {
        let open = |reads| OpenOptions::new().read(reads).write(true).open(path);
        let file = open(true).or_else(|_| open(false))?;
        lock::exclude_saves(&file);
        // Otherwise this is the backup of the save that was waited for.
        let metadata = file.metadata()?;
        if is_named(&metadata, path) || attempts.next().is_none() {
            return Ok((file, metadata));
        }
    }
}

fn is_named(file: &Metadata, path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|named| (named.dev(), named.ino()) == (file.dev(), file.ino()))
}

/// Follows symbolic links, even to a file that doesn't exist yet.
fn without_links(path: &Path) -> PathBuf {
    let next = |path: &PathBuf| Some(path.parent()?.join(fs::read_link(path).ok()?));
    std::iter::successors(Some(path.to_owned()), next).take(41).last().unwrap_or_default()
}

fn replace(path: &Path, file: &File, old: &Metadata, produce: Producer) -> Result<()> {
    let (failed, mut counter) = (unwritable(path), Counter(0));
    produce(&mut counter)?;
    // Cutting the file to its own length frees the space that was reserved.
    let give_up = |error| {
        _ = file.set_len(old.len());
        _ = old.modified().and_then(|time| file.set_modified(time));
        error
    };
    let is_reserved = sys::file::reserve(file, counter.0).map_err(failed).map_err(give_up)?;
    // A descriptor in /proc may stand for a file that has no name.
    let name = Some(without_links(path)).filter(|name| is_named(old, name));
    let mut backup = match Backup::of(file, old, name) {
        Ok(backup) => Some(backup),
        // With the space in hand, only a broken device could fail the write.
        Err(_) if is_reserved => None,
        Err(error) => return Err(give_up(failure("keep a copy of the old", path, error))),
    };
    lock::exclude_loads(file);
    let outcome = overwrite(file, path, produce);
    let Some(backup) = &mut backup else { return outcome };
    if let Err(error) = &outcome {
        let restore: Producer = &|out| copy(&backup.copy.file, out).map_err(failed);
        if overwrite(file, path, restore).is_err() {
            return Err(backup.keep(error));
        }
    }
    let returned = backup.return_name().map_err(failed);
    outcome.map_err(give_up).and(returned)
}

/// Writes the first bytes last.
fn overwrite(mut file: &File, path: &Path, produce: Producer) -> Result<()> {
    let (failed, mut writer) = (unwritable(path), Marking { file, start: Vec::new() });
    file.rewind().map_err(failed)?;
    write_buffered(&mut writer, path, produce)?;
    file.stream_position()
        .and_then(|end| file.set_len(end))
        .and_then(|()| file.write_all_at(&writer.start, 0))
        .and_then(|()| file.sync_data())
        .map_err(failed)
}

/// Holds back the first bytes, and writes [`UNFINISHED`] in their place.
struct Marking<'a> {
    file: &'a File,
    start: Vec<u8>,
}

impl Write for Marking<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mark = &UNFINISHED[self.start.len()..];
        if mark.is_empty() {
            return self.file.write(bytes);
        }
        let count = self.file.write(&mark[..mark.len().min(bytes.len())])?;
        self.start.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Counter(u64);

impl Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn copy(mut source: &File, target: &mut (impl Write + ?Sized)) -> io::Result<()> {
    source.rewind()?;
    io::copy(&mut source, target).map(drop)
}

/// The old bytes of a file.
struct Backup {
    copy: Temporary,
    /// The file's name, if the copy has taken it. The copy's path then leads to the file.
    borrowed_name: Option<PathBuf>,
}

impl Backup {
    /// Puts the copy beside the file or, if that folder is read-only or full, with the system's temporary files.
    fn of(file: &File, old: &Metadata, name: Option<PathBuf>) -> io::Result<Self> {
        let copy_beside = |path: &Path| {
            let mut temporary = Temporary::beside(path, 0o600)?;
            copy(file, &mut temporary.file)?;
            temporary.file.sync_data().map(|()| temporary)
        };
        if let Some(name) = name
            && let Ok(mut copy) = copy_beside(&name)
        {
            // A mount point can't be renamed.
            let is_borrowed = copy.take_name(&name, old).is_ok();
            return Ok(Self { copy, borrowed_name: is_borrowed.then_some(name) });
        }
        // Unlike /tmp, /var/tmp is not kept in memory.
        let folder = std::env::var_os("TMPDIR").filter(|folder| !folder.is_empty());
        let copy = copy_beside(&PathBuf::from(folder.unwrap_or("/var/tmp".into())).join("file"))?;
        Ok(Self { copy, borrowed_name: None })
    }

    fn return_name(&self) -> io::Result<()> {
        self.borrowed_name.as_ref().map_or(Ok(()), |name| fs::rename(&self.copy.path, name))
    }

    /// For a file that can't be restored: leaves the copy where it is, and says where that is.
    fn keep(&mut self, error: &Error) -> Error {
        if self.borrowed_name.is_some() {
            return error.clone();
        }
        let place = shown(&std::mem::take(&mut self.copy.path));
        Error::new(Kind::Io, format!("the file is damaged, and its old bytes are in {place}, after {error}"))
    }
}

/// A new file, whose name is removed when it is dropped.
struct Temporary {
    file: File,
    path: PathBuf,
}

impl Temporary {
    fn beside(other: &Path, mode: u32) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create_new(true).mode(mode);
        unused_name(other, |path| options.open(path)).map(|(file, path)| Self { file, path })
    }

    /// Takes the place of the file that has `name`, which is then at `self.path`. The name is never absent.
    fn take_name(&mut self, name: &Path, old: &Metadata) -> io::Result<()> {
        // Only root may give a file away, and not every file system has owners or permissions.
        _ = fchown(&self.file, Some(old.uid()), None);
        let mask = if fchown(&self.file, None, Some(old.gid())).is_ok() { 0o777 } else { 0o707 };
        _ = self.file.set_permissions(Permissions::from_mode(old.mode() & mask));
        lock::exclude_saves(&self.file);
        match sys::file::exchange(&self.path, name) {
            // NFS has no exchange.
            Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => {
                let ((), link) = unused_name(name, |link| fs::hard_link(name, link))?;
                fs::rename(&self.path, name).inspect_err(|_| _ = fs::remove_file(&link))?;
                self.path = link;
            }
            outcome => outcome?,
        }
        // After a power cut, the disk must not show the file half written under its own name.
        _ = File::open(name.with_file_name(".")).and_then(|folder| folder.sync_all());
        Ok(())
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

/// Has `make` put something at a hidden name in the folder of `other`.
fn unused_name<T>(other: &Path, make: impl Fn(&Path) -> io::Result<T>) -> io::Result<(T, PathBuf)> {
    static NAMES: AtomicU64 = AtomicU64::new(0);
    loop {
        let name = format!(".mxkeel-{}-{}.tmp", std::process::id(), NAMES.fetch_add(1, Relaxed));
        let path = other.with_file_name(name);
        match make(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            outcome => return outcome.map(|made| (made, path)),
        }
    }
}
