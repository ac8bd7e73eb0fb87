"""When memory is short, the tape gives up values and computes them again: see docs/memory.md."""

import json
import os
import re
import shlex
import subprocess
import sys

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, nd

import mxkeel
from harness import keel, library, models
from harness.process import run_snippet
from harness.recomputation import NETWORKS, STYLES, Training, check_a_third_is_enough
from mxkeel.report import render

MIB = 1 << 20
ALWAYS = {"MXKEEL_RECOMPUTE": "always"}


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("name", NETWORKS)
def test_a_third_of_the_memory_gives_the_same_bits(name, style):
    check_a_third_is_enough(name, style, mx.cpu())


@pytest.mark.parametrize("name", ["densenet", "lstm"])
def test_memory_that_only_rests_costs_no_more_recomputation(name):
    _other_weights = nd.zeros(64 * MIB, dtype="uint8")
    check_a_third_is_enough(name, "hybridized", mx.cpu())


def variable():
    x = models.array((MIB // 4,))
    x.attach_grad()
    return x


def chain(x, links=24, link=nd.sin):
    with autograd.record():
        for _ in range(links):
            x = link(x)
    return x


def gradient(x, output):
    output.backward()
    return x.grad.asnumpy()


LINKS = {
    "astype": lambda y: y.astype("float16").astype("float32"),
    "copy": lambda y: y.copy(),
    "shapes": lambda y: y.expand_dims(0).flatten().squeeze(),
    "stop_gradient": lambda y: y + nd.stop_gradient(y),
    "noise": lambda y: y + nd.random.normal(shape=y.shape),
    "constant": lambda y: y + nd.ones(1),
}


@pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)
def test_copies_and_fresh_constants_are_computed_again_too(link):
    x = variable()

    def step():
        mx.random.seed(1)
        return gradient(x, chain(x, 40, lambda y: nd.tanh(link(y))))

    expected = step()
    with keel.headroom(14 * MIB):
        np.testing.assert_array_equal(step(), expected)


def test_a_retained_graph_goes_backward_any_number_of_times():
    x = variable()
    expected = gradient(x, chain(x, 48))
    with keel.headroom(16 * MIB):
        output = chain(x, 48)
        for _ in range(20):
            output.backward(retain_graph=True)
            np.testing.assert_array_equal(x.grad.asnumpy(), expected)


def test_watching_keeps_nothing_alive():
    x = variable()
    with keel.peak() as growth:
        chain(x, link=lambda y: y + nd.ones_like(y).copy())
    assert growth() <= 4 * MIB


@pytest.mark.parametrize("is_short_first", [True, False])
def test_a_write_between_the_passes_changes_no_gradient(is_short_first):
    """No gradient reads the shift, so only computing values again would."""
    x, shift = variable(), nd.ones(1)
    expected = gradient(x, chain(x, link=lambda y: nd.sin(y + shift)))
    if not is_short_first:
        output = chain(x, link=lambda y: nd.sin(y + shift))
        shift[:] = 5
        with keel.headroom(MIB), pytest.raises(mx.MXNetError, match="out of memory"):
            nd.ones(4 * MIB)
        np.testing.assert_array_equal(gradient(x, output), expected)
        return
    with keel.headroom(10 * MIB):
        output = chain(x, link=lambda y: nd.sin(y + shift))
        shift[:] = 5
        np.testing.assert_array_equal(gradient(x, output), expected)


def test_a_value_outlasts_the_tape_that_made_it():
    x, w = variable(), variable()

    def gradients():
        first = chain(x, 12)
        with autograd.record():
            second, first = (first.detach() * w).sum(), first.sum()
        nd.ones(7 * MIB // 4).wait_to_read()
        return gradient(x, first), gradient(w, second)

    expected = gradients()
    with keel.headroom(10 * MIB):
        np.testing.assert_array_equal(gradients(), expected)


def test_callbacks_are_not_run_again():
    calls = []

    class Counted(autograd.Function):
        def forward(self, x):
            calls.append(1)
            return x * 2

        def backward(self, head):
            return head * 2

    x = variable()

    def step():
        return gradient(x, chain(x, 3, lambda y: chain(Counted()(y), 8)))

    expected = step()
    with keel.headroom(13 * MIB):
        np.testing.assert_array_equal(step(), expected)
    assert len(calls) == 6


def test_a_step_that_cannot_fit_says_what_was_given_up_and_the_next_works():
    x = variable()
    expected, live = gradient(x, chain(x)), keel.live_bytes()
    with keel.headroom(10 * MIB):
        output = chain(x)
        with pytest.raises(mx.MXNetError, match=r"already given up \d+\.\d MiB"):
            nd.ones(10 * MIB)
        np.testing.assert_array_equal(gradient(x, output), expected)
    del output
    assert keel.live_bytes() == live


def test_a_hopeless_request_costs_the_tape_nothing():
    x = variable()
    output, before = chain(x), keel.statistic("evicted_bytes")
    with keel.headroom(4 * MIB), pytest.raises(mx.MXNetError, match="out of memory"):
        nd.ones(100 * MIB)
    assert keel.statistic("evicted_bytes") == before
    output.backward()


@pytest.mark.parametrize("room", [5, 7, 12])
def test_the_extra_work_is_bounded_however_tight_the_limit(room):
    x, before = variable(), keel.statistic("recomputed_bytes")
    expected = gradient(x, chain(x, 100))
    with keel.headroom(room * MIB):
        try:
            np.testing.assert_array_equal(gradient(x, chain(x, 100)), expected)
        except mx.MXNetError as error:
            assert room < 12 and "out of memory" in str(error)
    assert keel.statistic("recomputed_bytes") - before <= (4 if room == 12 else 16) * 100 * MIB


def test_an_executor_updates_its_weights_in_place():
    training = Training("resnet", "executor", mx.cpu())
    with keel.headroom(3 * MIB):
        training.step()
        allocations = keel.statistic("allocations")
        for name, own in training.gradients.items():
            weight = training.executor.arg_dict[name]
            nd.sgd_update(weight, own, lr=1e-4, out=weight)
        assert keel.statistic("allocations") == allocations
        with pytest.raises(mx.MXNetError, match="call forward again"):
            training.executor.backward()
        training.step()


def test_an_executors_used_tape_gives_way():
    training = Training("resnet", "executor", mx.cpu())
    with keel.headroom(9 * MIB):
        training.step()
        for name in training.gradients:
            training.executor.arg_dict[name][:] *= 0.5
        nd.ones(2 * MIB).wait_to_read()
        with pytest.raises(mx.MXNetError, match="call forward again"):
            training.executor.backward()
        training.step()


def test_the_profiler_and_the_report_show_it(tmp_path):
    x = variable()
    mx.profiler.set_config(filename=str(tmp_path / "trace.json"), profile_all=True)
    mxkeel.keep_memory_history()
    mx.profiler.set_state("run")
    try:
        with keel.headroom(10 * MIB):
            chain(x).backward()
        page = render(mxkeel.memory_snapshot(), "step")
    finally:
        mx.profiler.dump()
        mxkeel.keep_memory_history(0)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    totals = [event["args"] for event in events if event.get("name") == "recomputed bytes"]
    assert list(totals[-1].values()) == [mxkeel.memory_statistics().recomputed_bytes]
    assert re.search(r"iB recomputed", page)


def test_the_report_names_parameters_and_gradients():
    mxkeel.keep_memory_history()
    try:
        net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=99, name="dense")
        executor = net.simple_bind(mx.cpu(), data=(3, 50))
        executor.forward(is_train=True)
        page = render(mxkeel.memory_snapshot(), "step")
    finally:
        mxkeel.keep_memory_history(0)
    for name in "variable dense_weight", "gradient of dense_weight", "FullyConnected in dense":
        assert name in page
    assert "SimpleBind" not in page


STEP = """
    import hashlib, os
    from harness import keel
    from harness.recomputation import Training
    os.environ.update({late})
    training = Training("resnet", {style!r}, mx.cpu())
    for parameter in training.net.collect_params().values():
        parameter.set_data(mx.nd.arange(parameter.data().size).sin().reshape(parameter.shape))
    with keel.peak() as growth:
        digest = hashlib.sha256(b"".join(array.tobytes() for array in training.step()))
    print(growth(), digest.hexdigest())
"""


@pytest.mark.parametrize("style", STYLES[1:])
def test_mirroring_gives_values_up_unasked(style):
    def run(late, **environment):
        code = STEP.format(late=late, style=style)
        peak, digest = run_snippet(code, environment=environment).split()
        return int(peak), digest

    mirror = {"MXNET_BACKWARD_DO_MIRROR": "1"}
    (whole, expected), (less, digest) = run({}), run(mirror)
    assert digest == expected and less < 0.7 * whole
    assert run(mirror, MXKEEL_RECOMPUTE="off") == (whole, expected)


def test_the_setting_turns_it_off_and_a_misspelt_one_is_named():
    code = """
        import pytest
        import test_recomputation as t
        x = t.variable()
        with t.keel.headroom(10 * t.MIB), pytest.raises(mx.MXNetError, match="out of memory"):
            t.chain(x)
    """
    run_snippet(code, environment={"MXKEEL_RECOMPUTE": "OFF"})
    finished = subprocess.run(
        [sys.executable, "-c", "import mxnet"],
        env={**library.environment(), "MXKEEL_RECOMPUTE": "often"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert "MXKEEL_RECOMPUTE: 'often' is not on, off or always" in finished.stderr


def test_a_long_tape_that_is_given_up_needs_only_a_small_stack(thorough):
    code = f"""
        import threading
        from harness import keel

        step = mx.sym.var("x")
        for _ in range(1000):
            step = mx.sym.relu(step)
        thousand = mx.nd.CachedOp(step)

        def chain(x):
            with mx.autograd.record():
                for _ in range({1000 if thorough else 20}):
                    x = thousand(x)
            return x

        def work():
            x = mx.nd.ones(1)
            x.attach_grad()
            chain(x).backward()
            print(x.grad.asscalar(), chain(x).asscalar(), keel.statistic("recomputed_bytes") > 7e4)

        threading.stack_size(256 << 10)
        threading.Thread(target=work).start()
    """
    # Giving up everything at every chance would take many minutes with a million nodes.
    environment = {"MXKEEL_CPU_MEMORY_LIMIT": "24MiB"} if thorough else ALWAYS
    assert run_snippet(code, environment=environment) == "1.0 1.0 True\n"


@pytest.mark.parametrize(
    "selection",
    [
        "test_autograd.py -k 'higher or second or order or retain or detach'",
        "test_saved_values.py test_running_statistics.py",
        "test_allocation.py -k 'Dropout or BatchNorm or train'",
    ],
)
def test_other_tests_pass_when_everything_is_given_up(selection):
    """`make sweep` runs many more so."""
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        *shlex.split(selection),
    ]
    finished = subprocess.run(
        command,
        env=os.environ | ALWAYS,
        cwd=library.TESTS,
        capture_output=True,
        text=True,
        check=False,
    )
    assert finished.returncode == 0, finished.stdout
