"""Real MXNet 1.9.1, in one long-lived process that is restarted when it crashes.

    def program(size):                      # at module level, so that the oracle can import it
        return (mx.nd.ones(size) * 2).asnumpy()

    expected = oracle(program, 3)           # run it on 1.9.1
    assert_agrees(program, 3)               # run it on both libraries and compare

Arguments and results are pickled. NDArrays in a result come back as numpy arrays.
"""

import contextlib
import io
import os
import pickle
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
import traceback

from harness import library
from harness.compare import assert_same, to_numpy


class OracleError(Exception):
    """The function raised on 1.9.1, or killed it, in which case `kind` is None."""

    def __init__(self, kind, text):
        super().__init__(f"on MXNet 1.9.1: {text}")
        self.kind = kind
        """The name of the exception's class."""


class Oracle:
    def __init__(self, **settings):
        self._settings = library.STOCK_ENVIRONMENT | settings
        self._process = None
        self._log = None
        self.patience = 300
        """The seconds that one call may take."""

    def __call__(self, function, /, *arguments, **keywords):
        request = pickle.dumps((function, arguments, keywords))
        if self._process is None:
            self._start()
        try:
            with self._deadline():
                _send(self._process.stdin, request)
                kind, result = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise OracleError(None, f"the process died: {self.stop()}") from None
        except BaseException:
            # The answer would otherwise be taken for that of the next request.
            self.stop()
            raise
        if kind is not None:
            raise OracleError(kind, result)
        return result

    def stop(self):
        """Ends the process, and returns its status and the last of what it printed."""
        if self._process is None:
            return ""
        process, self._process = self._process, None
        _kill(process)
        with contextlib.suppress(BrokenPipeError):
            process.stdin.close()
        process.stdout.close()
        with self._log as log:
            log.seek(0)
            return f"status {process.wait()}\n{log.read()[-2000:].decode(errors='replace')}"

    def _start(self):
        environment = dict(os.environ, **self._settings, PYTHONPATH=str(library.TESTS))
        environment.pop("MXNET_LIBRARY_PATH", None)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `stop`)
        self._process = subprocess.Popen(
            [
                library.STOCK_PYTHON or sys.executable,
                "-c",
                "from harness.oracle import serve; serve()",
            ],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,
        )
        try:
            with self._deadline():
                pickle.load(self._process.stdout)
        except EOFError:
            # Not an OracleError, which a test may take for the failure that it expects.
            raise RuntimeError(f"MXNet 1.9.1 did not start: {self.stop()}") from None

    @contextlib.contextmanager
    def _deadline(self):
        """Kills the process if it takes too long, which ends a read or a write at any point."""
        process, expired = self._process, threading.Event()
        timer = threading.Timer(self.patience, lambda: (expired.set(), _kill(process)))
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
            if expired.is_set():
                self.stop()
                raise TimeoutError(f"MXNet 1.9.1 did not answer in {self.patience} s")


oracle = Oracle()
# 1.9.1 has some layers, such as the float32 RNN, only in oneDNN.
onednn_oracle = Oracle(MXNET_MKLDNN_ENABLED="1")


def assert_agrees(function, /, *arguments, tolerance=None, onednn=False, **keywords):
    """Runs `function` on both libraries, compares the results, and returns ours."""
    expected = (onednn_oracle if onednn else oracle)(function, *arguments, **keywords)
    actual = to_numpy(function(*arguments, **keywords))
    assert_same(actual, expected, tolerance)
    return actual


def printed_by(script):
    """Runs a whole program, for an oracle that is used for nothing else."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(script)
    return output.getvalue()


def _kill(process):
    """Its forked children too, which would otherwise keep its pipes open."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def _send(pipe, message):
    pipe.write(message)
    pipe.flush()


class _FromNewerPython(pickle.Unpickler):
    def find_class(self, module, name):
        module = module.replace("numpy._core", "numpy.core").replace("pathlib._local", "pathlib")
        return super().find_class(module, name)


def serve():
    """The oracle's side: answers requests until its input closes."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    import mxnet as mx

    library.assert_loaded(ours=False)
    _send(answers, pickle.dumps("ready"))
    while sys.stdin.buffer.peek(1):
        function, arguments, keywords = _FromNewerPython(sys.stdin.buffer).load()
        try:
            answer = pickle.dumps((None, to_numpy(function(*arguments, **keywords))))
        except Exception as error:
            answer = pickle.dumps((type(error).__name__, traceback.format_exc(limit=-4)))
        # 1.9.1 hands an unread failure to some later, unrelated operator unless it is drained.
        with contextlib.suppress(Exception):
            mx.nd.waitall()
        _send(answers, answer)
