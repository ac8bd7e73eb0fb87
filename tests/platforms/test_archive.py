"""C programs that are built against the archive."""

import re
import zipfile
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest

from harness import library, models, native
from test_c import PROGRAMS
from test_models import PLAIN, PUBLIC, TRAINED, assert_same_scores, needs_public


def test_the_wheel_has_the_same_library(machine):
    with zipfile.ZipFile(machine.wheel) as wheel:
        assert wheel.read("mxkeel/lib/libmxnet.so") == machine.library.read_bytes()


def test_the_register_tiles_are_neon(machine):
    """A step of the widest tile is 24 fused multiply-adds, which must be on whole vectors."""
    if machine.architecture != "aarch64":
        pytest.skip("only AArch64 has NEON")
    words = np.fromfile(machine.library, "<u4")

    def densest(*encodings):
        found = sum((words & mask) == bits for mask, bits in encodings)
        return np.convolve(found, np.ones(40, int)).max()

    assert densest((0xFF80F400, 0x4F801000), (0xFFA0FC00, 0x4E20CC00)) >= 24  # vector FMLA
    assert densest((0xFF80F400, 0x5F801000), (0xFFA08000, 0x1F000000)) < 24  # scalar FMLA, FMADD


def assert_suitable_emulator(architecture):
    """Version 7 leaks, and takes minutes to find that memory is full. With support for plugins, any
    version aborts when the child of a program with threads starts one."""
    about = (native.run(f"qemu-{architecture}", flag)[0].decode() for flag in ("-version", "-h"))
    version, options = about
    is_suitable = int(re.search(r"version (\d+)", version)[1]) >= 10 and "-plugin" not in options
    assert is_suitable, "this needs QEMU 10 or later, built without plugins: see docs/install.md"


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(machine, name):
    if machine.is_emulated:
        assert_suitable_emulator(machine.architecture)
    sources, settings = [library.ROOT / "ctests" / name], {}
    if machine.is_emulated and "setrlimit" in sources[0].read_text():
        sources.append(Path(__file__).with_name("address_limit.c"))
        settings["QEMU_RESERVED_VA"] = "1G"
    program = machine.build(*sources)
    assert native.run(*machine.launcher(), program, environment=settings)[1] == ""


@pytest.fixture(scope="module")
def compare(machine, tmp_path_factory):
    source = library.ROOT / "examples/predict.c"
    stock = native.build(source, tmp_path_factory.mktemp("stock"), native.STOCK)
    commands = {
        machine.library: [*machine.launcher(), machine.build(source)],
        native.STOCK / "libmxnet.so": [stock],
    }

    def compare(symbol, weights, data):
        shape = f"data={','.join(map(str, data.shape))}"
        arguments, outputs = (symbol, weights, str(len(mx.sym.load(str(symbol)))), shape), []
        for path, command in commands.items():
            settings = {} if path == machine.library else PLAIN
            output, log = native.run(
                *command, *arguments, stdin=data.astype("float32").tobytes(), environment=settings
            )
            assert path.samefile(re.search("library: (.*)", log)[1])
            outputs.append(np.frombuffer(output, "float32"))
        assert_same_scores(*outputs)

    return compare


@pytest.mark.parametrize("name", ["resnet18_v1", "mobilenetv2_0.5", "squeezenet1.1"])
def test_a_network_of_the_model_zoo(compare, tmp_path, name):
    data = models.random((1, 3, 224, 224))
    net = models.initialize(mx.gluon.model_zoo.vision.get_model(name), mx.nd.array(data))
    net.hybridize()
    net(mx.nd.array(data))
    net.export(str(tmp_path / "net"))
    compare(tmp_path / "net-symbol.json", tmp_path / "net-0000.params", data)


# 1.9.1 can't run go-test without its label.
@needs_public
@pytest.mark.parametrize("name", [name for name in TRAINED if name != "go-test"])
def test_a_trained_public_model(compare, name):
    folder = PUBLIC / name
    shape = re.search(r"input: data \((.*)\)", (folder / "SOURCE.txt").read_text())[1]
    data = np.random.default_rng(0).uniform(0, 255, [int(dim) for dim in shape.split(",")])
    compare(next(folder.glob("*.json")), next(folder.glob("*.params")), data)
