fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    list_ptx().expect("kernels/ptx could not be listed");
    if std::env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("linux") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmxnet.so");
        // Worker threads and fork handlers point into the library, so `dlclose` must not unmap it.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    }
}

/// Writes the list of embedded PTX files that src/cuda/ptx.rs includes.
fn list_ptx() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=kernels/ptx");
    let mut rows = Vec::new();
    for file in std::fs::read_dir("kernels/ptx")? {
        if let Some(name) = file?.file_name().to_string_lossy().strip_suffix(".ptx") {
            let path = format!(r#"concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/ptx/{name}.ptx")"#);
            rows.push(format!(r#"("{name}", concat!(include_str!({path}), "\0"))"#));
        }
    }
    rows.sort();
    let directory = std::path::PathBuf::from(std::env::var_os("OUT_DIR").unwrap_or_default());
    std::fs::write(directory.join("ptx.rs"), format!("&[{}]", rows.join(",\n")))
}
