"""What the features of `ConstrainedClassifier` get and give."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.base import clone

from sklearn_constrained._core.feature import Feature
from sklearn_constrained._core.head import Found
from sklearn_constrained._core.rules.bound_rules import BoundRules
from sklearn_constrained._data.columns import Columns
from sklearn_constrained._data.tables.given import GivenSamples
from sklearn_constrained._data.tables.inputs import as_table, without_hidden
from sklearn_constrained._tasks.classifier.head import ClassHead
from sklearn_constrained._tasks.classifier.learn_targets import completed
from sklearn_constrained._tasks.classifier.targets import TableTargets
from sklearn_constrained._tasks.tables.task import some_rows
from sklearn_constrained._tasks.wrappers.wrapped import (
    Wrapped,
    fit_inner,
    unlabelled_mark,
)
from sklearn_constrained._utils.arrays import sample_weights


@dataclass(frozen=True)
class WrapperFit:
    """One call of the wrapper's `fit`, whose `fit_params` go to the estimator's."""

    # An unfitted clone, or the frozen estimator itself.
    estimator: object
    is_frozen: bool
    targets: TableTargets
    head: ClassHead
    rules: BoundRules
    X: object
    y: object
    fit_params: dict[str, object]
    seed: int
    columns: Columns
    # The positions of the columns that only rules read, and of those that the estimator lacks.
    hidden: list[int]
    dropped: list[int]
    # Those of the columns by which a feature has shaped the estimator.
    shaped_by: Sequence[int] = ()

    @cached_property
    def visible(self) -> object:
        """What the estimator reads of X."""
        return (
            without_hidden(as_table(self.X), self.dropped, "X")
            if self.dropped
            else self.X
        )

    def fitted(self, rows: np.ndarray | None = None) -> Wrapped:
        """Fit a clone of the estimator on some rows, or on all."""
        X = self.visible
        y = self.y
        params = self.fit_params
        if rows is not None:
            n_rows = len(self.samples().rows)
            by_row = {
                k: x
                for k, x in params.items()
                if isinstance(x, Sized) and len(x) == n_rows
            }
            params = params | {k: some_rows(x, rows) for k, x in by_row.items()}
            X = some_rows(X, rows)
            y = some_rows(y, rows)
        rules = self.head.choices.rules
        return fit_inner(
            clone(self.estimator),
            X,
            y,
            self.targets,
            rules,
            params,
            is_frozen=self.is_frozen,
        )

    def samples(self) -> GivenSamples:
        """Return the rows with their targets and their weights."""
        codes = self.targets.encode(self.y, unlabelled_mark(self.estimator), unseen=-1)
        samples = GivenSamples(self.X, codes.shape[0])
        samples.set_targets(completed(codes, self.targets, self.head.choices.rules))
        weights = self.fit_params.get("sample_weight")
        if weights is not None:
            samples.weights = sample_weights(weights, codes.shape[0])
        return samples


class WrapperFeature(Feature):
    """A feature of the wrapper, which has these two hooks in place of those for a network."""

    def configure(self, fit: WrapperFit) -> WrapperFit:
        """Set parameters of `fit.estimator`, before it is fitted."""
        return fit

    def measure(self, fit: WrapperFit) -> Found:
        """Return what to add to `head.found`, after the estimator has been fitted."""
        return {}
