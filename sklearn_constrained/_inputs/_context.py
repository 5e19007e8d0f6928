"""The side data that rules read."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import Any

from .._utils import unknown


class Context(Mapping[Hashable, Any]):
    """Side data, fetched when a rule asks for it."""

    def __init__(
        self, names: Collection[Hashable], fetch: Callable[[Any], Any]
    ) -> None:
        self._names, self._fetch = names, fetch

    def __getitem__(self, name: Hashable) -> Any:
        if name not in self._names:
            raise unknown("context column or word field", name, self._names)
        return self._fetch(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
