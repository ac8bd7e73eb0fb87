"""Loops and conditions through `mxkeel export`, and then in ONNX Runtime against MXNet 1.9.1."""

import numpy as np
import onnx
import pytest
from mxnet import sym

import test_control_flow as flow
from harness import exports, models
from harness.compare import assert_same
from harness.exported_loops import PROGRAMS, imperative, save_tagger, words
from harness.oracle import oracle
from mxkeel import cli

pytestmark = pytest.mark.filterwarnings("ignore:Cannot decide type")


def export(graph, folder, *options, status=0):
    graph.save(str(folder / "graph"))
    command = "export", folder / "graph", "--random-weights", "-o", folder / "onnx", *options
    assert cli.main([*map(str, command)]) == status
    if not status:
        onnx.checker.check_model(str(folder / "onnx"), full_check=True)


def symbol(program):
    return sym.Group([*program(sym, *map(sym.var, flow.NAMES))])


INPUTS = "--input=x=4,2,3", "--input=state=2,3", "--input=weight=3,3"


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_on_values_that_take_other_paths(name, tmp_path):
    graph = symbol(PROGRAMS[name])
    used = graph.list_inputs()
    export(graph, tmp_path, *(each for each in INPUTS if each.split("=")[1] in used))
    for factor in 1, -1, 0.01:
        inputs = {
            key: factor * x.asnumpy() for key, x in zip(flow.NAMES, flow.arrays(), strict=True)
        }
        actual = exports.run_onnx(tmp_path / "onnx", {key: inputs[key] for key in used})
        assert_same(actual, oracle(imperative, name, inputs), 1e-4)


@pytest.mark.parametrize("count", [0, 2, 7])
def test_zeros_follow_the_last_iteration(count, tmp_path):
    """1.9.1 leaves stray memory there."""
    rows, (last, _) = sym.contrib.while_loop(
        lambda x, left: left > 0,
        lambda x, left: ([x], [2 * x, left - 1]),
        [sym.var("data"), sym.var("count")],
        max_iterations=4,
    )
    export(sym.Group([rows[0], last]), tmp_path, "--input=data=2,3", "--input=count=1:int32")
    data = models.random((5, 3))
    expected = [
        np.stack([data * 2**at * (at < count) for at in range(4)]),
        data * 2 ** min(count, 4),
    ]
    assert_same(
        exports.run_onnx(tmp_path / "onnx", {"data": data, "count": np.int32([count])}), expected
    )


@pytest.mark.parametrize(("options", "shape"), [((), (6, 5)), (("--batch-axis=data=0",), (9, 2))])
def test_a_hybridized_recurrent_model_takes_another_batch_or_length(tmp_path, options, shape):
    files, target = oracle(save_tagger, tmp_path / "net"), str(tmp_path / "onnx")
    assert cli.main(["export", *files, "--input=data=6,2", *options, "-o", target]) == 0
    onnx.checker.check_model(target, full_check=True)
    expected = oracle(exports.predict, *files, words(*shape))
    assert_same(exports.run_onnx(target, words(*shape)), expected, 1e-4)


@pytest.mark.parametrize("batch", [1, 2, 4])
@pytest.mark.parametrize("given_start", [False, True])
def test_the_steps_that_a_while_loop_reads_are_not_the_batch(tmp_path, batch, given_start):
    data, start = sym.var("data"), sym.var("start") * 0 if given_start else sym.zeros(1)
    _, (_, total) = sym.contrib.while_loop(
        lambda at, _: sym.broadcast_lesser(at, sym.var("count")),
        lambda at, total: ([], [at + 1, total + sym.take(data, at).squeeze(0)]),
        [start, sym.var("total")],
        max_iterations=4,
    )
    shapes = {"data": f"4,{batch},3", "total": f"{batch},3", "count": 1}
    inputs = {"data": models.random((4, 7, 3)), "total": models.random((7, 3))}
    inputs["count"] = np.float32([3])
    if given_start:
        shapes["start"], inputs["start"] = 1, np.float32([0])
    export(total, tmp_path, *(f"--input={name}={shape}" for name, shape in shapes.items()))
    expected = inputs["total"] + inputs["data"][:3].sum(0)
    assert_same(exports.run_onnx(tmp_path / "onnx", inputs), [expected], 1e-5)


def test_a_label_within_a_loop_is_not_needed(tmp_path):
    def step(pair, _):
        return sym.SoftmaxOutput(*pair), []

    rows, _ = sym.contrib.foreach(step, [sym.var("data"), sym.var("wanted")], [])
    export(rows, tmp_path, "--input=data=4,2,3")
    powers = np.exp(data := models.random((6, 2, 3)))
    expected = powers / powers.sum(2, keepdims=True)
    assert_same(exports.run_onnx(tmp_path / "onnx", {"data": data}), [expected], 1e-5)


def _growing(F, x, state, weight):
    def step(y):
        return [], [F.concat(y, y, dim=0)]

    return F.contrib.while_loop(lambda y: F.sum(y) < 9, step, [state], max_iterations=2)[1]


def _unsupported(F, x, state, weight):
    def step(item, total):
        return F.erfinv(item, name="e"), F.Dropout(total, mode="always", name="drop")

    return F.contrib.foreach(step, x, state)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (flow.mask_in_loop, "_contrib_boolean_mask (in"),
        (_unsupported, "Dropout with mode=always (in drop); erfinv (in e)"),
        (_growing, "don't follow from those of the inputs"),
    ],
)
def test_what_a_subgraph_cannot_have_is_named(program, message, tmp_path, capsys):
    used = symbol(program).list_inputs()
    inputs = (each for each in INPUTS if each.split("=")[1] in used)
    export(symbol(program), tmp_path, *inputs, status=2)
    assert message in capsys.readouterr().err
