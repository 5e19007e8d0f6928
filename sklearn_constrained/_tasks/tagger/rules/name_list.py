"""A list of names, and where they occur in sentences."""

import functools
import re
import unicodedata
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Self

from sklearn_constrained._utils.missing import is_missing

_PIECE = re.compile(r"\w+|\S")
_TWO_WORDS = re.compile(r"\w \w")
# Marks in the index the beginning of a longer name.
_PREFIX = -1
_SEVERAL = list, tuple, set, frozenset


@functools.lru_cache(2**16)
def _key(text: str) -> str:
    """Split off punctuation, so that a name matches however a tokeniser has cut it."""
    text = unicodedata.normalize("NFC", text).replace("\u2019", "'")
    return " ".join(_PIECE.findall(text))


class NameList(Mapping[str, object]):
    """A mapping from names to types that never changes, so that copies share its index."""

    def __init__(self, entries: Mapping[str, object]) -> None:
        self._entries = {
            name: sorted(types, key=str) if isinstance(types, _SEVERAL) else types
            for name, types in entries.items()
        }

    @classmethod
    def of(cls, entries: Mapping[str, object]) -> "NameList":
        """Return the entries themselves if they are a NameList, and else a copy as one."""
        return entries if isinstance(entries, NameList) else cls(entries)

    def __getitem__(self, name: str) -> object:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<{len(self):,} names>"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __getstate__(self) -> dict[str, object]:
        return {"_entries": self._entries}

    @cached_property
    def index(self) -> tuple[dict[str, int], list[frozenset[Hashable]]]:
        """Return the number of each name's set of types, and those sets."""
        types: dict[str, frozenset[Hashable]] = {}
        for name, given in self._entries.items():
            words = name if isinstance(name, tuple) else (name,)
            options = given if isinstance(given, list) else [given]
            is_text = all(isinstance(x, str) for x in words)
            key = _key(" ".join(words)) if is_text else ""
            if not key:
                raise ValueError(
                    f"A name of a Gazetteer must be some text, got {name!r}."
                )
            if not options or any(map(is_missing, options)):
                raise ValueError(f"The name {name!r} of a Gazetteer has no type.")
            types[key] = types.get(key, frozenset()).union(options)
        numbers = {x: i for i, x in enumerate(dict.fromkeys(types.values()))}
        prefixes = (
            key[: gap.start()] for key in types for gap in re.finditer(" ", key)
        )
        whole = {key: numbers[x] for key, x in types.items()}
        return dict.fromkeys(prefixes, _PREFIX) | whole, list(numbers)

    @cached_property
    def examples(self) -> list[tuple[str, int, bool]]:
        """One name of each kind, with the number of its types and whether it is long.

        A long name has several words.
        """
        kinds = {
            (number, bool(_TWO_WORDS.search(key))): key
            for key, number in self.index[0].items()
            if number != _PREFIX
        }
        return [(key, *kind) for kind, key in kinds.items()]

    def matches(self, words: Sequence[object]) -> Iterator[tuple[int, int, int]]:
        """Yield (start, end, number of the types). Longer names go first, then earlier ones."""
        index = self.index[0]
        keys = [_key(str(x)) for x in words]
        found = []
        for start, key in enumerate(keys):
            end = start + 1
            while (number := index.get(key)) is not None:
                if number != _PREFIX:
                    found.append((start - end, start, end, number))
                if end == len(keys):
                    break
                key = f"{key} {keys[end]}"
                end = end + 1
        taken: set[int] = set()
        for _, start, end, number in sorted(found):
            places = range(start, end)
            if taken.isdisjoint(places):
                taken.update(places)
                yield start, end, number
