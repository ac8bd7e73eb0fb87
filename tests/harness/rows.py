"""The vocabulary of the operator tables. Each file of tests/operators has a list named ROWS:

    ROWS = [
        row("sum", (2, 3), axis=1).types(NUMBERS),
        row("log", positive((2, 3))).second_order(),
        row("take", (5, 3), indices((4,), 5), mode="wrap"),
        row("transpose", (2, 3), axes=(0, 5)).fails("axes"),
        row("elemwise_div", [8, 9], [2, 0]).types("int32").expect([4, 0]),
    ]

An input is a shape (a tuple), explicit values (a list takes the type being tested, a numpy array
keeps its own), or one of the generators below. tests/test_operators.py says what is checked.
"""

import dataclasses
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from harness.compare import TOLERANCE

FLOATS = ("float32", "float64", "float16")
INTEGERS = ("int32", "int64", "int8", "uint8")
NUMBERS = FLOATS + INTEGERS
ALL_TYPES = (*NUMBERS, "bool")

TYPE = "<the type being tested>"
"""As a parameter's value, stands for each of the row's types in turn: `dtype=TYPE`."""

OPTIONAL_CHECKS = {
    "inputs": "the inputs after a forward call are those of 1.9.1",
    "inputs on a GPU": "the inputs after a forward call on a GPU are those on the CPU",
    "in place": "the first output may overwrite the first input",
    "symbol": "inference and the executor",
    "reference symbol": "its names, and what is inferred from one input, are those of 1.9.1",
    "gradient": "every check of the gradient",
    "reference gradient": "the gradient is that of 1.9.1",
    "finite differences": "the gradient is the derivative of the outputs",
}

WRONG_GRADIENT = "reference gradient", "that of 1.9.1 is not the derivative"
"""For `Row.without`; finite differences check the row."""


@dataclass(frozen=True)
class Input:
    make: Callable
    """From a random generator and a numpy type to an array."""
    dtype: str | None = None
    differentiable: bool = True

    def astype(self, dtype):
        """The same values in a fixed type; None follows the type being tested."""
        return replace(self, dtype=dtype)


def uniform(shape, low=None, high=None):
    """Random values: by default -1 to 1 for floats, -9 to 9 for integers, 0 to 9 if unsigned."""

    def make(random, dtype):
        if dtype.kind == "f":
            return random.uniform(-1 if low is None else low, 1 if high is None else high, shape)
        least = np.ceil(-9 if low is None else low)
        most = 1 if dtype.kind == "b" else np.floor(9 if high is None else high)
        return random.integers(least if dtype.kind == "i" else max(least, 0), most + 1, shape)

    return Input(make)


def positive(shape):
    """Random values well above zero: 0.5 to 2 for floats, 1 to 9 for integers."""

    def make(random, dtype):
        return uniform(shape, 0.5, 2 if dtype.kind == "f" else 9).make(random, dtype)

    return Input(make)


def distinct(shape):
    """Shuffled values without ties, as long as the type can tell that many apart."""

    def make(random, dtype):
        size = int(np.prod(shape))
        order = random.permutation(size).reshape(shape)
        return (2 * order + 0.5) / max(size, 1) - 1 if dtype.kind == "f" else order

    return Input(make)


def indices(shape, end, start=0, dtype="float32"):
    """Whole numbers from `start` up to but excluding `end`, which are not differentiated."""
    return Input(lambda random, _: random.integers(start, end, shape), dtype, differentiable=False)


def values(data, dtype=None):
    return Input(lambda *_: data, dtype)


def constant(source, dtype=None):
    """An input that is not differentiated: a label, a length, a running statistic."""
    source = _as_input(source)
    return replace(source, differentiable=False, dtype=dtype or source.dtype)


def _as_input(source):
    if isinstance(source, Input):
        return source
    if isinstance(source, tuple):
        return uniform(source)
    return values(source, source.dtype.name if isinstance(source, np.ndarray) else None)


@dataclass(frozen=True)
class Case:
    """One row in one type, with its inputs made. It holds only data, so the oracle can take it."""

    operator: str
    inputs: list
    parameters: dict
    variables: list
    """The positions of the inputs to differentiate."""
    train: bool
    numpy_shapes: bool
    device: str = "cpu"
    out_like: tuple = ()
    """The positions of the inputs whose copies are passed as `out=`."""
    onednn: bool = False

    def but(self, **changes):
        return dataclasses.replace(self, **changes)


