"""The wheel, in new virtual environments outside the checkout.

It packs the library under test. With --thorough, pip also builds a release from the git repository.
"""

import json
import os
import platform
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from harness import library, native
from harness.compare import TOLERANCE, assert_same
from harness.oracle import Oracle, printed_by

PROGRAM = Path(__file__).with_name("stock_program.py")
# For numpy 2, the newest Python that the machine has.
NEWEST = os.environ.get("MXKEEL_TEST_NEWEST_PYTHON") or sys.executable


def run(*command, cwd):
    """With none of the variables that tell the tests where the library is."""
    names = "MXNET_LIBRARY_PATH", "MXKEEL_LIBRARY", "PYTHONPATH"
    environment = {name: value for name, value in os.environ.items() if name not in names}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    native.run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder, library.ROOT)
    return next(folder.glob("mxkeel-*-py3-none-*.whl"))


@pytest.fixture(scope="module")
def expected():
    # 1.9.1 sometimes hangs as its process exits, which an oracle's never does.
    stock = Oracle()
    try:
        results = json.loads(stock(printed_by, PROGRAM))
    finally:
        stock.stop()
    assert "survived" not in results, "that was not the stock library"
    return results | {"survived": True}


def environment(folder, *installs, python=sys.executable):
    run(python, "-m", "venv", "env", cwd=folder)
    for arguments in installs:
        run("env/bin/pip", "install", "--no-compile", *arguments, cwd=folder)
    return folder / "env/bin"


def assert_runs(programs, expected):
    output = run(programs / "mxkeel", "run", PROGRAM, cwd=programs)
    assert_same(json.loads(output), expected, TOLERANCE["float32"])


def test_the_wheel_holds_the_library_and_the_headers(wheel):
    with zipfile.ZipFile(wheel) as archive:
        assert archive.read("mxkeel/lib/libmxnet.so") == library.PATH.read_bytes()
        for header in native.INCLUDE.rglob("*.h"):
            name = f"mxkeel/include/{header.relative_to(native.INCLUDE)}"
            assert archive.read(name) == header.read_bytes()


def test_the_tag_names_the_glibc_that_the_library_needs(wheel):
    needs = native.run("readelf", "--version-info", library.PATH)[0].decode()
    minor = max(int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", needs))
    minor = max(minor, 36 if "GLIBC_ABI_DT_RELR" in needs else 17)
    assert wheel.name.endswith(f"manylinux_2_{minor}_{platform.machine()}.whl")


def pack(packed, folder):
    command = sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder, library.ROOT
    settings = os.environ | {"MXKEEL_LIBRARY": str(packed)}
    return subprocess.run(command, env=settings, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("function", "linking", "tag"),
    [
        ("getpid", [], "manylinux2014_{0}.manylinux_2_17_{0}"),
        ("memfd_create", [], "manylinux_2_27_{0}"),
        ("getpid", ["-Wl,--no-as-needed", library.PATH], "linux_{0}"),
    ],
)
def test_the_tag_follows_the_library(function, linking, tag, tmp_path):
    source = f"int {function}(void); int call(void) {{ return {function}(); }}".encode()
    packed = tmp_path / "packed.so"
    native.run("cc", "-shared", "-fPIC", "-o", packed, *linking, "-xc", "-", stdin=source)
    assert pack(packed, tmp_path).returncode == 0
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.name.endswith(f"-py3-none-{tag.format(platform.machine())}.whl")


def test_only_a_library_is_packed(tmp_path):
    done = pack(PROGRAM, tmp_path)
    assert done.returncode == 1
    assert f"{PROGRAM} can't be packed" in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_with_the_numpy_that_pip_picks(wheel, expected, tmp_path, thorough):
    # Older versions of pip refuse an address without a host.
    source = f"git+file://localhost{library.ROOT}" if thorough else wheel.as_uri()
    assert_runs(environment(tmp_path, [f"mxkeel[mxnet] @ {source}"]), expected)


CFFI = """
import cffi, mxkeel
ffi = cffi.FFI()
ffi.cdef(mxkeel.cdef())
lib = ffi.dlopen(str(mxkeel.library_path()))
out = ffi.new("NDArrayHandle *")
create = lambda side: lib.MXNDArrayCreateEx64([side, side], 2, 1, 0, 0, 0, out)
assert create(1 << 24) == -1 and lib.MXKeelGetLastErrorKind() == lib.MXKeelOutOfMemory
assert create(2) == 0 and lib.MXNDArrayFree(out[0]) == 0
print(len([name for name in dir(lib) if callable(getattr(lib, name))]))
"""


def test_alone_with_cffi_and_then_with_numpy_2(wheel, expected, tmp_path):
    programs = environment(tmp_path, [wheel, "numpy>=2", "cffi"], python=NEWEST)
    assert "no mxnet" in run(programs / "mxkeel", "doctor", cwd=tmp_path)
    exports = native.run("nm", "--dynamic", "--defined-only", library.PATH)[0].splitlines()
    in_c = [line for line in exports if b" _ZN" not in line]
    assert int(run(programs / "python", "-c", CFFI, cwd=tmp_path)) == len(in_c)
    run(programs / "pip", "install", "requests", cwd=tmp_path)
    run(programs / "pip", "install", "--no-compile", "--no-deps", "mxnet==1.9.1", cwd=tmp_path)
    assert_runs(programs, expected)
