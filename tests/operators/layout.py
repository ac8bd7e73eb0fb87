"""Operators that reorder or repeat the elements of one array."""

import numpy as np

from harness.rows import ALL_TYPES, FLOATS, NUMBERS, row

IMAGE = (2, 2, 3, 4)
VOLUME = (1, 2, 3, 4, 3)


def flipped(*axes):
    return lambda data: np.flip(data, axes)


ROWS = [
    row("transpose", (2, 3, 4), axes=(1, 2, 0)).types(NUMBERS).second_order(),
    row("transpose", (5, 7)).types("bool").expect(np.transpose),
    *(row("transpose", (2, 3, 4), axes=axes) for axes in [(0, 1, 2), (1, 0, 2), (0, 2, 1), ()]),
    row("transpose", (5,)),
    row("transpose", (5, 5)),
    row("transpose", (2, 1, 3, 2, 1, 4), axes=(5, 1, 0, 4, 3, 2)),
    # Large enough for several threads, with ragged tiles.
    row("transpose", (531, 277)).types("float32", "float64", "float16", "uint8"),
    row("transpose", (3, 67, 45, 35), axes=(0, 2, 3, 1)),
    row("transpose", (2, 300, 200, 3), axes=(0, 3, 1, 2)),
    row("transpose", (2, 3, 300, 200), axes=(0, 2, 3, 1)),
    row("transpose", (70, 60, 50), axes=(1, 0, 2)),
    row("transpose", (2, 0, 3)),
    row("transpose", ()),
    row("transpose", (2,) * 8).expect(np.transpose),
    row("transpose", (2, 3), axes=(-1, 0)).expect(np.transpose),
    row("transpose", (2, 3), axes=(0, 2)).fails("axes"),
    row("transpose", (2, 3), axes=(0,)).fails("axes"),
    row("transpose", (2, 3), axes=(1, 1)).refused("axes"),
    row("SwapAxis", (2, 3, 4), dim1=0, dim2=2).types(NUMBERS),
    row("SwapAxis", (2, 3, 4), dim1=-1, dim2=1),
    row("SwapAxis", (2, 3, 4)),
    row("SwapAxis", (2, 3), dim1=2).fails("dim1"),
    row("reverse", (2, 3, 4), axis=1).types(NUMBERS),
    *(row("reverse", (2, 3, 4), axis=axis) for axis in (0, 2, (0, 2), (0, 1, 2))),
    row("reverse", (300, 700), axis=(0, 1)),
    row("reverse", (2, 3), axis=-1).expect(flipped(1)),
    row("reverse", (0, 3), axis=0).expect(flipped(0)),
    row("reverse", (2, 3), axis=2).refused("axis"),
    row("depth_to_space", (2, 8, 2, 3), block_size=2).types(NUMBERS),
    row("depth_to_space", (1, 9, 1, 2), block_size=3),
    row("depth_to_space", (1, 6, 2, 2), block_size=2).fails("block_size"),
    row("depth_to_space", (4, 2, 2), block_size=2).fails("data"),
    row("depth_to_space", (1, 4, 2, 2), block_size=0).fails("block_size"),
    row("depth_to_space", (1, 4, 2, 2), block_size=2**31 - 1).refused("block_size"),
    row("space_to_depth", (2, 3, 4, 6), block_size=2).types(NUMBERS),
    row("space_to_depth", (1, 2, 3, 6), block_size=3),
    row("space_to_depth", (1, 2, 3, 4), block_size=2).fails("block_size"),
    row("space_to_depth", (1, 2, 4, 4), block_size=-2).fails("block_size"),
    row("tile", (2, 3), reps=(2, 3)).types(ALL_TYPES).second_order(),
    *(row("tile", (2, 3), reps=reps) for reps in [(2,), (2, 1, 2), (1, 1), ()]),
    row("tile", (2, 3), reps=(0, 2)).numpy_shapes(),
    row("tile", (), reps=(3,)),
    row("tile", (2, 3), reps=(-2, 2)).refused("reps"),
    row("tile", (4, 3), reps=(2**62, 2)).refused(),
    row("repeat", (2, 3), repeats=2, axis=1).types(NUMBERS).second_order(),
    *(row("repeat", (2, 3, 2), repeats=3, axis=axis) for axis in (None, 0, -2)),
    row("repeat", (2, 3), repeats=0, axis=0)
    .numpy_shapes()
    .expect(lambda data: data.repeat(0, axis=0)),
    row("repeat", (2, 3), repeats=-1).fails("repeats"),
    row("repeat", (2, 3), repeats=2, axis=2).fails("axis"),
    *(
        row("Pad", shape, mode=mode, pad_width=(0, 0, 0, 0, *widths), constant_value=1.5).types(
            FLOATS
        )
        for mode in ("constant", "edge", "reflect")
        for shape, widths in [(IMAGE, (1, 2, 3, 0)), (VOLUME, (2, 1, 0, 3, 1, 2))]
    ),
    row("Pad", IMAGE, mode="edge", pad_width=(0, 0, 0, 0, 5, 6, 7, 8)).second_order(),
    row("Pad", IMAGE, mode="constant", pad_width=(0,) * 8),
    row("Pad", (2, 8, 90, 100), mode="reflect", pad_width=(0, 0, 0, 0, 3, 3, 3, 3)),
    row("Pad", IMAGE, mode="reflect", pad_width=(0, 0, 0, 0, 3, 0, 0, 0)).fails("pad_width"),
    row("Pad", IMAGE, mode="constant", pad_width=(1, 1, 0, 0, 0, 0, 0, 0)).fails("pad_width"),
    row("Pad", IMAGE, mode="constant", pad_width=(0, 0, 1, 1)).refused("pad_width"),
    row("Pad", IMAGE, mode="constant", pad_width=(0, 0, 0, 0, -9, 0, 0, 0)).refused("pad_width"),
    row("Pad", (1, 1, 0, 2), mode="edge", pad_width=(0, 0, 0, 0, 1, 1, 1, 1)).refused("pad_width"),
    row("Pad", (2, 3), mode="constant", pad_width=(0, 0, 0, 0)).fails("data"),
    row("UpSampling", IMAGE, scale=2, sample_type="nearest").types(FLOATS),
    row("UpSampling", IMAGE, scale=1, sample_type="nearest"),
    row("UpSampling", (1, 2, 2, 4), (1, 3, 1, 2), scale=2, sample_type="nearest"),
    row(
        "UpSampling",
        (1, 2, 2, 4),
        (1, 2, 6, 12),
        scale=3,
        sample_type="nearest",
        multi_input_mode="sum",
    ).types(FLOATS),
    row("UpSampling", IMAGE, (2, 1, 4, 4), scale=2, sample_type="bilinear", num_filter=2),
    row("UpSampling", IMAGE, (2, 1, 5, 5), scale=3, sample_type="bilinear", num_filter=2),
    row("UpSampling", IMAGE, scale=0, sample_type="nearest").fails("scale"),
    row("UpSampling", (2, 3), scale=2, sample_type="nearest").fails("data"),
    row("UpSampling", IMAGE, (2, 2, 4, 3), scale=2, sample_type="nearest").fails("multiple"),
]
