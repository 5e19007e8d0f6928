"""Keep a file that states huge sizes from making a module of that size."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn)
# An encoder is built whole before its unused layers go, and some modules make temporaries.
_FACTOR = 4
_ALLOWANCE = 2**24
# Each tensor counts as at least this many numbers, which limits the number of layers.
_SMALLEST = 2**10


class SizeBudget(TorchFunctionMode):
    """Raises before new tensors far exceed the `n_stored` numbers of a file."""

    def __init__(self, n_stored: int) -> None:
        self.n_stored = n_stored
        self._left = _FACTOR * n_stored + _ALLOWANCE

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Any = (),
        kwargs: Any = None,
    ) -> object:
        if function in _FACTORIES:
            # The shape comes as one argument, as several numbers, or by its keyword.
            first = args[0] if args else kwargs["size"]
            shape = first if isinstance(first, tuple | list) else args
            self._left -= max(math.prod(shape), _SMALLEST)
            if self._left < 0:
                raise ValueError(
                    f"the weights do not fit `module`: its stated sizes far exceed the "
                    f"{self.n_stored:,} numbers that are stored."
                )
        return function(*args, **(kwargs or {}))
