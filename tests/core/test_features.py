"""Rules and heads are values, and a fitted model knows what it was fitted under."""

import dataclasses
import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
import torch
from examples import classifier, make_chunks, parser, tagger
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from skorch import callbacks

from sklearn_constrained import (
    ConstrainedClassifier,
    ConstrainedNeuralRegressor,
    ConstrainedRegressor,
    load,
)
from sklearn_constrained._logic.text import grammar
from sklearn_constrained.constraints import Column, MinRecall, Predicate, TrainOnly
from sklearn_constrained.datasets import make_treebank
from sklearn_constrained.metrics import make_violation_scorer

pytestmark = pytest.mark.filterwarnings(
    "ignore:The gold labels", "ignore:.*cannot be promised", "ignore:The model misses"
)

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(300, 2)).astype("float32"), columns=["a", "b"])
y = (X.a + rng.logistic(size=300) > 0.5).astype(int).to_numpy()
RECALL, HARD_RULE = "min_recall(1, 0.8)", "b < -1 -> not 1"
WATCHED = {"early_stopping": True, "scoring": make_violation_scorer()}


def no_1_if_b_is_high(p):
    return p[1] * p.mask("b > 1")


def with_text(kind):
    if kind == "classifier":
        rules = [HARD_RULE, RECALL, "increasing(a)", "usually(a > 1 -> 1)"]
        return classifier(constraints=rules, **WATCHED), X, y
    if kind == "folds":
        return classifier(constraints=[RECALL, HARD_RULE], max_epochs=1), X, y
    if kind == "regressor":
        rules = ["b <= 1", "increasing(a)"]
        model = ConstrainedNeuralRegressor(constraints=rules, max_epochs=2, **WATCHED)
        return model, X[["a"]], X[["b"]]
    if kind == "tagger":
        return tagger(constraints=["valid_transitions()"], **WATCHED), *make_chunks()
    if kind == "parser":
        return parser(constraints=["leaf([det])"], **WATCHED), *make_treebank(20)
    if kind == "wrapper":
        rules = [RECALL, HARD_RULE]
        return ConstrainedClassifier(LogisticRegression(), constraints=rules), X, y
    inner = ConstrainedNeuralRegressor(max_epochs=1)
    return ConstrainedRegressor(inner, constraints=["b <= 1"]), X[["a"]], X[["b"]]


@pytest.mark.parametrize(
    "kind",
    ["classifier", "folds", "regressor", "tagger", "parser", "wrapper", "numbers"],
)
def test_a_fit_and_its_predictions_parse_each_rule_once(kind, monkeypatch):
    model, X, y = with_text(kind)
    parsed = []
    parse = grammar._Parser.rule
    monkeypatch.setattr(grammar._Parser, "rule", lambda x: parsed.append(x) or parse(x))
    model.fit(X, y).score(X, y)
    assert len(parsed) == len(model.constraints)


def test_a_head_and_its_rules_cannot_be_written_to(task):
    model, X, y = task
    head = model.fit(X, y).net_.head
    for value, name in [
        (head, "found"),
        (head.loss, "cost"),
        (head.choices, "enforces"),
        (head.choices.rules, "anything"),
        (head.valid.rules, "rules"),
    ]:
        with pytest.raises((dataclasses.FrozenInstanceError, AttributeError)):
            setattr(value, name, None)
    found = dict(head.found)
    model.set_params(warm_start=True).fit(X, y)
    np.testing.assert_equal(dict(head.found), found)


@pytest.fixture(params=["network", "wrapper"])
def make(request):
    def make(rules):
        if request.param == "network":
            return classifier(constraints=rules, alpha_w=0.03).fit(X, y)
        inner = LogisticRegression()
        return ConstrainedClassifier(inner, constraints=rules, random_state=0).fit(X, y)

    return make


