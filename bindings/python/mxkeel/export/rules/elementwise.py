"""Functions of each element: arithmetic, comparisons, activations and casts."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..nodes import Node, Unsupported, rule
from ..values import BOOL, INT64, Value, cast, constant, floating, numeric, op, real, reshape, where


def _is(x: Value, y: Any) -> Value:
    return op("Equal", x, y)


def _truth(x: Value) -> Value:
    return cast(x, BOOL)


def _truncated(x: Value) -> Value:
    return where(x < 0, op("Ceil", x), op("Floor", x))


def rounded_away(x: Value) -> Value:
    whole = _truncated(x)
    return where(op("Abs", x - whole) >= 0.5, whole + op("Sign", x), whole)


def _rounded_down(x: Value) -> Value:
    return where(x - op("Floor", x) <= 0.5, op("Floor", x), op("Ceil", x))


def _unless_whole(rounding: Callable[[Value], Value], x: Value) -> Value:
    return rounding(x) if x.dtype.kind == "f" else x


def _cube_root(x: Value) -> Value:
    return op("Sign", x) * op("Pow", op("Abs", x), 1 / 3)


def _log1p(x: Value) -> Value:
    """The second factor makes up for the rounding of 1 + x."""
    total = x + 1
    return where(_is(total, 1) | _is(x, math.inf), x, op("Log", total) * (x / (total - 1)))


def _expm1(x: Value) -> Value:
    power = op("Exp", x)
    return where(op("Abs", x) < 1, op("Tanh", x / 2) * (power + 1), power - 1)


def _is_risky(divisor: Value) -> Value:
    """An integer division by 0, or of the least integer by -1, can end a runtime's process."""
    return _is(divisor, 0) | _is(divisor, -1)


def _quotient(a: Value, b: Value) -> Value:
    """An integer divided by 0 is 0."""
    if a.dtype.kind == "f":
        return a / b
    return where(_is_risky(b), a * b, a / where(_is_risky(b), 1, b))


def _remainder(a: Value, b: Value) -> Value:
    """It has the divisor's sign, and is NaN for a divisor of 0.0."""
    if a.dtype.kind != "f":
        return op("Mod", a, where(_is_risky(b), 1, b))
    rest = op("Mod", a, b, fmod=1)
    return where(rest * op("Sign", b) < 0, rest + b, rest)


def _named(kind: str) -> Callable[..., Value]:
    return functools.partial(op, kind)


