"""Losses and output layers."""

import numpy as np

from harness.rows import FLOATS, constant, indices, row, uniform

STEPS = (6, 3, 5)


def layer(operator, *inputs, **parameters):
    return row(operator, *inputs, **parameters).without(
        "finite differences", "the gradient is that of a loss, not of the output"
    )


def labels(shape, end, start=0):
    return indices(shape, end, start, dtype=None)


ROWS = [
    layer("SoftmaxOutput", (6, 4), labels((6,), 4)).types(FLOATS),
    layer("SoftmaxOutput", (300, 200), labels((300,), 200), grad_scale=2.5),
    layer("SoftmaxOutput", (6, 4), labels((6,), 4), smooth_alpha=0.25),
    layer("SoftmaxOutput", (6, 4), constant((6, 4)), grad_scale=2),
    *(
        layer(
            "SoftmaxOutput",
            data,
            labels(label, 3),
            normalization=normalization,
            use_ignore=use_ignore,
            ignore_label=1,
            **form,
        )
        for normalization in ("null", "batch", "valid")
        for use_ignore in (False, True)
        for data, label, form in [
            ((9, 3), (9,), {}),
            ((2, 5, 3), (2, 5), {"preserve_shape": True}),
            ((2, 3, 4, 2), (2, 8), {"multi_output": True}),
        ]
    ),
    layer("SoftmaxOutput", (2, 3, 4, 2), labels((2, 4, 2), 3), multi_output=True),
    layer("SoftmaxOutput", (2, 3, 4, 2), labels((2, 1, 4, 2), 3), multi_output=True),
    layer("SoftmaxOutput", constant((2, 3, 4)), labels((2, 3), 3)),
    layer("SoftmaxOutput", (2, 3), constant([7, -1])),
    layer("SoftmaxOutput", (6, 4), labels((5,), 4)).fails("label"),
    layer("SoftmaxOutput", (6,), labels((6,), 4), multi_output=True).refused("data"),
    row("softmax_cross_entropy", (6, 4), labels((6,), 4)).types(FLOATS).second_order(),
    row("softmax_cross_entropy", (6, 4), labels((5,), 4)).fails("label"),
    row("softmax_cross_entropy", (2, 4), constant([1, 4])).refused("4"),
    *(
        each
        for kind in ("Linear", "MAE", "Logistic")
        for operator in [f"{kind}RegressionOutput"]
        for each in [
            layer(operator, (4, 3), (4, 3)).types(FLOATS),
            layer(operator, (4, 1), (4,), grad_scale=3),
            layer(operator, (4, 3, 2), (4, 6)),
            layer(operator, [[1, 0]], [[1, 0.5]]),
            layer(operator, (4, 3), (4,)).fails("label"),
        ]
    ),
    layer("MakeLoss", (4, 3)).types(FLOATS),
    layer("MakeLoss", (4, 3), grad_scale=2, normalization="batch"),
    layer("MakeLoss", (4, 3), grad_scale=2, normalization="valid", valid_thresh=0.25),
    layer("MakeLoss", (4, 3), normalization="valid", valid_thresh=5),
    layer("make_loss", (4, 3)).types(FLOATS),
    row("CTCLoss", STEPS, constant([[1, 2, 2], [4, 0, 0], [3, 1, 0]])),
    row(
        "CTCLoss",
        STEPS,
        constant([[0, 0, 3], [1, -1, -1], [3, 1, -1]], "int32"),
        blank_label="last",
    ),
    row("CTCLoss", STEPS, labels((3, 2), 5, 1), constant([6, 3, 4]), use_data_lengths=True),
    row(
        "CTCLoss", STEPS, labels((3, 3), 5, 1), constant([1, 3, 2]), use_label_lengths=True
    ).without("symbol", "by position, the frontend names the third input data_lengths"),
    row(
        "CTCLoss",
        uniform((40, 4, 11), -3, 3),
        labels((4, 9), 10),
        constant([40, 21, 33, 19]),
        constant([9, 1, 5, 8]),
        use_data_lengths=True,
        use_label_lengths=True,
        blank_label="last",
    ).tolerance(float32=2e-4),
    # With no labels the only alignment is all blanks, and two equal ones need three steps.
    row("CTCLoss", [[[0, 0]] * 2] * 2, constant([[0, 0], [1, 1]]))
    .types(FLOATS)
    .expect([np.log(4), 0]),
    row("CTCLoss", (5, 2, 4), constant([[3, -1], [3, 3]]), blank_label="last"),
    row("CTCLoss", (2, 1, 4), constant([[1, 2, 3]])).fails("label"),
    row("CTCLoss", (4, 1, 4), constant([[1, 4]])).refused("4"),
    row("CTCLoss", (4, 1, 4), constant([[1]]), constant([5]), use_data_lengths=True).refused("5"),
]
