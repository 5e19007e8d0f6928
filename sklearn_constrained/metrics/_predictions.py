"""Predictions with their label names, in chunks: all that rules need to judge a model."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._inputs import Batch, Context, Samples
from ..constraints import (
    BoundRule,
    LabelIndex,
    Probabilities,
    RuleSet,
    Scope,
    list_rules,
    safe_log,
)


class Chunk(NamedTuple):
    """Samples of equal length. `gold` pairs the targets with which rows are complete."""

    rows: np.ndarray
    size: int
    hard: Probabilities
    soft: Probabilities
    gold: tuple[Probabilities, Tensor] | None

    @classmethod
    def of_batch(
        cls,
        outputs: Any,
        batch: Batch,
        codes: np.ndarray,
        soft: Iterable[Probabilities],
    ) -> Iterator["Chunk"]:
        gold = [None] * len(batch.parts) if batch.codes is None else outputs.gold(batch)
        views = zip(
            batch.parts, outputs.indicators(codes, batch), soft, gold, strict=True
        )
        own: list[Any]
        for part, *own in views:
            yield cls(part.rows, len(part.rows) * (part.length or 1), *own)


@dataclass
class Predictions:
    labels: LabelIndex
    unit: str
    samples: Samples
    # Yields chunks that leave room for so many more numbers for each sample or word.
    chunks: Callable[[int], Iterator[Chunk]]
    # The model's own constraints, and what its training found out about them.
    constraints: Any = None
    groups: dict[Hashable, list[Any]] = field(default_factory=dict)
    multipliers: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of_codes(
        cls,
        outputs: Any,
        samples: Samples,
        codes: Any,
        probabilities: Callable[[], np.ndarray] | None,
        constraints: Any,
    ) -> "Predictions":
        """Wrap finished predictions. Without probabilities, they stand in for those too."""
        table = probabilities and cache(probabilities)

        def soft(batch: Batch, own: np.ndarray) -> Probabilities:
            def compute(scale: str) -> Tensor:
                p = outputs.by_label(
                    batch.tensor(
                        table()[batch.rows] if table else outputs.known(own) == 1
                    )
                )
                return p if scale == "p" else safe_log(p if scale == "log" else 1 - p)

            return outputs.view(batch.parts[0], compute, hard=False)

        def chunks(width: int) -> Iterator[Chunk]:
            for batch in samples.batches(len(outputs.labels) + width, "cpu"):
                own = codes[batch.rows]
                own = own if isinstance(own, np.ndarray) else own.toarray()
                yield from Chunk.of_batch(outputs, batch, own, [soft(batch, own)])

        return cls(outputs.labels, outputs.space.unit, samples, chunks, constraints)


class Judgement:
    """Predictions under some rules. Iterate once over its chunks, then ask for `rates`."""

    def __init__(
        self, predictions: Predictions, constraints: Any, *, has_targets: bool
    ) -> None:
        self.predictions, self.samples = predictions, predictions.samples
        self.has_targets = has_targets
        # Empty sentences are samples too, though they are in no chunk.
        self.n_samples = len(getattr(self.samples, "sentences", self.samples.rows))
        if not len(self.samples.rows):
            raise ValueError("X has no sample.")
        constraints = predictions.constraints if constraints is None else constraints
        if not list_rules(constraints):
            raise ValueError(
                "There are no constraints to check: the estimator has none, and "
                "none were passed."
            )
        context = self.samples.whole_context()
        self.rules = RuleSet(
            constraints,
            Scope(
                predictions.labels,
                predictions.unit,
                predictions.groups,
                context,
                widen=True,
            ),
        )
        for rule in self.rules.rules:
            if not has_targets and getattr(rule, "needs_targets", False):
                raise ValueError(f"The constraint {rule.names[0]} needs y.")
        self._kept: list[tuple[np.ndarray, Tensor, Any]] = []

    def __iter__(self) -> Iterator[Chunk]:
        for chunk in self.predictions.chunks(len(self.rules)):
            if self.rules.has_rates:
                self._keep(chunk.rows, chunk.hard)
            yield chunk

    def _keep(self, rows: np.ndarray, p: Probabilities) -> None:
        # A rate needs all predictions at once. Each word of a sentence becomes a row.
        last = p.tensor.ndim - 2
        targets = None if p.targets is None else p.targets.flatten(0, last).cpu()
        self._kept.append((rows, p.tensor.flatten(0, last).bool().cpu(), targets))

    def rates(
        self, weights: np.ndarray | None = None
    ) -> Iterator[tuple[BoundRule, slice, Probabilities]]:
        """Yield each rate rule, its place among the K, and all hard predictions."""
        if not self._kept:
            return
        row_chunks, indicators, targets = zip(*self._kept, strict=True)
        rows, by_sample = np.concatenate(row_chunks), self.predictions.unit == "sample"
        # Words stand in one long sentence, so that a rule sees its usual axes.
        shape = (-1,) if by_sample else (1, -1)

        def fetch(name: Any) -> Any:
            values = self.samples.context(name, rows).reshape(shape)
            return torch.from_numpy(values) if values.dtype.kind in "biuf" else values

        p = Probabilities._of(
            torch.cat(indicators).unflatten(0, shape).double(), self.predictions.labels
        )
        p.context = Context(self.samples.context_names, fetch)
        p.targets = (
            None if targets[0] is None else torch.cat(targets).unflatten(0, shape)
        )
        if weights is not None and by_sample:
            p._weights = torch.from_numpy(weights[rows])
        for rule, span in zip(self.rules.rules, self.rules.spans, strict=True):
            if rule.is_rate:
                yield rule, span, p
