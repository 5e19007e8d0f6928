"""Let pickles name public addresses, so that they survive a move of the source."""

import copyreg
import pkgutil
from collections.abc import Iterable, Mapping
from inspect import isfunction
from typing import Any

# The public address of each class, such as "sklearn_constrained.modules:MLP".
ADDRESSES: dict[type, str] = {}


def publish(namespace: Mapping[str, Any], pickled: Iterable[object] = ()) -> None:
    """Give what is in a package's `__all__` that package as its address.

    `pickled` lists private names that can end up in a user's pickle too. A class keeps
    its `__module__`, by which `inspect` finds its source.
    """
    package = namespace["__name__"]
    for member in [*map(namespace.get, namespace["__all__"]), *pickled]:
        if isfunction(member):
            member.__module__ = package
        elif isinstance(member, type):
            name = next(name for name, value in namespace.items() if value is member)
            ADDRESSES[member] = f"{package}:{name}"
            copyreg.pickle(member, _reduce)


def _new_instance(address: str, *arguments: object) -> object:
    kind = pkgutil.resolve_name(address)
    return kind.__new__(kind, *arguments)


def _reduce(instance: Any) -> tuple[Any, ...]:
    _, (kind, *arguments), *state = instance.__reduce_ex__(2)
    return _new_instance, (ADDRESSES[kind], *arguments), *state
