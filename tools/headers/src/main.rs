//! Writes `include/` from `src/capi` with cbindgen, or with `--check` fails if it is not current.
//!
//! cbindgen makes one header of everything. This deals its declarations out to MXNet 1.9.1's paths, and adds
//! the default arguments that C++ callers rely on. Types go in one header that the others of MXNet include.

use std::error::Error;
use std::fs;
use std::path::Path;

use cbindgen::{Builder, Config, DocumentationStyle, Language, Style};

/// Each header, its first comment, and the prefixes of its functions. The first match wins.
const HEADERS: [(&str, &str, &[&str]); 6] = [
    ("mxkeel.h", "What mxkeel adds to MXNet's C API.", &["MXKeel", "MXKEEL"]),
    ("mxnet/c_predict_api.h", "Inference with a saved model.", &["MXPred", "MXNDList"]),
    ("nnvm/c_api.h", "NNVM's names for operators and symbols.", &["NN"]),
    ("mxnet/runtime/c_runtime_api.h", "Packed functions.", &["MXNet"]),
    (
        "mxnet/c_api_test.h",
        "Functions that MXNet's own tests use.",
        &["MXGetEnv", "MXSetEnv", "MXBuildSubgraph", "MXSetSubgraph", "MXRemoveSubgraph", "MXTVMBridge"],
    ),
    ("mxnet/c_api.h", "MXNet 1.9.1's C API.", &["MX"]),
];
const TYPES: &str = "mxnet/c_api_types.h";

const CONVENTIONS: &str = "\
 * A function returns 0, or -1 with a message in MXGetLastError; it never ends the process.
 * The caller must free every handle that it gets. A string or a list that a function returns stays
 * valid until the same thread next calls one that returns another, unless its comment says more.";

const PRELUDE: &str = "\
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifndef MXNET_DLL
#define MXNET_DLL
#endif
#ifndef NNVM_DLL
#define NNVM_DLL
#endif

/* Gives a parameter a default in C++. */
#undef DEFAULT
#ifdef __cplusplus
#define DEFAULT(x) = x
#else
#define DEFAULT(x)
#endif";

/// `mxkeel.h` includes no other header of ours, so that it can be used beside 1.9.1's.
const KEEL_PRELUDE: &str = "\
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if !defined(MXKEEL_MXNET_C_API_TYPES_H_) && !defined(MXNET_C_API_H_)
typedef void *NDArrayHandle;
typedef void *SymbolHandle;
#endif";

/// The last parameters of these functions have these defaults in C++.
const DEFAULTS: [(&str, &[&str]); 8] = [
    ("MXFuncGetInfo", &["NULL"]),
    ("MXSymbolGetAtomicSymbolInfo", &["NULL"]),
    ("MXCreateCachedOpEX", &["false"]),
    ("MXKVStoreGetNumDeadNode", &["60"]),
    ("MXEnginePushAsync", &["NULL", "0", "NULL", "false"]),
    ("MXEnginePushAsyncND", &["NULL", "0", "NULL", "false"]),
    ("MXEnginePushSync", &["NULL", "0", "NULL"]),
    ("MXEnginePushSyncND", &["NULL", "0", "NULL"]),
];

/// Types that no function mentions, but programs use.
const EXTRA_TYPES: [&str; 20] = [
    "MXKeelDeviceType",
    "MXKeelDType",
    "NativeOpInfo",
    "NDArrayOpInfo",
    "mx_float",
    "AtomicSymbolHandle",
    "CustomOpPropCallbacks",
    "CustomOpCallbacks",
    "CustomFunctionCallbacks",
    "CustomOpDelFunc",
    "CustomOpListFunc",
    "CustomOpInferShapeFunc",
    "CustomOpInferTypeFunc",
    "CustomOpBwdDepFunc",
    "CustomOpCreateFunc",
    "CustomOpFBFunc",
    "CustomFunctionBwdFunc",
    "CustomFunctionDelFunc",
    "CustomOpInferStorageTypeFunc",
    "CustomOpBackwardInferStorageTypeFunc",
];

fn declarations(root: &Path) -> Result<String, Box<dyn Error>> {
    let mut config = Config {
        language: Language::C,
        style: Style::Both,
        documentation_style: DocumentationStyle::Doxy,
        no_includes: true,
        usize_is_size_t: true,
        line_length: 110,
        ..Config::default()
    };
    config.export.include = EXTRA_TYPES.map(String::from).into();
    let mut text = Vec::new();
    Builder::new().with_config(config).with_src(root.join("src/capi/mod.rs")).generate()?.write(&mut text);
    Ok(String::from_utf8(text)?)
}

