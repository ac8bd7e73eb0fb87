"""Times whole networks on gpu(0), and compares times and values with PyTorch if it is installed.

Each library has a process of its own, which is started again if it crashes or hangs.
"""

import argparse
import ctypes
import importlib.util
import multiprocessing
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from gpu_workloads import TINY, WORKLOADS, Sizes, Values, Workload

HERE = Path(__file__).resolve().parent

Result = dict[str, Any]

COLUMNS = [
    *["workload", "mxkeel, ms", "PyTorch, ms", "ratio", "queueing, ms (PyTorch)"],
    *["first step, s (PyTorch)"],
    *["peak, GiB", "host trips", "error of scores (PyTorch)"],
    *["error of gradients (PyTorch)", "verdict"],
]


class Worker:
    def __init__(self, script: Path, seconds: float) -> None:
        self.script, self.seconds = script, seconds
        self.start()

    def start(self) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        with theirs:
            command = [sys.executable, str(self.script), str(theirs.fileno())]
            self.process = subprocess.Popen(command, pass_fds=[theirs.fileno()])
        self.version: str | None = None

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self.connection.close()

    def _receive(self) -> Any:
        if not self.connection.poll(self.seconds):
            raise TimeoutError(f"gave no answer in {self.seconds:.0f} s")
        try:
            return self.connection.recv()
        except EOFError:
            raise ChildProcessError(f"ended with status {self.process.wait()}") from None

    def describe(self) -> str:
        """Waits until it has started."""
        self.version = self.version or self._receive()
        return str(self.version)

    def run(self, workload: Workload, sizes: Sizes) -> Result:
        try:
            if self.connection.closed:
                self.start()
            self.describe()
            self.connection.send((workload, sizes))
            return dict(self._receive())
        except OSError as error:
            self.stop()
            return {"failure": str(error)}


def error(actual: Values, expected: Values) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def errors(ours: Result, theirs: Result) -> dict[str, tuple[float, float]]:
    """Each library's, relative to PyTorch in plain float32."""
    return {
        kind: (error(ours["values"][kind], exact), error(theirs["values"][kind], exact))
        for kind, exact in theirs.get("reference", {}).items()
    }


def complaints(ours: Result, theirs: Result) -> list[str]:
    found = []
    for name, result in ("mxkeel", ours), ("PyTorch", theirs):
        arrays = [*result.get("values", {}).values(), *result.get("reference", {}).values()]
        if "failure" in result:
            found.append(f"{name} {result['failure']}")
        elif not all(np.isfinite(array).all() for array in arrays):
            found.append(f"{name}'s values are not finite")
    if found:
        return found
    # Rounding to 11 bits gives an error of about 1e-3. A deep network with ReLUs magnifies that, by
    # as much as PyTorch's own error shows.
    for kind, (our_error, their_error) in errors(ours, theirs).items():
        if our_error > max(1e-2, 3 * their_error):
            found.append(f"{kind} differ")
    # Steps that change nothing would be fast.
    if ours["losses"] and not ours["losses"][1] < ours["losses"][0]:
        found.append("the loss went from {:.4g} to {:.4g}".format(*ours["losses"]))
    return found


def cells(ours: Result, theirs: Result) -> list[str]:
    """Those between the workload and the verdict."""

    def figure(result: Result, key: str, scale: float = 1, digits: int = 2) -> str:
        return f"{result[key] * scale:.{digits}f}" if key in result else "-"

    def both(key: str, scale: float = 1) -> str:
        return f"{figure(ours, key, scale)} ({figure(theirs, key, scale)})"

    is_compared = "seconds" in ours and "seconds" in theirs
    found = errors(ours, theirs) if is_compared else {}
    return [
        figure(ours, "seconds", 1e3),
        figure(theirs, "seconds", 1e3),
        f"{ours['seconds'] / theirs['seconds']:.2f}" if is_compared else "-",
        both("queueing seconds", 1e3),
        both("first seconds"),
        figure(ours, "peak bytes", 2**-30),
        figure(ours, "host round trips", digits=0),
        *(
            "{:.0e} ({:.0e})".format(*found[kind]) if kind in found else "-"
            for kind in ("scores", "gradients")
        ),
    ]


def show(row: list[str]) -> None:
    print(f"| {' | '.join(row)} |", flush=True)


def compare(names: list[str], sizes: Sizes, ours: Worker, theirs: Worker | None) -> bool:
    print()
    show(COLUMNS)
    show(["---"] * len(COLUMNS))
    has_passed, has_amp = True, False
    for name in names:
        workload = WORKLOADS[name]
        if has_amp and not workload.amp:
            ours.stop()
        has_amp = workload.amp
        results = ours.run(workload, sizes), theirs.run(workload, sizes) if theirs else {}
        found = complaints(*results)
        verdict = "agrees" if theirs else "not compared"
        show([name, *cells(*results), f"FAILED: {'; '.join(found)}" if found else verdict])
        has_passed &= not found
    return has_passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="sizes for the simulated GPU")
    parser.add_argument("--limit", type=float, default=60, help="seconds for each measurement")
    parser.add_argument("workloads", nargs="*", default=[*WORKLOADS])
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no workloads {sorted(unknown)} among {[*WORKLOADS]}")

    workers = {"mxkeel": Worker(HERE / "gpu_on_mxnet.py", arguments.limit)}
    if importlib.util.find_spec("torch"):
        workers["PyTorch"] = Worker(HERE / "gpu_on_pytorch.py", arguments.limit)
    try:
        # Nothing is timed until both have started.
        for name, worker in workers.items():
            try:
                print(f"{name}: {worker.describe()}", flush=True)
            except OSError as failure:
                print(f"{name} {failure}", flush=True)
                if name == "mxkeel":
                    return 1
        theirs = workers.get("PyTorch")
        if theirs and not arguments.tiny and str(theirs.version).endswith("on the CPU"):
            print("PyTorch is left out: at these sizes, a CPU would take minutes for each.")
            theirs = None
        if hasattr(ctypes.CDLL("libcuda.so.1"), "simulated_gpu_calls"):
            print("gpu(0) is simulated, so these times say nothing about a real one.")
        sizes = TINY if arguments.tiny else Sizes()
        return int(not compare(arguments.workloads, sizes, workers["mxkeel"], theirs))
    finally:
        for worker in workers.values():
            worker.stop()


if __name__ == "__main__":
    sys.exit(main())
