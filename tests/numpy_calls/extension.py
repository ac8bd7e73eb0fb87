"""Calls of each function of mx.npx."""

import tempfile
from pathlib import Path

import mxnet as mx
from mxnet import npx

from numpy_calls import sample


def on(name, *shapes, **keywords):
    return lambda np: getattr(npx, name)(*(sample(np, *shape) for shape in shapes), **keywords)


def saved(np):
    arrays = {"scalar": np.array(2), "empty": np.zeros((0, 3)), "flags": sample(np, 3) > 0.5}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "arrays")
        npx.save(str(path), arrays)
        return path.read_bytes(), npx.load(str(path))


def modes(_):
    npx.reset_np()
    before = npx.is_np_shape(), npx.is_np_array()
    npx.set_np()
    return before, npx.is_np_shape(), npx.is_np_array()


def anchors(np):
    return npx.multibox_prior(sample(np, 1, 1, 2, 2), sizes=(0.5,), ratios=(1, 2))


def indexed(name, shape, **keywords):
    return lambda np: getattr(npx, name)(sample(np, *shape), np.array([2, 0]), **keywords)


IMAGES = (2, 2, 4, 4)
LAYER = {"kernel": (3, 3), "num_filter": 2, "no_bias": True}

CALLS = {
    **{
        name: [on(name, (2, 3))]
        for name in [
            "arange_like",
            "erf",
            "erfinv",
            "gamma",
            "gammaln",
            "relu",
            "sigmoid",
            "softmax",
            "log_softmax",
            "smooth_l1",
            "shape_array",
            "nonzero",
            "topk",
            "leaky_relu",
            "dropout",
            "batch_flatten",
        ]
    },
    **{name: [modes] for name in ["set_np", "reset_np", "is_np_shape", "is_np_array"]},
    **{
        name: [lambda _, name=name: str(getattr(npx, name)(0))]
        for name in ["cpu", "gpu", "cpu_pinned"]
    },
    "activation": [on("activation", (), act_type="tanh")],
    "batch_dot": [on("batch_dot", (2, 3, 4), (2, 5, 4), transpose_b=True)],
    "batch_norm": [on("batch_norm", IMAGES, *[(2,)] * 4)],
    "cast": [on("cast", (3,), dtype="float16")],
    "constraint_check": [lambda np: npx.constraint_check(sample(np, 3) > 0)],
    "convolution": [on("convolution", IMAGES, (2, 2, 3, 3), **LAYER)],
    "current_context": [lambda _: str(npx.current_context())],
    "deconvolution": [on("deconvolution", IMAGES, (2, 2, 3, 3), **LAYER)],
    "embedding": [lambda np: npx.embedding(np.array([2, 0]), sample(np, 3, 2), 3, 2)],
    "fully_connected": [on("fully_connected", (2, 3), (4, 3), (4,), num_hidden=4, no_bias=False)],
    "gather_nd": [lambda np: npx.gather_nd(sample(np, 3, 2), np.array([[2, 0]]))],
    "layer_norm": [on("layer_norm", (2, 3), (3,), (3,))],
    "load": [saved],
    "multibox_detection": [
        lambda np: npx.multibox_detection(sample(np, 1, 3, 8), sample(np, 1, 32), anchors(np))
    ],
    "multibox_prior": [anchors],
    "multibox_target": [
        lambda np: npx.multibox_target(
            anchors(np), np.array([[[0, 0.1, 0.15, 0.6, 0.5]]]), sample(np, 1, 2, 8)
        )
    ],
    "num_gpus": [lambda _: npx.num_gpus() == mx.context.num_gpus()],
    "one_hot": [lambda np: npx.one_hot(np.array([2, 0]), 3)],
    "pick": [indexed("pick", (2, 3))],
    "pooling": [on("pooling", IMAGES, kernel=(2, 2))],
    "reshape": [on("reshape", (2, 3, 4), newshape=(-5, -2))],
    "reshape_like": [on("reshape_like", (2, 3), (6,))],
    "rnn": [
        lambda np: npx.rnn(
            *(sample(np, *shape).astype("float64") for shape in [(2, 1, 3), (42,), (1, 1, 2)]),
            mode="gru",
            state_size=2,
            num_layers=1,
        )
    ],
    "roi_pooling": [
        lambda np: npx.roi_pooling(sample(np, *IMAGES), np.array([[1, 0, 0, 3, 2]]), (2, 2), 1)
    ],
    "save": [saved],
    "sequence_mask": [indexed("sequence_mask", (3, 2), use_sequence_length=True)],
    "slice": [on("slice", (3, 4), begin=(1, None), end=(3, 2))],
    "waitall": [lambda _: npx.waitall()],
}
