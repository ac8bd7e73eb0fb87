"""gluonnlp's BERT, and the transformer encoder of Dive into Deep Learning."""

import gluonnlp
import mxnet as mx
import numpy as np
import pytest

from ecosystem.training import assert_same_step, step
from harness import models
from harness.compare import assert_same, to_numpy
from harness.oracle import assert_agrees, oracle
from test_numpy import in_numpy_mode

WORDS = np.random.default_rng(0).integers(0, 100, (3, 12)).astype("float32")
LENGTHS = [12, 5, 9]


def bert(hybrid):
    encoder = gluonnlp.model.BERTEncoder(
        num_layers=2, units=32, hidden_size=64, max_length=16, num_heads=4, dropout=0
    )
    net = gluonnlp.model.BERTModel(encoder, 100, token_type_vocab_size=2, units=32, embed_size=32)
    masked = [[1, 11], [0, 4], [3, 7]]
    inputs = [mx.nd.array(x) for x in (WORDS, WORDS % 2, LENGTHS, masked)]
    models.initialize(net, *inputs).hybridize(hybrid)
    entropy = mx.gluon.loss.SoftmaxCrossEntropyLoss()

    def loss():
        _, _, is_next, words = net(*inputs)
        hidden = mx.nd.array(np.take_along_axis(WORDS, np.array(masked), 1))
        return entropy(is_next, mx.nd.array([0, 1, 1])) + entropy(words, hidden)

    return to_numpy(net(*inputs)), step(net, loss)


@pytest.mark.parametrize("hybrid", [False, True])
def test_bert_predicts_and_trains(hybrid):
    actual, expected = bert(hybrid), oracle(bert, hybrid)
    assert_same(actual[0], expected[0])
    assert_same_step(actual[1], expected[1], 1e-3)


def transformer_encoder():
    # Importing it turns the NumPy mode on, which the other packages can't bear.
    from d2l import mxnet as d2l

    encoder = d2l.TransformerEncoder(100, 24, 48, 8, 2, dropout=0)
    inputs = mx.np.array(WORDS), mx.np.array(LENGTHS)
    models.initialize(encoder, *inputs)
    with mx.autograd.record():
        output = encoder(*inputs)
    output.backward(mx.np.array(models.random(output.shape)))
    gradients = [weight.grad() for weight in encoder.collect_params().values()]
    return output, encoder.attention_weights, gradients


def test_the_transformer_encoder_of_d2l():
    _, _, gradients = assert_agrees(in_numpy_mode, transformer_encoder)
    assert all(gradient.any() for gradient in gradients)
