"""Executors and CachedOp."""

import ctypes

import mxnet as mx
import numpy as np
import pytest
from mxnet.gluon import nn

from harness import calls, cases, keel, models
from harness.compare import assert_same
from harness.oracle import assert_agrees, oracle

sym = mx.sym


def network():
    x = sym.FullyConnected(sym.var("data"), num_hidden=4, name="fc")
    x = sym.BatchNorm(sym.tanh(x, name="tanh"), fix_gamma=False, name="bn")
    return sym.Group([x, sym.sum(x * sym.var("scale", shape=(0, 4)), axis=1, name="total")])


def fill(executor):
    arrays = executor.arg_dict | executor.aux_dict
    for name, values in models.named_weights({k: v.shape for k, v in arrays.items()}).items():
        arrays[name][:] = values
    return executor


def passes(executor):
    for _ in range(2):
        outputs = [output.copy() for output in executor.forward(is_train=True)]
        executor.backward([models.array(output.shape, 1) for output in outputs])
    gradients = {name: None if g is None else g.copy() for name, g in executor.grad_dict.items()}
    return outputs, gradients, executor.forward(), executor.aux_dict


def bound(grad_req):
    return passes(fill(network().simple_bind(mx.cpu(), grad_req=grad_req, data=(5, 3))))


@pytest.mark.parametrize(
    "grad_req",
    ["write", "add", {"data": "add", "fc_weight": "write"}, ["null", "add"] + ["write"] * 4],
)
def test_simple_bind(grad_req):
    assert_agrees(bound, grad_req)


def test_outputs_may_be_inputs_repeats_or_constants():
    a, b = sym.var("a"), sym.var("b")
    double = a * 2
    group = sym.Group([a, double, double, sym.BlockGrad(b), sym.reshape(a, shape=-1)])
    executor = fill(group.simple_bind(mx.cpu(), a=(2, 2), b=(3,)))
    executor.grad_dict["b"][:] = 7
    outputs = executor.forward(is_train=True)
    a, b = executor.arg_dict["a"], executor.arg_dict["b"]
    assert_same(outputs, [a, a * 2, a * 2, b, a.reshape(-1)])
    heads = [models.array(output.shape, seed) for seed, output in enumerate(outputs)]
    gradient = heads[0] + 2 * (heads[1] + heads[2]) + heads[4].reshape(2, 2)
    for _ in range(2):
        executor.backward(heads)
        assert_same(executor.grad_dict, {"a": gradient, "b": b * 0})


def reshaped():
    first = fill(network().simple_bind(mx.cpu(), data=(5, 3)))
    smaller = first.reshape(data=(2, 3), scale=(2, 4))
    smaller.arg_dict["data"][:] = 1
    larger = fill(first.reshape(allow_up_sizing=True, partial_shaping=True, data=(9, 3)))
    return first.arg_dict, smaller.forward(), passes(larger)


def test_reshape():
    assert_agrees(reshaped)
    executor = network().simple_bind(mx.cpu(), data=(5, 3))
    with pytest.raises(mx.MXNetError, match="allow_up_sizing"):
        executor.reshape(data=(9, 3), scale=(9, 4))
    with pytest.raises(mx.MXNetError, match=r"'scale'.*partial_shaping"):
        executor.reshape(data=(2, 3))


def groups():
    with mx.AttrScope(ctx_group="one"):
        x = sym.FullyConnected(sym.var("data"), num_hidden=2, name="fc")
    with mx.AttrScope(ctx_group="two"):
        x = sym.FullyConnected(x, num_hidden=2, name="out")
    devices = {"one": mx.cpu(1), "two": mx.cpu(2)}
    executor = fill(x.simple_bind(mx.cpu(), group2ctx=devices, data=(3, 2)))
    return [str(array.context) for array in executor.arg_arrays], passes(executor)


def test_context_groups():
    assert_agrees(groups)


def monitored():
    executor, seen = fill(network().simple_bind(mx.cpu(), grad_req="null", data=(5, 3))), {}

    def callback(name, handle):
        seen[name.decode()] = mx.nd.NDArray(ctypes.cast(handle, ctypes.c_void_p)).asnumpy()

    executor.set_monitor_callback(callback, monitor_all=True)
    executor.forward()
    return {
        name: seen[name] for name in ("data", "fc_data", "fc_output", "tanh_output", "bn_gamma")
    }


def test_monitor():
    assert_agrees(monitored)


def monitored_training(monitor_all):
    x = sym.FullyConnected(sym.var("data"), num_hidden=4, name="fc")
    x = sym.BatchNorm(sym.Activation(x, "tanh", name="tanh"), fix_gamma=False, name="bn")
    executor, seen = fill(sym.SoftmaxOutput(x, name="out").simple_bind(mx.cpu(), data=(5, 3))), {}
    executor.arg_dict["out_label"][:] = 1

    def callback(name, handle):
        seen[name.decode()] = mx.nd.NDArray(ctypes.cast(handle, ctypes.c_void_p)).asnumpy()

    executor.set_monitor_callback(callback, monitor_all)
    executor.forward(is_train=True)
    seen.clear()
    executor.backward()
    return seen


