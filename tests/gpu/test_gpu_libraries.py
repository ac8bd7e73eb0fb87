"""Finding, starting and doing without cuBLAS and cuDNN."""

import shutil
import subprocess
from pathlib import Path

import pytest

from harness import gpu, library
from harness.process import run_snippet

simulated = pytest.mark.simulator

WORK = """
        from harness import gpu
        from mxkeel import doctor
        x = mx.nd.ones((1, 2, 3, 3), mx.gpu())
        for _ in range(300):
            maps = mx.nd.Convolution(x, x, kernel=(3, 3), num_filter=1, no_bias=True)
            product = mx.nd.dot(x[0, 0], x[0, 0])
        assert (maps.asscalar(), product.sum().asscalar()) == (18, 27)
        for name in "cublasCreate_v2", "cublasGemmStridedBatchedEx", "cudnnCreate":
            print(name, gpu.calls(name))
        print("uses_cudnn", gpu.calls("cudnnConvolutionForward") >= 300)
        doctor.describe()
"""


def report(*options, before="", launcher=None, **environment):
    """Does some work, and returns each printed line by its first word."""
    launcher = launcher or gpu.simulator("--cudnn", "--devices", "1", *options)
    code = f"\n        from harness import gpu; {before}{WORK}"
    lines = run_snippet(code, launcher=launcher, environment=environment).splitlines()
    return dict(line.split(maxsplit=1) for line in lines)


@pytest.fixture(scope="module")
def files():
    command = *gpu.simulator("--cudnn"), "printenv", "LD_LIBRARY_PATH"
    return Path(subprocess.check_output(command, text=True).strip().split(":")[0])


@simulated
def test_doctor_says_what_is_in_use(files):
    facts = report()
    assert facts["model"] == "Simulated GPU, compute capability 9.0"
    assert (facts["cuBLAS"], facts["cuDNN"]) == (f"12.0.2 in {files}", f"9.22.0 in {files}")
    assert (facts["cublasGemmStridedBatchedEx"], facts["uses_cudnn"]) == ("300", "True")


@simulated
def test_pips_copies_are_found(files, tmp_path):
    """The driver is the system's, and the libraries lie beside the package."""
    packages, system = tmp_path / "site-packages", tmp_path / "system"
    folders = {"libcuda.": system, "libcublas": packages / "nvidia/cublas/lib"}
    folders |= {"libcudnn": packages / "nvidia/cudnn/lib"}
    for prefix, folder in folders.items():
        folder.mkdir(parents=True)
        for file in files.glob(f"{prefix}*"):
            (folder / file.name).symlink_to(file)
    ours = shutil.copy(library.PATH, packages)
    settings = dict.fromkeys(["MXNET_LIBRARY_PATH", "MXKEEL_TEST_LIBRARY"], ours)
    # The stand-ins are one file with the driver, so they seem to come from its folder.
    for file in files.glob("libcudnn_*"):
        (system / file.name).symlink_to(file)
    facts = report(launcher=["env"], LD_LIBRARY_PATH=str(system), **settings)
    assert (facts["cublasGemmStridedBatchedEx"], facts["uses_cudnn"]) == ("300", "True")


@simulated
@pytest.mark.parametrize(
    "missing",
    [
        *(f"libcudnn_{part}.so.9" for part in ("graph", "cnn", "heuristic", "engines_tensor_ir")),
        "libcublasLt.so.12",
    ],
)
def test_a_partial_cudnn_is_not_used(files, tmp_path, missing):
    folder = shutil.copytree(files, tmp_path / "lib", symlinks=True)
    # An empty file stops the search, which might go on to a real copy.
    (folder / missing).write_bytes(b"")
    facts = report(launcher=["env"], LD_LIBRARY_PATH=str(folder))
    assert facts["cuDNN"].startswith("not used:")
    assert missing in facts["cuDNN"]


@simulated
@pytest.mark.parametrize(
    ("options", "environment", "reason"),
    [
        (["--hide", "cudnnAddTensor"], {}, "has no function cudnnAddTensor"),
        ([], {"SIMULATED_CUDNN_CNN_VERSION": "90100"}, "differ in version"),
        ([], {"SIMULATED_CUDNN_CUDA": "13000"}, "is for CUDA 13"),
        ([], {"SIMULATED_CUDNN_WRONG_ALGORITHM": "0"}, "float32 convolution differs from mxkeel's"),
        ([], {"MXKEEL_CUDNN": "0"}, "MXKEEL_CUDNN is 0"),
    ],
)
def test_an_unfit_cudnn_is_not_used(options, environment, reason):
    facts = report(*options, **environment)
    assert facts["uses_cudnn"] == "False"
    assert reason in facts["cuDNN"]


@simulated
def test_a_library_that_cannot_start_is_not_tried_again():
    facts = report(
        before="[gpu.break_function(n, 999) for n in ('cublasCreate_v2', 'cudnnCreate')]"
    )
    assert (facts["cublasCreate_v2"], facts["cudnnCreate"]) == ("2", "2")
    assert facts["cuBLAS"].startswith("not used: cublasCreate_v2 gave status 1, with 12.0.2 in ")
    assert facts["cuDNN"].startswith("not used: cudnnCreate gave status 5000")


@simulated
def test_a_cublas_for_other_gpus_is_given_up():
    facts = report(before="gpu.break_function('cublasGemmStridedBatchedEx', 8)")
    assert facts["cublasGemmStridedBatchedEx"] == "1"
    assert "gave status 8" in facts["cuBLAS"]


@simulated
def test_a_library_that_had_no_room_starts_once_there_is_some():
    code = """
        from harness import gpu
        x = mx.nd.ones((2, 2), mx.gpu())
        def products():
            for _ in range(200):
                assert mx.nd.dot(x, x).asnumpy().sum() == 8
            print(gpu.calls("cublasCreate_v2"), gpu.calls("cublasGemmStridedBatchedEx") > 0)
        gpu.take_memory(mx.context.gpu_memory_info()[0] - (6 << 20))
        products()
        gpu.take_memory(0)
        products()
    """
    assert run_snippet(code, launcher=gpu.simulator("--memory", "64MiB")) == "2 False\n3 True\n"


@simulated
@pytest.mark.parametrize(
    ("setting", "capability", "is_rounded"),
    [("", "9.0", True), ("0", "9.0", False), ("1", "7.0", False)],
)
def test_float32_uses_tf32_unless_told_not_to(setting, capability, is_rounded):
    code = """
        x = mx.nd.full((1, 1, 1, 1), 1 + 2**-15, mx.gpu())
        maps = mx.nd.Convolution(x, x * 0 + 1, kernel=(1, 1), num_filter=1, no_bias=True)
        product = mx.nd.dot(x[0, 0], x[0, 0] * 0 + 1)
        print(maps.asnumpy().item() == 1, product.asnumpy().item() == 1)
    """
    launcher = gpu.simulator("--cudnn", "--capability", capability)
    environment = {"MXNET_CUDA_ALLOW_TENSOR_CORE": setting}
    printed = run_snippet(code, launcher=launcher, environment=environment)
    assert printed == f"{is_rounded} {is_rounded}\n"


def test_a_switch_that_is_not_understood_is_an_error():
    code = """
        import pytest
        x = mx.nd.ones((2, 2), mx.gpu())
        with pytest.raises(mx.MXNetError, match="MXKEEL_CUBLAS: .maybe. is not 0 or 1"):
            mx.nd.dot(x, x)
    """
    run_snippet(code, environment={"MXKEEL_CUBLAS": "maybe"})
