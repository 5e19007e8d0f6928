"""Name things in messages."""

import difflib
import unicodedata
from collections.abc import Hashable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np


class UnknownLabelError(ValueError, KeyError):
    """A rule asked for a label or a context column that the model lacks."""

    __str__ = ValueError.__str__
    key: object = None


def plain(value: Any) -> Any:
    """Unwrap a NumPy scalar, so that names and messages show the bare value."""
    is_bare = isinstance(value, np.generic) and value.dtype.kind not in "Mm"
    return value.item() if is_bare else value


def tidy(value: object) -> Any:
    """Make equal what reads the same: text in any Unicode form, with any spaces round it."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value).strip() or value
    return value


def names_by_number(names: Any) -> dict[int, Hashable]:
    """Read a list of names, or a dict either way round, such as `id2label` or `label2id`."""
    if not isinstance(names, Mapping):
        return dict(enumerate(map(plain, names)))
    if all(isinstance(x, Integral) for x in names.values()):
        return {int(number): name for name, number in names.items()}
    if all(str(x).isdecimal() for x in names):
        return {int(number): name for number, name in names.items()}
    raise ValueError(
        f"label_names must pair numbers with names here, got {names!r:.60}."
    )


def names_in_order(names: object) -> list[Hashable]:
    """List the names of a model's scores."""
    if isinstance(names, set | frozenset):
        raise ValueError(
            f"label_names must list the labels in order, got {names!r:.60}."
        )
    by_number = names_by_number(names)
    # Two names with one number would leave `by_number` shorter than the dict.
    numbers = range(len(names if isinstance(names, Mapping) else by_number))
    if sorted(by_number) != list(numbers):
        raise ValueError(
            f"label_names must number the labels from 0, without a gap, got {names!r:.60}."
        )
    return [by_number[i] for i in numbers]


def abridged(items: Sequence[object], most: int = 5, separator: str = ", ") -> str:
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return separator.join(map(str, items[:most])) + more


def unknown(kind: str, key: object, known: Iterable[object]) -> UnknownLabelError:
    """Make an error that offers the nearest known names."""
    shown = {str(name): repr(name) for name in known}
    near = difflib.get_close_matches(str(key), shown, n=5, cutoff=0)
    offer = ", ".join(shown[name] for name in near)
    hint = f"The nearest are {offer}." if near else "There are none."
    error = UnknownLabelError(f"Unknown {kind} {plain(key)!r}. {hint}")
    error.key = key
    return error