# `{}` stands for both the classic name and that of mx.np.
_REAL: dict[str, Callable[[Value], Value]] = {
    **{f"{{}}{name}": _named(name.title()) for name in ("exp", "log", "sqrt", "reciprocal")},
    **{
        f"{{}}{name}": _named(name.title())
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    **{
        f"{{}}arc{name}": _named(f"A{name}")
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    "{}log2": lambda x: op("Log", x) / math.log(2),
    "{}log10": lambda x: op("Log", x) / math.log(10),
    "{}log1p": _log1p,
    "{}expm1": _expm1,
    "{}cbrt": _cube_root,
    "{}degrees": lambda x: x * (180 / math.pi),
    "{}radians": lambda x: x * (math.pi / 180),
    "rsqrt": lambda x: 1 / op("Sqrt", x),
    "rcbrt": lambda x: 1 / _cube_root(x),
    "erf": _named("Erf"),
    "sigmoid _npx_sigmoid LogisticRegressionOutput": _named("Sigmoid"),
    "softsign": _named("Softsign"),
    "_npi_isnan": _named("IsNaN"),
    "_npi_isinf": lambda x: op("IsInf", real(x)),
    "_npi_isfinite": lambda x: ~(op("IsNaN", x) | op("IsInf", real(x))),
}
_EXACT: dict[str, Callable[[Value], Value]] = {
    "abs _npi_absolute": _named("Abs"),
    "{}negative": _named("Neg"),
    "{}square": lambda x: x * x,
    "relu _npx_relu": lambda x: op("Relu", x) if x.dtype.kind == "f" else op("Max", x, 0),
    "{}logical_not": lambda x: ~_truth(x),
}
_ROUNDING: dict[str, Callable[[Value], Value]] = {
    "{}ceil": _named("Ceil"),
    "{}floor": _named("Floor"),
    "{}trunc {}fix": _truncated,
    "round _contrib_round_ste": rounded_away,
    "rint": _rounded_down,
    "_npi_rint _npi_around": _named("Round"),
}
# The stems of the classic operators, with or without broadcasting, and that of mx.np.
_ARITHMETIC: dict[str, Callable[[Value, Value], Value]] = {
    "elemwise_add broadcast_add _plus _npi_add _grad_add": _named("Add"),
    "elemwise_sub broadcast_sub _minus _npi_subtract": _named("Sub"),
    "elemwise_mul broadcast_mul _mul _npi_multiply": _named("Mul"),
    "elemwise_div broadcast_div _div _npi_true_divide": _quotient,
    "_power broadcast_power _npi_power": _named("Pow"),
    "_maximum broadcast_maximum": _named("Max"),
    "_minimum broadcast_minimum": _named("Min"),
    "_hypot broadcast_hypot _npi_hypot": lambda a, b: op(
        "Sqrt", real(a) * real(a) + real(b) * real(b)
    ),
}
_REMAINDERS: dict[str, Callable[[Value, Value], Value]] = {
    "_mod broadcast_mod": lambda a, b: where(_is(b, 0), 0, _remainder(a, b)),
    "_npi_mod": _remainder,
}
_COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "_equal broadcast_equal _npi_equal": _is,
    "_not_equal broadcast_not_equal _npi_not_equal": lambda a, b: ~_is(a, b),
    "_greater broadcast_greater _npi_greater": lambda a, b: a > b,
    "_greater_equal broadcast_greater_equal _npi_greater_equal": lambda a, b: a >= b,
    "_lesser broadcast_lesser _npi_less": lambda a, b: a < b,
    "_lesser_equal broadcast_lesser_equal _npi_less_equal": lambda a, b: a <= b,
    "_logical_and broadcast_logical_and": lambda a, b: _truth(a) & _truth(b),
    "_logical_or broadcast_logical_or": lambda a, b: _truth(a) | _truth(b),
    "_logical_xor broadcast_logical_xor": lambda a, b: op("Xor", _truth(a), _truth(b)),
}


def _unary(names: str, function: Callable[[Value], Value], prepare: Any, jumps: bool) -> None:
    names = " ".join(names.replace("{}", prefix) for prefix in ("", "_npi_"))
    rule(names, "grad_scale", jumps)(lambda node, x, *label: function(prepare(x)))


def _binary(names: str, function: Callable[[Value, Value], Value], jumps: bool) -> None:
    def convert(node: Node, *inputs: Value) -> Value:
        dtype = node.dtype
        if dtype == BOOL:
            dtype = np.result_type(*(x.dtype for x in inputs))
            if dtype.kind != "f" and node.get("scalar", 0) % 1:
                dtype = np.dtype("float64")
            elif dtype.kind != "f" and len(inputs) == 1:
                dtype = INT64
        operands = [*inputs] if len(inputs) == 2 else [inputs[0], constant(node["scalar"])]
        a, b = (numeric(cast(x, dtype)) for x in operands)
        return function(b, a) if node.op in reflected else function(a, b)

    stems = [name for name in names.split() if name.startswith("_")]
    reflected = [f"_npi_r{x[5:]}_scalar" if "_npi_" in x else f"_r{x[1:]}_scalar" for x in stems]
    scalars = [f"{stem}_scalar" for stem in stems]
    rule(" ".join([names, *scalars, *reflected]), jumps=jumps)(convert)


for _names, _function in _REAL.items():
    _unary(_names, _function, floating, jumps=False)
for _names, _function in _EXACT.items():
    _unary(_names, _function, numeric, jumps=False)
for _names, _function in _ROUNDING.items():
    _unary(_names, functools.partial(_unless_whole, _function), numeric, jumps=True)
_unary("{}sign _contrib_sign_ste", _named("Sign"), numeric, jumps=True)
for _table, _jumps in (_ARITHMETIC, False), (_REMAINDERS, True), (_COMPARISONS, True):
    for _names, _operation in _table.items():
        _binary(_names, _operation, _jumps)


@rule("_copy _np_copy _copyto BlockGrad make_loss amp_cast Cast")
@rule("_CrossDeviceCopy _identity_with_attr_like_rhs")
@rule("cast_storage", "stype")
@rule("MakeLoss", "grad_scale valid_thresh normalization")
@rule("LinearRegressionOutput MAERegressionOutput", "grad_scale")
@rule("SVMOutput", "margin regularization_coefficient use_linear")
@rule("IdentityAttachKLSparseReg", "sparseness_target penalty momentum")
@rule("_contrib_gradientmultiplier", "scalar")
def _identity(node: Node, x: Value, *unused: Value) -> Value:
    return x


@rule("amp_multicast", "num_outputs cast_narrow")
def _identities(node: Node, *inputs: Value) -> list[Value]:
    return [*inputs]


@rule("Dropout", "p axes")
def _dropout(node: Node, x: Value) -> Value:
    if node["mode"] == "always" and node["p"] > 0:
        raise node.refuse("mode")
    return x


@rule("_npi_bitwise_and _npi_bitwise_or _npi_bitwise_xor _npi_bitwise_not")
def _bitwise(node: Node, *masks: Value) -> Value:
    if node.dtype != BOOL:
        raise Unsupported("integers")
    return op(node.op.split("_")[-1].title(), *masks)


@rule("add_n")
def _add_n(node: Node, *terms: Value) -> Value:
    return functools.reduce(_named("Add"), map(numeric, terms))


@rule("clip")
def _clip(node: Node, x: Value) -> Value:
    low, high = node["a_min"], node["a_max"]
    if low > high:
        raise node.refuse("a_min", "a_max")
    if x.dtype.kind in "iu":
        limits = np.iinfo(x.dtype)
        low, high = (int(min(max(end, limits.min), limits.max)) for end in (low, high))
    return op("Clip", numeric(x), low, high)


@rule("hard_sigmoid")
def _hard_sigmoid(node: Node, x: Value) -> Value:
    return op("HardSigmoid", x, alpha=float(node["alpha"]), beta=float(node["beta"]))


@rule("smooth_l1")
def _smooth_l1(node: Node, x: Value) -> Value:
    x, square = real(x), constant(node["scalar"] ** 2, real(x).dtype)
    return where(op("Abs", x) > 1 / square, op("Abs", x) - 0.5 / square, x * x * square * 0.5)


@rule("_contrib_div_sqrt_dim")
def _div_sqrt_dim(node: Node, x: Value) -> Value:
    return floating(x) / math.sqrt(int(x.shape[-1]))


@rule("Activation")
def _activation(node: Node, x: Value) -> Value:
    return op("Softplus" if node["act_type"] == "softrelu" else node["act_type"].title(), x)


@rule("LeakyReLU", "slope lower_bound upper_bound")
def _leaky_relu(node: Node, x: Value, slopes: Value | None = None) -> Value:
    kind = node["act_type"]
    if slopes is not None:
        trailing = x.rank - (2 if slopes.rank == 1 else slopes.rank)
        return op("PRelu", x, reshape(slopes, slopes.shape + (1,) * trailing))
    if kind == "gelu":
        return x * (op("Erf", x / math.sqrt(2)) + 1) * 0.5
    if kind == "selu":
        return op("Selu", x)
    slope = (node["lower_bound"] + node["upper_bound"]) / 2 if kind == "rrelu" else node["slope"]
    return op("Elu" if kind == "elu" else "LeakyRelu", x, alpha=float(slope))


@rule("where _npi_where _npi_where_lscalar _npi_where_rscalar _npi_where_scalar2")
def _where(node: Node, condition: Value, *inputs: Value) -> Value:
    if node.op == "where" and condition.rank == 1:
        condition = reshape(condition, condition.shape + (1,) * (len(node.shape) - 1))
    choices = [*inputs]
    if not inputs:
        choices = [constant(node["x"]), constant(node["y"])]
    elif len(inputs) == 1:
        choices.insert(node.op.endswith("rscalar"), constant(node["scalar"]))
    return where(_truth(condition), *(cast(choice, node.dtype) for choice in choices))
