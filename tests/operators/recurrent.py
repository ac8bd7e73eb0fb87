"""The fused RNN.

Without oneDNN, 1.9.1 runs it in float64 only, and on the CPU it has no clipping, lengths or
training of a projection. The other rows are held to the definition, written out in numpy.
"""

import itertools

import numpy as np

from harness.rows import constant, row, uniform

GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


def rnn(mode, data=(4, 3, 5), hidden=6, layers=1, lengths=None, **parameters):
    directions = 2 if parameters.get("bidirectional") else 1
    width = parameters.get("projection_size", hidden)
    gates, passes = GATES[mode] * hidden, layers * directions
    features = [data[2]] * directions + [directions * width] * (passes - directions)
    count = sum(gates * (each + width + 2) for each in features)
    count += passes * width * hidden if "projection_size" in parameters else 0
    scale = 1.5 / np.sqrt(hidden)
    inputs = [data, uniform((count,), -scale, scale), (passes, data[1], width)]
    if mode == "lstm":
        inputs.append((passes, data[1], hidden))
    if lengths is not None:
        inputs.append(constant(lengths, "int32"))
        parameters["use_sequence_length"] = True
    parameters.setdefault("state_outputs", True)
    return row("RNN", *inputs, mode=mode, state_size=hidden, num_layers=layers, **parameters)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def advance(mode, inward, around, state, cell, clip):
    """The next state, given the input's and the state's terms. An LSTM changes `cell` too."""
    if mode == "lstm":
        write, keep, candidate, show = np.split(inward + around, 4)
        cell[:] = np.clip(sigmoid(keep) * cell + sigmoid(write) * np.tanh(candidate), *clip)
        return sigmoid(show) * np.tanh(cell)
    if mode == "gru":
        reset, keep, _ = np.split(sigmoid(inward + around), 3)
        candidate = np.tanh(np.split(inward, 3)[2] + reset * np.split(around, 3)[2])
        return keep * state + (1 - keep) * candidate
    return np.tanh(inward + around) if mode == "rnn_tanh" else np.maximum(inward + around, 0)


def defined(mode, **options):
    """A row whose outputs come from the definition, one sequence and one step at a time."""
    directions = 2 if options.get("bidirectional") else 1
    clip = options.get("lstm_state_clip_min", -np.inf), options.get("lstm_state_clip_max", np.inf)

    def compute(data, flat, states, *rest):
        cells = rest[0] if mode == "lstm" else states
        layer, flat, states, cells = (x.astype(float) for x in (data, flat, states, cells))
        (passes, batch, width), hidden = states.shape, cells.shape[2]
        lengths, gates = options.get("lengths", [len(data)] * batch), GATES[mode] * hidden
        biases = flat[-passes * 2 * gates :].reshape(passes, 2, gates)

        def take(rows, columns):
            nonlocal flat
            matrix, flat = np.split(flat, [rows * columns])
            return matrix.reshape(rows, columns)

        for first in range(0, passes, directions):
            output = np.zeros((len(data), batch, directions, width))
            for direction, at in enumerate(range(first, first + directions)):
                inward, around = take(gates, layer.shape[2]), take(gates, width)
                project = take(width, hidden) if "projection_size" in options else np.eye(hidden)
                for item, (state, cell) in enumerate(zip(states[at], cells[at], strict=True)):
                    for step in range(lengths[item])[:: -1 if direction else 1]:
                        terms = biases[at] + [inward @ layer[step, item], around @ state]
                        state[:] = project @ advance(mode, *terms, state, cell, clip)
                        output[step, item, direction] = state
            layer = output.reshape(len(data), batch, directions * width)
        results = (layer, states, cells) if mode == "lstm" else (layer, states)
        return tuple(each.astype(data.dtype) for each in results)

    return rnn(mode, **options).expect(compute)


def compared(mode, **options):
    plain = rnn(mode, **options).types("float64").train()
    if mode in ("lstm", "gru"):
        return plain
    if mode == "rnn_relu":  # 1.9.1 rounds this activation to float32.
        plain = plain.tolerance(float64=1e-5)
    return plain.without("reference gradient", "1.9.1's fails finite differences")


