"""One training step, and its comparison."""

import mxnet as mx
import numpy as np


def step(net, loss_of):
    """Gives the loss, and how far a step of SGD moves each weight."""
    weights = [weight for weight in net.collect_params().values() if weight.grad_req != "null"]
    trainer = mx.gluon.Trainer(weights, "sgd", {"learning_rate": 1, "momentum": 0.9})
    with mx.autograd.record():
        loss = loss_of()
    loss.backward()
    # Not earlier, since 1.9.1's forward pass overwrites a fixed gamma.
    before = [weight.data().asnumpy() for weight in weights]
    trainer.step(1)
    return loss.asnumpy(), [
        weight.data().asnumpy() - old for weight, old in zip(weights, before, strict=True)
    ]


def assert_same_step(actual, expected, tolerance):
    """Each weight's move is compared by its length, since rounding switches a few relus on or off.

    A bias that a normalisation cancels moves by rounding alone, so the typical move sets a floor.
    """
    np.testing.assert_allclose(actual[0], expected[0], 1e-4, equal_nan=False)
    lengths = [np.linalg.norm(move) for move in expected[1]]
    floor = 0.01 * np.median(lengths)
    assert floor > 0
    errors = [
        np.linalg.norm(ours - theirs) / max(length, floor)
        for ours, theirs, length in zip(actual[1], expected[1], lengths, strict=True)
    ]
    assert np.max(errors) <= tolerance, f"weight {np.argmax(errors)} of {len(errors)}"
