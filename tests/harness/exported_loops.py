"""Models with loops and conditions for `mxkeel export`, where the oracle can import them."""

import numpy as np
from mxnet import gluon, nd

import test_control_flow as flow
from harness import exports


def _halving(F, x, state, weight):
    """The values decide the number of iterations, and a condition within decides each step."""

    def step(value):
        smaller = F.contrib.cond(F.max(value) > 2, lambda: value / 4, lambda: value * 0.7)
        return [], [smaller]

    return F.contrib.while_loop(lambda y: F.sum(y * y) > 1, step, [state * 9], max_iterations=9)[1]


def _branches_in_a_loop(F, x, state, weight):
    def step(item, total):
        new = F.contrib.cond(F.sum(item) > 0, lambda: total + item, lambda: F.dot(total, weight))
        return new, new

    return F.contrib.foreach(step, x, state)


def _either(F, x, state, weight):
    """One branch gives a value from outside as it is."""
    outer = F.exp(state)
    return (F.contrib.cond(F.sum(x) > 0, lambda: outer, lambda: F.dot(outer, weight)),)


def _loops_in_a_row(F, x, state, weight):
    """Nothing but the loops tells the shapes after them."""

    def step(item, total):
        new = _halving(F, x, item + total, weight)[0]
        return new, new

    rows, last = F.contrib.foreach(step, x, state)
    return _branches_in_a_loop(F, F.tanh(rows), last, weight)


PROGRAMS = {
    **{name: program for name, program in flow.PROGRAMS.items() if "mask" not in name},
    **{"halving": _halving, "branches in a loop": _branches_in_a_loop, "either": _either},
    "loops in a row": _loops_in_a_row,
}


def imperative(name, inputs):
    return list(PROGRAMS[name](nd, *map(nd.array, inputs.values())))


class Tagger(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.words = gluon.nn.Embedding(20, 4)
        self.cell = gluon.rnn.LSTMCell(5, input_size=4)
        self.norm = gluon.nn.LayerNorm(in_channels=5)

    def hybrid_forward(self, F, data):
        def step(word, states):
            output, states = self.cell(self.words(word), states)
            return self.norm(output), states

        start = F.broadcast_axis(F.zeros_like(data.sum(0)).reshape((-1, 1)), axis=1, size=5)
        outputs, states = F.contrib.foreach(step, data, [start, start + 1])
        return outputs, states[1]


def words(length, batch):
    return {"data": np.random.default_rng(0).integers(20, size=(length, batch)).astype("float32")}


def save_tagger(prefix):
    return exports.save_block(prefix, Tagger(), words(6, 2)["data"])
