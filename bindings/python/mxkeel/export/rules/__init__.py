"""How each operator is written in ONNX, in a file for each family."""

from . import (
    control,
    detection,
    elementwise,
    indexing,
    layers,
    layout,
    reductions,
    resampling,
    sequences,
)

__all__ = [
    "control",
    "detection",
    "elementwise",
    "indexing",
    "layers",
    "layout",
    "reductions",
    "resampling",
    "sequences",
]
