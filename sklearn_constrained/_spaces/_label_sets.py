"""Any subset of the labels."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ._space import LocalSpace, LossSettings, Rival, entries_to_change


def logit(probability: float) -> float:
    return math.log(probability / (1 - probability))


class LabelSets(LocalSpace):
    """A logit for each label. Outputs are 0/1 rows, in the scores' float type."""

    def __init__(self, n_labels: int, cost: float, threshold: float) -> None:
        self.n_scores = self.n_labels = n_labels
        self.unit_cost, self.cutoff = cost, logit(threshold)

    def probabilities(self, scores: Tensor, scale: str) -> Tensor:
        if scale == "p":
            return scores.sigmoid()
        return functional.logsigmoid(scores if scale == "log" else -scores)

    def log_loss(self, scores: Tensor, gold: Tensor) -> Tensor:
        is_known = (gold + 1).clamp_(max=1) if gold.min() < 0 else None
        return functional.binary_cross_entropy_with_logits(
            scores, gold, is_known, reduction="none"
        ).sum(1)

    def score(self, scores: Tensor, output: Tensor) -> Tensor:
        return (scores * output.clamp(min=0)).sum(1)

    def cost(self, output: Tensor, gold: Tensor) -> Tensor:
        return self.unit_cost * (output - gold).abs().sum(1)

    def most_violating(self, scores: Tensor, gold: Tensor, loss: LossSettings) -> Rival:
        gains = (scores * (1 - 2 * gold)).masked_fill(gold < 0, -torch.inf)
        flip, by_slack = entries_to_change(gains, self.unit_cost, str(loss.rescaling))
        return Rival(torch.where(flip, 1 - gold, gold), by_slack)

    def gains(self, scores: Tensor) -> Tensor:
        return scores - self.cutoff

    def best(self, scores: Tensor) -> Tensor:
        return torch.gt(scores, self.cutoff, out=torch.empty_like(scores))

    def indicators(self, output: Tensor) -> Tensor:
        return output.clamp(min=0)

    def from_indicators(self, indicators: Tensor) -> Tensor:
        return indicators
