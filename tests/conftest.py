"""Loads the library under test before any test imports mxnet, and adds the selection options."""

import os

import pytest

from harness import library

os.environ.update(library.environment())
# GPUs are compared with the CPU to float32's precision. TF32 has tests of its own.
os.environ["MXNET_CUDA_ALLOW_TENSOR_CORE"] = "0"
if library.STOCK_PYTHON:
    import mxkeel

    mxkeel.activate()
library.assert_loaded(ours=not library.REHEARSAL)


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="the long form of the sweeps")
    group = parser.getgroup("operator tables")
    group.addoption("--family", help="only these files of tests/operators, separated by commas")
    group.addoption("--operator", help="only these operators, separated by commas")
    group.addoption("--forward", action="store_true", help="only the imperative forward checks")
    group.addoption(
        "--context",
        choices=["cpu", "gpu"],
        default="cpu",
        help="cpu is compared with MXNet 1.9.1, and gpu with our own CPU",
    )


@pytest.fixture
def thorough(request):
    return request.config.option.thorough


def pytest_terminal_summary(terminalreporter):
    from harness.trials import TOTALS

    for kind, count in sorted(TOTALS.items()):
        terminalreporter.write_line(f"tried {count:>9,} times: {kind}")


def pytest_ignore_collect(collection_path, config):
    """tests/gpu needs a GPU, so it runs only with `--context gpu`."""
    if collection_path == library.TESTS / "gpu" and config.option.context != "gpu":
        return True
    # These need what `make test` doesn't install, so they run only when they are named.
    if collection_path in (library.TESTS / "install", library.TESTS / "ecosystem"):
        return not any(collection_path.name in argument for argument in config.args)
    return None


def pytest_collection_modifyitems(items):
    """A check that applies to none of the selected rows is not a skipped test."""
    items[:] = [
        item for item in items if not (item.path.stem == "test_operators" and "NOTSET" in item.name)
    ]


def pytest_report_header():
    return f"library under test: {library.loaded_path()}"


@pytest.fixture(scope="session", autouse=True)
def _stop_oracle():
    from harness.oracle import onednn_oracle, oracle

    yield
    oracle.stop()
    onednn_oracle.stop()
