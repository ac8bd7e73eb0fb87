"""`foreach`, `while_loop`, `cond` and `boolean_mask`: imperative, hybridized, bound and saved."""

import json

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, gluon, nd, sym

from harness import keel
from harness.allocation import Task, sweep
from harness.compare import assert_same
from harness.oracle import oracle
from harness.trials import run_trials


def recurrence(F, x, state, weight):
    def step(item, states):
        new = F.tanh(F.dot(item, weight) + states[0])
        return [new * 2, item + 1], [new]

    outputs, states = F.contrib.foreach(step, x, [state])
    return *outputs, states[0]


def outer_values(F, x, state, weight):
    """The body uses one value from outside twice, and returns another as it is."""
    shared, other = F.dot(state, weight), F.exp(state)

    def step(item, total):
        return [item * shared, other], total + shared * item

    outputs, total = F.contrib.foreach(step, x, state)
    return *outputs, total


def two_sequences(F, x, state, weight):
    def step(items, _):
        return F.broadcast_mul(F.dot(items[0], weight), F.reshape(items[1], (1, 1))) + state, []

    return (F.contrib.foreach(step, [x, F.sum(x, axis=(1, 2))], [])[0],)


def nested(F, x, state, weight):
    def inner(item, total):
        return item * total, total + F.sum(weight, axis=0) * item

    def outer(item, total):
        return F.contrib.foreach(inner, item, total)

    return F.contrib.foreach(outer, x, F.sum(state, axis=0))


def counted_loop(F, x, state, weight):
    def step(count, value):
        value = F.tanh(F.dot(value, weight)) + F.take(x, count).reshape((2, 3))
        return value * 2, [count + 1, value]

    start = F.zeros_like(F.sum(F.stop_gradient(x)))
    outputs, (_, value) = F.contrib.while_loop(
        lambda count, _: count < 3, step, [start, state], max_iterations=5
    )
    outputs = outputs[0] if isinstance(outputs, list) else outputs
    return F.slice_axis(outputs, axis=0, begin=0, end=3), value


def branch(sign):
    def program(F, x, state, weight):
        return (
            F.contrib.cond(
                F.sum(x * x) * sign > 0, lambda: F.dot(state, weight), lambda: state * F.sum(x, 0)
            ),
        )

    return program


def mask(F, x, state, weight):
    rows = F.reshape(x, (-1, 3))
    kept = F.contrib.boolean_mask(rows, F.sum(rows, axis=1) > 0)
    return F.dot(kept, weight), F.broadcast_add(F.sum(kept, axis=0, keepdims=True), state)


def mask_in_loop(F, x, state, weight):
    def step(item, total):
        rows = F.concat(item, F.abs(weight), dim=0)
        kept = F.contrib.boolean_mask(rows, F.sum(rows, axis=1) > 0)
        return F.sum(kept), F.broadcast_add(total, F.sum(kept))

    return F.contrib.foreach(step, x, state)


PROGRAMS = {
    "recurrence": recurrence,
    "outer values": outer_values,
    "two sequences": two_sequences,
    "nested": nested,
    "while": counted_loop,
    "then": branch(1),
    "else": branch(-1),
    "mask": mask,
    "mask in a loop": mask_in_loop,
}
NAMES = ["x", "state", "weight"]
pytestmark = pytest.mark.filterwarnings("ignore:Cannot decide type")


def arrays(seed=0):
    random = np.random.default_rng(seed)
    return [nd.array(random.uniform(-1, 1, shape)) for shape in [(4, 2, 3), (2, 3), (3, 3)]]


def as_symbol(name):
    return sym.Group(list(PROGRAMS[name](sym, *map(sym.var, NAMES))))


def differentiate(function, seed=0):
    inputs = arrays(seed)
    for array in inputs:
        array.attach_grad()
    with autograd.record():
        outputs = function(*inputs)
        outputs = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
        loss = sum((output * output).sum() for output in outputs)
    loss.backward()
    return outputs, [array.grad for array in inputs]


def imperative(name, seed=0):
    return differentiate(lambda *inputs: PROGRAMS[name](nd, *inputs), seed)


def as_block(text):
    return gluon.SymbolBlock(sym.load_json(text), list(map(sym.var, NAMES)))


def saved(name):
    return as_symbol(name).tojson()


def run_saved(text):
    return as_block(text)(*arrays())


class Block(gluon.HybridBlock):
    def __init__(self, name):
        super().__init__()
        self.program = PROGRAMS[name]

    def hybrid_forward(self, F, *inputs):
        return list(self.program(F, *inputs))


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_way_to_run_gives_the_reference_result(name):
    block = Block(name)
    block.hybridize()
    loaded = as_block(saved(name))
    for seed in 0, 1:
        expected = oracle(imperative, name, seed)
        assert_same(imperative(name, seed), expected)
        assert_same(differentiate(block, seed), expected)
        assert_same(differentiate(loaded, seed), expected)


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_executor_follows_the_values(name):
    shapes = {key: array.shape for key, array in zip(NAMES, arrays(), strict=True)}
    executor = as_symbol(name).simple_bind(mx.cpu(), **shapes)
    for seed in 0, 1:
        outputs = executor.forward(is_train=True, **dict(zip(NAMES, arrays(seed), strict=True)))
        executor.backward([2 * output for output in outputs])
        gradients = [executor.grad_dict[key] for key in NAMES]
        assert_same((outputs, gradients), oracle(imperative, name, seed))


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name != "mask in a loop"])
def test_files_move_both_ways(name):
    """1.9.1 can't run a mask in a hybridized loop."""
    theirs = oracle(saved, name)
    assert_same(run_saved(theirs), oracle(run_saved, saved(name)))

    def outline(graph):
        parts = [(node["op"], node["inputs"], node.get("subgraphs", [])) for node in graph["nodes"]]
        return [(op, inputs, list(map(outline, inner))) for op, inputs, inner in parts]

    assert outline(json.loads(saved(name))) == outline(json.loads(theirs))


