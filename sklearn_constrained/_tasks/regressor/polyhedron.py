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
        n_outputs = matrix.shape[1]
        equalities = matrix[is_equality]
        bounds = matrix[~is_equality]
        inverse = np.linalg.pinv(equalities, _NEGLIGIBLE)
        # Projects onto the directions that leave the equalities alone.
        free = np.eye(n_outputs) - inverse @ equalities
        # Among those, the direction that undoes each inequality.
        normals = bounds @ free
        can_move = np.flatnonzero(np.linalg.norm(normals, axis=1) > _NEGLIGIBLE)
        _, sizes, axes = np.linalg.svd(normals, full_matrices=False)
        self._bounds = bounds
        self._inverse = inverse
        self._free = free
        self._normals = normals
        self._can_move = can_move
        self._reduced = axes[sizes > _NEGLIGIBLE] @ normals[can_move].T
        are_dependent = round(free.trace()) > n_outputs - len(equalities)
        self.may_be_empty = len(bounds) > 0 or are_dependent

    def on_equalities(self, points: Tensor, limits: np.ndarray) -> Tensor:
        """Move points to the nearest ones that meet the equalities."""
        if not self.is_equality.any():
            return points
        offsets = limits[:, self.is_equality] @ self._inverse.T
        return torch.addmm(like(offsets, points), points, like(self._free, points))

    def within_inequalities(self, points: Tensor, limits: np.ndarray) -> Tensor:
        """Move points that meet the equalities to the nearest ones that meet all rules."""
        return _Within.apply(points, self, limits) if len(self._bounds) else points

    def excess(self, points: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """Return (sample, rule): how far each rule is broken. At most 0 means that it holds."""
        excess = points @ self.matrix.T - limits
        return np.where(self.is_equality, abs(excess), excess)

    def is_outside(self, points: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """Mark the points that break a rule by more than rounding explains."""
        accepted = _ACCEPTED * _size(points, limits)
        return ~(self.excess(points, limits) <= accepted).all(1)

    def multipliers(self, points: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """Return how far to go back along each normal. Only active inequalities are above 0."""
        limits = limits[:, ~self.is_equality]
        room = _ROOM * _size(points, limits)
        excess = (points @ self._bounds.T - limits - room)[:, self._can_move]
        largest = excess.max(1, initial=0)
        rows = np.flatnonzero(largest > 0)
        scale = largest[rows, None]
        # A rule whose condition fails lies too far away to matter, or to compute with.
        excess = np.ascontiguousarray((excess[rows] / scale).clip(min=-1e6))
        weights = np.full(excess.shape, np.nan)
        if len(rows) >= _FEWEST_TO_COMPILE:
            settle_multipliers(np.ascontiguousarray(self._reduced.T), excess, weights)
        for i in np.flatnonzero(np.isnan(weights).any(1)):
            weights[i], _ = _by_least_squares(self._reduced, excess[i])
        result = np.zeros(room.shape)
        result[np.ix_(rows, self._can_move)] = weights * scale
        return result


def _by_least_squares(
    normals: np.ndarray, excess: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Return one sample's multipliers by Lawson and Hanson's reduction, and if any suit."""
    system = np.vstack([-normals, excess])
    wanted = np.zeros(len(system))
    wanted[-1] = 1
    weights, _ = optimize.nnls(system, wanted, maxiter=30 * len(excess))
    # This falls to 0 where no point is valid.
    rest = 1 - weights @ excess
    return weights / max(rest, 1e-14), rest > _ACCEPTED


def shortest_step(tangents: np.ndarray) -> np.ndarray | None:
    """Return the shortest x with `tangents @ [*x, 1] <= 0`, of which 0 is none, or None."""
    normals = tangents[:, :-1].T
    scale = tangents[:, -1].max()
    weights, is_found = _by_least_squares(
        normals, (tangents[:, -1] / scale).clip(min=-1e6)
    )
    return -scale * (normals @ weights) if is_found else None


def _size(points: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Return (sample, rule): the size of the numbers, to which tolerances are relative."""
    return 1 + abs(points).max(1, keepdims=True) + abs(limits)


class _Within(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, points: Tensor, polyhedron: Polyhedron, limits: np.ndarray
    ) -> Tensor:
        values = as_float64(points)
        normals = polyhedron._normals
        multipliers = polyhedron.multipliers(values, limits)
        ctx.normals = normals
        ctx.is_active = multipliers > 0
        return like(values - multipliers @ normals, points)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        # Nearby, the active inequalities act as equalities.
        result = as_float64(gradient).copy()
        for row in np.flatnonzero(ctx.is_active.any(1)):
            active = ctx.normals[ctx.is_active[row]].T
            weights = np.linalg.lstsq(active, result[row], rcond=_NEGLIGIBLE)[0]
            result[row] -= active @ weights
        return like(result, gradient), None, None
