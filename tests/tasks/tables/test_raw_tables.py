"""`preprocessor`, and a whole policy on raw columns."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from examples import classifier
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    StandardScaler,
    TargetEncoder,
)

from sklearn_constrained import ConstrainedClassifier, ConstrainedNeuralClassifier, load
from sklearn_constrained import constraints as c
from sklearn_constrained.metrics import (
    violation_report,
    violation_report_from_predictions,
)

POLICY = """
minors: age < 18 -> not approve
increasing(income, approve)
demographic_parity(sex, 0.05, label=approve)
"""


def make_applications(n=300, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.integers(14, 80, n),
            "income": np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(10, 0.5, n)),
            "country": rng.choice(["DE", "FR", "US", None], n),
            "sex": rng.choice(["f", "m"], n),
            "owner": rng.random(n) < 0.5,
            "since": np.datetime64("2020-01-01", "us")
            + rng.integers(0, 900, n).astype("m8[D]"),
        }
    )
    is_good = ((X.income > 22_000) | (X.country == "FR")) & (X.age >= 18)
    return X, np.where(is_good, "approve", "deny")


X, Y = make_applications()
NEW, NEW_Y = make_applications(1000, 1)


def columns():
    return make_column_transformer(
        (StandardScaler(), ["age"]),
        (OneHotEncoder(handle_unknown="ignore"), ["country"]),
    )


@pytest.mark.filterwarnings("ignore:.*cannot be promised")
@pytest.mark.slow
def test_a_policy_needs_nothing_but_its_text(tmp_path):
    model = ConstrainedNeuralClassifier(constraints=POLICY, random_state=0).fit(
        *make_applications(1500)
    )
    report = violation_report(model, NEW)
    assert model.score(NEW, NEW_Y) > 0.93
    assert [(x.count, x.status) for x in report.values()][:2] == [(0, "guaranteed")] * 2
    assert max(x.gap or 0 for x in report.values()) < 0.08
    model.save(tmp_path / "model")
    assert_array_equal(
        load(tmp_path / "model").predict_proba(NEW), model.predict_proba(NEW)
    )


def test_pandas_and_polars_give_one_model_that_takes_unseen_values():
    frame = pl.DataFrame(
        {k: [None if pd.isna(x) else x for x in X[k].tolist()] for k in X}
    )
    new = NEW.assign(country="JP", age=np.nan, since=pd.NaT)
    on_pandas, on_polars = (
        classifier().fit(x, Y).predict_proba(new) for x in (X, frame)
    )
    assert np.isfinite(on_pandas).all()
    assert_allclose(on_pandas, on_polars, atol=1e-6)


def test_units_do_not_matter():
    numbers = X[["age", "income"]].fillna(0).to_numpy()
    one, other = (
        classifier().fit(x, Y).predict_proba(x)
        for x in (numbers, numbers * [1e-6, 1e6] + [5, 0])
    )
    assert_allclose(one, other, atol=1e-6)


def test_a_small_noisy_table_stops_before_it_is_learned_by_heart():
    noise = np.random.default_rng(0).permutation(Y)
    model = ConstrainedNeuralClassifier(random_state=0).fit(X, noise)
    assert model.n_iter_ < 20
    assert model.score(X, noise) < 0.75


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (
            [f"a long remark number {i}" for i in range(300)],
            "'odd' holds free text.*TfidfVectorizer",
        ),
        ([f"c{i}" for i in range(300)], "'odd' holds identifiers"),
        ([*map(str, range(299)), "n/a"], "'odd' holds numbers as text, beside 'n/a'"),
        ([0.5] * 299 + [np.inf], "'odd' has infinity in row 299"),
    ],
)
def test_a_column_that_cannot_be_learned_from_is_named(values, message):
    with pytest.raises(ValueError, match=message):
        classifier().fit(X.assign(odd=values), Y)


def test_a_transformer_sees_only_the_training_rows_and_is_fitted_once():
    model = classifier(
        preprocessor=columns(), early_stopping=True, validation_fraction=0.2
    ).fit(X, Y, X_unlabeled=NEW)
    model.set_params(early_stopping=False).partial_fit(NEW, NEW_Y)
    assert model.preprocessor_["standardscaler"].n_samples_seen_ == 240
    assert not hasattr(model.preprocessor, "transformers_")


def test_a_target_encoder_does_not_leak_the_labels():
    ids, y = np.arange(300)[:, None], np.random.default_rng(0).permutation(Y)
    model = classifier(preprocessor=TargetEncoder(), max_epochs=20, alpha_w=0.05).fit(
        ids, y
    )
    assert model.history_[-1, "train_loss"] > 0.6


def test_a_search_tunes_a_vectoriser_while_rules_read_the_text():
    texts, y = ["Good day", "bad day", "good (news)", "bad news"] * 10, [1, 0] * 20
    model = classifier(
        preprocessor=TfidfVectorizer(),
        constraints='text contains "D (N" -> 1',
        alpha_w=0.1,
    )
    search = GridSearchCV(
        model, {"preprocessor__max_features": [1, 4]}, cv=2, error_score="raise"
    ).fit(texts, y)
    assert search.predict(["bad", "bad (news"]).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ('note contains "A.c"', [0]),
        (r'note matches "^a.c\b"', [0, 1]),
        ("note is missing", [2]),
        ('not note contains "abc"', [0, 2, 3]),
    ],
)
def test_conditions_on_text(condition, rows):
    table = pd.DataFrame({"note": ["a.c", "ABC d", None, "xaxc"]})
    report = violation_report_from_predictions(
        [0] * 4, constraints={"r": f"{condition} -> 1"}, label_names=[0, 1], X=table
    )
    assert report.instances("r").tolist() == rows


def test_a_bad_pattern_is_reported_with_its_line():
    with pytest.raises(
        ValueError, match=r"line 2, column 14: .* no regular expression"
    ):
        c.parse_rules('a -> b\nnote matches "(x" -> a')


@pytest.mark.parametrize("is_wrapper", [False, True])
def test_a_file_holds_a_transformer_unless_that_has_code(is_wrapper, tmp_path):
    def fitted(steps):
        if is_wrapper:
            return ConstrainedClassifier(
                make_pipeline(steps, LogisticRegression()),
                constraints="age < 18 -> deny",
            ).fit(X, Y)
        return classifier(preprocessor=steps).fit(X, Y)

    path, name = tmp_path / "model", "estimator" if is_wrapper else "preprocessor"
    (model := fitted(columns())).save(path)
    for other in (load(path), pickle.loads(pickle.dumps(model))):
        assert_array_equal(other.predict_proba(NEW), model.predict_proba(NEW))
    model = fitted(FunctionTransformer(lambda x: x[["age"]] / 50))
    with pytest.raises(ValueError, match=f"cannot hold this {name}"):
        model.save(path)
    assert_array_equal(load(path).predict_proba(NEW), other.predict_proba(NEW))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "uint8"])
@pytest.mark.parametrize("hidden", [[], ["b"]])
def test_a_frame_of_one_type_reads_as_one_of_several(dtype, hidden):
    values = np.random.default_rng(0).integers(10, size=(80, 3))
    X = pd.DataFrame(values, columns=["a", "b", "c"]).astype(dtype)
    model = classifier(constraints="b >= 7 -> not 1", context_columns=hidden)
    p = model.fit(X, (values[:, 1] < 4).astype(int)).predict_proba(X)
    assert_array_equal(p[:, 1] == 0, values[:, 1] >= 7)
    assert_allclose(model.predict_proba(X.astype({"c": "int16"})), p, rtol=1e-6)
