"""Modules and callbacks that plain torch and skorch take."""

import pickle

import numpy as np
import pytest
import torch
from examples import assert_same_state, classifier, predictions
from sklearn.metrics import recall_score
from skorch.callbacks import EarlyStopping
from torch import nn

from sklearn_constrained.constraints import MinRecall

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 2)).astype(np.float32)
Y = X[:, 0] + RNG.normal(size=300) > 0.5


def test_autocast_around_a_fit_changes_nothing():
    with torch.autocast("cpu"):
        inside = classifier().fit(X, Y)
    assert_same_state(inside, classifier().fit(X, Y))


def test_a_weight_with_gaps_in_memory_trains_as_one_without():
    dense, gapped = nn.Linear(2, 1), nn.Linear(2, 1)
    gapped.weight = nn.Parameter(dense.weight.detach().repeat_interleave(2, 1)[:, ::2])
    gapped.bias = dense.bias
    assert_same_state(
        *(classifier(module=x).fit(X, Y) for x in (dense, gapped)), tolerance=1e-6
    )


def test_a_lazy_module_is_stored():
    model = classifier(module=lambda: nn.LazyLinear(1)).fit(X, Y)
    assert predictions(pickle.loads(pickle.dumps(model)), X) == predictions(model, X)


def test_bfloat16_rows_are_read():
    rounded = torch.from_numpy(X).bfloat16()
    assert_same_state(
        classifier().fit(rounded, Y), classifier().fit(rounded.float().numpy(), Y)
    )


@pytest.mark.parametrize("load_best", [False, True])
def test_a_floor_holds_when_a_callback_stops_the_fit(load_best):
    stop = EarlyStopping("train_loss", patience=2, threshold=0.5, load_best=load_best)
    model = classifier(
        constraints=MinRecall(True, 0.9), callbacks=[stop], max_epochs=50
    ).fit(X, Y)
    assert model.n_iter_ < 10
    assert recall_score(Y, model.predict(X)) > 0.85
