"""Operators that prepare images for a network."""

from harness.rows import constant, row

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
