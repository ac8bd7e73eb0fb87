"""The kernels of detectors beyond one block or tile, and with many ties, held to the CPU."""

import mxnet as mx
import numpy as np
import pytest

from harness import cases, gpu, keel
from harness.compare import assert_same, to_numpy
from harness.rows import Input, constant, row, uniform
from operators.detection import DETECT, MATCH, NMS, PRIOR, TARGET


def coarse(*shape, steps=8, low=0):
    """Multiples of one over `steps`, so that many are equal."""
    return Input(lambda random, _: random.integers(low * steps, steps + 1, shape) / steps)


def corners(*shape, cells=32):
    """Boxes on a grid, so that many overlaps are equal, to each other and to thresholds."""

    def make(random, _):
        starts = random.integers(0, cells, (*shape, 2))
        return np.concatenate([starts, starts + random.integers(1, 7, (*shape, 2))], -1) / cells

    return Input(make)


def boxes(*shape, cells=32, spoiled=0):
    """Rows of a class, a score and corners, with a share of NaN, infinities and negative zeros."""

    def make(random, _):
        parts = random.integers(0, 3, (*shape, 1)), coarse(*shape, 1, steps=16).make(random, _)
        rows = np.concatenate([*parts, corners(*shape, cells=cells).make(random, _)], -1)
        odd = random.choice([np.nan, np.inf, -np.inf, -0.0], rows.shape)
        return np.where(random.random(rows.shape) < spoiled, odd, rows)

    return Input(make)


def chain(count):
    """Each box overlaps only its neighbours, so whether it survives depends on all before it."""
    return constant([[0, count - at, at, 0, at + 4, 1] for at in range(count)])


def labels(counts, most, cells=32):
    """What follows the first row of padding counts for nothing."""

    def make(random, _):
        rows = np.delete(boxes(len(counts), most, cells=cells).make(random, _), 1, -1)
        for own, count in zip(rows, counts, strict=True):
            own[count : count + 1] = -1
        return rows

    return Input(make)


def target(anchors, counts, most, cells=32, **parameters):
    predictions = coarse(len(counts), 2, anchors, steps=4)
    inputs = corners(1, anchors, cells=cells), labels(counts, most, cells), predictions
    return row(TARGET, *inputs, **parameters)


def detection(anchors, **parameters):
    # Only centres move, so that sizes stay on the grid.
    offsets = Input(lambda random, _: random.integers(-1, 2, (2, anchors, 4)) * [1, 1, 0, 0])
    flat = Input(lambda random, _: offsets.make(random, _).reshape(2, -1))
    inputs = coarse(2, 4, anchors), flat, corners(1, anchors)
    return row(DETECT, *inputs, variances=(0.25,) * 4, **parameters)


def proposal(**parameters):
    inputs = (
        coarse(2, 12, 15, 17),
        uniform((2, 24, 15, 17), -0.4, 0.4),
        [[120, 136, 1], [99, 90, 2]],
    )
    anchors = {"scales": (2, 4), "feature_stride": 8, "rpn_min_size": 6, "output_score": True}
    return row("_contrib_MultiProposal", *inputs, **anchors | parameters)


SUPPRESSION = {
    "three tiles": row(NMS, boxes(2300), id_index=0),
    "a tile and one more": row(NMS, boxes(2, 1500), topk=1025, overlap_thresh=0.25),
    "the best of very many": row(NMS, boxes(2, 9000), topk=100, valid_thresh=0.8, id_index=0),
    "a chain": row(NMS, chain(1100)),
    "one survivor": row(NMS, boxes(1100), overlap_thresh=-1),
    "more images than rows of blocks": row(NMS, boxes(2050, 2, cells=2), overlap_thresh=0.1),
    "odd values": row(NMS, boxes(3, 200, cells=8, spoiled=0.1), id_index=0, valid_thresh=-1),
    "centres": row(NMS, boxes(2, 200), in_format="center", background_id=1, id_index=0),
}
OTHERS = {
    "anchors": row(PRIOR, (1, 1, 19, 23), sizes=(0.2, 0.3), ratios=(1, 2, 0.3), clip=True),
    "targets": target(700, [9, 0, 3], 9, cells=8),
    "mined targets": target(
        700, [9, 1], 12, cells=12, negative_mining_ratio=3, negative_mining_thresh=0.25
    ),
    "too few negatives": target(300, [5], 5, negative_mining_ratio=1e30),
    "boxes that compete for anchors": target(300, [30], 30, cells=2, overlap_threshold=0),
    "more boxes than anchors or threads": target(20, [280], 290, cells=8),
    "detections": detection(1300, threshold=0.5),
    "the best detections": detection(700, threshold=0.8, nms_topk=90, force_suppress=True),
    "unsorted detections": detection(700, threshold=0.8, nms_threshold=0, nms_topk=5),
    "more tiles of anchors than threads": detection(66000, threshold=1, nms_topk=30),
    "no detections": detection(300, threshold=2),
    "proposals that repeat": proposal(rpn_pre_nms_top_n=1200, threshold=0.3),
    "proposals that fill up early": proposal(rpn_pre_nms_top_n=-1, rpn_post_nms_top_n=40),
    "a tall matching": row(MATCH, coarse(2, 300, 20, steps=4, low=-1), threshold=0),
    "a wide matching": row(MATCH, coarse(9, 300, low=-1), threshold=0.5, is_ascend=True, topk=7),
}


