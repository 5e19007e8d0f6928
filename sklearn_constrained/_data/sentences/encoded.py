"""Sentences as numbers, in batches of similar length."""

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
from sklearn_constrained._utils.arrays import concatenated_ranges, object_array
from sklearn_constrained._utils.types import Device

# The most padded words, and the most (dependent, head) pairs, in any batch.
_PREDICTION_WORDS = 2000
_MAX_PAIRS = 2**21
_CHUNK_NUMBERS = 2**23
_HASHED_FORMS = 256
# The share of forms of which noise leaves only the spelling.
_NOISE_DROPOUT = 0.3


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
        lengths = np.fromiter(map(len, sentences), np.int64)
        self.lengths = lengths
        self.starts = lengths.cumsum() - lengths
        self.rows = np.flatnonzero(lengths)
        # For each word the tags that a set allows, and for each sentence its brackets.
        self.allowed: np.ndarray | None = None
        self.brackets: list[Any] | None = None
        self.targets = None
        self.words = words
        self.columns = fields_of(sentences)

    def set_targets(self, codes: np.ndarray) -> None:
        """Take the targets of all words, end to end."""
        self.targets = np.concatenate([codes, np.full((1, *codes.shape[1:]), -1)])

    def context(self, rows: np.ndarray, device: Device = "cpu") -> Context:
        """Return the fields of some sentences, each padded with its last word."""
        positions = np.maximum.accumulate(self.positions(rows), 1)
        return Context(self.columns, positions, device)

    def flat_context(self, rows: np.ndarray) -> Context:
        positions = concatenated_ranges(self.starts[rows], self.lengths[rows])
        return Context(self.columns, positions[None])

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        # Forms are hashed, since the vocabulary knows only those of the labelled sentences.
        shares = np.zeros((len(self.rows), _HASHED_FORMS))
        for share, row in zip(shares, self.rows, strict=True):
            forms = self.sentences[row]._columns.get("form", ())
            for form in forms:
                bucket = zlib.crc32(ascii(form).encode()) % _HASHED_FORMS
                share[bucket] += 1 / len(forms)
        return shares.mean(0), shares.var(0)

    def known_shares(self) -> np.ndarray:
        rows = np.unique(self.rows)
        words = concatenated_ranges(self.starts[rows], self.lengths[rows])
        return np.atleast_1d((self.targets[words] >= 0).mean(0))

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
        if rng is not None:
            rng.shuffle(batches)
        return batches

    def split_for_prediction(self, width: int) -> list[np.ndarray]:
        # `width` numbers are held for each word, or for each arc if rules read them.
        units = _CHUNK_NUMBERS // max(width, 1)
        return self._bucket(BatchSize(min(_PREDICTION_WORDS, units), True), units, None)

    def _bucket(
        self, size: BatchSize, max_pairs: int, rng: np.random.Generator | None
    ) -> list[np.ndarray]:
        rows = self.rows if rng is None else rng.permutation(self.rows)
        rows = rows[np.argsort(self.lengths[rows], kind="stable")]
        cuts = []
        count = 0
        for position, length in enumerate(self.lengths[rows].tolist()):
            count += 1
            n_words = count * length
            is_full = (n_words if size.in_words else count) > size.count
            has_too_many_pairs = self.has_arcs and n_words * length > max_pairs
            if count > 1 and (is_full or has_too_many_pairs):
                cuts.append(position)
                count = 1
        return np.split(rows, cuts) if len(rows) else []

    def lengths_of(self, rows: np.ndarray) -> np.ndarray:
        return self.lengths[rows]

    def codes_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.targets is None else self.targets[self.positions(rows)]

    def allowed_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.allowed is None else self.allowed[self.positions(rows)]

    def with_noise(self, inputs: SentenceBatch) -> SentenceBatch:
        fields = inputs.fields
        if "form" not in fields:
            return inputs
        is_hidden = (torch.rand_like(inputs.counts) < _NOISE_DROPOUT) & inputs.mask
        forms = fields["form"].masked_fill(is_hidden, UNKNOWN)
        return replace(inputs, fields=fields | {"form": forms})

    def inputs_of(self, rows: np.ndarray, device: Device) -> SentenceBatch:
        def tensor(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values).to(device)

        words = self.words
        positions = self.positions(rows)
        kinds, spelling_of = np.unique(
            words.spelling_of[positions], return_inverse=True
        )
        spellings = words.spellings[kinds]
        width = max(np.count_nonzero(spellings.any(0)), 3)
        forms = []
        if "form" in words.fields:
            forms = [self.sentences[row]._columns["form"] for row in rows.tolist()]
        numbers = {name: tensor(x[positions]) for name, x in words.numbers.items()}
        if words.vectors is not None:
            numbers["form"] = tensor(words.vectors[words.spelling_of[positions]])
        return SentenceBatch(
            fields={name: tensor(x[positions]) for name, x in words.fields.items()},
            lengths=tensor(self.lengths[rows]),
            words=forms,
            counts=tensor(words.counts[positions]),
            spellings=tensor(spellings[:, :width].astype(np.int64)),
            spelling_of=tensor(spelling_of),
            numbers=numbers,
        )


def fields_of(sentences: list[Sentence]) -> Columns:
    """Return the fields of all words as columns, each read when it is first needed."""
    names = list(dict.fromkeys(name for x in sentences for name in x._columns))

    def read(position: int) -> object:
        name = names[position]
        values: list[object] = []
        for sentence in sentences:
            # A word without the field has a missing value.
            values += sentence._columns.get(name, [None] * len(sentence))
        if values and isinstance(values[0], np.ndarray | Tensor | list | tuple):
            return as_numbers(values, name, "X")
        return object_array(values)

    return Columns(names, read, are_fields=True, lengths=list(map(len, sentences)))
