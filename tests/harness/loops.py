"""Training loops in the usual styles, for the sweep that breaks them."""

import warnings
from typing import NamedTuple

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon, nd

from harness import models

WORDS, WIDTH = 6, 3


class Handwritten(mx.optimizer.Optimizer):
    """Momentum, with no `+=`: each write's value is computed from its target in earlier calls."""

    def create_state(self, index, weight):
        return nd.zeros_like(weight)

    def update(self, index, weight, grad, state):
        state[:] = 0.9 * state + self.rescale_grad * grad
        weight[:] = weight - self.lr * state


class Recipe(NamedTuple):
    optimizer: str
    settings: dict = {}  # noqa: RUF012
    dtype: str = "float32"
    is_sparse: bool = False

    def create(self):
        kinds = mx.optimizer.Optimizer.opt_registry | {"handwritten": Handwritten}
        return kinds[self.optimizer](**self.settings)

    @property
    def is_one_operator(self):
        fused = "sgd ccsgd nag signum ftml lamb adam rmsprop ftrl"
        return self.optimizer in fused.split()


MIXED = {"multi_precision": True}
RECIPES = {name: Recipe(name) for name in mx.optimizer.Optimizer.opt_registry} | {
    "handwritten": Recipe("handwritten"),
    "momentum": Recipe("sgd", {"momentum": 0.9}),
    "centered_rmsprop": Recipe("rmsprop", {"centered": True}),
    "mixed_momentum": Recipe("sgd", {"momentum": 0.9, **MIXED}, "float16"),
    "mixed_adamax": Recipe("adamax", MIXED, "float16"),
    "sparse_adam": Recipe("adam", is_sparse=True),
}
# `test` climbs the gradient, by a whole step.
RECIPES["test"] = Recipe("test", {"rescale_grad": 0.01})


class Checkpoint(mx.operator.CustomOp):
    """The identity, unless it has been told to fail in a pass."""

    failing = None

    def forward(self, is_train, req, in_data, out_data, aux):
        self.copy("forward", out_data[0], in_data[0])

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.copy("backward", in_grad[0], out_grad[0])

    def copy(self, name, target, source):
        if Checkpoint.failing == name:
            Checkpoint.failing = None
            raise ValueError("a bad batch")
        target[:] = source


