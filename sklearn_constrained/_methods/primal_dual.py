"""Algorithm 1 of Nandwani, Pathak, Mausam and Singla, "A Primal-Dual Formulation for Deep
Learning with Constraints" (NeurIPS 2019).

    for `warmup` steps:   w      <- w - alpha_w * grad L(w)
    for n = 0, 1, 2, ...: lambda <- lambda + alpha_lambda * decay(n) * h(w)
      for 1 + d*n steps:  w      <- w - alpha_w * grad (L(w) + lambda . h(w))
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn

# The adaptive step size spreads over at least this many steps, however short the first fit.
_SHORTEST_HORIZON = 100
_COUNTERS = "primal_steps", "steps", "next_step", "horizon"


class Violations(NamedTuple):
    """What one batch showed, for each constraint."""

    # This process's sum of the violations by the probabilities, with their gradient.
    total: Tensor
    # The samples or words of all processes, over which h(w) is the mean.
    size: int
    # What multipliers ascend on: that mean, but for an aggregate its excess on the predictions.
    strict_violation: np.ndarray
    # A guess at how fast each rule's value changes with a logit, if one was asked for.
    slopes: np.ndarray | None = None


class DualStep(Protocol):
    """A way to raise the multipliers."""

    @property
    def needs_slopes(self) -> bool:
        """Whether the next batch should guess the slopes of the user's rules."""

    def observe(self, violations: Violations) -> None:
        """Take note of a batch after the warm-up, whether a dual step is due or not."""

    def ascend(self, violations: Violations, decay: float) -> float:
        """Raise the multipliers, and return the step size."""


class PrimalDual(nn.Module):
    """Holds the multipliers and their schedule, and takes the dual steps.

    `state_dict` has all of them, so checkpoints store them. Optimizers leave them alone.
    """

    dual_multipliers: Tensor
    # For the adaptive step size: what it has seen since the last dual step, and its guess at
    # how fast each of the user's rules changes with a logit.
    dual_gathered: Tensor
    dual_slopes: Tensor
    d: int
    beta: float
    primal_steps = 0
    steps = 0
    # The number of primal steps after which the next dual step comes.
    next_step = 0
    # The primal steps that the first fit planned after its warm-up.
    horizon = 0

    def __init__(self, n_constraints: int) -> None:
        super().__init__()
        for name in ("multipliers", "gathered", "slopes"):
            self.register_buffer(f"dual_{name}", torch.zeros(n_constraints))

    def __setattr__(self, name: str, value: object) -> None:
        # A module's own method would first look for a weight of that name, in each step.
        owner = object if name in _COUNTERS else nn.Module
        owner.__setattr__(self, name, value)

    def _save_to_state_dict(self, state: Any, prefix: str, *args: Any) -> None:
        # Copies, so that a state that is kept stays in step with its counters.
        for name, buffer in self.named_buffers():
            state[prefix + name] = buffer.clone()
        for name in _COUNTERS:
            state[f"{prefix}dual_{name}"] = torch.tensor(getattr(self, name))

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any) -> None:
        self._take_counters(state, prefix)
        super()._load_from_state_dict(state, prefix, *args)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # In formats 1 to 4 they are buffers.
        self._take_counters(self._buffers)

    def _take_counters(self, tensors: dict[str, Any], prefix: str = "") -> None:
        for name in _COUNTERS:
            key = f"{prefix}dual_{name}"
            if key in tensors:
                setattr(self, name, int(tensors.pop(key)))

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
        total = violations.total
        prices = self.dual_multipliers / violations.size
        return prices.to(total) @ total
