"""Let a function multiply matrices of different types, as it could in NumPy."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_IN_PLACE = re.compile("[^_]_$|^__(i|set)")


class Promoting:
    """Calls a function. Once torch has refused it, operands get their common type."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self.function = function
        # Promotion slows every operation, so a function that can do without it does.
        self._needs_it = False

    def __call__(self, argument: object) -> Tensor:
        if not self._needs_it:
            try:
                return self.function(argument)
            except RuntimeError:
                self._needs_it = True
        with _Promotion():
            return self.function(argument)


class _Promotion(TorchFunctionMode):
    def __torch_function__(
        self,
        operation: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        try:
            return operation(*args, **kwargs)
        except RuntimeError:
            lists = [x if isinstance(x, list | tuple) else [x] for x in args]
            dtypes = {x.dtype for some in lists for x in some if isinstance(x, Tensor)}
            # An operation in place would write to a copy.
            if len(dtypes) < 2 or _IN_PLACE.search(operation.__name__):
                raise
        common = functools.reduce(torch.promote_types, dtypes)
        return operation(*_cast(args, common), **kwargs)


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, list | tuple):
        return [_cast(x, dtype) for x in value]
    return value.to(dtype) if isinstance(value, Tensor) else value
