"""Times loading and shape inference up to a million nodes. Linear time keeps each row flat."""

import ctypes
import json
import time
from collections.abc import Callable, Iterator

import mxnet as mx
from mxnet.base import _LIB, check_call

SIZES = 1_000, 10_000, 100_000, 1_000_000
Node = dict[str, object]


def node(op: str, name: str, *inputs: int, **attrs: str) -> Node:
    return {"op": op, "name": name, "attrs": attrs, "inputs": [[each, 0, 0] for each in inputs]}


def chain(size: int) -> Iterator[Node]:
    """The shape flows forward."""
    yield node("null", "x", __shape__="(2,3)")
    yield from (node("relu", f"n{at}", at - 1) for at in range(1, size))


def backward(size: int) -> Iterator[Node]:
    """The shape is known only at the far end."""
    yield node("null", "x")
    yield from (node("relu", f"n{at}", at - 1) for at in range(1, size - 2))
    yield node("null", "y", __shape__="(2,3)")
    yield node("elemwise_add", "sum", size - 3, size - 2)


def layers(size: int) -> Iterator[Node]:
    """Half the nodes are weights, whose shapes are inferred."""
    yield node("null", "x", __shape__="(2,3)")
    for at in range(1, size - 1, 2):
        yield node("null", f"w{at}")
        yield node("FullyConnected", f"n{at}", at - 1, at, num_hidden="3", no_bias="1")


def fan(size: int) -> Iterator[Node]:
    """One operator takes every link of a chain whose shape is known only at the far end."""
    yield from backward(size - 1)
    yield node("Concat", "all", *range(size - 1), num_args=str(size - 1))


def infer(symbol: mx.sym.Symbol) -> None:
    """Through the C API, since the frontend's own work on the results would take longer."""
    results = [ctypes.c_size_t() for _ in range(10)]
    given = 0, None, None, None
    check_call(_LIB.MXSymbolInferShapeEx64(symbol.handle, *given, *map(ctypes.byref, results)))
    if not results[-1].value:
        raise RuntimeError("the inference is incomplete")


def measure(graph: Callable[[int], Iterator[Node]], size: int) -> tuple[float, float]:
    """The best of three runs of each, in microseconds of processor time for a node."""
    nodes = list(graph(size))
    version = {"mxnet_version": ["int", 10901]}
    text = json.dumps({"nodes": nodes, "heads": [[len(nodes) - 1, 0, 0]], "attrs": version})
    loads, inferences = [], []
    for _ in range(3):
        start = time.process_time()
        symbol = mx.sym.load_json(text)
        loaded = time.process_time()
        infer(symbol)
        inferences.append(time.process_time() - loaded)
        loads.append(loaded - start)
        del symbol
    return min(loads) / size * 1e6, min(inferences) / size * 1e6


if __name__ == "__main__":
    print("| graph |", " | ".join(f"{size:,} nodes" for size in SIZES), "|")
    print("|---" * (len(SIZES) + 1) + "|")
    for graph in chain, backward, layers, fan:
        cells = ("{:.1f} + {:.1f}".format(*measure(graph, size)) for size in SIZES)
        print(f"| {graph.__name__} |", " | ".join(cells), "|", flush=True)
