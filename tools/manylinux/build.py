"""Builds a manylinux2014 wheel and an archive for C users, for each architecture that is named.

`make wheel` runs it in an environment that has tools/requirements/wheel.txt.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
PROGRAMS = Path(sys.executable).parent
GLIBC = "2.17"
# Zig has its own of these, which are slower than the system's or can't work beside them.
FROM_THE_SYSTEM = {"_Unwind_RaiseException", "_Unwind_GetIPInfo", "memcpy", "memset", "exp"}


def run(*command: str | Path, **variables: str) -> str:
    path = f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path} | variables
    done = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}This failed: {' '.join(map(str, command))}")
    return done.stdout


def add_target(triple: str) -> None:
    if not (shutil.which("cargo") and shutil.which("rustc")):
        sys.exit("Building a wheel needs Rust, but cargo or rustc is not on PATH.")
    if Path(run("rustc", "--print", "target-libdir", "--target", triple).strip()).is_dir():
        return
    if not shutil.which("rustup") or subprocess.run(["rustup", "target", "add", triple]).returncode:
        sys.exit(
            f"Rust has no standard library for {triple}, and rustup could not add it. Put a Rust "
            "that has one first on PATH (see docs/install.md), or leave it out with WHEEL_ARCH=..."
        )


def link_unwinder(architecture: str) -> Path:
    library = TARGET / f"{architecture}-unknown-linux-gnu/unwinder.so"
    library.parent.mkdir(parents=True, exist_ok=True)
    compiler = sys.executable, "-m", "ziglang", "cc", f"--target={architecture}-linux-gnu.{GLIBC}"
    linking = f"-Wl,--version-script={HERE / 'unwinder.map'}", "-Wl,-soname,libgcc_s.so.1"
    run(*compiler, "-O2", "-shared", "-nostdlib", HERE / "unwinder.c", *linking, "-o", library)
    return library


def compile_library(architecture: str) -> Path:
    triple = f"{architecture}-unknown-linux-gnu"
    target = "--target", f"{triple}.{GLIBC}", "--target-dir", TARGET
    # Without `-z defs`, a function that this glibc lacks would be missed only as the library loads.
    linking = "-Clink-arg=-Wl,-z,defs", f"-Clink-arg={link_unwinder(architecture)}"
    command = "cargo-zigbuild", "rustc", "--release", "--locked", "--lib", *target, "--", *linking
    # The builder's own flags, such as `target-cpu=native`, would tie the wheel to one machine.
    run(*command, CARGO_ENCODED_RUSTFLAGS="")
    library = TARGET / triple / "release/libmxnet.so"
    with library.open("rb") as file:
        symbols = next(ELFFile(file).iter_sections("SHT_DYNSYM")).iter_symbols()
        imported = {symbol.name for symbol in symbols if symbol["st_shndx"] == "SHN_UNDEF"}
    if missing := FROM_THE_SYSTEM - imported:
        sys.exit(f"{library} must take these from the system: {', '.join(sorted(missing))}")
    return library


def pack_wheel(library: Path, architecture: str, folder: Path) -> Path:
    pip = sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"
    run(*pip, "wheel", "--no-deps", "--wheel-dir", folder, ROOT, MXKEEL_LIBRARY=str(library))
    (wheel,) = folder.glob("*.whl")
    audit = json.loads(run("auditwheel", "show", "--json", wheel))
    wanted = f"manylinux_{GLIBC.replace('.', '_')}_{architecture}"
    if audit["overall_tag"] != wanted or wanted not in wheel.name:
        sys.exit(f"{wheel.name} is not {wanted}:\n{json.dumps(audit, indent=2)}")
    return wheel


def pack_archive(library: Path, name: str, folder: Path) -> Path:
    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = 0
        member.uname = member.gname = "root"
        return member

    stage, archive = folder / name, folder / f"{name}.tar.gz"
    run("make", "install", f"LIBRARY={library}", f"DESTDIR={stage}", "PREFIX=", MAKEFLAGS="")
    shutil.copy(ROOT / "LICENSE", stage)
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(stage, name, filter=anonymous)
    return archive


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("architectures", nargs="+", choices=["x86_64", "aarch64"])
    options = parser.parse_args()
    output = options.output.resolve()
    output.mkdir(parents=True, exist_ok=True)
    for architecture in options.architectures:
        add_target(f"{architecture}-unknown-linux-gnu")
    for architecture in options.architectures:
        library = compile_library(architecture)
        # Only what has passed the checks gets into the output.
        with tempfile.TemporaryDirectory(dir=output) as folder:
            wheel = pack_wheel(library, architecture, Path(folder))
            name = f"mxkeel-{wheel.name.split('-')[1]}-manylinux2014_{architecture}"
            for product in wheel, pack_archive(library, name, Path(folder)):
                print(product.replace(output / product.name))


if __name__ == "__main__":
    main()
