"""What the features of `ConstrainedClassifier` get and give."""

from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from sklearn.base import clone

from sklearn_constrained._core.feature import Feature
from sklearn_constrained._core.head import Found
from sklearn_constrained._core.rules.bound_rules import BoundRules
from sklearn_constrained._data.columns import Columns, column_types
from sklearn_constrained._data.tables.given import GivenSamples
from sklearn_constrained._data.tables.inputs import (
    TableInputs,
    as_table,
    hidden_columns,
    without_hidden,
)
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
from sklearn_constrained._utils.frames import column_names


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
        if not self.dropped:
            return self.X
        return without_hidden(as_table(self.X), self.dropped, "X")

    def fitted(self, rows: np.ndarray | None = None) -> Wrapped:
        """Fit a clone of the estimator on some rows, or on all."""
        X = self.visible
        y = self.y
        params = self.fit_params
        if rows is not None:
            n_rows = len(self.samples.rows)
            params = params | {
                name: some_rows(value, rows)
                for name, value in params.items()
                if isinstance(value, Sized) and len(value) == n_rows
            }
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

    @cached_property
    def samples(self) -> GivenSamples:
        """The rows with their targets and their weights."""
        codes = self.targets.encode(self.y, unlabelled_mark(self.estimator), unseen=-1)
        n_rows = codes.shape[0]
        samples = GivenSamples(self.X, n_rows)
        samples.set_targets(completed(codes, self.targets, self.head.choices.rules))
        weights = self.fit_params.get("sample_weight")
        if weights is not None:
            samples.weights = sample_weights(weights, n_rows)
        return samples


class WrapperFeature(Feature):
    """A feature of the wrapper, which has these two hooks in place of those for a network."""

    def shape(self, head: ClassHead, inputs: object) -> ClassHead:
        return head

    kind: ClassVar[type]

    def applies(self) -> bool:
        return bool(self.rules.of_kind(self.kind))

    def configure(self, fit: WrapperFit) -> WrapperFit:
        """Set parameters of `fit.estimator`, before it is fitted."""
        return fit

    def measure(self, fit: WrapperFit) -> Found:
        """Return what to add to `head.found`, after the estimator has been fitted."""
        return {}


def hide_columns(
    X: object, context_columns: object, features: Iterable[Feature], frozen: object
) -> tuple[list[int], TableInputs | None]:
    """Return the columns that only rules read, and a record of any that are dropped."""
    groups = [x for feature in features for x in feature.hidden_columns()]
    if not groups and context_columns is None:
        return [], None
    table = as_table(X)
    names = column_names(table)
    hidden = hidden_columns(table, context_columns, groups)
    seen = getattr(frozen, "feature_names_in_", None)
    dropped = [
        i for i in hidden if names is None or seen is None or names[i] not in seen
    ]
    width = table.shape[1]
    if not dropped or getattr(frozen, "n_features_in_", None) == width:
        return hidden, None
    return hidden, TableInputs(
        names, dropped, width - len(dropped), types=column_types(table)
    )
