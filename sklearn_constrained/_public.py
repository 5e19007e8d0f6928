"""Give public classes their public address."""

from collections.abc import Iterable, Mapping
from inspect import isfunction
from typing import Any


def publish(namespace: Mapping[str, Any], pickled: Iterable[type] = ()) -> None:
    """Make what is in a package's `__all__` report that package as its module.

    Pickles then name no private module, and survive a move of the source files.
    `pickled` lists private classes that can end up in a user's pickle too.
    """
    for member in [*map(namespace.get, namespace["__all__"]), *pickled]:
        if isinstance(member, type) or isfunction(member):
            member.__module__ = namespace["__name__"]
