"""Each of gluonts's estimators for MXNet, with its default settings but for the length of training.

DeepTPP, and Seq2SeqEstimator with its subclasses, are left out. They fail on 1.9.1 too.
"""

import gluonts.mx as gluonts
import mxnet as mx
import numpy as np
import pytest
from gluonts.dataset.common import ListDataset
from gluonts.mx.model.canonical._estimator import MLPForecasterEstimator
from gluonts.mx.trainer.callback import TrainingHistory

from ecosystem.test_forecasting import Repeatable
from harness import models
from harness.oracle import onednn_oracle

WEEK = {"freq": "D", "prediction_length": 7}
CONTEXT = WEEK | {"context_length": 14}


def separate():
    wave = 3 + np.sin(np.arange(120) * 2 * np.pi / 7)
    return wave * [[3], [1], [2]] + 0.1 * models.random((3, 120)) * [[0], [1], [-1]]


def series():
    rows = enumerate(separate())
    entries = [{"start": "2020-01-01", "target": row, "feat_static_cat": [at]} for at, row in rows]
    return ListDataset(entries, freq="D")


def joint():
    return ListDataset([{"start": "2020-01-01", "target": separate()}], "D", one_dim_target=False)


def counts():
    target = np.random.default_rng(0).poisson(0.7, 120)
    return ListDataset([{"start": "2020-01-01", "target": target}], freq="D")


# The class, the data, and the arguments that have no default.
ESTIMATORS = [
    (gluonts.CanonicalRNNEstimator, series, CONTEXT),
    (MLPForecasterEstimator, series, CONTEXT),
    (gluonts.DeepAREstimator, series, WEEK),
    (gluonts.DeepFactorEstimator, series, WEEK),
    (gluonts.DeepStateEstimator, series, WEEK | {"cardinality": [3]}),
    (gluonts.DeepVAREstimator, joint, WEEK | {"target_dim": 3}),
    (gluonts.DeepVARHierarchicalEstimator, joint, WEEK | {"S": np.array([[1, 1], [1, 0], [0, 1]])}),
    (gluonts.GaussianProcessEstimator, series, WEEK | {"cardinality": 3}),
    (gluonts.GPVAREstimator, joint, WEEK | {"target_dim": 3}),
    (
        gluonts.LSTNetEstimator,
        joint,
        {"prediction_length": 7, "context_length": 14, "num_series": 3}
        | {"skip_size": 2, "ar_window": 3, "channels": 4},
    ),
    (gluonts.NBEATSEstimator, series, WEEK),
    (gluonts.NBEATSEnsembleEstimator, series, WEEK | {"meta_bagging_size": 1, "num_stacks": 2}),
    (
        gluonts.DeepRenewalProcessEstimator,
        counts,
        {"prediction_length": 7, "context_length": 14, "num_cells": 8, "num_layers": 1},
    ),
    (gluonts.MQCNNEstimator, series, WEEK),
    (gluonts.MQRNNEstimator, series, WEEK),
    (gluonts.SimpleFeedForwardEstimator, series, {"prediction_length": 7}),
    (gluonts.TemporalFusionTransformerEstimator, series, WEEK),
    (gluonts.TransformerEstimator, series, WEEK),
    (gluonts.WaveNetEstimator, series, WEEK),
]
BY_NAME = {row[0].__name__: row for row in ESTIMATORS}


def train_and_predict(name):
    """The loss of each epoch, and the forecasts."""
    # NumPy chooses the windows to train on.
    np.random.seed(0)
    mx.random.seed(0)
    kind, data, arguments = BY_NAME[name]
    history = TrainingHistory()
    # WaveNet's own trainer is not hybridized.
    hybrid = kind is not gluonts.WaveNetEstimator
    trainer = gluonts.Trainer(
        epochs=2, num_batches_per_epoch=4, init=Repeatable(), hybridize=hybrid, callbacks=[history]
    )
    forecasts = kind(**arguments, trainer=trainer).train(data()).predict(data())
    arrays = [each.samples if hasattr(each, "samples") else each.median for each in forecasts]
    return history.loss_history, arrays


@pytest.mark.parametrize("name", BY_NAME)
def test_an_estimator_trains_and_predicts(name):
    losses, forecasts = train_and_predict(name)
    expected, theirs = onednn_oracle(train_and_predict, name)
    # The libraries draw other numbers for dropout, of which these have much, and for sampling.
    is_noisy = name in ("GPVAREstimator", "TemporalFusionTransformerEstimator")
    np.testing.assert_allclose(losses, expected, 0.3 if is_noisy else 0.03)
    assert [each.shape for each in forecasts] == [each.shape for each in theirs]
    assert all(np.isfinite(each).all() for each in forecasts)
