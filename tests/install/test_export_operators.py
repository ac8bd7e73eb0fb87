"""Each row of tests/operators whose operator has an ONNX rule, as a model of one node.

The rows hold mxkeel to 1.9.1, and this holds ONNX Runtime to mxkeel. Without `--thorough`, only
float32 and int32 are tried.
"""

import collections
import re

import mxnet as mx
import numpy as np
import onnx
import pytest

import operators
from harness import calls, cases, exports, models
from harness.compare import assert_same
from mxkeel.export.checking import Mismatch
from mxkeel.export.model import export_onnx
from mxkeel.export.nodes import RULES, describe
from mxkeel.model_graph import Graph, Node
from mxkeel.model_inputs import Input
from mxkeel.model_labels import without_labels

REFUSED = {
    "_contrib_box_nms": "topk=0",
    "_linalg_gemm2": "axis=",
    "_npi_around": "decimals=",
    **{f"_npi_bitwise_{name}": "integers" for name in ("and", "or", "xor", "not")},
    "_npi_pad": "mode=(symmetric|maximum|minimum)|pad_width=",
    "_split_v2": "sections=",
    "BatchNorm": "use of output",
    "clip": "a_min=",
    "Convolution": r"pad=\(-",
    "GroupNorm": "use of output",
    "LayerNorm": "use of output",
    "LeakyReLU": "use of output",
    "LRN": "knorm=0",
    "Pooling": "p_value=3|a window that holds no element",
    "RNN": "projection_size=|lstm_state_clip",
}
"""All that a rule may refuse among the rows."""

ROWS = collections.defaultdict(list)
for row in operators.all_rows():
    if describe(row.operator)[0] in RULES and not (
        row.error is not None or row.training or row.checker
    ):
        ROWS[describe(row.operator)[0]].append(row)


def is_extreme(case, outputs):
    """NaN, infinities, overflow and very long sums are up to the runtime."""
    arrays = [np.abs(x.astype(float)) for x in [*case.inputs, *outputs]]
    return any(x.size > 10**6 or not (x < 2**24).all() for x in arrays)


def export(case, folder):
    names = [f"input{at}" for at in range(len(case.inputs))]
    is_recurrent = describe(case.operator)[0] == "RNN"
    with mx.np_shape(case.numpy_shapes):
        if is_recurrent:
            # The frontend takes a GRU's lengths for a cell state.
            symbol = calls.compose(case.operator, [*map(mx.sym.var, names)], case.parameters)
        else:
            symbol = cases._symbol(case)[0]
        symbol.save(str(folder / "json"), remove_amp_cast=False)
    graph = without_labels(Graph.load(folder / "json"))
    inputs = {x: y for x, y in zip(names, case.inputs, strict=True) if x in graph.variables()}
    weights = {"input1": inputs.pop("input1")} if is_recurrent else {}
    named = [Input(name, x.shape, x.dtype, x) for name, x in inputs.items()]
    exported = export_onnx(graph, weights, named, folder / "onnx")
    onnx.checker.check_model(exported.file.model, full_check=True)
    assert "ONNX Runtime" not in str(exported.batch), "a larger batch gave other results"
    return exports.run_onnx(folder / "onnx", inputs)


@pytest.mark.parametrize("operator", ROWS)
def test_the_rows_of_an_operator(operator, thorough, tmp_path):
    for row in ROWS[operator]:
        for dtype in (name for name in row.dtypes if thorough or name.endswith("32")):
            case = row.case(dtype)
            if not all(x.size for x in case.inputs):
                continue
            print(dtype, [x.shape for x in case.inputs], case.parameters)
            expected = cases.forward(case)["outputs"]
            try:
                actual = export(case, tmp_path)
            except NotImplementedError as error:
                assert re.search(REFUSED[operator], str(error)), error
            except Mismatch as error:
                lacks_kernel = dtype == "float64" and "NOT_IMPLEMENTED" in str(error)
                assert lacks_kernel or is_extreme(case, expected), error
            else:
                if not is_extreme(case, expected):
                    assert_same(actual, expected, row.tolerance_for(dtype))


A, B = models.random((3, 4)), models.random((4, 2), 1)


@pytest.mark.parametrize(
    ("operator", "parameters", "inputs", "expected"),
    [
        ("_npi_einsum", {"subscripts": "aj,jB", "num_args": "2"}, [A, B], (A @ B).T),
        ("_npi_einsum", {"subscripts": "aA,AB->aB", "num_args": "2"}, [A, B], A @ B),
        (
            "_contrib_arange_like",
            {"start": "1.5", "step": "2.5", "axis": "0"},
            [np.int32([7, 7, 7, 7])],
            np.int32([1, 3, 5, 7]),
        ),
    ],
)
@pytest.mark.parametrize("fixed_batch", [False, True])
def test_parameters_that_no_row_has(operator, parameters, inputs, expected, fixed_batch, tmp_path):
    arrays = {f"input{at}": x for at, x in enumerate(inputs)}
    nodes = [Node("null", name, {}) for name in arrays]
    nodes.append(Node(operator, "node", parameters, [(at, 0) for at in range(len(inputs))]))
    named = [Input(name, x.shape, x.dtype, x) for name, x in arrays.items()]
    graph = Graph(nodes, [(len(inputs), 0)], operator.startswith("_np"))
    export_onnx(graph, {}, named, tmp_path / "onnx", fixed_batch=fixed_batch)
    assert_same(exports.run_onnx(tmp_path / "onnx", arrays), [expected])
