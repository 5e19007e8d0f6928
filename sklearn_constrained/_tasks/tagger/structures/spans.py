"""The spans of a tag sequence, and the probability of each whole span under the rules."""

import itertools
from typing import NamedTuple

import numpy as np
import torch

from sklearn_constrained._core.structures.distribution import Distribution
from sklearn_constrained._data.sentences.sentence import Sentence
from sklearn_constrained._tasks.tagger.rules.span_formulas import TaskTags
from sklearn_constrained._tasks.tagger.rules.tag_schemes import (
    CONTINUES,
    OPENS,
    spans_of,
)

_SPANS_AT_ONCE = 128


class _SpanFields(NamedTuple):
    label: str
    start: int
    end: int
    probability: float


class Span(_SpanFields):
    """The words ``sentence[start:end]``, their label, and how likely both are right.

    `start_char` and `end_char` are None unless the words have such fields.
    """

    text: str | None = None
    start_char: int | None = None
    end_char: int | None = None

    def located(self, sentence: Sentence) -> "Span":
        span = Span(*self)
        words = sentence[self.start : self.end]
        span.start_char = words[0].get("start_char")
        span.end_char = words[-1].get("end_char")
        if all("form" in word for word in words):
            text = str(words[0]["form"])
            for before, word in itertools.pairwise(words):
                gap = 1
                if "end_char" in before and "start_char" in word:
                    gap = word["start_char"] - before["end_char"]
                text += " " * gap + str(word["form"])
            span.text = text
        return span


class FoundSpan(NamedTuple):
    """A span in a batch: its sentence, its label, and its first and last word."""

    row: int
    label: str
    first: int
    last: int


@torch.no_grad()
def confidences(
    tags: TaskTags, valid: Distribution, codes: np.ndarray, spans: list[FoundSpan]
) -> list[float]:
    """Return the probability that each span has exactly its tags in `codes`, and no more."""
    if not spans:
        return []
    valid = valid.rescored(valid.scores.cpu().double())
    total = valid.log_partition()
    results = []
    opens = tags.matrix(OPENS)
    continues = tags.matrix(CONTINUES)
    evidence = valid.evidence
    is_word = np.pad(evidence.words(codes.shape[1]), ((0, 0), (0, 1)))
    given = evidence.known_or_open(valid.scores.shape)
    for start in range(0, len(spans), _SPANS_AT_ONCE):
        some = spans[start : start + _SPANS_AT_ONCE]
        rows = [span.row for span in some]
        known = given[rows]
        for words, (row, label, first, last) in zip(
            known[..., tags.columns], some, strict=True
        ):
            role = tags.roles.index(label)
            end = last + 1
            words[range(first, end), codes[row, first:end]] = 1
            # No neighbour may join the span.
            if first and continues[codes[row, first], role]:
                words[first - 1, opens[:, role]] = 0
            if is_word[row, end] and opens[codes[row, last], role]:
                words[end, continues[:, role]] = 0
        with_span = valid[rows].given(known).log_partition()
        results += (with_span - total[rows]).exp().clamp(max=1).tolist()
    return results


def find_spans(
    tags: TaskTags, codes: np.ndarray, lengths: np.ndarray
) -> list[FoundSpan]:
    """List the spans that the tags `codes[row, word]` mark."""
    return [
        FoundSpan(row, *span)
        for row, n in enumerate(lengths)
        for span in spans_of([tags.parts[code] for code in codes[row, :n]])
    ]
