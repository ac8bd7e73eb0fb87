"""Every allocation of every operator, and of the things that programs do, fails in turn."""

import functools
import itertools
import json

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, nd

from harness import calls, cases, keel, library, models
from harness.allocation import Task, identical, sweep
from harness.compare import to_numpy
from harness.trials import run_trials


def forward(case, targets=None, in_place=False):
    inputs = calls.upload(case.inputs)
    out = targets and calls.upload(targets)
    if in_place:
        out[0] = inputs[0]

    def act():
        mx.random.seed(1)
        with autograd.train_mode() if case.train else autograd.predict_mode():
            return [calls.invoke(case.operator, inputs, case.parameters, out), inputs]

    return Task(act, inputs + (out or []))


def backward(case, is_kept):
    inputs = calls.upload(case.inputs)
    variables = [inputs[position] for position in case.variables]
    gradients = calls.upload([np.zeros_like(case.inputs[position]) for position in case.variables])
    autograd.mark_variables(variables, gradients)

    def act():
        mx.random.seed(1)
        # A forward call that succeeded has moved its running statistics, which a gradient may read.
        for array, source, stays in zip(inputs, case.inputs, is_kept, strict=True):
            if not stays:
                array._sync_copyfrom(source)
        with autograd.record(case.train):
            outputs = calls.invoke(case.operator, inputs, case.parameters)
        autograd.backward(outputs, train_mode=case.train)
        return gradients

    return Task(act, list(itertools.compress(inputs, is_kept)))


def sweep_operator(trials, selected):
    for case in selected:
        with mx.np_shape(case.numpy_shapes):
            outputs, after = to_numpy(forward(case).act())
            targets = cases.noise(outputs, 1)
            tasks = {"forward": (forward, case)}
            if targets:
                tasks["out="] = forward, case, targets
            if targets and case.inputs and layout(targets[0]) == layout(case.inputs[0]):
                tasks["in place"] = forward, case, targets, True
            if targets and case.variables and is_differentiable(case):
                tasks["backward"] = backward, case, list(map(identical, after, case.inputs))
            for name, task in tasks.items():
                sweep(trials, f"{calls.describe(case)}, {name}", functools.partial(*task))


def layout(array):
    return array.shape, array.dtype


def is_differentiable(case):
    return library.Support.GRADIENT in library.support(case.operator)


@pytest.mark.parametrize("operator", calls.valid_cases())
def test_operator(operator, thorough):
    selected = calls.valid_cases()[operator]
    run_trials(sweep_operator, selected if thorough else selected[:1])


class Model:
    """A small network with running statistics, as files and as arrays."""

    def __init__(self, folder):
        net = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=4, name="conv")
        net = mx.sym.relu(mx.sym.BatchNorm(net, name="norm"))
        net = mx.sym.Pooling(net, kernel=(2, 2), stride=(2, 2))
        self.symbol = mx.sym.softmax(mx.sym.FullyConnected(net, num_hidden=3, name="dense"))
        shapes, _, states = self.symbol.infer_shape(data=(2, 3, 8, 8))
        self.arguments, self.states = (
            self.symbol.list_arguments(),
            self.symbol.list_auxiliary_states(),
        )
        self.values = models.named_weights(
            dict(zip(self.arguments + self.states, shapes + states, strict=True))
        )
        self.folder = folder
        self.files = str(folder / "symbol.json"), str(folder / "weights.params")
        self.symbol.save(self.files[0])
        nd.save(self.files[1], self.arrays())

    def arrays(self):
        return {name: nd.array(value) for name, value in self.values.items()}


def as_json(symbol):
    """With `remove_amp_cast`, the frontend never frees a symbol that it makes."""
    return symbol.tojson(remove_amp_cast=False)


def loading(model):
    return Task(
        lambda: (mx.sym.load(model.files[0]), nd.load(model.files[1])),
        observe=lambda loaded: (as_json(loaded[0]), list(loaded[1].items())),
    )


def saving(model, save):
    path = model.folder / "saved"
    path.write_bytes(b"old")
    return Task(
        lambda: save(str(path)),
        lambda: (path.read_bytes(), sorted(model.folder.iterdir())),
        lambda _: path.read_bytes(),
    )


def saving_weights(model):
    arrays = model.arrays()
    return saving(model, lambda path: nd.save(path, arrays))


def saving_the_symbol(model):
    return saving(model, lambda path: model.symbol.save(path, remove_amp_cast=False))


def predicting(model):
    arrays, run = model.arrays(), nd.CachedOp(model.symbol)
    inputs = [arrays[name] for name in model.symbol.list_inputs()]
    return Task(lambda: run(*inputs), inputs)


def training(model, arrays, gradients, differentiate):
    weights = [arrays[name] for name in model.arguments]
    momenta = [nd.ones_like(weight) for weight in weights]
    rates = {"lrs": (0.1,) * len(weights), "wds": (0,) * len(weights), "momentum": 0.9}
    inputs = [*itertools.chain(*zip(weights, gradients, momenta, strict=True))]

    def step():
        differentiate()
        nd.multi_sgd_mom_update(*inputs, **rates, num_weights=len(weights), out=weights)
        return weights + momenta

    return Task(step, weights + momenta)


