"""Whether a .params file is that of a symbol, as far as names and shapes can tell."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..errors import MXNetError
from ..model_graph import Graph, Shape
from ..model_inputs import Input, listed
from ..model_weights import weight_names


def names_conflict(
    graph: Graph, stored: Mapping[str, Shape], inputs: Sequence[Input]
) -> str | None:
    variables, needed = graph.variables(), weight_names(graph) - {each.name for each in inputs}
    missing = [name for name in variables if name in needed and name not in stored]
    spare = [name for name in stored if name not in variables]
    if missing:
        instead = f", and has {listed(spare)} instead" if spare else ""
        return (
            f"the file lacks {listed(missing)}{instead}. If one is an input, give it with --input"
        )
    if spare and len(spare) == len(stored):
        return f"the symbol uses none of {listed(spare)}"
    return None


def shapes_conflict(
    graph: Graph, stored: Mapping[str, Shape], inputs: Sequence[Input]
) -> str | None:
    variables, open_length = graph.variables(), -1 if graph.is_numpy else 0
    for name, at in variables.items():
        declared = graph.nodes[at].numbers("__shape__")
        if declared and name in stored:
            pairs = zip(declared, stored[name])
            if len(declared) != len(stored[name]) or any(
                wanted not in (found, open_length, -1) for wanted, found in pairs
            ):
                return f"{name} is {stored[name]} in the file, and {tuple(declared)} in the symbol"
    known = {**stored, **{each.name: each.shape for each in inputs}}
    try:
        graph.shapes({name: shape for name, shape in known.items() if name in variables})
    except (MXNetError, ValueError) as error:
        return f"{'with these inputs, ' * bool(inputs)}{error}"
    return None
