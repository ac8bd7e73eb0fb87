"""Checks the library that MXKEEL_LIBRARY names on a GPU, in a fixed time, most valuable first.

Each stage has a time limit of its own, and writes to a log as it goes. summary.md is written again
after each. The status is 0 only if every stage that could run finished and passed.
"""

import argparse
import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]

# A context, NVIDIA's libraries and a test's arrays, on the GPU and again on the host.
BYTES_PER_WORKER = 2 << 30
MAX_NAMES = 8

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
OWN_KERNELS = ONE_THREAD | {"MXKEEL_CUDNN": "0", "MXKEEL_CUBLAS": "0"}
# Each array is then an allocation of its own, so an overrun can't land in the next.
UNPOOLED = OWN_KERNELS | {"MXNET_GPU_MEM_POOL_TYPE": "Unpooled"}

CONTRACT = [
    f"tests/gpu/test_gpu_{name}.py"
    for name in ("ptx", "pytorch", "memory", "processes", "driver", "streams")
]
FULL, LAYERS = "tests/gpu/test_gpu_full.py", "tests/gpu/test_layers.py"
ROWS = "tests/test_operators.py"
PRODUCTS = "attention,convolution,matrix,numpy_product,recurrent"
SHARED_MEMORY = "convolution,layout,loss,matrix,normalization,pooling,reduce,softmax"


class Stage(NamedTuple):
    log: str
    share: int
    """Its time limit is in proportion to this."""
    tests: list[str]
    """pytest's arguments, or none for a stage that is a program."""
    settings: dict[str, str] = ONE_THREAD
    is_serial: bool = False
    sanitizer: str | None = None


STAGES = {
    "contract": Stage("contract", 90, CONTRACT),
    "full-gpu": Stage("contract", 80, [FULL], is_serial=True),
    "selftest": Stage("selftest", 40, [], {}),
    "benchmark": Stage("benchmark", 220, [], {}),
    "tests": Stage("tests", 70, ["tests/gpu", *(f"--ignore={path}" for path in [*CONTRACT, FULL])]),
    "rows": Stage("rows", 140, [ROWS]),
    "own-kernels": Stage("rows", 50, [LAYERS, ROWS, f"--family={PRODUCTS}"], OWN_KERNELS),
    "memcheck": Stage("sanitizer", 70, [LAYERS, ROWS, "--sample"], UNPOOLED, sanitizer="memcheck"),
    "racecheck": Stage(
        "sanitizer",
        40,
        [ROWS, "--sample", f"--family={SHARED_MEMORY}"],
        OWN_KERNELS,
        sanitizer="racecheck",
    ),
}


class Machine(NamedTuple):
    is_simulated: bool
    workers: int
    sanitizer: str | None


class Outcome(NamedTuple):
    verdict: str
    seconds: float = 0
    counts: str = ""
    notes: tuple[str, ...] = ()
    """Lines for the summary."""


def environment(settings: dict[str, str]) -> dict[str, str]:
    library = str(Path(os.environ["MXKEEL_LIBRARY"]).resolve())
    paths = os.environ.get("PYTHONPATH"), ROOT / "tests", ROOT / "bindings/python"
    return {
        **os.environ,
        **dict.fromkeys(["MXKEEL_LIBRARY", "MXKEEL_TEST_LIBRARY", "MXNET_LIBRARY_PATH"], library),
        "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
        "PYTHONUNBUFFERED": "1",
        "PYTHONFAULTHANDLER": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        **settings,
    }


_PROBE = """
from ctypes import byref, c_uint64
from mxkeel.library import call, get_json
free, total, host = c_uint64(), c_uint64(), get_json("MXKeelDescribe")
call("MXGetGPUMemoryInformation64", 0, byref(free), byref(total))
print(host["threads"], min(free.value, host["available"] or free.value))
"""


