"""gluoncv and gluoncv2."""

import gluoncv
import mxnet as mx
import numpy as np
import pytest
from gluoncv.model_zoo.ssd.target import SSDTargetGenerator
from gluoncv2 import model_provider
from mxnet.gluon import nn

from ecosystem.training import assert_same_step, step
from harness import models
from harness.compare import to_numpy
from harness.oracle import oracle

SSD, FCN, YOLO = "ssd_512_resnet18_v1_voc", "fcn_resnet50_voc", "yolo3_darknet53_voc"
# Not one with a feature pyramid, for which 1.9.1's ROIAlign returns stray memory.
FASTER_RCNN = "faster_rcnn_resnet50_v1b_voc"
CLASSIFIERS = "efficientnet_b0", "efficientnet_b0b", "mobilenetv3_large_w1", "shufflenetv2_w1"
SHAPES = {SSD: (2, 3, 192, 192), FCN: (2, 3, 64, 64), YOLO: (2, 3, 96, 128)}
SHAPES |= {FASTER_RCNN: (1, 3, 128, 160)} | dict.fromkeys(CLASSIFIERS, (2, 3, 224, 224))
OPTIONS = {FCN: {"crop_size": 64}}

both_ways = pytest.mark.parametrize("hybrid", [False, True], ids=["imperative", "hybridized"])


def layers_of(net, kind):
    layers = []
    net.apply(layers.append)
    return [layer for layer in layers if isinstance(layer, kind)]


def network(name):
    if name in CLASSIFIERS:
        net = model_provider.get_model(name)
    else:
        net = gluoncv.model_zoo.get_model(name, pretrained_base=False, **OPTIONS.get(name, {}))
    if name == FASTER_RCNN:
        # Hundreds of proposals take minutes, and the zoo has no option for fewer.
        net._rpn_test_post_nms = net.rpn._test_post_nms = 8
    # The libraries draw different masks.
    for layer in layers_of(net, nn.Dropout):
        layer._rate = 0
    # Each image has a contrast and a tint of its own, which survive global pooling.
    shape = SHAPES[name]
    images = models.array(shape) * models.array((*shape[:2], 1, 1), 1)
    images += models.array((*shape[:2], 1, 1), 2)
    return models.initialize(net, images), images


def measured_variances(name):
    """Without these, the image fades from layer to layer, and the outputs show only the biases."""
    net, images = network(name)

    def measure(layer, inputs):
        layer.running_var.data()[:] = np.square(inputs[0].asnumpy()).mean()

    layers = layers_of(net, nn.BatchNorm)
    for layer in layers:
        layer.register_forward_pre_hook(measure)
    net(images)
    return [layer.running_var.data() for layer in layers]


def prepared(function, name, variances, hybrid):
    net, images = network(name)
    for layer, variance in zip(layers_of(net, nn.BatchNorm), variances, strict=True):
        layer.running_var.set_data(mx.nd.array(variance))
    net.hybridize(hybrid)
    return to_numpy(function(net, images))


def on_both(function, name, hybrid):
    arguments = function, name, oracle(measured_variances, name), hybrid
    return prepared(*arguments), oracle(prepared, *arguments)


def predict(net, images):
    return net(images)


def assert_same_scores(actual, expected):
    assert np.abs(expected[0] - expected[1]).max() > 0.1 * np.abs(expected).max()
    models.assert_close(actual, expected, 1e-3)


@both_ways
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier(name, hybrid):
    assert_same_scores(*on_both(predict, name, hybrid))


@both_ways
def test_fcn_segments(hybrid):
    for heads in zip(*on_both(predict, FCN, hybrid), strict=True):
        assert_same_scores(*heads)


@both_ways
@pytest.mark.parametrize("name", [SSD, YOLO, FASTER_RCNN])
def test_a_detector(name, hybrid):
    actual, expected = on_both(predict, name, hybrid)
    for image in range(SHAPES[name][0]):
        detections = ([part[image] for part in parts] for parts in (actual, expected))
        models.assert_same_detections(*detections, 1e-3)


def train_ssd(net, images):
    boxes = mx.nd.array([[[11, 23, 90, 120], [101, 53, 170, 183]]])
    classes = mx.nd.array([[[3], [17]]])
    with mx.autograd.train_mode():
        anchors = net(images)[2]
    targets = SSDTargetGenerator(negative_mining_ratio=-1)(anchors, None, boxes, classes)
    assert targets[0].max() == 18
    targets = [target.repeat(len(images), axis=0) for target in targets[:2]]
    return step(net, lambda: gluoncv.loss.SSDMultiBoxLoss()(*net(images)[:2], *targets)[0][0])


def train_fcn(net, images):
    # At full strength, the residual branches make 1.9.1's own step change by 6% if the images
    # change by a millionth.
    for block in layers_of(net, gluoncv.model_zoo.BottleneckV1b):
        block.bn3.gamma.data()[:] *= 0.1
    labels = mx.nd.array(np.random.default_rng(0).integers(-1, 21, images[:, 0].shape))
    loss = gluoncv.loss.MixSoftmaxCrossEntropyLoss(aux=True)
    return step(net, lambda: loss(*net(images), labels))


@both_ways
@pytest.mark.parametrize(("name", "train"), [(SSD, train_ssd), (FCN, train_fcn)])
def test_a_training_step(name, train, hybrid):
    # 1.9.1's own step changes by 1% if the images change by a millionth.
    assert_same_step(*on_both(train, name, hybrid), 0.03)
