"""A module of the user's is read as it was meant, whatever its ending and the form of X."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.preprocessing import FunctionTransformer
from skorch.helper import SliceDict
from torch import nn
from torch.utils.data import DataLoader, StackDataset, TensorDataset

from sklearn_constrained import (
    ConstrainedNeuralClassifier,
    ConstrainedNeuralRegressor,
    load,
)

X = np.random.default_rng(0).normal(size=(120, 3)).astype("float32")
y = X.argmax(1)
FRAME = pd.DataFrame(X, columns=["c", "a", "b"])
TENSORS = {name: torch.tensor(FRAME[name].to_numpy()) for name in FRAME}
QUICK = {"max_epochs": 5, "alpha_w": 0.05, "random_state": 0}


def classifier(module, **params):
    return ConstrainedNeuralClassifier(module=module, **QUICK | params)


def regressor(end, **params):
    params = QUICK | {"max_epochs": 40, "module__end": end} | params
    return ConstrainedNeuralRegressor(module=Ending, **params)


class Ending(nn.Linear):
    def __init__(self, end, n_outputs):
        super().__init__(3, n_outputs)
        self.end = end

    def forward(self, x):
        return self.end(super().forward(x))


class Deep(nn.Module):
    def __init__(self, end):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Linear(3, 3) for _ in range(60))
        self.end = end

    def forward(self, x):
        for block in self.blocks:
            x = x + block(x).relu() / 60
        return self.end(x)


class SoftmaxInEvaluation(nn.Linear):
    def __init__(self):
        super().__init__(3, 3)

    def forward(self, x):
        logits = super().forward(x)
        return logits if self.training else logits.softmax(1)


@pytest.mark.parametrize(
    ("end", "returns"),
    [
        (lambda x: x, "logits"),
        (lambda x: x * 0.01 + 0.5, "logits"),
        (lambda x: x.softmax(1).log(), "logits"),
        (lambda x: x.softmax(1), "softmax"),
        (lambda x: x.exp() / x.exp().sum(1, keepdim=True), "softmax"),
        (lambda x: (x.softmax(1) + (2 * x).softmax(1)) / 2, "softmax"),
        (lambda x: x.softmax(1).clamp(1e-6).view(len(x), -1), "softmax"),
    ],
)
def test_the_ending_of_a_deep_module_is_known(end, returns):
    model = classifier(Deep, module__end=end, max_epochs=1, alpha_w=1e-4).fit(X, y)
    assert model.settings_.returns == returns


def test_a_softmax_in_evaluation_alone_gives_the_fit_of_the_logits():
    model = classifier(SoftmaxInEvaluation).fit(X, y)
    bare = classifier(Ending, module__end=nn.Identity()).fit(X, y)
    assert_allclose(model.predict_proba(X), bare.predict_proba(X), atol=1e-5)


def test_a_frozen_last_layer_gives_logits():
    last = nn.Linear(3, 3).requires_grad_(False)
    last.weight.data.fill_(0.1), last.bias.data.fill_(0.2)
    module = nn.Sequential(nn.Linear(3, 3), nn.Sigmoid(), last)
    assert classifier(module, max_epochs=1).fit(X, y).settings_.returns == "logits"


@pytest.mark.parametrize(
    ("end", "targets"),
    [
        (torch.squeeze, y),
        (torch.squeeze, X > 0),
        (lambda x: x.squeeze().softmax(1), y),
        (lambda x: (x.squeeze(0), None), y),
    ],
)
def test_one_row_gets_what_it_gets_among_others(end, targets):
    model = classifier(Ending, module__end=end).fit(X, targets)
    assert_allclose(model.predict_proba(X[:1]), model.predict_proba(X)[:1], atol=1e-6)
    assert model.partial_fit(X[:1], targets[:1]).n_iter_ == 6


def test_a_regressor_that_squeezes_predicts_one_row():
    model = regressor(torch.squeeze, max_epochs=1).fit(X, X[:, :2])
    assert_allclose(model.predict(X[:1]), model.predict(X)[:1], atol=1e-6)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_recurrent_layer_gets_counts_as_floats(kind):
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.last = kind(1, 3, batch_first=True), nn.Linear(3, 3)

        def forward(self, x):
            return self.last(self.layer(x)[0][:, -1])

    counts = (3 * X[..., None]).astype(int)
    one, other = (
        classifier(Recurrent, max_epochs=1).fit(x, y).predict_proba(x)
        for x in (counts, counts.astype("float32"))
    )
    assert_allclose(one, other, atol=1e-6)


def share_and_price(x):
    return torch.stack([x[:, 0].sigmoid(), x[:, 1]], 1)


@pytest.mark.parametrize(
    ("end", "targets"),
    [
        (torch.sigmoid, expit(2 * X[:, 0])),
        (torch.tanh, np.tanh(X[:, 0] + 1)),
        (lambda x: 1 + 4 * x.sigmoid(), 1 + 4 * expit(X[:, 0])),
        (lambda x: x.softmax(1), expit(X[:, :1] * [2, -2])),
        (torch.exp, 1e6 * np.exp(X[:, 0] / 2)),
        (nn.Softplus(), 1e-6 * np.logaddexp(0, X[:, 0])),
        (share_and_price, np.c_[expit(2 * X[:, 0]), 1e6 + 1e4 * X[:, 1]]),
        (nn.Identity(), 1e9 + 1e6 * X[:, 0]),
        (nn.Identity(), 1e-9 * X[:, 0]),
    ],
)
def test_a_regressor_learns_what_its_module_can_give(end, targets):
    assert regressor(end).fit(X, targets).score(X, targets) > 0.95


def test_the_bounds_of_a_module_hold_for_quantiles_and_in_a_file(tmp_path):
    model = regressor(torch.sigmoid, quantiles=[0.1, 0.9]).fit(X, expit(2 * X[:, 0]))
    assert (
        0 <= model.predict(9 * X).min() < 0.05 < 0.95 < model.predict(9 * X).max() <= 1
    )
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model", module=Ending(torch.sigmoid, 3))
    assert_allclose(loaded.predict(X), model.predict(X))


def test_a_trained_module_keeps_its_predictions():
    module = nn.Linear(3, 1)
    module.weight.data[:], module.bias.data[:] = torch.tensor([50.0, 0, 0]), 300
    targets = 300 + 50 * X[:, 0]
    model = ConstrainedNeuralRegressor(module=module, max_epochs=1, alpha_w=1e-6)
    assert_allclose(model.fit(X, targets).predict(X), targets, atol=0.01)


def test_targets_beyond_a_module_are_refused():
    with pytest.raises(ValueError, match=r"ends in Sigmoid.*mean of 100"):
        regressor(torch.sigmoid).fit(X, 100 + X[:, 0] - X[:, 0].mean())


class ByName(nn.Linear):
    def __init__(self):
        super().__init__(2, 3)

    def forward(self, a, b):
        return super().forward(torch.stack([a, b], 1))


KEYED = [
    dict(TENSORS),
    SliceDict(**TENSORS),
    StackDataset(**TENSORS),
    DataLoader(StackDataset(**TENSORS), 7),
    FRAME.to_dict("records"),
]


@pytest.mark.parametrize("form", KEYED, ids=lambda x: type(x).__name__)
def test_a_module_with_keywords_takes_any_form_after_any_other(form):
    params = {"context_columns": ["c"], "constraints": "c > 1.5 -> 0", "max_epochs": 1}
    expected = classifier(ByName, **params).fit(TENSORS, y).predict_proba(TENSORS)
    model = classifier(ByName, **params).fit(form, y)
    for other in [*KEYED, FRAME]:
        assert_allclose(model.predict_proba(other), expected, atol=1e-6)
    assert (expected[X[:, 0] > 1.5, 0] == 1).all()


@pytest.mark.parametrize("form", [FRAME, KEYED[-1]], ids=["frame", "records"])
def test_the_default_network_takes_any_form(form):
    expected = classifier(None).fit(FRAME, y).predict_proba(FRAME)
    model = classifier(None).fit(form, y)
    turned = FRAME[["b", "a", "c"]].to_dict("records")
    for other in [*KEYED, FRAME, turned]:
        assert_allclose(model.predict_proba(other), expected, atol=1e-5)
    model = classifier(None).fit(X, y)
    assert (model.predict(TensorDataset(torch.tensor(X))) == model.predict(X)).all()


def test_a_loader_gives_its_pairs_unless_it_samples_them():
    pairs = TensorDataset(torch.tensor(X), torch.tensor(y))
    model = classifier(Ending, module__end=nn.Identity())
    expected = model.fit(X, y).predict_proba(X)
    model.fit(DataLoader(pairs, 7, shuffle=True))
    assert_allclose(model.predict_proba(X), expected, atol=1e-6)
    with pytest.raises(ValueError, match="sampler or a collate_fn"):
        model.fit(DataLoader(pairs, 7, sampler=range(50)))


def entries(frame):
    return {name: torch.tensor(frame[name].to_numpy()) for name in "ab"}


@pytest.mark.parametrize("early_stopping", [False, True])
def test_a_dict_from_a_preprocessor_gives_the_fit_of_that_dict(early_stopping):
    plain = classifier(ByName, early_stopping=early_stopping)
    plain.fit(entries(FRAME), y, X_unlabeled=(entries(FRAME),))
    model = classifier(
        ByName, early_stopping=early_stopping, preprocessor=FunctionTransformer(entries)
    ).fit(FRAME, y, X_unlabeled=(FRAME,))
    assert_allclose(model.predict_proba(FRAME), plain.predict_proba(entries(FRAME)))
    with pytest.raises(ValueError, match="returns a dict"):
        model.set_params(module=None).fit(FRAME, y)


@pytest.mark.parametrize(
    "rule",
    [
        lambda p: p.sum(1),
        lambda p: 1 - p,
        torch.exp,
        lambda p: p.log(),
        lambda p: p.log.T,
    ],
)
def test_a_function_that_takes_p_for_a_tensor_is_told_so(rule):
    with pytest.raises(ValueError, match=r"no tensors.*p\.tensor"):
        classifier(None, constraints=lambda p: rule(p)).fit(X, y)


def test_a_trained_regressor_stays_in_its_units_after_a_shift():
    rows = np.random.default_rng(0).normal(size=(100, 1)).astype(np.float32)
    module = nn.Linear(1, 1)
    nn.init.constant_(module.weight, 10)
    nn.init.constant_(module.bias, 50)
    model = ConstrainedNeuralRegressor(module=module, max_epochs=1)
    predicted = model.fit(rows, 10 * rows[:, 0] + 65).predict(rows)
    np.testing.assert_allclose(predicted, 10 * rows[:, 0] + 50, atol=1)


def test_a_bounded_ending_that_is_far_too_small_is_refused():
    class Positive(nn.Linear):
        def forward(self, x):
            return nn.functional.softplus(super().forward(x)) + 1e-6

    rows = np.random.default_rng(0).random((50, 1)).astype(np.float32)
    with pytest.raises(ValueError, match="Scale its result"):
        ConstrainedNeuralRegressor(module=Positive(1, 1)).fit(rows, 1e4 * rows[:, 0])


def test_a_dict_with_a_matrix_is_split_and_its_rows_may_come_as_json():
    class Keyed(nn.Linear):
        def forward(self, a):
            return super().forward(a)

    a = np.random.default_rng(0).normal(size=(60, 2)).astype(np.float32)
    model = ConstrainedNeuralClassifier(
        module=Keyed(2, 2), max_epochs=2, early_stopping=True
    )
    predicted = model.fit({"a": a}, a[:, 0] > 0).predict({"a": a})
    assert (model.predict([{"a": x} for x in a.tolist()]) == predicted).all()
    with pytest.raises(ValueError, match=r"X\[1\] lacks the entry 'a'"):
        model.predict([{"a": a[0]}, {"b": a[1]}])
