"""Writes docs/functions.md and docs/operators.md from the library, or with --check compares them.

MXNET_LIBRARY_PATH must name the library.
"""

import ctypes
import importlib
import os
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
NOTICE = "`make docs` generates this page from the library."


def table(columns: list[str], rows: list[list[str]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def names(words: list[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def comparisons() -> dict[str, str]:
    sys.path.insert(0, str(ROOT / "tests"))
    return dict(importlib.import_module("operators").comparisons())


def operators() -> str:
    library = ctypes.CDLL(os.environ["MXNET_LIBRARY_PATH"])
    count, listed = ctypes.c_uint(), ctypes.POINTER(ctypes.c_char_p)()
    library.MXListAllOpNames(ctypes.byref(count), ctypes.byref(listed))
    aliases: dict[bytes, list[str]] = {}
    for index in range(count.value):
        name, handle, own = listed[index] or b"", ctypes.c_void_p(), ctypes.c_char_p()
        library.NNGetOpHandle(name, ctypes.byref(handle))
        library.MXSymbolGetAtomicSymbolName(handle, ctypes.byref(own))
        aliases.setdefault(own.value or b"", []).extend([name.decode()] * (name != own.value))
    built, missing, compared = [], [], comparisons()
    for name in sorted(aliases, key=lambda name: (name.lstrip(b"_").lower(), name)):
        flags = ctypes.c_int()
        library.MXKeelGetOperatorSupport(name, ctypes.byref(flags))
        gradient, gpu = "yes" if flags.value & 2 else "", "kernel" if flags.value & 4 else "host"
        if flags.value & 1:
            ways = {compared.get(each, "") for each in (name.decode(), *aliases[name])}
            built.append([names([name.decode()]), names(aliases[name]), gradient, gpu, max(ways)])
        else:
            missing.append(name.decode())
    return (
        f"# Operators\n\n{NOTICE}\n\n## Implemented: {len(built)} of {len(aliases)}\n\n"
        "On a GPU, `host` means that the operator runs on copies in host memory. Random operators "
        "draw other values than 1.9.1's, so those are checked statistically.\n\n"
        f"{table(['operator', 'aliases', 'gradient', 'on a GPU', 'compared with 1.9.1'], built)}\n"
        f"## Not implemented\n\nEach raises `NotImplementedError` with its name.\n\n"
        f"{names(missing)}\n"
    )


def functions() -> str:
    working: dict[str, list[str]] = {}
    refused: dict[str, list[str]] = {}
    seen = set()
    for header in sorted((ROOT / "include").rglob("*.h")):
        text = header.read_text()
        for match in re.finditer(r"^(?:int|void|const char|enum \w+) \*?(\w+)\(", text, re.M):
            name, comment = match[1], text[text.rindex("/**", 0, match.start()) : match.start()]
            reason = re.search(r"Always fails: (.*)\.", comment)
            group = refused if reason else working
            key = reason[1] if reason else f"`{header.relative_to(ROOT / 'include')}`"
            if name not in seen:
                group.setdefault(key, []).append(name)
            seen.add(name)

    def section(title: str, column: str, groups: dict[str, list[str]]) -> str:
        rows = [[key, names(members)] for key, members in groups.items()]
        return (
            f"## {title}: {sum(map(len, groups.values()))}\n\n{table([column, 'functions'], rows)}"
        )

    return (
        f"# C functions\n\n{NOTICE} The headers document each function.\n\n"
        f"{section('Implemented', 'header', working)}\n{section('Refused', 'reason', refused)}"
    )


def main() -> None:
    for name, text in ("operators", operators()), ("functions", functions()):
        path = ROOT / "docs" / f"{name}.md"
        if sys.argv[1:] != ["--check"]:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit(f"docs/{name}.md is not current; run `make docs`")


if __name__ == "__main__":
    main()
