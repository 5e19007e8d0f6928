"""The multipliers, and the counters of their schedule."""

import torch
from torch import Tensor, nn

BUFFER_PREFIX = "dual_"
# The automatic rate spreads over at least this many steps, however short the first fit.
_SHORTEST_HORIZON = 100


class _Vector:
    """A buffer with a value for each constraint."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = BUFFER_PREFIX + name

    def __get__(self, state: "DualState", owner: type) -> Tensor:
        return getattr(state.module, self.name)


class _Counter(_Vector):
    def __get__(self, state: "DualState", owner: type) -> int:  # type: ignore[override]
        return int(getattr(state.module, self.name))

    def __set__(self, state: "DualState", value: int) -> None:
        getattr(state.module, self.name).fill_(value)


class DualState:
    """Lives in buffers of the module: checkpoints hold those, and optimizers do not."""

    multipliers = _Vector()
    # For the automatic rate: what it has seen since the last dual step, and its guess at
    # how fast each of the user's rules changes with a logit.
    gathered = _Vector()
    slopes = _Vector()
    primal_steps = _Counter()
    steps = _Counter()
    # The number of primal steps after which the next dual step comes.
    next_step = _Counter()
    # The primal steps that the first fit planned after its warm-up.
    horizon = _Counter()

    def __init__(self, module: nn.Module) -> None:
        self.module = module

    @classmethod
    def reset(
        cls, module: nn.Module, n_constraints: int, weight: Tensor | None = None
    ) -> None:
        if (weight := next(module.parameters(), weight)) is None:
            raise ValueError("`module` has no weights to train.")
        # The weights of a lazy module have a type, but no values yet.
        like = torch.empty(0, dtype=weight.dtype, device=weight.device)
        for field in vars(cls).values():
            if isinstance(field, _Counter):
                module.register_buffer(field.name, like.new_zeros((), dtype=torch.long))
            elif isinstance(field, _Vector):
                module.register_buffer(field.name, like.real.new_zeros(n_constraints))

    @classmethod
    def counter_names(cls) -> list[str]:
        return [
            field.name for field in vars(cls).values() if isinstance(field, _Counter)
        ]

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
