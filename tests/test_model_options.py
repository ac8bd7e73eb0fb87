"""The options that `mxkeel check`, `compare` and `export` share."""

import mxnet as mx
import numpy as np
import pytest

from mxkeel import cli


@pytest.fixture
def check(tmp_path, capsys):
    def check(symbol, *options):
        symbol.save(str(tmp_path / "graph"))
        assert cli.main(["check", str(tmp_path / "graph"), *options]) == 0, capsys.readouterr()
        return capsys.readouterr().out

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
