"""The nearest probabilities that agree with some logic."""

import warnings
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.structures.structure import Evidence
from sklearn_constrained._logic.compiler.linear_forms import as_matrix, implied_rows
from sklearn_constrained._logic.compiler.propositions import (
    Propositions,
    one_class_each,
)
from sklearn_constrained._logic.inequalities import Statement, implications_in
from sklearn_constrained._logic.kernels.projection import MAX_SWEEPS, project


class Projection:
    """Projects onto linear inequalities that all valid outputs satisfy.

    A valid gold output lies in that convex set, so no row's squared error can rise.
    """

    def __init__(self, statements: Sequence[Statement], labels: LabelIndex) -> None:
        self.logic = Propositions([*statements, *one_class_each(labels)], len(labels))
        pairs = list(filter(None, implications_in(statements)))
        self._pairs = np.array(pairs, np.int64).reshape(-1, 2)

    @cached_property
    def _inequalities(self) -> tuple[np.ndarray, ...]:
        """The factors of the labels, those of the conditions, and the bounds."""
        logic = self.logic
        n_labels = logic.n_labels
        matrix, bounds = as_matrix(implied_rows(logic.statements), logic.n_variables)
        has_label = np.diff(matrix[:, :n_labels].indptr) > 0
        matrix = matrix[has_label]
        bounds = bounds[has_label]
        return matrix[:, :n_labels], matrix[:, n_labels:], bounds

    def __call__(self, probabilities: np.ndarray, evidence: Evidence) -> np.ndarray:
        points = np.array(probabilities, np.float64, order="C")
        matrix, by_conditions, bounds = self._inequalities
        arrays = matrix.indptr, matrix.indices, matrix.data  # type: ignore[attr-defined]
        if self.logic.conditions:
            facts = np.column_stack([evidence.facts[c] for c in self.logic.conditions])
            n_unsettled = sum(
                project(point[None], *arrays, bounds - by_conditions @ truths)
                for point, truths in zip(points, facts.astype(float), strict=True)
            )
        else:
            n_unsettled = project(points, *arrays, bounds)
        if n_unsettled:
            warnings.warn(
                f"The probabilities of {n_unsettled} rows still moved after {MAX_SWEEPS:,} "
                "passes over the rules, and may disagree with them slightly.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self.in_order(points)

    def in_order(self, probabilities: np.ndarray) -> np.ndarray:
        """Remove the rounding by which a premise may exceed its conclusion."""
        points = np.array(probabilities, np.float64, order="C")
        premises, conclusions = self._pairs.T
        rows = np.arange(len(points))
        while len(rows):
            some = points[rows]
            above, pairs = (some[:, premises] > some[:, conclusions]).nonzero()
            rows = rows[above]
            points[rows, premises[pairs]] = some[above, conclusions[pairs]]
            rows = np.unique(rows)
        return points
