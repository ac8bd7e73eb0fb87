"""Small training steps whose tapes are much larger than any one of their arrays."""

import mxnet as mx
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn
from mxnet.gluon.model_zoo.vision import densenet, mobilenet, resnet

from harness import keel, models
from harness.allocation import identical
from harness.models import sequence


class Encoder(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.project, self.mix = nn.Dense(96, flatten=False), nn.Dense(32, flatten=False)
        self.norm, self.drop = nn.LayerNorm(), nn.Dropout(0.2)

    def hybrid_forward(self, F, x):
        projected = self.project(x)
        scores = F.contrib.interleaved_matmul_selfatt_qk(projected, heads=2)
        weights = self.drop(F.softmax(scores))
        attended = F.contrib.interleaved_matmul_selfatt_valatt(projected, weights, heads=2)
        return self.norm(x + self.drop(F.LeakyReLU(self.mix(attended), act_type="rrelu")[0]))


class Unrolled(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.cell = gluon.rnn.LSTMCell(32, input_size=4)

    def hybrid_forward(self, F, x):
        states = [F.zeros_like(self.start(F, x))] * 2
        return self.cell.unroll(40, x, states, layout="TNC", merge_outputs=False)[0][-1]

    def start(self, F, x):
        return F.tile(F.sum(x, axis=0), (1, 8))


def repeated(make, count):
    return lambda: sequence(*(make() for _ in range(count)))


def dense_blocks():
    return sequence(*(densenet._make_dense_block(4, 2, 4, 0, stage) for stage in range(3)))


NETWORKS = {
    "resnet": (repeated(lambda: resnet.BottleneckV1(16, 1), 12), (4, 16, 24, 24)),
    "mobilenet": (repeated(lambda: mobilenet.LinearBottleneck(8, 8, 3, 1), 10), (4, 8, 24, 24)),
    "densenet": (dense_blocks, (4, 8, 24, 24)),
    "transformer": (repeated(Encoder, 10), (32, 16, 32)),
    "lstm": (Unrolled, (40, 256, 4)),
}
STYLES = "eager", "hybridized", "executor"


class Training:
    """Steps that all start from the same weights, statistics and seed."""

    def __init__(self, name, style, ctx, batch=None):
        make, shape = NETWORKS[name]
        axis = int(len(shape) == 3)
        shape = (*shape[:axis], batch or shape[axis], *shape[axis + 1 :])
        self.net, self.data, self.executor = make(), models.array(shape).as_in_context(ctx), None
        self.net.initialize(mx.init.Xavier(), ctx)
        self.net(self.data)
        self.net.hybridize(style == "hybridized")
        parameters = self.net.collect_params()
        self.states = {n: p.data() for n, p in parameters.items() if p.grad_req == "null"}
        self.gradients = {n: p.grad() for n, p in parameters.items() if p.grad_req != "null"}
        self.style = style
        self.bind()

    def bind(self):
        """Also frees the tape of any executor before."""
        if self.style == "executor":
            arrays = {name: self.net.collect_params()[name].data() for name in self.gradients}
            loss, arrays["data"] = self.net(mx.sym.var("data")).sin().sum(), self.data
            self.executor = loss.bind(
                self.data.context, arrays, self.gradients, aux_states=self.states
            )

    def step(self):
        """Gives the gradients, the running statistics, and the generator's next value."""
        mx.random.seed(1)
        for state in self.states.values():
            state[:] = 1
        if self.executor:
            self.executor.forward(is_train=True)
            self.executor.backward()
        else:
            with autograd.record():
                loss = self.net(self.data).sin().sum()
            loss.backward()
        draw = nd.random.uniform(ctx=self.data.context)
        return [a.asnumpy() for a in (*self.gradients.values(), *self.states.values(), draw)]


def check_a_third_is_enough(name, style, ctx, batch=None):
    training = Training(name, style, ctx, batch)

    def effort():
        return sum(keel.statistic(f"{way}_bytes", ctx) for way in ("recomputed", "moved"))

    before = effort()
    with keel.peak(ctx) as growth:
        expected = training.step()
    whole = growth()
    assert effort() == before
    training.bind()
    with keel.headroom(whole // 3, ctx):
        for _ in range(2):
            assert identical(training.step(), expected)
    assert 0 < effort() - before < 2 * 3 * whole, (effort() - before) / whole
