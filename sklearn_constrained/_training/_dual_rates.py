"""How far a dual step goes: by a fixed rate, or to suit any rule's scale and rarity.

Under `alpha_lambda="auto"`, a batch that breaks a rule by v counts as
`v / (v + SMALL_VIOLATION)` of a broken one. After n broken batches of T planned, the
multiplier is `FULL_STRENGTH * sqrt(n / T)`. Both are in units of the rule's slope: how fast
its value changes with a logit.
"""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from ..constraints import RuleSet
from ._dual_state import DualState
from ._measuring import Violations

# Several times the task's loss, whose slope is at most 1.
FULL_STRENGTH = 5.0
# About one sample in a thousand.
SMALL_VIOLATION = 1e-3
_TINY = 1e-30


class DualRate(Protocol):
    def observe(self, violations: Violations) -> None:
        """Take note of a batch after the warm-up."""

    def ascend(self, violations: Violations, decay: float) -> float:
        """Raise the multipliers, and return the rate that this step had."""


@dataclass
class FixedRate:
    state: DualState
    alpha_lambda: float

    def observe(self, violations: Violations) -> None:
        pass

    def ascend(self, violations: Violations, decay: float) -> float:
        alpha = self.alpha_lambda * decay
        self.state.multipliers.add_(violations.signal, alpha=alpha).clamp_(min=0)
        return alpha


class AutomaticRate:
    """`labelled_share` is the share of what rules see that the loss sees too.

    Where labels are few, rules at full strength would drown them out, and settle on any
    output that is valid.
    """

    def __init__(self, state: DualState, rules: RuleSet, labelled_share: float) -> None:
        self.state, self.rules = state, rules
        self.strength = FULL_STRENGTH * labelled_share
        self.is_rate = rules.is_rate.to(state.multipliers.device)
        self.known_slopes = rules.slopes.to(state.multipliers)
        self.are_all_known = bool(rules.is_built_in.all())

    def _slopes(self) -> Tensor:
        if self.are_all_known:
            return self.known_slopes
        return (self.known_slopes + self.state.slopes).clamp_(min=_TINY)

    def observe(self, violations: Violations) -> None:
        """Add a batch to the next dual step, so that none misses a rare violation."""
        if violations.slopes is not None:
            earlier = self.state.slopes.clone()
            slopes = self.state.slopes.clamp_(min=violations.slopes)
            self.state.multipliers.mul_((earlier / slopes).where(earlier > 0, 1))
        v = violations.signal / self._slopes()
        counted = v / (v + SMALL_VIOLATION)
        self.state.gathered.add_(
            v.where(self.is_rate, counted) if self.rules.has_rates else counted
        )

    def ascend(self, violations: Violations, decay: float) -> float:
        state, slopes = self.state, self._slopes()
        # `partial_fit` and `warm_start` can go on far beyond the planned steps.
        alpha = decay / max(state.horizon, state.primal_steps / 2) ** 0.5
        strengths = state.multipliers * slopes
        raised = torch.add(
            strengths.square(), state.gathered, alpha=(self.strength * alpha) ** 2
        ).sqrt_()
        if self.rules.has_rates:
            # A rate takes plain signed steps, whose mean is 0 where it is just met.
            raised = (
                (strengths + alpha * state.gathered)
                .clamp_(min=0)
                .where(self.is_rate, raised)
            )
        torch.div(raised, slopes, out=state.multipliers)
        state.gathered.zero_()
        return alpha
