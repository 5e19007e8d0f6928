"""The best 0/1 vector under linear inequalities."""

import numpy as np
from scipy import optimize, sparse

from ._label_forest import LabelForest


class Infeasible(Exception):
    """No vector satisfies the inequalities."""


class LabelProgram:
    """Maximises `gains @ x` subject to `matrix @ x <= bounds`.

    The first `n_labels` variables have gains; any others are auxiliary.
    """

    def __init__(
        self, matrix: sparse.csr_array, bounds: np.ndarray, n_labels: int
    ) -> None:
        self.matrix, self.bounds, self.n_labels = matrix, bounds, n_labels
        self._raising = matrix.maximum(0)
        self._relieving = (-matrix).maximum(0).T.tocsr()
        has_auxiliaries = matrix.shape[1] > n_labels
        self.forest = None if has_auxiliaries else LabelForest.recognise(matrix, bounds)

    def best(self, gains: np.ndarray, time_limit: float | None) -> np.ndarray:
        """Solve one row exactly; raise Infeasible or TimeoutError if that fails."""
        gains = np.clip(gains, -1e6, 1e6).astype(np.float64)
        if self.forest is not None:
            return self.forest.best(gains)
        gains = np.pad(gains, (0, self.matrix.shape[1] - self.n_labels))
        columns, rows = self._in_play(gains)
        chosen = np.zeros(len(gains), bool)
        if not rows.any():
            return gains[: self.n_labels] > 0
        if not columns.any():
            raise Infeasible
        result = optimize.milp(
            -gains[columns],
            integrality=1,
            bounds=optimize.Bounds(0, 1),
            constraints=optimize.LinearConstraint(
                self.matrix[rows][:, columns], ub=self.bounds[rows]
            ),
            options={"mip_rel_gap": 0, "time_limit": time_limit or np.inf},
        )
        if result.status == 1:
            raise TimeoutError
        if result.status == 2:
            raise Infeasible
        if not result.success:
            raise RuntimeError(f"The integer program failed: {result.message}")
        chosen[columns] = result.x > 0.5
        return chosen[: self.n_labels]

    def _in_play(self, gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find the variables that can be 1 at the optimum, and the rows they can break.

        A variable without a gain is worth setting only to relieve such a row.
        """
        columns = gains > 0
        while True:
            rows = self._raising @ columns > self.bounds
            wider = columns | (self._relieving @ rows > 0)
            if (wider == columns).all():
                return columns, rows
            columns = wider
