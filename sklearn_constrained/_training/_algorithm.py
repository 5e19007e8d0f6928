"""Algorithm 1 of Nandwani, Pathak, Mausam and Singla, "A Primal-Dual Formulation for Deep
Learning with Constraints" (NeurIPS 2019).

    for `warmup` steps:   w      <- w - alpha_w * grad L(w)
    for n = 0, 1, 2, ...: lambda <- lambda + alpha_lambda * decay(n) * h(w)
      for 1 + d*n steps:  w      <- w - alpha_w * grad (L(w) + lambda . h(w))

The optimizer takes the steps on w. Each begins with a call of `lagrangian`.
"""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from ._dual_history import DualHistory
from ._dual_state import DualState
from ._measuring import Violations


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


@dataclass
class PrimalDual:
    state: DualState
    rate: DualRate
    history: DualHistory
    d: int
    beta: float

    def lagrangian(
        self, loss: Tensor, h: Tensor, violations: Violations | None
    ) -> Tensor:
        """Take a dual step if one is due, and return what the primal step descends on.

        `h` holds the soft violations, and `violations` is None for a batch seen before.
        """
        if not self.state.is_past_warmup:
            return loss
        if violations is not None:
            self.rate.observe(violations)
            if self.state.primal_steps >= self.state.next_step:
                self.dual_step(violations)
        return loss + self.state.multipliers @ h

    def dual_step(self, violations: Violations) -> None:
        state, n = self.state, self.state.steps
        alpha = self.rate.ascend(
            violations, decay=1 / (1 + self.beta * (n + 1)) if n else 1.0
        )
        self.history.append(
            state.primal_steps, alpha, violations.signal, state.multipliers
        )
        state.steps, state.next_step = n + 1, state.primal_steps + 1 + self.d * n
