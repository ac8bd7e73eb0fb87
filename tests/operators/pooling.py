"""Pooling."""

import numpy as np

from harness.rows import FLOATS, distinct, positive, row

KINDS = [
    {"pool_type": "max"},
    {"pool_type": "avg"},
    {"pool_type": "avg", "count_include_pad": False},
    {"pool_type": "sum"},
    *({"pool_type": "lp", "p_value": power} for power in (1, 2, 3)),
]

WINDOWS = [
    ((2, 3, 9), {"kernel": (3,), "stride": (2,), "pad": (1,)}),
    ((2, 9, 7, 8), {"kernel": (3, 2), "stride": (2, 1), "pad": (1, 0)}),
    (
        (1, 2, 8, 6),
        {"kernel": (3, 3), "stride": (2, 2), "pad": (0, 1), "pooling_convention": "full"},
    ),
    ((1, 2, 4, 5, 6), {"kernel": (2, 3, 2), "stride": (1, 2, 2), "pad": (1, 1, 0)}),
    ((2, 3, 4, 5), {"global_pool": True}),
    ((2, 2, 12, 13), {"global_pool": True, "kernel": (3, 3), "pad": (1, 1)}),
    ((2, 7, 3), {"kernel": (2,), "layout": "NWC"}),
    ((2, 5, 6, 3), {"kernel": (3, 2), "stride": (2, 2), "pad": (1, 1), "layout": "NHWC"}),
    ((2, 3, 4, 2, 3), {"global_pool": True, "layout": "NDHWC"}),
]


def pool(shape, **parameters):
    """Ties would make a maximum, and sums near zero a cube root, hard to differentiate."""
    data = positive(shape) if parameters.get("p_value") == 3 else distinct(shape)
    return row("Pooling", data, **parameters)


ROWS = [
    *(pool(shape, **window, **kind) for shape, window in WINDOWS for kind in KINDS),
    *(pool((2, 3, 5, 4), kernel=(2, 2), **kind).types(FLOATS) for kind in KINDS[:2]),
    *(pool((1, 2, 70, 50), kernel=(3, 3), stride=(2, 2), pad=(1, 1), **kind) for kind in KINDS[:2]),
    pool((1, 2, 4, 4), kernel=(2, 2), layout="NCHW", cudnn_off=True),
    pool((1, 2, 4, 5), kernel=(2, 2), stride=(1, 2, 3), pad=(1, 0, 1)),
    pool((1, 2, 5), kernel=(2,), pad=(1, 0)),
    row("Pooling", [[[1, 1, 1, 1]]], kernel=(2,)).without("finite differences", "ties"),
    row("Pooling", [[[1, np.nan, 3, 4]]], kernel=(2,)).without("gradient", "NaN"),
    # The last window is wholly beyond the data.
    *(
        pool((1, 2, 5), kernel=(1,), stride=(3,), pooling_convention="full", **kind)
        .types("float64")
        .without("finite differences", "differences of the least number overflow")
        for kind in KINDS[:4]
    ),
    row("Pooling", [[[1, 5, 3, 4, 2]]], kernel=(2,), stride=(2,), pooling_convention="same").expect(
        [[[5, 4, 2]]]
    ),
    pool((0, 3, 4), kernel=(2,)).expect(lambda data: data[..., 1:]),
    pool((1, 1, 5, 5), kernel=(3, 3), pooling_convention="same").fails("same"),
    pool((1, 1, 5), kernel=(3,), pad=(1,), pooling_convention="same").fails("same"),
    pool((1, 1, 2, 2), kernel=(3, 3)).fails("kernel"),
    pool((1, 1, 4, 4), kernel=(2,)).fails("axes"),
    pool((1, 1, 4)).fails("kernel"),
    pool((1, 1, 4), kernel=(0,)).fails("kernel"),
    pool((1, 1, 4), kernel=(2,), stride=(0,)).refused("stride"),
    pool((1, 1, 4), kernel=(2,), pool_type="lp").fails("p_value"),
    pool((1, 1, 4), kernel=(2,), pool_type="lp", p_value=4).fails("p_value"),
    pool((1, 1, 4), kernel=(2,), layout="NCHW").fails("layout"),
    pool((1, 2), global_pool=True).fails("axes"),
    pool((1, 2, 0), global_pool=True).refused("empty"),
    pool((1, 1, 4), kernel=(2,)).types("int32").fails("int32"),
]
