"""Times mxkeel beside MXNet 1.9.1, ONNX Runtime, OpenVINO and, if it is installed, PyTorch.

Each library has a process of its own. They take turns at each workload, and the best time counts.
"""

import argparse
import importlib.util
import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from chart import chart
from table import MAIN, NETWORKS, OPERATORS, OTHERS, Row
from timing import LONG_SECONDS

HERE = Path(__file__).resolve().parent
EXPORT = """
import sys, mxnet as mx
net = mx.gluon.model_zoo.vision.resnet50_v1()
net.initialize(mx.init.Xavier())
net.hybridize(static_alloc=True, static_shape=True)
for _ in range(5):
    net(mx.nd.ones((1, 3, 224, 224))).wait_to_read()
print([line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line][0])
net.export(sys.argv[1])
"""


class Contender:
    """A process that times workloads on one library."""

    def __init__(self, command: list[str], library: Path | None = None) -> None:
        self.command, self.library = command, library
        self.environment = {**os.environ, "MXNET_LIBRARY_PATH": str(library)}
        self.start()

    def start(self) -> None:
        library = self.library
        self.process = subprocess.Popen(
            self.command,
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if library else subprocess.DEVNULL,
            text=True,
        )
        self.version = self.ask("")
        if library and self.version != str(library):
            sys.exit(f"wanted {library}, but the frontend loaded {self.version or 'nothing'}")

    def ask(self, request: str) -> str:
        assert self.process.stdin and self.process.stdout
        print(request, end="", file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()

    def run(self, *command: str | Path) -> list[float]:
        output = subprocess.check_output(command, env=self.environment, stderr=subprocess.DEVNULL)
        return [float(word) for word in output.split()]

    def time(self, row: Row, seconds: float, from_c: Path) -> float:
        if row.name != "small add in C":
            answer = self.ask(f"{row.name} {seconds}\n")
            if not answer:
                # 1.9.1 crashes on some graphs.
                self.start()
            return float(answer or "nan")
        return self.run(from_c, self.library)[0] if self.library else math.nan


def shown(seconds: float) -> str:
    if math.isnan(seconds):
        return ""
    if seconds >= 1:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e6:.3g} us" if seconds < 0.9995e-3 else f"{seconds * 1e3:.4g} ms"


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_footprint(ours: Contender, theirs: Contender, from_c: Path) -> None:
    model = from_c.with_name("resnet50")
    columns = []
    for each in ours, theirs:
        assert each.library
        in_python = each.run(sys.executable, "-c", EXPORT, model)[0] * 1024
        files = f"{model}-symbol.json", f"{model}-0000.params"
        seconds, in_c = min(each.run(from_c, each.library, *files) for _ in range(3))
        sizes = in_c, in_python, each.library.stat().st_size
        columns.append([shown(seconds), *(f"{size / 1e6:.1f} MB" for size in sizes)])
    titles = [
        "`dlopen` to the first ResNet-50 prediction",
        "peak resident memory, ResNet-50 from C",
        "peak resident memory, ResNet-50 from Python",
        "size of the library",
    ]
    print("\n| | mxkeel | 1.9.1 |\n|---|---|---|")
    for cells in zip(titles, *columns, strict=True):
        print_row(*cells)


Timer = Callable[[Row, Iterable[Contender]], list[float]]


def print_networks(names: list[str], ours: Contender, theirs: Contender, best: Timer) -> None:
    contenders = {"mxkeel": ours, "1.9.1": theirs}
    for title, package in ("ONNX Runtime", "onnxruntime"), ("OpenVINO", "openvino"):
        peer = Contender([sys.executable, f"{HERE}/on_runtime.py", package])
        contenders[f"{title} {peer.version}"] = peer
    print_row("network", *contenders, "over the best peer")
    print("|---" + "|--:" * (len(contenders) + 1) + "|")
    float32 = []
    for name in names:
        network = NETWORKS[name]
        if not Path(f"{network.prefix}{'-0000.params' if network.is_int8 else '.onnx'}").exists():
            network.prefix.parent.mkdir(parents=True, exist_ok=True)
            theirs.run(sys.executable, HERE / "models.py", name, network.prefix)
        times = best(Row(name, network.title, 1), contenders.values())
        ratio = min(time for time in times[1:] if not math.isnan(time)) / times[0]
        print_row(network.title, *map(shown, times), f"{ratio:.2f}x")
        float32 += [] if network.is_int8 else [ratio]
    if float32:
        print(f"\ngeometric mean in float32: {statistics.geometric_mean(float32):.2f}x\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only workloads whose names hold one of these")
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--others", action="store_true", help="the model zoo, and other shapes")
    group.add_argument("--operators", action="store_true", help="many single operators")
    parser.add_argument("--library", type=Path, default=HERE.parent / "target/release/libmxnet.so")
    parser.add_argument("--peers", default=sys.executable, help="a Python that has torchvision")
    parser.add_argument("--seconds", type=float, default=0.1, help="the length of a turn")
    parser.add_argument("--turns", type=int, default=12, help="how many each library takes")
    parser.add_argument("--chart", type=Path, help="where to write an SVG chart")
    options = parser.parse_args()
    # Without it, 1.9.1 uses half of the cores.
    threads = os.environ.setdefault("OMP_NUM_THREADS", str(len(os.sched_getaffinity(0))))

    frontend = importlib.util.find_spec("mxnet")
    assert frontend and frontend.origin
    libraries = options.library.resolve(), Path(frontend.origin).with_name("libmxnet.so")
    ours, theirs = (Contender([sys.executable, f"{HERE}/on_mxnet.py"], path) for path in libraries)
    contenders = {"mxkeel": ours, "1.9.1": theirs}
    is_main = not options.others and not options.operators
    if is_main and (peer := Contender([options.peers, f"{HERE}/on_pytorch.py"])).version:
        contenders[f"PyTorch {peer.version}"] = peer

    def is_chosen(name: str) -> bool:
        return not options.names or any(part in name for part in options.names)

    rows = OTHERS if options.others else OPERATORS if options.operators else MAIN
    rows = [row for row in rows if is_chosen(row.name)]
    networks = [name for name in NETWORKS if is_main and is_chosen(name)]
    print(f"{threads} threads\n")
    with tempfile.TemporaryDirectory() as folder:
        from_c = Path(folder, "from_c")
        source, include = HERE / "from_c.c", HERE.parent / "include"
        subprocess.run(["cc", "-O2", f"-I{include}", source, "-o", from_c, "-ldl"], check=True)

        def best(row: Row, among: Iterable[Contender]) -> list[float]:
            turns: list[list[float]] = []
            while len(turns) < options.turns and not (turns and turns[0][0] > LONG_SECONDS):
                turns.append([each.time(row, options.seconds, from_c) for each in among])
            return [min(column) for column in zip(*turns, strict=True)]

        if networks:
            print_networks(networks, ours, theirs, best)
        results = []
        if rows:
            print_row("workload", *contenders, "against 1.9.1", "target")
            print("|---" * (len(contenders) + 3) + "|")
        for row in rows:
            times = best(row, contenders.values())
            ratio = times[1] / times[0]
            verdict = f"{row.target}x" + ("" if ratio >= row.target else ", missed")
            print_row(row.title, *map(shown, times), f"{ratio:.2f}x", verdict)
            results.append((row.title, ratio, row.target))
        if rows == MAIN:
            print_footprint(ours, theirs, from_c)
    if options.chart:
        options.chart.write_text(chart(results))


if __name__ == "__main__":
    main()
