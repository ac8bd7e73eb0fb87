"""Operators that prepare images for a network."""

import numpy as np

from harness import images
from harness.rows import WRONG_GRADIENT, constant, row, uniform

ROWS = [
    row("_image_to_tensor", (4, 5, 3))
    .types("uint8", "float32", "float64", "int32")
    .without("gradient", "it converts raw pixels, and 1.9.1's gradient has the wrong layout"),
    row("_image_to_tensor", constant((2, 4, 5, 1))).types("uint8"),
    row("_image_to_tensor", (4, 5)).fails("data"),
    row("_image_normalize", (3, 4, 5), mean=(0.1, 0.2, 0.3), std=(0.5, 2, 3))
    .types("float32", "float64")
    .tolerance(float64=1e-6),
    row("_image_normalize", (2, 3, 4, 5), mean=(0.5,), std=(2,)),
    row("_image_normalize", (2, 1, 4, 5), mean=(0.5,), std=(2,)),
    row("_image_normalize", (3, 4, 5), mean=(1, 2), std=(1,)).fails("mean"),
    row("_image_normalize", (4, 5), mean=(1,), std=(1,)).fails("data"),
]

PIXELS = uniform((5, 7, 3), 0, 255)
FILE = constant(np.frombuffer(images.png(images.pixels(3, 4)), "uint8"))
IMPERATIVE = "symbol", "1.9.1 has it only for arrays"
NO_GRADIENT = "gradient", "it is not differentiated"


def same_factor(name, factor, image=PIXELS):
    return row(f"_image_random_{name}", image, min_factor=factor, max_factor=factor)


def saturated(image):
    grey = image @ np.float32([[0.299], [0.587], [0.114]])
    return grey + (image - grey) * np.float32(0.5)


def is_flipped_or_not(axis):
    def check(outputs, inputs):
        assert any(np.array_equal(outputs[0], x) for x in (inputs[0], np.flip(inputs[0], axis)))

    return check


def is_within(distance):
    def check(outputs, inputs):
        assert 0 < np.abs(outputs[0] - inputs[0]).max() < distance

    return check


ROWS += [
    row("_image_crop", (5, 7, 3), x=2, y=1, width=4, height=3).types("float32", "uint8"),
    row("_image_crop", (2, 5, 7, 1), x=0, y=4, width=7, height=1),
    row("_image_crop", (5, 7, 3), x=4, y=1, width=4, height=3).fails("within the image"),
    row("_image_crop", (5, 7, 3), x=-1, y=1, width=4, height=3).refused("negative"),
    *(
        row(f"_image_flip_{way}", (4, 6, 3)).types("float32", "uint8").without(*WRONG_GRADIENT)
        for way in ("left_right", "top_bottom")
    ),
    row("_image_flip_left_right", (3, 5, 3)).expect(lambda x: x[:, ::-1]),
    row("_image_flip_left_right", (2, 3, 4, 2)).expect(lambda x: x[:, :, ::-1]),
    row("_image_flip_left_right", (4, 5)).fails("axes"),
    row("_image_adjust_lighting", (4, 5, 3), alpha=(0.01, -0.2, 0.3)),
    row("_image_adjust_lighting", PIXELS, alpha=(1, -2, 3)).types("uint8"),
    row("_image_adjust_lighting", PIXELS, alpha=(1, 2)).refused("alpha"),
    row("_image_random_lighting", (4, 5, 3), alpha_std=0.001).check(is_within(1)),
    same_factor("brightness", -1).fails("negative"),
    same_factor("contrast", 1, (4, 5, 2)).fails("channels"),
    row("_image_resize", PIXELS, size=4, interp=9).fails("interpolation"),
    row("_image_resize", PIXELS).fails("size"),
    row("_cvimresize", PIXELS, w=0, h=3).refused("positive"),
    row("_cvcopyMakeBorder", PIXELS, top=-1, bot=0, left=0, right=0).fails("negative"),
]

ROWS += [
    each.without(*NO_GRADIENT)
    for each in [
        row("_image_random_flip_left_right", PIXELS).check(is_flipped_or_not(1)),
        row("_image_random_flip_top_bottom", PIXELS).types("uint8").check(is_flipped_or_not(0)),
        same_factor("brightness", 1.5).types("float32", "uint8"),
        same_factor("contrast", 0.5).types("float32", "uint8"),
        same_factor("contrast", 0.5, (4, 5, 1)),
        # 1.9.1 is right only for pixels whose red and green are 0.
        same_factor("saturation", 0.5, [[[0, 0, 200], [0, 0, 30]]]),
        same_factor("saturation", 0.5).expect(saturated),
        same_factor("hue", 0.3).tolerance(float32=1e-3),
        row(
            "_image_random_color_jitter",
            PIXELS,
            brightness=0.1,
            contrast=0.1,
            saturation=0.1,
            hue=0.02,
        ).check(is_within(120)),
        *(
            row("_image_resize", (6, 7, 3), size=size, interp=interp)
            for interp in range(5)
            for size in ((3, 4), (11, 9), (4, 13))
        ),
        row("_image_resize", (2, 5, 7, 1), size=4, keep_ratio=True),
        row("_image_resize", (5, 7, 4), size=3).types("float64").tolerance(float64=1e-6),
        row("_image_resize", PIXELS, size=(9, 3), interp=0).types("uint8"),
        row("_image_resize", [[[0], [255], [255], [0]]], size=(2, 1), interp=2)
        .types("uint8", "int32")
        .expect([[[128], [128]]]),
        row("_image_resize", [[[0], [255]]], size=(4, 1), interp=2).types("uint8"),
    ]
]

ROWS += [
    each.without(*NO_GRADIENT).without(*IMPERATIVE)
    for each in [
        row("_cvimresize", (5, 7, 3), w=4, h=9),
        *(
            row("_cvcopyMakeBorder", (3, 4, 3), top=1, bot=7, left=9, right=2, type=kind, value=3)
            for kind in (*range(5), 16, 18)
        ),
        row("_cvcopyMakeBorder", PIXELS, top=1, bot=0, left=0, right=2, values=(7.5, 300)).types(
            "uint8"
        ),
        row("_cvimdecode", FILE).data_dependent(),
        row("_cvimdecode", FILE, to_rgb=False).data_dependent(),
        row("_cvimread", filename=str(images.SAMPLES / "palette.png")).data_dependent(),
    ]
]
