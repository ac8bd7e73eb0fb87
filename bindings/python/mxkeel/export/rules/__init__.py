"""How each operator is written in ONNX, in a file for each family."""

from . import detection, elementwise, indexing, layers, layout, reductions, resampling, sequences

__all__ = [
    "detection",
    "elementwise",
    "indexing",
    "layers",
    "layout",
    "reductions",
    "resampling",
    "sequences",
]
