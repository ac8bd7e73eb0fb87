"""Convolution and its transpose. numpy is the reference where 1.9.1's CPU code lacks a case."""

import numpy as np

from harness.rows import row

WIDE = ("float32", "float64")


def layer(operator, data, filters, kernel, **parameters):
    """A row with the weight and bias that suit data whose channels come first."""
    groups = parameters.get("num_group", 1)
    transposed = operator == "Deconvolution"
    weight = (data[1], filters // groups) if transposed else (filters, data[1] // groups)
    shapes = [data, weight + kernel]
    if parameters.get("layout", "").endswith("C"):
        shapes = [(shape[0], *shape[2:], shape[1]) for shape in shapes]
    if not parameters.get("no_bias", transposed):
        shapes.append((filters,))
    return row(operator, *shapes, num_filter=filters, kernel=kernel, **parameters)


def conv(*arguments, **parameters):
    return layer("Convolution", *arguments, **parameters)


def deconv(*arguments, **parameters):
    return layer("Deconvolution", *arguments, **parameters)


def by_definition(transposed=False, channels_last=False):
    """Either operator with its default stride, dilation, padding and groups."""

    def compute(data, weight, *bias):
        image, taps = (
            np.moveaxis(each if channels_last else np.moveaxis(each, 1, -1), 0, -2).astype(float)
            for each in (data, weight)
        )
        kernel = np.array(taps.shape[:-2])
        extent = image.shape[:-2] + (kernel - 1) * (1 if transposed else -1)
        output = np.zeros((*extent, len(data), taps.shape[-1 if transposed else -2])) + sum(bias)
        for tap in np.ndindex(*kernel):
            window = tuple(map(slice, tap, np.add(tap, np.minimum(extent, image.shape[:-2]))))
            if transposed:
                output[window] += image @ taps[tap]
            else:
                output += image[window] @ taps[tap].T
        output = np.moveaxis(output, -2, 0).astype(data.dtype)
        return output if channels_last else np.moveaxis(output, -1, 1)

    return compute


ROWS = [
    conv((2, 3, 7), 4, (3,)).types(WIDE),
    conv((2, 4, 17), 6, (3,), stride=(2,), dilate=(3,), pad=(4,), num_group=2).types(WIDE),
    conv((2, 3, 6, 7), 4, (3, 2), no_bias=True).types(WIDE),
    conv((2, 4, 9, 8), 6, (3, 2), stride=(2, 3), dilate=(2, 1), pad=(1, 2), num_group=2),
    conv((2, 2, 4, 5, 6), 3, (2, 3, 1), stride=(1, 2, 2), pad=(1, 0, 1)).types(WIDE),
    conv((1, 2, 5, 5, 5), 2, (2, 2, 2), dilate=(2, 1, 3), layout="NCDHW"),
    conv((1, 3, 5, 5), 2, (3, 3), workspace=1, cudnn_tune="off", cudnn_off=True, layout="NCHW"),
    # Pointwise, a first layer, Winograd's two tiles, and depthwise.
    conv((2, 20, 13, 13), 9, (1, 1)),
    conv((3, 20, 4, 4), 9, (1, 1), stride=(2, 2)),
    conv((1, 3, 40, 40), 8, (7, 7), stride=(2, 2), pad=(3, 3)),
    conv((2, 17, 14, 14), 20, (3, 3), pad=(1, 1)).tolerance(float32=2e-4),
    conv((30, 16, 2, 2), 16, (3, 3), pad=(1, 1)),
    conv((2, 19, 9, 9), 19, (3, 3), stride=(2, 2), pad=(1, 1), num_group=19).types(WIDE),
    conv((2, 3, 6, 6), 6, (3, 3), num_group=3),
    conv((2, 3, 5, 4), 4, (3, 2)).expect(by_definition()).second_order(),
    conv((2, 3, 5, 4), 4, (3, 2)).types("float16").expect(by_definition()),
    conv((2, 3, 5, 4), 4, (3, 2), layout="NHWC").expect(by_definition(channels_last=True)),
    conv((2, 3, 3, 5, 4), 2, (2, 3, 2), layout="NDHWC").expect(by_definition(channels_last=True)),
    conv((0, 3, 5), 4, (3,)).expect(by_definition()),
    conv((2, 0, 5), 4, (3,)).expect(by_definition()),
    conv((1, 1, 2), 1, (3,)).fails("kernel"),
    conv((1, 1, 5), 1, (3,), dilate=(3,)).fails("kernel"),
    conv((1, 1, 5, 5), 1, (3, 3), stride=(2,)).fails("stride"),
    conv((1, 1, 5), 1, (3,), stride=(0,)).fails("stride"),
    conv((1, 1, 5), 1, (3,), pad=(-1,)),
    conv((1, 1, 5), 1, (3,), pad=(-3,)).refused("pad"),
    conv((1, 1, 5), 1, (3,), pad=(2**62,)).refused("pad"),
    conv((1, 1, 5, 5), 1, (3, 3), pad=(2**31 - 1,) * 2).refused("too large"),
    conv((1, 1, 5), 1, (3,), layout="NCHW").fails("layout"),
    conv((1, 1, 5), 1, (3, 3)).fails("axes"),
    conv((1, 1, 2, 2, 2, 2), 1, (1, 1, 1, 1)).fails("kernel"),
    conv((1, 3, 5), 4, (3,), num_group=2).fails("num_group"),
    conv((1, 4, 5), 3, (3,), num_group=2).fails("num_group"),
    conv((1, 1, 5), 1, (3,)).types("int32").fails("int32"),
    row("Convolution", (1, 2, 5), (1, 1, 3), (1,), num_filter=1, kernel=(3,)).fails("weight"),
    row("Convolution", (1, 1, 1), (1, 1, 1), (1,), num_filter=1, kernel=1, num_group=0).refused(
        "num_group"
    ),
    deconv((2, 3, 5), 4, (3,)).types(WIDE),
    deconv((2, 4, 5), 6, (3,), stride=(3,), pad=(1,), adj=(2,), num_group=2, no_bias=False),
    deconv((2, 3, 4, 5), 2, (4, 4), stride=(2, 2), pad=(1, 1), no_bias=False).types(WIDE),
    deconv((2, 4, 4, 5), 6, (3, 2), stride=(1, 3), dilate=(2, 1), adj=(0, 1), num_group=2),
    # Without oneDNN, 1.9.1 misplaces taps on an axis that has both a stride and a dilation.
    row(
        "Deconvolution",
        [[[1, 2, 3]]],
        [[[1, 2]]],
        num_filter=1,
        kernel=2,
        stride=2,
        dilate=2,
        adj=1,
    ).expect([[[1, 0, 4, 0, 7, 0, 6, 0]]]),
    deconv((2, 3, 4, 5), 3, (4, 4), stride=(2, 2), pad=(1, 1), num_group=3),
    deconv((2, 16, 12, 12), 17, (3, 3), pad=(1, 1)).tolerance(float32=2e-4),
    deconv((2, 2, 3, 4, 3), 3, (2, 3, 2), no_bias=False).expect(by_definition(True)),
    deconv((1, 2, 4), 2, (3,), target_shape=(0,), pad=(1,)),
    deconv((2, 3, 4, 5), 2, (3, 3), stride=(2, 2), target_shape=(8, 7), pad=(9, 9)),
    deconv((2, 3, 4, 3), 2, (3, 2), no_bias=False).expect(by_definition(True)).second_order(),
    deconv((2, 3, 4, 3), 2, (3, 2)).types("float16").expect(by_definition(True)),
    deconv((2, 3, 4, 3), 2, (3, 2), no_bias=False, layout="NHWC").expect(by_definition(True, True)),
    deconv((2, 0, 4), 2, (3,), no_bias=False).expect(by_definition(True)),
    deconv((1, 1, 3), 1, (3,), stride=(2,), adj=(2,)).fails("adj"),
    deconv((1, 1, 3), 1, (3,), stride=(2,), target_shape=(8,)).fails("target_shape"),
    deconv((1, 1, 3), 1, (3,), target_shape=(4,)).fails("target_shape"),
    deconv((1, 1, 3), 1, (3,), pad=(3,)).refused("pad"),
    deconv((1, 1, 0), 1, (3,)).refused("empty"),
]