def examine(workers: int | None) -> Machine:
    """Another process asks the driver, so that this one holds none of the GPU's memory."""
    command = [sys.executable, "-c", _PROBE]
    probe = subprocess.run(command, env=environment({}), capture_output=True, text=True, timeout=60)
    if probe.returncode:
        raise OSError(f"status {probe.returncode}\n{probe.stderr}")
    cores, free = map(int, probe.stdout.split())
    is_simulated = hasattr(ctypes.CDLL("libcuda.so.1"), "simulated_gpu_calls")
    path = os.pathsep.join([os.environ.get("PATH", ""), "/usr/local/cuda/bin"])
    return Machine(
        is_simulated,
        workers or max(1, min(cores, free // BYTES_PER_WORKER)),
        None if is_simulated else shutil.which("compute-sanitizer", path=path),
    )


def command_of(name: str, machine: Machine, seconds: float, arguments: list[str]) -> list[str]:
    """One test or measurement may take a part of the stage's time. Then its process is ended."""
    stage = STAGES[name]
    if name == "selftest":
        return [sys.executable, "-m", "mxkeel", "selftest", *["--small"] * machine.is_simulated]
    if name == "benchmark":
        tiny = ["--tiny"] * machine.is_simulated
        return [sys.executable, "benches/gpu.py", f"--limit={seconds / 4:.1f}", *tiny]
    checking = [f"--tool={stage.sanitizer}", "--target-processes=all", "--error-exitcode=1"]
    # The library asks the driver some things to which an error is an answer.
    checking += ["--report-api-errors=no", "--print-limit=20"]
    return [
        *([str(machine.sanitizer), *checking] if stage.sanitizer else []),
        *[sys.executable, "-m", "pytest", "--context=gpu", "-m", "not simulator"],
        *["-q", "--no-summary", "--durations=10", "--continue-on-collection-errors"],
        *["-p", "xdist.plugin", "-p", "harness.progress", "-p", "no:cacheprovider"],
        f"--numprocesses={1 if stage.is_serial else machine.workers}",
        *[f"--maxschedchunk={16 if ROWS in stage.tests else 1}", "--max-worker-restart=1000"],
        *["-o", f"faulthandler_timeout={seconds * 0.6:.1f}"],
        *["-o", "faulthandler_exit_on_timeout=true", *stage.tests, *arguments],
    ]


def execute(command: list[str], settings: dict[str, str], log: Path, seconds: float) -> int | None:
    """The status, or None if time ran out. No process that the command started outlives it."""
    with log.open("a") as file:
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env=environment(settings),
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        # A process that is stuck in the driver does not die.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(2)


def tally(progress: str) -> tuple[str, list[str]]:
    """The counts and the failed tests, from what tests/harness/progress.py has recorded."""
    collected, outcomes = 0, dict[str, str]()
    for line in progress.splitlines():
        outcome, _, name = line.partition(" ")
        if outcome == "collected":
            collected = int(name)
        elif outcomes.get(name) != "failed":
            outcomes[name] = outcome
    counts = Counter(outcomes.values())
    counts["not reached"] = collected - len(outcomes)
    text = ", ".join(f"{count} {outcome}" for outcome, count in counts.items() if count > 0)
    return text, [name for name, outcome in outcomes.items() if outcome == "failed"]


def run_stage(name: str, machine: Machine, seconds: float, options: argparse.Namespace) -> Outcome:
    stage, start = STAGES[name], time.monotonic()
    if stage.sanitizer and not machine.sanitizer:
        return Outcome("not run", counts="it needs compute-sanitizer and a real GPU")
    log: Path = options.out / f"{stage.log}.log"
    with log.open("a") as file:
        print(f"\n==== {name}, with {seconds:.0f} s ====", file=file)
    offset = log.stat().st_size
    with tempfile.NamedTemporaryFile("r") as progress:
        arguments = [f"--progress={progress.name}", *(["-k", options.k] if options.k else [])]
        status = execute(
            command_of(name, machine, seconds, arguments), stage.settings, log, seconds
        )
        counts, failed = tally(progress.read())
    lines = log.read_bytes()[offset:].decode(errors="replace").splitlines()

    # pytest's 5 means that no test was selected.
    if status == 5 and options.k and stage.tests and not failed:
        return Outcome("not run", time.monotonic() - start, "no test matches")
    verdict = "out of time" if status is None else "failed" if status or failed else "passed"
    if name == "benchmark":
        versions = [f"- {line}" for line in lines if line.startswith(("mxkeel", "PyTorch"))]
        table = [line for line in lines if line.startswith("|")]
        notes = [*versions, "", *table] if table else []
    elif name == "selftest":
        notes = [f"    {line}" for line in lines if line and line[30:33] != "ok "]
    else:
        notes = [f"- {test}" for test in failed[:MAX_NAMES]]
    if verdict != "passed" and not notes:
        notes = [f"    {line[:200]}" for line in lines[-MAX_NAMES:]]
    return Outcome(verdict, time.monotonic() - start, counts, tuple(notes))


def summarize(machine: Machine, outcomes: dict[str, Outcome]) -> str:
    """The table of stages comes last, where a terminal keeps it in view."""
    lines = ["# mxkeel's GPU check", ""]
    if machine.is_simulated:
        lines += ["**The GPU is simulated. None of this is a result on hardware.**", ""]
    for name, outcome in outcomes.items():
        lines += [f"## {name}", "", *outcome.notes, ""] if outcome.notes else []
    lines += [f"## Stages, with {machine.workers} workers", ""]
    lines += ["| stage | verdict | seconds | tests | log |", "|---|---|---|---|---|"]
    for name, (verdict, seconds, counts, _) in outcomes.items():
        lines.append(f"| {name} | {verdict} | {seconds:.0f} | {counts} | {STAGES[name].log}.log |")
    return "\n".join(lines) + "\n"


def time_limit(shares: list[int], unit: float, remaining: float) -> float:
    """For the first of the stages that are left, where `unit` seconds a share would fill the run.

    Few stages need all their time, so each may take nearly twice its part. It must leave the later
    ones most of theirs.
    """
    return max(1, min(1.8 * unit * shares[0], remaining - 0.8 * unit * sum(shares[1:])))


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", help=f"by default all: {', '.join(STAGES)}")
    parser.add_argument(
        "--out",
        type=Path,
        default=os.environ.get("OUT") or "gpu-results",
        help="the folder for the results: by default $OUT, or else gpu-results",
    )
    parser.add_argument("--minutes", type=float, default=7.75, help="for the whole run")
    parser.add_argument("--workers", type=int, help="by default, as cores and memory allow")
    parser.add_argument("-k", metavar="EXPRESSION", help="selects tests, as for pytest")
    options = parser.parse_args()
    if unknown := set(options.stages) - set(STAGES):
        parser.error(f"no stages {sorted(unknown)} among {[*STAGES]}")
    if not os.environ.get("MXKEEL_LIBRARY"):
        parser.error("set MXKEEL_LIBRARY to the path of mxkeel's libmxnet.so")
    return options


def main() -> int:
    options = parse()
    deadline = time.monotonic() + 60 * options.minutes
    # The stage in hand is then ended too, although it has a session of its own.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    options.out.mkdir(parents=True, exist_ok=True)
    summary = options.out / "summary.md"
    for stage in STAGES.values():
        (options.out / f"{stage.log}.log").unlink(missing_ok=True)
    try:
        machine = examine(options.workers)
    except (OSError, subprocess.TimeoutExpired) as error:
        summary.write_text(f"gpu(0) could not be started: {error}\n")
        print(summary.read_text(), end="")
        return 1

    names = [name for name in STAGES if name in (options.stages or STAGES)]
    shares = [STAGES[name].share for name in names]
    outcomes = dict.fromkeys(names, Outcome("not finished"))
    unit = (deadline - time.monotonic()) / sum(shares)
    summary.write_text(summarize(machine, outcomes))
    for index, name in enumerate(names):
        seconds = time_limit(shares[index:], unit, deadline - time.monotonic())
        outcome = outcomes[name] = run_stage(name, machine, seconds, options)
        summary.write_text(summarize(machine, outcomes))
        print(f"{name}: {outcome.verdict} in {outcome.seconds:.0f} s", outcome.counts, flush=True)
    print(f"\n{summary.read_text()}", end="")
    return int(any(each.verdict not in ("passed", "not run") for each in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
