"""Structures side by side, whose outputs combine freely."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.rules.protocol import Formula
from sklearn_constrained._core.structures.structure import Evidence, Parts, Structure


class Product(Structure):
    """Each factor owns some columns of the scores' last axis."""

    def __init__(self, factors: list[tuple[Structure, Parts]], n_columns: int) -> None:
        self.factors = factors
        self._n_columns = n_columns
        every = np.arange(n_columns)
        order = np.argsort(np.concatenate([every[columns] for _, columns in factors]))
        self._order = None if (order == every).all() else torch.from_numpy(order)

    def independent_factors(self) -> list[tuple[Structure, Parts]]:
        return self.factors

    def _split(
        self, scores: Tensor, evidence: Evidence
    ) -> Iterator[tuple[Structure, Tensor, Evidence]]:
        for factor, columns in self.factors:
            yield factor, scores[..., columns], evidence.of_parts(columns)

    def _join(self, parts: list[Tensor]) -> Tensor:
        joined = parts[0] if len(parts) == 1 else torch.cat(parts, -1)
        return joined if self._order is None else joined[..., self._order]

    def log_partition(self, scores: Tensor, evidence: Evidence) -> Tensor:
        problems = self._split(scores, evidence)
        totals = [factor.log_partition(own, given) for factor, own, given in problems]
        return torch.stack(totals).sum(0)

    def marginals(self, scores: Tensor, evidence: Evidence) -> Tensor:
        problems = self._split(scores, evidence)
        return self._join(
            [factor.marginals(own, given) for factor, own, given in problems]
        )

    def log_marginals(
        self, scores: Tensor, evidence: Evidence, *, of_not: bool
    ) -> Tensor:
        problems = self._split(scores, evidence)
        logs = [
            factor.log_marginals(own, given, of_not=of_not)
            for factor, own, given in problems
        ]
        return self._join(logs)

    def maximise(
        self, scores: np.ndarray, evidence: Evidence, time_limit: float | None = None
    ) -> np.ndarray:
        chosen = np.empty(scores.shape, np.int8)
        for factor, columns in self.factors:
            given = evidence.of_parts(columns)
            chosen[..., columns] = factor.maximise(
                scores[..., columns], given, time_limit
            )
        chosen[(chosen < 0).any(tuple(range(1, scores.ndim)))] = -1
        return chosen

    def hamming_costs(self, known: np.ndarray) -> np.ndarray:
        costs = np.empty(known.shape)
        for factor, columns in self.factors:
            costs[..., columns] = factor.hamming_costs(known[..., columns])
        return costs

    def summable(self, time_limit: float | None) -> tuple[Structure, list[Formula]]:
        factors = []
        dropped = []
        for factor, columns in self.factors:
            superset, formulas = factor.summable(time_limit)
            factors.append((superset, columns))
            dropped += formulas
        return Product(factors, self._n_columns) if dropped else self, dropped
