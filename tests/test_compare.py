"""`mxkeel compare`, on the real stock library and on one that has been given a fault."""

import os
import re
import sys

import mxnet as mx
import numpy as np
import pytest

from harness import library, models, native
from mxkeel import cli

S = mx.sym
DATA = S.var("data")


@pytest.fixture
def compare(tmp_path, capsys, monkeypatch):
    """Gives the status and the report. An input is its shape as text, or its values."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def compare(symbol, *options, weights=None, **inputs):
        files = [tmp_path / "model-symbol.json"]
        symbol.save(str(files[0]))
        if weights is not None:
            files.append(tmp_path / "model.params")
            mx.nd.save(str(files[1]), {f"arg:{key}": mx.nd.array(x) for key, x in weights.items()})
        for name, given in inputs.items():
            if not isinstance(given, str):
                np.save(tmp_path / name, given)
                given = tmp_path / f"{name}.npy"
            options += "--input", f"{name}={given}"
        status = cli.main(["compare", *map(str, [*files, "--seconds", 0, *options])])
        return status, "".join(capsys.readouterr())

    return compare


@pytest.fixture(scope="module")
def altered_library(tmp_path_factory):
    path = tmp_path_factory.mktemp("altered") / "altered.so"
    linking = f"-L{native.STOCK}", f"-Wl,--no-as-needed,-rpath,{native.STOCK}", "-lmxnet", "-ldl"
    source = library.TESTS / "harness/altered_library.c"
    native.run("cc", "-shared", "-fPIC", source, "-o", path, *linking)
    return path


@pytest.fixture
def alter(altered_library, monkeypatch):
    """Gives the options that choose the stock library with this fault."""

    def alter(**fault):
        for name, value in fault.items():
            monkeypatch.setenv(f"ALTER_{name}", value)
        return "--stock-library", altered_library

    return alter


def line(report, label):
    """The last line with that label."""
    return re.findall(rf"^{label}  +(.*)", report, re.MULTILINE)[-1]


def network():
    x = S.Convolution(DATA, kernel=(3, 3), num_filter=4, name="conv")
    x = S.LeakyReLU(S.BatchNorm(x, fix_gamma=False, name="norm"), slope=0.2501, name="leaky")
    x = S.Dropout(S.split(S.Pooling(x, kernel=(2, 2), name="pool"), 2)[0])
    return S.FullyConnected(x, num_hidden=5, name="dense")


def near_ties():
    """Sums of the same numbers in other orders, which only rounding tells apart."""
    random = np.random.default_rng(0)
    numbers = random.uniform(1, 2, 500).astype("float32")
    return np.stack([random.permutation(numbers) for _ in range(40)])


def test_a_model_agrees_with_its_gradients_and_its_costs_are_shown(compare):
    model = S.SoftmaxOutput(network(), name="softmax")
    status, report = compare(model, "--gradients", "--seconds", 0.01, data="4,3,8,8")
    assert status == 0, report
    assert line(report, "mxkeel") == str(library.PATH)
    assert line(report, "stock MXNet") == f"{native.STOCK.resolve()}/libmxnet.so (1.9.1)"
    assert re.fullmatch(
        r"[\d.]+ m?s.* on mxkeel, [\d.]+ m?s.* on stock MXNet", line(report, "time")
    )
    peaks = re.findall(r"([\d.]+) MiB", line(report, "peak memory"))
    assert len(peaks) == 2 and all(20 < float(peak) < 400 for peak in peaks)
    assert "as of conv_bias, hold nothing but rounding" in report


def test_the_stock_library_is_used_in_an_environment_that_is_switched_over(tmp_path):
    network().save(str(tmp_path / "net.json"))
    command = "-m", "mxkeel", "compare", tmp_path / "net.json", "--input", "data=1,3,8,8"
    environment = {
        "PYTHONPATH": str(library.ROOT / "bindings/python"),
        "LD_PRELOAD": str(library.PATH),
        "LD_LIBRARY_PATH": str(library.PATH.parent),
    }
    run = sys.executable, "-m", "mxkeel", "run"
    report = native.run(*run, *command, "--seconds", "0", environment=environment)[0].decode()
    assert line(report, "stock MXNet").startswith(str(native.STOCK.resolve()))
    assert line(report, "verdict") == "they agree"
    assert "within" in line(report, "output")


def test_mxkeel_is_not_taken_for_the_stock_library(compare):
    status, report = compare(network(), "--stock-library", library.PATH, data="1,3,8,8")
    assert status == 2 and "loads as mxkeel" in report


@pytest.mark.parametrize(
    ("head", "fault", "expected"),
    [
        (None, {"FROM": "0.2501", "TO": "0.2521"}, r"leaky \(LeakyReLU\): given equal inputs"),
        (lambda x: S.tile(x, (1, 7)), {"FROM": "(1, 7)", "TO": "(7, 1)"}, "tile.*the shapes are"),
        (lambda x: S.clip(x, -9.5, 9.5) * 1.5, {"FROM": "1.5", "TO": "nan"}, "one is NaN"),
        # The classes stay the same.
        (lambda x: S.argmax(x, 1), {"FROM": "0.2501", "TO": "0.2521"}, "leaky"),
        (None, {"FROM": "0.2501", "TO": "0.2521", "WITH": "BatchNorm"}, "leaky.*no node differs"),
    ],
    ids=["slightly", "shape", "nan", "hidden", "fused"],
)
def test_a_fault_is_traced_to_its_node(compare, alter, head, fault, expected):
    model = head(network()) if head else network()
    status, report = compare(model, *alter(**fault), data="16,3,8,8")
    assert (status, line(report, "verdict")) == (1, "they differ"), report
    assert re.match(rf"\[unexplained\] .*{expected}", line(report, "first node")), report


def test_a_fault_of_a_gradient_alone_is_traced(compare, alter):
    model = S.SoftmaxOutput(network(), grad_scale=1.001, name="softmax")
    status, report = compare(model, "--gradients", *alter(FROM="1.001", TO="1.003"), data="4,3,8,8")
    assert (status, line(report, "verdict")) == (1, "they differ"), report
    assert "softmax (SoftmaxOutput): given equal inputs, in the gradient" in report


def sums():
    return S.reshape(S.dot(DATA, S.ones((500, 1))), (40,))


def ranked(keys):
    order = S.argsort(keys, name="order")
    return S.take(S.slice_axis(DATA, axis=1, begin=0, end=9), order) * 1.501


def test_a_tie_that_rounding_decides_is_no_difference_unless_strict(compare):
    model = (sums() > float(near_ties()[0].sum(dtype=float))) + S.arange(40)
    status, report = compare(model, data=near_ties())
    assert status == 0 and "values differ" in line(report, "output"), report
    assert re.match(r"\[a tie\] .*_greater_scalar.*which turns", line(report, "first node"))
    assert compare(model, "--strict", data=near_ties())[0] == 1


def test_equal_keys_are_a_tie(compare):
    status, report = compare(ranked(S.max(DATA, axis=1)), data=near_ties())
    assert status == 0 and "values differ" in line(report, "output"), report
    assert re.match(r"\[a tie\] order \(argsort\).*equal keys", line(report, "first node"))


@pytest.mark.parametrize(
    ("left", "verdict"), [(0.2, "they agree, but for ties or rounding"), (0, "nothing is proven")]
)
def test_a_model_that_amplifies_rounding(compare, left, verdict):
    rest = sums() - float(near_ties()[0].sum(dtype=float))
    offsets = np.linspace(left, 2 * left, 40, dtype="float32")
    report = compare(rest + S.var("offsets"), data=near_ties(), offsets=offsets)[1]
    assert line(report, "verdict") == verdict and line(report, "rounding"), report


def test_a_tie_does_not_excuse_a_fault_that_no_node_has_alone(compare, alter):
    fault = alter(FROM="1.501", TO="1.503", WITH="argsort")
    status, report = compare(ranked(sums()), *fault, data=near_ties())
    assert (status, line(report, "verdict")) == (1, "they differ"), report


def test_a_tie_in_a_gradient(compare):
    """The sums are equal but for rounding, which so decides who gets the gradient."""
    model = S.max(S.reshape(sums(), (10, 4)), axis=1, name="largest") * S.var("scale")
    status, report = compare(model, "--gradients", data=near_ties(), scale="10")
    assert status == 0 and "differ" in line(report, "gradients"), report
    assert re.match(r"\[a tie\] largest \(max\).* of its gradient", line(report, "first node"))


def test_a_documented_difference_is_named_and_is_still_a_difference(compare):
    regions = np.array([[0, 1, 1, 6, 5], [-1, 0, 0, 4, 4], [0, 2, 0, 7, 7]], "float32")
    model = S.contrib.ROIAlign(DATA, S.var("rois"), (2, 2), 1, name="align")
    status, report = compare(model, data="1,3,8,8", rois=regions)
    assert (status, line(report, "verdict")) == (1, "they differ, for a known reason"), report
    assert re.match(r"\[documented\] align .*negative image index", line(report, "first node"))


def test_the_stock_library_gets_the_gradient_of_a_slope_wrong(compare):
    x = S.LeakyReLU(S.FullyConnected(DATA, num_hidden=4), act_type="prelu", name="prelu")
    status, report = compare(S.FullyConnected(x, num_hidden=3), "--gradients", data="8,5")
    assert (status, line(report, "verdict")) == (1, "they differ, for a known reason"), report
    assert "[documented] prelu (LeakyReLU): the gradient of prelu_gamma" in report


def test_a_tie_does_not_excuse_a_fault_that_the_replay_avoids(compare, alter):
    fault = alter(FROM="1.501", TO="1.503", WITHOUT="mxkeel_compare")
    status, report = compare(ranked(sums()), *fault, data=near_ties())
    assert (status, line(report, "verdict")) == (1, "they differ"), report


@pytest.mark.parametrize(
    "head",
    [
        lambda x: S.contrib.box_nms(S.concat(S.sigmoid(x), x), valid_thresh=2),
        lambda x: S.log(-S.exp(x)),
    ],
    ids=["no detections", "nan"],
)
def test_outputs_that_say_nothing_prove_nothing(compare, head):
    status, report = compare(head(network()), data="2,3,8,8")
    assert (status, line(report, "verdict")) == (1, "nothing is proven"), report


def test_a_crash_that_a_setting_avoids_is_a_finding(compare, alter):
    fault = alter(FORWARD="crash", UNLESS="MXNET_SUBGRAPH_BACKEND")
    status, report = compare(network(), *fault, data="1,3,8,8")
    assert status == 0 and "stock MXNet crashed" in line(report, "finding"), report
    assert line(report, "again with").startswith("MXNET_SUBGRAPH_BACKEND=NONE")
    assert line(report, "verdict") == "they agree, but only with the setting above"


def test_a_hang_is_a_finding_and_leaves_no_process(compare, alter):
    def children():
        with open(f"/proc/self/task/{os.getpid()}/children") as file:
            return file.read().split()

    before = children()
    status, report = compare(S.exp(DATA), "--timeout", 1.5, *alter(FORWARD="hang"), data="9")
    assert (status, line(report, "verdict")) == (1, "nothing is proven"), report
    assert "stock MXNet hung" in line(report, "first node")
    assert children() == before


def test_a_file_of_weights_is_used_and_a_label_is_not_needed(compare):
    model = S.SoftmaxOutput(S.FullyConnected(DATA, num_hidden=3, name="dense"), name="softmax")
    weights = {"dense_weight": models.random((3, 4)), "dense_bias": np.zeros(3)}
    assert compare(model, weights=weights, data="2,4")[0] == 0
    # With these, every class gets a third.
    status, report = compare(
        model, weights={**weights, "dense_weight": np.zeros((3, 4))}, data="2,4"
    )
    assert status == 1 and "0.3333 throughout" in line(report, "output")


def test_a_loss_needs_no_input_for_its_label(compare):
    dense, plane = (
        S.FullyConnected(DATA, num_hidden=3),
        S.Convolution(DATA, kernel=(1, 1), num_filter=3),
    )
    anchors = S.contrib.MultiBoxPrior(plane, sizes=0.4)
    targets = S.contrib.MultiBoxTarget(anchors, S.var("boxes"), plane.reshape((0, 3, -1)))
    losses = mx.gluon.loss.L2Loss()(dense, S.var("label")), S.sum(targets[0]) + S.sum(plane)
    status, report = compare(S.Group([*map(S.MakeLoss, losses)]), "--gradients", data="2,3,4,4")
    assert status == 0 and "label (2, 3): random" in report and "boxes (2, 2, 5)" in report, report


def test_a_label_of_unknown_shape_is_needed_only_for_gradients(compare):
    label = S.slice_axis(S.var("label"), axis=1, begin=4, end=7)
    model = S.LinearRegressionOutput(S.FullyConnected(DATA, num_hidden=3), label)
    assert compare(model, data="2,4")[0] == 0
    status, report = compare(model, "--gradients", data="2,4")
    assert status == 2 and "--input label=DIMS" in report


def test_dropout_is_off_within_a_loop_too(compare):
    model = S.contrib.foreach(lambda x, total: (S.Dropout(x) + total, total + x), DATA, S.ones(9))
    status, report = compare(model[0], "--gradients", data="5,9")
    assert status == 0, report


def test_words_that_a_loop_looks_up_get_no_gradient(compare):
    model = S.contrib.foreach(
        lambda x, _: (S.Embedding(x, input_dim=9, output_dim=4), []), DATA, []
    )
    status, report = compare(model[0], "--gradients", data="5,2")
    assert status == 0 and line(report, "gradients").startswith("all 1:"), report


def test_a_failure_is_traced_without_the_settings_that_did_not_help(compare, alter):
    """Without oneDNN, 1.9.1 can't train this RNN either."""
    state = S.var("start", shape=(1, 2, 4))
    rows = S.RNN(DATA, state=state, state_size=4, num_layers=1, mode="gru", state_outputs=True)[0]
    fault = alter(FROM='"erf"', TO='"fre"')
    report = compare(S.erf(rows, name="last"), "--gradients", *fault, data="5,2,3")[1]
    assert re.match(r"\[unexplained\] last \(erf\).*fre", line(report, "first node")), report


