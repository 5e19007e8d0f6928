"""The log loss."""

import torch
from torch import Tensor
from torch.nn import functional

from ..structures import Evidence, Structure


def log_loss(
    structure: Structure,
    scores: Tensor,
    evidence: Evidence,
    *,
    is_one_valid_output: bool = False,
) -> Tensor:
    """Return minus the log probability of the outputs that agree with the evidence.

    Where gold breaks a rule, it joins the valid outputs for that sample, so the loss stays
    finite. `is_one_valid_output` promises whole and valid gold, which spares one sum.
    """
    free = structure.unrestricted
    if free is structure:
        return -structure.log_prob(scores, evidence)
    total = structure.log_partition(scores, evidence.knowing(None))
    gold = (free if is_one_valid_output else structure).log_partition(scores, evidence)
    if not (breaks_rules := gold == -torch.inf).any():
        return total - gold
    relaxed = functional.softplus(total - free.log_partition(scores, evidence))
    return torch.where(breaks_rules, relaxed, total - gold)


def cross_entropy(
    structure: Structure, scores: Tensor, marginals: Tensor, evidence: Evidence
) -> Tensor:
    """Return the log loss, averaged over a distribution that has these marginals."""
    expected_score = (scores * marginals).flatten(1).sum(1)
    return structure.log_partition(scores, evidence) - expected_score