@pytest.mark.parametrize(
    "change",
    [
        {"threshold": 0.7},
        {"constraints": [RECALL]},
        {"constraints": [RECALL, "b < 0 -> not 1"]},
        {"constraints": ["min_recall(1, 0.9)", HARD_RULE]},
        {"constraints": [RECALL, HARD_RULE, "max_rate(1, 0.9)"]},
    ],
)
def test_a_change_that_could_undo_a_rate_asks_for_a_fit(make, change, tmp_path):
    model = make([RECALL, HARD_RULE])
    predicted, params = model.predict(X), model.get_params(deep=False)
    model.set_params(**change).save(tmp_path / "model")
    for changed in (model, load(tmp_path / "model")):
        with pytest.raises(ValueError, match=r"acts in the fit.*Fit again"):
            changed.predict(X)
        changed.set_params(**{name: params[name] for name in change})
        np.testing.assert_array_equal(changed.predict(X), predicted)


def test_enforcing_a_function_after_the_fit_could_undo_a_rate():
    model = classifier(constraints=[RECALL, no_1_if_b_is_high]).fit(X, y)
    with pytest.raises(ValueError, match="Fit again"):
        model.set_params(inference="constrained").predict(X)


@pytest.mark.parametrize("rules", [None, TrainOnly(RECALL)])
def test_a_price_goes_with_its_rule(make, rules):
    model = make(RECALL)
    likeliest = model.predict_proba(X).argmax(1)
    assert (model.predict(X) != likeliest).any()
    model.set_params(constraints=rules)
    np.testing.assert_array_equal(model.predict(X), likeliest)


def test_offsets_go_with_their_class_shares():
    rule = "class_shares({0: 0.1, 1: 0.9})"
    model = classifier(constraints=rule, alpha_w=0.03).fit(X, y)
    plain = clone(model).set_params(constraints=None).fit(X, y)
    assert model.predict(X).mean() == pytest.approx(0.9, abs=0.03)
    model.set_params(constraints=None)
    np.testing.assert_array_equal(model.predict_proba(X), plain.predict_proba(X))


@pytest.mark.parametrize(("before", "after"), [("auto", "argmax"), ("argmax", "auto")])
def test_a_rate_needs_the_rules_that_its_fit_enforced(before, after):
    model = classifier(constraints=[RECALL, HARD_RULE], inference=before).fit(X, y)
    with pytest.raises(ValueError, match="Fit again"):
        model.set_params(inference=after).predict(X)
    alone = classifier(constraints=RECALL, inference=before).fit(X, y)
    predicted = alone.predict(X)
    np.testing.assert_array_equal(
        alone.set_params(inference=after).predict(X), predicted
    )
    with pytest.raises(ValueError, match="Fit again"):
        alone.set_params(threshold=0.9).predict(X)


def test_the_order_and_the_names_of_other_rules_do_not_matter_to_a_rate(make):
    model = make([RECALL, HARD_RULE, "b > 2 -> 1"])
    predicted = model.predict(X)
    model.set_params(constraints=["high: b > 2 -> 1", HARD_RULE, RECALL])
    np.testing.assert_array_equal(model.predict(X), predicted)


def no_1_above(limit):
    def capped(p):
        return p[1] * (p.context["b"] > limit)

    return capped


def test_a_function_of_the_same_name_is_another_rule(tmp_path):
    function = no_1_above(2)
    model = ConstrainedClassifier(LogisticRegression(), constraints=[RECALL, function])
    predicted = model.fit(X, y).predict(X)
    model.save(tmp_path / "model")
    for stored in (
        pickle.loads(pickle.dumps(model)),
        load(tmp_path / "model", constraints=function),
        load(tmp_path / "model").set_params(constraints=[RECALL, function]),
    ):
        np.testing.assert_array_equal(stored.predict(X), predicted)
    model.set_params(constraints=[RECALL, no_1_above(0)])
    for changed in (model, pickle.loads(pickle.dumps(model))):
        with pytest.raises(ValueError, match="Fit again"):
            changed.predict(X)


def test_a_monotone_rule_that_the_network_lacks_is_named():
    model = classifier(constraints="increasing(a)").fit(X, y)
    with pytest.raises(ValueError, match=r"^Decreasing\('a'\) is built into"):
        model.set_params(constraints="decreasing(a)").predict(X)