@pytest.mark.parametrize(
    ("options", "inputs", "message"),
    [
        ((), {}, "the shape of data"),
        ((), {"image": "1,3,8,8"}, "no input image"),
        ((), {"data": "1,3"}, "conv"),
        ((), {"data": "1,3,8,8", "weights": {"conv_bias": np.ones(4)}}, "have no conv_weight"),
        (("--stock-library", "/no/libmxnet.so"), {"data": "1,3,8,8"}, "can't load /no/libmxnet.so"),
        (("--gpu", 99), {"data": "1,3,8,8"}, "there is no gpu(99)"),
    ],
)
def test_bad_input_gets_a_message(compare, options, inputs, message):
    status, report = compare(network(), *options, **inputs)
    assert status == 2 and message in report.splitlines()[-1], report


def test_a_documented_gradient_is_a_known_reason(compare):
    pooled = S.Pooling(
        DATA, kernel=(3, 3), pool_type="avg", stride=(2, 2), pooling_convention="full"
    )
    status, report = compare(pooled, "--gradients", data="1,8,10,10")
    assert status == 1
    assert "[documented]" in report
    assert "they differ, for a known reason" in report


def test_the_weights_may_be_an_npz_and_may_follow_the_options(tmp_path, capsys):
    S.FullyConnected(DATA, num_hidden=3, no_bias=True, name="fc").save(str(tmp_path / "graph"))
    np.savez(tmp_path / "weights.npz", fc_weight=models.random((3, 4)))
    words = tmp_path / "graph", "--input", "data=2,4", "--seconds", 0, tmp_path / "weights.npz"
    assert cli.main(["compare", *map(str, words)]) == 0
    assert "12, from the file" in capsys.readouterr().out
