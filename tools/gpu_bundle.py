"""Packs what `make test-gpu` needs into a directory, for a machine with a driver, Python and numpy.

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
    *["pytest", "iniconfig", "packaging", "pluggy", "pygments"],
    *(["exceptiongroup", "tomli", "typing-extensions"] if sys.version_info < (3, 11) else []),
]
SOURCES = [
    "pyproject.toml",
    "benches",
    "tests/conftest.py",
    "tests/gpu",
    "tests/harness",
    "tests/operators",
    "tests/test_control_flow.py",
    "tests/test_operators.py",
]

RUN = """\
#!/usr/bin/env bash
# Runs mxkeel's GPU tests, then its benchmark. Arguments go to pytest, and BENCH_ARGS to the latter.
cd "$(dirname "$0")" || exit 1
export PYTHON=${PYTHON:-python3} PYTHONPATH=$PWD/packages PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
export MXKEEL_TEST_LIBRARY=$PWD/libmxnet.so MXNET_LIBRARY_PATH=$PWD/libmxnet.so
status=0
tests/gpu/run "$@" || status=1
"$PYTHON" benches/gpu.py $BENCH_ARGS || status=1
exit $status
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
    (bundle / "tests").mkdir(parents=True)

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
    shutil.copyfile(ROOT / "tools/removed_names.py", bundle / "packages/removed_names.py")
    frontend = bundle / "packages/mxnet/__init__.py"
    first_import = "\nfrom .context import"
    frontend.write_text(
        frontend.read_text().replace(first_import, f"\nimport removed_names{first_import}")
    )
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
