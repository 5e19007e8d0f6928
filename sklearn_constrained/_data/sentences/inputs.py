"""What a fit knows of its sentences: the values of each feature, and how they are numbered."""

import itertools
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from sklearn_constrained._data.sentences.batch import PADDING, UNKNOWN
from sklearn_constrained._data.sentences.sentence import Sentence, read_field
from sklearn_constrained._data.sentences.word_vectors import learn_word_vectors
from sklearn_constrained._utils.arrays import to_numpy

_BOUNDARY = 2
# The lower numbers are for padding, for the unknown, and among characters for the boundary.
_FIRST_VALUE = 2
_FIRST_CHARACTER = 3
# A spelling keeps this many characters from each end of a form.
_AFFIX = 8
_LONGEST_SPELLING = 2 * _AFFIX
# So many words in a row may lack a value by chance, in a field that training often saw blank.
_MOST_BLANK = 200
# The values of a field that no word fills.
_BLANK = ["_"]


class EncodedWords(NamedTuple):
    """All words end to end, with one more entry at the end for padding."""

    fields: dict[str, np.ndarray]
    numbers: dict[str, np.ndarray]
    counts: np.ndarray
    spelling_of: np.ndarray
    spellings: np.ndarray
    # Those from unlabelled text, with the rows of `spellings`.
    vectors: np.ndarray | None


@dataclass(frozen=True)
class SentenceInputs:
    """The vocabularies and scales by which sentences become numbers."""

    # Sorted, since in the order of the text they would spell out its sentences.
    values: dict[str, list[str]] = field(default_factory=dict)
    # How often each form occurred.
    counts: list[int] = field(default_factory=list)
    characters: list[str] = field(default_factory=list)
    # The mean and the deviation of each feature that holds numbers.
    numbers: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    # What the data chose of the default encoder, how wide its vectors are, and all but the
    # weights of a pretrained one.
    encoder_defaults: dict[str, float] = field(default_factory=dict)
    encoder_width: int = 0
    pretrained: dict[str, object] | None = None
    # Some forms of the unlabelled text, and a vector for each of them and for all others.
    vector_forms: list[str] = field(default_factory=list)
    vectors: np.ndarray | None = None

    @classmethod
    def learn(
        cls, sentences: Sequence[Sentence], rows: np.ndarray, features: Sequence[str]
    ) -> Self:
        inputs = cls()
        for feature in features:
            values = read_field(sentences, feature, "X", rows.tolist())
            if feature != "form" and _are_numbers(values):
                numbers = as_numbers(values, feature, "X")
                # Missing values count as the mean. A constant stays near 0 if it later varies.
                with warnings.catch_warnings(action="ignore"):
                    mean = np.nan_to_num(np.nanmean(numbers, 0))
                    spread = np.nan_to_num(np.nanstd(numbers, 0))
                inputs.numbers[feature] = mean, np.where(spread > 0, spread, 1)
                continue
            seen = Counter(values)
            counts = Counter[str]()
            for value, count in seen.items():
                counts[_key(feature, value)] += count
            vocabulary = sorted(counts)
            inputs.values[feature] = vocabulary
            if feature == "form":
                inputs.counts.extend(counts[form] for form in vocabulary)
                characters = Counter("".join(map(_spelling, seen)))
                # Those seen once stay unknown, so that the unknown character is trained.
                inputs.characters.extend(
                    sorted(x for x, n in characters.items() if n > 1)
                )
        return inputs

    def with_word_vectors(self, texts: list[tuple[object, ...]], width: int) -> Self:
        """Learn vectors from the forms of some sentences."""
        forms = list(map(_spelling, itertools.chain.from_iterable(texts)))
        known, vectors = learn_word_vectors(forms, list(map(len, texts)), width)
        return replace(self, vector_forms=known, vectors=vectors)

    @property
    def vector_width(self) -> int:
        return 0 if self.vectors is None else self.vectors.shape[1]

    def sizes(self) -> dict[str, object]:
        """Return the arguments that an encoder class may ask for."""
        n_numbers = sum(len(mean) for mean, _ in self.numbers.values())
        return {
            "vocabulary_sizes": {
                feature: _FIRST_VALUE + len(values)
                for feature, values in self.values.items()
            },
            "n_numbers": n_numbers + self.vector_width,
            "n_characters": _FIRST_CHARACTER + len(self.characters),
        }

    def encode(self, sentences: list[Sentence], name: str) -> EncodedWords:
        size = sum(map(len, sentences)) + 1
        spelling_of = np.zeros(size, np.int64)
        counts = np.zeros(size, np.float32)
        spellings = _spell([], [])
        vectors = None
        fields = {}
        numbers = {}
        for feature, known in self.values.items():
            # Each distinct value is looked at once. Number 0 is for padding.
            values = read_field(sentences, feature, name)
            distinct = _numbered(dict.fromkeys(values), 1)
            is_form = feature == "form"
            is_blank = not is_form and list(distinct) == _BLANK and known != _BLANK
            if is_blank and ("_" not in known or len(values) > _MOST_BLANK):
                raise ValueError(
                    f"The feature {feature!r} is '_' for every word of {name}, but the model "
                    "was trained with it. Fill it in, or train without it."
                )
            kinds = np.array([*map(distinct.__getitem__, values), 0])
            number = _numbered(known, _FIRST_VALUE)
            codes = [number.get(_key(feature, value), UNKNOWN) for value in distinct]
            by_word = np.array([PADDING, *codes])[kinds]
            fields[feature] = by_word
            if is_form:
                counts = np.array([0, 0, *self.counts], np.float32)[by_word]
                spelling_of = kinds
                spellings = _spell(distinct, self.characters)
                vectors = self._vectors_of(distinct)
        for feature, (mean, spread) in self.numbers.items():
            values = read_field(sentences, feature, name)
            given = as_numbers(values, feature, name, len(mean))
            scaled = np.nan_to_num((given - mean) / spread).astype(np.float32)
            numbers[feature] = np.pad(scaled, ((0, 1), (0, 0)))
        return EncodedWords(fields, numbers, counts, spelling_of, spellings, vectors)

    def _vectors_of(self, forms: Iterable[object]) -> np.ndarray | None:
        if self.vectors is None:
            return None
        rows = (self._vector_rows.get(_key("form", x), -1) for x in forms)
        return self.vectors[[-1, *rows]]

    @cached_property
    def _vector_rows(self) -> dict[object, int]:
        return _numbered(self.vector_forms, 0)


