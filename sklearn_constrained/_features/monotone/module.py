"""A network whose scores can only rise, or only fall, with some of its columns."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from sklearn_constrained._data.tables.preparation import bounded, ramps, with_values

# What a column may do to a head's scores, besides raising (1) or lowering (-1) them.
NOTHING = 0
ANYTHING = 2
UNITS = 16
# Beyond a column's range, an effect keeps the slope that it has over this share of it.
_EDGE = 0.25


class _Head(nn.Module):
    """Ramps, a tanh layer and a sum. With weights of one sign, each of them is monotone."""

    signs: Tensor

    def __init__(self, signs: np.ndarray, n_scores: int) -> None:
        super().__init__()
        self.register_buffer("signs", torch.tensor(signs)[:, None], persistent=False)
        self.is_monotone = bool((abs(signs) == 1).any())
        n_ramps = len(signs)
        inner = torch.empty(n_ramps, UNITS).uniform_(-1, 1)
        outer = torch.empty(UNITS, n_scores).uniform_(-1, 1)
        self.inner = nn.Parameter(inner * n_ramps**-0.5)
        self.outer = nn.Parameter(outer * 4 / UNITS)

    def forward(self, features: Tensor, biases: Tensor) -> Tensor:
        inner = torch.where(
            self.signs == ANYTHING, self.inner, self.signs * self.inner.abs()
        )
        outer = self.outer.abs() if self.is_monotone else self.outer
        return (biases + features @ inner).tanh() @ outer


class _Monotone(nn.Module):
    """Adds monotone heads to the scores of a module, `free`, that never reads their columns.

    `free` also gives the biases of the heads, through which other columns shape their effect.

    Each head is a list of scores, and what each monotone column may do to them.
    """

    accepts_sparse = True
    positions: Tensor
    medians: Tensor
    columns: Tensor
    lows: Tensor
    highs: Tensor
    scores: Tensor
    ends: Tensor
    edges: Tensor
    extends = False

    def __init__(
        self,
        free: nn.Module,
        positions: Sequence[int],
        medians: Sequence[float],
        knots: Sequence[np.ndarray],
        heads: Sequence[tuple[list[int], list[int]]],
        *,
        extends: bool = False,
    ) -> None:
        super().__init__()
        columns = np.repeat(range(len(knots)), [len(x) - 1 for x in knots])
        ends = np.array([(x[0], x[-1]) for x in knots], float).T
        inside = ends + _EDGE * (ends[::-1] - ends)
        # Each column at and near either end, with the others at their medians, so that its
        # slope cannot fall as they rise.
        moved = np.r_[ends, inside][..., None]
        edges = np.where(np.eye(len(knots)), moved, medians).reshape(-1, len(knots))
        self.extends = extends
        fixed = {
            "ends": ends,
            "edges": edges,
            "positions": np.array(positions),
            "medians": np.array(medians, float),
            "columns": columns,
            "lows": np.concatenate([x[:-1] for x in knots]),
            "highs": np.concatenate([x[1:] for x in knots]),
            "scores": np.concatenate([scores for scores, _ in heads]),
        }
        for name, array in fixed.items():
            self.register_buffer(name, torch.tensor(array), persistent=False)
        self.free = free
        self.heads = nn.ModuleList(
            _Head(np.array(signs)[columns], len(scores)) for scores, signs in heads
        )

    def forward(self, X: Tensor) -> Tensor:
        positions = self.positions
        values = X.index_select(1, positions)
        if X.is_sparse:
            values = values.to_dense()
            is_monotone = torch.isin(X.indices()[1], positions)
            rest = with_values(X, X.values().masked_fill(is_monotone, 0))
        else:
            # That a value is missing does not change as it grows, so `free` may know it.
            is_missing = values.isnan()
            rest = X.index_copy(1, positions, values.where(is_missing, 0))
            values = torch.where(is_missing, self.medians, values)
        free = self.free(rest)
        n_biases = UNITS * len(self.heads)
        biases = free[:, -n_biases:]
        effects = self._effects(values, biases)
        if self.extends:
            effects = self._extended(effects, values, biases)
        return free[:, :-n_biases].index_add(1, self.scores, effects)

    def _effects(self, values: Tensor, biases: Tensor) -> Tensor:
        features = ramps(values[:, self.columns], self.lows, self.highs)
        pairs = zip(self.heads, biases.split(UNITS, -1), strict=True)
        return torch.cat([head(features, own) for head, own in pairs], -1)

    def _extended(self, effects: Tensor, values: Tensor, biases: Tensor) -> Tensor:
        """Add what values beyond the last ramps do."""
        low, high = self.ends
        beyond = torch.cat([low - values, values - high], 1).relu()
        if self.training and not beyond.any():
            return effects
        at_ends, inside = self._effects(self.edges, biases[:, None]).chunk(2, 1)
        n_edges = bounded(beyond / (high - low).repeat(2)) / _EDGE
        return effects + (n_edges[..., None] * (at_ends - inside)).sum(1)
