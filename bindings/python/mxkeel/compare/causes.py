"""Where rounding can change a result by much, and why a node may differ given equal inputs."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..model_graph import Node
from .agreement import NOISE, gap
from .process import Failure

TIE, ROUNDING, UNEXPLAINED = "a tie", "rounding", "unexplained"
DOCUMENTED, LOST_DIGITS = "documented", "lost digits"
HARMLESS = {TIE, ROUNDING}

_CHOICES = re.compile(
    r"(_?(npi|npx|np|contrib|broadcast)_|_)?("
    r"arg(max|min|sort)(_channel)?|topk|box_nms|bipartite_matching|MultiBox(Detection|Target)"
    r"|(Multi)?Proposal|floor|ceil|round|around|rint|fix|trunc|sign|(round|sign)_ste|r?mod"
    r"|(not_)?equal|(greater|less|lesser)(_equal)?|(re)?quantize(_v2)?)(_scalar)?"
)
_KINKS = re.compile(
    r"(_?(npi|npx|broadcast)_|_)?(relu|LeakyReLU|BatchNormWithReLU|abs|absolute|clip|hard_sigmoid"
    r"|max|min|maximum|minimum|sort|SVMOutput|MAERegressionOutput)(_scalar)?"
)


class Cause(NamedTuple):
    kind: str
    text: str = ""


def chooses(node: Node) -> bool:
    """Whether its output is a choice, which the least change of an input can turn."""
    is_cast = node.op in ("Cast", "amp_cast") and "float" not in node.attrs.get("dtype", "")
    return is_cast or bool(_CHOICES.fullmatch(node.op))


def jumps(node: Node, in_gradient: bool) -> bool:
    """Whether its output, or else its gradient, is discontinuous."""
    if chooses(node) or "ROI" in node.op:
        return True
    is_max_pooling = "Pooling" in node.op and node.attrs.get("pool_type", "max") == "max"
    is_relu = node.attrs.get("act_type") == "relu"
    return in_gradient and (is_max_pooling or is_relu or bool(_KINKS.fullmatch(node.op)))


def _is_other_order(node: Node, keys: Any, ours: Any, theirs: Any) -> bool:
    """Whether two results of a sort or a search pick equal keys, and ours picks each once."""
    axis = node.attrs.get("axis", "-1" if re.search("sort|topk", node.op) else "None")
    axis = "1" if node.op == "argmax_channel" else axis
    keys, along = (keys.ravel(), 0) if axis == "None" else (keys, int(axis))
    lines = [-1 if each == along % keys.ndim else size for each, size in enumerate(keys.shape)]
    a, b = ours.reshape(lines), theirs.reshape(lines)
    if node.attrs.get("ret_typ") == "mask":
        one, other = [np.sort(np.where(mask != 0, keys, np.inf), along) for mask in (a, b)]
        return bool(
            np.array_equal(one, other) and np.array_equal(np.sort(a, along), np.sort(b, along))
        )
    if not all(np.all((x == np.rint(x)) & (x >= 0) & (x < keys.shape[along])) for x in (a, b)):
        return False
    one, other = [np.take_along_axis(keys, x.astype(np.int64), along) for x in (a, b)]
    return bool(np.array_equal(one, other) and np.all(np.diff(np.sort(a, along), axis=along)))


def leaves_stray_memory(node: Node, inputs: Sequence[Any]) -> bool:
    """Whether 1.9.1's output depends on what its memory held, so that alone it may seem right."""
    return node.op == "_contrib_ROIAlign" and bool((inputs[1][:, 0] < 0).any())


def _is_padded_region(inputs: Sequence[Any], ours: Any, rerun: Callable[..., Any]) -> bool:
    """Whether ours is the other side's result on valid regions, and zeros on the rest."""
    data, regions = inputs
    is_padding = regions[:, 0] < 0
    valid = regions.copy()
    valid[is_padding, 0] = 0
    expected = rerun([data, valid]).copy()
    expected[is_padding] = 0
    return not gap(ours, expected)


def _is_single_precision(
    inputs: Sequence[Any], ours: Any, theirs: Any, rerun: Callable[..., Any]
) -> bool:
    """Whether the other side's own result in float64 bears ours out."""
    if ours.dtype.kind != "f" or gap(ours, theirs).mismatch:
        return False
    try:
        exact = rerun([x.astype(float) if x.dtype.kind == "f" else x for x in inputs])
    except Failure:
        return False
    own, other = (gap(x, exact.astype(x.dtype)) for x in (ours, theirs))
    return not own or own.distance <= other.distance / 2


def _quantized(ours: Any, theirs: Any, is_stock: bool) -> Cause:
    found, is_levels = gap(ours, theirs), ours.dtype.itemsize == 1
    if is_levels and found.distance <= 1 and found.beyond < 0.001 * found.size:
        return Cause(TIE, "values halfway between two levels go to either")
    # A layer's weights move by a level too, and its sums by a few.
    if is_stock and found.distance <= 0.02 * (255 if is_levels else np.abs(theirs).max()):
        return Cause(DOCUMENTED, "1.9.1 ends some ranges at 127.5 or 255.5, not at 127 or 255")
    return Cause(UNEXPLAINED, "docs/quantization.md lists where 1.9.1 saturates or wraps round")


