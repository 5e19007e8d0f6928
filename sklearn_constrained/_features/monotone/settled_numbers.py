"""Valid numbers of which some are settled first, so that no other can move them."""

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.rules.bound_rules import BoundRules
from sklearn_constrained._tasks.regressor.polyhedron import Polyhedron
from sklearn_constrained._tasks.regressor.valid_numbers import ValidNumbers
from sklearn_constrained._utils.arrays import as_float64

_NEGLIGIBLE = 1e-11
_MOST_IMPLIED = 5000


class SettledNumbers(ValidNumbers):
    """Projects the outputs `first` onto what the rules leave them, and the others given those.

    `implied` holds the inequalities on `first` alone, and how each sums the rules' limits.
    """

    def __init__(
        self,
        rules: BoundRules,
        centre: np.ndarray,
        spread: np.ndarray,
        first: list[int],
    ) -> None:
        super().__init__(rules, centre, spread)
        if not self.formulas:
            self.implied = np.zeros((0, len(centre))), np.zeros((0, 0))
            return
        matrix = self.polyhedron.matrix
        is_equality = self.polyhedron.is_equality
        self._is_first = np.isin(range(len(centre)), first)
        is_other = ~self._is_first
        factors, self._sums = _eliminated(matrix, is_equality, np.flatnonzero(is_other))
        self.implied = factors, self._sums / self._lengths
        self._first = Polyhedron(factors, np.zeros(len(factors), bool))
        rest = matrix * is_other
        lengths = np.linalg.norm(rest, axis=1)
        self._rows = rows = lengths > 0
        self._rest_lengths = lengths[rows]
        self._rest = Polyhedron(rest[rows] / lengths[rows, None], is_equality[rows])

    def _project(self, z: Tensor, limits: np.ndarray) -> tuple[Tensor, Tensor]:
        settled = self._first.within_inequalities(z, limits @ self._sums.T)
        is_first = torch.from_numpy(self._is_first)
        used = (as_float64(settled) * self._is_first) @ self.polyhedron.matrix.T
        # At the edge of their range the first outputs leave one point, which rounding
        # could miss.
        room = _NEGLIGIBLE * (1 + abs(used)) * ~self.polyhedron.is_equality
        left = (limits - used + room)[:, self._rows] / self._rest_lengths
        balanced = self._rest.on_equalities(z, left)
        within = self._rest.within_inequalities(balanced, left)
        return z.where(is_first, balanced), settled.where(is_first, within)


def _eliminated(
    matrix: np.ndarray, is_equality: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Eliminate variables by substitution, or else as Fourier and Motzkin do."""
    n_rules, n = matrix.shape
    rows = np.hstack([matrix, np.eye(n_rules)])
    equal = rows[is_equality]
    below = rows[~is_equality]
    for j in columns:
        if equal[:, j].any():
            best = abs(equal[:, j]).argmax()
            pivot = equal[best] / equal[best, j]
            equal, below = (
                x - np.outer(x[:, j], pivot) for x in (np.delete(equal, best, 0), below)
            )
        else:
            factors = below[:, j]
            upper, lower = (
                x / abs(x[:, [j]]) for x in (below[factors > 0], below[factors < 0])
            )
            if len(below) + len(upper) * len(lower) > _MOST_IMPLIED + n_rules:
                raise ValueError(
                    "The linear rules are too tangled to guarantee a monotone output "
                    "beside them."
                )
            sums = (upper[:, None] + lower).reshape(-1, n + n_rules)
            below = np.vstack([below[factors == 0], sums])
        for x in (equal, below):
            x[abs(x) < _NEGLIGIBLE * abs(x).max(1, keepdims=True)] = 0
    rows = np.vstack([below, equal, -equal])
    rows = rows[rows[:, :n].any(1)]
    rows /= np.linalg.norm(rows[:, :n], axis=1, keepdims=True)
    return rows[:, :n], rows[:, n:]
