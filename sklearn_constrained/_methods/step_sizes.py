"""Two dual steps: the paper's, and one that suits any rule's scale and rarity.

For the second, a batch that breaks a rule by v counts as `v / (v + SMALL_VIOLATION)` of a
broken one. After n broken batches of T planned, the multiplier is `strength * sqrt(n / T)`.
Both are in units of the rule's slope: how fast its value changes with a logit.
"""

from typing import NamedTuple

import torch

from sklearn_constrained._core.rules.bound_rules import BoundRules
from sklearn_constrained._methods.primal_dual import PrimalDual, Violations

# Several times the task's loss, whose slope is at most 1.
FULL_STRENGTH = 5.0
# The share of that for a function on labels. Such a rule is often broken by the probabilities
# of right predictions, and in full it costs 2.5 points of exact match on ImCLEF07A.
FUNCTION_SHARE = 0.4
# About one sample in a thousand.
SMALL_VIOLATION = 1e-3
_TINY = 1e-30
_STEPS_PER_GUESS = 16


class FixedStep(NamedTuple):
    """The dual step of Algorithm 1: `lambda <- max(lambda + alpha * h, 0)`."""

    dual: PrimalDual
    alpha_lambda: float
    needs_slopes: bool = False

    def observe(self, violations: Violations) -> None:
        """Only the batch of the dual step counts."""

    def ascend(self, violations: Violations, decay: float) -> float:
        alpha = self.alpha_lambda * decay
        self.dual.dual_multipliers.add_(
            violations.strict_violation, alpha=alpha
        ).clamp_(0)
        return alpha


class AdaptiveStep:
    """Raises each multiplier by how often its rule is broken, up to about `strength`."""

    def __init__(
        self, dual: PrimalDual, rules: BoundRules, strength: torch.Tensor | float
    ) -> None:
        self.dual = dual
        self.rules = rules
        is_known = rules.slopes > 0
        shares = torch.where(
            is_known | (not rules.scope.is_discrete), 1, FUNCTION_SHARE
        )
        self.squares = (strength * shares).to(dual.dual_slopes).square()
        self.is_aggregate = rules.is_aggregate.to(self.squares.device)
        self.are_all_known = bool(is_known.all())
        self._read_slopes()

    def _read_slopes(self) -> None:
        guessed = self.dual.dual_slopes
        self.slopes = (self.rules.slopes.to(guessed) + guessed).clamp_(min=_TINY)

    @property
    def needs_slopes(self) -> bool:
        """Whether this step should guess the slopes of the user's rules, which is slow.

        Only a rule that most batches break has shown how steep it gets. A rare one may so far
        have been all but flat, and its multiplier must shrink in the very step where it is not.
        """
        dual = self.dual
        if self.are_all_known or not dual.is_past_warmup:
            return False
        n_steps = dual.steps
        if dual.primal_steps % _STEPS_PER_GUESS == 0 or n_steps < 2 * _STEPS_PER_GUESS:
            return True
        broken_share = (dual.dual_multipliers * self.slopes).square() / self.squares
        return bool(broken_share.min() * dual.horizon < n_steps / 2)

    def observe(self, violations: Violations) -> None:
        """Add a batch to the next dual step, so that none misses a rare violation."""
        dual = self.dual
        if violations.slopes is not None:
            earlier = dual.dual_slopes.clone()
            slopes = dual.dual_slopes.clamp_(min=violations.slopes)
            dual.dual_multipliers.mul_((earlier / slopes).where(earlier > 0, 1))
            self._read_slopes()
        v = violations.strict_violation / self.slopes
        counted = v / (v + SMALL_VIOLATION)
        if self.rules.steers_aggregates:
            counted = v.where(self.is_aggregate, counted)
        dual.dual_gathered.add_(counted)

    def ascend(self, violations: Violations, decay: float) -> float:
        dual = self.dual
        # `partial_fit` and `warm_start` can go on far beyond the planned steps.
        alpha = decay / max(dual.horizon, dual.primal_steps / 2) ** 0.5
        strengths = dual.dual_multipliers * self.slopes
        gathered = dual.dual_gathered
        raised = (
            strengths.square().addcmul_(gathered, self.squares, value=alpha**2).sqrt_()
        )
        if self.rules.steers_aggregates:
            # An aggregate takes plain signed steps, whose mean is 0 where it is just met.
            signed = (strengths + alpha * gathered).clamp_(min=0)
            raised = signed.where(self.is_aggregate, raised)
        torch.div(raised, self.slopes, out=dual.dual_multipliers)
        gathered.zero_()
        return alpha
