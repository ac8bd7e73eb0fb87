"""A layer of src/ uses only those below it in the table of docs/architecture.md."""

import re

from harness.library import ROOT

SOURCE = ROOT / "src"


def depths():
    """Each row of the table is a layer, and the first is the top."""
    table = (ROOT / "docs/architecture.md").read_text().split("## Layers")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    return {name: row for row, cell in enumerate(cells) for name in re.findall(r"`(\w+)", cell)}


def imports(text, depth):
    """The top-level modules that a file names, which is `depth` modules below the crate's root."""
    text = re.sub(r"//.*", "", text.split("#[cfg(test)]\nmod tests {")[0])
    root = rf"(?:\bcrate::|(?<!::)(?:super::){{{depth}}})"
    found = set(re.findall(rf"{root}([a-z_]+)", text))
    for group in re.findall(rf"{root}\{{([^;]*)\}};", text):
        found |= set(re.findall(r"(?:^|,)\s*([a-z_]+)", re.sub(r"\{.*?\}", "", group)))
    return found


def test_imports_are_found_in_every_form():
    text = (
        "use crate::{a, b::{x, y}};\nuse super::super::c;\nuse super::z;\ncrate::d::f() // crate::e"
    )
    assert imports(text, 2) == {"a", "b", "c", "d"}


def test_the_table_lists_every_module():
    assert {path.stem for path in SOURCE.iterdir()} - {"lib"} == set(depths())


def test_only_sys_calls_the_c_library():
    files = [path for path in SOURCE.rglob("*.rs") if path.stem != "tests"]
    assert {path.parent.name for path in files if "libc::" in path.read_text()} == {"sys"}


def test_no_layer_uses_one_above_it():
    layers, faults = depths(), []
    for path in SOURCE.rglob("*.rs"):
        parts = [part for part in path.relative_to(SOURCE).with_suffix("").parts if part != "mod"]
        # Unit tests may use any layer, and `factorize` is a crate of its own.
        if parts[0] == "lib" or parts[-1] == "tests" or "factorize" in parts:
            continue
        used = imports(path.read_text(), len(parts)) & set(layers)
        faults += [f"{path} uses {name}" for name in used if layers[name] < layers[parts[0]]]
    assert not faults