@dataclass(frozen=True)
class Row:
    """Each method returns a changed copy."""

    operator: str
    inputs: tuple
    parameters: dict
    dtypes: tuple = ("float32",)
    training: bool = False
    numpy_mode: bool = False
    tolerances: dict = field(default_factory=dict)
    error: str | None = None
    reference_fails: bool = False
    expected: object = None
    expected_inputs: object = None
    checker: Callable | None = None
    twice: bool = False
    is_data_dependent: bool = False
    out_like: tuple = ()
    needs_onednn: bool = False
    omitted: dict = field(default_factory=dict)

    def types(self, *dtypes):
        """The element types to test, as names or tuples of names. The default is float32."""
        return replace(self, dtypes=tuple(map(str, np.hstack(dtypes))))

    def train(self):
        return replace(self, training=True)

    def numpy_shapes(self):
        """Implied by an input that is empty or of rank 0, and by an operator of `mx.np`."""
        return replace(self, numpy_mode=True)

    def tolerance(self, **by_type):
        """For example `tolerance(float16=3e-2)`; see `compare.assert_same`."""
        return replace(self, tolerances=self.tolerances | by_type)

    def fails(self, pattern=""):
        """Both libraries raise, ours the same exception with a message that matches `pattern`."""
        return replace(self, error=pattern, reference_fails=True)

    def refused(self, pattern=""):
        """We raise, where 1.9.1 crashes or accepts nonsense. It is not run."""
        return replace(self, error=pattern)

    def expect(self, outputs, inputs=None):
        """The right answer, where 1.9.1 is wrong or lacks the type. It is not run.

        `outputs` is a value, a tuple of one per output, or a function from the numpy inputs to
        either. A list takes the type being tested; a numpy array or scalar must have the output's.
        `inputs` likewise gives all the inputs after the call, if the operator changes any.
        """
        return replace(self, expected=outputs, expected_inputs=inputs)

    def check(self, checker):
        """For random operators: `checker(outputs, inputs)` asserts, given lists of numpy arrays.

        Only shapes and types are compared with 1.9.1, and gradients are left to finite differences.
        """
        return replace(self, checker=checker)

    def into_copies(self, *positions):
        """For an operator that 1.9.1 runs only with `out=`: passes copies of these inputs."""
        return replace(self, out_like=positions)

    def onednn(self):
        """1.9.1 has the operator only in oneDNN, which the oracle otherwise leaves off."""
        return replace(self, needs_onednn=True)

    def data_dependent(self):
        """Values decide the shape of an output, so inference may leave parts of it unknown."""
        return replace(self, is_data_dependent=True)

    def second_order(self):
        return replace(self, twice=True)

    def without(self, check, reason):
        """Leaves out one of OPTIONAL_CHECKS."""
        assert check in OPTIONAL_CHECKS, f"{check!r} is not one of {[*OPTIONAL_CHECKS]}"
        assert reason.strip(), "say why the check does not apply"
        return replace(self, omitted=self.omitted | {check: reason})

    def tolerance_for(self, dtype):
        """A result is no more precise than the type that it was computed from."""
        table = TOLERANCE | self.tolerances
        return {name: max(value, table.get(dtype, 0)) for name, value in table.items()}

    def case(self, dtype, device="cpu", widen=False):
        """With `widen`, floating inputs of a fixed type follow `dtype` too, indices excepted."""
        random = np.random.default_rng(zlib.crc32(f"{self.operator}{self.parameters}".encode()))
        arrays, variables = [], []
        for position, source in enumerate(self.inputs):
            own = np.dtype(source.dtype or dtype)
            if source.differentiable and own.kind == "f":
                variables.append(position)
                own = np.dtype(dtype) if widen else own
            arrays.append(np.array(source.make(random, own), own))
        parameters = {k: dtype if v is TYPE else v for k, v in self.parameters.items()}
        numpy_shapes = (
            self.numpy_mode
            or self.operator.startswith("_np")
            or any(array.size == 0 or array.ndim == 0 for array in arrays)
        )
        return Case(
            self.operator, arrays, parameters, variables, self.training, numpy_shapes, device
        ).but(out_like=self.out_like, onednn=self.needs_onednn)


def row(operator, /, *inputs, **parameters):
    return Row(operator, tuple(map(_as_input, inputs)), parameters)
