import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from truth import random_logic_rule

from sklearn_constrained._logic.structures import label_logic
from sklearn_constrained.structures import ValidLabelSets


@pytest.mark.filterwarnings("ignore:The constraints make")
@pytest.mark.parametrize("seed", range(11))
def test_a_list_of_few_outputs_equals_their_circuit(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    labels = list("abcdef")
    rules = ["a -> b", random_logic_rule(rng, labels[1:])]
    circuit = ValidLabelSets(rules, labels)
    monkeypatch.setattr(label_logic, "_MOST_LISTED", 8)
    listed = ValidLabelSets(rules, labels)
    scores = rng.normal(size=(20, 6))
    y = rng.integers(-1, 2, (20, 6))
    scores[:5, 0] = -np.inf
    tensor = torch.tensor(scores, requires_grad=True)
    weights = torch.tensor(rng.normal(size=6))
    for use in [
        lambda x: x.log_partition(scores),
        lambda x: x.log_prob(scores, y),
        lambda x: x.argmax(scores),
        lambda x: x.top_k(scores[5:], 2),
        lambda x: torch.autograd.grad((x.marginals(tensor) @ weights).sum(), tensor)[0],
    ]:
        assert_allclose(use(listed), use(circuit), atol=1e-9)
