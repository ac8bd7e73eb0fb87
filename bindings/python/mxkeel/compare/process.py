"""A library at arm's length: it may crash or hang, and the comparison goes on."""

from __future__ import annotations

import contextlib
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from ..library import CPU, Device
from ..model_graph import Graph
from ..paths import library_path


class Failure(Exception):
    """A library refused a graph, crashed or hung. The text is a sentence that says which."""


class Task(NamedTuple):
    graph: Graph
    values: Mapping[str, Any]
    params: Path | None = None
    """The library reads the variables that `values` lacks from this file."""
    wrt: Sequence[str] = ()
    """The variables whose gradients are wanted."""
    is_training: bool = False
    seed: int = 0
    taps: int = 0
    """So many of the last heads are only looked at, and get no head gradient."""
    source: bytes | None = None
    """The user's own text of the graph, while that is unchanged."""


class Result(NamedTuple):
    outputs: list[Any]
    gradients: list[Any]
    seconds: float
    runs: int
    """How many were timed, after the first."""
    peak: int
    gpu_peak: int

    @property
    def arrays(self) -> list[Any]:
        return self.outputs + self.gradients


def find_stock() -> Path:
    """Where the `mxnet` package would look, were its environment not switched over."""
    spec = PathFinder.find_spec("mxnet")
    for folder in (spec and spec.submodule_search_locations) or ():
        for place in ".", "../../lib", "../../build":
            if (path := Path(folder, place, "libmxnet.so")).is_file():
                return path.resolve()
    raise FileNotFoundError(
        "the stock library is not installed: run `pip install --no-deps mxnet==1.9.1`, "
        "or name a libmxnet.so with --stock-library"
    )


def _gist(message: str) -> str:
    """The stock library puts a stack trace before or after its message."""
    lines = [line.strip() for line in message.split("Stack trace:")[0].splitlines()]
    lines = [line for line in lines if line and not re.match(r"Traceback|File |\[bt\]", line)]
    return " ".join(lines[-2:])[:400]


class Library:
    """Its process starts when it is needed, and again after a failure."""

    def __init__(
        self,
        name: str,
        path: Path,
        is_mxkeel: bool,
        device: Device = CPU,
        settings: Mapping[str, str] | None = None,
    ) -> None:
        self.name, self.path, self.is_mxkeel, self.device = name, path, is_mxkeel, device
        self.settings = dict(settings or {})
        self.timeout: float | None = None
        self.version = ""
        self._resources = contextlib.ExitStack()
        self._process: subprocess.Popen[bytes] | None = None

    def with_settings(self, settings: Mapping[str, str]) -> Library:
        return Library(self.name, self.path, self.is_mxkeel, self.device, settings)

    def start(self) -> None:
        """Raises ValueError unless the library loads, and is the one that was meant."""
        if self._process is not None:
            return
        keep, environment = self._resources.enter_context, {**os.environ, **self.settings}
        preloaded = re.split("[ :]", environment.get("LD_PRELOAD", ""))
        environment["LD_PRELOAD"] = ":".join(
            each
            for each in preloaded
            if "libmxnet" not in each and Path(each).resolve() != library_path().resolve()
        )
        self._log = keep(tempfile.TemporaryFile())  # noqa: SIM115
        self._socket, theirs = map(keep, socket.socketpair())
        self._stream = self._socket.makefile("rwb")
        worker = Path(__file__).with_name("worker.py")
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, str(worker), str(theirs.fileno()), str(self.path)],
                pass_fds=[theirs.fileno()],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
            )
        try:
            greeting = self._exchange(None)
        except Failure as failure:
            raise ValueError(f"can't load {self.path}: {failure}") from None
        if greeting["is_mxkeel"] != self.is_mxkeel:
            self.stop()
            raise ValueError(
                f"{self.path} is not mxkeel's library"
                if self.is_mxkeel
                else f"{self.path} loads as mxkeel; name the stock library with --stock-library"
            )
        number = greeting["version"]
        self.version = f"{number // 10000}.{number // 100 % 100}.{number % 100}"
        if number >= 20000:
            self.stop()
            raise ValueError(f"{self.path} is MXNet {self.version}, whose C API is not 1.9.1's")

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            # It may hold a request that nobody will read.
            with contextlib.suppress(OSError):
                self._stream.close()
        self._process = None
        self._resources.close()

    def run(self, task: Task, seconds: float = 0) -> Result:
        """The graph runs again and again for `seconds`, and the results are the last run's."""
        self.start()
        request = {
            "graph": task.source or task.graph.json().encode(),
            "is_numpy": task.graph.is_numpy,
            "params": task.params and os.fsencode(task.params),
            "values": dict(task.values),
            "wrt": list(task.wrt),
            "is_training": task.is_training,
            "heads": len(task.graph.heads) - task.taps,
            "seed": task.seed,
            "device": tuple(self.device),
            "seconds": seconds,
        }
        result = Result(**self._exchange(request))
        if task.params:
            # A whole model's memory is better returned before the other library wants as much.
            self.stop()
        return result

    def _exchange(self, request: Any) -> Any:
        # Loading is no part of a run, and may be slow from a cold disk.
        self._socket.settimeout(self.timeout if request else max(self.timeout or 0, 300))
        try:
            if request:
                pickle.dump(request, self._stream, pickle.HIGHEST_PROTOCOL)
                self._stream.flush()
            reply = pickle.load(self._stream)
            if "error" not in reply:
                return reply
            event = f"gave an error: {_gist(reply['error'])}"
        except socket.timeout:  # noqa: UP041, RUF100
            event = f"hung: no answer in {self._socket.gettimeout():.3g} s"
        except (EOFError, OSError, pickle.UnpicklingError):
            event = self._death()
        self.stop()
        raise Failure(f"{self.name} {event}")

    def _death(self) -> str:
        assert self._process is not None
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(10)
        status = self._process.returncode or 0
        self._log.seek(0)
        last_words = _gist(self._log.read()[-20000:].decode(errors="replace"))
        how = f"status {status}" if status >= 0 else signal.strsignal(-status)
        return f"crashed ({how})" + (f": {last_words}" if last_words else "")
