"""The new rule and the new structure of CONTRIBUTING.md, against enumeration."""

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
RULE, STRUCTURE = re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.M | re.S)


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
