"""How far apart two arrays are, and whether their being equal shows anything."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

TOLERANCES = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-9}
NOISE = 1e-2
"""An array that rounding changes by more has no digits to compare."""
_CHUNK = 1 << 16


class Gap(NamedTuple):
    error: float = 0.0
    """The largest difference, as a share of its element or of a typical one, if that is more."""
    distance: float = 0.0
    """The largest difference."""
    beyond: int = 0
    """How many elements differ by more than the tolerance."""
    size: int = 0
    mismatch: str = ""
    """Why no tolerance could cover it."""

    def __bool__(self) -> bool:
        return bool(self.beyond or self.mismatch)

    def __str__(self) -> str:
        if self.mismatch:
            return self.mismatch
        if self.beyond:
            return f"{self.beyond:,} of {self.size:,} values differ, by up to {self.error:.1e}"
        return f"within {self.error:.1e}" if self.error else "identical"


def is_whole(x: Any) -> bool:
    """Indices, classes and counts come as floats too, and one more or less is no rounding."""
    if x.dtype.kind != "f":
        return True
    exact = 2.0 ** np.finfo(x.dtype).nmant
    parts = x.ravel()[:64], x
    return all(np.all(np.rint(part) == part) and np.all(np.abs(part) < exact) for part in parts)


def _typical(ours: Any, theirs: Any) -> float:
    """The 90th percentile of the elements that differ at all. Padding and masks are the same on
    both sides, so they can't make it large, and nor can a few outliers."""
    for step in ours.size // 50_000 | 1, 1:
        a, b = ours[::step], theirs[::step]
        if (differs := (a != b) & np.isfinite(a)).sum() > 1000:
            break
    sizes = np.maximum(np.abs(a[differs].astype(float)), np.abs(b[differs].astype(float)))
    at = sizes.size * 9 // 10
    return float(np.partition(sizes, at)[at]) if sizes.size else 0.0


def _flat_gap(ours: Any, theirs: Any, tolerance: float) -> Gap:
    floor = float(np.finfo(ours.dtype).tiny) if tolerance else 1.0
    if tolerance and ours.dtype != np.float16:
        # Kernels may flush what is too small for a normal number to zero.
        floor /= tolerance
    typical, gaps = max(_typical(ours, theirs), floor), []
    wide = np.promote_types(ours.dtype, np.float32)
    for start in range(0, ours.size, _CHUNK):
        part = slice(start, start + _CHUNK)
        a, b = (x[part].astype(wide, copy=False) for x in (ours, theirs))
        # What is not finite is the same on both sides, and gives NaN, which `fmax` passes over.
        with np.errstate(all="ignore"):
            distances = np.abs(a - b)
            errors = distances / np.maximum(np.abs(b), typical)
            beyond = np.count_nonzero(
                errors > tolerance if tolerance else ours[part] != theirs[part]
            )
        error, distance = (float(np.fmax.reduce(x, initial=0)) for x in (errors, distances))
        gaps.append(Gap(error, distance, beyond))
    return _joined(gaps, ours.size)


def _joined(gaps: list[Gap], size: int) -> Gap:
    error = max((each.error for each in gaps), default=0.0)
    distance = max((each.distance for each in gaps), default=0.0)
    return Gap(error, distance, sum(each.beyond for each in gaps), size)


def gap(ours: Any, theirs: Any, tolerance: float | None = None) -> Gap:
    """It is true if the arrays differ. The tolerance is by default that of their type."""
    for what, one, other in (
        ("shapes", ours.shape, theirs.shape),
        ("types", ours.dtype, theirs.dtype),
    ):
        if one != other:
            return Gap(np.inf, np.inf, mismatch=f"the {what} are {one} and {other}")
    if np.array_equal(ours, theirs):
        return Gap(size=ours.size)
    odd = ~(np.isfinite(ours) & np.isfinite(theirs))
    a, b = ours[odd], theirs[odd]
    if count := int(((a != b) & ~(np.isnan(a) & np.isnan(b))).sum()):
        mismatch = f"{count:,} of {ours.size:,} values differ where one is NaN or infinite"
        return Gap(np.inf, np.inf, count, ours.size, mismatch)
    # The columns of a table, such as the classes, scores and boxes of detections, are unlike.
    width = ours.shape[-1] if ours.ndim > 1 and 1 < ours.shape[-1] <= min(8, ours.size / 32) else 1
    gaps = []
    for column in range(width):
        a, b = ours.ravel()[column::width], theirs.ravel()[column::width]
        is_exact = is_whole(a) and is_whole(b)
        gaps.append(_flat_gap(a, b, 0 if is_exact else tolerance or TOLERANCES[ours.dtype.name]))
    return _joined(gaps, ours.size)


def emptiness(x: Any) -> str | None:
    """Why an array says nothing of the computation behind it, if that is so."""
    finite = x[np.isfinite(x)].astype(float)
    if not finite.size:
        return "it has no finite value" if x.size else "it is empty"
    low, high = finite.min(), finite.max()
    if x.size == 1 and low not in (-1, 0, 1):
        return None
    is_flat = high - low <= 10 * TOLERANCES.get(x.dtype.name, 0) * max(abs(low), abs(high))
    return f"it is {low:.4g} throughout" if is_flat else None


def is_coarse(x: Any) -> bool:
    """Classes, or saturated scores, stay the same under all but a gross error."""
    return emptiness(x) is not None or not np.isfinite(x).all() or is_whole(x)
