"""Sentences as numbers: vocabularies, and batches of similar length."""

import copy
import itertools
import unicodedata
import warnings
import zlib
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, cast

import numpy as np
import torch

from .._sentences import Sentence
from ..modules import PADDING, UNKNOWN, SentenceBatch
from ._batches import BatchSize, Samples

_BOUNDARY = 2
_N_RESERVED = {"values": 2, "characters": 3}
# A spelling keeps this many characters from each end of a form.
_AFFIX = 8
# The most padded words, and the most (dependent, head) pairs, in any batch.
_PREDICTION_WORDS, _MAX_PAIRS = 2000, 2**21
_CHUNK_NUMBERS, _HASHED_FORMS = 2**23, 256
# The share of forms that a student sees only the spelling of.
_STUDENT_DROPOUT = 0.3


def read_field(
    sentences: Sequence[Sentence],
    field: Any,
    name: str,
    rows: Iterable[int] | None = None,
) -> list[Any]:
    """Return a field of all words, end to end; an error names the sentence."""
    values: list[Any] = []
    for row in range(len(sentences)) if rows is None else rows:
        try:
            values += sentences[row].field(field)
        except KeyError as error:
            raise ValueError(f"{name}[{row}]: {error.args[0]}.") from None
    return values


def _spelling(value: Any) -> str:
    """Give composed and decomposed accents one form, and numbers of any type one name."""
    if isinstance(value, bool | np.bool_):
        value = int(value)
    return unicodedata.normalize("NFC", str(value))


def _key(field: str, value: Any) -> str:
    return _spelling(value).lower() if field == "form" else _spelling(value)


def _are_numbers(values: list[Any]) -> bool:
    """Tell floats and vectors from categories, such as strings, integers and booleans."""
    kinds = set(map(type, values))
    if any(issubclass(kind, np.ndarray | torch.Tensor | list) for kind in kinds):
        return True
    if kinds == {tuple}:
        return any(
            isinstance(x, float | np.floating) for value in values for x in value
        )
    has_floats = any(issubclass(kind, float | np.floating) for kind in kinds)
    return has_floats and all(issubclass(kind, Real) for kind in kinds)


def _as_numbers(
    values: list[Any], field: str, name: str, width: int | None = None
) -> np.ndarray:
    try:
        rows = [x.detach().cpu().numpy() if torch.is_tensor(x) else x for x in values]
        numbers = np.array(rows, np.float64).reshape(len(values), width or -1)
    except (ValueError, TypeError):
        numbers = np.full((1, 1), np.inf)
    if np.isinf(numbers).any():
        raise ValueError(
            f"In {name}, the field {field!r} must hold a finite number, or a vector of "
            f"{width or 'equally many'} numbers, for every word."
        )
    return numbers


def learn_vocabulary(
    sentences: Sequence[Sentence], rows: np.ndarray, features: Sequence[str]
) -> dict[str, Any]:
    """List the values of each feature. The result is part of the schema."""
    vocabulary: dict[str, Any] = {"values": {}, "counts": [], "characters": []}
    vocabulary["numbers"] = {}
    for field in features:
        values = read_field(sentences, field, "X", rows.tolist())
        if field != "form" and _are_numbers(values):
            numbers = _as_numbers(values, field, "X")
            # Missing values count as the mean. A constant stays near 0 if it later varies.
            with warnings.catch_warnings(action="ignore"):
                mean, spread = (
                    np.nan_to_num(f(numbers, 0)) for f in (np.nanmean, np.nanstd)
                )
            vocabulary["numbers"][field] = mean, np.where(spread > 0, spread, 1)
            continue
        seen = Counter(values)
        counts = Counter[str]()
        for value, count in seen.items():
            counts[_key(field, value)] += count
        vocabulary["values"][field] = list(counts)
        if field == "form":
            vocabulary["counts"] = list(counts.values())
            characters = Counter("".join(map(_spelling, seen)))
            # Those seen once stay unknown, so that the unknown character is trained.
            vocabulary["characters"] = [
                c for c, count in characters.items() if count > 1
            ]
    return vocabulary


