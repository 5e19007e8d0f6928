import pickle

import numpy as np
import pandas as pd
import pytest
from examples import ANIMAL_RULES, ANIMALS, classifier, make_animals
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import estimator_checks
from truth import logic_holds, random_logic_rule

from sklearn_constrained import ConstrainedClassifier
from sklearn_constrained import constraints as c
from sklearn_constrained.metrics import (
    make_violation_scorer,
    violation_report,
    violation_report_from_predictions,
)

X, Y = make_animals()
FRAME = pd.DataFrame(Y, columns=ANIMALS)


class Given(ClassifierMixin, BaseEstimator):
    """Its probabilities are X."""

    def fit(self, X, y):
        self.classes_ = np.arange(X.shape[1])
        return self

    def predict_proba(self, X):
        return X


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "inner", [LogisticRegression(), DecisionTreeClassifier(random_state=0)]
)
def test_all_estimator_checks_pass(inner):
    results = estimator_checks.check_estimator(
        ConstrainedClassifier(inner, constraints=[]), on_fail=None
    )
    assert len(results) >= 50
    assert [
        (r["check_name"], r["exception"]) for r in results if r["status"] == "failed"
    ] == []


@pytest.mark.parametrize(
    "inner",
    [
        OneVsRestClassifier(LogisticRegression()),
        OneVsRestClassifier(LinearSVC()),
        OneVsRestClassifier(DecisionTreeClassifier(max_depth=5, random_state=0)),
    ],
)
def test_label_sets_of_any_model_are_counted_and_enforced(inner):
    new = 2 * make_animals(300, seed=1)[0]
    predicted = inner.fit(X, FRAME).predict(new)
    expected = sum(
        not logic_holds(r, set(np.compress(row, ANIMALS)))
        for r in ANIMAL_RULES
        for row in predicted
    )
    assert (
        violation_report(
            inner, new, constraints=ANIMAL_RULES, label_names=ANIMALS
        ).total
        == expected
        > 0
    )
    frame = pd.DataFrame(predicted, columns=ANIMALS)
    assert (
        violation_report_from_predictions(frame, constraints=ANIMAL_RULES).total
        == expected
    )
    model = ConstrainedClassifier(FrozenEstimator(inner), constraints=ANIMAL_RULES).fit(
        X, FRAME
    )
    assert violation_report(pickle.loads(pickle.dumps(model)), new).total == 0
    assert (model.predict(new) != predicted).any(1).sum() <= expected
    assert (model.predict_top_k(new, 2)[:, 0] == model.predict(new)).all()


def test_probabilities_are_the_nearest_under_the_inequalities():
    p = np.random.default_rng(0).random((10, 4))
    found = (
        ConstrainedClassifier(Given(), constraints=ANIMAL_RULES)
        .fit(p, FRAME[:10])
        .predict_proba(p)
    )
    limits = optimize.LinearConstraint(
        [[1, -1, 0, 0], [0, 1, 0, -1], [0, 1, 1, 0]], ub=[0, 0, 1]
    )
    for own, row in zip(found, p, strict=True):
        best = optimize.minimize(
            lambda x, row=row: ((x - row) ** 2).sum(),
            row,
            constraints=limits,
            tol=1e-12,
        )
        assert_allclose(own, best.x, atol=1e-5)


@pytest.mark.filterwarnings("ignore:The constraints make")
@pytest.mark.parametrize("seed", range(12))
def test_no_squared_error_rises_for_any_valid_output(seed):
    rng = np.random.default_rng(seed)
    rule, p = random_logic_rule(rng, list(range(4))), rng.random((30, 4))
    valid = np.array(
        [
            row
            for row in np.ndindex(2, 2, 2, 2)
            if logic_holds(rule, set(np.flatnonzero(row)))
        ]
    )
    found = (
        ConstrainedClassifier(Given(), constraints=rule).fit(p, Y[:30]).predict_proba(p)
    )
    after, before = (((own[:, None] - valid) ** 2).sum(-1) for own in (found, p))
    assert (after <= before + 1e-9).all()


