"""Compiles and runs C and C++ programs that link a libmxnet.so."""

import importlib.util
import os
import subprocess
from pathlib import Path

from harness import library

INCLUDE = library.ROOT / "include"
STOCK = Path(importlib.util.find_spec("mxnet").origin).parent


def run(*command, environment=None, stdin=b""):
    """Returns what the command printed to standard output and standard error, if it succeeds."""
    settings = {**os.environ, **(environment or {})}
    done = subprocess.run(command, input=stdin, env=settings, capture_output=True, timeout=900)
    assert done.returncode == 0, f"status {done.returncode}: {done.stderr.decode(errors='replace')}"
    return done.stdout, done.stderr.decode()


def compiler(source):
    is_c = Path(source).suffix == ".c"
    return ["cc", "-std=gnu11"] if is_c else ["c++", "-std=c++11"]


def build(source, folder, libraries=library.PATH.parent):
    """Links with the libmxnet.so in `libraries`, and no other."""
    program = Path(folder) / Path(source).stem
    warnings = "-Wall", "-Wextra", "-Wpedantic", "-Werror"
    linking = (
        f"-L{libraries}",
        f"-Wl,--disable-new-dtags,-rpath,{libraries}",
        "-lmxnet",
        "-lpthread",
        "-ldl",
        "-lm",
    )
    run(*compiler(source), "-O1", "-g", *warnings, f"-I{INCLUDE}", source, "-o", program, *linking)
    return program
