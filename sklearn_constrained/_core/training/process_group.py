"""The processes that share one fit under torchrun. Alone, all of this does nothing."""

import atexit
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed

from sklearn_constrained._utils.types import Device


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1

    @classmethod
    def find(cls, device: Device) -> "ProcessGroup":
        """Join the process group, and start it if torchrun has left that to us."""
        if not distributed.is_available():
            return cls()
        if not distributed.is_initialized():
            if (
                not distributed.is_torchelastic_launched()
                or os.environ["WORLD_SIZE"] == "1"
            ):
                return cls()
            on_cuda = torch.device(device).type == "cuda"
            if on_cuda:
                torch.cuda.set_device(device)
            distributed.init_process_group("cpu:gloo,cuda:nccl" if on_cuda else "gloo")
            atexit.register(_leave)
        return cls(distributed.get_rank(), distributed.get_world_size())

    def gather(self, value: object) -> list[Any]:
        """Return every process's value, in order of rank."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    @torch.no_grad()
    def add_up(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor by its sum over the processes, in one exchange."""
        pooled = list(tensors) if self.size > 1 else []
        if not pooled:
            return
        flat = torch.cat([tensor.flatten() for tensor in pooled])
        distributed.all_reduce(flat)
        totals = flat.split([tensor.numel() for tensor in pooled])
        for tensor, total in zip(pooled, totals, strict=True):
            tensor.copy_(total.view_as(tensor))


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()
