"""Choose among candidates by score and violations, and split partly labelled data."""

import warnings
from collections.abc import Hashable, Iterator, Mapping
from numbers import Real
from typing import Self

import numpy as np
from sklearn.model_selection import BaseCrossValidator, KFold, StratifiedKFold

from sklearn_constrained._data.tables.raw_targets import RawTargets
from sklearn_constrained._utils.types import RandomSeed

# The share of the best score that feasibility may cost without a warning.
_MOST_LOST = 0.5


class BestFeasible(str):
    """The ``refit`` callable that :func:`best_feasible` returns.

    It is also the name of its scorer, by which the search's own ``score`` works.
    """

    def __new__(
        cls, score: str = "", violations: str = "", tolerance: float = 0
    ) -> Self:
        rule = super().__new__(cls, score)
        vars(rule).update(score=score, violations=violations, tolerance=tolerance)
        return rule

    score: str
    violations: str
    tolerance: float

    # A pickle of format 2 fills in the attributes, and leaves the text itself empty.
    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        if isinstance(other, BestFeasible):
            return vars(self) == vars(other)
        return self.score == other

    def __hash__(self) -> int:
        return hash(self.score)

    def __repr__(self) -> str:
        return (
            f"best_feasible({self.score!r}, violations={self.violations!r}, "
            f"tolerance={self.tolerance})"
        )

    def __call__(self, cv_results: Mapping[str, object]) -> int:
        """Return the position of the chosen candidate."""
        scores = _mean_test_scores(cv_results, self.score)
        violations = -_mean_test_scores(cv_results, self.violations)
        is_scored = ~np.isnan(scores + violations)
        if not is_scored.any():
            raise ValueError(
                f"No candidate has both {self.score!r} and {self.violations!r}."
            )
        if (violations < 0).any():
            raise ValueError(
                f"The scorer {self.violations!r} gave a positive value. It must give "
                "minus the violations, as make_violation_scorer does."
            )
        # The slack absorbs rounding in the mean over folds.
        candidates = np.flatnonzero(is_scored & (violations <= self.tolerance + 1e-12))
        if not len(candidates):
            least = violations[is_scored].min()
            warnings.warn(
                f"No candidate is within the tolerance {self.tolerance}. Chose the "
                f"least violating, with {self.violations} of {least:.4g}.",
                stacklevel=2,
            )
            candidates = np.flatnonzero(is_scored & (violations == least))
        chosen = int(max(candidates, key=lambda i: (scores[i], -violations[i])))
        best = scores[is_scored].max()
        # For a score that is minus a loss, it is the loss that must not double.
        if scores[chosen] < (best * _MOST_LOST if best > 0 else best / _MOST_LOST):
            warnings.warn(
                f"Feasibility cost most of the score: the chosen candidate has {self.score} of "
                f"{scores[chosen]:.3g}, where {best:.3g} was to be had. It may "
                "obey the rules by predicting almost nothing. Raise the tolerance, or search "
                "with inference='auto', which breaks no built-in rule.",
                stacklevel=2,
            )
        return chosen


def _mean_test_scores(cv_results: Mapping[str, object], name: str) -> np.ndarray:
    prefix = "mean_test_"
    if prefix + name not in cv_results:
        names = [
            key.removeprefix(prefix) for key in cv_results if key.startswith(prefix)
        ]
        raise ValueError(f"The search has no scorer named {name!r}, only {names}.")
    return np.asarray(cv_results[prefix + name], dtype=float)


def best_feasible(score: str, *, violations: str, tolerance: float) -> BestFeasible:
    """Make a ``refit`` rule: the best score among candidates with few violations.

    If no candidate is within the tolerance, it warns and takes the least violating. It
    also warns if its choice has less than half of the best score. The search's ``score``
    uses the scorer `score`. As with any callable ``refit``, there is no ``best_score_``.

    Parameters
    ----------
    score : str
        The name of the scorer to maximise.
    violations : str
        The name of the scorer from ``make_violation_scorer``.
    tolerance : float
        The most violations, as a mean over folds in that scorer's unit.

    Returns
    -------
    refit : callable

    Examples
    --------
    >>> results = {"mean_test_f1": [0.9, 0.8], "mean_test_broken": [-0.2, -0.01]}
    >>> best_feasible("f1", violations="broken", tolerance=0.05)(results)
    1
    """
    if not isinstance(tolerance, Real) or not tolerance >= 0:
        raise ValueError(
            f"tolerance must be a number of at least 0, got {tolerance!r}."
        )
    return BestFeasible(score, violations, tolerance)


class SemiSupervisedKFold(BaseCrossValidator):
    """K folds of the fully labelled rows; all other rows are always in training.

    Stock scorers then never meet an unknown label. With a single column of classes,
    the folds are stratified.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds.
    missing_label : int, float or str, default=-1
        The estimator's mark for unknown entries of y. Among floats, NaN is one too.
    shuffle : bool, default=False
        Whether to shuffle the labelled rows first.
    random_state : int, RandomState or None, default=None
        Seeds the shuffling.

    Examples
    --------
    >>> y = [0, 1, 0, 1, -1]
    >>> for train, test in SemiSupervisedKFold(2).split(y, y):
    ...     print(train, test)
    [2 3 4] [0 1]
    [0 1 4] [2 3]
    """

    def __init__(
        self,
        n_splits: int = 5,
        *,
        missing_label: Hashable = -1,
        shuffle: bool = False,
        random_state: RandomSeed = None,
    ) -> None:
        self.n_splits = n_splits
        self.missing_label = missing_label
        self.shuffle = shuffle
        self.random_state = random_state

    def get_n_splits(
        self, X: object = None, y: object = None, groups: object = None
    ) -> int:
        """Return the number of folds."""
        return self.n_splits

    def _iter_test_indices(
        self, X: object = None, y: object = None, groups: object = None
    ) -> Iterator[np.ndarray]:
        if y is None:
            raise ValueError("SemiSupervisedKFold needs y to find the labelled rows.")
        raw = RawTargets.read(y, self.missing_label)
        values = raw.values
        are_floats = values.dtype.kind == "f"
        is_complete = raw.complete_rows()
        if are_floats and isinstance(values, np.ndarray):
            is_complete[np.isnan(values).nonzero()[0]] = False
        rows = np.flatnonzero(is_complete)
        folds = KFold
        classes = None
        if values.ndim == 1 and not (are_floats and (values[rows] % 1).any()):
            folds = StratifiedKFold
            _, classes = np.unique(values[rows], return_inverse=True)
        splitter = folds(
            self.n_splits, shuffle=self.shuffle, random_state=self.random_state
        )
        for _, test in splitter.split(rows, classes):
            yield rows[test]
