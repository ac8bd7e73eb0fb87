"""The command `mxkeel export`: its options, what it drops and refuses, and its failures."""

import json
import os
import re
import subprocess
import sys

import mxnet as mx
import numpy as np
import onnx
import pytest
import safetensors.numpy
from mxnet import sym

import mxkeel
from harness import exports, library, models
from harness.compare import assert_same
from mxkeel import cli
from mxkeel.export import onnx_file
from mxkeel.export.nodes import RULES, Rule

X, DATA = sym.var("data"), models.random((3, 4))
DENSE = sym.FullyConnected(X, num_hidden=100, name="fc")


class Project:
    """A model in a folder, and the command's last report."""

    def __init__(self, folder, capsys):
        self.folder, self.capsys, self.target = folder, capsys, folder / "out.onnx"

    def save(self, *heads, **shapes):
        graph = sym.Group(heads)
        self.files = exports.save_symbol(self.folder / "net", graph, **{"data": (1, 4)} | shapes)

    def export(self, options="--input data=1,4", status=0):
        before = {path: path.read_bytes() for path in self.folder.iterdir()}
        arguments = ["export", *self.files, *options.split(), "--output", str(self.target)]
        found, report = cli.main(arguments), "".join(self.capsys.readouterr())
        assert found == status, report
        if status:
            assert {path: path.read_bytes() for path in self.folder.iterdir()} == before
            assert report.count("\n") == 1
        return report

    def run(self, **inputs):
        return exports.run_onnx(self.target, inputs or {"data": DATA})

    def dense(self, data=DATA):
        return mxkeel.Predictor(*self.files, outputs="fc")(data=data)[0]


@pytest.fixture
def project(tmp_path, capsys):
    return Project(tmp_path, capsys)


def test_labels_and_losses_are_dropped(project):
    label = sym.var("softmax_label")
    loss = sym.MakeLoss(sym.pick(DENSE, label), name="loss")
    project.save(sym.LogisticRegressionOutput(DENSE, sym.one_hot(label, 100)), loss)
    assert "dropped   loss_output" in project.export()
    assert_same(project.run(), [1 / (1 + np.exp(-project.dense()))])

    project.export("--input data=1,4 --input softmax_label=1")
    scores = project.run(data=DATA, softmax_label=np.float32([7, 8, 9]))
    assert_same(scores[1], project.dense()[:, 7:10].diagonal())

    project.save(loss)
    assert "every output depends on the label softmax_label" in project.export(status=2)
    project.export("--input data=1,4 --input softmax_label=1 --layer fc")
    assert_same(project.run(), [project.dense()])


@pytest.mark.parametrize(
    "loss",
    [
        lambda y: sym.softmax_cross_entropy(DENSE, y.reshape(-1) - 1),
        lambda y: sym.ctc_loss(DENSE.expand_dims(0), y.reshape((-1, 1))),
    ],
)
def test_a_label_is_known_by_its_use_as_in_a_predictor(project, loss):
    project.save(DENSE)
    sym.Group([DENSE, sym.MakeLoss(loss(sym.var("y")), name="loss")]).save(project.files[0])
    assert [each.name for each in mxkeel.Predictor(*project.files).inputs] == ["data"]
    assert "dropped   loss_output" in project.export()
    assert_same(project.run(), [project.dense()])


def test_aliases_and_an_old_format(project):
    project.save(sym.SoftmaxOutput(DENSE + DENSE, name="softmax"))
    graph = json.loads((project.folder / "net-symbol.json").read_text())
    aliases = {"FullyConnected": "_npx_fully_connected", "elemwise_add": "_Plus"}
    for node in graph["nodes"]:
        node["op"] = (aliases | {"SoftmaxOutput": "Softmax"}).get(node["op"], node["op"])
        node["attr"] = node.pop("attrs", {})
    graph["attrs"] = {"mxnet_version": ["int", 904]}
    powers = np.exp(2 * project.dense())
    (project.folder / "net-symbol.json").write_text(json.dumps(graph))
    project.export()
    assert_same(project.run(), [powers / powers.sum(1, keepdims=True)])


def test_a_begin_state_is_zeros_of_any_batch_size(project):
    project.save(DENSE + sym.var("begin_state"))
    assert "zeros     begin_state" in project.export()
    assert_same(project.run(), [project.dense()])


def test_all_that_is_unsupported_is_named_at_once(project):
    plane = X.reshape((0, 1, 4))
    cubes = sym.Pooling(plane, kernel=2, pool_type="lp", p_value=3, name="pool")
    noise = sym.Dropout(sym.gammaln(sym.gammaln(X, name="g")), mode="always", name="drop")
    project.save(cubes, noise, sym.erfinv(X, name="e"))
    assert project.export(status=2) == (
        "mxkeel: unsupported in ONNX export: Dropout with mode=always (in drop); "
        "Pooling with p_value=3 (in pool); erfinv (in e); gammaln (in g and 1 more)\n"
    )
    graph = json.loads(sym.erfinv(sym.exp(sym.sin(X, name="a"), name="b"), name="e").tojson())
    graph["nodes"][1] |= {"op": "Custom", "attrs": {"op_type": "mine"}}
    graph["nodes"][2]["op"] = "FromAFork"
    (project.folder / "net-symbol.json").write_text(json.dumps(graph))
    assert "Custom(mine) (in a); FromAFork (in b); erfinv (in e)" in project.export(status=2)


