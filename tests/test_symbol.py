"""Symbols: composition, attributes, inference and JSON."""

import json

import mxnet as mx
import numpy as np
import pytest

from harness import keel, models
from harness.oracle import assert_agrees, oracle
from harness.process import run_snippet

sym = mx.sym


def network():
    data = sym.var("data", lr_mult=2, attr={"__mood__": 'say "hi"\n'})
    with mx.AttrScope(ctx_group="first"):
        x = sym.Convolution(data, kernel=(3, 3), num_filter=4, name="conv", wd_mult=3)
        x = sym.BatchNorm(x, name="bn")
    left, right = sym.split(x, 2, name="split")
    x = sym.concat(right, sym.relu(left, name="relu"), name="concat")
    x = sym.FullyConnected(x, weight=sym.var("shared"), num_hidden=5, name="fc")
    return sym.SoftmaxOutput(x, name="softmax")


def describe(symbol):
    children = symbol.get_children()
    return {
        "name": symbol.name,
        "inputs": [symbol.list_arguments(), symbol.list_auxiliary_states(), symbol.list_inputs()],
        "outputs": [symbol.list_outputs(), symbol.get_internals().list_outputs()],
        "children": None if children is None else children.list_outputs(),
        "attributes": symbol.attr_dict(),
        "json": json.loads(symbol.tojson()),
    }


def descriptions():
    net = network()
    internals = net.get_internals()
    replaced = net(data=sym.tanh(sym.var("x"), name="tanh"), name="again")
    group = sym.Group([net, internals["split_output1"], internals["data"]])
    symbols = net, internals["data"], internals["bn_output"], replaced, group
    return [describe(symbol) for symbol in symbols], net.debug_str().count("Variable:")


def test_symbols_describe_themselves_as_in_the_reference():
    assert_agrees(descriptions)


def attributes():
    x = sym.var("x", attr={"mood": "dark"})
    y = sym.relu(x, name="y", attr={"__note__": "n"})
    x._set_attr(lr_mult="5")
    keys = "lr_mult", "__lr_mult__", "mood", "absent"
    return [x.attr(key) for key in keys], y.list_attr(), y.attr_dict(), y.attr("op_name")


def test_attributes():
    assert_agrees(attributes)


def inference(numpy_shapes):
    with mx.np_shape(numpy_shapes):
        unknown, net = -1 if numpy_shapes else 0, network()
        a, b = sym.var("a", shape=(unknown, 3)), sym.var("b", shape=(2, unknown))
        state = sym.FullyConnected(sym.zeros((unknown, 7)), num_hidden=3, name="h") + a
        return [
            net.infer_shape(data=(2, 3, 8, 8)),
            net.infer_shape_partial(data=(unknown, 3, 8, 8)),
            (a + b).infer_shape(),
            state.get_internals().infer_shape(a=(5, 3)),
            str(net.infer_type(data="float16")),
            str(net.infer_type(shared="float64")[0][-2]),
            str(sym.cast(a, "int32").infer_type_partial()),
        ]


@pytest.mark.parametrize("numpy_shapes", [False, True])
def test_inference(numpy_shapes):
    assert_agrees(inference, numpy_shapes)


def test_arguments_may_go_by_position():
    """1.9.1 refuses both."""
    assert network().infer_shape((2, 3, 8, 8)) == network().infer_shape(data=(2, 3, 8, 8))
    assert network().infer_type("float64") == network().infer_type(data="float64")
    assert (sym.var("a") + sym.var("b"))(sym.var("c")).list_arguments() == ["c", "b"]


def keyed_inputs():
    inputs = {f"arg{index}": sym.var(f"v{index}") for index in (2, 0, 11)}
    return sym.concat(num_args=12, name="joined", **inputs).list_arguments()


def test_variadic_inputs_may_go_by_name():
    assert_agrees(keyed_inputs)


def test_types_that_nothing_decides_are_float32_around_a_wide_operator():
    free = [sym.var(f"v{index}", shape=(1,)) for index in range(300)]
    total = sym.add_n(*free) + sym.var("follows")
    executor = (total.astype("int32") + sym.var("whole")).simple_bind(mx.cpu(), "null")
    types = {name: array.dtype for name, array in executor.arg_dict.items()}
    assert types.pop("whole") == np.int32
    assert {*types.values()} == {np.float32}


def test_a_conflict_names_the_node_and_the_input():
    message = r"in 'fc': FullyConnected: weight has shape \(5,9\), but must have \(5,144\)"
    with pytest.raises(mx.MXNetError, match=message):
        network().infer_shape(data=(2, 3, 8, 8), shared=(5, 9))
    with pytest.raises(mx.MXNetError, match=r"no input named 'dta'; its inputs are 'data'"):
        network().infer_shape(dta=(2, 3, 8, 8))
    with pytest.raises(mx.MXNetError, match=r"no input 'bias'.*data and weight"):
        sym.FullyConnected(data=sym.var("x"), bias=sym.var("b"), no_bias=True, num_hidden=1)


def describe_json(text):
    return describe(sym.load_json(text))


def test_the_reference_reads_our_json():
    assert oracle(describe_json, network().tojson()) == describe(network())