def vocabulary_sizes(vocabulary: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that an encoder class may ask for."""
    return {
        "vocabulary_sizes": {
            field: _N_RESERVED["values"] + len(values)
            for field, values in vocabulary["values"].items()
        },
        "n_numbers": sum(len(mean) for mean, _ in vocabulary["numbers"].values()),
        "n_characters": _N_RESERVED["characters"] + len(vocabulary["characters"]),
    }


class Sentences(Samples):
    """All words end to end, with one more entry at the end for padding."""

    def __init__(
        self,
        sentences: list[Sentence],
        vocabulary: dict[str, Any],
        name: str,
        *,
        has_arcs: bool,
    ) -> None:
        self.sentences, self.name, self.has_arcs = sentences, name, has_arcs
        self.lengths = np.fromiter(map(len, sentences), np.int64, len(sentences))
        self.rows = np.flatnonzero(self.lengths)
        # For each word the tags that a set allows, and for each sentence its brackets.
        self.allowed: np.ndarray | None = None
        self.brackets: list[Any] | None = None
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.targets: np.ndarray | None = None
        self._context: dict[Hashable, np.ndarray] = {}

        self.fields = {}
        self.spelling_of = np.zeros(self.lengths.sum() + 1, np.int64)
        self.counts = np.zeros(len(self.spelling_of), np.float32)
        self.spellings = _spell([], [])
        for field, known in vocabulary["values"].items():
            # Each distinct value is looked at once. Number 0 is for padding.
            values = read_field(sentences, field, name)
            distinct = dict(zip(dict.fromkeys(values), itertools.count(1)))
            if list(distinct) == ["_"] and set(known) - {"_"} and field != "form":
                warnings.warn(
                    f"The feature {field!r} is '_' for every word of {name}, but the model "
                    "was trained with it, and will do badly. Fill it in, or train without it.",
                    stacklevel=2,
                )
            kinds = np.array([*map(distinct.__getitem__, values), 0])
            number = dict(zip(known, itertools.count(_N_RESERVED["values"])))
            numbers = [number.get(_key(field, value), UNKNOWN) for value in distinct]
            self.fields[field] = np.array([PADDING, *numbers])[kinds]
            if field == "form":
                self.counts = np.array([0, 0, *vocabulary["counts"]], np.float32)[
                    self.fields[field]
                ]
                self.spelling_of = kinds
                self.spellings = _spell(distinct, vocabulary["characters"])

        self.numbers = {}
        for field, (mean, spread) in vocabulary["numbers"].items():
            given = _as_numbers(
                read_field(sentences, field, name), field, name, len(mean)
            )
            scaled = np.nan_to_num((given - mean) / spread).astype(np.float32)
            self.numbers[field] = np.pad(scaled, ((0, 1), (0, 0)))

    def as_new_text(self) -> "Sentences":
        """Make unknown the forms that occur in no other sentence, as new text has some."""
        samples = copy.copy(self)
        if (forms := self.fields.get("form")) is not None:
            own = np.bincount(
                forms[self.positions(self.rows)].ravel(), minlength=forms.max() + 1
            )
            is_new = (own[forms] >= self.counts) & (forms != PADDING)
            samples.fields = self.fields | {"form": np.where(is_new, UNKNOWN, forms)}
        return samples

    def set_targets(self, codes: np.ndarray) -> None:
        """Take the targets of all words, end to end."""
        self.targets = np.concatenate([codes, np.full((1, *codes.shape[1:]), -1)])

    @property
    def context_names(self) -> Collection[Hashable]:  # type: ignore[override]
        if not hasattr(self, "_field_names"):
            self._field_names = dict.fromkeys(
                f for s in self.sentences for f in s._columns
            )
        return self._field_names

    def context(self, name: Hashable, rows: np.ndarray) -> np.ndarray:
        if name not in self._context:
            # A word without the field has a missing value.
            values = [
                v
                for s in self.sentences
                for v in s._columns.get(cast(str, name), [None] * len(s))
            ]
            is_text = any(isinstance(value, str | None) for value in values)
            self._context[name] = np.array(values, dtype=object if is_text else None)
        positions = self.positions(rows)
        return self._context[name][positions[positions >= 0]]

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        # Forms are hashed, since the vocabulary knows only those of the labelled sentences.
        shares = np.zeros((len(self.rows), _HASHED_FORMS))
        for own, row in zip(shares, self.rows, strict=True):
            for form in (forms := self.sentences[row]._columns.get("form", ())):
                own[zlib.crc32(ascii(form).encode()) % _HASHED_FORMS] += 1 / len(forms)
        return shares.mean(0), (shares**2).mean(0)

    def known_shares(self) -> np.ndarray:
        in_use = np.isin(np.arange(len(self.lengths)), self.rows).repeat(self.lengths)
        return np.atleast_1d((self.targets[:-1][in_use] >= 0).mean(0))  # type: ignore[index]

    def size_of(self, rows: np.ndarray) -> int:
        return int(self.lengths[rows].sum())

    def positions(self, rows: np.ndarray) -> np.ndarray:
        lengths = self.lengths[rows, None]
        offsets = np.arange(lengths.max())
        return np.where(offsets < lengths, self.starts[rows, None] + offsets, -1)

    def split(
        self, batch_size: BatchSize, rng: np.random.Generator | None = None
    ) -> list[np.ndarray]:
        batches = self._bucket(batch_size, _MAX_PAIRS, rng)
        return (
            batches
            if rng is None
            else [batches[i] for i in rng.permutation(len(batches))]
        )

    def split_for_prediction(self, width: int) -> list[np.ndarray]:
        # `width` numbers are held for each word, or for each arc if rules read them.
        units = _CHUNK_NUMBERS // max(width, 1)
        return self._bucket(BatchSize(min(_PREDICTION_WORDS, units), True), units, None)

    def _bucket(
        self, size: BatchSize, max_pairs: int, rng: np.random.Generator | None
    ) -> list[np.ndarray]:
        rows = self.rows if rng is None else rng.permutation(self.rows)
        rows = rows[np.argsort(self.lengths[rows], kind="stable")]
        cuts = [0]
        for end, length in enumerate(self.lengths[rows].tolist()):
            count = end + 1 - cuts[-1]
            is_full = count * (length if size.in_words else 1) > size.count
            if count > 1 and (
                is_full or (self.has_arcs and count * length**2 > max_pairs)
            ):
                cuts.append(end)
        return np.split(rows, cuts[1:]) if len(rows) else []

    def lengths_of(self, rows: np.ndarray) -> np.ndarray:
        return self.lengths[rows]

    def codes_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.targets is None else self.targets[self.positions(rows)]

    def allowed_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.allowed is None else self.allowed[self.positions(rows)]

    def with_noise(self, inputs: SentenceBatch) -> SentenceBatch:
        if (forms := inputs.fields.get("form")) is None:
            return inputs
        is_hidden = (torch.rand_like(inputs.counts) < _STUDENT_DROPOUT) & inputs.mask
        return replace(
            inputs,
            fields=inputs.fields | {"form": forms.masked_fill(is_hidden, UNKNOWN)},
        )

    def inputs_of(self, rows: np.ndarray, device: torch.device | str) -> SentenceBatch:
        def tensor(values: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(values).to(device)

        positions = self.positions(rows)
        kinds, spelling_of = np.unique(self.spelling_of[positions], return_inverse=True)
        spellings = self.spellings[kinds]
        width = max(np.count_nonzero(spellings.any(0)), 3)
        has_forms = "form" in self.fields
        return SentenceBatch(
            fields={
                name: tensor(values[positions]) for name, values in self.fields.items()
            },
            lengths=tensor(self.lengths[rows]),
            words=[self.sentences[row]._columns["form"] for row in rows.tolist()]
            if has_forms
            else [],
            counts=tensor(self.counts[positions]),
            spellings=tensor(spellings[:, :width].astype(np.int64)),
            spelling_of=tensor(spelling_of.reshape(positions.shape)),
            numbers={name: tensor(x[positions]) for name, x in self.numbers.items()},
        )


def _spell(forms: Iterable[Any], characters: list[str]) -> np.ndarray:
    """Return a row of character numbers for padding and for each form."""
    number = dict(zip(characters, itertools.count(_N_RESERVED["characters"])))
    texts = [
        text if len(text) <= 2 * _AFFIX else text[:_AFFIX] + text[-_AFFIX:]
        for text in map(_spelling, forms)
    ]
    lengths = np.array([0, *map(len, texts)])
    table = np.zeros((len(lengths), 2 * _AFFIX + 2), np.int32)
    inside = np.arange(2 * _AFFIX) < lengths[:, None]
    table[:, 1:-1][inside] = list(
        map(number.get, "".join(texts), itertools.repeat(UNKNOWN))
    )
    table[:, 0] = table[np.arange(len(lengths)), lengths + 1] = _BOUNDARY
    return table
