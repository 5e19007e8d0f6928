"""Keep what prediction prepares, such as compiled rules, until a parameter changes."""

import os
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import numpy as np
from torch import nn

from .._utils import plain
from ..constraints import MAX_NESTING, Parameters

_PLAIN = frozenset([type(None), bool, int, float, str, tuple])
_Value = TypeVar("_Value")


class _Same:
    """Equal only for the very same object, which it keeps alive."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self.value is other.value


def snapshot(value: Any, depth: int = 2 * MAX_NESTING + 8, done: Any = None) -> Any:
    """Copy a parameter far enough to notice a later change to it, even one in place."""
    done = {} if done is None else done
    if isinstance(value, Parameters) and depth:
        # A rule may hold one operand many times.
        if id(value) not in done:
            fields = [item for name, item in vars(value).items() if name[0] != "_"]
            done[id(value)] = type(value), snapshot(fields, depth - 1, done)
        return done[id(value)]
    if isinstance(value, dict) and depth:
        return list(value), snapshot(list(value.values()), depth - 1, done)
    if isinstance(value, list) and _PLAIN.issuperset(map(type, value)):
        return list(value)
    if isinstance(value, list | tuple) and depth:
        return [
            snapshot(x, depth - (not isinstance(x, Parameters)), done) for x in value
        ]
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.shape, value.tobytes()
    return value if type(value) in _PLAIN else _Same(value)


def reads_the_same(one: object, other: object) -> bool:
    """Compare two values of a parameter, of which either may have been through a file."""

    def plainly(value: object) -> object:
        if isinstance(value, Mapping):
            return {key: plainly(item) for key, item in value.items()} or None
        if isinstance(value, Collection) and not isinstance(value, str | nn.Module):
            return list(
                map(plainly, value.tolist() if hasattr(value, "tolist") else value)
            )
        return os.fspath(value) if isinstance(value, os.PathLike) else plain(value)

    return one is other or plainly(one) == plainly(other)


def prepared(
    cache: dict[str, Any], name: str, inputs: object, make: Callable[[], _Value]
) -> _Value:
    """Return what `make` gave before, unless `inputs` have changed since."""
    key = snapshot(inputs)
    earlier = cache.get(name)
    if earlier is None or earlier[0] != key:
        earlier = cache[name] = key, make()
    return earlier[1]
