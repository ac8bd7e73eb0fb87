"""When the running statistics of BatchNorm and its kin move, on the CPU."""

import mxnet as mx
import pytest
from mxnet import autograd, nd
from mxnet.gluon import nn

from harness import models
from harness.oracle import assert_agrees


def statistics(name, hybridize, passes):
    """The auxiliary states after each of the passes."""
    parameters = {"key": "k"} if "Sync" in name else {}
    operator = getattr(mx.sym.contrib if "Sync" in name else mx.sym, name)
    symbol = operator(mx.sym.var("x"), name="n", momentum=0.7, **parameters)
    shapes, _, state_shapes = symbol.infer_shape(x=(4, 3, 2, 2))
    arguments = [models.array(shape, 1).sigmoid() for shape in shapes]
    states, seen, outputs = [nd.ones(shape) / 2 for shape in state_shapes], [], []
    arguments[0].attach_grad()
    if hybridize:
        forward = nd.CachedOp(symbol)
    else:
        function = getattr(nd.contrib if "Sync" in name else nd, name)

        def forward(*arrays):
            return function(*arrays, momentum=0.7, **parameters)

    for action in passes.split():
        if action == "backward":
            outputs.pop().backward(retain_graph=True)
        else:
            with autograd.record() if action == "record" else autograd.train_mode():
                output = forward(arguments[0] * (1 + len(seen)) / 8, *arguments[1:], *states)
            outputs += [output] * (action == "record")
        nd.waitall()
        seen.append([state.asnumpy() for state in states])
    return seen


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("name", ["BatchNorm", "SyncBatchNorm"])
def test_running_statistics_move_in_the_backward_pass(name, hybridize):
    assert_agrees(
        statistics, name, hybridize, "predict record backward record record backward backward"
    )


def executor_statistics(name):
    symbol = getattr(mx.sym, name)(mx.sym.var("x"), momentum=0.7)
    executor = symbol.simple_bind(mx.cpu(), x=(4, 3) if "KL" in name else (4, 3, 2, 2))
    for array in executor.arg_arrays + executor.aux_arrays:
        array[:] = models.array(array.shape).sigmoid()
    seen = []
    for _ in range(2):
        executor.forward(is_train=True)
        seen.append([array.asnumpy() for array in executor.aux_arrays])
        executor.backward(nd.ones_like(executor.outputs[0]))
        nd.waitall()
        seen.append([array.asnumpy() for array in executor.aux_arrays])
    return seen


@pytest.mark.parametrize("name", ["BatchNorm", "BatchNorm_v1", "IdentityAttachKLSparseReg"])
def test_an_executors_running_statistics_move_in_the_backward_pass(name):
    assert_agrees(executor_statistics, name)


def shared_layer(combine, hybridize):
    net = models.sequence(nn.Dense(3), nn.BatchNorm())
    head = models.initialize(nn.Dense(1), models.array((6, 3)))
    models.initialize(net, models.array((6, 3))).hybridize(hybridize)
    with autograd.record():
        loss = head(
            COMBINATIONS[combine](net, models.array((6, 3), 1), models.array((6, 3), 2) * 3)
        )
    loss.backward()
    nd.waitall()
    return models.weights_of(net)


COMBINATIONS = {
    "side by side": lambda net, a, b: net(a) + net(b),
    "in a chain": lambda net, a, b: net(net(a) * b),
    "behind BlockGrad": lambda net, a, _: nd.BlockGrad(net(a)),
    "behind a comparison": lambda net, a, b: b * (net(a) > 0),
    "detached": lambda net, a, _: net(a).detach(),
}


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("combine", COMBINATIONS)
def test_which_calls_move_the_statistics_and_in_which_order(combine, hybridize):
    assert_agrees(shared_layer, combine, hybridize)
