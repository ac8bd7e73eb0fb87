"""Compiles each kernels/NAME.cu to kernels/ptx/NAME.ptx, or checks that this has been done.

Needs the packages of tools/requirements/cuda.txt, and neither a GPU nor a CUDA toolkit.
"""

import argparse
import ctypes
import hashlib
import importlib.metadata
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

KERNELS = Path(__file__).resolve().parent
NVRTC = "nvidia-cuda-nvrtc-cu12"
OPTIONS = ["--gpu-architecture=compute_70", "--std=c++17", "--device-as-default-execution-space"]
ARCHITECTURES = ["sm_70", "sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"]


def installed(package: str, path: str) -> str:
    return str(importlib.metadata.distribution(package).locate_file(f"nvidia/{path}"))


def output_of(source: Path) -> Path:
    return source.parent / "ptx" / f"{source.stem}.ptx"


def headers_of(source: Path) -> dict[str, str]:
    """The text of each header that `source` includes, directly or not."""
    headers: dict[str, str] = {}
    unread = [source.read_text()]
    while unread:
        for name in re.findall(r'^#include "(.+)"', unread.pop(), re.MULTILINE):
            if name not in headers:
                headers[name] = (KERNELS / name).read_text()
                unread.append(headers[name])
    return headers


def stamp(source: Path, ptx: str) -> str:
    """The first line of a PTX file: a digest of the rest, and of all that it was made from."""
    inputs = [importlib.metadata.version(NVRTC), *OPTIONS, source.read_text()]
    digest = hashlib.sha256("\0".join([*inputs, *headers_of(source).values(), ptx]).encode())
    return f"// Made from {source.name} by `make ptx`. Digest {digest.hexdigest()[:32]}"


def is_current(source: Path) -> bool:
    if not output_of(source).exists():
        return False
    first_line, _, ptx = output_of(source).read_text().partition("\n")
    return first_line == stamp(source, ptx)


def translate(source: Path) -> str:
    """Returns the PTX for `source`. Warnings count as errors."""
    ctypes.CDLL(installed(NVRTC, "cuda_nvrtc/lib/libnvrtc-builtins.so.12.0"))
    nvrtc = ctypes.CDLL(installed(NVRTC, "cuda_nvrtc/lib/libnvrtc.so.12"))
    program = ctypes.c_void_p()

    def strings(texts: list[str]) -> ctypes.Array[ctypes.c_char_p]:
        return (ctypes.c_char_p * len(texts))(*(text.encode() for text in texts))

    def fetch(what: str) -> str:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, text)
        return text.value.decode()

    # NVRTC sees only bare file names, so the result doesn't depend on where the checkout is.
    headers = headers_of(source)
    status = nvrtc.nvrtcCreateProgram(
        ctypes.byref(program),
        source.read_bytes(),
        source.name.encode(),
        len(headers),
        strings(list(headers.values())),
        strings(list(headers)),
    ) or nvrtc.nvrtcCompileProgram(program, len(OPTIONS), strings(OPTIONS))
    log, ptx = fetch("ProgramLog"), fetch("PTX")
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    if status != 0 or log.strip():
        sys.exit(f"{source.name}: NVRTC status {status}\n{log}")
    # The PTX is committed and embedded, so drop what only lays it out.
    lines = (" ".join(line.partition("//")[0].split()) for line in ptx.splitlines())
    return "".join(f"{line}\n" for line in lines if line and not is_unused_variable(line, ptx))


def is_unused_variable(line: str, ptx: str) -> bool:
    """NVRTC emits every constexpr as a global variable, which would take device memory."""
    declared = re.match(r"\.global \.align \d+ \.\w+ (\w+)", line)
    return declared is not None and len(re.findall(rf"{declared[1]}\b", ptx)) == 1


def assemble(ptx: Path, architecture: str) -> str:
    """Returns what ptxas has against `ptx`, which is nothing if it accepts it."""
    ptxas = installed("nvidia-cuda-nvcc-cu12", "cuda_nvcc/bin/ptxas")
    command = [ptxas, f"--gpu-name={architecture}", "-O1", "-o", os.devnull, str(ptx)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return f"ptxas refuses {ptx.name} for {architecture}:\n{result.stderr}" * bool(
        result.returncode
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing, and run ptxas")
    parser.add_argument(
        "--every-architecture",
        action="store_true",
        help="check each architecture, not only the oldest and the newest",
    )
    parser.add_argument("directories", nargs="*", type=Path, default=[KERNELS])
    arguments = parser.parse_args()

    sources = sorted(path for folder in arguments.directories for path in folder.glob("*.cu"))
    outputs = [output_of(source) for source in sources]
    stale = [source for source in sources if not is_current(source)]
    found = {path for folder in arguments.directories for path in folder.glob("ptx/*.ptx")}
    orphans = sorted(found - set(outputs))

    if not arguments.check:
        for orphan in orphans:
            orphan.unlink()
        for source in stale:
            print(f"compiling {source.name}", flush=True)
            ptx = translate(source)
            output_of(source).parent.mkdir(exist_ok=True)
            output_of(source).write_text(f"{stamp(source, ptx)}\n{ptx}")
        return

    if stale or orphans:
        sys.exit(f"run `make ptx`; out of date: {', '.join(p.name for p in stale + orphans)}")
    ends = [ARCHITECTURES[0], ARCHITECTURES[-1]]
    architectures = ARCHITECTURES if arguments.every_architecture else ends
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        jobs = [pool.submit(assemble, ptx, name) for ptx in outputs for name in architectures]
    if complaints := "".join(job.result() for job in jobs):
        sys.exit(complaints)
    print(f"{len(outputs)} PTX files are current, and assemble for {', '.join(architectures)}")


if __name__ == "__main__":
    main()
