"""Builds the library into the wheel, and tags the wheel with what that library needs."""

from __future__ import annotations

import os
import platform
import re
import subprocess
from pathlib import Path
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ARCHITECTURES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64"}
# Those that every manylinux system has.
SYSTEM_LIBRARY = re.compile(r"(lib(c|m|dl|rt|util|pthread|gcc_s)|ld-linux-[\w-]+)\.so\.\d")
# Versions that are not named after their release of glibc. Any manylinux2014's libgcc has GCC_4.8.
MINOR_VERSIONS = {"GLIBC_ABI_DT_RELR": 36, "GCC_3.0": 17, "GCC_3.3": 17, "GCC_4.2.0": 17}


def glibc_minor(version: str) -> int | None:
    named = re.fullmatch(r"GLIBC_2\.(\d+)(\.\d+)?", version)
    return int(named[1]) if named else MINOR_VERSIONS.get(version)


def platform_tag(library: str) -> str:
    """pip installs a `linux_` wheel on any glibc, so that is for when nothing more is known."""
    with open(library, "rb") as file:
        elf = ELFFile(file)
        architecture = ARCHITECTURES.get(elf["e_machine"], platform.machine())
        needed = [
            entry.needed
            for section in elf.iter_sections("SHT_DYNAMIC")
            for entry in section.iter_tags("DT_NEEDED")
        ]
        minors = [
            glibc_minor(version.name)
            for section in elf.iter_sections("SHT_GNU_verneed")
            for _, versions in section.iter_versions()
            for version in versions
        ]
    if (
        "libc.so.6" not in needed
        or None in minors
        or not all(map(SYSTEM_LIBRARY.fullmatch, needed))
    ):
        return f"linux_{architecture}"
    minor = max([17, *filter(None, minors)])
    tag = f"manylinux_2_{minor}_{architecture}"
    # pip before 20.3 knows only the older name.
    return f"manylinux2014_{architecture}.{tag}" if minor == 17 else tag


class LibraryHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """MXKEEL_LIBRARY names a library to pack in place of a new release build."""
        root = Path(self.root)
        library = os.environ.get("MXKEEL_LIBRARY")
        if not library:
            target = root / os.environ.get("CARGO_TARGET_DIR", "target")
            command = ["cargo", "build", "--release", "--locked", "--target-dir", str(target)]
            try:
                subprocess.run(command, cwd=root, check=True)
            except FileNotFoundError:
                raise SystemExit("Building mxkeel needs Rust, but cargo is not on PATH.") from None
            library = str(target / "release/libmxnet.so")
        try:
            # ctypes loads the library, so one wheel serves every version of Python.
            build_data["tag"] = f"py3-none-{platform_tag(library)}"
        except (OSError, ELFError) as error:
            raise SystemExit(f"{library} can't be packed as the library: {error}") from None
        build_data["force_include"].update(
            {library: "mxkeel/lib/libmxnet.so", "include": "mxkeel/include"}
        )
        build_data["pure_python"] = False
