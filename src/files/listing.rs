//! The files that a folder or a pattern stands for.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use regex_lite::RegexBuilder;

use super::{failure, shown};
use crate::error::{Error, Kind, Result};
use crate::memory::heap;

/// The most bytes of a compiled pattern, which the heap's reserve can hold.
const MAX_PATTERN_SIZE: usize = 1 << 16;

/// The file itself, the files of a folder or, if there is neither, those whose names match the path's last part
/// as a regular expression.
pub fn named_by(path: &Path) -> Result<Vec<PathBuf>> {
    if path.is_dir() {
        return within(path, |_| true);
    }
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let is_missing = || path.symlink_metadata().is_err() && folder.is_dir();
    let Some(name) = path.file_name().and_then(|name| name.to_str()).filter(|_| is_missing()) else {
        return Ok(vec![path.to_owned()]);
    };
    let found = match RegexBuilder::new(&format!("^(?:{name})$")).size_limit(MAX_PATTERN_SIZE).build() {
        Ok(pattern) => within(folder, |name| pattern.is_match(&String::from_utf8_lossy(name)))?,
        Err(_) => Vec::new(),
    };
    match found[..] {
        [] if name.contains(['*', '?', '[', '{']) => Err(Error::new(
            Kind::Io,
            format!("no file matches {}; a pattern is a regular expression, such as part-.*", shown(path)),
        )),
        [] => Ok(vec![path.to_owned()]),
        _ => Ok(found),
    }
}

/// The wanted files of a folder that are not hidden, in the order of their names.
fn within(folder: &Path, is_wanted: impl Fn(&[u8]) -> bool) -> Result<Vec<PathBuf>> {
    let (failed, mut paths) = (|error| failure("list", folder, error), Vec::new());
    for entry in fs::read_dir(folder).map_err(failed)? {
        heap::check()?;
        let entry = entry.map_err(failed)?;
        let (name, path) = (entry.file_name(), entry.path());
        if !name.as_bytes().starts_with(b".") && is_wanted(name.as_bytes()) && !path.is_dir() {
            heap::push(&mut paths, path)?;
        }
    }
    paths.sort_unstable();
    Ok(paths)
}
