"""contrib.amp and float16 prediction on a GPU, held to float32 on the CPU."""

import ctypes

import mxnet as mx
import numpy as np
import pytest
from mxnet.base import c_array, c_str_array
from mxnet.contrib import amp
from mxnet.gluon import nn

from harness import library, models
from harness.process import run_snippet

SHAPE = 2, 3, 6, 6


@pytest.fixture
def net():
    layers = nn.Conv2D(4, 3), nn.BatchNorm(), nn.PReLU(), nn.MaxPool2D(), nn.Dense(5)
    net = models.initialize(models.sequence(*layers), models.array(SHAPE))
    net.hybridize()
    net(models.array(SHAPE))
    return net


def assert_predicts(actual, net):
    assert actual.dtype == np.float32
    assert np.array_equal(actual, actual.astype("float16")), "the last layer ran in float32"
    models.assert_close(actual, net(models.array(SHAPE)).asnumpy(), 5e-3)


@pytest.mark.filterwarnings("ignore:Cannot decide type")
@pytest.mark.parametrize("stored_narrow", [False, True])
def test_convert_hybrid_block(net, stored_narrow):
    converted = amp.convert_hybrid_block(net, cast_optional_params=stored_narrow)
    assert_predicts(converted(models.array(SHAPE).as_in_context(mx.gpu())).asnumpy(), net)
    weight = converted.collect_params()[net[0].weight.name].data()
    assert weight.dtype == (np.float16 if stored_narrow else np.float32)


@pytest.fixture
def converted(net, tmp_path):
    net.export(str(tmp_path / "net"))
    checkpoint = mx.model.load_checkpoint(str(tmp_path / "net"), 0)
    return amp.convert_model(*checkpoint, cast_optional_params=True)


def test_convert_model(net, converted):
    symbol, *parameters = converted
    module = mx.mod.Module(symbol, label_names=None, context=mx.gpu())
    module.bind([("data", SHAPE)], for_training=False)
    module.set_params(*parameters)
    module.forward(mx.io.DataBatch([models.array(SHAPE)]))
    assert_predicts(module.get_outputs()[0].asnumpy(), net)


def test_the_predictor_takes_float16_inputs(net, converted, tmp_path):
    mx.model.save_checkpoint(str(tmp_path / "half"), 0, *converted, remove_amp_cast=False)
    symbol = (tmp_path / "half-symbol.json").read_bytes()
    weights = (tmp_path / "half-0000.params").read_bytes()
    names, handle = c_str_array(["data"]), ctypes.c_void_p()
    shapes = c_array(ctypes.c_uint, [0, len(SHAPE)]), c_array(ctypes.c_uint, SHAPE)
    gpu, float16 = (2, 0), c_array(ctypes.c_int, [2])
    model = symbol, weights, len(weights), *gpu
    library.call(
        "MXPredCreateEx", *model, 1, names, *shapes, 1, names, float16, ctypes.byref(handle)
    )
    data, scores = models.random(SHAPE, dtype="float16"), np.zeros((2, 5), "float32")
    library.call("MXPredSetInput", handle, b"data", data.ctypes, data.size)
    library.call("MXPredForward", handle)
    library.call("MXPredGetOutput", handle, 0, scores.ctypes, scores.size)
    library.call("MXPredFree", handle)
    assert_predicts(scores, net)


@pytest.mark.parametrize("hybridized", [False, True])
def test_training_skips_steps_that_overflow_and_then_follows_float32(hybridized):
    """`amp.init` changes the frontend for good, so it gets a process of its own."""
    code = f"""
        from mxnet.contrib import amp
        from harness import models
        data, labels = models.array((4, 6)), mx.nd.arange(4)
        def start(context):
            net = models.initialize(models.mlp(), data.as_in_context(context), ctx=context)
            net.hybridize({hybridized})
            return net, mx.gluon.Trainer(net.collect_params(), "sgd", {{"learning_rate": 0.1}})
        loss = mx.gluon.loss.SoftmaxCELoss()

        net, trainer = start(mx.cpu())
        initial = models.weights_of(net)
        with mx.autograd.record():
            loss(net(data), labels).backward()
        trainer.step(4)
        expected = models.weights_of(net)

        amp.init()
        net, trainer = start(mx.gpu())
        amp.init_trainer(trainer)
        trainer._amp_loss_scaler._loss_scale = trainer._amp_loss_scaler._next_loss_scale = 2.0**18
        for skipped in range(10):
            with mx.autograd.record():
                scores = net(data.as_in_context(mx.gpu()))
                losses = loss(scores, labels.as_in_context(mx.gpu()))
                with amp.scale_loss(losses, trainer) as scaled:
                    mx.autograd.backward(scaled)
            trainer.step(4)
            if not all(map(np.array_equal, models.weights_of(net), initial)):
                break
        assert scores.dtype == np.float16 and skipped > 0
        for weight, wanted, old in zip(models.weights_of(net), expected, initial):
            assert weight.dtype == np.float32
            models.assert_close(weight - old, wanted - old, 1e-2)
    """
    run_snippet(code)
