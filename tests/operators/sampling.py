"""Random operators."""

import numpy as np

from harness.rows import FLOATS, NUMBERS, TYPE, constant, distinct, positive, row
from harness.statistics import assert_frequencies, assert_normal, assert_uniform, by_row, whole

COUNT = 20001


def has_log_probabilities(outputs, inputs):
    chosen = np.take_along_axis(inputs[0], outputs[0].astype("int64"), -1)
    np.testing.assert_allclose(outputs[1], np.log(chosen), 1e-5)


def is_shuffled(outputs, inputs):
    assert sorted(outputs[0].tolist()) == sorted(inputs[0].tolist())
    assert outputs[0].tolist() != inputs[0].tolist()


def drops(p, shared=()):
    def check(outputs, inputs):
        kept = outputs[0] != 0
        np.testing.assert_allclose(outputs[0], inputs[0] * kept / (1 - p), 2e-3)
        assert (kept.all(shared) == kept.any(shared)).all()
        assert_frequencies(kept.all(shared), [p, 1 - p])

    return check


CLASSES = constant([[0.1, 0, 0.6, 0.3], [0.5, 0.25, 0.25, 0]])

ROWS = [
    row("_random_uniform", low=-2, high=3, shape=COUNT, dtype=TYPE)
    .types(FLOATS)
    .check(whole(assert_uniform, -2, 3)),
    row("_random_uniform", low=2, high=2, shape=(2,)),
    row("_random_uniform", low=2, high=1, shape=(2,)).fails("low is 2"),
    row("_random_normal", loc=1, scale=2, shape=COUNT, dtype=TYPE)
    .types(FLOATS)
    .check(whole(assert_normal, 1, 2)),
    row("_random_normal", scale=-2, shape=(2,)).fails("scale is -2"),
    row("_random_normal", shape=(2,), dtype="int32").fails("int32"),
    row("_random_randint", low=-2, high=3, shape=COUNT, dtype=TYPE)
    .types("int32", "int64")
    .check(whole(assert_frequencies, [0.2] * 5, -2)),
    row("_random_randint", low=-(2**62), high=2**62, shape=COUNT, dtype="int64").check(
        whole(assert_uniform, -(2**62), 2**62)
    ),
    row("_random_randint", low=2, high=2, shape=(2,)).refused("low is 2"),
    row("_random_randint", low=0, high=2**40, shape=(2,)).refused("int32"),
    row("_random_uniform_like", (100, 50), high=2).check(whole(assert_uniform, 0, 2)),
    row("_random_normal_like", (100, 50), loc=3).check(whole(assert_normal, 3, 1)),
    row("_sample_uniform", constant([0, 5]), constant([1, 9]), shape=(3, 999))
    .types("float32", "int32")
    .check(by_row(assert_uniform)),
    row("_sample_normal", constant([0, 5]), constant([1, 3]), shape=2999, dtype=TYPE)
    .types(FLOATS)
    .check(by_row(assert_normal)),
    row("_sample_uniform", (2,), (3,)).fails("high"),
    row("_sample_multinomial", CLASSES, shape=5000, dtype=TYPE)
    .types("float32", "float64")
    .check(by_row(assert_frequencies)),
    row("_sample_multinomial", constant([0, 0, 1])),
    row("_sample_multinomial", [[0.2, 0.3, 0.25], [0.5, 0.2, 0.1]], shape=7, get_prob=True).check(
        has_log_probabilities
    ),
    row("_sample_multinomial", positive((300,)), dtype="uint8").refused("uint8"),
    row("_sample_multinomial", (2, 0)).refused("class"),
    *(row("_shuffle", distinct(s)).types(NUMBERS).check(is_shuffled) for s in [(30,), (30, 3)]),
    row("_shuffle", (0, 3)).expect(lambda data: data),
    row("Dropout", (3, 4)).types(FLOATS),
    row("Dropout", (3, 4), p=0).train(),
    row("Dropout", positive((300, 70)), p=0.25).types(FLOATS).train().check(drops(0.25)),
    row("Dropout", positive((30, 70)), mode="always").second_order().check(drops(0.5)),
    row("Dropout", positive((30, 4, 20)), axes=(1,)).train().check(drops(0.5, (1,))),
    row("Dropout", (3, 4), p=1).train().expect(np.zeros_like),
    row("Dropout", (3, 4), p=2).fails("p is 2"),
    row("Dropout", (3, 4), axes=(2,)).fails("axes"),
]
