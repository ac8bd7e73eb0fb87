"""A pytest plugin for runs on a GPU that may be cut short, which tools/gpu_check.py loads.

It needs pytest-xdist, which replaces a worker that has died.
"""

import os
import zlib

import pytest

from harness import library

# One fault may fail thousands of rows.
MAX_TRACEBACKS = 200


def pytest_addoption(parser):
    parser.addoption("--progress", help="the file that gets each outcome as soon as it is known")
    parser.addoption(
        "--sample",
        action="store_true",
        help="of the rows, only one forward check and one gradient of each operator with a kernel",
    )


def pytest_configure(config):
    is_worker = hasattr(config, "workerinput")
    config.pluginmanager.register(_Worker() if is_worker else _Recorder(config.option.progress))


def _sample(rows):
    chosen = {}
    for item in rows:
        operator = item.callspec.params["row"].operator
        is_wanted = item.originalname in ("test_forward", "test_gradient")
        if is_wanted and library.Support.GPU in library.support(operator):
            chosen.setdefault((item.originalname, operator), item)
    return list(chosen.values())


def _is_gpu_lost():
    import mxnet as mx

    try:
        mx.nd.ones(1, mx.gpu()).wait_to_read()
    except mx.MXNetError as error:
        return "device lost" in str(error)
    return False


class _Worker:
    has_failed = False

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config, items):
        """Rows come last and shuffled, so that a run that is cut short has seen some of each."""
        rows = [item for item in items if item.path.stem == "test_operators"]
        rows.sort(key=lambda item: zlib.crc32(item.name.encode()))
        items[:] = [item for item in items if item.path.stem != "test_operators"]
        items += _sample(rows) if config.option.sample else rows

    def pytest_runtest_logreport(self, report):
        self.has_failed |= report.failed

    def pytest_runtest_logfinish(self):
        """After a kernel's fault, every later test of this process would fail too."""
        if self.has_failed and _is_gpu_lost():
            os._exit(1)
        self.has_failed = False


class _Recorder:
    """Writes lines of an outcome and a test's name, and prints each failure at once."""

    def __init__(self, path):
        self.path, self.failures = path, 0

    def record(self, lines):
        with open(self.path, "a") as file:
            file.writelines(f"{line}\n" for line in lines)

    def pytest_xdist_node_collection_finished(self, ids):
        self.record([f"collected {len(ids)}"])

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.record([f"{report.outcome} {report.nodeid}"])
        if report.failed:
            self.failures += 1
            details = report.longreprtext, report.capstdout, report.capstderr
            shown = details if self.failures <= MAX_TRACEBACKS else ()
            print(f"\nFAILED {report.nodeid}", *filter(None, shown), sep="\n", flush=True)

    def pytest_collectreport(self, report):
        if report.failed:
            self.record([f"failed {report.nodeid}"])
            print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", flush=True)
