"""Runs a snippet on the library under test in a process of its own."""

import os
import shutil
import subprocess
import sys
import textwrap

from harness import library

_PRELUDE = """\
import mxnet as mx
import numpy as np
from harness import library
library.assert_loaded(ours=not library.REHEARSAL)
"""


def run_snippet(code, *, environment=None, status=0, quiet=True, launcher=(), cwd=None):
    """Runs `code` with `mx` and `np` imported, and returns what it printed to standard output.

    The process must end with `status` and, if `quiet`, print nothing to standard error.
    """
    folders = library.TESTS, library.ROOT / "bindings/python", os.environ.get("PYTHONPATH")
    path = os.pathsep.join(str(folder) for folder in folders if folder)
    finished = subprocess.run(
        [*launcher, sys.executable, "-c", _PRELUDE + textwrap.dedent(code)],
        env={**os.environ, "PYTHONPATH": path, **(environment or {})},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    output = finished.stdout + finished.stderr
    assert finished.returncode == status, f"status {finished.returncode}, not {status}:\n{output}"
    assert not (quiet and finished.stderr), f"the process was not quiet:\n{output}"
    return finished.stdout


def with_mounts(commands):
    """A launcher that first runs shell `commands`, whose mounts no other process sees."""
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{commands} && exec "$@"', "sh"]


def can_mount():
    command = [*with_mounts("mount -t tmpfs tmpfs /dev/shm"), "true"]
    return shutil.which("unshare") and not subprocess.run(command, capture_output=True).returncode
