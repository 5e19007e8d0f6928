"""The tagger's outputs, and the temperature of their spans."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from torch import Tensor

from sklearn_constrained._core.head import Choices
from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.structures.distribution import has_no_output
from sklearn_constrained._core.structures.structure import Structure
from sklearn_constrained._core.temperature import best_temperature
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._tasks.label_head import LabelOutputs
from sklearn_constrained._tasks.tagger.rules.span_formulas import TaskTags
from sklearn_constrained._tasks.tagger.structures.spans import (
    Span,
    confidences,
    find_spans,
)
from sklearn_constrained._tasks.tagger.structures.tags import Tags

# Fewer spans say too little about a temperature, and more would only take longer.
_FEWEST_SPANS = 20
_MOST_SPANS = 500


class TagOutputs(LabelOutputs):
    def __init__(self, labels: LabelIndex, choices: Choices) -> None:
        super().__init__(labels, Tags(labels), choices)

    @property
    def model(self) -> Structure:
        return (
            self.valid.trained
            if self.training and self.choices.on_valid
            else super().model
        )

    def confident_spans(
        self, tags: TaskTags, scores: Tensor, codes: np.ndarray, batch: Batch
    ) -> Iterator[tuple[int, Span]]:
        """Yield each span of `codes`, with its sentence's position in the batch."""
        scores = self.logits(scores)
        codes = self._of_task(tags, codes)
        if tags.columns == self.spans[0]:
            scores = scores / self.adjustments.span_temperature
        spans = find_spans(tags, codes, batch.lengths)
        valid = self.under_rules(scores, batch, given=True)
        probabilities = confidences(
            tags, replace(valid, structure=self.valid.summable), codes, spans
        )
        for (row, label, first, last), p in zip(spans, probabilities, strict=True):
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
        problems = []
        is_right = list[bool]()
        for (_, batch), valid in zip(scored, given, strict=True):
            best = valid.argmax()
            codes, gold = (
                self._of_task(tags, x) for x in (self.codes(best), batch.gold)
            )
            is_judged = ~has_no_output(best) & ((gold >= 0).sum(1) == batch.lengths)
            spans = [
                x for x in find_spans(tags, codes, batch.lengths) if is_judged[x.row]
            ]
            spans = spans[: _MOST_SPANS // len(scored)]
            wanted = set(find_spans(tags, gold.clip(min=0), batch.lengths))
            is_right += [span in wanted for span in spans]
            problems.append((valid, codes, spans))

        def squared_error(temperature: float) -> float:
            probabilities = [
                confidences(
                    tags, valid.rescored(valid.scores / temperature), codes, spans
                )
                for valid, codes, spans in problems
            ]
            return float(((np.concatenate(probabilities) - is_right) ** 2).sum())

        if len(is_right) >= _FEWEST_SPANS:
            self.adjustments.span_temperature = best_temperature(
                squared_error, (0.5, 3)
            )

    def _of_task(self, tags: TaskTags, codes: np.ndarray) -> np.ndarray:
        return codes.reshape(*codes.shape[:2], -1)[..., self.spans.index(tags.columns)]
