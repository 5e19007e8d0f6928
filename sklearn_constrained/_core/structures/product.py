"""Structures side by side, whose outputs combine freely."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.rules.protocol import Formula
from sklearn_constrained._core.structures.structure import Evidence, Parts, Structure


class Product(Structure):
    """Each factor owns some columns of the scores' last axis."""

    def __init__(self, factors: list[tuple[Structure, Parts]], n_columns: int) -> None:
        self.factors = factors
        every = np.arange(n_columns)
        order = np.argsort(np.concatenate([every[columns] for _, columns in factors]))
        self._order = None if (order == every).all() else torch.from_numpy(order)

    def independent_factors(self) -> list[tuple[Structure, Parts]]:
        return self.factors

    def _split(
        self, scores: Any, evidence: Evidence
    ) -> Iterator[tuple[Any, Any, Evidence]]:
        for factor, columns in self.factors:
            yield factor, scores[..., columns], evidence.of_parts(columns)

    def _join(self, parts: list[Tensor]) -> Tensor:
        joined = parts[0] if len(parts) == 1 else torch.cat(parts, -1)
        return joined if self._order is None else joined[..., self._order]

    def log_partition(self, scores: Tensor, evidence: Evidence) -> Tensor:
        totals = [
            f.log_partition(*problem) for f, *problem in self._split(scores, evidence)
        ]
        return torch.stack(totals).sum(0)

    def marginals(self, scores: Tensor, evidence: Evidence) -> Tensor:
        return self._join(
            [f.marginals(*problem) for f, *problem in self._split(scores, evidence)]
        )

    def log_marginals(
        self, scores: Tensor, evidence: Evidence, *, of_not: bool
    ) -> Tensor:
        return self._join(
            [
                f.log_marginals(*problem, of_not=of_not)
                for f, *problem in self._split(scores, evidence)
            ]
        )

    def maximise(
        self, scores: np.ndarray, evidence: Evidence, time_limit: float | None = None
    ) -> np.ndarray:
        chosen = np.empty(scores.shape, np.int8)
        for factor, columns in self.factors:
            problem = scores[..., columns], evidence.of_parts(columns)
            chosen[..., columns] = factor.maximise(*problem, time_limit)
        chosen[(chosen < 0).any(tuple(range(1, scores.ndim)))] = -1
        return chosen

    def hamming_costs(self, known: np.ndarray) -> np.ndarray:
        costs = np.empty(known.shape)
        for factor, columns in self.factors:
            costs[..., columns] = factor.hamming_costs(known[..., columns])
        return costs

    def summable(self, time_limit: float | None) -> tuple[Structure, list[Formula]]:
        results = [factor.summable(time_limit) for factor, _ in self.factors]
        factors = [
            (result, x)
            for (result, _), (_, x) in zip(results, self.factors, strict=True)
        ]
        dropped = [formula for _, result in results for formula in result]
        n_columns = sum(np.r_[columns].size for _, columns in factors)
        return Product(factors, n_columns) if dropped else self, dropped