def lstm(**options):
    return defined("lstm", **options)


def relay(p):
    """Three layers that pass ones on unchanged, so the output is the product of two masks."""

    def check(outputs, _):
        kept = outputs[0][outputs[0] != 0]
        np.testing.assert_allclose(kept * (1 - p) ** 2, 1, 1e-6)
        assert abs(kept.size / outputs[0].size - (1 - p) ** 2) < 0.02

    inputs = np.ones((100, 100, 1)), [1, 0] * 3 + [0] * 6, np.zeros((3, 100, 1))
    plain = row("RNN", *inputs, mode="rnn_relu", state_size=1, num_layers=3, p=p)
    return plain.types("float64").train().check(check).without("gradient", "relu has a corner at 0")


def is_bounded(outputs, _):
    assert np.all(np.abs(outputs[0]) < 1)


CLIP = {"lstm_state_clip_min": -0.3, "lstm_state_clip_max": 0.4}

ROWS = [
    *(
        compared(mode, layers=layers, bidirectional=both)
        for mode, layers, both in itertools.product(GATES, [1, 3], [False, True])
    ),
    *(compared(mode, layers=2, state_outputs=False) for mode in GATES),
    *(defined(mode, layers=4, bidirectional=True, p=0.5) for mode in GATES),
    *(defined(mode, data=(1, 1, 20), hidden=17) for mode in GATES),
    *(defined(mode, data=(5, 40, 30), hidden=70, layers=2) for mode in ("lstm", "gru")),
    lstm(layers=2, bidirectional=True, lengths=[4, 0, 2]),
    *(
        defined(mode, layers=2, bidirectional=True, lengths=[4, 0, 2]).without(
            "symbol", "the frontend names a fourth positional input state_cell"
        )
        for mode in ("gru", "rnn_tanh", "rnn_relu")
    ),
    lstm(layers=2, bidirectional=True).types("float16"),
    lstm(layers=2, bidirectional=True, projection_size=4),
    lstm(data=(2, 3, 5), projection_size=9),
    lstm(layers=2, **CLIP),
    lstm(layers=3, projection_size=2, lengths=[1, 3, 4], **CLIP),
    lstm(data=(0, 3, 5), layers=2, bidirectional=True),
    lstm(data=(4, 0, 5)),
    lstm(data=(4, 3, 0)),
    relay(0.3),
    # Finite differences show that the gradient uses the forward pass's masks.
    rnn("lstm", layers=3, bidirectional=True, p=0.4).types("float64").train().check(is_bounded),
    rnn("lstm", lengths=[1, 5, 2]).refused("sequence_length has 5"),
    rnn("lstm", lengths=[1, -1, 2]).refused("sequence_length has -1"),
    rnn("lstm", lstm_state_clip_min=0).refused("lstm_state_clip_max"),
    rnn("lstm", lstm_state_clip_min=1, lstm_state_clip_max=0).refused("lstm_state_clip_min"),
    rnn("gru", projection_size=2).refused("lstm"),
    rnn("gru", p=1).types("float64").fails("p is 1"),
    rnn("gru").types("int32").fails("int32"),
    *(
        row("RNN", *inputs, mode="rnn_tanh", state_size=size, num_layers=layers).refused(pattern)
        for inputs, size, layers, pattern in [
            ([(2, 1, 1), (5,), (1, 1, 1)], 1, 1, "parameters"),
            ([(2, 1, 1), (4,), (1, 2, 1)], 1, 1, "state"),
            ([(2, 1), (4,), (1, 1, 1)], 1, 1, "data"),
            ([(2, 1, 1), (4,), (1, 1, 1)], 0, 1, "state_size"),
            ([(2, 1, 1), (4,), (1, 1, 1)], 1, 0, "num_layers"),
            ([(2, 1, 1), (4,), (1, 1, 1)], 2**32 - 1, 2**32 - 1, "parameters"),
        ]
    ),
]
