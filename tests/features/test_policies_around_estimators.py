"""A policy keeps its promise around ordinary estimators and data, or the call raises."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    GroupKFold,
    KFold,
    RepeatedKFold,
    ShuffleSplit,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, KBinsDiscretizer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from sklearn_constrained import (
    ConstrainedClassifier,
    ConstrainedNeuralClassifier,
    ConstrainedNeuralRegressor,
    load,
)
from sklearn_constrained.metrics import explain_predictions, violation_report

RECALL = "min_recall(1, 0.85)"
PARITY = "demographic_parity(g, 0.12)"
UNPROMISED = pytest.mark.filterwarnings("ignore:.*cannot be promised")


def people(n_rows, seed=0, n_groups=2):
    """`a` drives the class, and `b` tells of the group."""
    rng = np.random.default_rng(seed)
    g = rng.integers(n_groups, size=n_rows)
    X = pd.DataFrame(
        {"g": g, "a": rng.normal(0.8 * (g % 2)), "b": rng.normal(2 * (g % 2))}
    )
    return X, (rng.random(n_rows) < special.expit(2 * X["a"] - 1.5)).to_numpy(int)


X, Y = people(1500)
NEW, GOLD = people(20_000, 99)


def wrapper(rules, estimator=None, **params):
    estimator = LogisticRegression() if estimator is None else estimator
    return ConstrainedClassifier(estimator, constraints=rules, random_state=0, **params)


def network(rules, **params):
    own = {"max_epochs": 4, "batch_size": 128, "alpha_w": 0.01, "random_state": 0}
    return ConstrainedNeuralClassifier(constraints=rules, **own | params)


def reading(columns):
    return make_column_transformer(("passthrough", columns))


def recall(model):
    return model.predict(NEW)[GOLD == 1].mean()


def gap(model, rows=NEW):
    return np.ptp(pd.Series(model.predict(rows)).groupby(rows["g"].to_numpy()).mean())


EXCESS = {
    RECALL: lambda model: 0.85 - recall(model),
    "max_rate(1, 0.2)": lambda model: model.predict(NEW).mean() - 0.2,
    "min_precision(1, 0.75)": lambda model: 0.75 - GOLD[model.predict(NEW) == 1].mean(),
    PARITY: lambda model: gap(model) - 0.12,
}
ESTIMATORS = [
    LogisticRegression(C=0.003),
    DecisionTreeClassifier(max_depth=3),
    KNeighborsClassifier(15),
    FixedThresholdClassifier(LogisticRegression(), threshold=0.2),
    make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced")),
    None,
]
SPLITTERS = ["auto", 3, GroupKFold(3), ShuffleSplit(2, test_size=0.4, random_state=0)]


@UNPROMISED
@pytest.mark.parametrize("seed", range(24))
def test_a_drawn_policy_holds_or_the_call_raises(seed):
    rng = np.random.default_rng(seed)
    estimator = ESTIMATORS[seed % len(ESTIMATORS)]
    rule = list(EXCESS)[rng.integers(len(EXCESS))]
    rows, y = people(1500, seed)
    params = {}
    model = network(rule)
    if estimator is not None:
        model = wrapper(rule, estimator, cv=SPLITTERS[rng.integers(len(SPLITTERS))])
        params = (
            {"groups": np.arange(1500) // 3} if isinstance(model.cv, GroupKFold) else {}
        )
    if rng.random() < 0.5 and seed % len(ESTIMATORS) in (0, 1, 5):
        params["sample_weight"] = np.where(y, 4.0, 1.0)
        model.set_params(weighted_rates=False)
    model.set_params(rate_confidence=0.99).fit(rows, y, **params)
    changes = [{}, {}, {"threshold": 0.8}, {"constraints": [rule, "b < 0 -> not 1"]}]
    change = changes[rng.integers(len(changes))]
    if change:
        with pytest.raises(ValueError, match="Fit again"):
            model.set_params(**change).predict(NEW)
        return
    (claim,) = model.rates_.values()
    is_floor = rule.startswith("min")
    shortfall = (claim["confidence_bound"] - claim["bound"]) * (-1 if is_floor else 1)
    assert EXCESS[rule](model) <= max(shortfall, 0)


@pytest.mark.parametrize("form", [pd.DataFrame, np.asarray, sparse.csr_array])
def test_copies_of_a_row_stay_together_and_count_once(form):
    rows = np.r_[np.arange(len(Y)), np.flatnonzero(Y).repeat(3)]
    model = wrapper(RECALL, KNeighborsClassifier(9)).fit(form(X.iloc[rows]), Y[rows])
    assert model.rates_["MinRecall(1, 0.85)"]["n_rows"] == Y.sum()
    assert model.predict(form(NEW[:3000]))[GOLD[:3000] == 1].mean() > 0.85


def test_rows_that_repeat_by_chance_all_count():
    (claim,) = wrapper(RECALL).fit(X.round(1)[["a"]], Y).rates_.values()
    assert claim["n_rows"] == Y.sum()


def test_repeated_folds_count_a_row_once():
    (claim,) = wrapper(RECALL, cv=RepeatedKFold(n_repeats=3)).fit(X, Y).rates_.values()
    assert claim["n_rows"] == Y.sum()


def test_a_large_table_decides_by_the_one_model_that_was_measured():
    model = wrapper(RECALL, make_pipeline(StandardScaler(), LogisticRegression()))
    assert model.fit(*people(10_000)).estimator_[0].n_samples_seen_ == 8000
    assert recall(model) > 0.85


@pytest.mark.parametrize("make", [wrapper, network])
def test_uneven_weights_need_a_meaning_and_the_folds_are_stored(make, tmp_path):
    with pytest.raises(ValueError, match="weighted_rates=True if"):
        make(RECALL).fit(X, Y, sample_weight=1.0 + Y)
    model = make(PARITY).fit(X, Y, sample_weight=np.full(len(Y), 2.0))
    model.save(tmp_path / "model")
    assert (load(tmp_path / "model").predict(NEW) == model.predict(NEW)).all()


def test_a_warm_start_needs_rows_that_no_fit_has_seen():
    folded = network(RECALL).fit(X, Y).set_params(warm_start=True)
    with pytest.raises(ValueError, match="no earlier fit trained on"):
        folded.fit(X, Y)
    X_val, y_val = people(600, 1)
    assert recall(folded.fit(X, Y, X_val=X_val, y_val=y_val)) > 0.85
    warm = network(RECALL, warm_start=True).fit(X, Y)
    assert recall(warm.fit(X, Y)) > 0.85
    with pytest.raises(ValueError, match="no earlier fit trained on"):
        warm.fit(X[::-1], Y[::-1])


def test_partial_fit_calibrates_nothing():
    for model in (network(RECALL), ConstrainedNeuralRegressor(quantiles=[0.9])):
        assert not hasattr(model, "partial_fit")
        with pytest.raises(ValueError, match="partial_fit has no rows"):
            model.partial_fit(X, Y)


def test_quantiles_cover_their_share_on_a_small_table():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2100, 8)).astype(np.float32)
    y = rows[:, 0] + rng.normal(size=2100)
    model = ConstrainedNeuralRegressor(
        quantiles=[0.1, 0.9], max_epochs=100, random_state=0
    )
    low, high = model.fit(rows[:100], y[:100]).predict_quantiles(rows[100:]).T
    assert np.mean((low < y[100:]) & (y[100:] < high)) == pytest.approx(0.8, abs=0.12)


@pytest.mark.parametrize(
    "model",
    [
        wrapper(PARITY, make_pipeline(reading(["a"]), LogisticRegression())),
        wrapper(
            PARITY,
            CalibratedClassifierCV(make_pipeline(reading(["a"]), LogisticRegression())),
        ),
        network(PARITY, preprocessor=reading(["a"])),
    ],
)
@UNPROMISED
def test_no_decision_reads_a_column_that_the_user_drops(model):
    model = clone(model).fit(X, Y)
    assert (model.predict(NEW.assign(b=-3.0)) == model.predict(NEW.assign(b=5.0))).all()


def test_a_gap_is_closed_where_only_text_tells_of_the_group():
    def as_text(rows):
        levels = zip(
            (2 * rows["a"]).round(), rows["b"].round(), range(len(rows)), strict=True
        )
        return rows[["g"]].assign(
            text=[f"a{a + 9:.0f} b{b + 9:.0f} c{i}" for a, b, i in levels]
        )

    words = make_column_transformer((TfidfVectorizer(), "text"))
    model = wrapper(PARITY, make_pipeline(words, LogisticRegression())).fit(
        as_text(X), Y
    )
    assert gap(model, as_text(NEW)) < 0.12


@pytest.mark.parametrize("size", [1, 4, 12])
@UNPROMISED
def test_a_small_group_leaves_the_others_as_they_were(size):
    model = wrapper(PARITY).fit(X.assign(g=X["g"].where(X.index >= size, 2)), Y)
    assert gap(model) < 0.12
    assert model.score(NEW, GOLD) > wrapper(PARITY).fit(X, Y).score(NEW, GOLD) - 0.01


def test_a_gap_that_no_decision_closes_says_what_would_help():
    class Constant(LogisticRegression):
        def predict_proba(self, rows):
            return np.full((len(rows), 2), 0.5)

    rules = [PARITY, "g == 1 -> 1", "g == 0 -> not 1"]
    with pytest.raises(ValueError, match=r"No decision closes.*group_aware=True"):
        wrapper(rules, Constant()).fit(X, Y)


@pytest.mark.parametrize("form", [pd.DataFrame, np.asarray, sparse.csr_array])
def test_a_hidden_column_keeps_its_place_and_holds_0(form):
    rows = form(X[["a", "g", "b"]])
    model = wrapper(None, context_columns=[1]).fit(rows, Y)
    (weights,) = model.estimator_.coef_
    assert weights[0] > 1
    assert weights[1] == 0
    assert (model.predict(form(X[["a", "b"]])) == model.predict(rows)).all()


def test_validation_data_hide_their_columns_too():
    named = X.assign(g=X["g"].map({0: "f", 1: "m"}))
    trees = HistGradientBoostingClassifier(max_iter=3, early_stopping=True)
    model = wrapper(None, trees, context_columns=["g"])
    assert (
        len(model.fit(named, Y, X_val=named, y_val=Y).estimator_.validation_score_) == 4
    )


def test_a_model_that_never_saw_the_group_is_audited_and_made_fair():
    blind = LogisticRegression().fit(X[["a", "b"]], Y)
    rates = pd.Series(blind.predict(NEW[["a", "b"]])).groupby(NEW["g"]).mean()
    report = violation_report(blind, NEW, constraints=[PARITY, "increasing(a, 1)"])
    assert max(x.gap or 0 for x in report.values()) == pytest.approx(np.ptp(rates))
    assert (
        gap(
            wrapper(PARITY, FrozenEstimator(blind), group_aware=True).fit(
                *people(2000, 1)
            )
        )
        < 0.12
    )


@pytest.mark.parametrize(
    "step",
    [StandardScaler(), FunctionTransformer(np.negative), reading(["b", "a"])],
)
def test_a_monotone_rule_reaches_the_last_step_of_a_pipeline(step):
    trees = HistGradientBoostingClassifier(max_iter=20, min_samples_leaf=2)
    model = wrapper("increasing(a, 1)", make_pipeline(step, trees)).fit(X, Y)
    line = pd.DataFrame({"g": 1, "a": np.linspace(-4, 4, 200), "b": 0.5})
    changes = np.diff(model.predict_proba(line)[:, 1])
    assert changes.min() >= 0 < changes.max()


def test_a_monotone_rule_is_refused_where_the_fitted_model_breaks_it():
    class Careless(DecisionTreeClassifier):
        def fit(self, rows, y):
            return DecisionTreeClassifier.fit(
                self.set_params(monotonic_cst=None), rows, y
            )

    with pytest.raises(ValueError, match="the fitted Careless breaks it"):
        wrapper("increasing(a, 1)", Careless()).fit(X, Y)
    binned = make_pipeline(reading(["a"]), KBinsDiscretizer(), DecisionTreeClassifier())
    with pytest.raises(ValueError, match="do not keep the column's order"):
        wrapper("increasing(a, 1)", binned).fit(X, Y)


@pytest.mark.parametrize(
    ("library", "params"),
    [
        ("lightgbm", {"mc": [0, 0, -1], "verbose": -1, "n_jobs": 1}),
        ("xgboost", {"monotone_constraints": {"b": -1}, "n_jobs": 1}),
        (
            "catboost",
            {
                "monotone_constraints": "b:-1",
                "verbose": 0,
                "allow_writing_files": False,
            },
        ),
    ],
)
def test_a_booster_keeps_its_own_constraints_beside_the_rule(library, params):
    kinds = {"lightgbm": "LGBM", "xgboost": "XGB", "catboost": "CatBoost"}
    kind = getattr(pytest.importorskip(library), f"{kinds[library]}Classifier")
    model = wrapper("increasing(a, 1)", kind(n_estimators=20, **params)).fit(X, Y)
    p = model.predict_proba(X)[:, 1]
    assert (
        model.predict_proba(X.assign(a=X["a"] + 0.2, b=X["b"] - 1))[:, 1] >= p - 1e-7
    ).all()


def test_an_explanation_names_each_rule_that_stands_in_the_way():
    rows = pd.DataFrame({"x": [0.0, 0, 0, 1], "age": [10, 19, 30, 10]})
    train = pd.DataFrame(
        {"x": np.repeat([0.0, 1], [6, 1]), "age": np.resize([10, 19, 30], 7)}
    )
    rules = {"child": "age < 18 -> not a", "young": "age < 21 -> not b"}
    tree = make_pipeline(reading(["x"]), DecisionTreeClassifier())
    told = explain_predictions(wrapper(rules, tree).fit(train, list("aaabbcc")), rows)
    assert told["prediction"].tolist() == list("caac")
    assert told["rules"].tolist() == [["child", "young"], [], [], []]
    assert told["applied"].tolist() == [
        ["child", "young"],
        ["young"],
        [],
        ["child", "young"],
    ]
    np.testing.assert_allclose(told["probability"], [0.5, 0.5, 0.5, 1])


@pytest.mark.parametrize("make", [wrapper, network])
def test_a_group_of_one_row_stays_out_of_the_file(make, tmp_path):
    groups = X["g"].map({0: "north", 1: "south"}).where(X.index > 0, "atlantis")
    make(PARITY).fit(X.assign(g=groups), Y).save(tmp_path / "model")
    assert b"atlantis" not in (tmp_path / "model").read_bytes()


def test_copies_are_found_beside_identifiers_of_their_own():
    rows = np.r_[np.arange(len(Y)), np.flatnonzero(Y).repeat(3)]
    table = X.iloc[rows].assign(id=np.arange(len(rows)))
    model = wrapper(RECALL, make_pipeline(reading(["a"]), LogisticRegression()))
    assert model.fit(table, Y[rows]).rates_["MinRecall(1, 0.85)"]["n_rows"] == Y.sum()


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_groups_stay_together_or_the_fit_raises(tmp_path):
    groups = np.arange(len(Y)) // 5
    with pytest.raises(ValueError, match="With groups, use"):
        wrapper(RECALL, cv=KFold(3, shuffle=True)).fit(X, Y, groups=groups)
    search = GridSearchCV(LogisticRegression(), {"C": [1]}, cv=GroupKFold(2))
    assert recall(wrapper(RECALL, search).fit(X, Y, groups=groups)) > 0.85
    wrapper(RECALL, cv=GroupKFold(3)).fit(X, Y, groups=groups).save(tmp_path / "model")
    trusted = ["sklearn.model_selection._split.GroupKFold"]
    assert load(tmp_path / "model", trusted=trusted).cv.n_splits == 3


@pytest.mark.parametrize("other", ["F", 0, None])
def test_a_decision_by_group_refuses_another_spelling_of_it(other):
    named = X.assign(g=X["g"].map({0: "f", 1: "m"}))
    model = wrapper(
        PARITY, make_pipeline(reading(["a"]), LogisticRegression()), group_aware=True
    )
    with pytest.raises(ValueError, match="Spell the groups so"):
        model.fit(named, Y).predict(named[:2].assign(g=other))


@pytest.mark.parametrize("make", [wrapper, network])
@pytest.mark.parametrize("change", [{"group_aware": True}, {"rate_confidence": 0.99}])
def test_a_changed_option_of_a_rate_asks_for_a_fit(make, change):
    with pytest.raises(ValueError, match="Fit again"):
        make(RECALL).fit(X, Y).set_params(**change).predict(X)
