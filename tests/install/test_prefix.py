"""`make install`, and the examples in C, C++ and Go built against the installed copy."""

import mxnet as mx
import numpy as np
import pytest

from harness import library, native
from harness.compare import assert_same

EXAMPLES = library.ROOT / "examples"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It is moved after the install, as a package's files are."""
    stage = tmp_path_factory.mktemp("stage")
    settings = f"DESTDIR={stage}", "PREFIX=/opt/keel", f"LIBRARY={library.PATH}"
    native.run("make", "-C", library.ROOT, "install", *settings)
    return stage / "opt/keel"


def expected(model, side):
    return model[2](mx.nd.ones((1, 3, side, side))).asnumpy().ravel()


@pytest.mark.parametrize("package", ["mxkeel", "mxnet"])
def test_c_with_pkg_config(package, prefix, model, tmp_path):
    found = {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = native.run("pkg-config", "--cflags", "--libs", package, environment=found)[0].split()
    native.run("cc", EXAMPLES / "predict.c", "-o", tmp_path / "predict", *flags, "-ldl")
    ones = np.ones(192, "float32").tobytes()
    output, notes = native.run(tmp_path / "predict", *model[:2], "1", "data=1,3,8,8", stdin=ones)
    assert notes.startswith(f"library: {prefix}")
    assert_same(np.frombuffer(output, "float32"), expected(model, 8))


def test_a_server_built_with_cmake_sheds_a_request(prefix, model, tmp_path):
    native.run("cmake", "-S", EXAMPLES, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    native.run("cmake", "--build", tmp_path)
    assert f"{prefix}/lib/libmxnet.so" in native.run("ldd", tmp_path / "serve")[0].decode()
    requests = b"1 3 8 8\n64 3 128 128\n9999 3 999 999\n1 4 8 8\n2 3 8 8\n"
    answers = native.run(tmp_path / "serve", *model[:2], "64MiB", stdin=requests)[0].decode()
    assert [line[:3] for line in answers.splitlines()] == ["200", "413", "413", "400", "200"]
    assert answers.count(f"200 class {expected(model, 8).argmax()}\n") == 2


def test_go_predicts_and_survives(prefix, model, tmp_path):
    settings = {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig"), "GOCACHE": str(tmp_path)}
    script = 'cd "$0" && test -z "$(gofmt -l .)" && go vet && go run . "$@"'
    output = native.run("sh", "-c", script, EXAMPLES / "go", *model[:2], environment=settings)[0]
    first, failure, last = output.decode().splitlines()
    assert "out of memory on cpu(0)" in failure
    assert first == last
    assert_same(np.float32(first.split()[-1]), expected(model, 224)[0])
