"""The Python package, from the source tree. tests/install checks it as a wheel."""

import copy
import json
import os
import re
import subprocess
import sys
import textwrap
import venv

import mxnet as mx
import numpy as np
import pytest

import mxkeel
from harness import keel, library, models, native
from harness.compare import assert_same
from test_control_flow import NAMES, arrays, as_symbol, imperative

SOURCE = str(library.ROOT / "bindings/python")


def python(*arguments, status=0, cwd=None, **settings):
    """Runs Python with no MXNET_LIBRARY_PATH, and returns all that it printed."""
    environment = os.environ | {"PYTHONPATH": SOURCE} | settings
    del environment["MXNET_LIBRARY_PATH"]
    command = [sys.executable, *map(str, arguments)]
    finished = subprocess.run(command, env=environment, cwd=cwd, capture_output=True, text=True)
    assert finished.returncode == status, finished.stdout + finished.stderr
    return finished.stdout + finished.stderr


def command(*arguments, **options):
    return python("-m", "mxkeel", *arguments, **options)


PROGRAM = """
    import multiprocessing, subprocess, sys
    import mxnet as mx

    def which(_=None):
        return "MXKEEL" in mx.runtime.Features()

    if __name__ == "__main__":
        try:
            mx.nd.ones((1 << 20, 1 << 10))
        except MemoryError as error:
            print(type(error).__name__, isinstance(error, mx.MXNetError), flush=True)
        subprocess.run([sys.executable, "-c", "import program; print(program.which())"])
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(which(), pool.map(which, [0]), sys.argv[1:], mx.nd.ones(2).sum().asscalar())
        sys.exit(3)
"""


@pytest.mark.parametrize("target", [["program.py"], ["-m", "program"]])
def test_run_covers_a_program_and_its_children(tmp_path, target):
    (tmp_path / "program.py").write_text(textwrap.dedent(PROGRAM))
    output = command("run", "--memory-limit", "64MiB", *target, "-h", cwd=tmp_path, status=3)
    assert output.splitlines() == ["OutOfMemoryError True", "True", "True [True] ['-h'] 2.0"]


SHOW = "import mxnet, sys; print('MXKEEL' in mxnet.runtime.Features(), sys.argv[1:])"


@pytest.mark.parametrize("mode", [0o644, 0o755], ids=["plain", "executable"])
@pytest.mark.parametrize("first_line", ["", "#!/bin/sh\n", "#!/usr/bin/env bash\n"])
def test_run_starts_a_script(tmp_path, first_line, mode):
    (tmp_path / "train.sh").write_text(first_line + 'echo "$1" "$MXNET_LIBRARY_PATH"; exit 4')
    (tmp_path / "train.sh").chmod(mode)
    output = command("run", "train.sh", "$HOME; x", cwd=tmp_path, status=4)
    assert output == f"$HOME; x {library.PATH}\n"


def test_run_starts_any_command(tmp_path):
    (tmp_path / "env").mkdir()
    (tmp_path / "script").write_text("print('python')")
    assert (
        command("run", "--", "env", sys.executable, "-c", SHOW, "-x", cwd=tmp_path)
        == "True ['-x']\n"
    )
    assert command("run", "script", cwd=tmp_path) == "python\n"
    assert command("run", "sh", "-c", "yes | head -1") == "y\n"
    assert "neither a file nor a command" in command("run", "no-such-command", status=2)
    assert re.fullmatch(r"mxkeel \d+\.\d+\.\d+\n", command("--version"))


def test_run_gives_the_library_to_a_compiled_program(tmp_path):
    source = b"#include <mxkeel.h>\nint main(void) { return 5 + MXKeelGetLastErrorKind(); }"
    linking = f"-I{native.INCLUDE}", f"-L{library.PATH.parent}", "-lmxnet"
    native.run("cc", "-o", tmp_path / "serve", "-xc", "-", *linking, stdin=source)
    command("run", "serve", cwd=tmp_path, status=5)


def test_enable_switches_an_environment_until_disable(tmp_path):
    venv.create(tmp_path, symlinks=True)
    (packages,) = tmp_path.glob("lib/*/site-packages")
    (packages / "paths.pth").write_text(f"{SOURCE}\n{native.STOCK.parent}\n")

    def there(*arguments):
        words = "env", "-u", "MXNET_LIBRARY_PATH", "-u", "PYTHONPATH", tmp_path / "bin/python"
        printed, errors = native.run(*words, *arguments)
        assert not errors
        return printed.decode()

    # It leaves without unloading the stock library, which sometimes hangs.
    which = "-uc", SHOW + "; import os; os._exit(0)"
    there("-m", "mxkeel", "enable")
    assert "environment is enabled" in there("-m", "mxkeel", "doctor")
    assert there(*which) == "True []\n"
    assert there("-c", "import os; print('MXNET_LIBRARY_PATH' in os.environ)") == "False\n"
    there("-m", "mxkeel", "disable")
    assert "environment is not enabled" in there("-m", "mxkeel", "doctor")
    assert there(*which) == "False []\n"