@pytest.fixture(autouse=True)
def no_round_trips():
    trips = keel.statistic("host_round_trips")
    yield
    assert keel.statistic("host_round_trips") == trips


@pytest.mark.parametrize("name", SUPPRESSION)
def test_suppression_is_exact(name):
    case = SUPPRESSION[name].case("float32", "gpu")
    for run in [cases.forward, cases.gradient][: 1 + bool(case.variables)]:
        assert_same(run(case), run(case.but(device="cpu")), 0)


@pytest.mark.parametrize("name", OTHERS)
def test_values(name):
    assert_same(*(cases.forward(OTHERS[name].case("float32", at)) for at in ("gpu", "cpu")))


@pytest.mark.parametrize(
    "name", ["mined targets", "the best detections", "proposals that repeat", "a tall matching"]
)
def test_float64(name):
    assert_same(*(cases.forward(OTHERS[name].case("float64", at)) for at in ("gpu", "cpu")))


def test_scratch_is_linear_in_the_boxes():
    """A bit for each pair of these would take 1.2 GB."""
    data = mx.nd.zeros((100_000, 6), mx.gpu())
    with keel.peak(mx.gpu()) as risen:
        mx.nd.contrib.box_nms(data)
        assert risen() < 5 * data.size * 4


class Detector:
    """One layer of SSD, and a proposal stage on the same features."""

    CLASSES, KINDS = 3, 3

    def __init__(self, context):
        shapes = (2, 4, 6, 7), (self.KINDS * self.CLASSES, 4, 3, 3), (self.KINDS * 4, 4, 3, 3)
        random = np.random.default_rng(0)
        arrays = [random.normal(0, 0.3, shape) for shape in shapes]
        arrays += [labels([4, 2], 4, cells=8).make(random, None), [[48, 56, 1]] * 2]
        self.features, *self.weights, self.labels, self.extents = (
            mx.nd.array(each, context) for each in arrays
        )
        for weight in self.weights:
            weight.attach_grad()

    def maps(self):
        options = {"kernel": (3, 3), "pad": (1, 1), "no_bias": True}
        return [
            mx.nd.Convolution(self.features, weight, num_filter=len(weight), **options)
            for weight in self.weights
        ]

    def predict(self):
        logits, offsets = (each.transpose((0, 2, 3, 1)).flatten() for each in self.maps())
        anchors = mx.nd.contrib.MultiBoxPrior(self.features, sizes=[0.4], ratios=[1, 2, 0.5])
        return logits.reshape(0, -1, self.CLASSES).transpose((0, 2, 1)), offsets, anchors

    def train(self):
        with mx.autograd.record():
            logits, offsets, anchors = self.predict()
            wanted, mask, classes = mx.nd.contrib.MultiBoxTarget(
                anchors, self.labels, logits, negative_mining_ratio=3
            )
            losses = -logits.log_softmax(axis=1).pick(classes, axis=1) * (classes >= 0)
            loss = losses.sum() + mx.nd.smooth_l1((offsets - wanted) * mask, scalar=1).sum()
        loss.backward()
        return [loss, classes, *(weight.grad for weight in self.weights)]

    def detect(self):
        logits, offsets, anchors = self.predict()
        found = mx.nd.contrib.MultiBoxDetection(logits.softmax(axis=1), offsets, anchors)
        return [found, mx.nd.contrib.box_nms(found, 0.3, topk=40, id_index=0, background_id=-1)]

    def propose(self):
        scores, offsets = self.maps()
        options = {"scales": [2], "feature_stride": 8, "rpn_min_size": 4, "rpn_post_nms_top_n": 20}
        scores = scores[:, : 2 * self.KINDS].sigmoid()
        return [mx.nd.contrib.MultiProposal(scores, offsets, self.extents, **options)]


STAGES = [Detector.train, Detector.detect, Detector.propose]


@pytest.mark.parametrize("stage", STAGES)
def test_a_detector_stays_on_the_gpu(stage):
    assert_same(stage(Detector(mx.gpu())), stage(Detector(mx.cpu())))


@pytest.mark.simulator
@pytest.mark.parametrize("stage", STAGES)
def test_a_detector_never_waits(stage):
    detector = Detector(mx.gpu())
    to_numpy(stage(detector))
    waits = gpu.calls("cuStreamSynchronize")
    results = stage(detector)
    assert gpu.calls("cuStreamSynchronize") == waits
    to_numpy(results)
    assert gpu.calls("cuStreamSynchronize") > waits
