"""The numbers that satisfy a model's linear rules, and by name what goes wrong."""

from typing import Any, NoReturn

import numpy as np
import torch
from scipy import linalg, optimize
from torch import Tensor

from .._inputs import Context
from .._utils import UnknownLabelError, abridged, as_float64
from ..constraints import LinearFormula, RuleSet
from ._compile._diagnosis import smallest_conflict
from ._polyhedron import Polyhedron
from ._rules import no_output

# What float32 may lose, as a share of the size of the numbers.
_SINGLE_PRECISION = 1e-4
# The matrices are dense.
_MOST_RULES, _MOST_OUTPUTS = 20_000, 5_000


class ValidNumbers:
    """An output is `centre + basis @ z`, and distances are those between the z.

    A diagonal `basis` is given as a vector.
    """

    def __init__(self, rules: RuleSet, centre: np.ndarray, basis: np.ndarray) -> None:
        wanted: dict[str, Any] = rules.formulas_to_enforce()
        self.names, self.unsummed = list(wanted), list[str]()
        self.formulas: list[LinearFormula] = list(wanted.values())
        if len(wanted) > _MOST_RULES or (wanted and len(centre) > _MOST_OUTPUTS):
            raise ValueError(
                f"Up to {_MOST_RULES:,} linear rules on {_MOST_OUTPUTS:,} outputs can be "
                f"enforced, but there are {len(wanted):,} on {len(centre):,}. Fit unrelated "
                f"outputs apart."
            )
        self.centre, self.basis = centre, basis
        self._factors = np.array([x.factors for x in self.formulas]).reshape(
            -1, len(centre)
        )
        matrix = self._factors * basis if basis.ndim == 1 else self._factors @ basis
        self._lengths = np.linalg.norm(matrix, axis=1)
        self._constants = np.array([x.constant for x in self.formulas])
        self._at_centre = self._factors @ centre
        self._varying = [k for k, x in enumerate(self.formulas) if x.columns]
        is_equality = np.array([x.is_equality for x in self.formulas], bool)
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
        polyhedron, limits = (
            self.polyhedron,
            (self._limits(context, rows) - self._at_centre) / self._lengths,
        )
        balanced = polyhedron.on_equalities(z, limits)
        valid = polyhedron.within_inequalities(balanced, limits)
        is_double = z.dtype == torch.float64
        if polyhedron.may_be_empty or not z.requires_grad:
            options = {} if is_double else {"precision": _SINGLE_PRECISION}
            is_outside = polyhedron.is_outside(as_float64(valid), limits, **options)
            if is_outside.any() and z.isfinite().all():
                self._refuse(rows[is_outside.argmax()], limits[is_outside.argmax()])
        return balanced, valid

    def coordinates(self, outputs: np.ndarray) -> np.ndarray:
        """Return z. A full `basis` is lower triangular."""
        if self.basis.ndim == 1:
            return (outputs - self.centre) / self.basis
        return linalg.solve_triangular(
            self.basis, (outputs - self.centre).T, lower=True
        ).T

    def numbers(self, z: Tensor, context: Context, rows: np.ndarray) -> np.ndarray:
        """Return the nearest valid outputs. A bound on one output holds to the last digit."""
        valid = self.nearest(z.detach().cpu().double(), context, rows)[1]
        moved = (
            valid.numpy() * self.basis
            if self.basis.ndim == 1
            else valid.numpy() @ self.basis.T
        )
        outputs, limits = self.centre + moved, self._limits(context, rows)
        for k in np.flatnonzero(np.count_nonzero(self._factors, axis=1) == 1):
            (column,) = self._factors[k].nonzero()[0]
            factor = self._factors[k, column]
            bound = limits[:, k] / factor + 0.0
            is_beyond = self.formulas[k].is_equality | (
                factor * (outputs[:, column] - bound) > 0
            )
            outputs[is_beyond, column] = bound[is_beyond]
        return outputs

    def _is_satisfiable(self, positions: list[int], limits: np.ndarray) -> bool:
        matrix, is_equality = (
            self.polyhedron.matrix[positions],
            self.polyhedron.is_equality[positions],
        )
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

    def _refuse(self, row: int, limits: np.ndarray) -> NoReturn:
        if names := self._conflict(list(range(len(limits))), limits):
            raise no_output(row, names, False)
        raise ValueError(
            f"The linear rules leave X[{row}] so little room that no valid output could be "
            f"found. Loosen those that all but contradict each other."
        )
