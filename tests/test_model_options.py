"""The options that `mxkeel check`, `compare` and `export` share."""

import re
import sys

import mxnet as mx
import numpy as np
import pytest

from harness import library, native
from mxkeel import cli

S = mx.sym
DATA = S.var("data")
DENSE = S.FullyConnected(DATA, num_hidden=5)


@pytest.fixture
def check(tmp_path, capsys):
    def check(symbol, *options, status=0):
        symbol.save(str(tmp_path / "graph"))
        found = cli.main(["check", str(tmp_path / "graph"), *options])
        report = "".join(capsys.readouterr())
        assert found == status, report
        return report

    return check


@pytest.mark.parametrize(("suffix", "size"), [("", 4), (":uint8", 1), (":float64", 8)])
def test_check_counts_an_input_in_its_type(check, tmp_path, suffix, size):
    model = mx.sym.var("ids", dtype="float32").astype("float16")
    np.save(tmp_path / "ids.npy", np.zeros((1024, 1024), bool))
    for given in "1024,1024", tmp_path / "ids.npy":
        assert f"inputs are {size}.0 MiB" in check(model, f"--input=ids={given}{suffix}")


def test_check_takes_a_graph_with_numpys_shapes(tmp_path, capsys):
    with mx.np_shape():
        total = mx.sym.var("data").as_np_ndarray().sum() + 1
        total.save(str(tmp_path / "numpy"))
    assert cli.main(["check", str(tmp_path / "numpy"), "--input=data=2,3:int32", "--plan"]) == 0
    assert "int32 ()" in capsys.readouterr().out


@pytest.mark.parametrize(
    "model",
    [
        S.contrib.cond(S.sum(DATA) > 0, lambda: DENSE, lambda: -DENSE),
        S.contrib.while_loop(lambda x: S.sum(x) < 9, lambda x: ([], [x + 1]), [DENSE], 3)[1][0],
        S.contrib.boolean_mask(DENSE, S.sum(DATA, 1) > 0),
    ],
)
def test_check_passes_a_model_whose_memory_values_decide(check, model):
    model = model + S.dot(DATA, S.ones((4, 5)))
    assert "unknown, because values decide" in check(model, "--input=data=2,4", "--plan")
    assert "can't be predicted" in check(model, "--input=data=2,4", "--memory=1GiB", status=2)
    assert "dot" in check(model, "--input=data=2,3", status=2)


def test_check_needs_no_label_for_an_output_layer(check):
    label = S.slice_axis(S.var("label"), axis=1, begin=4, end=9)
    assert "peak memory" in check(S.LinearRegressionOutput(DENSE, label), "--input=data=2,4")


ALONE = """
import sys
sys.modules.update(mxnet=None, onnx=None, onnxruntime=None)
from mxkeel import cli
sys.exit(cli.main(sys.argv[1:]))
"""


@pytest.mark.parametrize(
    ("model", "inputs", "step", "axes"),
    [
        (
            S.contrib.foreach(lambda x, total: (x + total, x * total), DATA, S.var("total"))[0],
            "data=5,{0},8 total={0},8",
            1,
            ", on axis 1 of data, axis 0 of total",
        ),
        (S.ctc_loss(DENSE.reshape((4, -1, 5)), S.var("label")), "data={0},6", 4, ""),
        (S.dot(DATA, DATA, transpose_b=True).reshape(-1), "data={0},6", 1, ""),
    ],
    ids=["time first", "label", "quadratic"],
)
def test_check_finds_the_batch_without_other_packages(tmp_path, model, inputs, step, axes):
    def check(batch):
        options = (f"--input={each}" for each in inputs.format(batch).split())
        command = "-c", ALONE, "check", tmp_path / "graph", *options, "--memory=8MiB"
        environment = {"PYTHONPATH": str(library.ROOT / "bindings/python")}
        return native.run(sys.executable, *command, environment=environment)[0].decode()

    model.save(str(tmp_path / "graph"))
    batch = int(re.search(rf"largest batch +(\d+) in 8.0 MiB{axes}$", check(8))[1])
    peak = float(re.search(r"peak memory +([\d.]+) MiB", check(batch))[1])
    assert batch % step == 0 and peak == pytest.approx(8 / 1.1, abs=0.1)


@pytest.mark.parametrize("command", [["check"], ["compare"], ["export", "--output=out.onnx"]])
@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (["data=1,2", "data=3"], "data is named twice"),
        (["data=1,2:float"], "the type float is not one of"),
        (["data=1,0"], "does not read like"),
    ],
)
def test_each_command_refuses_the_same_inputs(command, inputs, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main([*command, "graph", *(f"--input={each}" for each in inputs)])
    assert message in capsys.readouterr().err
