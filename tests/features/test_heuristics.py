"""`Usually` and `ClassShares`, with and without labels."""

import pickle

import numpy as np
import pandas as pd
import pytest
from examples import classifier, make_chunks, tagger
from numpy.testing import assert_array_equal
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from sklearn_constrained import ConstrainedClassifier, ConstrainedNeuralClassifier, load
from sklearn_constrained import constraints as c
from sklearn_constrained.metrics import (
    make_violation_scorer,
    violation_report,
    violation_report_from_predictions,
)

HINTS = """
usually(text contains "prize" -> spam)
usually(text matches "see you|thanks" -> ham, 0.9)
class_shares({spam: 0.25, ham: 0.75})
"""


def make_messages(n, seed=0):
    rng, words = np.random.default_rng(seed), {
        "spam": ["prize", "win", "cash", "now", "call", "free"],
        "ham": ["thanks", "see you", "lunch", "home", "mum", "later", "call"],
    }  # fmt: skip
    y = rng.permutation(np.resize(["spam", "ham", "ham", "ham"], n))
    return [" ".join(rng.choice(words[x], 3)) for x in y], y


TEXTS, Y = make_messages(400)


def from_texts(rules=HINTS, **params):
    return ConstrainedNeuralClassifier(
        constraints=rules, preprocessor=TfidfVectorizer(), random_state=0, **params
    )


def test_rules_alone_teach_words_that_they_do_not_name(tmp_path):
    model = from_texts().fit(TEXTS, None)
    model.save(tmp_path / "model")
    assert model.classes_.tolist() == ["ham", "spam"]
    assert model.score(*make_messages(200, 1)) > 0.95
    assert violation_report(model, TEXTS).total == 0
    for other in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert other.predict(["free cash", "lunch later"]).tolist() == ["spam", "ham"]
        assert_array_equal(other.predict_proba(TEXTS), model.predict_proba(TEXTS))


def test_hard_rules_hold_beside_heuristics_that_contradict_them_and_each_other():
    rules = [
        HINTS,
        'usually(text contains "prize" -> not spam, 0.6)',
        'text contains "call" -> ham',
    ]
    predicted = from_texts(rules, max_epochs=3).fit(pd.Series(TEXTS)).predict(TEXTS)
    assert set(predicted[["call" in x for x in TEXTS]]) == {"ham"}


def test_a_y_with_nothing_known_is_like_none():
    one, other = (
        from_texts(max_epochs=1, missing_label="?").fit(TEXTS, y)
        for y in (None, ["?"] * 400)
    )
    assert_array_equal(one.predict_proba(TEXTS), other.predict_proba(TEXTS))


def test_labels_take_the_weight_from_a_wrong_rule():
    rules = [HINTS, 'wrong: usually(text contains "lunch" -> spam, 0.95)']
    model = from_texts(rules).fit(TEXTS[:40], Y[:40], X_unlabeled=TEXTS[40:])
    n_against = sum("lunch" in x for x in TEXTS[:40])
    assert model.confidences_["wrong"] == pytest.approx(16 * 0.95 / (16 + n_against))
    assert model.score(TEXTS, Y) > 0.95
    assert (
        "wrong"
        in repr(violation_report(model, TEXTS, Y))
        .split("heuristics")[1]
        .splitlines()[3]
    )


def one_sided_fit(labelled_rows, **params):
    """Two overlapping classes, and heuristics that find far more of the common one."""
    rng = np.random.default_rng(0)
    y = (rng.random(3000) < 0.25).astype(int)
    X = rng.normal(size=(3000, 2)) + y[:, None]
    rules = ["usually(0 < 1.3 -> 0)", "usually(0 > 1.8 -> 1)"]
    few = labelled_rows(y)
    model = classifier(constraints=rules, max_epochs=30, **params)
    return model.fit(X[few], y[few], X_unlabeled=np.delete(X, few, 0)), X


def test_a_random_sample_of_labels_corrects_the_shares_of_the_votes():
    model, X = one_sided_fit(lambda y: np.arange(300))
    # The votes cut near 1.55, above which lie 0.75 * 0.06 + 0.25 * 0.29 = 0.12 of the rows.
    assert 0.18 < model.predict(X).mean() < 0.3


@pytest.mark.parametrize(
    ("labelled_rows", "params"),
    [
        (lambda y: np.r_[np.flatnonzero(y)[:50], np.flatnonzero(1 - y)[:50]], {}),
        (lambda y: np.arange(300), {"class_weight": {0: 1, 1: 9}}),
        (lambda y: np.arange(300), {"threshold": 0.1}),
    ],
)
def test_no_shares_are_taken_from_chosen_labels_or_against_a_setting(
    labelled_rows, params
):
    model, _ = one_sided_fit(labelled_rows, **params)
    assert "offsets" not in model.net_.head.found


