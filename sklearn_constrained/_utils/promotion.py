"""Let a function mix tensors of different types, as in NumPy, or on different devices."""

import functools
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

_IN_PLACE = re.compile("[^_]_$|^__(i|set)")


class Promoting:
    """Calls a function. Once torch has refused it, operands get one type and one device."""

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
            tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
            dtypes = {x.dtype for x in tensors}
            devices = {x.device for x in tensors}
            if "out" in kwargs or max(len(dtypes), len(devices)) < 2:
                raise
        first = tensors[0]
        # Such an operation must write to the tensor itself, and not to a copy.
        is_in_place = _IN_PLACE.search(operation.__name__)
        if len(devices) > 1:
            gpu = next(x for x in devices if x.type != "cpu")
            device = first.device if is_in_place else gpu
            moved = tree_map_only(Tensor, lambda x: x.to(device), (args, kwargs))
            return self.__torch_function__(operation, types, *moved)
        common = functools.reduce(torch.promote_types, dtypes)
        if is_in_place:
            if not first.is_floating_point():
                return operation(*args, **kwargs)
            common = first.dtype
        # Indices must stay whole numbers.
        with suppress(RuntimeError):
            return operation(*_cast(args, common, only_floats=True), **kwargs)
        return operation(*_cast(args, common), **kwargs)


def _cast(value: object, dtype: torch.dtype, *, only_floats: bool = False) -> Any:
    def cast(x: Tensor) -> Tensor:
        return x if only_floats and not x.is_floating_point() else x.to(dtype)

    return tree_map_only(Tensor, cast, value)