def test_class_shares_can_go_while_heuristics_stay():
    votes = ["usually(a > 1 -> 1)", "usually(a < 0 -> 0)"]
    model = classifier(
        constraints=[*votes, "class_shares({0: 0.1, 1: 0.9})"], alpha_w=0.03
    )
    assert model.fit(X, y).predict(X).mean() > 0.85
    assert model.set_params(constraints=votes).predict(X).mean() < 0.6


@pytest.mark.parametrize(
    ("kind", "rule"),
    [("tagger", "max_rate(O, 0.5)"), ("classifier", "per(a, at_most(1, 1))")],
)
def test_a_rule_that_only_a_fit_can_act_on_is_refused_after_it(kind, rule):
    model, X, y = with_text(kind)
    model.set_params(constraints=None, early_stopping=False).fit(X, y)
    with pytest.raises(ValueError, match="added after the fit"):
        model.set_params(constraints=rule).predict(X)


def test_the_wrapper_shows_the_group_of_a_rate_that_it_only_counts():
    rules = [RECALL, TrainOnly("demographic_parity(g, 0.1)")]
    model = ConstrainedClassifier(LogisticRegression(), constraints=rules)
    assert model.fit(X.assign(g=X.b > 0), y).estimator_.n_features_in_ == 3


def is_low(label, b):
    return not label or b < 2


def test_storing_a_model_is_no_change_of_its_rules(make, tmp_path):
    rules = [
        MinRecall(np.int64(1), np.float32(0.8)),
        Predicate(is_low, [1, Column("b")]),
        HARD_RULE,
    ]
    model = make(rules)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model", constraints=rules[1])
    for stored in (loaded, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(stored.predict(X), model.predict(X))


class Counting(callbacks.Callback):
    n_fits = 0

    def on_train_begin(self, net, **kwargs):
        Counting.n_fits += 1


def test_folds_repeat_a_callback_and_write_no_checkpoint(tmp_path):
    Counting.n_fits = 0
    written = []
    saver = callbacks.TrainEndCheckpoint(dirname=tmp_path, sink=written.append)
    scoring = callbacks.EpochScoring("accuracy")
    model = classifier(constraints=RECALL).fit(X, y, X_val=X, y_val=y)
    watched = clone(model).set_params(callbacks=[Counting, saver, scoring])
    watched.fit(X, y, X_val=X, y_val=y)
    assert Counting.n_fits == 5
    assert len(written) == 1
    assert watched.rates_ == model.rates_
    np.testing.assert_array_equal(watched.predict_proba(X), model.predict_proba(X))


def test_a_schedule_counts_epochs_and_so_takes_held_out_rows():
    schedule = callbacks.LRScheduler(
        torch.optim.lr_scheduler.OneCycleLR, max_lr=0.01, total_steps=4
    )
    settings = classifier(constraints=RECALL, callbacks=[schedule]).fit(X, y).settings_
    assert (settings.rate_folds, settings.n_held_out) == (0, 75)


def test_the_criterion_gives_the_penalty_and_stays_as_it_is(tmp_path):
    def capped(p):
        return p[1] - 0.6

    model = classifier(constraints=capped).fit(X, y)
    model.save(tmp_path / "model")
    (multiplier,) = model.multipliers_
    assert multiplier > 0
    for fitted in (model, load(tmp_path / "model", constraints=capped)):
        penalty = fitted.net_.criterion_(torch.tensor([[0.1, 0.9], [0.9, 0.1]]))
        assert penalty.item() == pytest.approx(multiplier * 0.3 / 2)
        assert fitted.multipliers_ == [multiplier]


@pytest.mark.parametrize(
    "rules", [RECALL, TrainOnly(RECALL), "class_shares({0: 0.5, 1: 0.5})"]
)
def test_a_fitted_model_keeps_no_training_data(rules):
    data = X.to_numpy().copy()
    model = classifier(constraints=rules, early_stopping=True)
    model.fit(data, y, X_unlabeled=data)
    reference = weakref.ref(data)
    del data
    gc.collect()
    assert reference() is None