def test_the_report_equals_one_worked_out_on_paper():
    X = pd.DataFrame({"a": [1, 1, 1, 0, 0], "b": [1, 0, 0, 1, 0]})
    rules = {
        "A": "usually(a == 1 -> x)",
        "B": "usually(b == 1 -> not x)",
        "C": "usually(a == 2 -> y)",
    }
    report = violation_report_from_predictions(
        list("xxyzz"), constraints=rules, X=X, y_true=list("xxxxz")
    )
    assert report.heuristics["A"] == pytest.approx((3 / 5, 1 / 3, 2 / 3, 1))
    assert report.heuristics["B"] == pytest.approx((2 / 5, 1 / 2, 1 / 2, 0))
    assert report.heuristics["C"].coverage == report.total == report.n_violating == 0
    assert report.instances("A").tolist() == [2]
    assert report.to_frame().loc["B", "conflicts"] == 0.5


def test_a_search_needs_no_labels():
    model = from_texts(max_epochs=3)
    search = GridSearchCV(
        model, {"alpha_w": [1e-7, 1e-2]}, scoring=make_violation_scorer(), cv=2
    )
    assert search.fit(TEXTS).best_params_ == {"alpha_w": 1e-2}


@pytest.mark.parametrize("shares", [[0.2, 0.8], [0.6, 0.3, 0.1]])
def test_shares_hold_on_all_rows_and_not_on_the_labelled_few(shares):
    X, y = np.random.default_rng(0).normal(size=(600, 3)), np.full(600, -1)
    y[:12] = np.arange(12) % len(shares)
    rule = c.ClassShares(dict(enumerate(shares)))
    predicted = classifier(constraints=rule, missing_label=-1).fit(X, y).predict(X)
    assert np.bincount(predicted) / 600 == pytest.approx(shares, abs=0.01)


def test_shares_may_be_those_of_nodes_in_a_taxonomy():
    X = np.random.default_rng(0).normal(size=(300, 3))
    rules = [
        c.Hierarchy([("dog", "pet"), ("cat", "pet"), ("fox", None)]),
        c.ClassShares({"pet": 0.1, "fox": 0.9}),
    ]
    model = classifier(constraints=rules).fit(X, np.resize(["dog", "cat", "fox"], 300))
    assert (model.predict(X) == "fox").mean() == pytest.approx(0.9, abs=0.01)


def test_heuristics_teach_labels_and_tags_too():
    X = np.random.default_rng(0).normal(size=(200, 2))
    Y = np.column_stack([X[:, 0] > 0, np.full(200, -1)])
    rules = "usually(1 > 0 -> b, 0.9)\nusually(1 <= 0 -> not b, 0.9)"
    model = classifier(
        constraints=rules,
        label_names=["a", "b"],
        missing_label=-1,
        max_epochs=20,
        alpha_w=0.02,
    )
    assert (model.fit(X, Y).predict(X)[:, 1] == (X[:, 1] > 0)).mean() > 0.9
    sentences, y = make_chunks()
    unknown = [[None if x == "DET" else x for x in tags["pos"]] for tags in y]
    model = tagger(constraints="usually(upos == DET -> VERB)", max_epochs=30).fit(
        sentences, unknown
    )
    (summary,) = violation_report(model, sentences).heuristics.values()
    assert summary.agreement > 0.8


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("class_shares({spam: 0.2, ham: 0.7})", "line 1.* add up to 0.9"),
        ("class_shares({spam: 20, ham: 80})", "from 0 to 1"),
        ("class_shares({spam: 0.2, hma: 0.8})", "Unknown label 'hma'"),
        ("class_shares({spam: 1})", "exactly one share, unlike 'ham'"),
        ("usually(spam -> ham, 80)", "above 0.5"),
        (HINTS * 2, "only once"),
    ],
)
def test_bad_rules_are_named(rules, message):
    with pytest.raises(ValueError, match=message):
        from_texts(rules).fit(TEXTS, Y)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("class_shares({spam: 0.2, ham: 0.8})", "requires y to be passed"),
        ('usually(text contains "prize" -> spam)', "label_names"),
        ('usually(text contains "qqq" -> spam or ham)', "No heuristic applies"),
    ],
)
def test_without_labels_something_must_teach(rules, message):
    with pytest.raises(ValueError, match=message):
        from_texts(rules).fit(TEXTS, None)


def test_the_wrapper_refuses_what_only_a_fit_can_use():
    with pytest.raises(
        ValueError, match="Train on it with ConstrainedNeuralClassifier"
    ):
        ConstrainedClassifier(
            LogisticRegression(), constraints="usually(0 > 1 -> a)"
        ).fit([[0], [2]], ["a", "b"])