def test_rules_read_the_raw_columns_around_a_pipeline():
    table = pd.DataFrame(
        {"age": 40 + 20 * X[:, 0], "land": np.where(X[:, 1] > 0, "DE", "FR")}
    )
    y = np.array(["low", "mid", "high"])[Y[:, 1] + Y[:, 3]]
    columns = make_column_transformer(
        (StandardScaler(), ["age"]), (OneHotEncoder(), ["land"])
    )
    pipeline = make_pipeline(columns, HistGradientBoostingClassifier(max_iter=5)).fit(
        table, y
    )
    rule, is_bound = (
        "age < 50 and land == DE -> not high",
        (table.age < 50) & (table.land == "DE"),
    )
    assert (
        violation_report(pipeline, table, constraints=rule).total
        == (pipeline.predict(table)[is_bound] == "high").sum()
        > 0
    )
    model = ConstrainedClassifier(pipeline, constraints=rule).fit(table, y)
    assert "high" not in model.predict(table)[is_bound]
    before, after = pipeline.predict_proba(table), model.predict_proba(table)
    assert_allclose(after[is_bound], (before + before[:, :1] / 2)[is_bound] * [0, 1, 1])
    assert_allclose(after[~is_bound], before[~is_bound])


def test_several_outputs():
    y = pd.DataFrame(
        {
            "kind": np.where(Y[:, 1], "dog", "other"),
            "age": np.where(Y[:, 0], "young", "old"),
        }
    )
    forest, rule = (
        RandomForestClassifier(2, random_state=0),
        "age == young <-> kind == dog",
    )
    assert violation_report(forest.fit(X, y), X, y, constraints=rule).total > 0
    model = ConstrainedClassifier(forest, constraints=rule).fit(X, y)
    assert violation_report(model, X).total == 0
    kind, age = model.predict_proba(X)
    assert_allclose(kind, age[:, ::-1], atol=1e-9)
    assert_allclose(kind.sum(1), 1)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda net: CalibratedClassifierCV(net, cv=2),
        lambda net: TunedThresholdClassifierCV(net, cv=2),
        lambda net: FixedThresholdClassifier(net, threshold=0.3),
    ],
)
def test_a_wrapper_is_judged_by_its_own_predictions(wrap):
    model = wrap(classifier(constraints=c.TrainOnly(c.MaxRate(1, 1.0)))).fit(X, Y[:, 1])
    assert (
        make_violation_scorer("not 1", normalize=False)(model, X)
        == -model.predict(X).sum()
    )
    assert next(iter(violation_report(model, X).values())).gap == pytest.approx(
        model.predict(X).mean()
    )


def test_threshold_may_differ_by_label_and_be_searched():
    p = np.full((2, 4), 0.4)
    model = ConstrainedClassifier(
        Given(), constraints=ANIMAL_RULES, threshold={"animal": 0.3}
    ).fit(p, FRAME[:2])
    assert model.predict(p)[0].tolist() == [0, 0, 0, 1]
    model.set_params(estimator=OneVsRestClassifier(LogisticRegression()))
    assert GridSearchCV(model, {"threshold": [0.5, 0.99]}, cv=2).fit(
        X, FRAME
    ).best_params_ == {"threshold": 0.5}


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (
            c.ClassShares({0: 0.5, 1: 0.5}),
            "cannot enforce the constraint ClassShares",
        ),
        (c.ValidTransitions(), "rule for ConstrainedSequenceTagger"),
    ],
)
def test_what_cannot_be_enforced_is_refused_by_name(rule, message):
    with pytest.raises(ValueError, match=message):
        ConstrainedClassifier(LogisticRegression(), constraints=rule).fit(X, Y[:, 1])


@pytest.mark.parametrize("threshold", [0.2, np.float32(0.8)])
@pytest.mark.parametrize("inner", [LogisticRegression(), LinearSVC()])
@pytest.mark.parametrize("rule", [[], c.Hierarchy([("yes", "any"), ("no", "any")])])
def test_threshold_decides_between_two_classes(threshold, inner, rule):
    y = np.where(Y[:, 1], "yes", "no")
    model = ConstrainedClassifier(inner, constraints=rule, threshold=threshold)
    margins = model.fit(X, y).estimator_.decision_function(X)
    is_above = 1 / (1 + np.exp(-margins)) > threshold
    assert (is_above != (margins > 0)).any()
    assert ((model.predict(X) == "yes") == is_above).all()
