"""Keep what prediction prepares, such as compiled rules, until a parameter changes."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ..constraints import MAX_NESTING, Parameters

_PLAIN = frozenset([type(None), bool, int, float, str, tuple])
_Value = TypeVar("_Value")


class _Same:
    """Equal only for the very same object, which it keeps alive."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self.value is other.value


def snapshot(value: Any, depth: int = 2 * MAX_NESTING + 8) -> Any:
    """Copy a parameter far enough to notice a later change to it, even one in place."""
    if isinstance(value, Parameters) and depth:
        fields = [item for name, item in vars(value).items() if name[0] != "_"]
        return type(value), snapshot(fields, depth - 1)
    if isinstance(value, dict) and depth:
        return list(value), snapshot(list(value.values()), depth - 1)
    if isinstance(value, list) and _PLAIN.issuperset(map(type, value)):
        return list(value)
    if isinstance(value, list | tuple) and depth:
        return [
            snapshot(item, depth - (not isinstance(item, Parameters))) for item in value
        ]
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.shape, value.tobytes()
    return value if type(value) in _PLAIN else _Same(value)


def prepared(
    cache: dict[str, Any], name: str, inputs: Any, make: Callable[[], _Value]
) -> _Value:
    """Return what `make` gave before, unless `inputs` have changed since."""
    key = snapshot(inputs)
    earlier = cache.get(name)
    if earlier is None or earlier[0] != key:
        earlier = cache[name] = key, make()
    return earlier[1]
