"""The contract of an output space, and the losses that are written against it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor


@dataclass(frozen=True)
class LossSettings:
    rescaling: str | None = None
    exact: bool = False


class Rival(NamedTuple):
    """The most violating output of each sample, and which loss chose it."""

    output: Tensor
    by_slack: Tensor


class OutputSpace(ABC):
    """The outputs that a sample can have.

    An output has entries (labels, words), and -1 marks those that are unknown or
    padding. They add nothing to a loss, a score or a cost. Losses, scores and costs
    have the shape (batch,).
    """

    @abstractmethod
    def log_loss(self, scores: Tensor, gold: Tensor) -> Tensor: ...

    @abstractmethod
    def score(self, scores: Tensor, output: Tensor) -> Tensor: ...

    @abstractmethod
    def cost(self, output: Tensor, gold: Tensor) -> Tensor: ...

    @abstractmethod
    def most_violating(self, scores: Tensor, gold: Tensor, loss: LossSettings) -> Rival:
        """Find the output with the largest hinge loss, with -1 wherever gold has it."""

    def loss(self, scores: Tensor, gold: Tensor, settings: LossSettings) -> Tensor:
        """Return the log loss, or the rescaled hinge loss."""
        if settings.rescaling is None:
            return self.log_loss(scores, gold)
        rival = self.most_violating(scores.detach(), gold, settings)
        margin = self.score(scores, gold) - self.score(scores, rival.output)
        cost = self.cost(rival.output, gold).to(margin)
        return torch.where(
            rival.by_slack, slack_loss(margin, cost), margin_loss(margin, cost)
        )


class LocalSpace(OutputSpace):
    """A space whose entries are scored one by one, so each has its own best label."""

    # The width of the scores, and that of the probabilities.
    n_scores: int
    n_labels: int

    @abstractmethod
    def probabilities(self, scores: Tensor, scale: str) -> Tensor:
        """Return (..., n_labels) on the scale "p", "log" or "log_not"."""

    @abstractmethod
    def gains(self, scores: Tensor) -> Tensor:
        """Return (..., n_labels), whose sum over the chosen labels `best` maximises."""

    @abstractmethod
    def best(self, scores: Tensor) -> Tensor: ...

    @abstractmethod
    def indicators(self, output: Tensor) -> Tensor:
        """Return (..., n_labels), true for the labels of an output."""

    @abstractmethod
    def from_indicators(self, indicators: Tensor) -> Tensor: ...


def margin_loss(margin: Tensor, cost: Tensor) -> Tensor:
    """Demand a margin as large as the cost."""
    return (cost - margin).relu()


def slack_loss(margin: Tensor, cost: Tensor) -> Tensor:
    """Demand a margin of 1, and charge the cost for each unit that is missing."""
    return cost * (1 - margin).relu()


def over_entries(values: Tensor) -> Tensor:
    """Sum all axes but the batch."""
    return values.flatten(1).sum(1) if values.ndim > 1 else values


def entries_to_change(
    gains: Tensor, cost: Any, rescaling: str
) -> tuple[Tensor, Tensor]:
    """Find the most violating output under Hamming cost, where entries are independent.

    `gains[b, i]` is what the best wrong value of entry i scores above the gold one.
    The best output with k errors changes the k largest gains, so a sort is exact.
    Returns the entries to change, and whether the slack loss chose them.
    """
    for_margin = gains + cost > 0
    if rescaling == "margin":
        return for_margin, for_margin.new_zeros(len(gains))
    ordered, order = gains.sort(dim=1, descending=True)
    errors = torch.arange(1, gains.shape[1] + 1, device=gains.device)
    loss, last = (errors * (1 + ordered.cumsum(1))).max(1)
    in_prefix = (errors <= last[:, None] + 1) & (loss[:, None] > 0)
    for_slack = torch.zeros_like(for_margin).scatter_(1, order, in_prefix)
    by_slack = (loss > 0) | (rescaling == "slack")
    return torch.where(by_slack[:, None], for_slack, for_margin), by_slack
