"""A symbol file's nodes as plain data, with the shapes and types that the library infers."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from .array import DTYPES, dtype_code
from .library import Handle, c_array, call, get, get_json, named_shapes, text, texts

if TYPE_CHECKING:
    Entry = tuple[int, int]
    """A node's position, and which of its outputs."""
    Shape = tuple[int, ...]
else:
    Entry = Shape = tuple

_NUMPY = re.compile(rb'"is_np_shape"\s*:\s*\[\s*"int"\s*,\s*1|"op"\s*:\s*"_np')
_MOVERS = re.compile(
    r"(_np[ix]?_)?(reshape|cast|amp_cast|transpose|swapaxis|expand_dims|squeeze|flatten|slice"
    r"|slice_axis|slicechannel|_?split(_v2)?|blockgrad|_copy|repeat|tile|broadcast_(to|axis)"
    r"|concat|stack|reverse)",
    re.IGNORECASE,
)
_PICKERS = re.compile(
    r"(_np[ix]?_|_contrib_)?((batch_)?take|pick|gather_nd|boolean_mask|Sequence(Last|Mask|Reverse)"
    r"|(reshape|slice|broadcast)_like)"
)
"""These move the elements of their first input, as the others say."""


class Node(NamedTuple):
    op: str
    """`null` for a variable."""
    name: str
    attrs: dict[str, str]
    inputs: Sequence[Entry] = ()
    subgraphs: Sequence[Graph] = ()
    """The variables of each, in their order, are its inputs."""

    @property
    def kind(self) -> str:
        """The operator, as a message names it."""
        return f"Custom({self.attrs.get('op_type')})" if self.op == "Custom" else self.op

    def moves(self, position: int) -> bool:
        """Whether it only moves the elements of this input."""
        if self.op in ("where", "_npi_where"):
            return position > 0
        return bool(_MOVERS.fullmatch(self.op) or (position == 0 and _PICKERS.fullmatch(self.op)))

    @property
    def is_parameter(self) -> bool:
        """Gluon declares both for each of its parameters."""
        return "__lr_mult__" in self.attrs and "__shape__" in self.attrs

    def number(self, key: str, default: float) -> float:
        value = self.attrs.get(key, "None")
        return default if value == "None" else float(value)

    def numbers(self, key: str) -> list[int]:
        return [int(digits) for digits in re.findall(r"-?\d+", self.attrs.get(key, ""))]

    def flag(self, key: str) -> bool:
        return self.attrs.get(key, "").lower() in ("true", "1")


