"""Parts from other libraries are stored whole, and opened only as far as they are trusted."""

import ast
import datetime
import re

import numpy as np
import pandas as pd
import pytest
import sklearn
from examples import classifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from sklearn_constrained import ConstrainedClassifier, load
from sklearn_constrained.constraints import Column, Implies

X = pd.DataFrame({"age": np.arange(60.0)})
y = X.age > 30


@pytest.mark.parametrize(
    "estimator",
    [
        HistGradientBoostingClassifier(max_iter=2),
        GridSearchCV(RandomForestClassifier(2), {"max_depth": [1, 2]}, cv=2),
    ],
)
def test_trees_are_stored_and_open_once_they_are_trusted(estimator, tmp_path):
    model = ConstrainedClassifier(estimator, constraints="age < 18 -> False").fit(X, y)
    model.save(path := tmp_path / "model")
    with pytest.raises(ValueError, match="could run code") as refusal:
        load(path)
    types = ast.literal_eval(re.search(r"trusted=(.*)\.$", str(refusal.value))[1])
    for loaded in (load(path, trusted=types), load(path, estimator=model.estimator_)):
        assert (loaded.predict_proba(X) == model.predict_proba(X)).all()


def test_a_part_that_cannot_be_stored_is_refused_before_writing(tmp_path):
    model = classifier(preprocessor=FunctionTransformer(lambda x: x / 60)).fit(X, y)
    with pytest.raises(ValueError, match="cannot hold this preprocessor"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_another_version_of_scikit_learn_is_named(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sklearn, "__version__", "1.0.1")
        classifier(preprocessor=StandardScaler()).fit(X, y).save(tmp_path / "model")
    with pytest.warns(UserWarning, match=rf"1\.0\.1, .* under {sklearn.__version__}"):
        load(tmp_path / "model")


def test_a_stored_vocabulary_spells_no_sentence(tmp_path):
    texts = ["zoe has filed for bankruptcy", "see you"] * 5
    classifier(preprocessor=TfidfVectorizer()).fit(texts, [1, 0] * 5).save(
        tmp_path / "m"
    )
    words = list(load(tmp_path / "m").preprocessor_.vocabulary_)
    assert words == sorted(" ".join(texts[:2]).split())


@pytest.mark.parametrize("day", [pd.Timestamp("2020-01-09"), datetime.date(2020, 1, 9)])
def test_a_rule_on_a_date_is_stored(day, tmp_path):
    days = X.assign(day=pd.date_range("2020-01-01", periods=60))
    model = classifier(constraints=Implies(Column("day") < day, False)).fit(days, y)
    model.save(tmp_path / "model")
    assert (load(tmp_path / "model").predict_proba(days)[:, 1] == 0).sum() == 8


def test_the_draft_of_a_killed_save_is_removed_by_the_next(tmp_path):
    (tmp_path / ".sklearn-constrained-killed").mkdir()
    (tmp_path / ".sklearn-constrained-killed" / "draft").write_bytes(b"half")
    classifier().fit(X, y).save(tmp_path / "model")
    assert [x.name for x in tmp_path.iterdir()] == ["model"]