@pytest.mark.parametrize("monitor_all", [False, True])
def test_a_monitor_sees_the_backward_pass(monitor_all):
    ours, expected = monitored_training(monitor_all), oracle(monitored_training, monitor_all)
    names = {f"{node}_backward_output{at}" for node in ("fc", "bn") for at in range(3)}
    names |= {"out_backward_output0", "tanh_backward_output"}
    names |= {f"{node}_backward_input0" for node in ("fc", "tanh", "bn") if monitor_all}
    assert_same(ours, {name: expected[name] for name in names})


def names_of_inputs(chosen):
    return {case.operator: cases.monitored_inputs(case) for case in chosen}


def test_a_monitor_names_inputs_as_the_reference_does():
    # 1.9.1 can't bind these.
    unbound = "_cvimdecode", "_cvimresize", "_cvcopyMakeBorder", "_npi_multinomial", "reset_arrays"
    unbound += "_copyto", "_contrib_getnnz", "_square_sum"
    firsts = [each[0] for name, each in calls.valid_cases().items() if name not in unbound]
    chosen = [
        c for c in firsts if len(c.inputs) == 1 or "stack" in c.operator or "atleast" in c.operator
    ]
    found = assert_agrees(names_of_inputs, chosen)
    assert found["relu"] == ["node_input0"]
    assert found["Pooling"] == ["node_data"]


def differentiated(make, heads=(), forward=True, argument="float32", gradient=((2, 2), "float32")):
    symbol, x = GRAPHS[make](sym.var("x")), mx.nd.array([[1, 2], [3, 4]], dtype=argument)
    executor = symbol.bind(mx.cpu(), [x], [mx.nd.ones(gradient[0], dtype=gradient[1])])
    if forward:
        executor.forward(is_train=True)
    executor.backward([mx.nd.full(shape, 3, dtype=dtype) for shape, dtype in heads])
    return executor.grad_arrays


GRAPHS = {
    "scaled": lambda x: x * 2,
    "squared": lambda x: x * x,
    "itself": lambda x: x,
    "cast": lambda x: sym.cast(x, "float32"),
    "blocked": lambda x: sym.Group([x * 2, sym.BlockGrad(x)]),
    "argmax": lambda x: sym.Group([x * 2, sym.argmax(x, axis=1)]),
    "MakeLoss": lambda x: sym.MakeLoss(x * 2),
    "make_loss": lambda x: sym.make_loss(x * 2),
}
FITTING, ODD = ((2, 2), "float32"), ((5,), "int32")


@pytest.mark.parametrize("graph", ["scaled", "squared", "itself"])
def test_backward_without_a_forward_pass(graph):
    assert_agrees(differentiated, graph, [FITTING], forward=False)


def test_backward_after_a_forward_pass_that_failed_is_an_error():
    executor = (sym.var("x") * 2).simple_bind(mx.cpu(), x=(2,))
    executor.set_monitor_callback(lambda *_: mx.base._LIB.NNAPISetLastError(b"no"))
    with pytest.raises(mx.MXNetError, match="the monitor"):
        executor.forward(is_train=True)
    with pytest.raises(mx.MXNetError, match="needs a forward pass that succeeded"):
        executor.backward()


@pytest.mark.parametrize(
    ("graph", "heads"),
    [(graph, [FITTING, ODD]) for graph in ("scaled", "blocked", "argmax")]
    + [(graph, [ODD]) for graph in ("MakeLoss", "make_loss")],
)
def test_a_head_gradient_that_nothing_reads_may_be_any_array(graph, heads):
    assert_agrees(differentiated, graph, heads)


def test_a_head_gradient_that_is_read_must_fit():
    with pytest.raises(mx.MXNetError, match="head gradient of output 0"):
        differentiated("scaled", [ODD])


def test_a_gradient_array_unlike_its_argument():
    assert_agrees(differentiated, "cast", [FITTING], argument="float64")
    assert_agrees(differentiated, "itself", [FITTING], argument="float64")
    assert_agrees(differentiated, "scaled", [FITTING], gradient=((4,), "float32"))
    with pytest.raises(mx.MXNetError, match="can't hold the gradient"):
        differentiated("scaled", gradient=((5,), "float32"))


def test_a_gradient_array_keeps_its_type_when_it_is_added_to_or_grows():
    arrays = [mx.nd.ones(2)], [mx.nd.ones(2, dtype="float64")]
    small = (sym.var("x") * 2.5).bind(mx.cpu(), *arrays, grad_req="add")
    for executor, expected in (small, [3.5] * 2), (small.reshape(False, True, x=(3,)), [2.5] * 3):
        executor.forward(is_train=True)
        executor.backward()
        assert_same(executor.grad_arrays[0], np.array(expected))