def test_run_keeps_the_programs_own_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('own')")
    path = os.pathsep.join([SOURCE, str(tmp_path)])
    assert command("run", "-u", "-c", "print('program')", PYTHONPATH=path).endswith(
        "own\nprogram\n"
    )


def test_activate_loads_the_library_or_fails_loudly():
    check = "import mxnet; print('MXKEEL' in mxnet.runtime.Features(), mxkeel.activate())"
    assert python("-c", f"import mxkeel; mxkeel.activate(); {check}") == "True None\n"
    assert "stock MXNet library is already loaded" in python(
        "-c", f"import mxkeel; {check}", status=1
    )
    assert "no library at /none" in command("run", "-c", "", MXKEEL_LIBRARY="/none", status=2)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return models.exported(tmp_path_factory.mktemp("model"))


def test_arrays_and_operators(tmp_path):
    values = np.arange(6, dtype="float64").reshape(3, 2).T
    array = mxkeel.Array(values)
    assert (array.shape, array.dtype, array.device) == ((2, 3), values.dtype, mxkeel.cpu())
    assert_same(mxkeel.ops.dot(array, values, transpose_b=True).numpy(), values @ values.T)
    halves = mxkeel.ops.split(array, num_outputs=2, axis=0, squeeze_axis=True)
    assert_same([np.asarray(half) for half in halves], list(values))
    assert mxkeel.ops._ones(shape=(np.int64(2), 1), dtype=np.int8).numpy().dtype == np.int8
    assert mxkeel.ops._plus_scalar(array, scalar=1, out=array) is array
    mxkeel.save(tmp_path / "file", {"a": mxkeel.ops.cast_storage(array, stype="csr")})
    assert_same(mxkeel.load(tmp_path / "file")["a"].numpy(), values + 1)
    with pytest.raises(mxkeel.MXNetError, match="no operator named 'nonsense'"):
        mxkeel.ops.nonsense()
    with pytest.raises(TypeError, match="complex"):
        mxkeel.Array(np.ones(1, complex))


def test_statistics_follow_the_arrays():
    before = mxkeel.memory_statistics().live_bytes
    array = mxkeel.Array(np.zeros(1 << 20, "uint8"))
    assert mxkeel.memory_statistics().live_bytes == before + (1 << 20)
    del array
    assert mxkeel.memory_statistics().live_bytes == before


def test_a_predictor_sheds_a_large_batch_and_goes_on(model):
    *files, net = model
    predictor = mxkeel.Predictor(*files, {"data": (1, 3, 8, 8)})
    with keel.headroom(8 << 20), pytest.raises(mxkeel.OutOfMemoryError):
        predictor(data=np.zeros((64, 3, 64, 64)))
    for batch, each in [(1, predictor), (3, predictor), (2, copy.copy(predictor))]:
        data = models.array((batch, 3, 8, 8))
        assert_same(each(data=data.asnumpy()), [net(data)])


def test_a_predictor_notices_an_empty_file(model, tmp_path):
    (tmp_path / "empty").touch()
    predictor = mxkeel.Predictor(model[0], tmp_path / "empty", {"data": (1, 3, 8, 8)})
    with pytest.raises(mxkeel.MXNetError, match="conv0_weight"):
        predictor(data=np.zeros((1, 3, 8, 8)))


@pytest.mark.parametrize("name", ["recurrence", "while", "mask"])
def test_a_predictor_follows_control_flow(name, tmp_path):
    as_symbol(name).save(str(tmp_path / "graph"))
    shapes = {key: array.shape for key, array in zip(NAMES, arrays(), strict=True)}
    predictor = mxkeel.Predictor(tmp_path / "graph", None, shapes)
    for seed in 0, 1:
        outputs = predictor(
            **{key: x.asnumpy() for key, x in zip(NAMES, arrays(seed), strict=True)}
        )
        assert_same(outputs, imperative(name, seed)[0])


def test_serving_needs_no_frontend(model):
    code = (
        "import sys, mxkeel, numpy; shape = 1, 3, 8, 8;"
        "print(mxkeel.Predictor(*sys.argv[1:], {'data': shape})(data=numpy.ones(shape))[0].shape,"
        "'mxnet' in sys.modules)"
    )
    assert python("-c", code, *model[:2]) == "(1, 5) False\n"


def test_doctor():
    output = command(
        "doctor", MXKEEL_CPU_MEMORY_LIMIT="2G", MXKEEL_CPU_ISA="portable", OMP_NUM_THREADS="1"
    )
    facts = {line[:16].strip(): line[17:] for line in output.splitlines()}
    assert facts["library"] == str(library.PATH)
    assert facts["instruction set"] == "portable, from MXKEEL_CPU_ISA=portable"
    assert facts["threads"] == "1, from OMP_NUM_THREADS=1"
    assert facts["memory limit"] == "2.0 GiB, from MXKEEL_CPU_MEMORY_LIMIT=2G"
    assert "gpu(0)" in facts or "gpu(0) is unavailable" in facts["GPUs"]
    assert "MXKEEL_CPU_ISA" in command("doctor", MXKEEL_CPU_ISA="z80", status=2)


