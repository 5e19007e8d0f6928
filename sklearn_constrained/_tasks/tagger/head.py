"""The tagger's head, and the temperatures of its tags and spans."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor

from sklearn_constrained._core.head import Found
from sklearn_constrained._core.log_loss import log_loss
from sklearn_constrained._core.structures.distribution import (
    Distribution,
    has_no_output,
)
from sklearn_constrained._core.structures.structure import Structure
from sklearn_constrained._core.temperature import best_temperature
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._tasks.label_head import LabelHead
from sklearn_constrained._tasks.tagger.rules.span_formulas import TaskTags
from sklearn_constrained._tasks.tagger.structures.spans import (
    Span,
    confidences,
    find_spans,
)

# Fewer spans say too little about a temperature, and more would only take longer.
_FEWEST_SPANS = 20
_MOST_SPANS = 500


class TagsHead(LabelHead):
    @property
    def model(self) -> Structure:
        if self.is_training and self.choices.on_valid:
            return self.valid.trained
        return super().model

    def confident_spans(
        self, tags: TaskTags, scores: Tensor, codes: np.ndarray, batch: Batch
    ) -> Iterator[tuple[int, Span]]:
        """Yield each span of `codes`, with its sentence's position in the batch."""
        scores = self.logits(scores)
        codes = self._of_task(tags, codes)
        if tags.columns == self.spans[0]:
            scores = scores / self.found.get("span_temperature", 1.0)
        spans = find_spans(tags, codes, batch.lengths)
        valid = self._given(
            self.distribution(self.valid.summable, scores, batch), batch
        )
        probabilities = confidences(tags, valid, codes, spans)
        for (row, label, first, last), p in zip(spans, probabilities, strict=True):
            yield row, Span(label, first, last + 1, p)

    def temperatures(self, scored: list[tuple[Tensor, Batch]]) -> Found:
        """Return the temperatures that suit some held-out sentences, one for each task."""
        by_factor = defaultdict(list)
        for scores, batch in scored:
            model = self.distribution(self.model, scores, batch)
            for i, (factor, parts) in enumerate(model.factors()):
                by_factor[i].append((factor, self.known_of(batch)[..., parts]))
        temperatures = np.ones(self.n_parts)
        for i, (_, parts) in enumerate(self.model.independent_factors()):
            temperatures[parts] = best_temperature(
                partial(_tempered_loss, by_factor[i])
            )
        tempered = replace(self, found={"temperature": temperatures})
        return {
            **tempered.found,
            "span_temperature": tempered._span_temperature(scored),
        }

    def _span_temperature(self, scored: list[tuple[Tensor, Batch]]) -> float:
        """Return a further temperature for the first task's spans.

        Most words lie outside of any span, and what suits them leaves spans too sure.
        """
        tags = TaskTags(self.labels, None, None)
        if not tags.has_scheme:
            return 1.0
        try:
            given = [
                self.distribution(self.valid.summable, self.logits(x), batch)
                for x, batch in scored
            ]
        except ValueError:
            # `predict_spans` would refuse these rules, or sentences without their fields.
            return 1.0
        problems = []
        is_right: list[bool] = []
        for (_, batch), valid in zip(scored, given, strict=True):
            best = valid.argmax()
            codes = self._of_task(tags, self.codes(best))
            gold = self._of_task(tags, batch.gold)
            lengths = batch.lengths
            is_judged = ~has_no_output(best) & ((gold >= 0).sum(1) == lengths)
            spans = [x for x in find_spans(tags, codes, lengths) if is_judged[x.row]]
            spans = spans[: _MOST_SPANS // len(scored)]
            wanted = set(find_spans(tags, gold.clip(min=0), lengths))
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

        if len(is_right) < _FEWEST_SPANS:
            return 1.0
        return best_temperature(squared_error, (0.5, 3))

    def _of_task(self, tags: TaskTags, codes: np.ndarray) -> np.ndarray:
        return codes.reshape(*codes.shape[:2], -1)[..., self.spans.index(tags.columns)]


def _tempered_loss(
    problems: list[tuple[Distribution, np.ndarray]], temperature: float
) -> float:
    losses = (
        log_loss(x.rescored(x.scores / temperature), gold) for x, gold in problems
    )
    return sum(float(loss.sum()) for loss in losses)
