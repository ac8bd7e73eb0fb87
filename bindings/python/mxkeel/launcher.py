"""`mxkeel run`: becomes a command, with the library in place of the stock one."""

from __future__ import annotations

import os
import shutil
import signal
import sys
import sysconfig
from pathlib import Path

from .activation import activate
from .paths import library_path


def _command(words: list[str]) -> list[str]:
    """Python gets its own options, and any file that doesn't say that it is for something else."""
    name, path, python = words[0], Path(words[0]), [sys.executable, *words]
    if name.startswith("-") or path.suffix.lower() == ".py" or (path / "__main__.py").is_file():
        return python
    if not path.is_file():
        folders = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
        if path.exists() and not path.is_dir():
            return python
        if (found := shutil.which(name, path=folders)) is None:
            raise FileNotFoundError(f"{name} is neither a file nor a command")
        return [found, *words[1:]]
    with path.open("rb") as file:
        first = file.readline(256)
    own = [os.path.join(".", name), *words[1:]]
    if first.startswith(b"#!"):
        is_executable = os.access(path, os.X_OK)
        if b"python" in first and not (is_executable and "/" in name):
            return python
        return own if is_executable else [*os.fsdecode(first[2:]).strip().split(None, 1), *own]
    if first.startswith(b"\x7fELF"):
        return own
    return ["sh", *own] if path.suffix.lower() == ".sh" else python


def run(words: list[str]) -> None:
    """It returns only by raising."""
    command = _command(words)
    activate()
    # For programs in other languages, which leave finding the library to the loader.
    folders = [str(library_path().parent), os.environ.get("LD_LIBRARY_PATH")]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    # Python ignores these, and the command would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execvp(command[0], command)
