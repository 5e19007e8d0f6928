"""What the features of `ConstrainedClassifier` get and give."""

from collections.abc import Callable, Hashable, Iterator, Sequence, Sized
from dataclasses import dataclass, field
from itertools import islice
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, check_cv

from sklearn_constrained._core.feature import Feature
from sklearn_constrained._core.head import Found
from sklearn_constrained._core.rules.bound_rules import BoundRules
from sklearn_constrained._data.copies import apart, originals
from sklearn_constrained._data.splitting import MOST_FOR_FOLDS
from sklearn_constrained._data.tables.given import GivenSamples
from sklearn_constrained._tasks.classifier.head import ClassHead
from sklearn_constrained._tasks.classifier.targets import TableTargets
from sklearn_constrained._tasks.tables.task import some_rows
from sklearn_constrained._tasks.wrappers.hiding import Hiding
from sklearn_constrained._tasks.wrappers.wrapped import Wrapped, fit_inner

# Takes an unfitted clone with its X and y, and a call that fits it. Returns the fitted one.
Fitter = Callable[[Any, object, object, Callable[[], Wrapped]], Wrapped]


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
    # The rows with their targets and their weights, and what the estimator reads of them.
    samples: GivenSamples
    visible: object
    fit_params: dict[str, object]
    groups: ArrayLike | None
    seed: int
    # The positions of the columns that only rules read.
    hidden: list[int]
    hiding: Hiding
    # Those of the columns by which a feature shapes the estimator, and how it does.
    shaped_by: Sequence[int] = ()
    fitter: Fitter = lambda estimator, X, y, fit: fit()
    # The models that a feature has measured, and that must therefore decide.
    committee: list[Wrapped] = field(default_factory=list)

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
                if isinstance(value, Sized)
                and len(value) == n_rows
                and "val" not in name.rpartition("__")[2]
            }
            X = some_rows(X, rows)
            y = some_rows(y, rows)
        rules = self.head.choices.rules
        estimator = clone(self.estimator)

        def fit() -> Wrapped:
            return fit_inner(
                estimator, X, y, self.targets, rules, params, is_frozen=self.is_frozen
            )

        return self.fitter(estimator, X, y, fit)

    def folds(self, cv: object) -> Iterator[tuple[np.ndarray | None, np.ndarray]]:
        """Yield rows to train on and rows to score. No row or copy of it is scored twice.

        A frozen estimator scores all rows.
        """
        rows = self.samples.rows
        targets = self.samples.targets
        original = originals(self.visible, targets)
        if self.is_frozen:
            yield None, apart(rows, rows, original)[1]
            return
        is_automatic = cv is None or isinstance(cv, str)
        n_folds = 1 if is_automatic and len(rows) >= MOST_FOR_FOLDS else None
        if is_automatic or isinstance(cv, Integral):
            kind = StratifiedKFold if targets.ndim == 1 else KFold
            kind = kind if self.groups is None else GroupKFold
            cv = kind(5 if is_automatic else cv, shuffle=True, random_state=self.seed)
        groups = (
            rows
            if self.groups is None
            else np.unique(self.groups, return_inverse=True)[1]
        )
        is_scored = np.zeros(len(rows), bool)
        for train, test in islice(
            check_cv(cv).split(rows, targets, self.groups), n_folds
        ):
            if np.isin(groups[test], groups[train]).any():
                raise ValueError(
                    "A fold of cv trains on a row, or one of `groups`, that it also scores. "
                    'With groups, use cv="auto" or a splitter such as GroupKFold.'
                )
            train, test = apart(rows[train], rows[test][~is_scored[test]], original)
            is_scored[test] = True
            if len(test):
                yield train, test
        if not is_scored.any():
            raise ValueError("cv has no fold with rows to score.")


class WrapperFeature(Feature):
    """A feature of the wrapper, which has these hooks in place of those for a network."""

    def shape(self, head: ClassHead, inputs: object) -> ClassHead:
        return head

    kind: ClassVar[type]

    def applies(self) -> bool:
        return bool(self.rules.of_kind(self.kind))

    def read_columns(self) -> list[Hashable]:
        """List the columns that it reads, and that a frozen estimator may never have seen."""
        return self.hidden_columns()

    def configure(self, fit: WrapperFit) -> WrapperFit:
        """Change how the estimator is fitted."""
        return fit

    def measure(self, fit: WrapperFit) -> Found:
        """Return what to add to `head.found`."""
        return {}