class Graph(NamedTuple):
    nodes: Sequence[Node]
    """Each comes after those that it reads."""
    heads: Sequence[Entry]
    is_numpy: bool = False
    """Whether it was saved with numpy's meaning of shapes."""

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Graph:
        """The library reads the file, so an old one comes back in today's spelling."""
        is_numpy = bool(_NUMPY.search(Path(path).read_bytes()))
        with _shape_mode(is_numpy):
            symbol = get(c_void_p, "MXSymbolCreateFromFile", text(os.fspath(path)))
            saved = get_json("MXSymbolSaveToJSON", Handle(symbol, "MXSymbolFree"))
        return cls._of(saved, is_numpy)

    @classmethod
    def as_written(cls, path: str | os.PathLike[str]) -> Graph | None:
        """For the names in a file that the library may refuse. None if it is no graph at all."""
        try:
            return cls._of(json.loads(Path(path).read_bytes()), False)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return None

    @classmethod
    def _of(cls, saved: Any, is_numpy: bool) -> Graph:
        nodes: list[Node] = []
        for node in saved["nodes"]:
            attrs = {**node.get("param", {}), **node.get("attr", {}), **node.get("attrs", {})}
            inputs = [(range(len(nodes))[entry[0]], entry[1]) for entry in node["inputs"]]
            subgraphs = [cls._of(each, is_numpy) for each in node.get("subgraphs", ())]
            nodes.append(Node(str(node["op"]), str(node["name"]), attrs, inputs, subgraphs))
        return cls(nodes, [(entry[0], entry[1]) for entry in saved["heads"]], is_numpy)

    def nested(self) -> Iterator[Graph]:
        """This graph, and those of its loops and conditions at any depth."""
        yield self
        for node in self.nodes:
            for subgraph in node.subgraphs:
                yield from subgraph.nested()

    def operators(self) -> list[Node]:
        """The nodes that are no variables, at any depth."""
        return [node for graph in self.nested() for node in graph.nodes if node.op != "null"]

    def ancestors(self, entries: Sequence[Entry]) -> set[int]:
        """The nodes that give these entries, and all that they depend on."""
        found = {at for at, _ in entries}
        for at in reversed(range(max(found, default=-1) + 1)):
            if at in found:
                found.update(source for source, _ in self.nodes[at].inputs)
        return found

    def json(self) -> str:
        """The text of a symbol file, without the nodes that no head needs."""
        moved = {at: position for position, at in enumerate(sorted(self.ancestors(self.heads)))}
        nodes = []
        for node in map(self.nodes.__getitem__, moved):
            inputs = [[moved[at], index, 0] for at, index in node.inputs]
            nodes.append({"op": node.op, "name": node.name, "attrs": node.attrs, "inputs": inputs})
            if node.subgraphs:
                nodes[-1]["subgraphs"] = [json.loads(each.json()) for each in node.subgraphs]
        mode = {"is_np_shape": ["int", 1]} if self.is_numpy else {}
        return json.dumps(
            {
                "nodes": nodes,
                "arg_nodes": [at for at, node in enumerate(nodes) if node["op"] == "null"],
                "heads": [[moved[at], index, 0] for at, index in self.heads],
                "attrs": {"mxnet_version": ["int", 10901], **mode},
            },
            ensure_ascii=False,
        )

    def variables(self) -> dict[str, int]:
        return {node.name: at for at, node in enumerate(self.nodes) if node.op == "null"}

    def readers(self) -> dict[int, list[tuple[int, int]]]:
        """For each node, those that read it, and as which of their inputs."""
        readers: dict[int, list[tuple[int, int]]] = {at: [] for at in range(len(self.nodes))}
        for at, node in enumerate(self.nodes):
            for position, (source, _) in enumerate(node.inputs):
                readers[source].append((at, position))
        return readers

    def entries(self) -> list[Entry]:
        """All that a node reads, or that are heads."""
        return sorted({*self.heads, *(entry for node in self.nodes for entry in node.inputs)})

    def names(self, kind: str) -> list[str]:
        """The library's list of `Outputs`, `Arguments` or `AuxiliaryStates`."""
        count, names = c_uint32(), POINTER(c_char_p)()
        with self.shape_mode():
            symbol = self.symbol()
            call(f"MXSymbolList{kind}", symbol, byref(count), byref(names))
            return [name.decode() for name in names[: count.value]]

    def shapes(self, known: Mapping[str, Shape]) -> dict[Entry, Shape]:
        """The shape of each entry that follows from those of some variables."""
        entries, unknown = self.entries(), -1 if self.is_numpy else 0
        lists = [(c_size_t(), POINTER(c_int)(), POINTER(POINTER(c_int64))()) for _ in range(3)]
        with self.shape_mode():
            symbol = self._replace(heads=entries).symbol()
            given = named_shapes(dict(known), c_int64)
            starts = c_array(c_int64, given[2])
            results = [byref(each) for three in lists for each in three]
            call(
                "MXSymbolInferShapePartialEx64",
                *(symbol, given[0], given[1], starts, given[3], *results, byref(c_int())),
            )
        _, ranks, dims = lists[1]
        found = {
            entry: tuple(dims[at][: ranks[at]])
            for at, entry in enumerate(entries)
            if ranks[at] > unknown
        }
        return {entry: shape for entry, shape in found.items() if unknown not in shape}

    def types(self, known: Mapping[str, Any]) -> dict[Entry, Any]:
        """The numpy type of each entry. It is float32 where nothing says otherwise."""
        entries = self.entries()
        lists = [(c_uint32(), POINTER(c_int)()) for _ in range(3)]
        with self.shape_mode():
            symbol = self._replace(heads=entries).symbol()
            codes = c_array(c_int, map(dtype_code, known.values()))
            results = [byref(each) for two in lists for each in two]
            call(
                "MXSymbolInferTypePartial",
                *(symbol, len(known), texts(known), codes, *results, byref(c_int())),
            )
        return {entry: DTYPES[max(lists[1][1][at], 0)] for at, entry in enumerate(entries)}

    def shape_mode(self) -> AbstractContextManager[None]:
        """Within it, the library reads shapes as the graph does."""
        return _shape_mode(self.is_numpy)

    def symbol(self) -> Handle:
        """Call it within `shape_mode`."""
        return Handle(get(c_void_p, "MXSymbolCreateFromJSON", text(self.json())), "MXSymbolFree")


@contextmanager
def _shape_mode(is_numpy: bool) -> Iterator[None]:
    previous = get(c_int, "MXSetIsNumpyShape", int(is_numpy))
    try:
        yield
    finally:
        get(c_int, "MXSetIsNumpyShape", previous)
