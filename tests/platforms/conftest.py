"""What `make wheel` built, on glibc 2.17. `make test-manylinux-ARCH` sets up and runs these tests.

The process of the tests holds MXNet 1.9.1, and only the programs that it starts hold mxkeel.
"""

import os
import platform
import sys
import tarfile
from pathlib import Path

import pytest

from harness import library, native

ARCHITECTURE = os.environ.get("MXKEEL_TEST_ARCHITECTURE")
collect_ignore_glob = [] if ARCHITECTURE else ["*"]


class Machine:
    """A conda environment with glibc 2.17, a C++ runtime and Python, and an unpacked archive."""

    def __init__(self, folder):
        self.architecture, self.folder = ARCHITECTURE, folder
        self.is_emulated = platform.machine() != ARCHITECTURE
        self.system = Path(os.environ["MXKEEL_TEST_SYSTEM"]).resolve()
        self.wheel, archive = (
            max(library.ROOT.glob(f"build/wheels/*_{ARCHITECTURE}.{kind}"), key=os.path.getmtime)
            for kind in ("whl", "tar.gz")
        )
        with tarfile.open(archive) as tar:
            tar.extractall(folder, filter="data")
        self.prefix = folder / archive.name.removesuffix(".tar.gz")
        self.library = self.prefix / "lib/libmxnet.so"

    def build(self, source, *more):
        found = {"PKG_CONFIG_PATH": str(self.prefix / "lib/pkgconfig")}
        flags = native.run("pkg-config", "--cflags", "--libs", "mxkeel", environment=found)[0]
        zig = os.environ["MXKEEL_TEST_ZIG_PYTHON"], "-m", "ziglang"
        options = f"--target={ARCHITECTURE}-linux-gnu.2.17", "-O2", f"-I{library.ROOT}/ctests"
        options += tuple(flags.decode().split())
        program, code = self.folder / source.stem, self.folder / f"{source.stem}.o"
        native.run(
            *zig, *native.compiler(source), "-fno-exceptions", "-c", source, "-o", code, *options
        )
        # Linked as C++, it would wait minutes for zig to build a runtime that it doesn't use.
        native.run(*zig, "cc", code, *more, "-o", program, *options)
        return program

    def launcher(self):
        return [library.ROOT / "ctests/with-glibc", ARCHITECTURE, self.system]


@pytest.fixture(scope="session")
def machine(tmp_path_factory):
    library.assert_loaded(ours=False)
    return Machine(tmp_path_factory.mktemp("machine"))


@pytest.fixture(scope="session")
def python(machine, tmp_path_factory):
    """The command that runs code in the machine's Python, with the wheel and the stock frontend."""
    site = tmp_path_factory.mktemp("site")
    version = next(machine.system.glob("bin/python3.?")).name.removeprefix("python")
    there = f"--platform=manylinux2014_{ARCHITECTURE}", f"--python-version={version}"
    pip = sys.executable, "-m", "pip", "install", "--no-compile", "--only-binary=:all:"
    native.run(*pip, *there, "--target", site, machine.wheel, "numpy==1.23.5", "requests")
    (site / "mxnet").symlink_to(native.STOCK)
    prelude = f"""
import os, mxkeel
mxkeel.activate()
import mxnet as mx
assert os.confstr("CS_GNU_LIBC_VERSION") == "glibc 2.17"
assert os.uname().machine == {ARCHITECTURE!r}
assert mx.base._LIB._name == {str(site / "mxkeel/lib/libmxnet.so")!r}
"""
    runtime = machine.system / f"lib/libpython{version}.so"
    program = machine.build(Path(__file__).with_name("python.c"), runtime)
    settings = f"PYTHONHOME={machine.system}", f"PYTHONPATH={site}:{library.TESTS}"
    # Compiling the modules takes long under emulation, so it is done once, and out of the way.
    caches = "PYTHONDONTWRITEBYTECODE=", f"PYTHONPYCACHEPREFIX={site}/caches"
    command = "env", "-uMXKEEL_LIBRARY", *settings, *caches, *machine.launcher(), program, "-c"
    return lambda code: [*command, prelude + code]
