"""The new feature, rule and structure of CONTRIBUTING.md."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from enumeration import hinge_losses
from scipy.special import logsumexp

from sklearn_constrained._core.loss import TaskLoss
from sklearn_constrained._core.structures.distribution import Distribution
from sklearn_constrained._methods.hinge import Hinge

PAGE = Path(__file__).parents[1] / "CONTRIBUTING.md"
FEATURE, RULE, STRUCTURE = re.findall(
    r"^```python\n(.*?)^```", PAGE.read_text(), re.M | re.S
)


def documented(kind):
    """Run one example by itself, and return its structure and all of its outputs."""
    exec(RULE if kind == "rule" else STRUCTURE, names := {"__name__": __name__})
    subsets = np.array(list(itertools.product((0, 1), repeat=3)), np.int8)
    if kind == "rule":
        return names["valid"]._valid.structure, subsets[subsets.sum(1) >= 2]
    return names["Grades"](), subsets[(np.diff(subsets) <= 0).all(1)]


@pytest.mark.parametrize("kind", ["rule", "structure"])
@pytest.mark.parametrize("rescaling", [None, "margin", "slack", "slack-margin"])
def test_all_four_losses_equal_enumeration(kind, rescaling):
    (structure, outputs), rng = documented(kind), np.random.default_rng(0)
    loss = TaskLoss(rescaling and Hinge(rescaling, exact=True), 2.0)
    for gold in outputs[rng.integers(len(outputs), size=40)]:
        scores = 2 * rng.normal(size=3)
        margins, costs = (gold - outputs) @ scores, 2.0 * (outputs != gold).sum(1)
        expected = hinge_losses(margins, costs) | {None: logsumexp(-margins)}
        found = loss(Distribution(structure, torch.tensor(scores[None])), gold[None])
        assert found.item() == pytest.approx(expected[rescaling])


def test_the_feature_shrinks_the_scores_and_its_temperature_undoes_that():
    names = {"__name__": __name__}
    exec(FEATURE, names)
    model, X = names["model"], names["X"]
    plain = names["ConstrainedNeuralClassifier"](**model.get_params()).fit(
        X, X.argmax(1)
    )
    inputs = torch.from_numpy(model.preprocessor_.encode(X))
    sizes = [x.net_.module_(inputs).abs().mean() for x in (model, plain)]
    assert sizes[0] < sizes[1] / 2
    assert model.settings_.score_decay == 100 / 360
    assert model.net_.head.temperature < 0.5