def test_a_parameter_that_a_rule_does_not_read_is_refused(project, monkeypatch):
    monkeypatch.setitem(RULES, "softmax", Rule(lambda node, x: x, [], False))
    project.save(sym.softmax(X, axis=-1, temperature=2))
    assert "softmax with temperature=2 (" in project.export(status=2)


@pytest.mark.parametrize("after", [lambda x: x, lambda x: x > 100])
def test_a_wrong_result_keeps_the_old_file(project, monkeypatch, after):
    """A threshold would hide the fault, but for the check in stages."""
    monkeypatch.setitem(RULES, "square", Rule(lambda node, x: x * x * 1.01, [], False))
    project.save(after(sym.square(X, name="wrong")))
    project.target.write_text("old")
    assert "in ONNX Runtime, wrong" in project.export(status=1)


@pytest.mark.parametrize(
    ("head", "reason"),
    [
        (X.reshape((2, 4)) + sym.ones((2, 4)), "with a batch of 3"),
        (X.slice((0,), (None,), (2,)), "no linear function"),
        (sym.split(X, 2, axis=0)[0].reshape((1, 4)), "with a batch of 3"),
        (sym.dot(X, X, transpose_b=True).reshape(-1), "no linear function"),
    ],
)
def test_a_batch_that_cannot_vary_is_fixed(project, head, reason):
    project.save(head, data=(2, 4))
    assert reason in project.export("--input data=2,4").partition("fixed: ")[2]
    assert_same(project.run(data=DATA[:2]), mxkeel.Predictor(*project.files)(data=DATA[:2]))
    assert "can't vary" in project.export("--input data=2,4 --batch-axis data=0", status=2)


def test_a_batch_may_come_in_groups_or_on_another_axis(project):
    project.save(X.reshape((-1, 3, 4)).mean(1), data=(3, 4))
    assert "in multiples of 3" in project.export("--input data=3,4")
    assert_same(
        project.run(data=np.vstack([DATA, -DATA]))[0], np.outer([1, -1], DATA.mean(0)).astype("f")
    )
    project.save(X.sum(0))
    assert "data: float32 (3, batch)" in project.export("--input data=3,1 --batch-axis data=1")
    assert_same(project.run(), [DATA.sum(0)])
    assert "data: float32 (3, 4)" in project.export("--input data=3,4 --fixed-batch")


def test_names_may_repeat_and_an_input_may_be_an_output(project):
    twice = sym.relu(sym.negative(X, name="data"), name="data")
    project.save(twice, twice, X, sym.BlockGrad(X, name="data"))
    project.export()
    assert_same(project.run(), [np.maximum(-DATA, 0)] * 2 + [DATA] * 2)


def test_input_types_and_the_users_own_values(project):
    project.save(sym.log(X.astype("float32") - 200))
    assert "all NaN" in project.export(status=1)
    np.save(project.folder / "own.npy", DATA + 250)
    project.export(f"--input data={project.folder / 'own.npy'}")
    project.save(X.astype("float16") / 2)
    assert "data: uint8 (batch, 4)" in project.export("--input data=1,4:uint8")
    assert_same(project.run(data=np.uint8([[1, 2, 3, 255]])), [np.float16([[0.5, 1, 1.5, 127.5]])])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "the weights have no data"),
        ("--input dtaa=1,4", "no input dtaa"),
        ("--input data=1,5", "fc"),
        ("--input data=1,4 --layer cf", "no layer named 'cf'"),
        ("--input data=1,4 --batch-axis data=2", "axis 2 of data"),
        ("--input data=1,4 --random-weights", "takes the place"),
    ],
)
def test_a_mistake_gets_one_line(project, options, cause):
    project.save(DENSE)
    assert cause in project.export(options, status=2)


def test_weights_are_made_up_only_on_request(project):
    project.save(DENSE)
    project.files = project.files[:1]
    assert "or --random-weights" in project.export(status=2)
    assert "weights   random" in project.export("--input data=1,4 --random-weights")
    assert len(np.unique(project.run()[0])) == 300


def test_the_output_is_a_new_or_a_plain_file(project):
    project.save(DENSE)
    for target, cause in [
        (project.folder / "absent/out.onnx", "not a folder"),
        (project.folder, "not a plain file"),
        (project.files[1], "would replace"),
    ]:
        project.target = target
        assert cause in project.export(status=2)


