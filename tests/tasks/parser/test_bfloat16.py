"""Prediction with 16-bit floats, against the layers that training runs."""

import copy
import pickle

import numpy as np
import pytest
import torch
from examples import parser

from sklearn_constrained import StructuredSVMParser, load
from sklearn_constrained._tasks.parser import bfloat16
from sklearn_constrained.constraints import UniqueDependent
from sklearn_constrained.datasets import make_treebank
from sklearn_constrained.metrics import violation_report

X, Y = make_treebank(80, random_state=0)
NEW = [*X[:20], [{"form": "Unseen", "upos": "X"}]]


@pytest.fixture(scope="module")
def fitted():
    return parser(features=("form", "upos"), max_epochs=4).fit(X, Y)


@pytest.fixture
def rounded(fitted):
    if not bfloat16.has_bfloat16(torch.device("cpu")):
        pytest.skip("This processor lacks bfloat16.")
    return copy.deepcopy(fitted).set_params(inference_precision="bfloat16")


def marginals(model, sentences=NEW):
    return np.concatenate([p.ravel() for p in model.predict_proba(sentences)])


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_weight_that_is_not_a_number_shows(rounded, precision):
    rounded.set_params(inference_precision=precision)
    with torch.no_grad():
        rounded.net_.module_.encoder.embeddings[1].weight[:, 0] = torch.nan
    with pytest.raises(ValueError, match="NaN or infinity"):
        rounded.predict(NEW)


def test_bfloat16_is_close_and_leaves_the_model_as_it_was(fitted, rounded):
    assert 0 < abs(marginals(rounded) - marginals(fitted)).max() < 0.1
    loaded = pickle.loads(pickle.dumps(rounded))
    assert (marginals(loaded) == marginals(rounded)).all()
    loaded.set_params(inference_precision="float32")
    assert (marginals(loaded) == marginals(fitted)).all()


def test_bfloat16_follows_the_weights_during_a_fit(rounded):
    rounded.set_params(max_epochs=2).fit(X, Y, X_val=X, y_val=Y)
    assert rounded.history_[-1, "valid_score"] > rounded.history_[0, "valid_score"]
    assert rounded.history_[-1, "valid_score"] == copy.deepcopy(rounded).score(X, Y)


def test_bfloat16_keeps_the_rules(rounded):
    rounded.set_params(constraints=UniqueDependent(["det", "amod", "nsubj"]))
    assert violation_report(rounded, X).total == 0


def test_bfloat16_warns_where_the_processor_lacks_it(fitted, monkeypatch):
    monkeypatch.setattr(bfloat16, "has_bfloat16", lambda device: False)
    rounded = copy.deepcopy(fitted).set_params(inference_precision="bfloat16")
    with pytest.warns(UserWarning, match="gives way to float32"):
        assert (marginals(rounded) == marginals(fitted)).all()


def test_a_model_stored_with_int8_opens_as_float32(fitted, tmp_path):
    old = copy.deepcopy(fitted).set_params(inference_precision="int8")
    old.save(tmp_path / "parser")
    for loaded in (pickle.loads(pickle.dumps(old)), load(tmp_path / "parser")):
        assert loaded.inference_precision == "float32"
        assert (marginals(loaded) == marginals(fitted)).all()


class OnlyFloat32(torch.nn.Module):
    def __init__(self, vocabulary_sizes):
        super().__init__()
        self.embedding = torch.nn.Embedding(vocabulary_sizes["form"], 8)
        self.linear = torch.nn.Linear(8, 8)

    def forward(self, batch):
        vectors = self.linear(self.embedding(batch.fields["form"]))
        return vectors.masked_fill(~batch.mask[..., None], torch.finfo().min).relu()


@pytest.mark.usefixtures("rounded")
def test_a_module_that_fails_in_bfloat16_gets_float32():
    model = StructuredSVMParser(module=OnlyFloat32, max_epochs=1).fit(X, Y)
    expected = marginals(model)
    with pytest.warns(UserWarning, match="float32, since the module fails"):
        found = marginals(model.set_params(inference_precision="bfloat16"))
    assert (found == expected).all()
