"""gluonts's DeepAR."""

import mxnet as mx
import numpy as np
import pytest
from gluonts.dataset.common import ListDataset
from gluonts.mx import DeepAREstimator, Trainer
from gluonts.mx.trainer.callback import TrainingHistory

from harness import models
from harness.compare import assert_same
from harness.oracle import oracle


class Repeatable(mx.init.Initializer):
    def _init_weight(self, name, array):
        array[:] = models.weight(name, array.shape, seed=array.size)


def train_and_predict(hybrid):
    # NumPy chooses the windows to train on.
    np.random.seed(0)
    mx.random.seed(0)
    wave = 3 + np.sin(np.arange(120) * 2 * np.pi / 7)
    targets = wave * [[1], [5]] + 0.1 * models.random((2, 120))
    data = ListDataset([{"start": "2020-01-01", "target": row} for row in targets], freq="D")
    history = TrainingHistory()
    trainer = Trainer(
        epochs=3,
        num_batches_per_epoch=5,
        learning_rate=0.01,
        init=Repeatable(),
        hybridize=hybrid,
        callbacks=[history],
    )
    estimator = DeepAREstimator("D", 7, trainer, num_cells=16, dropout_rate=0, batch_size=8)
    predictor = estimator.train(data)
    samples = [forecast.samples for forecast in predictor.predict(data, num_samples=4000)]
    quartiles = np.quantile(samples, [0.25, 0.5, 0.75], axis=1)
    return history.loss_history, models.weights_of(predictor.prediction_net), quartiles


@pytest.mark.parametrize("hybrid", [False, True])
def test_deepar_trains_and_predicts(hybrid):
    losses, weights, quartiles = train_and_predict(hybrid)
    *trained, expected = oracle(train_and_predict, hybrid)
    assert_same([losses, weights], trained, 1e-3)
    assert losses[-1] < losses[0]
    # The libraries draw different samples. A quartile's standard error is near 0.02 of the spread.
    assert (np.abs(quartiles - expected) < 0.12 * (expected[2] - expected[0])).all()
