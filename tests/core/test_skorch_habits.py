"""Modules, inputs and parameters as a skorch user brings them."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import EarlyStopping, LRScheduler
from skorch.helper import SliceDataset, SliceDict
from torch import nn
from torch.utils.data import Dataset, IterableDataset, TensorDataset

from sklearn_constrained import (
    ConstrainedNeuralClassifier,
    ConstrainedNeuralRegressor,
    load,
)
from sklearn_constrained.metrics import make_violation_scorer, violation_report

X = np.random.default_rng(0).normal(size=(120, 4)).astype("float32")
y = (X[:, 0] > 0).astype(int)
PAIRS = TensorDataset(torch.tensor(X), torch.tensor(y))


def classifier(module, **params):
    defaults = {"max_epochs": 8, "alpha_w": 0.05, "random_state": 0}
    return ConstrainedNeuralClassifier(module=module, **defaults | params)


def linear(width):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Linear(4, width)


class Ending(nn.Module):
    def __init__(self, end, n_outputs):
        super().__init__()
        self.layer, self.end = linear(n_outputs), end

    def forward(self, x):
        return self.end(self.layer(x))


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.bag, self.layer = nn.EmbeddingBag(5, 1), nn.Linear(4, 1)

    def forward(self, ids, amounts):
        return self.bag(ids) + self.layer(amounts)


@pytest.mark.parametrize(
    ("end", "width", "targets", "returns"),
    [
        (nn.Softmax(-1), 4, X.argmax(1), "softmax"),
        (nn.Softmax(-1), 2, y, "softmax"),
        (nn.LogSoftmax(-1), 4, X.argmax(1), "logits"),
        (nn.Sigmoid(), 4, X > 0, "sigmoid"),
        (lambda x: x.sigmoid()[:, 0], 1, y, "sigmoid"),
        (lambda x: (x, None), 2, y, "logits"),
        (lambda x: {"loss": None, "logits": x}, 1, y, "logits"),
    ],
)
def test_any_ending_gives_the_probabilities_of_the_bare_logits(
    end, width, targets, returns
):
    model = classifier(Ending(end, width)).fit(X, targets)
    expected = classifier(linear(width)).fit(X, targets).predict_proba(X)
    assert model.settings_.returns == returns
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-3)
    assert model.score(X, targets) > 0.8


@pytest.mark.parametrize("end", [nn.Softmax(-1), nn.LogSoftmax(-1)])
def test_a_softmax_over_n_outputs_gets_a_score_for_each_of_two_classes(end):
    assert classifier(Ending, module__end=end).fit(X, y).score(X, y) > 0.9


def test_logits_that_start_between_0_and_1_are_no_probabilities():
    layer = linear(1)
    layer.weight.data.zero_(), layer.bias.data.fill_(0.5)
    assert classifier(layer).fit(X, y).settings_.returns == "logits"


def test_whole_numbers_become_floats_only_for_a_module_that_needs_it():
    counts = (10 * X).astype(int)
    model = classifier(linear(1)).fit(counts, y)
    assert not model.settings_.keeps_integers
    assert model.score(counts, y) > 0.9


@pytest.mark.parametrize("dtype", [int, np.float32])
def test_the_teacher_changes_no_id(dtype):
    seen = set()

    class Bag(nn.EmbeddingBag):
        def forward(self, ids):
            seen.update(ids.flatten().tolist())
            return super().forward(ids.long())

    ids = np.random.default_rng(0).choice([3, 7], (120, 200)).astype(dtype)
    classifier(Bag(8, 1), max_epochs=2).fit(ids, y, X_unlabeled=(ids,))
    assert seen == {3, 7}


def test_a_dict_serves_rules_searches_and_files(tmp_path):
    entries = SliceDict(
        ids=np.arange(240).reshape(120, 2) % 5, amounts=X, age=np.arange(120)
    )
    model = classifier(
        TwoInputs,
        constraints="age < 18 -> not yes",
        context_columns=["age"],
        early_stopping=True,
    )
    labels = np.where(y & (entries["age"] >= 18), "yes", "no")
    scoring = {"score": "accuracy", "broken": make_violation_scorer()}
    search = GridSearchCV(
        model,
        {"alpha_w": [0.05, 0.1]},
        scoring=scoring,
        refit="score",
        cv=2,
        error_score="raise",
    )
    best = search.fit(entries, labels, X_unlabeled=(entries,)).best_estimator_
    assert (best.predict(entries)[:18] == "no").all()
    assert best.score(entries[18:], labels[18:]) > 0.85
    assert violation_report(search, entries).total == 0
    best.save(tmp_path / "model")
    reordered = dict(reversed(dict(entries).items()))
    for copy in (
        load(tmp_path / "model", module=TwoInputs),
        pickle.loads(pickle.dumps(best)),
    ):
        np.testing.assert_array_equal(
            copy.predict_proba(reordered), best.predict_proba(entries)
        )


@pytest.mark.parametrize(
    "data", [(PAIRS,), (PAIRS, y), (SliceDataset(PAIRS), SliceDataset(PAIRS, 1))]
)
def test_a_dataset_gives_the_fit_of_its_arrays(data):
    expected = (
        classifier(linear(1))
        .fit(X, y, X_val=X, y_val=y, X_unlabeled=X)
        .predict_proba(X)
    )
    model = classifier(linear(1)).fit(
        *data, X_val=PAIRS, X_unlabeled=TensorDataset(torch.tensor(X))
    )
    np.testing.assert_allclose(model.predict_proba(data[0]), expected, atol=1e-6)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-6)


@pytest.mark.parametrize("data", [(PAIRS,), (SliceDataset(PAIRS), y)])
def test_a_search_takes_a_dataset(data):
    search = GridSearchCV(
        classifier(linear(1)), {"alpha_w": [1e-6, 0.1]}, cv=2, error_score="raise"
    )
    assert search.fit(*data).best_score_ > 0.9


def test_a_regressor_takes_its_targets_from_pairs():
    pairs = TensorDataset(torch.tensor(X), torch.tensor(X[:, 0]))
    model = ConstrainedNeuralRegressor(module=linear(1), alpha_w=0.05, max_epochs=30)
    assert model.fit(pairs).score(pairs) > 0.95


def test_a_dataset_is_read_anew_in_each_epoch():
    reads = np.zeros(len(X), int)

    class Counting(Dataset):
        def __len__(self):
            return len(X)

        def __getitem__(self, i):
            reads[i] += 1
            return X[i]

    classifier(linear(1), max_epochs=3).fit(Counting(), y)
    assert reads.min() == np.median(reads) == 3


class Stream(IterableDataset):
    def __iter__(self):
        return iter(X)


@pytest.mark.parametrize(
    ("module", "data", "message"),
    [
        (TwoInputs, {"ids": X[:5], "amounts": X}, "lengths {'amounts': 120, 'ids': 5}"),
        (TwoInputs, {"ids": [[1], [1, 2]]}, "'ids' differ in length"),
        (TwoInputs, {"ids": X, "amounts": X, "age": y}, "'age'.*context_columns"),
        (linear(1), Stream(), "iterable Dataset"),
        (linear(1), TensorDataset(*[torch.tensor(X)] * 3), "3 parts"),
        (linear(3), X, r"\(batch, 1\) or \(batch, 2\).*\(4, 3\)"),
        (None, PAIRS, "needs a module of your own"),
    ],
)
def test_bad_input_is_named(module, data, message):
    with pytest.raises(ValueError, match=message):
        classifier(module).fit(data, y)


def test_a_parameter_of_a_callback_is_set_on_a_copy():
    schedule = LRScheduler("StepLR", step_size=1, gamma=0.1)
    model = classifier(
        None, callbacks=[schedule], max_epochs=2, callbacks__LRScheduler__gamma=0.5
    )
    assert model.fit(X, y).history_[-1, "event_lr"] == pytest.approx(0.025)
    assert schedule.gamma == 0.1
    with pytest.raises(ValueError, match="one callback named 'other'"):
        model.set_params(callbacks__other__gamma=1)


def test_the_patience_of_the_users_early_stopping_decides():
    stopping = EarlyStopping(patience=15, threshold=10, threshold_mode="abs")
    model = classifier(
        None,
        callbacks=[stopping],
        early_stopping=True,
        n_iter_no_change=1,
        max_epochs=40,
    )
    assert model.fit(X, y).n_iter_ == 16


@pytest.mark.parametrize(
    ("name", "ours"),
    [
        ("lr", "alpha_w"),
        ("criterion", "rescaling"),
        ("train_split", "X_val"),
        ("iterator_train__shuffle", "batch_size"),
        ("history", "history_"),
        ("module_", "net_.module_"),
    ],
)
def test_skorchs_names_lead_to_ours(name, ours):
    with pytest.raises(TypeError, match=ours):
        ConstrainedNeuralClassifier(**{name: 1})
    with pytest.raises(ValueError, match=ours):
        ConstrainedNeuralClassifier().set_params(**{name: 1})
    with pytest.raises(AttributeError, match=ours):
        getattr(ConstrainedNeuralClassifier(), name)
