"""The decision layer, against the rule's own arithmetic and the same fit without it."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from torch import nn

from sklearn_constrained import ConstrainedNeuralClassifier, load
from sklearn_constrained.constraints import TrainOnly
from sklearn_constrained.metrics import explain_predictions

LABELS = list("abcd")


def exactly_one(p):
    return (p.tensor.sum(1) - 1).abs()


def noisy_classes(n_rows, seed=0):
    """One of four labels holds, and the features leave much doubt about which."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4)).astype(np.float32)
    return X, np.eye(4, dtype=int)[(X + rng.normal(size=X.shape)).argmax(1)]


X, Y = noisy_classes(600)
X_NEW, Y_NEW = noisy_classes(2000, 1)


def new_model(**params):
    own = {"constraints": exactly_one, "label_names": LABELS, "max_epochs": 40}
    return ConstrainedNeuralClassifier(random_state=0, **own | params)


def invalid(predicted):
    return (np.asarray(predicted).sum(1) != 1).mean()


def under(model, inference):
    return copy.copy(model).set_params(inference=inference)


@pytest.fixture(scope="module")
def model():
    return new_model().fit(X, Y)


def test_new_rows_obey_and_get_the_best_valid_output(model):
    assert model.settings_.decision_layer
    assert invalid(under(model, "argmax").predict(X_NEW)) > 0.2
    predicted = model.predict(X_NEW)
    assert invalid(predicted) < 0.02
    best = np.eye(4)[model.predict_proba(X_NEW).argmax(1)]
    assert (predicted == best).all(1).mean() > 0.9


def test_it_changes_no_probability_and_no_other_level_of_inference(model):
    without = clone(model).set_params(inference="argmax").fit(X, Y)
    assert without.decision_layer_ is None
    assert np.array_equal(model.predict_proba(X_NEW), without.predict_proba(X_NEW))
    for inference in "argmax", "constrained":
        own, other = (under(x, inference).predict(X_NEW) for x in (model, without))
        assert np.array_equal(own, other)


def test_a_row_gets_the_same_answer_alone(model):
    alone = [model.predict(row[None])[0] for row in X_NEW[:30]]
    assert np.array_equal(alone, model.predict(X_NEW[:30]))


def test_a_stored_model_obeys_without_the_function(model, tmp_path):
    model.save(tmp_path / "model")
    for stored in load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(stored.predict(X_NEW), model.predict(X_NEW))


def test_the_exported_network_obeys(model):
    network = nn.Sequential(model.net_.module_, model.decision_layer_)
    inputs = torch.from_numpy(X_NEW)
    batch = {0: torch.export.Dim("batch")}
    program = torch.export.export(network, (inputs[:5],), dynamic_shapes=(batch,))
    assert np.array_equal(program.module()(inputs) > 0, model.predict(X_NEW))


def test_it_goes_with_its_function(model):
    bare = under(model, "argmax").predict(X_NEW)
    for rules in None, TrainOnly(exactly_one):
        changed = copy.copy(model).set_params(constraints=rules)
        assert np.array_equal(changed.predict(X_NEW), bare)


def test_an_explanation_names_it_where_it_changed_the_answer(model):
    rows = X_NEW[:50]
    is_changed = (model.predict(rows) != under(model, "argmax").predict(rows)).any(1)
    told = explain_predictions(model, rows)["rules"]
    assert is_changed.any()
    assert ["decision layer" in x for x in told] == is_changed.tolist()


def test_further_training_keeps_the_model_obeying(model):
    stepped = copy.deepcopy(model).partial_fit(X[:50], Y[:50])
    continued = copy.deepcopy(model).set_params(warm_start=True).fit(X, Y)
    for trained in stepped, continued:
        assert trained.settings_.decision_layer
        assert invalid(trained.predict(X_NEW)) < 0.02


@pytest.mark.parametrize(
    "params",
    [
        {"threshold": 0.3},
        {"rescaling": "margin"},
        {"module": nn.Linear(4, 4), "alpha_w": 0.03, "alpha_lambda": 0.0},
        {"early_stopping": True, "n_iter_no_change": 30},
        {"max_epochs": "auto"},
    ],
    ids=lambda params: next(iter(params)),
)
def test_it_works_beside_other_parameters(params):
    assert invalid(new_model(**params).fit(X, Y).predict(X_NEW)) < 0.03


