"""The numbers that satisfy a model's linear rules, and by name what goes wrong."""

from typing import Any, NoReturn

import numpy as np
import torch
from scipy import linalg, optimize
from torch import Tensor

from sklearn_constrained._core.rules.bound_rules import BoundRules
from sklearn_constrained._core.structures.valid_outputs import no_output
from sklearn_constrained._data.columns import Context
from sklearn_constrained._logic.compiler.diagnosis import smallest_conflict
from sklearn_constrained._logic.conditions.linear import LinearFormula
from sklearn_constrained._tasks.regressor.polyhedron import Polyhedron
from sklearn_constrained._utils.arrays import as_float64
from sklearn_constrained._utils.names import UnknownLabelError, abridged

# How far inside of an inequality an output is put, so that it holds however a user adds up its
# terms, as a share of their size.
_INSIDE = 1e-12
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
        self.unenforced = list[str]()
        wanted: dict[str, Any] = rules.formulas_to_enforce()
        self.names = list(wanted)
        self.unsummed = list[str]()
        self.formulas: list[LinearFormula] = list(wanted.values())
        if len(wanted) > _MOST_RULES or (wanted and len(centre) > _MOST_OUTPUTS):
            raise ValueError(
                f"Up to {_MOST_RULES:,} linear rules on {_MOST_OUTPUTS:,} outputs can be "
                f"enforced, but there are {len(wanted):,} on {len(centre):,}. Fit unrelated "
                f"outputs apart."
            )
        self.centre = centre
        self.spread = spread
        self.basis = basis
        self._factors = np.array([x.factors for x in self.formulas]).reshape(
            -1, len(centre)
        )
        matrix = self._factors * basis if basis.ndim == 1 else self._factors @ basis
        self._lengths = np.linalg.norm(matrix, axis=1)
        self._constants = np.array([x.constant for x in self.formulas])
        self._at_centre = self._factors @ centre
        self._varying = [k for k, x in enumerate(self.formulas) if x.is_varying]
        is_equality = np.array([x.is_equality for x in self.formulas], bool)
        # The bounds on one output, and the orders between two.
        n_terms = np.count_nonzero(self._factors, axis=1)
        has_limit = [bool(x.constant or x.is_varying) for x in self.formulas]
        is_order = (
            (n_terms == 2) & (self._factors.sum(1) == 0) & ~np.array(has_limit, bool)
        )
        self._is_plain = (n_terms == 1) | is_order
        if self.formulas:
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
        if not np.isfinite(limits).all():
            row, k = np.argwhere(~np.isfinite(limits))[0]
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
        limits = (self._limits(context, rows) - self._at_centre) / self._lengths
        # A GPU may multiply float32 with fewer digits than the check below needs.
        balanced, valid = self._project(z.cpu().double(), limits)
        if polyhedron.may_be_empty or not z.requires_grad:
            is_outside = polyhedron.is_outside(as_float64(valid), limits)
            if is_outside.any() and z.isfinite().all():
                self._refuse(rows[is_outside], limits[is_outside.argmax()])
        cast = balanced.to(z)
        return cast, cast if valid is balanced else valid.to(z)

    def _project(self, z: Tensor, limits: np.ndarray) -> tuple[Tensor, Tensor]:
        balanced = self.polyhedron.on_equalities(z, limits)
        return balanced, self.polyhedron.within_inequalities(balanced, limits)

    def coordinates(self, outputs: np.ndarray) -> np.ndarray:
        """Return z. A full `basis` is lower triangular."""
        if self.basis.ndim == 1:
            return (outputs - self.centre) / self.basis
        return linalg.solve_triangular(
            self.basis, (outputs - self.centre).T, lower=True
        ).T

    def _moves(self, z: Tensor) -> np.ndarray:
        return (
            z.numpy() * self.basis if self.basis.ndim == 1 else z.numpy() @ self.basis.T
        )

    def numbers(self, z: Tensor, context: Context, rows: np.ndarray) -> np.ndarray:
        """Return the nearest valid outputs. An inequality holds to the last digit."""
        valid = self.nearest(z.detach().cpu().double(), context, rows)[1]
        outputs = self.centre + self._moves(valid)
        limits = self._limits(context, rows)
        for _ in range(2):
            self._refine(outputs, limits)
        # Raising and then lowering settles all bounds and orders at once.
        for sign in (-1, 1):
            self._snap(outputs, limits, sign)
        return outputs

    def _refine(self, outputs: np.ndarray, limits: np.ndarray) -> None:
        """Project away what rounding has left, which beside large outputs can be much."""
        polyhedron = self.polyhedron
        is_equality = self.polyhedron.is_equality
        sizes = (abs(outputs) + self.spread) @ abs(self._factors).T + abs(limits)
        room = limits - outputs @ self._factors.T
        room += sizes * np.where(self._is_plain, _INSIDE / 10, -_INSIDE) * ~is_equality
        is_off = np.where(is_equality, abs(room), -room) > _INSIDE / 10 * sizes
        if len(rows := np.flatnonzero(is_off.any(1))):
            room = room[rows] / self._lengths
            scale = (abs(room) * is_off[rows]).max(1, keepdims=True)
            room /= scale
            start = torch.zeros(len(rows), len(self.centre), dtype=torch.float64)
            step = polyhedron.within_inequalities(
                polyhedron.on_equalities(start, room), room
            )
            # Rules that leave no inside have no such step.
            is_found = (polyhedron.excess(step.numpy(), room).max(1) < 0.5)[:, None]
            outputs[rows] += np.where(is_found, scale * self._moves(step), 0)

    def _snap(self, outputs: np.ndarray, limits: np.ndarray, sign: int) -> None:
        """Make bounds and orders exact, by only lowering outputs or, at -1, raising them."""
        steps = []
        for k in np.flatnonzero(self._is_plain):
            columns = self._factors[k].nonzero()[0]
            factors = self._factors[k]
            for moved, other in zip(columns, columns[::-1], strict=True):
                if self.formulas[k].is_equality or sign * factors[moved] > 0:
                    bound = limits[:, k] / factors[moved] + 0.0
                    steps.append(
                        (
                            outputs[:, moved],
                            bound if other == moved else outputs[:, other],
                        )
                    )
        nearer = np.minimum if sign > 0 else np.maximum
        while any((sign * values > sign * bound).any() for values, bound in steps):
            for values, bound in steps:
                nearer(values, bound, out=values)

    def _is_satisfiable(self, positions: list[int], limits: np.ndarray) -> bool:
        matrix = self.polyhedron.matrix[positions]
        is_equality = self.polyhedron.is_equality[positions]
        lower = np.where(is_equality, limits[positions], -np.inf)
        rules = (
            [optimize.LinearConstraint(matrix, lower, limits[positions])]
            if positions
            else []
        )
        return optimize.milp(
            np.zeros(matrix.shape[1]), constraints=rules, bounds=(-np.inf, np.inf)
        ).success

    def _conflict(self, positions: list[int], limits: np.ndarray) -> list[str]:
        if self._is_satisfiable(positions, limits):
            return []
        return [
            self.names[k]
            for k in smallest_conflict(
                positions, lambda x: self._is_satisfiable(x, limits)
            )
        ]

    def _refuse_contradiction(self) -> None:
        fixed = sorted(set(range(len(self.names))) - set(self._varying))
        limits = (self._constants - self._at_centre) / self._lengths
        if self.polyhedron.may_be_empty and (names := self._conflict(fixed, limits)):
            raise ValueError(
                f"These constraints are contradictory, as no output satisfies them: "
                f"{abridged(names, 20, '; ')}."
            )

    def _refuse(self, rows: np.ndarray, limits: np.ndarray) -> NoReturn:
        if names := self._conflict(list(range(len(limits))), limits):
            raise no_output(rows, names, False)
        raise ValueError(
            f"The linear rules leave X[{rows[0]}] so little room that no valid output could be "
            f"found. Loosen those that all but contradict each other."
        )