def monitored_pass(kind, callback):
    """Returns a function that runs a pass, in which two values of 8 MiB and a small one appear."""
    symbol, x = sym.sum(sym.negative(-sym.var("x"))), mx.nd.ones(2 << 20)
    if kind == "executor":
        executor = symbol.bind(mx.cpu(), [x])
        executor.set_monitor_callback(lambda _, handle: callback(handle))
        return executor.forward
    op = mx.nd.CachedOp(symbol, [("static_alloc", kind == "static")])
    op._register_op_hook(lambda _name, _operator, handle: callback(handle))
    return lambda: op(x)


@pytest.mark.parametrize("kind", ["executor", "static", "dynamic"])
def test_how_long_a_monitor_keeps_values(kind):
    kept = []
    run = monitored_pass(
        kind, lambda handle: kept.append(mx.nd.NDArray(ctypes.cast(handle, ctypes.c_void_p)))
    )
    run()
    after_one = keel.live_bytes()
    run()
    assert [value.asnumpy()[0] for value in kept[2:]] == [2 << 20, -1, 1, 2 << 20]
    if kind == "dynamic":
        assert kept[0].asnumpy()[0] == -1
    else:
        assert keel.live_bytes() - after_one < 1024
        with pytest.raises(mx.MXNetError, match="a later pass"):
            kept[0].asnumpy()


def test_a_flattened_label_needs_no_shape():
    flat = sym.reshape(sym.var("softmax_label"), shape=-1)
    executor = sym.SoftmaxOutput(sym.var("x"), flat).simple_bind(mx.cpu(), x=(6, 2))
    assert (executor.forward()[0].asnumpy() == 0.5).all()


def test_the_size_that_module_parses():
    """Each transpose needs memory beside its input's, and relu reuses that of its input."""
    executor = sym.relu(sym.transpose(sym.transpose(sym.var("x")))).simple_bind(
        mx.cpu(), "null", x=(1024, 1024)
    )
    assert executor.debug_str().split("\n")[-3].split()[:3] == ["Total", "8", "MB"]


def test_an_update_after_backward_needs_no_memory():
    executor = fill(network().simple_bind(mx.cpu(), data=(5, 3)))
    passes(executor)
    weight, gradient = executor.arg_dict["fc_weight"], executor.grad_dict["fc_weight"]
    allocations = keel.statistic("allocations")
    mx.nd.sgd_update(weight, gradient, lr=0.1, out=weight)
    assert keel.statistic("allocations") == allocations


def cached(**flags):
    a, b = sym.var("a"), sym.var("b")
    op = mx.nd.CachedOp(sym.Group([a * b + a, a, sym.exp(b)]), list(flags.items()))
    results = []
    for rows in 2, 5, 2:
        x, y = models.array((rows, 3)), models.array((rows, 3), 1)
        x.attach_grad()
        y.attach_grad()
        with mx.autograd.record():
            first = op(x, y)
            second = op(first[0], y)
        mx.autograd.backward([second[0], second[2], first[1]])
        targets = [mx.nd.zeros((rows, 3)) for _ in range(3)]
        op(x, y, out=targets)
        results.append((second, x.grad, y.grad, targets))
    return results


@pytest.mark.parametrize("flags", [{}, {"static_alloc": True}, {"inline_limit": 0}])
def test_cached_op(flags):
    assert_agrees(cached, **flags)


def test_cached_op_checks_its_flags_and_inputs():
    with pytest.raises(mx.MXNetError, match="no parameter 'static'"):
        mx.nd.CachedOp(sym.var("a"), [("static", True)])
    with pytest.raises(mx.MXNetError, match="has 2 inputs, but 1"):
        mx.nd.CachedOp(sym.var("a") + sym.var("b"))(mx.nd.ones(1))


def hooked():
    net, seen = models.sequence(nn.Dense(2, "relu", prefix="d_")), []
    models.initialize(net, mx.nd.ones((1, 3))).hybridize()
    net.register_op_hook(lambda name, op, _: seen.append((name.decode(), op.decode())))
    net(mx.nd.ones((1, 3))).wait_to_read()
    return seen


@pytest.mark.filterwarnings("ignore:register_op_hook")
def test_op_hook():
    assert_agrees(hooked)


def test_a_plan_reuses_its_buffers():
    x = sym.var("x")
    for _ in range(50):
        x = sym.relu(sym.reshape(x + 1, shape=-1))
    op, data = mx.nd.CachedOp(x), mx.nd.zeros(1 << 20)
    with keel.peak() as peak:
        result = op(data)
    assert peak() == 4 << 20
    assert np.all(result.asnumpy() == 50)
    assert not data.asnumpy().any()
