"""The library as C and C++ programs see it: the programs in ctests, the headers and the exports."""

import itertools
import os
import re
import shutil

import mxnet as mx
import numpy as np
import pytest

from harness import library, native

PROGRAMS = sorted(path.name for path in (library.ROOT / "ctests").glob("*.c*"))
HEADERS = sorted(str(path.relative_to(native.INCLUDE)) for path in native.INCLUDE.rglob("*.h"))
# What R's package binds of dmlc-core.
DMLC = {
    "_ZN4dmlc14RecordIOWriter11WriteRecordEPKvm",
    "_ZN4dmlc6Stream6CreateEPKcS2_b",
    "_ZN4dmlc10InputSplit6CreateEPKcjjS2_",
}
# Programs that take minutes under Valgrind, or that leave threads running on purpose, say so.
CHECKED = [
    name
    for name in PROGRAMS
    if "Not for Valgrind" not in (library.ROOT / "ctests" / name).read_text()
]


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, tmp_path):
    assert native.run(native.build(library.ROOT / "ctests" / name, tmp_path))[1] == ""


@pytest.mark.skipif(
    not shutil.which("valgrind") and "CI" not in os.environ, reason="Valgrind is not installed"
)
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


def test_our_own_header_compiles_beside_those_of_the_reference(tmp_path):
    ours, theirs = f'#include "{native.INCLUDE}/mxkeel.h"\n', "#include <mxnet/c_api.h>\n"
    for suffix, includes in itertools.product((".c", ".cpp"), (ours + theirs, theirs + ours)):
        source = tmp_path / f"both{suffix}"
        source.write_text(f"{includes}int main(void) {{ return MXKeelCheckArray(0); }}\n")
        options = "-fsyntax-only", "-Wall", "-Wpedantic", "-Werror", f"-I{native.STOCK}/include"
        native.run(*native.compiler(source), *options, source)


def test_the_names_of_device_and_type_codes():
    text = (native.INCLUDE / "mxkeel.h").read_text()
    named = {name.lower(): int(code) for name, code in re.findall(r"MXKeel(\w+) = (\d+),", text)}
    codes = {name.replace("_", ""): code for name, code in mx.Context.devstr2type.items()}
    for name in "float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool":
        codes[name] = mx.nd.ndarray._DTYPE_NP_TO_MX[np.dtype(name).type]
    assert {name: named[name] for name in codes} == codes


def exports(path):
    listing = native.run("nm", "--dynamic", "--defined-only", path)[0].decode()
    return {line.split()[-1] for line in listing.splitlines()}


def functions_of_the_reference():
    return {
        name for name in exports(native.STOCK / "libmxnet.so") if re.match("(MX|NN)[A-Z]", name)
    }


def test_the_exports_are_those_of_the_reference_and_our_own():
    ours = exports(library.PATH) - DMLC
    assert {name for name in ours if not name.startswith("MXKeel")} == functions_of_the_reference()
    declared = "".join((native.INCLUDE / header).read_text() for header in HEADERS)
    assert [name for name in ours if f"{name}(" not in declared] == []


def test_the_library_needs_only_the_c_runtime():
    dynamic = native.run("readelf", "--dynamic", library.PATH)[0].decode()
    assert "soname: [libmxnet.so]" in dynamic
    needed = re.findall(r"Shared library: \[([a-z_]+)", dynamic)
    assert set(needed) <= {"libc", "libm", "libdl", "libpthread", "librt", "libgcc_s", "ld"}


def test_every_function_and_type_is_what_the_reference_declares(tmp_path):
    headers = "mxnet/c_api.h", "mxnet/c_predict_api.h", "mxnet/c_api_test.h", "nnvm/c_api.h"
    declared = "".join((native.STOCK / "include" / header).read_text() for header in headers)
    names = sorted(name for name in functions_of_the_reference() if f"{name}(" in declared)
    code = re.sub(r"/\*.*?\*/|//[^\n]*", "", declared, flags=re.S)
    code = re.sub(r"#if MXNET_USE_TVM_OP.*?#endif", "", code, flags=re.S)
    subjects = [f"&{name}" for name in names]
    subjects += re.findall(r"typedef [^;(]*?(\w+);", code)
    subjects += re.findall(r"typedef [^;(]*\(\*(\w+)\)", code)
    fields = []
    for name, body in re.findall(r"struct (\w+) \{(.*?)\};", code, flags=re.S):
        fields += [(name, a or b) for a, b in re.findall(r"\(\*+(\w+)\)\(|(\w+);", body)]
    source = tmp_path / "types.cpp"
    includes = "".join(f"#include <{header}>\n" for header in ("cstdio", "typeinfo", *headers))
    lines = "".join(f'printf("{each} %s\\n", typeid({each}).name());' for each in subjects)
    for name, field in fields:
        facts = f"typeid(decltype({name}::{field})).name(), offsetof({name}, {field})"
        lines += f'printf("{name} {field} %s %zu\\n", {facts});'
    source.write_text(f"{includes}int main() {{ {lines} }}")

    def types(include):
        native.run("c++", f"-I{include}", source, "-o", tmp_path / "types")
        return native.run(tmp_path / "types")[0].decode().splitlines()

    assert len(names) > 280
    assert "CustomFunctionDelFunc" in subjects
    assert ("NativeOpInfo", "infer_shape") in fields
    assert types(native.INCLUDE) == types(native.STOCK / "include")


def test_a_call_of_dmlc_from_a_privately_loaded_package_throws(tmp_path):
    """As R loads one: every name is bound at once, and its C++ runtime is not global."""
    assert exports(native.STOCK / "libmxnet.so") >= DMLC
    package = tmp_path / "package.cpp"
    package.write_text(
        "#include <cstdio>\n#include <exception>\n"
        + "".join(f'extern "C" void {name}(void *, void *, void *, void *);\n' for name in DMLC)
        + 'extern "C" void run() {'
        + "".join(
            f"try {{ {name}(0, 0, 0, 0); }} catch (std::exception &e) {{ puts(e.what()); }}\n"
            for name in sorted(DMLC)
        )
        + "}"
    )
    linking = f"-L{library.PATH.parent}", f"-Wl,-rpath,{library.PATH.parent}", "-lmxnet"
    native.run("c++", "-shared", "-fPIC", package, "-o", tmp_path / "package.so", *linking)
    host = tmp_path / "host.c"
    host.write_text(
        "#include <dlfcn.h>\nint main(int count, char **paths) { void (*run)(void);"
        '*(void **)&run = dlsym(dlopen(paths[count - 1], RTLD_NOW | RTLD_LOCAL), "run"); run(); }\n'
    )
    printed, errors = native.run(native.build(host, tmp_path), tmp_path / "package.so")
    found = re.findall(r"^NotImplementedError: dmlc::(\w+)::", printed.decode(), re.M)
    assert (found, errors) == (["InputSplit", "RecordIOWriter", "Stream"], "")
