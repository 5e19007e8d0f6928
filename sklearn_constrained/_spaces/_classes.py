"""One class for a sample, or for each word of a sentence."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..decoding._sequence_slack import most_violating_tags
from ._label_sets import logit
from ._space import LocalSpace, LossSettings, Rival, entries_to_change, over_entries


def log_complement(log_p: Tensor) -> Tensor:
    """Return log(1 - p) for a softmax over the last axis.

    Only the largest p can be near 1. Its complement is summed from the others.
    """
    is_top = torch.zeros_like(log_p, dtype=torch.bool)
    is_top.scatter_(-1, log_p.argmax(-1, keepdim=True), True)
    others = log_p.masked_fill(is_top, -1e30)
    return torch.where(
        is_top, others.logsumexp(-1, keepdim=True), (-others.exp()).log1p()
    )


class Classes(LocalSpace):
    """Scores (batch, classes) choose a class; scores (batch, words, classes), tags.

    `cost` is that of any error, or a matrix `cost[true, predicted]`.
    """

    def __init__(self, n_classes: int, cost: float | np.ndarray) -> None:
        self.n_scores = self.n_labels = n_classes
        self.unit_cost, self.n_limit_reached = cost, 0

    def _logits(self, scores: Tensor) -> Tensor:
        return scores

    def probabilities(self, scores: Tensor, scale: str) -> Tensor:
        if scale == "p":
            return self._logits(scores).softmax(-1)
        log_p = self._logits(scores).log_softmax(-1)
        return log_p if scale == "log" else log_complement(log_p)

    def log_loss(self, scores: Tensor, gold: Tensor) -> Tensor:
        losses = functional.cross_entropy(
            self._logits(scores).flatten(0, -2),
            gold.flatten(),
            ignore_index=-1,
            reduction="none",
        )
        return over_entries(losses.view(gold.shape))

    def score(self, scores: Tensor, output: Tensor) -> Tensor:
        return over_entries(pick(self._logits(scores), output))

    def cost(self, output: Tensor, gold: Tensor) -> Tensor:
        if isinstance(self.unit_cost, float):
            return self.unit_cost * over_entries(output != gold).double()
        # Where gold is -1 the output is too, which picks a 0 on the diagonal.
        return over_entries(
            torch.as_tensor(self.unit_cost, device=gold.device)[gold, output]
        )

    def most_violating(self, scores: Tensor, gold: Tensor, loss: LossSettings) -> Rival:
        tags = gold.reshape(len(gold), -1)
        logits = self._logits(scores).reshape(*tags.shape, -1)
        if isinstance(self.unit_cost, float):
            others = logits.scatter(-1, tags.clamp(min=0)[..., None], -torch.inf)
            runner_up, wrong = others.max(-1)
            gains = (runner_up - pick(logits, tags)).masked_fill(tags < 0, -torch.inf)
            change, by_slack = entries_to_change(
                gains, self.unit_cost, str(loss.rescaling)
            )
            return Rival(torch.where(change, wrong, tags).view(gold.shape), by_slack)
        found = most_violating_tags(
            logits.cpu().numpy(),
            tags.cpu().numpy(),
            self.unit_cost,
            str(loss.rescaling),
            loss.exact,
        )
        self.n_limit_reached += int(found[2].sum())
        output, by_slack = (torch.as_tensor(x, device=gold.device) for x in found[:2])
        return Rival(output.view(gold.shape), by_slack)

    def gains(self, scores: Tensor) -> Tensor:
        return scores

    def best(self, scores: Tensor) -> Tensor:
        return self.gains(scores).argmax(-1)

    def indicators(self, output: Tensor) -> Tensor:
        return output[..., None] == torch.arange(self.n_labels, device=output.device)

    def from_indicators(self, indicators: Tensor) -> Tensor:
        return indicators.argmax(-1)


class TwoClasses(Classes):
    """One logit, that of the second class against the first."""

    def __init__(self, cost: float | np.ndarray, threshold: float) -> None:
        super().__init__(2, cost)
        self.n_scores, self.cutoff = 1, logit(threshold)

    def _logits(self, scores: Tensor) -> Tensor:
        return functional.pad(scores, (1, 0))

    def gains(self, scores: Tensor) -> Tensor:
        return self._logits(scores - self.cutoff)


def pick(scores: Tensor, choices: Tensor) -> Tensor:
    """Return the score of each choice on the last axis, and 0 for -1."""
    chosen = scores.gather(-1, choices.clamp(min=0)[..., None]).squeeze(-1)
    return chosen.masked_fill(choices < 0, 0)
