"""Compares the library's and the simulator's declarations with NVIDIA's headers."""

import importlib.metadata
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
NVIDIA = Path(importlib.metadata.distribution("nvidia-cuda-runtime-cu12").locate_file("nvidia"))
LIBRARY = [ROOT / "src/cuda" / name for name in ("driver.rs", "blas.rs", "cudnn/library.rs")]
SIMULATOR = sorted((ROOT / "ctests/simulated-gpu/src").rglob("*.rs"))
C_TYPES = {
    "c_char": "char",
    "c_int": "int",
    "c_longlong": "long long",
    "c_uchar": "unsigned char",
    "c_uint": "unsigned",
    "c_ushort": "unsigned short",
    "c_void": "void",
    "usize": "size_t",
}


def c_type(rust):
    if pointer := re.fullmatch(r"\*(mut|const) (.+)", re.sub(r"^Out<(.+)>$", r"*mut \1", rust)):
        return c_type(pointer[2]) + (" const*" if pointer[1] == "const" else "*")
    return C_TYPES.get(rust, rust)


def declarations(paths):
    text = "".join(path.read_text() for path in paths)
    return {
        name: [c_type(kind.strip()) for kind in re.findall(r": ([^,]+)", arguments)]
        for name, arguments in re.findall(r"fn (cu(?:blas|dnn)?[A-Z]\w+)\(([^)]*)\)", text)
        # It returns no status, so the library's table can't hold it.
        if name != "cudnnGetCudartVersion"
    }


def complaints(source):
    """What the C compiler has against `source` once it has read the headers."""
    packages = ["cublas", "cuda_cccl", "cuda_nvcc", "cuda_runtime", "cudnn"]
    folders = [f"-I{NVIDIA / name}/include" for name in packages]
    result = subprocess.run(
        ["cc", "-fsyntax-only", "-xc", *folders, "-"],
        input=f"#include <cuda.h>\n#include <cublas_v2.h>\n#include <cudnn.h>\n{source}",
        capture_output=True,
        text=True,
        check=False,
    )
    return result.stderr if result.returncode else ""


def signature_check(name, types):
    library = re.match("cu[a-z]*", name)[0]
    result = "CUresult" if library == "cu" else f"{library}Status_t"
    same = f"__builtin_types_compatible_p(__typeof__({name}), {result}({', '.join(types)}))"
    # Where the header redirects a name, the symbol of that name is an older function.
    return (
        f'#ifdef {name}\n#error {name} is superseded\n#endif\n_Static_assert({same}, "{name}");\n'
    )


@pytest.mark.parametrize("paths", [LIBRARY, SIMULATOR], ids=["library", "simulator"])
def test_every_signature_is_nvidias(paths):
    found = declarations(paths)
    assert {"cuLaunchKernel", "cublasGemmStridedBatchedEx", "cudnnAddTensor"} <= found.keys()
    assert not complaints("".join(signature_check(*item) for item in found.items()))


def test_a_wrong_or_superseded_signature_is_noticed():
    assert "cuInit" in complaints(signature_check("cuInit", ["size_t"]))
    assert "superseded" in complaints(signature_check("cuMemFree", ["CUdeviceptr"]))


def test_the_simulator_has_just_the_functions_that_the_library_calls():
    assert declarations(LIBRARY) == declarations(SIMULATOR)


@pytest.mark.parametrize("paths", [LIBRARY, SIMULATOR], ids=["library", "simulator"])
def test_cudnns_constants_and_structs_are_nvidias(paths):
    text = "".join(path.read_text() for path in paths)
    claims = [f"{a} == {b}" for a, b in re.findall(r"const (CUDNN_\w+): \w+ = (\d+);", text)]
    assert len(claims) > 10
    fields = re.findall(r"(\w+): (.+),", re.search(r"struct Performance \{([^}]*)", text)[1])
    types = C_TYPES | {"f32": "float", "[c_int; 3]": "struct { int each[3]; }"}
    ours = "".join(f"{types[kind]} {name.replace('_type', 'Type')};" for name, kind in fields)
    for direction in "Fwd", "BwdData", "BwdFilter":
        theirs = f"cudnnConvolution{direction}AlgoPerf_t"
        claims.append(f"sizeof(struct ours) == sizeof({theirs})")
        for name in "algo", "status", "determinism":
            claims.append(f"offsetof(struct ours, {name}) == offsetof({theirs}, {name})")
    checks = "".join(f'_Static_assert({claim}, "{claim}");' for claim in claims)
    assert not complaints(f"#include <stddef.h>\nstruct ours {{ {ours} }};{checks}")


@pytest.mark.parametrize("path", ["src/cuda/codes.rs", "ctests/simulated-gpu/src/lib.rs"])
def test_error_codes_are_nvidias(path):
    text = (ROOT / path).read_text()
    header = (NVIDIA / "cuda_runtime/include/cuda.h").read_text()
    documented = re.findall(r"/\*\*((?:(?!\*/).)*)\*/\s*CUDA_(\w+)\s*= (\d+)", header, re.DOTALL)
    names = {int(code): name for _, name, code in documented}
    constants = re.findall(r"pub const (\w+): \w+ = (\d+);", text)
    assert constants
    for name, code in constants:
        assert names[int(code)].endswith(name.removeprefix("ALREADY_").removeprefix("NOT_"))

    ranges = re.findall(r"(\d+)(?:\.\.=(\d+))?", re.search(r"matches!\(code, (.+)\)", text)[1])
    fatal = {code for first, last in ranges for code in range(int(first), int(last or first) + 1)}
    relaunch = {
        int(code)
        for text, _, code in documented
        if re.search("relaunched|cannot be used\\s+(\\* )?anymore", text)
    }
    # Uncorrectable memory and NVLink errors also leave nothing that can be trusted.
    assert fatal == relaunch | {214, 220}
