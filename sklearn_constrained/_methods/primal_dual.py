"""Algorithm 1 of Nandwani, Pathak, Mausam and Singla, "A Primal-Dual Formulation for Deep
Learning with Constraints" (NeurIPS 2019).

    for `warmup` steps:   w      <- w - alpha_w * grad L(w)
    for n = 0, 1, 2, ...: lambda <- lambda + alpha_lambda * decay(n) * h(w)
      for 1 + d*n steps:  w      <- w - alpha_w * grad (L(w) + lambda . h(w))
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import torch
from torch import Tensor, nn

# The adaptive step size spreads over at least this many steps, however short the first fit.
_SHORTEST_HORIZON = 100


class Violations(NamedTuple):
    """What one batch showed, for each constraint."""

    # This process's share of the mean violations by the probabilities, with their gradient.
    violation: Tensor
    # What multipliers ascend on: the same, but for an aggregate its excess on the predictions.
    strict_violation: Tensor
    # A guess at how fast each rule's value changes with a logit, if one was asked for.
    slopes: Tensor | None = None


class DualStep(Protocol):
    """A way to raise the multipliers."""

    @property
    def needs_slopes(self) -> bool:
        """Whether the next batch should guess the slopes of the user's rules."""

    def observe(self, violations: Violations) -> None:
        """Take note of a batch after the warm-up, whether a dual step is due or not."""

    def ascend(self, violations: Violations, decay: float) -> float:
        """Raise the multipliers, and return the step size."""


class _Counter:
    """Reads and writes a buffer as a Python integer."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = f"dual_{name}"

    def __get__(self, module: Any, owner: type) -> int:
        return 0 if module is None else module._buffers[self.name].item()

    def __set__(self, module: Any, value: int) -> None:
        module._buffers[self.name].fill_(value)


class PrimalDual(nn.Module):
    """Holds the multipliers and their schedule, and takes the dual steps.

    All are buffers, which checkpoints store and optimizers leave alone.
    """

    dual_multipliers: Tensor
    # For the adaptive step size: what it has seen since the last dual step, and its guess at
    # how fast each of the user's rules changes with a logit.
    dual_gathered: Tensor
    dual_slopes: Tensor
    d: int
    beta: float
    primal_steps = _Counter()
    steps = _Counter()
    # The number of primal steps after which the next dual step comes.
    next_step = _Counter()
    # The primal steps that the first fit planned after its warm-up.
    horizon = _Counter()

    def __init__(self, n_constraints: int) -> None:
        super().__init__()
        for name in ("multipliers", "gathered", "slopes"):
            self.register_buffer(f"dual_{name}", torch.zeros(n_constraints))
        for name in ("primal_steps", "steps", "next_step", "horizon"):
            self.register_buffer(f"dual_{name}", torch.tensor(0))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow a cast of the model, but not below float32, which would lose steps."""

        def keep_precision(buffer: Tensor) -> Tensor:
            cast = fn(buffer)
            return buffer.to(cast.device) if cast.element_size() < 4 else cast

        return super()._apply(keep_precision, recurse)

    @property
    def is_past_warmup(self) -> bool:
        return self.steps > 0 or self.primal_steps >= self.next_step

    def plan(self, warmup: int | float, planned_steps: int) -> None:
        """Fix the end of the warm-up, unless an earlier call has."""
        is_first = self.primal_steps == 0
        if isinstance(warmup, int) and self.steps == 0:
            self.next_step = warmup
        elif is_first:
            # Rounding first keeps 0.29 * 100 from falling to 28.
            self.next_step = int(round(warmup * planned_steps, 6))
        if is_first:
            self.horizon = max(planned_steps - self.next_step, _SHORTEST_HORIZON)

    def dual_step(self, violations: Violations, step: DualStep) -> float | None:
        """Raise the multipliers if that is due, and then return the step size."""
        n = self.steps
        now = self.primal_steps
        if self.is_past_warmup:
            step.observe(violations)
        if now < self.next_step:
            return None
        self.steps = n + 1
        self.next_step = now + 1 + self.d * n
        decay = 1 / (1 + self.beta * (n + 1)) if n else 1.0
        return step.ascend(violations, decay)

    def penalty(self, violations: Violations) -> Tensor:
        """Return `lambda . h(w)`, which the primal step adds to the loss."""
        # A copy, since the next dual step may come before this one's backward pass.
        prices = self.dual_multipliers.to(violations.violation, copy=True)
        return prices @ violations.violation
