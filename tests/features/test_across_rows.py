"""`Per` against enumeration of whole tables."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.neighbors import KNeighborsClassifier

from sklearn_constrained import ConstrainedClassifier, ConstrainedNeuralClassifier, load
from sklearn_constrained.metrics import (
    explain_predictions,
    make_violation_scorer,
    violation_report,
)

COUNTS = {
    "at_most(1, b)": (0, 1),
    "at_most(2, b)": (0, 2),
    "exactly_one(b)": (1, 1),
    "at_least_one(b)": (1, 9),
}


class Given(ClassifierMixin, BaseEstimator):
    """Reads its probabilities from X."""

    def fit(self, X, y):
        assert not X["left"].any()
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return X[[f"p_{x}" for x in self.classes_]].to_numpy()

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(1)]


def table(seed, classes="abc", n=6):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        rng.dirichlet(np.ones(len(classes)), n), columns=[f"p_{x}" for x in classes]
    )
    return X.assign(
        left=rng.integers(2, size=n),
        right=rng.integers(3, size=n),
        age=rng.integers(10, 60, n),
    )


def fitted(rules, classes="abc"):
    """The labels ignore the rules, so that it learns nothing from rivals."""
    return ConstrainedClassifier(Given(), constraints=rules).fit(
        table(0, classes, 60).assign(left=np.arange(60).clip(30)),
        np.resize(list(classes), 60),
    )


def enumerated(X, counts):
    tables = np.array(list(itertools.product(range(3), repeat=len(X))))
    is_valid = np.ones(len(tables), bool)
    for column, label, (low, high) in counts:
        for rows in X.groupby(column).indices.values():
            n = (tables[:, rows] == label).sum(1)
            is_valid &= (low <= n) & (n <= high)
    return tables, X.to_numpy()[np.arange(len(X)), tables].prod(1) * is_valid


@pytest.mark.parametrize("count", COUNTS)
def test_one_column_is_exact(count):
    model = fitted(f"per(left, {count})")
    for X in map(table, range(5)):
        tables, weights = enumerated(X, [("left", 1, COUNTS[count])])
        assert model.predict(X).tolist() == ["abc"[i] for i in tables[weights.argmax()]]
        expected = np.tensordot(weights / weights.sum(), np.eye(3)[tables], 1)
        np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-9)


@pytest.mark.parametrize(("count", "other"), list(itertools.product(COUNTS, "bc")))
def test_several_rules_give_the_best_valid_table_in_any_order(count, other):
    model = fitted(
        f"per(left, {count})\nper(right, at_most(1, {other}))\nage < 25 -> not b"
    )
    for X in map(table, range(6)):
        tables, weights = enumerated(
            X, [("left", 1, COUNTS[count]), ("right", "abc".index(other), (0, 1))]
        )
        weights *= (tables[:, X["age"] < 25] != 1).all(1)
        if not weights.any():
            with pytest.raises(
                ValueError,
                match=r"The group \d of (left|right) has no valid answer under Per",
            ):
                model.predict(X)
            continue
        best = ["abc"[i] for i in tables[weights.argmax()]]
        assert (
            model.predict(X).tolist() == model.predict(X[::-1])[::-1].tolist() == best
        )
        assert not model.predict_proba(X)[X["age"] < 25, 1].round(12).any()


def test_a_label_of_a_set_is_counted():
    X = table(0, n=40)
    Y = pd.DataFrame({"b": X["p_b"] > 0.3, "c": X["p_c"] > 0.3})
    model = ConstrainedClassifier(
        KNeighborsClassifier(), constraints="per(left, exactly_one(b))"
    ).fit(X, Y)
    assert model.predict(X)[:, 0].sum() == 2
    assert model.predict_proba(X)[:, 0].sum() == pytest.approx(2)


def pairs(n_queries, seed):
    """Each query has eight candidates, whose similarities share an offset, and one match."""
    rng = np.random.default_rng(seed)
    is_match = np.arange(8 * n_queries) % 8 == 0
    similarity = rng.normal(2.5 * is_match) + rng.normal(0, 2, n_queries).repeat(8)
    return pd.DataFrame(
        {"query": np.arange(8 * n_queries) // 8, "s": similarity}
    ), is_match


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_rivals_find_the_matches_that_single_rows_cannot(class_weight):
    linear = LogisticRegression(class_weight=class_weight)
    model = ConstrainedClassifier(linear, constraints="per(query, at_most(1, 1))")
    X, y = pairs(300, 0)
    model.fit(X, y.astype(int))
    new, gold = pairs(200, 1)
    predicted = model.predict(new)
    # The best candidate is the match in 85% of the queries.
    assert f1_score(gold, predicted) > 0.75
    assert model.predict_proba(new)[:, 1].reshape(-1, 8).sum(1).max() <= 1 + 1e-9
    alone = [model.predict(rows) for _, rows in new[:160].groupby("query")]
    assert (np.concatenate(alone) == predicted[:160]).all()
    own = model.estimator_.predict(new.assign(query=0))
    assert (
        model.set_params(constraints="per(query, at_most(8, 1))").predict(new) == own
    ).all()


def test_tied_rows_get_the_same_answer_in_any_call():
    model = fitted("per(left, at_most(2, b))", "ab")
    X = table(1, "ab", 200).assign(p_a=0.2, p_b=0.8, left=np.arange(200) % 20)
    assert (model.predict(X) == np.where(np.arange(200) < 40, "b", "a")).all()


def test_too_many_labels_are_refused_in_the_fit():
    with pytest.raises(ValueError, match="up to 6 labels"):
        fitted([f"per(left, at_most(1, {x}))" for x in "abcdefg"], "abcdefgh")


def test_reports_explanations_and_files(tmp_path):
    X = pd.DataFrame(
        {"day": [1, 1, 1, 2, 2, 3], "risk": [5.0, 4, 3, 2, -9, -8]},
        index=list("uvwxyz"),
    )
    y, rule = (
        np.where(X["risk"] > 0, "review", "pass"),
        {"capacity": "per(day, at_most(1, review))"},
    )
    plain = LogisticRegression().fit(X, y)
    report = violation_report(plain, X, constraints=rule)
    assert (report.total, report.instances("capacity").tolist()) == (1, [0, 1, 2])
    assert make_violation_scorer(rule)(plain, X) == -0.5
    model = ConstrainedClassifier(LogisticRegression(), constraints=rule).fit(X, y)
    assert violation_report(model, X, y)["capacity"].status == "guaranteed"
    assert explain_predictions(model, X)["rules"].tolist() == [
        [],
        ["capacity"],
        ["capacity"],
        [],
        [],
        [],
    ]
    model.save(tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("other", ["max_rate(b, 0.3)", "increasing(age, b)"])
def test_what_it_would_undo_is_refused(other):
    with pytest.raises(ValueError, match="cannot be promised beside Per"):
        fitted(f"per(left, at_most(1, b))\n{other}")


def test_the_network_names_the_wrapper():
    with pytest.raises(ValueError, match="ConstrainedClassifier"):
        ConstrainedNeuralClassifier(constraints="per(left, at_most(1, b))").fit(
            table(0), list("ababab")
        )


def test_three_columns_whose_relaxation_is_fractional_get_a_whole_answer():
    p = np.array([0.9, 0.8, 0.85])
    X = pd.DataFrame(
        {
            "p_a": 1 - p,
            "p_b": p,
            "left": [0, 0, 1],
            "right": [0, 1, 1],
            "age": [0, 1, 0],
        }
    )
    model = fitted([f"per({x}, at_most(1, b))" for x in ("left", "right", "age")], "ab")
    model.gets_offset_ = {}
    assert "".join(model.predict(X[table(0, "ab").columns])) == "baa"
