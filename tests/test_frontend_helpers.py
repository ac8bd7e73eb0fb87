"""The parts of the frontend that compute with numpy, which `make test-newest` checks above all."""

import random
import warnings

import mxnet as mx
import mxnet.test_utils
import numpy as np
import pytest
from mxnet import gluon, nd

from harness import images, models
from harness.oracle import assert_agrees

METRICS = "acc ce f1 mae mcc mse nll_loss pcc pearsonr rmse top_k_accuracy loss perplexity"


def metrics():
    labels, found = nd.array([0, 1, 1, 0]), {}
    for name in METRICS.split():
        settings = {"perplexity": {"ignore_label": 0}, "top_k_accuracy": {"top_k": 2}}
        metric, scores = mx.metric.create(name, **settings.get(name, {})), models.array((4, 2))
        scores = scores[:, 0] if name in ("mae", "mse", "rmse", "pearsonr") else scores.softmax()
        metric.update([labels], [scores])
        found[name] = np.float32(metric.get()[1])
    return found


def initializers():
    kinds = mx.init.Orthogonal(), mx.init.Bilinear(), mx.init.Constant([2]), mx.init.LSTMBias()
    arrays = [nd.zeros(8 if kind is kinds[-1] else (2, 1, 4, 4)) for kind in kinds]
    for kind, array in zip(kinds, arrays, strict=True):
        kind._init_weight("weight", array)
    return arrays[0].norm(), arrays[1:]


def augmenters():
    random.seed(0)
    np.random.seed(0)
    picture, boxes = nd.array(images.pixels(20, 30)), np.array([[0, 0.2, 0.2, 0.8, 0.8]])
    colours = {"brightness": 0.2, "hue": 0.2, "pca_noise": 0.1, "mean": True, "std": True}
    plain = picture
    for augment in mx.image.CreateAugmenter((3, 8, 8), rand_crop=True, rand_resize=True, **colours):
        plain = augment(plain)
    for augment in mx.image.CreateDetAugmenter(
        (3, 8, 8), rand_crop=1, rand_pad=1, rand_mirror=True
    ):
        picture, boxes = augment(picture, boxes)
    return plain.shape, picture.shape, boxes


def batches():
    random.seed(0)
    np.random.seed(0)
    sentences = [list(range(1, 2 + length % 5)) for length in range(20)]
    iterators = [
        mx.rnn.BucketSentenceIter(sentences, 2, buckets=[3, 6]),
        *(
            mx.io.NDArrayIter(np.arange(7.0), np.arange(7), 3, True, handling)
            for handling in ("pad", "roll_over", "discard")
        ),
    ]
    rows = [(np.float32(row), row, np.arange(2)) for row in range(4)]
    loaded = [list(batch) for batch in gluon.data.DataLoader(rows, 2)]
    return [[batch.data + batch.label for batch in each] for each in iterators], loaded


def numpy_scalars():
    x, one = nd.arange(6).reshape(2, 3), np.array([1])
    x[0, 0] = one
    record = mx.recordio.unpack(mx.recordio.pack(mx.recordio.IRHeader(0, [1, 2], 0, 0), b"x"))
    return [
        x.reshape((np.array(3), -1)),
        x.astype(x, copy=False),
        x[np.int32(1)] * np.float16(2),
        nd.concat(x, x, dim=np.int64(0)).clip(np.float32(1), np.float64(4)),
        nd.topk(x, k=np.int32(2), is_ascend=np.True_),
        nd.full(2, np.float32(3)),
        nd.array([-1, 256], dtype="uint8"),
        record[0].label,
    ]


def test_utilities():
    x = mx.sym.var("x")
    mx.test_utils.check_numeric_gradient(x * x, [models.random((2, 2))], atol=0.1)
    mx.test_utils.assert_almost_equal(nd.ones(2), np.ones(2))
    assert mx.test_utils.rand_ndarray((3, 2), "csr", density=0.5).shape == (3, 2)


def quietly(program):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return program()


@pytest.mark.parametrize("program", [metrics, initializers, augmenters, batches, numpy_scalars])
def test_it_agrees(program):
    assert_agrees(quietly, program)
