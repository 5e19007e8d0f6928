"""The nearest point that satisfies linear rules, and its gradient.

Equalities are met in closed form. What the inequalities then ask is a problem of least
distance, which Lawson and Hanson reduce to non-negative least squares ("Solving Least Squares
Problems", chapter 23). Of many rows, a cheaper iteration first settles those that are easy.
"""

from typing import Any

import numpy as np
import torch
from scipy import optimize
from torch import Tensor
from torch.autograd.function import once_differentiable

from sklearn_constrained._logic.kernels.projection import settle_multipliers
from sklearn_constrained._utils.arrays import as_float64, like

# Rows of length 1 count as dependent below this. It is also the room that each limit gets,
# and an answer may miss by `_ACCEPTED`, both as a share of the size of the numbers.
_NEGLIGIBLE = 1e-10
_ROOM = 1e-13
_ACCEPTED = 1e-8
# SciPy solves fewer rows than these in a moment, and needs no compiling.
_FEWEST_TO_COMPILE = 1000


class Polyhedron:
    """The points z with `matrix @ z <= limits`, or `==` in the rows of `is_equality`.

    Each sample has its own limits. The rows of `matrix` have the length 1.
    """

    def __init__(self, matrix: np.ndarray, is_equality: np.ndarray) -> None:
        self.matrix = matrix
        self.is_equality = is_equality
        equalities = matrix[is_equality]
        self._bounds = matrix[~is_equality]
        self._inverse = np.linalg.pinv(equalities, _NEGLIGIBLE)
        self._free = np.eye(matrix.shape[1]) - self._inverse @ equalities
        # The directions that undo each inequality, and leave the equalities alone.
        self._normals = self._bounds @ self._free
        self._can_move = np.flatnonzero(
            np.linalg.norm(self._normals, axis=1) > _NEGLIGIBLE
        )
        _, sizes, axes = np.linalg.svd(self._normals, full_matrices=False)
        self._reduced = axes[sizes > _NEGLIGIBLE] @ self._normals[self._can_move].T
        self.may_be_empty = len(self._bounds) > 0 or round(
            np.trace(self._free)
        ) > matrix.shape[1] - len(equalities)

    def on_equalities(self, points: Tensor, limits: np.ndarray) -> Tensor:
        if not self.is_equality.any():
            return points
        offsets = limits[:, self.is_equality] @ self._inverse.T
        return torch.addmm(like(offsets, points), points, like(self._free, points))

    def within_inequalities(self, points: Tensor, limits: np.ndarray) -> Tensor:
        """Move points that meet the equalities."""
        return _Within.apply(points, self, limits) if len(self._bounds) else points

    def excess(self, points: np.ndarray, limits: np.ndarray) -> np.ndarray:
        excess = points @ self.matrix.T - limits
        return np.where(self.is_equality, abs(excess), excess)

    def is_outside(self, points: np.ndarray, limits: np.ndarray) -> np.ndarray:
        size = 1 + abs(points).max(1, keepdims=True) + abs(limits)
        return ~(self.excess(points, limits) <= _ACCEPTED * size).all(1)

    def multipliers(self, points: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """Return how far to go back along each normal. Only active inequalities are above 0."""
        limits = limits[:, ~self.is_equality]
        result = np.zeros((len(points), len(self._bounds)))
        room = _ROOM * (1 + abs(points).max(1, keepdims=True) + abs(limits))
        excess = (points @ self._bounds.T - limits - room)[:, self._can_move]
        largest = excess.max(1, initial=0)
        rows = np.flatnonzero(largest > 0)
        # A rule whose condition fails lies too far away to matter, or to compute with.
        excess = np.ascontiguousarray(
            (excess[rows] / largest[rows, None]).clip(min=-1e6)
        )
        weights = np.full(excess.shape, np.nan)
        if len(rows) >= _FEWEST_TO_COMPILE:
            settle_multipliers(np.ascontiguousarray(self._reduced.T), excess, weights)
        for i in np.flatnonzero(np.isnan(weights).any(1)):
            weights[i] = self._by_least_squares(excess[i])
        result[np.ix_(rows, self._can_move)] = weights * largest[rows, None]
        return result

    def _by_least_squares(self, excess: np.ndarray) -> np.ndarray:
        system = np.vstack([-self._reduced, excess])
        wanted = np.append(np.zeros(len(self._reduced)), 1)
        weights, _ = optimize.nnls(system, wanted, maxiter=30 * len(self._bounds))
        # This falls to 0 where no point is valid, which `is_outside` then shows.
        return weights / max(1 - weights @ excess, 1e-14)


class _Within(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, points: Tensor, polyhedron: Polyhedron, limits: np.ndarray
    ) -> Tensor:
        values = as_float64(points)
        ctx.normals = polyhedron._normals
        ctx.multipliers = polyhedron.multipliers(values, limits)
        return like(values - ctx.multipliers @ ctx.normals, points)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        # Nearby, the active inequalities act as equalities.
        result = as_float64(gradient).copy()
        for row in np.flatnonzero(ctx.multipliers.any(1)):
            active = ctx.normals[ctx.multipliers[row] > 0].T
            result[row] -= (
                active @ np.linalg.lstsq(active, result[row], rcond=_NEGLIGIBLE)[0]
            )
        return like(result, gradient), None, None