def test_large_weights_get_a_file_of_their_own(project, monkeypatch):
    monkeypatch.setattr(onnx_file, "MOST_INLINE_BYTES", 1000)
    project.save(DENSE.sort())
    assert "in out.onnx.data" in project.export()
    assert [path.name for path in sorted(project.folder.iterdir())[2:]] == [
        "out.onnx",
        "out.onnx.data",
    ]
    assert project.target.stat().st_size < 1600
    onnx.checker.check_model(str(project.target))
    assert_same(project.run(), [np.sort(project.dense())])


@pytest.mark.parametrize("ending", ["npz", "NPZ", "safetensors", "SafeTensors"])
def test_the_weights_alone(project, ending):
    project.save(sym.FullyConnected(X, sym.var("file"), num_hidden=3, no_bias=True))
    arrays = {
        "file": DATA.astype("float16"),
        "a/b": np.int64([2**60]),
        "arg:x": DATA,
        "aux:x": -DATA,
    }
    mxkeel.save(project.files[1], {x if ":" in x else f"arg:{x}": y for x, y in arrays.items()})
    project.target = project.folder / f"out.{ending}"
    assert "unused    a/b, x: written" in project.export("")
    read = np.load if ending.lower() == "npz" else safetensors.numpy.load_file
    assert_same(dict(read(project.target)), arrays, 0)


def _in_a_loop(x):
    return sym.contrib.foreach(
        lambda row, _: (sym.FullyConnected(row, num_hidden=2, name="in"), []), x, []
    )[0]


@pytest.mark.parametrize(
    ("head", "options", "cause"),
    [
        (sym.FullyConnected(X, num_hidden=100, name="b"), "", "b_bias, and has fc_weight, fc_bias"),
        (sym.BatchNorm(DENSE, name="norm"), "", "lacks norm_gamma, norm_beta, norm_moving_mean"),
        (_in_a_loop(DENSE), "", "lacks in_weight, in_bias"),
        (DENSE * mx.gluon.Parameter("scale", shape=(1, 100)).var(), "", "lacks scale"),
        (sym.exp(X), "", "uses none of fc_weight, fc_bias"),
        (sym.FullyConnected(X, num_hidden=7, name="fc"), "", r"fc.*100"),
        (DENSE, "--input data=1,5", "with these inputs.*fc"),
        (X * sym.var("fc_weight", shape=(0, 5)), "", r"\(100, 4\) in the file, and \(0, 5\) in"),
    ],
)
def test_the_weights_alone_must_be_those_of_the_symbol(project, head, options, cause):
    project.save(DENSE)
    head.save(project.files[0])
    project.target = project.folder / "out.npz"
    assert re.search(f"params does not belong to .*json: .*{cause}", project.export(options, 2))


def test_the_weights_alone_need_no_input_and_no_operator(project):
    project.save(DENSE)
    project.target = project.folder / "out.npz"
    head = sym.FullyConnected(DENSE, sym.var("gallery"), num_hidden=2, no_bias=True)
    head.save(project.files[0])
    assert "lacks gallery. If one is an input" in project.export("", status=2)
    assert "2 arrays" in project.export("--input gallery=2,100")
    assert "2 arrays" in project.export("--layer fc")

    graph = json.loads(sym.exp(DENSE).tojson())
    graph["nodes"][-1] |= {"op": "Custom", "attrs": {"op_type": "mine"}}
    (project.folder / "net-symbol.json").write_text(json.dumps(graph))
    assert "only the names" in project.export("")
    (project.folder / "net-symbol.json").write_text(json.dumps(graph).replace("fc_bias", "other"))
    assert "lacks other" in project.export("", status=2)
    (project.folder / "net-symbol.json").write_text("{}")
    assert "net-symbol.json" in project.export("", status=2)


def command(project, setup):
    code = f"import sys, mxkeel.cli; sys.modules['mxnet'] = None; {setup}; exit(mxkeel.cli.main())"
    arguments = ["export", *project.files, "--input=data=1,4", f"--output={project.target}"]
    environment = os.environ | {"PYTHONPATH": str(library.ROOT / "bindings/python")}
    result = subprocess.run(
        [sys.executable, "-c", code, *arguments], env=environment, capture_output=True, text=True
    )
    return result.returncode, result.stderr


def test_it_needs_the_extra_and_not_mxnet_and_survives_a_full_disk(project):
    project.save(DENSE)
    assert command(project, "pass") == (0, "")
    old = project.target.read_bytes()
    missing = command(project, "sys.modules['onnx'] = None")
    assert missing == (2, "mxkeel: this needs onnx: pip install 'mxkeel[onnx]'\n")
    status, error = command(
        project, "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (999, 999))"
    )
    assert (status, error) == (2, "mxkeel: [Errno 27] File too large\n")
    assert (project.target.read_bytes(), len([*project.folder.iterdir()])) == (old, 3)
