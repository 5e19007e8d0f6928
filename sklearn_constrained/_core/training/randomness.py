"""Seed torch for one fit without touching the caller's random state."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_random_state
from torch.utils._python_dispatch import TorchDispatchMode

from sklearn_constrained._utils.types import Device, RandomSeed

# torch has one generator for all threads, and users' modules draw from it. Fits in
# threads of one process therefore take turns; fits in separate processes do not.
_GENERATOR_LOCK = threading.RLock()
# In torch 2.9 these two take no generator.
_DRAWS_IN_PLACE = {
    "rand_like": torch.Tensor.uniform_,
    "randn_like": torch.Tensor.normal_,
}


def _new_lock() -> None:
    """Replace the lock in a forked process, where no thread would release it."""
    global _GENERATOR_LOCK
    _GENERATOR_LOCK = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock)


@contextmanager
def borrowed_generator(device: Device) -> Iterator[None]:
    """Take sole use of torch's generators, and put their state back afterwards."""
    device = torch.device(device)
    others = [] if device.type == "cpu" else [device]
    with _GENERATOR_LOCK, torch.random.fork_rng(others, device_type=device.type):
        yield


class _OwnGenerator(TorchDispatchMode):
    """Makes this thread draw from a copy of torch's generator."""

    _generator: torch.Generator | None = None

    def __torch_dispatch__(
        self, operation: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> object:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in operation.tags:
            return operation(*args, **kwargs)
        # The copy comes late, since the caller may set a seed first.
        self._generator = self._generator or torch.default_generator.clone_state()
        generator = kwargs.get("generator") or self._generator
        if draw := _DRAWS_IN_PLACE.get(operation.overloadpacket.__name__):
            return draw(torch.empty_like(*args, **kwargs), generator=generator)
        try:
            return operation.overloadpacket(*args, **kwargs | {"generator": generator})
        except RuntimeError:
            # A few operations take no generator.
            with borrowed_generator("cpu"):
                return operation(*args, **kwargs)


@contextmanager
def spared_generator() -> Iterator[None]:
    """Leave the state of torch's generator for the CPU alone, without waiting for a fit."""
    with ExitStack() as stack:
        if _GENERATOR_LOCK.acquire(blocking=False):
            stack.callback(_GENERATOR_LOCK.release)
            stack.enter_context(borrowed_generator("cpu"))
        else:
            stack.enter_context(_OwnGenerator())
        yield


def seed_torch(device: Device, *keys: int) -> None:
    seed = int(np.random.SeedSequence(keys).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    device = torch.device(device)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
    elif device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def as_number(random_state: RandomSeed) -> int:
    """Return `random_state` if it is a number, and else draw one."""
    if isinstance(random_state, np.random.RandomState):
        return new_seed(random_state)
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    return int(random_state)


def new_seed(random_state: int | np.random.RandomState) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))
