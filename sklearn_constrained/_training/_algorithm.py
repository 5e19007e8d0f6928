"""Algorithm 1 of Nandwani, Pathak, Mausam and Singla, "A Primal-Dual Formulation for Deep
Learning with Constraints" (NeurIPS 2019).

    for `warmup` steps:   w      <- w - alpha_w * grad L(w)
    for n = 0, 1, 2, ...: lambda <- lambda + alpha_lambda * decay(n) * h(w)
      for 1 + d*n steps:  w      <- w - alpha_w * grad (L(w) + lambda . h(w))
"""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from ._dual_history import DualHistory
from ._dual_rates import DualRate
from ._dual_state import DualState
from ._measuring import Violations

# One forward pass gives L(w), and h(w) if any rule has a multiplier.
Objective = tuple[Tensor, Violations | None]
# Takes an optimizer's step on a function, which one such as L-BFGS calls several times.
Descend = Callable[[Callable[[], Tensor]], None]


@dataclass
class PrimalDual:
    state: DualState
    rate: DualRate
    history: DualHistory
    d: int
    beta: float

    def step(self, objective: Callable[[], Objective], descend: Descend) -> None:
        loss, violations = objective()
        self.dual_step(violations)
        self.primal_step([(loss, violations)], objective, descend)

    def dual_step(self, violations: Violations | None) -> None:
        """Raise the multipliers, if that is due."""
        state, n = self.state, self.state.steps
        if violations is None or not state.is_past_warmup:
            return
        self.rate.observe(violations)
        if state.primal_steps >= state.next_step:
            decay = 1 / (1 + self.beta * (n + 1)) if n else 1.0
            alpha = self.rate.ascend(violations, decay)
            self.history.append(
                state.primal_steps, alpha, violations.signal, state.multipliers
            )
            state.steps, state.next_step = n + 1, state.primal_steps + 1 + self.d * n

    def primal_step(
        self,
        ready: list[Objective],
        objective: Callable[[], Objective],
        descend: Descend,
    ) -> None:
        """Lower the Lagrangian, starting from the forward pass that is `ready`."""
        descend(lambda: self.lagrangian(*(ready.pop() if ready else objective())))
        self.state.primal_steps += 1

    def lagrangian(self, loss: Tensor, violations: Violations | None) -> Tensor:
        if violations is None or not self.state.is_past_warmup:
            return loss
        return loss + self.state.multipliers @ violations.soft
