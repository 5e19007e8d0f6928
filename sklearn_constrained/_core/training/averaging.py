"""A running average of the weights, which predicts better than the latest ones."""

from typing import Any

import torch
from skorch import NeuralNet
from skorch.callbacks import Callback
from torch import Tensor, nn

from sklearn_constrained._utils.devices import copy_module

# Update t has the weight (_POWER + 1) / (t + _POWER), so that the average spans about
# the last tenth of a run of any length (Shamir and Zhang, ICML 2013).
_POWER = 8
# The weights move too little in one step to be worth a pass over all of them.
_STEPS_PER_UPDATE = 4


class WeightAverage(Callback):
    """Keeps the average in `spare` during an epoch.

    If the average `predicts`, it trades places with the latest weights between epochs.
    """

    def __init__(self, module: nn.Module, *, predicts: bool) -> None:
        self.module = module
        self.predicts = predicts
        self.weights = dict(module.named_parameters())
        self.spare: dict[str, Tensor] = {}
        self.n_steps = 0
        self._averaged: nn.Module | None = None

    def state(self) -> dict[str, object]:
        return {"n_steps": self.n_steps, "spare": self.spare, "predicts": self.predicts}

    def restore(self, state: dict[str, Any]) -> None:
        if state["predicts"] != self.predicts:
            return
        self.n_steps = state["n_steps"]
        spare = state["spare"]
        self._averaged = None
        if isinstance(spare, list):
            # Format version 1 listed the weights that train, without their names.
            names = [name for name, x in self.weights.items() if x.requires_grad]
            if len(names) != len(spare):
                return
            spare = dict(zip(names, spare, strict=True))
        for name, stored in spare.items():
            self.spare[name] = torch.empty_like(self.weights[name]).copy_(stored)

    def as_module(self) -> nn.Module:
        """Return a copy of the module that runs on `spare`, and shares all else."""
        module = self.module
        if self._averaged is None:
            layers = module.modules()
            frozen = (x for x in layers if getattr(x, "fine_tune", None) is False)
            kept = (*self.weights.values(), *module.buffers(), *frozen)
            averages = {
                name: nn.Parameter(spare, requires_grad=False)
                for name, spare in self.spare.items()
            }
            shared: dict[int, object] = {id(x): x for x in kept}
            shared |= {id(self.weights[name]): x for name, x in averages.items()}
            self._averaged = copy_module(module, shared).eval()
            # On a GPU the copy moves an RNN's weights, and the updates must follow them.
            self.spare = {name: x.data for name, x in averages.items()}
        return self._averaged

    def on_batch_begin(self, net: NeuralNet, **kwargs: object) -> None:
        if len(net.history[-1]["batches"]) > 1:
            return
        # Only now has every callback had its chance to unfreeze weights for this epoch.
        for name, weight in self.weights.items():
            if weight.requires_grad and name not in self.spare:
                self.spare[name] = weight.detach().clone()
                self._averaged = None

    def on_batch_end(self, net: NeuralNet, **kwargs: object) -> None:
        self.n_steps += 1
        n_steps = self.n_steps
        stride = _STEPS_PER_UPDATE if n_steps > 50 * _STEPS_PER_UPDATE else 1
        if n_steps % stride == 0:
            share = (_POWER + 1) / (n_steps / stride + _POWER)
            for name, spare in self.spare.items():
                spare.lerp_(self.weights[name].detach(), share)

    @torch.no_grad()
    def _swap(self, net: NeuralNet, **kwargs: object) -> None:
        if not self.predicts:
            return
        for name, spare in self.spare.items():
            weight = self.weights[name]
            current = weight.clone()
            weight.copy_(spare)
            spare.copy_(current)

    on_epoch_begin = on_epoch_end = _swap
