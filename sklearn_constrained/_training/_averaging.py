"""A running average of the weights, which predicts better than the latest ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

# Update t has the weight (_POWER + 1) / (t + _POWER), so that the average spans about
# the last tenth of a run of any length (Shamir and Zhang, ICML 2013).
_POWER = 8
# The weights move too little in one step to be worth a pass over all of them.
_STEPS_PER_UPDATE = 4


def trainable(module: nn.Module) -> list[nn.Parameter]:
    return [weight for weight in module.parameters() if weight.requires_grad]


class WeightAverage:
    """Holds the average while the module trains, and the latest weights otherwise."""

    def __init__(self, module: nn.Module) -> None:
        self.weights = trainable(module)
        self.spare: list[Tensor] = [weight.detach().clone() for weight in self.weights]
        self.n_steps = 0

    def state(self) -> dict[str, Any]:
        return {"n_steps": self.n_steps, "spare": self.spare}

    def restore(self, state: dict[str, Any]) -> None:
        self.n_steps = state["n_steps"]
        for spare, stored in zip(self.spare, state["spare"], strict=True):
            spare.copy_(stored)

    @torch.no_grad()
    def update(self) -> None:
        self.n_steps += 1
        stride = _STEPS_PER_UPDATE if self.n_steps > 50 * _STEPS_PER_UPDATE else 1
        if self.n_steps % stride == 0:
            share = (_POWER + 1) / (self.n_steps / stride + _POWER)
            torch._foreach_lerp_(self.spare, list(self.weights), share)

    @torch.no_grad()
    def swap(self) -> None:
        for weight, spare in zip(self.weights, self.spare, strict=True):
            current = weight.clone()
            weight.copy_(spare)
            spare.copy_(current)

    @contextmanager
    def in_training(self) -> Iterator[None]:
        self.swap()
        try:
            yield
        finally:
            self.swap()