def training_with_autograd(model):
    arrays, run, head = model.arrays(), nd.CachedOp(model.symbol), models.array((2, 3))
    inputs = [arrays[name] for name in model.symbol.list_inputs()]
    for name in model.arguments:
        arrays[name].attach_grad()

    def differentiate():
        with autograd.record():
            loss = run(*inputs) * head
        loss.backward()

    return training(model, arrays, [arrays[name].grad for name in model.arguments], differentiate)


def training_with_an_executor(model):
    arrays, head = model.arrays(), models.array((2, 3))
    arguments, states = (
        [arrays[name] for name in names] for names in (model.arguments, model.states)
    )
    gradients = [nd.zeros_like(argument) for argument in arguments]
    executor = model.symbol.bind(mx.cpu(), arguments, gradients, aux_states=states)

    def differentiate():
        executor.forward(is_train=True)
        executor.backward(head)

    return training(model, arrays, gradients, differentiate)


@pytest.mark.parametrize(
    "task",
    [
        loading,
        saving_weights,
        saving_the_symbol,
        predicting,
        training_with_autograd,
        training_with_an_executor,
    ],
)
def test_model(task, tmp_path):
    run_trials(sweep, task.__name__, functools.partial(task, Model(tmp_path)))


# More than the heap's reserve has blocks, so a loop that never looks at the reserve would abort.
MANY = 140_000


@functools.cache
def comb():
    """A chain that is deep in its second input, with a node of its own as each first input."""
    nodes = [{"op": "null", "name": "x", "inputs": []}]
    for link in range(0, MANY, 2):
        nodes.append({"op": "negative", "name": f"a{link}", "inputs": [[0, 0, 0]]})
        inputs = [[link + 1, 0, 0], [link, 0, 0]]
        nodes.append({"op": "elemwise_add", "name": f"b{link}", "inputs": inputs})
    return json.dumps({"nodes": nodes, "heads": [[MANY, 0, 0]]})


@functools.cache
def large_symbol():
    return mx.sym.load_json(comb())


@functools.cache
def large_cached_op():
    return nd.CachedOp(large_symbol())


def recorded():
    x = nd.ones(1)
    x.attach_grad()
    with autograd.record():
        return x, large_cached_op()(x)


def differentiating():
    x, y = recorded()
    return Task(lambda: y.backward(retain_graph=True), observe=lambda _: x.grad)


def tracing():
    _, y = recorded()
    return Task(lambda: autograd.get_symbol(y), observe=len)


def freeing():
    objects = [mx.sym.load_json(comb()), recorded()]
    return Task(objects.clear)


def of_the_symbol(act, observe=len):
    return lambda: Task(functools.partial(act, large_symbol()), observe=observe)


def wide(size, operate):
    x = nd.ones(size)
    x.attach_grad()

    def act():
        with autograd.record():
            outputs = operate(x)
        outputs[0].backward()
        return x.grad

    return Task(act)


def many_arrays_in_a_file():
    header, array = np.uint64([0x112, 0, MANY]), np.uint32([1, 1, 1, 0, 0, 0])
    contents = header.tobytes() + array.tobytes() * MANY + bytes(8)
    return Task(lambda: nd.load_frombuffer(contents), observe=len)


LARGE = {
    "load": lambda: Task(lambda: mx.sym.load_json(comb()), observe=len),
    "save": of_the_symbol(as_json),
    "copy": of_the_symbol(lambda symbol: symbol(x=mx.sym.var("y"))),
    "describe": of_the_symbol(lambda symbol: symbol.debug_str()),
    "list": of_the_symbol(lambda symbol: symbol.get_internals().list_outputs()),
    "infer": of_the_symbol(lambda symbol: symbol.infer_shape(x=(1,)), list),
    "execute": of_the_symbol(
        lambda symbol: symbol.simple_bind(mx.cpu(), x=(1,)).forward(True), list
    ),
    "call": of_the_symbol(lambda symbol: nd.CachedOp(symbol)(nd.ones(1)), lambda output: output),
    "call again": lambda: Task(functools.partial(large_cached_op(), nd.ones(1))),
    "record": lambda: Task(recorded),
    "differentiate": differentiating,
    "trace": tracing,
    "free": freeing,
    "many inputs": lambda: wide(1, lambda x: calls.invoke("add_n", [x] * MANY, {})),
    "many outputs": lambda: wide(MANY, lambda x: nd.split(x, MANY, axis=0)),
    "many arrays in a file": many_arrays_in_a_file,
}


@pytest.mark.parametrize("name", LARGE)
def test_large_work_does_not_outrun_the_reserve(name, thorough):
    def positions():
        if thorough:
            return (round(1.7**power) for power in itertools.count())
        return itertools.chain([2], itertools.count(MANY // 2, 6 * MANY))

    run_trials(sweep, name, LARGE[name], positions, [("heap_allocation", True)])


def test_the_sweep_notices_a_leak_and_a_changed_argument():
    leaked = []

    def careless():
        x = nd.ones(3)

        def act():
            leaked.append(mx.sym.var("x"))
            x[:] = 2
            return x + 1

        return Task(act, [x])

    def inspect(trials):
        sweep(trials, "careless", careless, ways=[("pool_allocation", False)])
        faults, trials.faults = "".join(trials.faults), []
        trials.counts = {"sweeps of a faulty task": 1}
        assert all(word in faults for word in ("changed its", "live_handles", "heap_blocks"))

    run_trials(inspect)
    assert keel.inject("pool_allocation", 0) == 0
