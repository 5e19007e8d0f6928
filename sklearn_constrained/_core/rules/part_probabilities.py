"""What rules see of one part of a batch."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from sklearn_constrained._core.rules.base_probabilities import on_scale
from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._data.batches import Part
from sklearn_constrained._data.columns import Context


class ReadsTargets(Exception):
    """A rule asked for the targets while it was being enforced."""


class PartProbabilities(Probabilities):
    """The probabilities of one part of a batch, each scale computed on first use."""

    _is_typed = True

    def __init__(
        self,
        part: Part,
        labels: LabelIndex,
        compute: Callable[[str], Tensor],
        *,
        hard: bool,
    ) -> None:
        self._part = part
        self._rows = part.rows
        self._labels = labels
        self._compute = compute
        self.hard = hard
        self._tables: dict[str, Tensor] = {}
        self._weights = part.batch.weights

    def _cast(self, source: Self, dtype: torch.dtype) -> None:
        self._tables = {}
        self._compute = lambda scale: source._table(scale).to(dtype)

    @cached_property
    def targets(self) -> Tensor | None:  # type: ignore[override]
        if not self._shows_targets:
            raise ReadsTargets
        return self._targets()

    def _targets(self) -> Tensor | None:
        return self._part.of(self._part.batch.targets)

    @cached_property
    def context(self) -> Context:  # type: ignore[override]
        batch = self._part.batch
        if len(self._part.rows) == len(batch):
            return batch.context
        return batch.source.context(self._part.rows, batch.device)

    @property
    def _unit(self) -> str:
        return "sample" if self._part.length is None else "word"

    @property
    def inputs(self) -> object:
        part = self._part
        inputs = part.batch.inputs
        return inputs if part.length is None else inputs._select(part.span)

    @property
    def tensor(self) -> Tensor:
        return self._table("p")

    def _table(self, scale: str) -> Tensor:
        tables = self._tables
        if scale not in tables:
            if self.hard and scale != "p":
                tables[scale] = on_scale(self._table("p"), scale)
            else:
                tables[scale] = self._compute(scale)
        return tables[scale]

    def _select(self, scale: str, columns: int | list[int] | slice) -> Tensor:
        table = self._table(scale)
        return table if columns == slice(None) else table[..., columns]

    def _copy_of(self, scale: str, columns: int | list[int]) -> Tensor:
        if self._unit == "arc":
            return super()._copy_of(scale, columns)
        table = self._table(scale)
        if isinstance(columns, int):
            return torch.select_copy(table, -1, columns)
        return table[..., columns]
