"""A node as its rule sees it, and the table of rules."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from ctypes import POINTER, byref, c_char_p, c_uint32, c_void_p
from dataclasses import dataclass
from typing import Any

from ..array import invoke
from ..library import call, get, text
from .values import Value, constant

_NEVER_MATTER = {"ctx", "cudnn_off", "cudnn_tune", "workspace", "num_args", "dtype", "is_int"}
"""Hints, the number of inputs, and what sets the type, to which every result is cast."""


class Unsupported(Exception):
    """The node can't be expressed. The text completes "OPERATOR with ..."."""


@dataclass(frozen=True)
class Rule:
    convert: Callable[..., Any]
    """From a node and its inputs to its output, or a list of them."""
    settled: Sequence[str]
    """The parameters that it needn't read: they act only on training, or on the output's shape."""
    jumps: bool
    """Whether the least change of an input can change the result by much, as in sorting."""


RULES: dict[str, Rule] = {}
"""By the operators' own names, which the library gives for their aliases."""


def rule(names: str, settled: str = "", jumps: bool = False) -> Callable[[Any], Any]:
    """Registers a function for some operators. Both lists are separated by spaces."""

    def register(convert: Any) -> Any:
        RULES.update(dict.fromkeys(names.split(), Rule(convert, settled.split(), jumps)))
        return convert

    return register


@functools.lru_cache(maxsize=None)
def describe(alias: str) -> tuple[str, dict[str, str]]:
    """An operator's own name, and the library's account of each parameter's type and default."""
    name, count = c_char_p(), c_uint32()
    keys, kinds, summaries = (POINTER(c_char_p)() for _ in range(3))
    results = name, c_char_p(), count, keys, kinds, summaries, c_char_p(), c_char_p()
    creator = c_void_p(get(c_void_p, "NNGetOpHandle", text(alias)))
    call("MXSymbolGetAtomicSymbolInfo", creator, *map(byref, results))
    listed = {keys[at].decode(): kinds[at].decode() for at in range(count.value)}
    parameters = {
        key: kind for key, kind in listed.items() if not kind.startswith(("NDArray", "Symbol"))
    }
    return (name.value or b"").decode(), parameters


def _number(word: str) -> Any:
    if word == "None":
        return None
    return int(word.rstrip("L")) if re.fullmatch(r"[-+]?\d+L?", word) else float(word)


def _parse(spelling: str, kind: str) -> Any:
    """A tuple comes back flat, as a list."""
    spelling = spelling.strip()
    if spelling == "None":
        return None
    if kind.startswith(("{", "string")) or not (kind or re.fullmatch(r"-?\d+", spelling)):
        return spelling
    if kind.startswith("boolean"):
        return spelling.lower() in ("true", "1")
    if kind.startswith(("Shape", "tuple")):
        return [_number(word) for word in re.findall(r"[^\s,()\[\]]+", spelling)]
    return _number(spelling)


class Node:
    """`node["eps"]` is a parameter or its default. It notes which ones a rule has read."""

    def __init__(self, op: str, attrs: Mapping[str, str], shape: Any, dtype: Any) -> None:
        """`shape` and `dtype` are those of the first output that the graph uses."""
        self.op, listed = describe(op)
        # Some operators take more than 1.9.1 lists. One that lists nothing reads nothing.
        self._given = {key: x for key, x in attrs.items() if listed and not key.startswith("__")}
        self._kinds = {**dict.fromkeys(self._given, ""), **listed}
        self._read: set[str] = set()
        self.shape, self.dtype = shape, dtype
        self.subgraphs: Sequence[Callable[[Sequence[Value]], list[Value]]] = ()
        """Each translates a subgraph of the node, from its inputs to its outputs."""

    def _default(self, key: str) -> Any:
        found = re.search(r"default='?(.*?)'?$", self._kinds[key])
        return _parse(found[1], self._kinds[key]) if found else None

    def __getitem__(self, key: str) -> Any:
        self._read.add(key)
        if key in self._given:
            return _parse(self._given[key], self._kinds[key])
        return self._default(key)

    def get(self, key: str, otherwise: Any = None) -> Any:
        """For a parameter that only some of a rule's operators have."""
        return self[key] if key in self._kinds else otherwise

    def refuse(self, *keys: str) -> Unsupported:
        return Unsupported(" and ".join(f"{key}={self._given.get(key, self[key])}" for key in keys))

    def require_read(self, settled: Iterable[str]) -> None:
        """Refuses any parameter that the rule has passed over, unless it has its default."""
        unread = self._given.keys() - self._read - _NEVER_MATTER - {*settled}
        changed = [key for key in sorted(unread) if self[key] != self._default(key)]
        if changed:
            raise self.refuse(*changed)

    def evaluate(self, *inputs: Any) -> Value:
        """The library's result, for an operator that depends only on parameters and shapes."""
        self._read |= self._given.keys()
        parameters: dict[str, Any] = {k: v for k, v in self._given.items() if k != "ctx"}
        return constant(invoke(self.op, *inputs, **parameters)[0].numpy())
