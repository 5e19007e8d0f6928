"""The numbers that satisfy a model's linear rules, and by name what goes wrong."""

from functools import partial
from typing import Any, NoReturn

import numpy as np
import torch
from scipy import linalg, optimize
from torch import Tensor

from sklearn_constrained._core.rules.bound_rules import BoundRules
from sklearn_constrained._core.structures.valid_outputs import contradiction, no_output
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._data.columns import Context
from sklearn_constrained._logic.compiler.diagnosis import smallest_conflict
from sklearn_constrained._logic.conditions.linear import LinearFormula
from sklearn_constrained._tasks.regressor.polyhedron import Polyhedron
from sklearn_constrained._utils.arrays import as_float64
from sklearn_constrained._utils.names import UnknownLabelError, abridged

# How far inside of an inequality an output is put, so that it holds however a user adds up its
# terms, as a share of their size.
_INSIDE = 1e-12
# A rule that is missed by a larger share was not met at all.
_MISSED = 1e-8
# The matrices are dense.
_MOST_RULES = 20_000
_MOST_OUTPUTS = 5_000


class ValidNumbers:
    """An output is `centre + basis @ z`, and distances are those between the z.

    A diagonal `basis` is given as a vector. By default it holds the spreads.
    """

    def __init__(
        self,
        rules: BoundRules,
        centre: np.ndarray,
        spread: np.ndarray,
        basis: np.ndarray | None = None,
    ) -> None:
        basis = spread if basis is None else basis
        self.rules = rules
        self.unenforced: list[str] = []
        wanted: dict[str, Any] = rules.formulas_to_enforce()
        self.names = list(wanted)
        self.unsummed: list[str] = []
        formulas: list[LinearFormula] = list(wanted.values())
        self.formulas = formulas
        n_outputs = len(centre)
        if len(wanted) > _MOST_RULES or (wanted and n_outputs > _MOST_OUTPUTS):
            raise ValueError(
                f"Up to {_MOST_RULES:,} linear rules on {_MOST_OUTPUTS:,} outputs can be "
                f"enforced, but there are {len(wanted):,} on {n_outputs:,}. Fit unrelated "
                f"outputs apart."
            )
        self.centre = centre
        self.spread = spread
        self.basis = basis
        factors = np.array([x.factors for x in formulas]).reshape(-1, n_outputs)
        matrix = self.by_coordinate(factors)
        self._factors = factors
        self._lengths = np.linalg.norm(matrix, axis=1)
        self._constants = np.array([x.constant for x in formulas])
        self._at_centre = factors @ centre
        self._varying = [k for k, x in enumerate(formulas) if x.is_varying]
        is_equality = np.array([x.is_equality for x in formulas], bool)
        # The bounds on one output, and the orders between two.
        n_terms = np.count_nonzero(factors, axis=1)
        has_limit = np.array([x.constant or x.is_varying for x in formulas], bool)
        is_order = (n_terms == 2) & (factors.sum(1) == 0) & ~has_limit
        self._is_plain = (n_terms == 1) | is_order
        if formulas:
            self.polyhedron = Polyhedron(matrix / self._lengths[:, None], is_equality)
            self._refuse_contradiction()

    def refuse_unenforced(self) -> None:
        """Every linear rule can be enforced."""

    def _limits(self, context: Context, rows: np.ndarray) -> np.ndarray:
        limits = np.tile(self._constants, (len(rows), 1))
        for k in self._varying:
            try:
                limits[:, k] = self.formulas[k].limits(context)
            except UnknownLabelError as error:
                raise UnknownLabelError(
                    f"The constraint {self.names[k]} is guaranteed, and so needs "
                    f"{error.key!r} for every sample. {error} Either pass it, or fit with the "
                    f"rule in TrainOnly(...)."
                ) from None
        is_finite = np.isfinite(limits)
        if not is_finite.all():
            row, k = np.argwhere(~is_finite)[0]
            raise ValueError(
                f"X[{rows[row]}] lacks a finite value in "
                f"{abridged(list(self.formulas[k].columns))}, which {self.names[k]} needs."
            )
        return limits

    def nearest(
        self, z: Tensor, context: Context, rows: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """Return the nearest points under the equalities, and under all rules."""
        if not self.formulas:
            return z, z
        polyhedron = self.polyhedron
        given = self._limits(context, rows)
        limits = (given - self._at_centre) / self._lengths
        # A GPU may multiply float32 with fewer digits than the check below needs.
        balanced, valid = self._project(z.cpu().double(), limits)
        if polyhedron.may_be_empty or not z.requires_grad:
            is_outside = polyhedron.is_outside(as_float64(valid), limits)
            if is_outside.any() and z.isfinite().all():
                self._refuse(rows[is_outside], given[is_outside.argmax()])
        on_device = balanced.to(z)
        return on_device, on_device if valid is balanced else valid.to(z)

    def _project(self, z: Tensor, limits: np.ndarray) -> tuple[Tensor, Tensor]:
        balanced = self.polyhedron.on_equalities(z, limits)
        return balanced, self.polyhedron.within_inequalities(balanced, limits)

    def coordinates(self, outputs: np.ndarray) -> np.ndarray:
        """Return the z of some outputs. A full `basis` is lower triangular."""
        moves = outputs - self.centre
        basis = self.basis
        if basis.ndim == 1:
            return moves / basis
        return linalg.solve_triangular(basis, moves.T, lower=True).T

    def by_coordinate(self, slopes: np.ndarray) -> np.ndarray:
        """Turn slopes along the outputs into those along z."""
        basis = self.basis
        return slopes * basis if basis.ndim == 1 else slopes @ basis

    def tangents(self, outputs: np.ndarray, batch: Batch) -> np.ndarray:
        """Return (row, side, output + 1): normals, and minus the room of valid outputs."""
        n_rows, n_outputs = outputs.shape
        if not self.formulas:
            return np.zeros((n_rows, 0, n_outputs + 1))
        polyhedron = self.polyhedron
        is_equality = polyhedron.is_equality
        limits = self._limits(batch.context, batch.rows)
        # A step must not use the room that `numbers` keeps, or that would undo it.
        room = (
            limits
            - outputs @ self._factors.T
            - 2 * _INSIDE * self._sizes(outputs, limits)
        )
        excess = -room.clip(min=0) * ~is_equality / self._lengths
        normals = np.broadcast_to(polyhedron.matrix, (*excess.shape, n_outputs))
        tangents = np.concatenate([normals, excess[..., None]], 2)
        return np.concatenate([tangents, -tangents[:, is_equality]], 1)

    def _sizes(self, outputs: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """Return (row, rule): the size of a rule's terms, to which rounding is relative."""
        return (abs(outputs) + self.spread) @ abs(self._factors).T + abs(limits)

    def _moves(self, z: Tensor) -> np.ndarray:
        """Return how far some z lie from the centre, in the outputs' units."""
        values = z.numpy()
        basis = self.basis
        return values * basis if basis.ndim == 1 else values @ basis.T

    def numbers(self, z: Tensor, context: Context, rows: np.ndarray) -> np.ndarray:
        """Return the nearest valid outputs. An inequality holds to the last digit."""
        _, valid = self.nearest(z.detach().cpu().double(), context, rows)
        outputs = self.centre + self._moves(valid)
        if not self.formulas:
            return outputs
        limits = self._limits(context, rows)
        # The last round is for rules that leave no inside.
        for inside in (_INSIDE, _INSIDE, 0):
            self._refine(outputs, limits, inside)
        # Raising and then lowering settles all bounds and orders at once.
        for sign in (-1, 1):
            self._snap(outputs, limits, sign)
        # The projection has one tolerance for all rules, which suits only the largest outputs.
        excess = outputs @ self._factors.T - limits
        excess = np.where(self.polyhedron.is_equality, abs(excess), excess)
        is_outside = (excess > _MISSED * self._sizes(outputs, limits)).any(1)
        if is_outside.any():
            self._refuse(rows[is_outside], limits[is_outside.argmax()])
        return outputs

    def _refine(self, outputs: np.ndarray, limits: np.ndarray, inside: float) -> None:
        """Project away what rounding has left, which beside large outputs can be much."""
        polyhedron = self.polyhedron
        is_equality = polyhedron.is_equality
        rounding = _INSIDE / 10
        factors = self._factors
        sizes = self._sizes(outputs, limits)
        room = limits - outputs @ factors.T
        room += sizes * np.where(self._is_plain, rounding, -inside) * ~is_equality
        is_off = np.where(is_equality, abs(room), -room) > rounding * sizes
        rows = np.flatnonzero(is_off.any(1))
        if not len(rows):
            return
        room = room[rows] / self._lengths
        scale = (abs(room) * is_off[rows]).max(1, keepdims=True)
        room /= scale
        start = torch.zeros(len(rows), len(self.centre), dtype=torch.float64)
        step = polyhedron.within_inequalities(
            polyhedron.on_equalities(start, room), room
        )
        # Rules that leave no inside have no such step.
        is_found = polyhedron.excess(step.numpy(), room).max(1, keepdims=True) < 0.5
        outputs[rows] += np.where(is_found, scale * self._moves(step), 0)

    def _snap(self, outputs: np.ndarray, limits: np.ndarray, sign: int) -> None:
        """Make bounds and orders exact, by only lowering outputs or, at -1, raising them."""
        steps = []
        for k in np.flatnonzero(self._is_plain):
            factors = self._factors[k]
            (columns,) = factors.nonzero()
            for moved, other in zip(columns, columns[::-1], strict=True):
                factor = factors[moved]
                if self.formulas[k].is_equality or sign * factor > 0:
                    # Adding 0 turns -0 into 0.
                    limit = limits[:, k] / factor + 0.0
                    bound = limit if other == moved else outputs[:, other]
                    steps.append((outputs[:, moved], bound))
        nearer = np.minimum if sign > 0 else np.maximum
        while any((sign * values > sign * bound).any() for values, bound in steps):
            for values, bound in steps:
                nearer(values, bound, out=values)

    def _is_satisfiable(self, positions: list[int], limits: np.ndarray) -> bool:
        # In spreads, the solver's tolerance suits each rule, whatever the `basis`.
        matrix = self._factors[positions] * self.spread
        lengths = np.linalg.norm(matrix, axis=1)
        matrix /= lengths[:, None]
        upper = (limits - self._at_centre)[positions] / lengths
        lower = np.where(self.polyhedron.is_equality[positions], upper, -np.inf)
        rules = optimize.LinearConstraint(matrix, lower, upper) if positions else None
        costs = np.zeros(matrix.shape[1])
        return optimize.milp(costs, constraints=rules, bounds=(-np.inf, np.inf)).success

    def _conflict(self, positions: list[int], limits: np.ndarray) -> list[str]:
        """Name a smallest set of these rules that no output satisfies, if there is one."""
        is_satisfiable = partial(self._is_satisfiable, limits=limits)
        if is_satisfiable(positions):
            return []
        return [self.names[k] for k in smallest_conflict(positions, is_satisfiable)]

    def _refuse_contradiction(self) -> None:
        if not self.polyhedron.may_be_empty:
            return
        fixed = [k for k, x in enumerate(self.formulas) if not x.is_varying]
        names = self._conflict(fixed, self._constants)
        if names:
            raise contradiction(names)

    def _refuse(self, rows: np.ndarray, limits: np.ndarray) -> NoReturn:
        names = self._conflict(list(range(len(limits))), limits)
        if names:
            raise no_output(rows, names, False)
        raise ValueError(
            f"The linear rules leave X[{rows[0]}] so little room that no valid output could be "
            f"found. Loosen those that all but contradict each other."
        )
