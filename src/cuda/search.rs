//! Finds NVIDIA's optional libraries, which pip installs where the system's loader doesn't look.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::sys::loader::{Library, file_holding};

/// The folders of pip's `nvidia` package that hold libraries.
const PIP_FOLDERS: [&str; 4] = ["cu13/lib", "cublas/lib", "cudnn/lib", "cuda_nvrtc/lib"];

/// Opens the first copy that there is: one that is loaded, one on `LD_LIBRARY_PATH`, pip's, the system's.
///
/// A process can hold only one copy. pip's comes before the system's because a PyTorch that is imported
/// later works with no other. The error is the loader's explanation.
pub fn open(name: &str) -> Result<Library, String> {
    if let Some(library) = Library::loaded(name) {
        return Ok(library);
    }
    let chosen = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let chosen = std::env::split_paths(&chosen).filter(|folder| !folder.as_os_str().is_empty());
    let installed =
        site_packages().into_iter().flat_map(|root| PIP_FOLDERS.map(|each| root.join("nvidia").join(each)));
    let found = chosen.chain(installed).map(|folder| folder.join(name)).find(|path| path.exists());
    Library::open(found.as_deref().unwrap_or(name.as_ref()))
}

/// The folders of Python packages that this library, or any other in the process, was loaded from.
fn site_packages() -> Vec<PathBuf> {
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let mapped = maps.split(|&byte| byte == b'\n').filter_map(|line| {
        Some(Path::new(OsStr::from_bytes(&line[line.iter().position(|&byte| byte == b'/')?..])))
    });
    let (own, mut roots) = (file_holding(site_packages as *const _), Vec::new());
    for folder in own.as_deref().into_iter().chain(mapped).flat_map(Path::ancestors) {
        let holds_packages = folder.ends_with("site-packages") || folder.ends_with("dist-packages");
        if holds_packages && !roots.iter().any(|root| root == folder) {
            roots.push(folder.to_owned());
        }
    }
    roots
}
