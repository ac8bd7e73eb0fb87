"""Layers that rescale their input by its own statistics."""

from harness.rows import FLOATS, constant, positive, row, uniform

IMAGE = (3, 4, 2, 5)
WIDE = "float32", "float64"
SYNC = "_contrib_SyncBatchNorm"
EARLY_UPDATE = "inputs on a GPU", "there the forward pass updates the moving statistics"


def batch_norm(data, channels, dtype=None, operator="BatchNorm", **parameters):
    """Unless gamma is free it is 1, since 1.9.1 overwrites it with that."""
    each = uniform((channels,)).astype(dtype)
    is_fixed = parameters.get("fix_gamma", True)
    gamma = uniform((channels,), 1, 1).astype(dtype) if is_fixed else each
    statistics = constant(each), constant(positive((channels,)), dtype)
    return row(operator, data, gamma, each, *statistics, **parameters)


def training(*inputs, **parameters):
    return batch_norm(*inputs, **parameters).train().without(*EARLY_UPDATE)


def standardized(data, *_):
    wide = data.astype("float64")
    return ((wide - wide.mean()) / wide.std()).astype(data.dtype)


ROWS = [
    *(
        make(shape, shape[axis], axis=axis, fix_gamma=False).types(WIDE)
        for make in (batch_norm, training)
        for shape, axis in [(IMAGE, 1), (IMAGE, -1), (IMAGE, 0), ((6, 3), 1), ((2, 3, 7, 9), 1)]
    ),
    batch_norm(IMAGE, 4),
    *(
        each
        for first in ({"operator": "BatchNorm_v1"}, {"operator": SYNC, "key": "layer"})
        for each in [
            batch_norm(IMAGE, 4, **first),
            training(IMAGE, 4, fix_gamma=False, **first),
            training(IMAGE, 4, fix_gamma=False, use_global_stats=True, **first),
            training(IMAGE, 4, fix_gamma=False, output_mean_var=True, eps=0.1, **first).without(
                "finite differences", "the statistics have no gradient"
            ),
        ]
    ),
    batch_norm(IMAGE, 4, operator=SYNC, key="pair", ndev=2),
    training(IMAGE, 4, operator=SYNC, key="pair", ndev=2).refused("each of 2 different contexts"),
    # 1.9.1 has it only in oneDNN, with which test_gluon.py compares it.
    row(
        "_contrib_BatchNormWithReLU",
        [[1], [3]],
        [5],
        [0],
        *map(constant, ([4], [3])),
        eps=0,
        momentum=0.5,
    )
    .train()
    .expect([[0], [1]])
    .without(*EARLY_UPDATE),
    training(IMAGE, 4, eps=0.1, momentum=0.5),
    batch_norm(IMAGE, 4, "float32", fix_gamma=False).types("float16"),
    training(IMAGE, 4, "float32", fix_gamma=False).types("float16"),
    batch_norm(IMAGE, 4, fix_gamma=False, use_global_stats=True).train(),
    *(
        make(IMAGE, 4, output_mean_var=True).without(
            "finite differences", "as in 1.9.1, no gradient passes through the statistics"
        )
        for make in (batch_norm, training)
    ),
    training((4, 24, 30, 31), 24, fix_gamma=False).tolerance(float32=2e-4),
    training((900, 70), 70, fix_gamma=False).tolerance(float32=2e-4),
    row("BatchNorm", [[1], [3]], [5], [1], constant([4]), constant([3]), eps=0, momentum=0.5)
    .train()
    .expect([[0], [2]])
    .without(*EARLY_UPDATE),
    row("BatchNorm", (0, 1), [5], [1], constant([4]), constant([3]))
    .train()
    .expect(lambda data, *_: data),
    # A large mean must not swallow the variance.
    row("BatchNorm", uniform((1, 1, 9000), 999, 1001), [1], [0], [0], [1], eps=0, momentum=1)
    .train()
    .expect(standardized)
    .tolerance(float32=2e-4)
    .without("gradient", "the other rows check it"),
    batch_norm(IMAGE, 3).refused("gamma"),
    batch_norm(IMAGE, 4, axis=4).fails("axis"),
    batch_norm(IMAGE, 4).types("float16").fails("gamma"),
    batch_norm(IMAGE, 4, min_calib_range=0),
    row("LayerNorm", IMAGE, (5,), (5,)).types(FLOATS).tolerance(float16=3e-2),
    row("LayerNorm", IMAGE, (4,), (4,), axis=1, eps=0.1).types(WIDE),
    row("LayerNorm", IMAGE, (3,), (3,), axis=0),
    row("LayerNorm", (3, 1), (1,), (1,), eps=0.1),
    row("LayerNorm", (150, 333), (333,), (333,)),
    row("LayerNorm", constant(IMAGE), constant((4,)), constant((4,)), axis=1, output_mean_var=True),
    row("LayerNorm", (0, 3), (3,), (3,)).expect(lambda data, *_: data),
    row("LayerNorm", IMAGE, (4,), (5,)).fails("gamma"),
    row("LayerNorm", IMAGE, (5,), (5,), axis=4).fails("axis"),
    row("InstanceNorm", IMAGE, (4,), (4,)),
    row("InstanceNorm", (2, 1, 7), (1,), (1,), eps=0.1),
    row("InstanceNorm", (3, 14, 30, 31), (14,), (14,)).tolerance(float32=2e-4),
    row("InstanceNorm", (2, 3), (3,), (3,)).fails("data"),
    row("GroupNorm", IMAGE, (2,), (2,), num_groups=2).types(FLOATS).tolerance(float16=3e-2),
    row("GroupNorm", (2, 3, 5), (1,), (1,)),
    row("GroupNorm", *map(constant, [IMAGE, (2,), (2,)]), num_groups=2, output_mean_var=True),
    row("GroupNorm", IMAGE, (3,), (3,), num_groups=3).fails("num_groups"),
    row("GroupNorm", IMAGE, (1,), (1,), num_groups=0).refused("num_groups"),
    row("LRN", IMAGE, nsize=3, alpha=0.7).second_order(),
    row("LRN", (2, 9, 40, 41), nsize=5, alpha=2, beta=0.4, knorm=1),
    row("LRN", (2, 5, 2, 2), nsize=5, alpha=3),
    row("LRN", [[[[3]], [[4]]]], nsize=3, alpha=3, beta=0.5, knorm=0)
    .types(FLOATS)
    .expect([[[[0.6]], [[0.8]]]]),
    row("LRN", IMAGE, nsize=2).fails("nsize"),
    row("LRN", (2, 3), nsize=3).fails("data"),
    *(
        row("L2Normalization", IMAGE, mode=mode).types(FLOATS).second_order()
        for mode in ("instance", "channel", "spatial")
    ),
    row("L2Normalization", (3, 5), eps=0.5),
    row("L2Normalization", (0, 5)).expect(lambda data: data),
    row("L2Normalization", (3, 5), mode="spatial").fails("data"),
]
