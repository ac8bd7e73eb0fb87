"""Prints what ptxas makes of kernels: registers, spills, and the mix of each one's main loop.

The main loop is the innermost one with the most multiply-adds. Needs the packages of
tools/requirements/cuda.txt and disassembly.txt, and no GPU.
"""

import argparse
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from compile import KERNELS, installed

MULTIPLY_ADDS = ("FFMA", "DFMA")
COLUMNS = [
    "kernel",
    "registers",
    "spilled bytes",
    "main loop",
    "multiply-adds",
    "share",
    "rest of the enclosing loop",
    "16-byte global loads, stores",
]


def output(*command: str | Path) -> str:
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True
    ).stdout


def parse(listing: str) -> tuple[list[str], list[range]]:
    """A kernel's opcodes, and the span of each loop: from a label to the last branch back to it."""
    opcodes: list[str] = []
    labels: dict[str, int] = {}
    loops: dict[str, range] = {}
    for line in listing.splitlines():
        if label := re.match(r"(\.L\w+):", line):
            labels[label[1]] = len(opcodes)
        elif instruction := re.match(r"\s+/\*\w+\*/\s+(?:@\S+\s+)?([A-Z][\w.]*)", line):
            opcodes.append(instruction[1])
            if (target := re.search(r"BRA.*`\((\.L\w+)\)", line)) and target[1] in labels:
                loops[target[1]] = range(labels[target[1]], len(opcodes))
    return opcodes, list(loops.values())


def describe(listing: str) -> list[object]:
    opcodes, loops = parse(listing)

    def multiply_adds(loop: range) -> int:
        return sum(opcodes[at].startswith(MULTIPLY_ADDS) for at in loop)

    def encloses(outer: range, inner: range) -> bool:
        return outer != inner and outer.start <= inner.start and inner.stop <= outer.stop

    innermost = [
        loop
        for loop in loops
        if multiply_adds(loop)
        and not any(encloses(loop, other) and multiply_adds(other) for other in loops)
    ]
    wide = Counter(opcode[:3] for opcode in opcodes if ".128" in opcode)
    vectors = f"{wide['LDG']}, {wide['STG']}"
    if not innermost:
        return ["", "", "", "", vectors]
    main = max(innermost, key=multiply_adds)
    around = min((len(loop) for loop in loops if encloses(loop, main)), default=len(main))
    count = multiply_adds(main)
    return [len(main), count, f"{count / len(main):.0%}", around - len(main), vectors]


def print_rows(ptx: Path, architecture: str, pattern: str) -> None:
    names = re.findall(r"\.entry (\w+)", ptx.read_text())
    names = [name for name in names if re.search(pattern, name)]
    if not names:
        return
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        ptxas = installed("nvidia-cuda-nvcc-cu12", "cuda_nvcc/bin/ptxas")
        options = ["--verbose", f"--gpu-name={architecture}", f"--entry={','.join(names)}"]
        log = output(ptxas, *options, "-o", cubin.name, ptx)
        nvdisasm = installed("nvidia-cuda-nvdisasm", "cu13/bin/nvdisasm")
        sections = re.split(r"^\.text\.(\w+):", output(nvdisasm, "-c", cubin.name), flags=re.M)
    listings = dict(zip(sections[1::2], sections[2::2], strict=True))
    for name in names:
        usage = rf"properties for {name}\n.*?(\d+) bytes spill stores.*?Used (\d+) registers"
        spilled, registers = re.findall(usage, log, re.DOTALL)[0]
        cells = [f"{ptx.stem}: {name}", registers, spilled, *describe(listings[name])]
        print("|", " | ".join(map(str, cells)), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--architecture", default="sm_90", help="sm_75 or newer")
    parser.add_argument("--kernels", default="", help="a regular expression for their names")
    parser.add_argument("files", nargs="*", type=Path, help="PTX files; by default the products'")
    arguments = parser.parse_args()
    products = [KERNELS / f"ptx/{name}.ptx" for name in ("convolution", "gemm", "depthwise")]
    print("|", " | ".join(COLUMNS), "|")
    print("|---" * len(COLUMNS) + "|")
    for ptx in arguments.files or products:
        print_rows(ptx, arguments.architecture, arguments.kernels)


if __name__ == "__main__":
    main()
