"""Sharing a process, a GPU and its arrays with PyTorch, where that is installed and has a GPU."""

import importlib.util
import textwrap

import pytest

from harness.process import run_snippet

# Whichever starts first chooses the copies of cuBLAS and cuDNN that the process loads.
START = """
    def start_ours():
        x = mx.nd.ones((2, 8, 8, 8), context)
        y = mx.nd.Convolution(x, x, kernel=(8, 8), num_filter=2, no_bias=True).flatten()
        assert mx.nd.dot(y, y).asnumpy().tolist() == [[2 * 512**2] * 2] * 2
    def start_pytorch():
        global torch
        import torch
        if not torch.cuda.is_available():
            print("no GPU")
            raise SystemExit
        x = torch.ones((2, 8, 8, 8), device=device)
        y = torch.nn.functional.conv2d(x, x).flatten(1)
        assert (y @ y).tolist() == [[2 * 512**2] * 2] * 2
    context, device = mx.gpu(), "cuda"
"""

EXCHANGES = {
    "types": """
        for dtype in "float16", "float32", "float64", "uint8", "int8", "int32", "int64":
            ours = mx.nd.arange(6, ctx=context, dtype=dtype).reshape(3, 2)
            theirs = torch.from_dlpack(ours[1:].to_dlpack_for_write())
            assert (theirs.device.type, theirs.dtype) == (device, getattr(torch, dtype))
            del ours
            others = [mx.nd.zeros(6, context, dtype) for _ in range(8)]
            assert theirs.tolist() == [[2, 3], [4, 5]]

            theirs = torch.arange(6, device=device).to(theirs.dtype).reshape(3, 2)
            ours = mx.nd.from_dlpack(torch.utils.dlpack.to_dlpack(theirs[1:]))
            assert (ours.context, ours.dtype) == (context, np.dtype(dtype))
            del theirs
            others = [torch.zeros(6, device=device) for _ in range(8)]
            assert ours.asnumpy().tolist() == [[2, 3], [4, 5]]
    """,
    # Each addition takes far longer than its launch, so most are still queued when the other reads.
    # In the first round, loading a kernel may hide a race.
    "order": """
        size, count = 1 << 26, 100
        for owner in "mxkeel", "PyTorch":
            if owner == "mxkeel":
                ours = mx.nd.zeros(size, context)
                theirs = torch.from_dlpack(ours.to_dlpack_for_write())
            else:
                theirs = torch.zeros(size, device=device)
                ours = mx.nd.from_dlpack(torch.utils.dlpack.to_dlpack(theirs))
            for done in range(0, 6 * count, 2 * count):
                for _ in range(count):
                    theirs += 1
                assert ours.min().asscalar() == done + count, "we read before PyTorch wrote"
                for _ in range(count):
                    ours += 1
                assert theirs.min().item() == done + 2 * count, "PyTorch read before we wrote"
    """,
}


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="it needs PyTorch")
@pytest.mark.parametrize("first", ["ours", "pytorch"])
@pytest.mark.parametrize("exchange", EXCHANGES)
def test_arrays_pass_both_ways(exchange, first):
    order = f"start_{first}(); start_pytorch(); start_ours()"
    code = textwrap.dedent(START) + order + textwrap.dedent(EXCHANGES[exchange])
    # PyTorch warns of what it finds on a machine.
    if run_snippet(code, quiet=False) == "no GPU\n":
        pytest.skip("PyTorch has no GPU")
