"""`boolean_mask`."""

import numpy as np

from harness.rows import NUMBERS, constant, row


def masked(shape, mask, dtype="float32", **parameters):
    mask = constant(np.array(mask, dtype))
    return row("_contrib_boolean_mask", shape, mask, **parameters).data_dependent()


ROWS = [
    masked((4, 3), [1, 0, 0, 2]).types(NUMBERS).second_order(),
    masked((5,), [0, 1, 1, 0, 1], "int32"),
    masked((3, 2, 2), [True, False, True], "bool"),
    masked((3, 2), [0.5, -1, 0]),
    masked((3, 2), [0, 0, 0]).numpy_shapes(),
    masked((0, 2), []).expect(lambda data, _: data),
    masked((2, 3, 2), [1, 0, 1], axis=-2).expect(lambda data, _: data[:, [0, 2]]),
    masked((3, 2), [1, 0]).fails("index has shape"),
    masked((3, 2), [[1], [0], [1]]).fails("index has shape"),
]
