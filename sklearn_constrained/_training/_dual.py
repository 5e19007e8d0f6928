"""The multipliers, and the schedule and size of their steps.

Algorithm 1 of Nandwani, Pathak, Mausam and Singla, "A Primal-Dual Formulation for Deep
Learning with Constraints" (NeurIPS 2019).
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..constraints._rule_set import RuleSet
from ._dual_history import DualHistory

BUFFER_PREFIX = "dual_"
# Under "auto", where the multiplier of a rule that stays broken ends up, for a rule
# whose value changes as fast as a logit. The task's loss has a slope of at most 1.
_FINAL_PRESSURE = 5.0
_TINY = 1e-30
_VECTORS = ("multipliers", "gathered", "squares", "slopes", "pressure")
_COUNTERS = ("primal_steps", "steps", "next_step", "horizon")


@dataclass(frozen=True)
class Schedule:
    warmup: int | float = 0
    d: int = 0
    beta: float = 0.0
    alpha_lambda: float | str = "auto"
    # The share of what rules see that the loss sees too. Where labels are few, rules
    # at full pressure would drown them out, and settle on any output that is valid.
    labelled_share: float = 1.0

    def warmup_steps(self, planned_steps: int) -> int:
        if isinstance(self.warmup, int):
            return self.warmup
        # Rounding first keeps 0.29 * 100 from falling to 28.
        return int(round(self.warmup * planned_steps, 6))

    def gap_after(self, n: int) -> int:
        """Return the steps on w between dual step n and the next."""
        return 1 + self.d * n

    def decay(self, n: int) -> float:
        """Return the rate of dual step n as a share of the first."""
        return 1 / (1 + self.beta * (n + 1)) if n else 1.0


@dataclass
class Violations:
    """What one batch showed, for each constraint, as means over samples or words."""

    soft: Tensor
    counted: Tensor
    # A guess at how fast each rule's value changes with a logit, if one was asked for.
    slopes: Tensor | None


class Dual:
    """The dual side of training.

    Its state lives in buffers of the module, so that checkpoints hold it and the
    optimizer does not descend on it.
    """

    def __init__(self, module: nn.Module, rules: RuleSet, schedule: Schedule) -> None:
        self.module, self.rules, self.schedule = module, rules, schedule
        self.is_auto = schedule.alpha_lambda == "auto"
        self.needs_slopes = self.is_auto and not rules.is_built_in.all()
        self.is_rate = rules.is_rate.to(self.multipliers.device)
        self.known_slopes = rules.slopes.to(self.multipliers)
        self.history = DualHistory(len(self.multipliers))

    @staticmethod
    def reset(module: nn.Module, n_constraints: int) -> None:
        like = next(module.parameters())
        for name in _VECTORS:
            module.register_buffer(BUFFER_PREFIX + name, like.new_zeros(n_constraints))
        for name in _COUNTERS:
            counter = torch.zeros((), dtype=torch.long, device=like.device)
            module.register_buffer(BUFFER_PREFIX + name, counter)

    def _state(self, name: str) -> Tensor:
        return self.module._buffers[BUFFER_PREFIX + name]  # type: ignore[return-value]

    @property
    def multipliers(self) -> Tensor:
        return self._state("multipliers")

    @property
    def n_primal_steps(self) -> int:
        return int(self._state("primal_steps"))

    @property
    def n_dual_steps(self) -> int:
        return int(self._state("steps"))

    @property
    def next_step(self) -> int:
        """The number of steps on w after which the next dual step comes."""
        return int(self._state("next_step"))

    @property
    def is_past_warmup(self) -> bool:
        return self.n_dual_steps > 0 or self.n_primal_steps >= self.next_step

    def plan(self, planned_steps: int) -> None:
        """Fix the end of the warm-up, unless an earlier call has."""
        is_first = self.n_primal_steps == 0
        if is_first or (
            self.n_dual_steps == 0 and isinstance(self.schedule.warmup, int)
        ):
            self._state("next_step").fill_(self.schedule.warmup_steps(planned_steps))
        if is_first:
            self._state("horizon").fill_(max(planned_steps - self.next_step, 100))

    def count_primal_step(self) -> None:
        self._state("primal_steps").add_(1)

    @torch.no_grad()
    def observe(self, violations: Violations) -> None:
        """Take note of a batch, and take a dual step on it if one is due."""
        signal = violations.soft
        if self.rules.has_rates:
            signal = violations.counted.where(self.is_rate, signal)
        if violations.slopes is not None:
            self._state("slopes").clamp_(min=violations.slopes)
        if self.is_auto and self.is_past_warmup:
            self._gather(signal)
        if self.n_primal_steps < self.next_step:
            return
        n = self.n_dual_steps
        if self.is_auto:
            # `partial_fit` and `warm_start` can go on far beyond the planned steps.
            horizon = max(int(self._state("horizon")), self.n_primal_steps / 2)
            alpha = self.schedule.decay(n) / horizon**0.5
            self._automatic_step(alpha)
        else:
            alpha = self.schedule.decay(n) * float(self.schedule.alpha_lambda)
            self.multipliers.add_(signal, alpha=alpha).clamp_(min=0)
        self.history.append(self.n_primal_steps, alpha, signal, self.multipliers)
        self._state("steps").add_(1)
        self._state("next_step").fill_(self.n_primal_steps + self.schedule.gap_after(n))

    def _slopes(self) -> Tensor:
        if not self.needs_slopes:
            return self.known_slopes
        guessed = self._state("slopes").clamp(min=_TINY)
        return self.known_slopes.where(self.known_slopes > 0, guessed)

    def _gather(self, signal: Tensor) -> None:
        """Add a batch to the next dual step, so that none misses a rare violation.

        AdaGrad's scaling makes a rule's steps independent of its units. If n of the T
        planned batches break it alike, they add up to `_FINAL_PRESSURE * sqrt(n / T)`.
        A rate takes plain signed steps, whose mean is 0 where it is just satisfied.
        """
        squares = self._state("squares").addcmul_(signal, signal)
        size = _FINAL_PRESSURE * self.schedule.labelled_share / 2
        steps = (squares + _TINY).rsqrt_().mul_(signal).mul_(size)
        if self.rules.has_rates:
            steps = (signal / self._slopes()).where(self.is_rate, steps)
        self._state("gathered").add_(steps)

    def _automatic_step(self, alpha: float) -> None:
        pressure = self._state("pressure")
        pressure.add_(self._state("gathered"), alpha=alpha).clamp_(min=0)
        self._state("gathered").zero_()
        torch.div(pressure, self._slopes(), out=self.multipliers)

    def adopt_multipliers(self) -> None:
        """Let a later fit under "auto" go on from those that a numeric rate reached."""
        if not self.is_auto:
            self._state("slopes").masked_fill_(self._state("slopes") == 0, 1)
            slopes = self.known_slopes.where(
                self.known_slopes > 0, self._state("slopes")
            )
            torch.mul(self.multipliers, slopes, out=self._state("pressure"))
