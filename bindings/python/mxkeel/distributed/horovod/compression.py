"""What `DistributedTrainer` may do to its gradients before and after their exchange."""

from __future__ import annotations

from typing import Any

import numpy as np

__all__ = ["Compression", "Compressor", "FP16Compressor", "NoneCompressor"]


class Compressor:
    """The base of a program's own. The second result of `compress` is given to `decompress`."""


class NoneCompressor(Compressor):
    @staticmethod
    def compress(tensor: Any) -> tuple[Any, Any]:
        return tensor, None

    @staticmethod
    def decompress(tensor: Any, ctx: Any) -> Any:
        return tensor


class FP16Compressor(Compressor):
    @staticmethod
    def compress(tensor: Any) -> tuple[Any, Any]:
        is_float = np.dtype(tensor.dtype).kind == "f"
        return tensor.astype("float16", copy=False) if is_float else tensor, tensor.dtype

    @staticmethod
    def decompress(tensor: Any, ctx: Any) -> Any:
        return tensor.astype(ctx, copy=False)


class Compression:
    none, fp16 = NoneCompressor, FP16Compressor
