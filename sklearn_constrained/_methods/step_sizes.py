"""Two dual steps: the paper's, and one that suits any rule's scale and rarity.

For the second, a batch that breaks a rule by v counts as `v / (v + SMALL_VIOLATION)` of a
broken one. After n broken batches of T planned, the multiplier is `strength * sqrt(n / T)`.
Both are in units of the rule's slope: how fast its value changes with a logit.
"""

from typing import NamedTuple

import numpy as np
import torch

from sklearn_constrained._core.rules.bound_rules import BoundRules
from sklearn_constrained._methods.primal_dual import PrimalDual, Violations
from sklearn_constrained._utils.arrays import like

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
        multipliers = self.dual.dual_multipliers
        rise = like(alpha * violations.strict_violation, multipliers)
        multipliers.add_(rise).clamp_(0)
        return alpha


class AdaptiveStep:
    """Raises each multiplier by how often its rule is broken, up to about `strength`.

    `dual` must be on the CPU, where NumPy shares its memory and is the faster on short vectors.
    """

    def __init__(
        self, dual: PrimalDual, rules: BoundRules, strength: torch.Tensor | float
    ) -> None:
        self.dual = dual
        self.multipliers = dual.dual_multipliers.numpy()
        self.gathered = dual.dual_gathered.numpy()
        self.guessed_slopes = dual.dual_slopes.numpy()
        self.known_slopes = rules.slopes.numpy()
        is_known = rules.slopes > 0
        shares = torch.where(
            is_known | (not rules.scope.is_discrete), 1, FUNCTION_SHARE
        )
        self.squares = (strength * shares).to(dual.dual_slopes).square().numpy()
        self.is_aggregate = rules.is_aggregate.numpy()
        self.has_aggregates = rules.steers_aggregates
        self.are_all_known = bool(is_known.all())
        # The batches that have broken the rarest rule, as last counted.
        self.fewest_broken = 0.0
        self._read_slopes()

    def _read_slopes(self) -> None:
        self.slopes = np.maximum(self.known_slopes + self.guessed_slopes, _TINY)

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
        # That count only grows, unless it is an aggregate's.
        if self.fewest_broken < n_steps / 2 or self.has_aggregates:
            shares = (self.multipliers * self.slopes) ** 2 / self.squares
            self.fewest_broken = float(shares.min()) * dual.horizon
        return self.fewest_broken < n_steps / 2

    def observe(self, violations: Violations) -> None:
        """Add a batch to the next dual step, so that none misses a rare violation."""
        if violations.slopes is not None:
            guessed = self.guessed_slopes
            steeper = np.maximum(guessed, violations.slopes)
            was_guessed = guessed > 0
            self.multipliers[was_guessed] *= guessed[was_guessed] / steeper[was_guessed]
            guessed[:] = steeper
            self._read_slopes()
        violation = violations.strict_violation
        counted = violation / (abs(violation) + SMALL_VIOLATION * self.slopes)
        if self.has_aggregates:
            np.divide(violation, self.slopes, out=counted, where=self.is_aggregate)
        self.gathered += counted

    def ascend(self, violations: Violations, decay: float) -> float:
        dual = self.dual
        # `partial_fit` and `warm_start` can go on far beyond the planned steps.
        alpha = decay / max(dual.horizon, dual.primal_steps / 2) ** 0.5
        strengths = self.multipliers * self.slopes
        gathered = self.gathered
        raised = np.sqrt(strengths**2 + alpha**2 * abs(gathered) * self.squares)
        if self.has_aggregates:
            # An aggregate takes plain signed steps, whose mean is 0 where it is just met.
            signed = np.maximum(strengths + alpha * gathered, 0)
            raised = np.where(self.is_aggregate, signed, raised)
        self.multipliers[:] = raised / self.slopes
        gathered[:] = 0
        return alpha
