"""What a release stored must open in every later one."""

import json
import pickle
from pathlib import Path

import pytest
from examples import make_task, predictions

from sklearn_constrained import load
from sklearn_constrained._storage._archive import FORMAT_VERSION
from sklearn_constrained.datasets import Tree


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
    assert model.set_params(warm_start=True, max_epochs=1).fit(X, y).n_iter_ == 7