def forms_of(sentences: list[Sentence], name: str) -> list[tuple[object, ...]]:
    return [
        tuple(read_field(sentences, "form", name, [i])) for i in range(len(sentences))
    ]


def _numbered(items: Iterable[object], first: int) -> dict[object, int]:
    return dict(zip(items, itertools.count(first)))


def _spelling(value: object) -> str:
    """Give composed and decomposed accents one form, and numbers of any type one name."""
    if isinstance(value, bool | np.bool_):
        value = int(value)
    return unicodedata.normalize("NFC", str(value))


def _key(field: str, value: object) -> str:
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


def as_numbers(
    values: Sequence[object], field: str, name: str, width: int | None = None
) -> np.ndarray:
    """Return a field that holds numbers or vectors, with a row for each word."""
    try:
        rows = [to_numpy(x) if torch.is_tensor(x) else x for x in values]
        numbers = np.array(rows, np.float64).reshape(len(values), width or -1)
    except (ValueError, TypeError):
        numbers = np.full((1, 1), np.inf)
    if np.isinf(numbers).any():
        raise ValueError(
            f"In {name}, the field {field!r} must hold a finite number, or a vector of "
            f"{width or 'equally many'} numbers, for every word."
        )
    return numbers


def _spell(forms: Iterable[object], characters: list[str]) -> np.ndarray:
    """Return a row of character numbers for padding and for each form."""
    number = _numbered(characters, _FIRST_CHARACTER)
    texts = [
        text if len(text) <= _LONGEST_SPELLING else text[:_AFFIX] + text[-_AFFIX:]
        for text in map(_spelling, forms)
    ]
    lengths = np.array([0, *map(len, texts)])
    n_rows = len(lengths)
    table = np.zeros((n_rows, _LONGEST_SPELLING + 2), np.int32)
    inside = np.arange(_LONGEST_SPELLING) < lengths[:, None]
    codes = map(number.get, "".join(texts), itertools.repeat(UNKNOWN))
    table[:, 1:-1][inside] = list(codes)
    table[:, 0] = _BOUNDARY
    table[np.arange(n_rows), lengths + 1] = _BOUNDARY
    return table
