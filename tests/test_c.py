"""The library as C and C++ programs see it: the programs in ctests, the headers and the exports."""

import re
import shutil

import pytest

from harness import library, native

PROGRAMS = sorted(path.name for path in (library.ROOT / "ctests").glob("*.c*"))
HEADERS = sorted(str(path.relative_to(native.INCLUDE)) for path in native.INCLUDE.rglob("*.h"))
# Programs that take minutes under Valgrind, or that leave threads running on purpose, say so.
CHECKED = [
    name
    for name in PROGRAMS
    if "Not for Valgrind" not in (library.ROOT / "ctests" / name).read_text()
]


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, tmp_path):
    assert native.run(native.build(library.ROOT / "ctests" / name, tmp_path))[1] == ""


@pytest.mark.skipif(not shutil.which("valgrind"), reason="Valgrind is not installed")
@pytest.mark.parametrize("name", CHECKED)
def test_program_under_valgrind(name, tmp_path):
    program = native.build(library.ROOT / "ctests" / name, tmp_path)
    options = "--error-exitcode=9", "--leak-check=full", "--errors-for-leak-kinds=definite"
    native.run("valgrind", "--quiet", *options, program)


@pytest.mark.parametrize("suffix", [".c", ".cpp"])
@pytest.mark.parametrize("header", HEADERS)
def test_each_header_compiles_alone(header, suffix, tmp_path):
    source = tmp_path / f"alone{suffix}"
    source.write_text(f"#include <{header}>\nint main(void) {{ return 0; }}\n")
    native.build(source, tmp_path)


def exports(path):
    listing = native.run("nm", "--dynamic", "--defined-only", path)[0].decode()
    return {line.split()[-1] for line in listing.splitlines()}


def functions_of_the_reference():
    return {
        name for name in exports(native.STOCK / "libmxnet.so") if re.match("(MX|NN)[A-Z]", name)
    }


def test_the_exports_are_those_of_the_reference_and_our_own():
    ours = exports(library.PATH)
    assert {name for name in ours if not name.startswith("MXKeel")} == functions_of_the_reference()
    declared = "".join((native.INCLUDE / header).read_text() for header in HEADERS)
    assert [name for name in ours if f"{name}(" not in declared] == []


def test_the_library_needs_only_the_c_runtime():
    dynamic = native.run("readelf", "--dynamic", library.PATH)[0].decode()
    assert "soname: [libmxnet.so]" in dynamic
    needed = re.findall(r"Shared library: \[([a-z_]+)", dynamic)
    assert set(needed) <= {"libc", "libm", "libdl", "libpthread", "librt", "libgcc_s", "ld"}


def test_every_function_has_the_type_that_the_reference_declares(tmp_path):
    headers = "mxnet/c_api.h", "mxnet/c_predict_api.h", "mxnet/c_api_test.h", "nnvm/c_api.h"
    declared = "".join((native.STOCK / "include" / header).read_text() for header in headers)
    names = sorted(name for name in functions_of_the_reference() if f"{name}(" in declared)
    source = tmp_path / "types.cpp"
    includes = "".join(f"#include <{header}>\n" for header in ("cstdio", "typeinfo", *headers))
    lines = "".join(f'printf("{name} %s\\n", typeid(&{name}).name());' for name in names)
    source.write_text(f"{includes}int main() {{ {lines} }}")

    def types(include):
        native.run("c++", f"-I{include}", source, "-o", tmp_path / "types")
        return native.run(tmp_path / "types")[0].decode().splitlines()

    assert len(names) > 280
    assert types(native.INCLUDE) == types(native.STOCK / "include")
