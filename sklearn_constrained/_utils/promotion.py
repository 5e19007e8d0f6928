"""Let a function multiply matrices of different types, as it could in NumPy."""

import functools
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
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
        kwargs: dict[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        try:
            return operation(*args, **kwargs)
        except RuntimeError:
            lists = [x if isinstance(x, list | tuple) else [x] for x in args]
            dtypes = {x.dtype for some in lists for x in some if isinstance(x, Tensor)}
            if len(dtypes) < 2:
                raise
        common = functools.reduce(torch.promote_types, dtypes)
        first = args[0]
        if isinstance(first, Tensor) and _IN_PLACE.search(operation.__name__):
            # It must write to the tensor itself, and not to a copy.
            if not first.is_floating_point():
                return operation(*args, **kwargs)
            common = first.dtype
        # Indices must stay whole numbers.
        with suppress(RuntimeError):
            return operation(*_cast(args, common, only_floats=True), **kwargs)
        return operation(*_cast(args, common), **kwargs)


def _cast(value: object, dtype: torch.dtype, *, only_floats: bool = False) -> Any:
    if isinstance(value, list | tuple):
        return [_cast(x, dtype, only_floats=only_floats) for x in value]
    if not isinstance(value, Tensor) or (only_floats and not value.is_floating_point()):
        return value
    return value.to(dtype)