@pytest.mark.parametrize("rule", ["x > 0 -> not a", "at_most(1, a, b)"])
def test_built_in_rules_still_always_hold(rule):
    table, new = (pd.DataFrame(x, columns=list("wxyz")) for x in (X, X_NEW))
    is_kept = (table["x"] <= 0) | (Y[:, 0] == 0)
    model = new_model(constraints=[exactly_one, rule])
    predicted = np.asarray(model.fit(table[is_kept], Y[is_kept]).predict(new))
    rival = new["x"] > 0 if "->" in rule else predicted[:, 1]
    assert not (predicted[:, 0] * rival).any()
    assert invalid(predicted) < 0.05


def test_it_serves_several_outputs():
    def differ(p):
        return p[[("a", k) for k in range(3)]] + p[[("b", k) for k in range(3)]] - 1

    noise = np.random.default_rng(0).normal(size=(600, 3))
    first_two = pd.DataFrame(
        np.argsort(X[:, :3] + 2 * noise)[:, :2], columns=["a", "b"]
    )
    model = new_model(constraints=differ, label_names=None).fit(X, first_two)
    with_layer, bare = (
        np.equal(*np.asarray(x.predict(X_NEW)).T).mean()
        for x in (model, under(model, "argmax"))
    )
    assert with_layer < bare / 3


def test_it_serves_a_taxonomy():
    def one_leaf(p):
        return (p[LABELS].sum(1) - 1).abs()

    labels = np.column_stack([Y, Y[:, :2].max(1)])
    model = new_model(
        constraints=[one_leaf, "a -> ab", "b -> ab"], label_names=[*LABELS, "ab"]
    )
    predicted = model.fit(X, labels).predict(X_NEW)
    assert invalid(predicted[:, :4]) < 0.03
    assert (predicted[:, :2].max(1) <= predicted[:, 4]).all()


def never_broken(p):
    return p.tensor - 2


def never_a(p):
    return p["a"]


def reads_the_input(p):
    return exactly_one(p) * (p.inputs[:, 0] > 0)


def reads_other_rows(p):
    return p["a"] - p["a"].mean() - 0.9


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("params", "reason"),
    [
        ({"constraints": never_broken}, "No probe breaks"),
        ({"constraints": never_a}, "labels often break"),
        ({"constraints": reads_the_input}, "reads more"),
        ({"constraints": reads_other_rows}, "reads more"),
        ({"constraints": [exactly_one, "max_rate(a, 0.1)"]}, "another rule"),
        ({"constraints": [exactly_one, "increasing(x0, a)"]}, "another rule"),
        ({"max_epochs": 1}, "too short"),
    ],
)
def test_it_stays_out_and_says_why(params, reason):
    table = pd.DataFrame(X).add_prefix("x")
    model = new_model(**{"max_epochs": 20} | params).fit(table, Y)
    assert not model.settings_.decision_layer
    assert reason in model.settings_.decision_layer_reason
    assert model.decision_layer_ is None


def test_it_never_outlives_its_function_under_another_of_that_name():
    def exactly(count):
        return lambda p: (p.tensor.sum(1) - count).abs()

    model = new_model(constraints=exactly(1)).fit(X, Y)
    bare = under(model, "argmax").predict(X_NEW)
    assert invalid(model.predict(X_NEW)) < invalid(bare)
    assert (model.set_params(constraints=exactly(3)).predict(X_NEW) == bare).all()
    assert model.partial_fit(X[:20], 1 - Y[:20]).decision_layer_ is None


def test_a_module_that_returns_probabilities_in_a_tuple_is_exported_with_it():
    class Own(nn.Linear):
        def forward(self, x):
            return super().forward(x).sigmoid(), x

    model = new_model(module=Own(4, 4), alpha_w=0.01).fit(X, Y)
    rows = torch.from_numpy(X_NEW)
    whole = nn.Sequential(model.net_.module_, model.decision_layer_)
    exported = torch.export.export(whole, (rows,)).module()
    assert ((exported(rows) > 0).numpy() == model.predict(X_NEW)).all()


def test_the_default_penalty_leaves_a_linear_module_its_probabilities():
    def fitted(rule):
        torch.manual_seed(0)
        return new_model(module=nn.Linear(4, 4), alpha_w=0.01, constraints=rule).fit(
            X, Y
        )

    ruled = fitted(exactly_one)
    assert ruled.settings_.light_penalty == ["exactly_one"]
    difference = ruled.predict_proba(X_NEW) - fitted(None).predict_proba(X_NEW)
    assert abs(difference).mean() < 0.05
    assert (
        not new_model(max_epochs=1)
        .fit(X, Y, X_unlabeled=X_NEW)
        .settings_.get("light_penalty")
    )
