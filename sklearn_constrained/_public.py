"""Give public classes their public address."""

from collections.abc import Mapping
from typing import Any


def publish(namespace: Mapping[str, Any]) -> None:
    """Make the classes in a package's `__all__` report that package as their module.

    Pickles then name no private module, and survive a move of the source files.
    """
    for name in namespace["__all__"]:
        if isinstance(namespace[name], type):
            namespace[name].__module__ = namespace["__name__"]
