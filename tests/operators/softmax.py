"""Softmax and its relatives."""

import numpy as np

from harness.rows import FLOATS, constant, indices, row, uniform

BOX = (3, 4, 5)
NOT_FINITE = "finite differences", "the values are not finite"


def lengths(shape, most):
    return indices(shape, most + 1, dtype="int32")


ROWS = [
    *(
        each
        for operator in ("softmax", "log_softmax", "softmin")
        for each in [
            row(operator, BOX).types(FLOATS).second_order(),
            row(operator, BOX, axis=1, temperature=0.5).types(FLOATS).second_order(),
            row(operator, BOX, axis=0, temperature=2.5),
            row(operator, (7,)),
            row(operator, uniform((70, 1003), -9, 9)),
            row(operator, uniform((2, 21, 30, 31), -9, 9), axis=1),
            row(operator, BOX, dtype="float64").types(FLOATS),
            row(operator, BOX, dtype="float32").types("float16"),
            row(operator, (0, 3)),
            row(operator, (3, 0)),
            row(operator, BOX, axis=3).fails("axis"),
            row(operator, BOX).types("int32").fails("floating"),
            row(operator, BOX, temperature=0).refused("temperature"),
        ]
    ),
    row("softmax", constant([0, 0]), dtype="float32")
    .types("float64")
    .expect(np.float32([0.5] * 2)),
    row("softmax", [[1000, 1000, -np.inf]]).expect([[0.5, 0.5, 0]]).without(*NOT_FINITE),
    row("softmax", constant([[1, np.nan], [2, 2]])).expect([[np.nan] * 2, [0.5] * 2]),
    row("softmax", constant([[1, 2], [np.nan, 2]]), axis=0).expect([[np.nan, 0.5]] * 2),
    row("softmax", BOX, lengths((3, 4), 5), use_length=True).types(FLOATS),
    row("softmax", BOX, lengths((3, 5), 4), use_length=True, axis=1, temperature=2),
    row("softmax", [[1, 1]], np.int64([9]), use_length=True).expect([[0.5, 0.5]]),
    row("softmax", BOX, lengths((3,), 5), use_length=True).fails("length"),
    row("softmax", BOX, indices((3, 4), 5), use_length=True).fails("integer"),
    row("log_softmax", BOX, use_length=True).fails("use_length"),
    row("SoftmaxActivation", (3, 5)),
    row("SoftmaxActivation", BOX).without(
        "reference gradient", "1.9.1 takes it along another axis"
    ),
    row("SoftmaxActivation", (2, 3, 4, 5), mode="channel"),
    row("SoftmaxActivation", (4,), mode="channel").refused("axis"),
]
