"""Keep what prediction prepares, such as compiled rules, until a parameter changes."""

import operator
import os
from collections.abc import Callable, Collection, Mapping
from itertools import chain
from typing import Any, TypeVar

import numpy as np
from torch import nn

from sklearn_constrained._core.rules.protocol import Parameters
from sklearn_constrained._utils.names import plain

_SCALARS = frozenset([type(None), bool, int, float, str])
_Value = TypeVar("_Value")


class _Watch:
    """Notices a change to some parameters, even one in place, without walking them again."""

    def __init__(self, values: list[object]) -> None:
        # Lists, dicts and live views of the dicts' values.
        containers: list[Collection[object]] = []
        arrays: list[np.ndarray] = []
        pending = list(values)
        seen = set()
        while pending:
            value = pending.pop()
            if type(value) in _SCALARS or id(value) in seen:
                continue
            seen.add(id(value))
            if isinstance(value, Parameters):
                arguments = vars(value).values()
                containers.append(arguments)
                pending += arguments
            elif isinstance(value, dict):
                containers += value, value.values()
                pending += value.values()
            elif isinstance(value, list | tuple):
                pending += value
                if isinstance(value, list):
                    containers.append(value)
            elif isinstance(value, np.ndarray) and value.dtype != object:
                arrays.append(value)
        self.containers = containers
        self.arrays = arrays
        self.items, self.layout = self._contents(values)

    def _contents(self, values: list[object]) -> tuple[list[object], list[object]]:
        items = [*values, *chain.from_iterable(self.containers)]
        return items, [*map(len, self.containers), *(x.tobytes() for x in self.arrays)]

    def is_unchanged(self, values: list[object]) -> bool:
        items, layout = self._contents(values)
        before = self.items
        if layout != self.layout or len(items) != len(before):
            return False
        if all(map(operator.is_, items, before)):
            return True
        return all(map(_is_same, items, before))


def _is_same(new: object, old: object) -> bool:
    kind = type(new)
    return new is old or (kind is type(old) and kind in _SCALARS and new == old)


def plain_value(value: object) -> object:
    """Return a parameter's value in a form that is the same after a model file."""
    if isinstance(value, Mapping):
        return {plain(key): plain_value(item) for key, item in value.items()} or None
    if isinstance(value, Collection) and not isinstance(value, str | nn.Module):
        return list(
            map(plain_value, value.tolist() if hasattr(value, "tolist") else value)
        )
    return os.fspath(value) if isinstance(value, os.PathLike) else plain(value)


def reads_the_same(one: object, other: object) -> bool:
    """Compare two values of a parameter, of which either may have been through a file."""
    return one is other or plain_value(one) == plain_value(other)


class Prepared(dict[str, tuple[_Watch, Any]]):
    """Values by name, each of which lasts until one of its inputs changes."""

    def current(self, name: str, inputs: list[object]) -> Any:
        """Return a value, or None if there is none for these inputs."""
        watch, value = self.get(name, (None, None))
        return value if watch and watch.is_unchanged(inputs) else None

    def keep(self, name: str, inputs: list[object], value: _Value) -> _Value:
        self[name] = _Watch(inputs), value
        return value

    def made(
        self, name: str, inputs: list[object], make: Callable[[], _Value]
    ) -> _Value:
        """Return what `make` gave before, unless `inputs` have changed since."""
        return self.current(name, inputs) or self.keep(name, inputs, make())
