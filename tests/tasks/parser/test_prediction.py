"""Prediction with 8-bit integers, against the layers that training runs."""

import copy
import pickle

import numpy as np
import pytest
import torch
from examples import parser

from sklearn_constrained._tasks.parser import int8 as _int8
from sklearn_constrained.datasets import make_treebank

X, Y = make_treebank(80, random_state=0)
NEW = [*X[:20], [{"form": "Unseen", "upos": "X"}]]


@pytest.fixture(scope="module")
def fitted():
    return parser(features=("form", "upos"), max_epochs=4).fit(X, Y)


@pytest.fixture
def rounded(fitted):
    if obstacle := _int8._obstacle(fitted.net_.module_):
        pytest.skip(obstacle)
    return copy.deepcopy(fitted).set_params(inference_precision="int8")


def marginals(model, sentences=NEW):
    return np.concatenate([p.ravel() for p in model.predict_proba(sentences)])


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_weight_that_is_not_a_number_shows(rounded, precision):
    rounded.set_params(inference_precision=precision)
    with torch.no_grad():
        rounded.net_.module_.encoder.embeddings[1].weight[:, 0] = torch.nan
    with pytest.raises(ValueError, match="NaN or infinity"):
        rounded.predict(NEW)


def test_int8_is_close_and_leaves_the_model_as_it_was(fitted, rounded):
    assert 0 < abs(marginals(rounded) - marginals(fitted)).max() < 0.1
    loaded = pickle.loads(pickle.dumps(rounded))
    assert (marginals(loaded) == marginals(rounded)).all()
    loaded.set_params(inference_precision="float32")
    assert (marginals(loaded) == marginals(fitted)).all()


def test_int8_does_not_depend_on_the_batch(rounded):
    alone = np.concatenate([marginals(rounded, [x]) for x in NEW])
    assert np.median(abs(alone - marginals(rounded))) < 1e-6


def test_int8_follows_the_weights_during_a_fit(rounded):
    rounded.set_params(max_epochs=2).fit(X, Y, X_val=X, y_val=Y)
    assert rounded.history_[-1, "valid_score"] > rounded.history_[0, "valid_score"]
    assert rounded.history_[-1, "valid_score"] == copy.deepcopy(rounded).score(X, Y)


def test_int8_warns_where_it_cannot_run(fitted, rounded, monkeypatch):
    def refuse(*args):
        raise RuntimeError("could not create a primitive")

    monkeypatch.setattr(torch.ops.onednn, "qlinear_prepack", refuse)
    with pytest.warns(UserWarning, match="gives way to float32.*primitive"):
        assert (marginals(rounded) == marginals(fitted)).all()
