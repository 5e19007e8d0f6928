"""The tagger's outputs, and the probability of a whole span under the rules."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._inputs import Batch
from .._utils import as_array
from ..constraints import CONTINUES, OPENS, LabelIndex, TaskTags, spans_of
from ..structures import Evidence, Tags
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
        scores, codes = self.tempered(scores), self._of_task(tags, codes)
        if tags.columns == self.spans[0]:
            scores = scores / self.adjustments.span_temperature
        spans = _find_spans(tags, codes, batch)
        evidence = self.gold_evidence(batch, self.valid)
        confidences = self._confidences(tags, scores, evidence, codes, spans)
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
            given = [self.evidence(batch, self.valid) for _, batch in scored]
        except ValueError:
            # `predict_spans` would refuse these rules, or sentences without their fields.
            return
        problems, is_right = list[Any](), list[bool]()
        for (scores, batch), evidence in zip(scored, given, strict=True):
            best = self.valid.summable.maximise(as_array(scores), evidence)
            own, gold = (
                self._of_task(tags, x) for x in (self.codes(best), batch.codes)
            )
            is_judged = (best[:, 0, 0] >= 0) & ((gold >= 0).sum(1) == batch.lengths)
            spans = [x for x in _find_spans(tags, own, batch) if is_judged[x.row]]
            spans = spans[: _MOST_SPANS // len(scored)]
            wanted = set(_find_spans(tags, gold.clip(min=0), batch))
            is_right += [span in wanted for span in spans]
            problems.append((self.tempered(scores), evidence, own, spans))

        def squared_error(temperature: float) -> float:
            confidences = [
                self._confidences(tags, scores / temperature, *rest)
                for scores, *rest in problems
            ]
            return float(((np.concatenate(confidences) - is_right) ** 2).sum())

        if len(is_right) >= _FEWEST_SPANS:
            self.adjustments.span_temperature = best_temperature(
                squared_error, (0.5, 3)
            )

    def _of_task(self, tags: TaskTags, codes: Any) -> np.ndarray:
        return codes.reshape(*codes.shape[:2], -1)[..., self.spans.index(tags.columns)]

    @torch.no_grad()
    def _confidences(
        self,
        tags: TaskTags,
        scores: Tensor,
        evidence: Evidence,
        codes: np.ndarray,
        spans: list[_Found],
    ) -> list[float]:
        structure, scores = self.valid.summable, scores.cpu().double()
        total, confidences = structure.log_partition(scores, evidence), []
        opens, continues = tags.matrix(OPENS), tags.matrix(CONTINUES)
        for start in range(0, len(spans), _SPANS_AT_ONCE):
            some = spans[start : start + _SPANS_AT_ONCE]
            rows = [span.row for span in some]
            known: Any = evidence.known_or_open(tuple(scores.shape))[rows]
            for own, (i, label, first, last) in zip(
                known[..., tags.columns], some, strict=True
            ):
                role = tags.roles.index(label)
                own[np.arange(first, last + 1), codes[i, first : last + 1]] = 1
                # No neighbour may join the span.
                if first and continues[codes[i, first], role]:
                    own[first - 1, opens[:, role]] = 0
                if last + 1 < evidence.lengths[i] and opens[codes[i, last], role]:  # type: ignore[index]
                    own[last + 1, continues[:, role]] = 0
            with_span = structure.log_partition(
                scores[rows], evidence[rows].knowing(known)
            )
            confidences += (with_span - total[rows]).exp().clamp(max=1).tolist()
        return confidences


def _find_spans(tags: TaskTags, codes: np.ndarray, batch: Batch) -> list[_Found]:
    return [
        _Found(row, *span)
        for row, n in enumerate(batch.lengths)
        for span in spans_of([tags.parts[code] for code in codes[row, :n]])
    ]