/// Splits at the blank lines that follow a whole declaration, each into its comment and its code.
fn items(text: &str) -> Vec<(&str, &str)> {
    let (mut items, mut start) = (Vec::new(), 0);
    for end in text.match_indices("\n\n").map(|(end, _)| end).chain([text.len()]) {
        let item = text[start..end].trim();
        let (comment, code) = item.split_at(if item.starts_with("/**") {
            item.find("*/\n").map_or(0, |end| end + 3)
        } else {
            0
        });
        if code.starts_with("#define")
            || (code.ends_with(';') && code.matches('{').count() == code.matches('}').count())
        {
            items.push((comment, code));
            start = end;
        }
    }
    items
}

/// The name that a declaration gives to a function, a constant or a type.
fn name(code: &str) -> &str {
    let head = match code.strip_prefix("#define ") {
        Some(rest) => rest.split(' ').next(),
        None => code.split(['(', '{', ';']).next(),
    };
    head.unwrap_or_default().trim_end().rsplit([' ', '*']).next().unwrap_or_default()
}

/// Drops the underscore of an unused Rust parameter, adds defaults, and fills the lines.
fn function(code: &str) -> String {
    let (head, rest) = code.split_once('(').unwrap_or_default();
    let parameters = rest.trim_end_matches(");").split(',');
    let mut parameters: Vec<String> =
        parameters.map(|text| text.trim().replace(" _", " ").replace("*_", "*")).collect();
    let defaults =
        DEFAULTS.iter().find(|(function, _)| *function == name(code)).map_or(&[][..], |entry| entry.1);
    for (parameter, default) in parameters.iter_mut().rev().zip(defaults.iter().rev()) {
        *parameter += &format!(" DEFAULT({default})");
    }
    let mut text = format!("{head}(");
    for (position, parameter) in parameters.iter().enumerate() {
        let is_full = text.lines().last().map_or(0, str::len) + parameter.len() > 106;
        text += [["", "\n    "], [", ", ",\n    "]][position.min(1)][usize::from(is_full)];
        text += parameter;
    }
    text + ");"
}

fn header(path: &str, comment: &str, prelude: &str, items: &[String]) -> String {
    let guard = format!("MXKEEL_{}_", path.replace(['/', '.'], "_").to_uppercase());
    let body = items.join("\n\n");
    format!(
        "/* {comment}\n *\n * Made by `make headers` from src/capi. SPDX-License-Identifier: Apache-2.0\n */\n\
         #ifndef {guard}\n#define {guard}\n\n{prelude}\n\n\
         #ifdef __cplusplus\nextern \"C\" {{\n#endif\n\n{body}\n\n#ifdef __cplusplus\n}}\n#endif\n\n#endif\n"
    )
}

fn main() -> Result<(), Box<dyn Error>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let text = declarations(&root)?;
    let (mut types, mut dealt) = (Vec::new(), HEADERS.map(|_| Vec::new()));
    for (comment, code) in items(&text) {
        let is_function = !code.starts_with("typedef") && !code.starts_with("#define");
        let item = format!("{comment}{}", if is_function { function(code) } else { code.into() });
        let owner = HEADERS
            .iter()
            .position(|(.., prefixes)| prefixes.iter().any(|prefix| name(code).starts_with(prefix)));
        match owner {
            Some(owner) if is_function || owner == 0 => {
                // As in 1.9.1, the predict API can be used alone.
                if name(code) == "MXGetLastError" {
                    dealt[1].push(item.clone());
                }
                dealt[owner].push(item);
            }
            _ if code.starts_with("typedef") => types.push(item),
            _ => return Err(format!("no header takes {code}").into()),
        }
    }
    let mut files = vec![(TYPES, header(TYPES, "The types that the other headers share.", PRELUDE, &types))];
    for ((path, summary, _), items) in HEADERS.iter().zip(&dealt) {
        let prelude = match path.matches('/').count() {
            0 => KEEL_PRELUDE.into(),
            depth => format!("#include \"{}{TYPES}\"", "../".repeat(depth)),
        };
        files.push((path, header(path, &format!("{summary}\n *\n {CONVENTIONS}"), &prelude, items)));
    }
    let checks = std::env::args().any(|argument| argument == "--check");
    for (name, text) in files {
        let path = root.join("include").join(name);
        if !checks {
            fs::create_dir_all(path.parent().ok_or("a header has no folder")?)?;
            fs::write(path, text)?;
        } else if fs::read_to_string(path).ok() != Some(text) {
            return Err(format!("include/{name} is not current; run `make headers`").into());
        }
    }
    Ok(())
}
