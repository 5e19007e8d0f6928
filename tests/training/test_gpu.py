"""These run only where there is a GPU."""

import pickle

import numpy as np
import pytest
import torch
from examples import classifier, make_animals, predictions
from scipy import sparse

from sklearn_constrained import constraints as c
from sklearn_constrained import load
from sklearn_constrained.metrics import violation_report

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
X, Y = make_animals(400)
WORDS = sparse.random_array((400, 2000), density=0.01, format="csr", rng=0)


@pytest.mark.parametrize("inference", ["auto", "argmax"])
@pytest.mark.parametrize("rescaling", [None, "slack-margin"])
def test_a_model_from_a_gpu_works_on_the_cpu(task, inference, rescaling, tmp_path):
    model, X, y = task
    model.set_params(
        device="cuda", inference=inference, rescaling=rescaling, early_stopping=True
    )
    model.fit(X, y, X_unlabeled=X).save(tmp_path / "model")
    assert all(tensor.is_cuda for tensor in model.net_.module_.state_dict().values())
    assert violation_report(model, X, y).total == 0 or inference == "argmax"
    assert len(model.predict_proba(X)) == len(X)
    expected = predictions(model, X[:5])
    assert predictions(pickle.loads(pickle.dumps(model)), X[:5]) == expected
    assert (
        predictions(load(tmp_path / "model").set_params(device="cpu"), X[:5])
        == expected
    )


@pytest.mark.filterwarnings(
    "ignore:The model misses|The gold labels|A group is too small"
)
@pytest.mark.parametrize(
    ("params", "inputs", "y"),
    [
        ({"constraints": lambda p: p[0] - p[1], "class_weight": "balanced"}, X, Y),
        (
            {"constraints": ["0 > 0 -> not 1", c.MinRecall(2, 0.8)], "threshold": 0.4},
            X,
            Y,
        ),
        ({"constraints": c.DemographicParity(0, 0.2)}, np.c_[X[:, 0] > 0, X], Y[:, 1]),
        ({"constraints": c.Hierarchy([(0, 3), (1, 3), (2, None)])}, X, Y[:, :2].sum(1)),
        ({"module_params": None}, WORDS, Y[:, 1]),
    ],
)
def test_a_gpu_learns_what_the_cpu_does(params, inputs, y):
    on_cpu, on_gpu = (
        classifier(device=x, **params).fit(inputs, y) for x in ("cpu", "cuda")
    )
    np.testing.assert_allclose(
        on_gpu.predict_proba(inputs), on_cpu.predict_proba(inputs), atol=5e-3
    )