def _is_set(node: Node, key: str, default: float = 0) -> bool:
    return node.number(key, default) != default


_OUTPUTS: list[tuple[str, Callable[[Node, Sequence[Any]], Any] | None, str]] = [
    (
        r"_(random|sample)_(?!pdf).*|_shuffle|_image_random_.*|_npi_(uniform|normal|choice).*",
        None,
        "the libraries draw other random numbers from the same seed",
    ),
    (
        "Dropout",
        lambda node, _: node.attrs.get("mode") == "always",
        "the libraries draw other random numbers from the same seed",
    ),
    ("_while_loop", None, "beyond the last iteration mxkeel gives zeros, and 1.9.1 stray memory"),
    ("_npi_(rint|around)", None, "mxkeel rounds ties as NumPy does"),
    ("_npi_eigh?", None, "the signs of the vectors and the order of the values are free"),
    (
        "Deconvolution",
        lambda node, _: min(max(node.numbers(key) or [1]) for key in ("stride", "dilate")) > 1,
        "1.9.1 is wrong with stride and dilation on one axis",
    ),
    (
        "_contrib_MultiBox(Detection|Target)",
        lambda node, _: _is_set(node, "background_id") or _is_set(node, "minimum_negative_samples"),
        "1.9.1 ignores background_id and minimum_negative_samples",
    ),
    (
        "_contrib_bipartite_matching",
        lambda node, _: _is_set(node, "topk", -1),
        "1.9.1 gives one pair more than topk",
    ),
    (
        "_contrib_BilinearResize2D",
        lambda node, _: _is_set(node, "scale_height") != _is_set(node, "scale_width"),
        "with one scale, mxkeel scales that axis",
    ),
]
"""The rows of docs/compatibility.md that a saved model can meet: operators, a test, the reason."""

_GRADIENTS: dict[str, Callable[[Node, Sequence[Any]], Any] | None] = {
    "LeakyReLU": lambda node, _: (
        node.attrs.get("act_type") == "selu" or node.number("slope", 0) < 0
    ),
    "Pooling": lambda node, _: (
        (node.attrs.get("pool_type"), node.attrs.get("pooling_convention")) == ("avg", "full")
    ),
    "prod": lambda _, inputs: not inputs[0].all(),
    "SoftmaxActivation": lambda _, inputs: inputs[0].ndim > 2,
    "RNN": lambda node, _: (
        node.attrs["mode"] == "rnn_relu"
        or (node.attrs["mode"] == "rnn_tanh" and _is_set(node, "num_layers", 1))
    ),
    "SoftmaxOutput": lambda node, _: (
        node.flag("out_grad") or (node.flag("multi_output") and _is_set(node, "smooth_alpha"))
    ),
    "_npi_(matmul|rot90|var|std|atleast_1d|average|(where|r?arctan2|r?copysign)_.?scalar)": None,
    "_contrib_hawkesll": None,
}
"""Those whose gradient 1.9.1 gets wrong."""


def cause(
    node: Node,
    inputs: Sequence[Any],
    pair: tuple[Any, Any],
    rerun: Callable[..., Any],
    is_gradient: bool,
    is_stock: bool,
) -> Cause:
    """Why a `pair` of results, ours and theirs, differ though the node had equal inputs.

    `rerun` gives theirs for other inputs. A tie or rounding is said only once it is checked.
    """
    ours, theirs = pair
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return Cause(UNEXPLAINED)
    if not is_gradient:
        if re.search("arg(max|min|sort)|topk", node.op) and _is_other_order(node, inputs[0], *pair):
            return Cause(TIE, "equal keys come in another order")
        if re.search("quantize", node.op) or node.flag("quantized"):
            return _quantized(*pair, is_stock)
        if is_stock and leaves_stray_memory(node, inputs):
            text = "for a negative image index mxkeel gives zeros, and 1.9.1 stray memory"
            is_right = _is_padded_region(inputs, ours, rerun)
            return Cause(DOCUMENTED, text) if is_right else Cause(UNEXPLAINED)
    rows = [(*row, "1.9.1's is not the true derivative") for row in _GRADIENTS.items()]
    documented = [
        Cause(DOCUMENTED, reason)
        for pattern, applies, reason in (rows if is_gradient else _OUTPUTS)
        if is_stock and re.fullmatch(pattern, node.op) and (not applies or applies(node, inputs))
    ]
    if _is_single_precision(inputs, ours, theirs, rerun):
        text = "the other side's own result in float64 bears mxkeel's out"
        if gap(ours, theirs).error <= NOISE:
            return Cause(ROUNDING, text)
        return documented[0] if documented else Cause(LOST_DIGITS, text)
    if is_gradient and "BatchNorm" in node.op and inputs[0].size == inputs[1].size:
        return Cause(
            LOST_DIGITS, "with one value in a channel it is all rounding; use a larger batch"
        )
    if not is_stock:
        return Cause(UNEXPLAINED)
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if not all(np.isfinite(x).all() for x in inputs) and not gap(ours[finite], theirs[finite]):
        return Cause(
            DOCUMENTED, "an input is NaN or infinite, and the libraries treat those differently"
        )
    return documented[0] if documented else Cause(UNEXPLAINED)
