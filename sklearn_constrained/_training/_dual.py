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
EXP = dict(total=10.0, drive="soft", norm="adam", rate=3.0, share=0.0, leak=0.0)


@dataclass(frozen=True)
class Schedule:
    warmup: int | float = 0
    d: int = 0
    beta: float = 0.0
    alpha_lambda: float | str = "auto"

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
    # The largest absolute soft value of a sample, which tells the scale of a rule.
    peak: Tensor


class Dual:
    """The dual side of training.

    Its state lives in buffers of the module, so that checkpoints hold it and the
    optimizer does not descend on it.
    """

    def __init__(self, module: nn.Module, rules: RuleSet, schedule: Schedule) -> None:
        self.module, self.rules, self.schedule = module, rules, schedule
        self.needs_peak = schedule.alpha_lambda == "auto" and not rules.is_built_in.all()
        self.history = DualHistory(len(self.multipliers))

    @staticmethod
    def reset(module: nn.Module, n_constraints: int) -> None:
        like = next(module.parameters())
        for name in ("multipliers", "gathered", "reference", "scale", "pressure"):
            module.register_buffer(BUFFER_PREFIX + name, like.new_zeros(n_constraints))
        for name in ("primal_steps", "steps", "next_step", "horizon", "n_gathered"):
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
        if is_first or (self.n_dual_steps == 0 and isinstance(self.schedule.warmup, int)):
            self._state("next_step").fill_(self.schedule.warmup_steps(planned_steps))
        if is_first:
            self._state("horizon").fill_(max(planned_steps - self.next_step, 100))

    def count_primal_step(self) -> None:
        self._state("primal_steps").add_(1)

    @torch.no_grad()
    def observe(self, violations: Violations) -> None:
        """Take note of a batch, and take a dual step on it if one is due."""
        is_auto = self.schedule.alpha_lambda == "auto"
        is_rate = self.rules.is_rate.to(self.multipliers.device)
        signal = violations.counted.where(is_rate, violations.soft)
        if is_auto:
            self._gather(violations)
        if self.n_primal_steps < self.next_step:
            return
        n = self.n_dual_steps
        if is_auto:
            alpha = self.schedule.decay(n) / int(self._state("horizon"))
            self._scaled_step(alpha, is_rate)
        else:
            alpha = self.schedule.decay(n) * float(self.schedule.alpha_lambda)
            self.multipliers.add_(signal, alpha=alpha).clamp_(min=0)
        self.history.append(self.n_primal_steps, alpha, signal, self.multipliers)
        self._state("steps").add_(1)
        self._state("next_step").fill_(self.n_primal_steps + self.schedule.gap_after(n))

    def _gather(self, violations: Violations) -> None:
        torch.maximum(self._state("scale"), violations.peak, out=self._state("scale"))
        if not self.is_past_warmup:
            return
        is_rate = self.rules.is_rate
        v = violations.counted if EXP["drive"] == "count" else violations.soft
        if EXP["norm"] == "sign":
            v = (v > 0).to(v)
        elif EXP["norm"] == "adam":
            ref = self._state("reference")
            self._state("n_gathered").add_(1)
            t = int(self._state("n_gathered"))
            ref.add_(v * v)
            v = v / (ref + 1e-30).sqrt() * int(self._state("horizon")) ** 0.5 / 2
        elif EXP["norm"] == "mean":
            ref = self._state("reference")
            self._state("n_gathered").add_(1)
            t = int(self._state("n_gathered"))
            ref.add_(v)
            v = v / (ref / t + 1e-30)
            v = v.clamp(max=int(self._state("horizon")) / 10)
        v = EXP["total"] * v
        v = v + EXP["share"] * v.max()
        self._state("gathered").add_(v.where(~is_rate, EXP["rate"] * violations.counted))

    def _scaled_step(self, alpha: float, is_rate: Tensor) -> None:
        pressure = self._state("pressure")
        pressure.add_(self._state("gathered"), alpha=alpha).clamp_(min=0)
        self._state("gathered").zero_()
        scale = self._state("scale").where(~self.rules.is_built_in, 1)
        self.multipliers.copy_(pressure / scale.clamp(min=1e-30))
