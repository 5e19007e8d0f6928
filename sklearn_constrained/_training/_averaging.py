"""A running average of the weights, which predicts better than the latest ones."""

import copy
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
    """`spare` holds the average while the module trains.

    If the average `predicts`, it trades places with the latest weights at other times.
    """

    def __init__(self, module: nn.Module, *, predicts: bool) -> None:
        self.module, self.predicts = module, predicts
        self.weights = dict(module.named_parameters())
        self.spare: dict[str, Tensor] = {}
        self.n_steps = 0
        self._twin: nn.Module | None = None

    def state(self) -> dict[str, object]:
        return {"n_steps": self.n_steps, "spare": self.spare, "predicts": self.predicts}

    def restore(self, state: dict[str, Any]) -> None:
        if state["predicts"] != self.predicts:
            return
        self.n_steps, spare = state["n_steps"], state["spare"]
        self._twin = None
        if isinstance(spare, list):
            # Format version 1 listed the weights that train, without their names.
            names = [
                name for name, weight in self.weights.items() if weight.requires_grad
            ]
            spare = (
                dict(zip(names, spare, strict=True)) if len(names) == len(spare) else {}
            )
        for name, stored in spare.items():
            self.spare[name] = torch.empty_like(self.weights[name]).copy_(stored)

    def track(self) -> None:
        """Begin to average any weights that have come to train, from where they are."""
        for name, weight in self.weights.items():
            if weight.requires_grad and name not in self.spare:
                self.spare[name], self._twin = weight.detach().clone(), None

    def as_module(self) -> nn.Module:
        """Return a twin of the module that runs on `spare`, and shares all else."""
        if self._twin is not None:
            return self._twin
        shared: dict[int, object] = {
            id(x): x for x in (*self.weights.values(), *self.module.buffers())
        }
        for layer in self.module.modules():
            if getattr(layer, "fine_tune", None) is False:
                shared[id(layer)] = layer
        for name, spare in self.spare.items():
            shared[id(self.weights[name])] = nn.Parameter(spare, requires_grad=False)
        self._twin = copy.deepcopy(self.module, shared).eval()
        return self._twin

    @torch.no_grad()
    def update(self) -> None:
        self.n_steps += 1
        stride = _STEPS_PER_UPDATE if self.n_steps > 50 * _STEPS_PER_UPDATE else 1
        if self.n_steps % stride == 0 and self.spare:
            share = (_POWER + 1) / (self.n_steps / stride + _POWER)
            for name, spare in self.spare.items():
                spare.lerp_(self.weights[name], share)

    @torch.no_grad()
    def _swap(self) -> None:
        for name, spare in self.spare.items() if self.predicts else ():
            current = self.weights[name].clone()
            self.weights[name].copy_(spare)
            spare.copy_(current)

    @contextmanager
    def in_training(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()
