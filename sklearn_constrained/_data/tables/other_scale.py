"""Notice what a scaler in front of an estimator has done, and what has escaped it."""

import numpy as np

from sklearn_constrained._data.batches import Samples
from sklearn_constrained._data.tables.table import Table
from sklearn_constrained._utils.arrays import dense
from sklearn_constrained._utils.frames import column_of

# Fewer rows than this show neither a scale nor the marks of a scaler.
_FEWEST_ROWS = 10
_COMPARED = 500
# The marks of a scaler hold to the precision of float32.
_PRECISION = 1e-5


def scaling_of(values: np.ndarray) -> str | None:
    """Describe the marks of a scaler in one column, which raw data have only by accident."""
    if values.dtype.kind != "f" or len(values) < _FEWEST_ROWS:
        return None
    values = values[np.isfinite(values)].astype(np.float64)
    if not len(values) or np.ptp(values) == 0:
        return None
    if _are_zero(values.mean(), values.std() - 1):
        return "a mean of 0 and a deviation of 1"
    # Raw whole numbers often have the two other marks.
    if (values == values.round()).all():
        return None
    if _are_zero(abs(values).max() - 1):
        return "a largest size of 1"
    low, median, high = np.quantile(values, (0.25, 0.5, 0.75))
    if _are_zero(median, high - low - 1):
        return "a median of 0 and quartiles 1 apart"
    return None


def _are_zero(*numbers: float) -> bool:
    return max(map(abs, numbers)) < _PRECISION


def refuse_other_scale(X: Table, other: Table, name: str) -> None:
    """Raise if other samples have skipped a scaler, since a Pipeline transforms only X."""
    if min(len(X.rows), len(other.rows)) < _FEWEST_ROWS:
        return
    mean, variance = X.at_most(_COMPARED).moments()
    other_mean, other_variance = other.at_most(_COMPARED).moments()
    shift = (mean - other_mean) ** 2
    total = variance.sum()

    def differ(by: float) -> bool:
        square = by**2
        highest = square * total
        is_alike = total / square <= other_variance.sum() <= highest
        return total > 0 and (shift.sum() > highest / 4 or not is_alike)

    # Samples from elsewhere may lie apart from X. Less is needed if X shows a scaler.
    is_far = shift > 25 * np.maximum(variance, other_variance / 25)
    is_suspect = differ(by=3) or (is_far & (variance > 0) & (other_variance > 0)).any()
    if differ(by=20) or (is_suspect and _was_scaled(X, (-shift).argsort()[:20])):
        raise ValueError(
            f"{name} is on another scale than X, as if it had skipped a scaler. Transform "
            "it first. A Pipeline does that if you enable metadata routing and pass "
            f"transform_input=[{name!r}]."
        )


def _was_scaled(X: Table, positions: np.ndarray) -> bool:
    """Tell whether the rows, or the columns at `positions`, have the marks of a scaler."""
    features = X.features
    if features.ndim != 2:
        return False
    rows = dense(features[X.rows[:_FEWEST_ROWS]])
    has_unit_rows = abs(np.linalg.norm(rows, axis=1) - 1).max() < _PRECISION
    positions = positions if X.visible is None else X.visible[positions]
    columns = (column_of(features, position) for position in positions)
    return has_unit_rows or any(
        scaling_of(x) or abs(x.mean(dtype=float)) < _PRECISION * x.std()
        for x in columns
    )


def two_sample_statistic(one: Samples, other: Samples) -> float:
    """Return 1 if chance explains how far two means of the inputs differ, and less if not."""
    one = one.at_most(2 * _COMPARED)
    other = other.at_most(2 * _COMPARED)
    mean, variance = one.moments()
    other_mean, other_variance = other.moments()
    expected = variance.sum() / len(one.rows) + other_variance.sum() / len(other.rows)
    by_chance = 2 * expected
    distance = ((mean - other_mean) ** 2).sum()
    return 1.0 if distance <= by_chance else float(by_chance / distance) ** 2
