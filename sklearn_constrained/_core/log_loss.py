"""The log loss."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sklearn_constrained._core.structures.distribution import Distribution


def log_loss(
    model: Distribution, gold: np.ndarray, *, is_one_valid_output: bool = False
) -> Tensor:
    """Return minus the log probability of the outputs that agree with gold.

    Where gold breaks a rule, it joins the valid outputs for that sample, so the loss stays
    finite. `is_one_valid_output` promises whole and valid gold, which spares one sum.
    """
    if model.structure.unrestricted is model.structure:
        return -model.log_prob(gold)
    total = model.log_partition()
    without_rules = model.unrestricted.given(gold)
    agreeing = (
        without_rules if is_one_valid_output else model.given(gold)
    ).log_partition()
    breaks_rules = agreeing == -torch.inf
    if not breaks_rules.any():
        return total - agreeing
    relaxed = functional.softplus(total - without_rules.log_partition())
    return torch.where(breaks_rules, relaxed, total - agreeing)


def cross_entropy(model: Distribution, marginals: Tensor) -> Tensor:
    """Return the log loss, averaged over a distribution that has these marginals."""
    return model.log_partition() - (model.scores * marginals).flatten(1).sum(1)