@mx.operator.register("checkpoint")
class CheckpointProperty(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Checkpoint()


class Net(gluon.HybridBlock):
    """Its parameters are matrices, as GroupAdaGrad needs, apart from BatchNorm's fixed ones."""

    def __init__(self, recipe):
        super().__init__(prefix="")
        dense = {"use_bias": False, "in_units": WIDTH, "dtype": recipe.dtype}
        self.embed = gluon.nn.Embedding(
            WORDS, WIDTH, recipe.dtype, sparse_grad=recipe.is_sparse, prefix="embed_"
        )
        self.first = gluon.nn.Dense(WIDTH, "tanh", prefix="first_", **dense)
        self.norm = gluon.nn.BatchNorm(center=False, scale=False, in_channels=WIDTH, prefix="norm_")
        self.last = gluon.nn.Dense(1, prefix="last_", **dense)

    def hybrid_forward(self, F, words, label):
        hidden = F.Custom(self.first(self.embed(words)), op_type="checkpoint")
        output = self.last(self.norm(hidden) + hidden)
        return F.square(output.astype("float32").reshape(-1) - label)


def batch(seed):
    """Each half has every word, since Adamax divides 0 by 0 for a row without a gradient."""
    words = np.tile(np.random.default_rng(seed).permutation(WORDS), 2)
    return nd.array(words), models.array(2 * WORDS, seed)


def initial(name, shape):
    return models.named_weights({name: shape})[name]


class Gluon:
    def __init__(self, recipe, contexts, hybridize=False, update_on_kvstore=None):
        self.net, self.contexts = Net(recipe), contexts
        self.net.initialize(ctx=contexts)
        self.net.hybridize(hybridize)
        self.learnt = self.net.collect_params(".*weight")
        for name, parameter in self.learnt.items():
            parameter.set_data(nd.array(initial(name, parameter.shape), dtype=recipe.dtype))
        self.trainer = gluon.Trainer(
            self.learnt,
            recipe.create(),
            update_on_kvstore=update_on_kvstore,
        )

    def forward(self, *arrays):
        parts = [gluon.utils.split_and_load(array, self.contexts) for array in arrays]
        with autograd.record():
            self.losses = [self.net(*part) for part in zip(*parts, strict=True)]

    def backward(self):
        autograd.backward(self.losses)

    def update(self):
        self.trainer.step(2 * WORDS)

    def read(self):
        return sum(loss.asnumpy().sum() for loss in self.losses)

    def weights(self):
        """A list for each parameter, with an array for each device."""
        return [parameter.list_data() for parameter in self.learnt.values()]

    def states(self):
        store = self.trainer._kvstore
        updaters = [*self.trainer._updaters, store and store._updater]
        statistics = self.net.collect_params(".*running").values()
        return _states(updaters) + [array for each in statistics for array in each.list_data()]


class ByHand(Gluon):
    """No `Trainer`: the gradients are summed and applied as in a textbook."""

    def update(self):
        for parameter in self.learnt.values():
            gradients = parameter.list_grad()
            for gradient in gradients[1:]:
                gradients[0][:] += gradient.copyto(gradients[0].context)
            for gradient in gradients[1:]:
                gradients[0].copyto(gradient)
            for weight, gradient in zip(parameter.list_data(), gradients, strict=True):
                weight[:] = weight - 0.01 * gradient


class Module:
    def __init__(self, recipe, contexts):
        loss = mx.sym.MakeLoss(Net(recipe)(mx.sym.var("words"), mx.sym.var("label")))
        self.module = mx.mod.Module(
            loss,
            ["words"],
            ["label"],
            context=contexts,
            fixed_param_names=["norm_gamma", "norm_beta"],
        )
        self.module.bind([("words", (2 * WORDS,))], [("label", (2 * WORDS,))])
        self.module.init_params()
        arguments, auxiliary = self.module.get_params()
        for name, array in arguments.items():
            array[:] = initial(name, array.shape)
        self.module.set_params(arguments, auxiliary)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.module.init_optimizer("local", recipe.create())

    def forward(self, words, label):
        self.module.forward(mx.io.DataBatch([words], [label]))

    def backward(self):
        self.module.backward()

    def update(self):
        self.module.update()

    def read(self):
        return sum(loss.asnumpy().sum() for loss in self.module.get_outputs(False)[0])

    def weights(self):
        group = self.module._exec_group
        named = zip(group.param_names, group.param_arrays, strict=True)
        return [arrays for name, arrays in named if name.endswith("weight")]

    def states(self):
        store = self.module._kvstore
        statistics = [array for each in self.module._exec_group.aux_arrays for array in each]
        return _states([self.module._updater, store and store._updater]) + statistics


def _flattened(state):
    if isinstance(state, tuple | list):
        return [array for part in state for array in _flattened(part)]
    return [] if state is None else [state]


def _states(updaters):
    return _flattened([list(updater.states.values()) for updater in updaters if updater])


ONE, TWO = [mx.cpu()], [mx.cpu(0), mx.cpu(1)]
STYLES = {
    "gluon": lambda recipe: Gluon(recipe, ONE),
    "gluon on two": lambda recipe: Gluon(recipe, TWO),
    "gluon on two, each updating": lambda recipe: Gluon(recipe, TWO, update_on_kvstore=False),
    "hybridized": lambda recipe: Gluon(recipe, ONE, hybridize=True),
    "hybridized on two": lambda recipe: Gluon(recipe, TWO, hybridize=True),
    "module": lambda recipe: Module(recipe, ONE),
    "module on two": lambda recipe: Module(recipe, TWO),
}
TEXTBOOK_STYLES = {
    "by hand": lambda recipe: ByHand(recipe, ONE),
    "by hand on two": lambda recipe: ByHand(recipe, TWO, hybridize=True),
}

# Where a program catches an error. Each group of actions has a `try` of its own.
CATCHES = {
    "around the step": ["forward backward update read"],
    "around the step, which reads early": ["forward read backward update"],
    "at waitall": ["forward backward update waitall"],
    "at the loss, and steps on": ["forward backward read", "update"],
    "at the output, and goes on": ["forward read", "backward update"],
}
