"""What a release stored must open in every later one."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from examples import make_task, predictions

from sklearn_constrained import load
from sklearn_constrained._storage.archive import FORMAT_VERSION
from sklearn_constrained.datasets import Tree
from sklearn_constrained.modules import MLP, SparseLinear

# The files hold scikit-learn's own estimators, of whichever version wrote them.
pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning"
)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("kind", ["classifier", "tagger", "parser"])
@pytest.mark.parametrize("suffix", [".safetensors", ".pickle"])
def test_a_released_model_predicts_the_same_and_trains_on(version, kind, suffix):
    path = Path(__file__).parent / "released" / f"version_{version}" / f"{kind}{suffix}"
    model = pickle.loads(path.read_bytes()) if suffix == ".pickle" else load(path)
    stored = json.loads(path.with_suffix(".json").read_text())
    expected = [Tree(*x) if kind == "parser" else x for x in stored["predictions"]]
    assert predictions(model, stored["X"]) == expected
    assert model.multipliers_.tolist() == stored["multipliers"]
    fresh, X, y = make_task(kind)
    assert model.constraints == fresh.constraints
    assert getattr(model, "settings_", {}).get("random_state", 0) == 0
    assert model.set_params(warm_start=True, max_epochs=1).fit(X, y).n_iter_ == 7


@pytest.fixture(scope="module", params=range(2, FORMAT_VERSION + 1))
def forms(request):
    path = Path(__file__).parent / "released" / f"forms_{request.param}.pickle"
    return pickle.loads(path.read_bytes())


def test_every_form_of_model_predicts_the_same(forms):
    for name, (model, X, predicted, probabilities) in forms["models"].items():
        assert predictions(model, X) == predicted.tolist(), name
        for found, stored in zip(model.predict_proba(X), probabilities, strict=True):
            np.testing.assert_allclose(found, stored, atol=1e-5, err_msg=name)


@pytest.mark.filterwarnings("ignore:The gold")
def test_searches_scorers_and_reports_open(forms):
    search, report, (X, y) = forms["search"], forms["report"], forms["data"]
    n_broken = ((X.age < -1) & (search.predict(X) == "yes")).sum()
    assert report["minors"].count == len(report.instances("minors")) == n_broken
    assert "minors" in repr(report)
    assert search.fit(X, y).score(X, y) == search.best_estimator_.score(X, y)
    tagger, words, tags, _ = forms["models"]["tagger"]
    assert forms["scorer"](tagger, words, tags) == tagger.score(words, tags)
    assert forms["unfitted"].set_params(max_epochs=1).fit(X, y).n_iter_ == 1


def test_tables_monotone_rules_numbers_and_multipliers_of_format_3_open():
    path = Path(__file__).parent / "released" / "table_forms_3.pickle"
    stored = pickle.loads(path.read_bytes())
    for model, X, expected in stored["models"]:
        found = getattr(model, "predict_proba", model.predict)(X)
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
        assert not hasattr(model, "settings_")
    content, p, penalties = stored["lagrangian"]
    lagrangian = pickle.loads(content)
    assert [lagrangian(p).item() for _ in penalties] == pytest.approx(penalties)


@pytest.mark.parametrize("version", range(4, FORMAT_VERSION + 1))
def test_policies_and_ordered_outputs_open(version):
    path = Path(__file__).parent / "released" / f"policy_forms_{version}.pickle"
    for model, X, expected in pickle.loads(path.read_bytes()):
        if expected.dtype.kind == "f":
            # Processors differ in the last digit of float32, at the scale of the outputs.
            rounding = 2e-7 * abs(expected).max()
            np.testing.assert_allclose(model.predict(X), expected, 1e-5, rounding)
        else:
            np.testing.assert_array_equal(model.predict(X), expected)


def test_a_policy_of_format_4_still_notices_a_change():
    path = Path(__file__).parent / "released" / "policy_forms_4.pickle"
    priced = [
        x for x in pickle.loads(path.read_bytes()) if getattr(x[0], "rates_", None)
    ]
    assert len(priced) > 1
    for model, X, _ in priced:
        rules = (
            model.constraints
            if isinstance(model.constraints, list)
            else [model.constraints]
        )
        model.set_params(constraints=[*rules, 'city == "a" -> not top'])
        with pytest.raises(ValueError, match="Fit again"):
            model.predict(X)


def test_parts_that_name_the_files_of_format_4_open():
    path = Path(__file__).parent / "released" / "parts_4.pickle"
    parts = pickle.loads(path.read_bytes())
    preprocessor, X, transformed = parts["preprocessor"]
    np.testing.assert_array_equal(preprocessor.transform(X), transformed)
    assert parts["grid"] == {"module": [MLP, SparseLinear]}
    assert parts["trees"] == [
        Tree(heads, relations) for heads, relations in parts["arcs"]
    ]
    weights = parts["module"].state_dict()
    assert [x.sum().item() for x in weights.values()] == pytest.approx(parts["sums"])
