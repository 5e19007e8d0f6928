"""Sentences as numbers, in batches of similar length."""

import itertools
import zlib
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._data.batches import BatchSize, Samples
from sklearn_constrained._data.columns import Columns, Context
from sklearn_constrained._data.sentences.batch import UNKNOWN, SentenceBatch
from sklearn_constrained._data.sentences.inputs import EncodedWords, as_numbers
from sklearn_constrained._data.sentences.sentence import Sentence
from sklearn_constrained._utils.arrays import object_array
from sklearn_constrained._utils.types import Device

# The most padded words, and the most (dependent, head) pairs, in any batch.
_PREDICTION_WORDS = 2000
_MAX_PAIRS = 2**21
_CHUNK_NUMBERS = 2**23
_HASHED_FORMS = 256
# The share of forms that a student sees only the spelling of.
_STUDENT_DROPOUT = 0.3


class Sentences(Samples):
    """All words end to end, with one more entry at the end for padding."""

    def __init__(
        self,
        sentences: list[Sentence],
        words: EncodedWords,
        name: str,
        *,
        has_arcs: bool,
    ) -> None:
        self.sentences = sentences
        self.name = name
        self.has_arcs = has_arcs
        self.lengths = np.fromiter(map(len, sentences), np.int64, len(sentences))
        self.rows = np.flatnonzero(self.lengths)
        # For each word the tags that a set allows, and for each sentence its brackets.
        self.allowed: np.ndarray | None = None
        self.brackets: list[Any] | None = None
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.targets = None
        self.words = words
        self.columns = fields_of(sentences)

    def set_targets(self, codes: np.ndarray) -> None:
        """Take the targets of all words, end to end."""
        self.targets = np.concatenate([codes, np.full((1, *codes.shape[1:]), -1)])

    def context(self, rows: np.ndarray, device: Device = "cpu") -> Context:
        """A sentence's last word stands in for its padding."""
        return Context(
            self.columns, np.maximum.accumulate(self.positions(rows), 1), device
        )

    def flat_context(self, rows: np.ndarray) -> Context:
        lengths = self.lengths[rows]
        shifts = np.repeat(self.starts[rows] - lengths.cumsum() + lengths, lengths)
        return Context(self.columns, (shifts + np.arange(len(shifts)))[None])

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        # Forms are hashed, since the vocabulary knows only those of the labelled sentences.
        shares = np.zeros((len(self.rows), _HASHED_FORMS))
        for share, row in zip(shares, self.rows, strict=True):
            for form in (forms := self.sentences[row]._columns.get("form", ())):
                share[zlib.crc32(ascii(form).encode()) % _HASHED_FORMS] += 1 / len(
                    forms
                )
        return shares.mean(0), shares.var(0)

    def known_shares(self) -> np.ndarray:
        in_use = np.isin(np.arange(len(self.lengths)), self.rows).repeat(self.lengths)
        return np.atleast_1d((self.targets[:-1][in_use] >= 0).mean(0))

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

    def inputs_of(self, rows: np.ndarray, device: Device) -> SentenceBatch:
        def tensor(values: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(values).to(device)

        positions = self.positions(rows)
        kinds, spelling_of = np.unique(
            self.words.spelling_of[positions], return_inverse=True
        )
        spellings = self.words.spellings[kinds]
        width = max(np.count_nonzero(spellings.any(0)), 3)
        has_forms = "form" in self.words.fields
        return SentenceBatch(
            fields={
                name: tensor(values[positions])
                for name, values in self.words.fields.items()
            },
            lengths=tensor(self.lengths[rows]),
            words=[self.sentences[row]._columns["form"] for row in rows.tolist()]
            if has_forms
            else [],
            counts=tensor(self.words.counts[positions]),
            spellings=tensor(spellings[:, :width].astype(np.int64)),
            spelling_of=tensor(spelling_of.reshape(positions.shape)),
            numbers={
                name: tensor(x[positions]) for name, x in self.words.numbers.items()
            },
        )


def fields_of(sentences: list[Sentence]) -> Columns:
    names = list(dict.fromkeys(name for x in sentences for name in x._columns))

    def read(position: int) -> object:
        # A word without the field has a missing value.
        parts = (x._columns.get(names[position], [None] * len(x)) for x in sentences)
        values = list(itertools.chain.from_iterable(parts))
        is_vector = values and isinstance(values[0], np.ndarray | Tensor | list | tuple)
        return (
            as_numbers(values, names[position], "X")
            if is_vector
            else object_array(values)
        )

    return Columns(names, read, are_fields=True, lengths=list(map(len, sentences)))
