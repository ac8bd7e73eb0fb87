"""Packs gpu_check.py and all that it runs, for a machine with only a driver, Python and numpy.

Python packages are copied from this environment without their compiled parts, so they run on any
Python from this one's version on.
"""

import argparse
import importlib.metadata
import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MOST_BYTES = 60_000_000

PACKAGES = [
    *["mxnet", "requests", "certifi", "charset-normalizer", "idna", "urllib3"],
    *["pytest", "pytest-xdist", "execnet", "iniconfig", "packaging", "pluggy", "pygments"],
    *(["exceptiongroup", "tomli", "typing-extensions"] if sys.version_info < (3, 11) else []),
]
SOURCES = [
    "pyproject.toml",
    "benches",
    "bindings/python/mxkeel",
    "kernels/ptx",
    "tests",
    "tools/gpu_check.py",
]

# With `_startup` on the path, every process adapts the frontend to its Python and numpy, as under
# `mxkeel run`.
RUN = """\
#!/usr/bin/env bash
# Checks mxkeel on this machine's GPU. `run --help` says more.
here=$(cd "$(dirname "$0")" && pwd) || exit 1
export MXKEEL_LIBRARY=$here/libmxnet.so
export PYTHONPATH=$here/bindings/python/mxkeel/_startup:$here/packages${PYTHONPATH:+:$PYTHONPATH}
exec "${PYTHON:-python3}" "$here/tools/gpu_check.py" "$@"
"""


def copy_package(name: str, target: Path) -> None:
    """Copies its Python sources, certificates and licences."""
    for file in importlib.metadata.files(name) or []:
        is_notice = file.parts[0].endswith(".dist-info") or file.name.startswith(
            ("LICENSE", "NOTICE")
        )
        if file.parts[0] != ".." and (file.suffix in (".py", ".pem") or is_notice):
            (target / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(str(file.locate()), target / file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path)
    parser.add_argument("directory", type=Path, help="it is replaced if it is an earlier bundle")
    arguments = parser.parse_args()
    bundle: Path = arguments.directory
    if (bundle / "libmxnet.so").exists() and (bundle / "packages").exists():
        shutil.rmtree(bundle)
    (bundle / "tools").mkdir(parents=True)

    shutil.copyfile(arguments.library, bundle / "libmxnet.so")
    for name in SOURCES:
        if (ROOT / name).is_dir():
            shutil.copytree(
                ROOT / name, bundle / name, ignore=shutil.ignore_patterns("__pycache__")
            )
        else:
            shutil.copyfile(ROOT / name, bundle / name)
    for name in PACKAGES:
        copy_package(name, bundle / "packages")
    (bundle / "run").write_text(RUN)
    (bundle / "run").chmod(0o755)

    size = sum(file.stat().st_size for file in bundle.rglob("*") if file.is_file())
    if size > MOST_BYTES:
        sys.exit(f"{bundle} takes {size / 1e6:.0f} MB, over the {MOST_BYTES / 1e6:.0f} MB allowed")
    print(
        f"{bundle} takes {size / 1e6:.0f} MB. Copy it to the GPU's machine, and start `run` in it."
    )


if __name__ == "__main__":
    main()
