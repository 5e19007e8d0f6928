"""Predictions with their label names, in chunks: all that rules need to judge a model."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from sklearn_constrained._core.head import Head
from sklearn_constrained._core.rules.base_probabilities import on_scale
from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._core.rules.rules import Rules
from sklearn_constrained._data.batches import Batch, Samples
from sklearn_constrained._data.columns import Columns
from sklearn_constrained._tasks.label_head import LabelHead
from sklearn_constrained._utils.arrays import dense
from sklearn_constrained._utils.types import Codes


class Chunk(NamedTuple):
    """Samples of equal length. `gold` pairs the targets with which rows are complete."""

    rows: np.ndarray
    size: int
    hard: Probabilities
    soft: Probabilities
    gold: tuple[Probabilities, Tensor] | None
    batch: Batch
    codes: np.ndarray

    @classmethod
    def of_batch(
        cls,
        head: Head,
        batch: Batch,
        codes: np.ndarray,
        soft: Iterable[Probabilities],
    ) -> Iterator["Chunk"]:
        parts = batch.parts
        gold = [None] * len(parts) if batch.codes is None else head.gold(batch)
        views = zip(parts, head.indicators(codes, batch), soft, gold, strict=True)
        for part, hard, estimated, known in views:
            size = len(part.rows) * (part.length or 1)
            yield cls(part.rows, size, hard, estimated, known, batch, codes)


class Unruled(NamedTuple):
    """What a model would predict without its rules, and the rows that each shift changes."""

    batch: Batch
    codes: np.ndarray
    # What it predicts under the rules on single rows.
    decisions: np.ndarray
    changed: dict[str, np.ndarray]
    # The model's probability of `codes`, and other outputs that it prefers to its decisions.
    probability: np.ndarray | float = np.nan
    preferred: Sequence[np.ndarray] = ()


# Yields chunks that leave room for so many more numbers for each sample or word.
Chunks = Callable[[int], Iterator[Chunk]]


@dataclass
class Predictions:
    head: Head
    samples: Samples
    chunks: Chunks
    # The model's own rules, and what its training found.
    rules: Rules
    groups: dict[Hashable, list[Hashable]] = field(default_factory=dict)
    multipliers: dict[str, float] = field(default_factory=dict)
    # What rules read, if that is not the X that the model got.
    columns: Columns | None = None
    # The X of each stage of the model, with a function that predicts some rows of another.
    sources: list[tuple[object, Callable[..., "Predictions"]]] = field(
        default_factory=list
    )


def _as_soft(head: Head, p: Probabilities) -> Probabilities:
    """Mark numbers as soft, so that a rule's value on them is the size of its violation."""
    p.hard = head.scope.is_discrete
    return p


def chunks_of(
    head: Head,
    samples: Samples,
    codes: Codes,
    probabilities: Callable[[], np.ndarray] | None = None,
) -> Chunks:
    """Wrap finished predictions. Without probabilities, they stand in for those too."""
    table = probabilities and cache(probabilities)

    def soft(batch: Batch, predicted: np.ndarray) -> Iterable[Probabilities]:
        if table is None or not isinstance(head, LabelHead):
            return map(partial(_as_soft, head), head.indicators(predicted, batch))

        def compute(scale: str) -> Tensor:
            return on_scale(head.by_label(batch.tensor(table()[batch.rows])), scale)

        return [head.view(batch.parts[0], compute, hard=False)]

    def chunks(width: int) -> Iterator[Chunk]:
        for batch in samples.batches(len(head.labels) + width, "cpu"):
            predicted = dense(codes[samples.positions(batch.rows)])
            yield from Chunk.of_batch(head, batch, predicted, soft(batch, predicted))

    return chunks