def old_file(version):
    def node(op, name, inputs=(), **fields):
        return {"op": op, "name": name, "inputs": [[i, 0] for i in inputs], **fields}

    old = {"backward_source_id": -1}
    attr = {"ctx_group": "a", "weight_lr_mult": "4", "wd_mult": "2"}
    variables = [node("null", name) for name in ("bn_gamma", "bn_beta")]
    if version >= 900:
        variables += [node("null", f"bn_moving_{name}") for name in ("mean", "var")]
    last = 3 + len(variables)
    nodes = [
        node("null", "data", param={}, attr={"lr_mult": "3"}, **old),
        node("null", "fc_weight", param={}, **old),
        node("FullyConnected", "fc", (0, 1), param={"num_hidden": "4", "no_bias": "1"}, attr=attr),
        *variables,
        node("BatchNorm", "bn", range(2, last), param={"eps": "0.01"}, **old),
        node("argmax", "best", (last,), attr={"axis": "-1"}),
    ]
    arguments = [position for position, each in enumerate(nodes) if each["op"] == "null"]
    file = {"nodes": nodes, "arg_nodes": arguments, "heads": [[last + 1, 0]]}
    return json.dumps(
        file | ({"attrs": {"mxnet_version": ["int", version]}} if version > 800 else {})
    )


def upgraded(text):
    symbol = sym.load_json(text)
    marks = {
        name: {key: value for key, value in pairs.items() if key.startswith("__") or key == "axis"}
        for name, pairs in symbol.attr_dict().items()
        if name in ("data", "fc_weight", "fc", "best")
    }
    initializer = symbol.attr_dict().get("bn_moving_var", {}).get("__init__")
    return symbol.list_inputs(), marks, initializer, symbol.infer_shape(data=(3, 2))


@pytest.mark.parametrize("version", [800, 903, 904, 905, 10200])
def test_old_files_are_upgraded(version):
    assert_agrees(upgraded, old_file(version))


def test_json_may_have_a_byte_order_mark_and_crlf(tmp_path):
    path = tmp_path / "символ 1.json"
    path.write_bytes(b"\xef\xbb\xbf" + network().tojson().replace("\n", "\r\n").encode())
    assert sym.load(str(path)).tojson() == network().tojson()


VARIABLE = '{"op": "null", "name": "x", "inputs": []}'


@pytest.mark.parametrize(
    ("nodes", "heads", "message"),
    [
        (VARIABLE, "[0, 1, 0]", "output 1 of 'x'"),
        (VARIABLE, "[1, 0, 0]", "node 1"),
        (VARIABLE, "[-1, 0, 0]", "not a symbol"),
        ('{"op": "relu", "name": "loop", "inputs": [[0, 0, 0]]}', "[0, 0]", "'loop'.*node 0"),
        ('{"op": "relu", "name": "r", "inputs": []}', "[0, 0]", "takes 1 inputs"),
        ('{"op": "rellu", "name": "r", "inputs": []}', "[0, 0]", "no operator named 'rellu'"),
        ('{"op": "null", "inputs": []}', "[0, 0]", "name"),
    ],
)
def test_a_damaged_graph_is_a_bad_file(nodes, heads, message):
    with pytest.raises(mx.MXNetError, match=message):
        sym.load_json(f'{{"nodes": [{nodes}], "arg_nodes": [], "heads": [{heads}]}}')
    assert keel.last_kind() == "bad file"


def test_a_truncated_file_says_so():
    text = network().tojson()
    for length in range(1, len(text), 37):
        with pytest.raises(mx.MXNetError, match="truncated"):
            sym.load_json(text[:length])


def test_deep_nesting_and_deep_graphs_fit_a_small_stack():
    code = """
        import json, threading

        def work():
            opening = '{"nodes": [{"op": "null", "name": "x", "inputs": [], "subgraphs": ['
            try:
                mx.sym.load_json(opening * 50_000 + ']}], "heads": []}' * 50_000)
            except mx.MXNetError as error:
                print("recursion limit" in str(error))
            count = 200_000
            nodes = [{"op": "null", "name": "x", "inputs": []}]
            nodes += [{"op": "negative", "name": "n", "inputs": [[i, 0]]} for i in range(count)]
            deep = mx.sym.load_json(json.dumps({"nodes": nodes, "heads": [[count, 0]]}))
            deep = mx.sym.load_json(deep.__copy__().tojson())
            print(deep.infer_shape(x=(2,))[1], deep.eval(x=mx.nd.ones(2))[0].asnumpy())

        threading.stack_size(256 << 10)
        threading.Thread(target=work).start()
    """
    assert run_snippet(code) == "True\n[(2,)] [1. 1.]\n"


def test_unknown_dimensions_of_an_old_file_stay_unknown_with_numpy_shapes():
    text = (sym.var("a", shape=(0, 3)) + sym.var("b", shape=(2, 0))).tojson()
    with mx.np_shape():
        assert sym.load_json(text).infer_shape()[1] == [(2, 3)]
        empty = sym.load_json(sym.var("a", shape=(0, 3)).tojson())
        assert empty.infer_shape()[1] == [(0, 3)]


def traced():
    x, c = models.array((2, 3)), models.array((2, 3), 1)
    x.attach_grad()
    with mx.autograd.record():
        y = mx.nd.sum(mx.nd.exp(x * 2) * c + c, axis=1)
    symbol = sym.load_json(mx.autograd.get_symbol(y).tojson())
    arguments = {name: x if name.startswith("var") else c for name in symbol.list_arguments()}
    result = symbol.eval(**arguments)[0]
    np.testing.assert_allclose(result.asnumpy(), y.asnumpy(), rtol=1e-6)
    return len(arguments), result


def test_the_tape_can_be_read_as_a_symbol():
    assert_agrees(traced)
