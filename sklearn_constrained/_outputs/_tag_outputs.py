"""The tagger's outputs, and the probability of a whole span under the rules."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._inputs import Batch
from ..constraints import CONTINUES, OPENS, LabelIndex, TaskTags, spans_of
from ..structures import Distribution, Tags, has_no_output
from ._calibration import best_temperature
from ._label_outputs import LabelOutputs
from ._outputs import Choices

_SPANS_AT_ONCE = 128
# Fewer spans say too little about a temperature, and more would only take longer.
_FEWEST_SPANS, _MOST_SPANS = 20, 500


class Span(NamedTuple):
    """The words ``sentence[start:end]``, their label, and how likely both are right."""

    label: str
    start: int
    end: int
    probability: float


class _Found(NamedTuple):
    """A span in a batch: its sentence, its label, and its first and last word."""

    row: int
    label: str
    first: int
    last: int


class TagOutputs(LabelOutputs):
    def __init__(self, labels: LabelIndex, choices: Choices) -> None:
        super().__init__(labels, Tags(labels), choices)

    def confident_spans(
        self, tags: TaskTags, scores: Tensor, codes: np.ndarray, batch: Batch
    ) -> Iterator[tuple[int, Span]]:
        """Yield each span of `codes`, with its sentence's position in the batch."""
        scores, codes = self.logits(scores), self._of_task(tags, codes)
        if tags.columns == self.spans[0]:
            scores = scores / self.adjustments.span_temperature
        spans = _find_spans(tags, codes, batch)
        valid = self.under_rules(scores, batch, given=True)
        confidences = _confidences(
            tags, replace(valid, structure=self.valid.summable), codes, spans
        )
        for (row, label, first, last), p in zip(spans, confidences, strict=True):
            yield row, Span(label, first, last + 1, p)

    def calibrate(self, scored: list[tuple[Tensor, Batch]]) -> None:
        """Give the first task's spans a temperature of their own.

        Most words lie outside of any span, and what suits them leaves spans too sure.
        """
        super().calibrate(scored)
        self.adjustments.span_temperature = 1.0
        if not (tags := TaskTags(self.labels, None, None)).has_scheme:
            return
        try:
            given = [
                self.distribution(self.valid.summable, self.logits(x), batch)
                for x, batch in scored
            ]
        except ValueError:
            # `predict_spans` would refuse these rules, or sentences without their fields.
            return
        problems, is_right = [], list[bool]()
        for (_, batch), valid in zip(scored, given, strict=True):
            best = valid.argmax()
            codes, gold = (
                self._of_task(tags, x) for x in (self.codes(best), batch.gold)
            )
            is_judged = ~has_no_output(best) & ((gold >= 0).sum(1) == batch.lengths)
            spans = [x for x in _find_spans(tags, codes, batch) if is_judged[x.row]]
            spans = spans[: _MOST_SPANS // len(scored)]
            wanted = set(_find_spans(tags, gold.clip(min=0), batch))
            is_right += [span in wanted for span in spans]
            problems.append((valid, codes, spans))

        def squared_error(temperature: float) -> float:
            confidences = [
                _confidences(
                    tags, valid.rescored(valid.scores / temperature), codes, spans
                )
                for valid, codes, spans in problems
            ]
            return float(((np.concatenate(confidences) - is_right) ** 2).sum())

        if len(is_right) >= _FEWEST_SPANS:
            self.adjustments.span_temperature = best_temperature(
                squared_error, (0.5, 3)
            )

    def _of_task(self, tags: TaskTags, codes: np.ndarray) -> np.ndarray:
        return codes.reshape(*codes.shape[:2], -1)[..., self.spans.index(tags.columns)]


@torch.no_grad()
def _confidences(
    tags: TaskTags, valid: Distribution, codes: np.ndarray, spans: list[_Found]
) -> list[float]:
    valid = valid.rescored(valid.scores.cpu().double())
    total, confidences = valid.log_partition(), []
    opens, continues = tags.matrix(OPENS), tags.matrix(CONTINUES)
    is_word = np.pad(valid.evidence.words(codes.shape[1]), ((0, 0), (0, 1)))
    for start in range(0, len(spans), _SPANS_AT_ONCE):
        some = spans[start : start + _SPANS_AT_ONCE]
        rows = [span.row for span in some]
        known = valid.evidence.known_or_open(tuple(valid.scores.shape))[rows]
        for words, (i, label, first, last) in zip(
            known[..., tags.columns], some, strict=True
        ):
            role = tags.roles.index(label)
            words[np.arange(first, last + 1), codes[i, first : last + 1]] = 1
            # No neighbour may join the span.
            if first and continues[codes[i, first], role]:
                words[first - 1, opens[:, role]] = 0
            if is_word[i, last + 1] and opens[codes[i, last], role]:
                words[last + 1, continues[:, role]] = 0
        with_span = valid[rows].given(known).log_partition()
        confidences += (with_span - total[rows]).exp().clamp(max=1).tolist()
    return confidences


def _find_spans(tags: TaskTags, codes: np.ndarray, batch: Batch) -> list[_Found]:
    return [
        _Found(row, *span)
        for row, n in enumerate(batch.lengths)
        for span in spans_of([tags.parts[code] for code in codes[row, :n]])
    ]