def inferred():
    cell = mx.rnn.LSTMCell(5)
    states = [sym.var("h"), sym.var("c")]
    outputs, states = sym.contrib.foreach(cell, sym.var("data"), states)
    graph = sym.Group([outputs, *states])
    arguments, outputs, _ = graph.infer_shape(data=(7, 2, 3), h=(2, 5), c=(2, 5))
    return dict(zip(graph.list_arguments(), arguments, strict=True)), outputs


def test_inference_reaches_the_weights_in_a_loop():
    assert inferred() == oracle(inferred)


def test_a_loop_has_second_derivatives():
    def second(function):
        inputs = arrays()
        for array in inputs:
            array.attach_grad()
        with autograd.record():
            first = autograd.grad(function(*inputs)[-1], inputs, create_graph=True)
            loss = sum((each * each).sum() for each in first)
        loss.backward()
        return [array.grad for array in inputs]

    expected = second(lambda *inputs: recurrence(nd, *inputs))
    assert_same(second(as_block(saved("recurrence"))), expected)


def doubling(limit):
    outputs, (value,) = sym.contrib.while_loop(
        lambda value: sym.sum(value) < 10,
        lambda value: ([value + 0], [value * 2]),
        [sym.var("start")],
        max_iterations=limit,
    )
    return sym.Group([*outputs, value])


@pytest.mark.parametrize(
    ("start", "steps", "last"), [(3, [3, 6, 0], 12), (20, [0, 0, 0], 20), (1, [1, 2, 4], 8)]
)
def test_iterations_that_do_not_happen_are_zero(start, steps, last):
    outputs = doubling(3).eval(start=nd.array([start]))
    assert [each.asnumpy().tolist() for each in outputs] == [[[step] for step in steps], [last]]


def test_branches_and_loop_variables_may_change_shape():
    x = sym.var("x")
    graph = sym.contrib.cond(sym.sum(x) > 0, lambda: sym.concat(x, x, dim=0), lambda: x * 2) + 1
    assert graph.eval(x=nd.array([1]))[0].asnumpy().tolist() == [2, 2]
    assert graph.eval(x=nd.array([-1]))[0].asnumpy().tolist() == [-1]
    _, (grown,) = sym.contrib.while_loop(
        lambda v: sym.sum(v) < 7, lambda v: ([], [sym.concat(v, v, dim=0)]), [x], max_iterations=9
    )
    assert grown.eval(x=nd.array([1]))[0].shape == (8,)


def test_a_failed_condition_or_mask_raises_and_the_next_call_works():
    graph, bad = doubling(3), nd.random.normal(0, -1, (1,))
    with pytest.raises(mx.MXNetError, match="scale"):
        graph.eval(start=bad)
    with pytest.raises(mx.MXNetError, match="scale"):
        nd.contrib.boolean_mask(nd.ones(1), bad + 1)
    assert graph.eval(start=nd.array([3]))[1].asscalar() == 12


def test_nesting_is_limited():
    def nest(depth, x):
        return sym.contrib.cond(x > 0, lambda: nest(depth - 1, x), lambda: -x) if depth else x * 2

    deep = sym.load_json(nest(8, sym.var("x")).tojson())
    arguments = [nd.ones(1)] * len(deep.list_arguments())
    assert deep.bind(mx.cpu(), arguments).forward()[0].asscalar() == 2
    with pytest.raises(mx.MXNetError, match="nested at most 8"):
        nest(9, sym.var("x"))


def damaged_files(trials, name):
    """Each number and list among the operator's parameters changes in turn."""
    graph = json.loads(saved(name))
    node = next(node for node in graph["nodes"] if "subgraphs" in node)
    values = ["-1", "0", "1", "2", "7", "2147483647", "[]", "[0]", "[0, 0]", "[1, 0, 9]", "[-1]"]
    changes = [(node["attrs"], key, value) for key in node["attrs"] for value in values]
    graphs = node["subgraphs"]
    changes += [(node, "subgraphs", each) for each in ([], graphs * 2, graphs[::-1])]
    for target, key, value in changes:
        trials.begin("damaged control flow", f"{name}, {key}={value}"[:200])
        old, target[key] = target[key], value
        try:
            with keel.headroom(1 << 26):
                run_saved(json.dumps(graph))
        except (mx.MXNetError, AssertionError) as error:
            trials.check(not isinstance(error, mx.error.InternalError), str(error))
        target[key] = old


@pytest.mark.parametrize("name", ["recurrence", "while", "then"])
def test_a_damaged_file_gives_an_error(name):
    run_trials(damaged_files, name)


def out_of_memory(trials, name):
    text = saved(name)

    def prepare():
        inputs = dict(zip(NAMES, arrays(), strict=True))
        gradients = {key: nd.zeros_like(value) for key, value in inputs.items()}

        def act():
            executor = sym.load_json(text).bind(mx.cpu(), inputs, gradients)
            executor.backward(executor.forward(is_train=True))
            return executor.outputs, list(gradients.values())

        return Task(act, list(inputs.values()))

    sweep(trials, name, prepare)


@pytest.mark.parametrize("name", ["recurrence", "while", "else", "mask"])
def test_every_allocation_may_fail(name):
    run_trials(out_of_memory, name)