def test_check_names_what_is_unsupported(model, tmp_path):
    with open(model[0]) as file:
        graph = json.load(file)
    renamed = iter(["_contrib_fft", "Invented", "_contrib_fft"])
    for node in graph["nodes"]:
        node["op"] = node["op"] if node["op"] == "null" else next(renamed, node["op"])
    (tmp_path / "graph").write_text(json.dumps(graph))
    assert [line[17:] for line in command("check", tmp_path / "graph", status=1).splitlines()] == [
        "Invented, in 1 of the nodes: MXNet 1.9.1 has no such operator",
        "_contrib_fft, in 2 of the nodes: not implemented",
    ]
    assert ".params" in command("check", model[1], status=2).rpartition(":")[2]


def test_check_shows_what_was_fused(tmp_path):
    x = mx.sym.Convolution(mx.sym.var("data"), kernel=(1, 1), num_filter=4, name="conv")
    mx.sym.relu(x, name="relu").save(str(tmp_path / "graph"))
    lines = command("check", tmp_path / "graph", "--input", "data=1,3,8,8", "--plan").splitlines()
    step = "%4 = Convolution(data, conv_weight, conv_bias): float32 (1,4,8,8)  # conv + relu"
    assert [line[17:] for line in lines[1:3]] == [step, "return %4"]


MEASURE = """
import json, sys, numpy, mxkeel
shape = json.loads(sys.argv[2])
predictor = mxkeel.Predictor(sys.argv[1], None, {"data": shape})
predictor(data=numpy.ones(shape))
print(mxkeel.memory_statistics().peak_bytes / 2**20)
"""


@pytest.mark.parametrize(
    ("name", "batch", "side"),
    [
        ("resnet18_v1", 1, 224),
        ("resnet50_v2", 4, 128),
        ("mobilenetv2_0.25", 1, 224),
        ("squeezenet1.1", 3, 224),
        ("densenet121", 1, 224),
    ],
)
def test_check_predicts_the_peak(tmp_path, name, batch, side):
    path, shape = tmp_path / "graph", [batch, 3, side, side]
    mx.gluon.model_zoo.vision.get_model(name)(mx.sym.var("data")).save(str(path))
    output = command("check", path, "--input", f"data={batch},3,{side},{side}")
    predicted = float(re.search(r"peak memory +([\d.]+) MiB", output)[1])
    assert predicted == pytest.approx(float(python("-c", MEASURE, path, shape)), rel=0.1)


def test_the_largest_batch_fits_and_a_larger_one_does_not(model):
    output = command("check", model[0], "--input", "data=1,3,64,64", "--memory", "32MiB")
    batch = int(re.search(r"largest batch +(\d+) in 32.0 MiB", output)[1])
    limit = {"MXKEEL_CPU_MEMORY_LIMIT": "32MiB"}
    python("-c", MEASURE, model[0], [batch, 3, 64, 64], **limit)
    larger = [batch * 5 // 4, 3, 64, 64]
    assert "OutOfMemoryError" in python("-c", MEASURE, model[0], larger, status=1, **limit)
    command("check", model[0], "--input", "data=100,3,64,64", "--memory", "32MiB", status=1)


def test_a_run_that_fails_leaves_a_snapshot_for_a_report(model, tmp_path):
    snapshot, shape = tmp_path / "snapshot.json", [40, 3, 64, 64]
    options = "--memory-limit=32MiB", "--memory-snapshot", snapshot
    command("run", *options, "-c", MEASURE, model[0], shape, status=1)
    assert command("memory-report", snapshot) == f"{tmp_path / 'snapshot.html'}\n"
    page = (tmp_path / "snapshot.html").read_text()
    assert (
        "Convolution in &lt;img src=x onerror=alert(1)&gt;conv1_fwd asked for <b>17.6 MiB" in page
    )
    assert "<img" not in page
    assert "not a memory snapshot" in command("memory-report", model[0], status=2)


def test_saving_states_that_carry_a_failure_leaves_the_old_file(tmp_path):
    program = """if True:
        import mxnet as mx
        from harness import loops
        adam = loops.Recipe("adam")
        gluon, module = loops.Gluon(adam, loops.ONE), loops.Module(adam, loops.ONE)
        saves = gluon.trainer.save_states, module.module.save_optimizer_states
        for loop, save in zip([gluon, module], saves):
            words, label = loops.batch(0)
            for scale in 1, -1:
                loop.forward(words, mx.nd.random.normal(0, scale, label.shape))
                loop.backward()
                loop.update()
                try:
                    save("states")
                    good = open("states", "rb").read()
                except mx.MXNetError:
                    print(open("states", "rb").read() == good)
    """
    path = os.pathsep.join([SOURCE, str(library.TESTS)])
    assert command("run", "-c", program, cwd=tmp_path, PYTHONPATH=path) == "True\nTrue\n"
