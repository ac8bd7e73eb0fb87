"""The training example. `make demo` runs the other, which needs a download."""

import re
import runpy
import sys

import mxnet as mx
import numpy as np

from harness import library, models, native
from harness.oracle import oracle

EXAMPLE = library.ROOT / "examples/train_lenet.py"


def scores(prefix):
    net = mx.gluon.SymbolBlock.imports(f"{prefix}-symbol.json", "data", f"{prefix}-0000.params")
    _, testing = runpy.run_path(str(EXAMPLE))["digits"]()
    images, labels = next(iter(mx.gluon.data.DataLoader(testing, 1000)))
    return net(images).asnumpy(), labels.asnumpy()


def test_lenet_learns_the_digits_and_the_reference_agrees(tmp_path):
    prefix = str(tmp_path / "lenet")
    output = native.run(sys.executable, EXAMPLE, prefix)[0].decode()
    assert f"Library: {library.PATH}" in output
    (ours, labels), (theirs, _) = scores(prefix), oracle(scores, prefix)
    accuracy = np.mean(ours.argmax(1) == labels)
    assert accuracy >= 0.95
    assert re.findall(r"[\d.]+%", output)[-1] == f"{accuracy:.1%}"
    np.testing.assert_array_equal(ours.argmax(1), theirs.argmax(1))
    models.assert_close(ours, theirs, 1e-5)
