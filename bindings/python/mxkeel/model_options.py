"""The options that `mxkeel check`, `compare` and `export` share."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .array import DTYPES
from .model_inputs import Input


def between(kind: type[Any], low: float, high: float) -> Callable[[str], Any]:
    """An argparse type for a number."""

    def number(argument: str) -> Any:
        if not low <= (value := kind(argument)) < high:
            raise argparse.ArgumentTypeError(f"{argument} is not from {low} to below {high}")
        return value

    return number


def _read_array(path: str) -> Any:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            values = np.lib.format.read_array(file, allow_pickle=False)
    except (OSError, ValueError, EOFError, MemoryError) as error:
        raise argparse.ArgumentTypeError(f"can't read an array from {path}: {error}") from None
    if values.dtype.kind not in "biuf":
        raise argparse.ArgumentTypeError(f"{path} holds {values.dtype}, not real numbers")
    return values


def parse_input(argument: str) -> Input:
    """An argparse type for `NAME=DIMS` and `NAME=FILE.npy`, either with an optional `:TYPE`."""
    dtype = None
    if match := re.fullmatch(r"(.+=.*):\s*(\w+)\s*", argument):
        argument, dtype = match[1], {str(each): each for each in DTYPES}.get(match[2])
        if dtype is None:
            kinds = ", ".join(map(str, DTYPES))
            raise argparse.ArgumentTypeError(f"the type {match[2]} is not one of {kinds}")
    name, _, path = argument.partition("=")
    if name and path.endswith(".npy"):
        values = _read_array(path)
        return Input(name, values.shape, dtype, values)
    if not (match := re.fullmatch(r"(.+)=\s*(0*[1-9]\d*(\s*[,x]\s*0*[1-9]\d*)*)\s*", argument)):
        raise argparse.ArgumentTypeError(f"{argument!r} does not read like data=1,3,224,224")
    return Input(match[1], tuple(map(int, re.findall(r"\d+", match[2]))), dtype)


class _AddInput(argparse.Action):
    def __call__(self, parser: Any, options: Any, new: Any, spelling: str | None = None) -> None:
        if any(old.name == new.name for old in options.input):
            raise argparse.ArgumentError(self, f"{new.name} is named twice")
        options.input = [*options.input, new]


def add_model_arguments(
    parser: argparse.ArgumentParser, params: str | None = None, tolerance: str | None = None
) -> None:
    """A command that takes a .params file or a tolerance gives the help for it."""
    add = parser.add_argument
    add("symbol", type=Path, help="the model's -symbol.json")
    if params:
        add("params", type=Path, nargs="?", help=params)
    add(
        "--input",
        metavar="NAME=DIMS|FILE.npy[:TYPE]",
        type=parse_input,
        action=_AddInput,
        default=[],
        help="such as data=1,3,224,224, ids=1,128:int32 or data=sample.npy; once for each input",
    )
    if tolerance:
        add("--tolerance", type=between(float, 1e-16, 1), help=tolerance)
