"""The best 0/1 vector under linear inequalities."""

from collections.abc import Iterator

import numpy as np
from scipy import optimize, sparse

from sklearn_constrained._utils.deadline import Deadline

# The solver's tolerances are absolute, so the largest gain is always scaled to this.
_LARGEST_GAIN = 1e6
# Gains that exceed the sum of all smaller ones by this factor are settled first.
_DWARFING = 1e6


class Infeasible(Exception):
    """No vector satisfies the inequalities."""


class Unfinished(TimeoutError):
    """The solver ran out of time. `best` is its best vector so far, or else all 0."""

    def __init__(self, best: np.ndarray) -> None:
        self.best = best


class LabelProgram:
    """Maximises `gains @ x` subject to `matrix @ x <= bounds`.

    The first `n_labels` variables have gains; any others are auxiliary.
    """

    presolves = True

    def __init__(
        self, matrix: sparse.csr_array, bounds: np.ndarray, n_labels: int
    ) -> None:
        self.matrix = matrix
        self.bounds = bounds
        self.n_labels = n_labels
        self._raising = matrix.maximum(0)
        self._relieving = (-matrix).maximum(0).T.tocsr()

    def under(self, matrix: sparse.csr_array, bounds: np.ndarray) -> "LabelProgram":
        """Add inequalities on the first variables."""
        shape = len(bounds), self.matrix.shape[1]
        wide = sparse.csr_array((matrix.data, matrix.indices, matrix.indptr), shape)
        both = sparse.vstack([self.matrix, wide], "csr")
        program = LabelProgram(both, np.append(self.bounds, bounds), self.n_labels)
        # Under learned cuts, HiGHS's presolve takes longer than it saves, and prints.
        program.presolves = False
        return program

    def best(
        self,
        gains: np.ndarray,
        time_limit: float | None,
        known: np.ndarray | None = None,
    ) -> np.ndarray:
        """Solve one row exactly; raise Infeasible or TimeoutError if that fails.

        `known` fixes variables at 0 or 1, and leaves those at -1 open.
        """
        padding = 0, self.matrix.shape[1] - self.n_labels
        known = np.full(self.n_labels, -1) if known is None else known
        lower = np.pad(known == 1, padding)
        upper = np.pad((known != 0) & (gains > -np.inf), padding, constant_values=True)
        if (lower & ~upper).any():
            raise Infeasible
        gains = np.where(upper & ~lower, np.pad(gains.astype(np.float64), padding), 0)
        columns, rows = self._in_play((gains > 0) | lower, upper)
        if not rows.any():
            return columns[: self.n_labels]
        if not columns.any():
            raise Infeasible
        limits = optimize.Bounds(lower[columns], 1)
        demands = [
            optimize.LinearConstraint(
                self.matrix[rows][:, columns], ub=self.bounds[rows]
            )
        ]
        deadline = Deadline(time_limit)
        for tier in _tiers(gains[columns]):
            chosen, is_best = _solve(tier, limits, demands, deadline, self.presolves)
            if not is_best:
                break
            reached = tier @ chosen - 1e-9 * _LARGEST_GAIN
            demands.append(optimize.LinearConstraint(tier, lb=reached))
        columns[np.flatnonzero(columns)] = chosen
        if not is_best:
            raise Unfinished(columns)
        return columns[: self.n_labels]

    def _in_play(
        self, columns: np.ndarray, may_be_set: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the variables that can be 1 at the optimum, and the rows they can break.

        A variable without a gain is worth setting only to relieve such a row.
        """
        while True:
            rows = self._raising @ columns > self.bounds
            wider = columns | ((self._relieving @ rows > 0) & may_be_set)
            if (wider == columns).all():
                return columns, rows
            columns = wider


def _tiers(gains: np.ndarray) -> Iterator[np.ndarray]:
    """Split off gains, such as a mask of -1e30, beside which the others would round to 0."""
    sizes = np.sort(abs(gains[gains != 0]))
    cuts = sizes[1:][sizes[1:] / _DWARFING > sizes.cumsum()[:-1]]
    tier_of = np.searchsorted(cuts, abs(gains), "right")
    for tier in range(len(cuts), -1, -1):
        part = np.where(tier_of == tier, gains, 0)
        yield part / (abs(part).max() or 1) * _LARGEST_GAIN


def _solve(
    gains: np.ndarray,
    limits: optimize.Bounds,
    demands: list[optimize.LinearConstraint],
    deadline: Deadline,
    presolves: bool,
) -> tuple[np.ndarray, bool]:
    result = optimize.milp(
        -gains,
        integrality=1,
        bounds=limits,
        constraints=demands,
        options={
            "mip_rel_gap": 0,
            "presolve": presolves,
            "time_limit": deadline.limit or np.inf,
        },
    )
    if result.status == 2:
        raise Infeasible
    if result.status > 2:
        raise RuntimeError(f"The integer program failed: {result.message}")
    chosen = np.zeros(len(gains)) if result.x is None else result.x
    return chosen > 0.5, result.success
