"""Choose how to bring the columns of X to one scale. `modules._Preparation` applies it."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_constrained._data.tables.preparation import _Preparation

# So many columns of about one size are taken for an embedding, pixels or word counts.
_WIDE = 32
# The spread of such columns at which a network learns well, and how far one may stand out.
_USUAL = (0.02, 3.0)
_STANDS_OUT = 10
# The most numbers that the statistics read.
_MOST_CELLS = 2**24
# A ramp needs this many rows to be learned. A column has at most so many, and all together.
_ROWS_PER_RAMP = 400
_FEWEST_FOR_RAMPS = 2000
_RAMPS_A_COLUMN = 48
_MOST_RAMPS = 1000
# Beyond this ratio of centre to spread, float32 would blur a column.
_NEEDS_FLOAT64 = 1e4
# A value is an outlier this many median deviations from the median: 10 standard ones.
_OUTLIER = 15


def _none() -> np.ndarray:
    return np.zeros(0, int)


@dataclass(frozen=True)
class Scaling:
    """The network reads `(x - centre) * factor`, then flags, ramps and one-hot codes."""

    factor: np.ndarray
    centre: np.ndarray | None = None
    # What stands for a missing number, and the columns that get a flag for it.
    fill: np.ndarray | None = None
    flagged: np.ndarray = field(default_factory=_none)
    # Each ramp rises from 0 to 1 as its column goes from `low` to `high`.
    ramp_columns: np.ndarray = field(default_factory=_none)
    ramp_lows: np.ndarray = field(default_factory=_none)
    ramp_highs: np.ndarray = field(default_factory=_none)
    # Each of these features is 1 where its column has its code.
    code_columns: np.ndarray = field(default_factory=_none)
    codes: np.ndarray = field(default_factory=_none)
    # Whether far values are pulled in, and the features that were 0 in every training row.
    is_bounded: bool = False
    idle: np.ndarray = field(default_factory=_none)

    @property
    def width(self) -> int:
        return sum(map(len, (self.factor, self.flagged, self.ramp_columns, self.codes)))

    @property
    def is_of_mixed_columns(self) -> bool:
        return len(self.codes) > 0 or (
            self.centre is not None and np.ptp(self.factor) > 0
        )

    @property
    def needs_float64(self) -> bool:
        return (
            self.centre is not None
            and abs(self.centre * self.factor).max() > _NEEDS_FLOAT64
        )

    def module(self) -> _Preparation:
        arrays = {x.name: getattr(self, x.name) for x in fields(self)[:-2]}
        return _Preparation(arrays, is_bounded=self.is_bounded)


def learn_scaling(
    X: Any, weights: np.ndarray | None, n_codes: np.ndarray, *, may_be_missing: bool
) -> Scaling | None:
    """Return None if X suits the network as it is. `n_codes` is 0 for a column of amounts."""
    if sparse.issparse(X):
        factor = _sparse_factors(X, weights)
        is_far = abs(X.data * factor[X.indices]).max(initial=0) > _STANDS_OUT**2
        is_needed = is_far or (factor != 1).any()
        return Scaling(factor, is_bounded=bool(is_far)) if is_needed else None
    X = X.astype(np.float64)
    is_amount = n_codes == 0
    is_missing = np.isnan(X)
    fill = np.zeros(X.shape[1])
    for column in np.flatnonzero(is_missing.any(0) & ~is_missing.all(0)):
        fill[column] = np.nanmedian(X[:, column])
    X = np.where(is_missing, fill, X)
    is_usual = np.column_stack(list(map(_are_usual, X.T)))
    shares = is_usual * (1.0 if weights is None else weights[:, None])
    is_constant = np.ptp(X, axis=0) == 0
    mean = np.where(is_constant, X[0], np.average(X, 0, shares))
    spread = np.sqrt(np.average((X - mean) ** 2, 0, shares))
    is_free = is_amount & ~((X == 0) | (X == 1)).all(0)
    centre = np.zeros(len(mean))
    factor = 1.0 * is_amount
    shared = _shared_spread((X * is_usual)[:, is_free], spread[is_free])
    if shared is None:
        target = 1.0
        is_odd = (spread < 0.5) | (spread > 2) | (abs(mean) > 1)
    else:
        target = shared if _USUAL[0] <= shared <= _USUAL[1] else 1.0
        if target != shared:
            centre[is_free] = mean[is_free]
            factor[is_free] = 1 / shared
        # The rim of a picture hardly varies, and must not be blown up.
        is_faint = (
            (spread < shared / _STANDS_OUT**2)
            & ((X != 0).mean(0) > 0.5)
            & (spread > shared * 1e-9)
        )
        is_odd = is_faint | (np.maximum(spread, abs(mean) / 3) > _STANDS_OUT * shared)
    is_odd &= is_free
    sizes = np.where(spread > 0, spread, np.maximum(abs(mean), 1))
    centre[is_odd] = mean[is_odd]
    factor[is_odd] = target / sizes[is_odd]
    centre[is_constant & is_amount] = mean[is_constant & is_amount]
    ramps = _ramps(X, np.flatnonzero(is_free)) if shared is None else {}
    is_changed = centre.any() or (factor != 1).any() or is_constant.any()
    if not (may_be_missing or ramps or is_changed or not is_usual.all()):
        return None
    scaling = Scaling(
        factor,
        centre if centre.any() else None,
        np.where(is_missing.any(0), fill, mean) if may_be_missing else None,
        np.flatnonzero(is_missing.any(0)),
        **ramps,
        code_columns=np.repeat(np.arange(len(mean)), n_codes),
        codes=np.concatenate([np.arange(n) for n in n_codes]),
        is_bounded=shared is None or not is_usual.all(),
    )
    # Only the code of a missing value can be absent from all rows.
    is_absent = (scaling.codes == 0) & X.all(0)[scaling.code_columns]
    absent = scaling.width - len(scaling.codes) + np.flatnonzero(is_absent)
    return replace(scaling, idle=np.r_[np.flatnonzero(is_constant), absent])


def _are_usual(values: np.ndarray) -> np.ndarray:
    """Mark the values that are no outliers.

    Each distinct value counts once, so that even a common code such as -999 stands out.
    """
    distinct = np.unique(values)
    median = np.median(distinct)
    return abs(values - median) <= _OUTLIER * np.median(abs(distinct - median))


def rows_for_statistics(rows: np.ndarray, X: Any) -> np.ndarray:
    width = X.nnz / X.shape[0] if sparse.issparse(X) else X.shape[1]
    most = max(int(_MOST_CELLS / 4 / max(width, 1)), 1000)
    return (
        rows
        if len(rows) <= most
        else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
    )


def _shared_spread(X: np.ndarray, spread: np.ndarray) -> float | None:
    """Return the usual spread of many columns that are on one scale already."""
    if (spread > 0).sum() < _WIDE:
        return None
    sizes = abs(X[:, spread > 0]).max(0)
    low, high = np.quantile(sizes, [0.25, 0.75])
    return float(np.quantile(spread[spread > 0], 0.75)) if high <= 4 * low else None


def _sparse_factors(X: Any, weights: np.ndarray | None) -> np.ndarray:
    """Judge each column by the size of its stored values, and never centre it."""
    by_value = (X.data != 0) * (
        1.0 if weights is None else np.repeat(weights, np.diff(X.indptr))
    )
    counts = np.bincount(X.indices, by_value, X.shape[1])
    # Unlike a mean square, a mean of logs is hardly moved by one wrong value.
    logs = np.log(abs(X.data.astype(float)) + (X.data == 0))
    totals = np.bincount(X.indices, by_value * logs, X.shape[1])
    factor = np.ones(X.shape[1])
    is_used = counts > 0
    sizes = np.exp(totals[is_used] / counts[is_used])
    usual = float(np.median(sizes)) if len(sizes) >= _WIDE else 1.0
    target = usual if _USUAL[0] <= usual <= _USUAL[1] else 1.0
    factor *= target / usual
    reach = (3, 3) if len(sizes) < _WIDE else (_STANDS_OUT**2, _STANDS_OUT)
    is_odd = (sizes < usual / reach[0]) | (sizes > usual * reach[1])
    factor[np.flatnonzero(is_used)[is_odd]] = target / sizes[is_odd]
    return factor


def knots_of(values: np.ndarray, count: int) -> np.ndarray:
    """Return quantiles of the values, and of the distinct ones, which ties would hide."""
    shares = np.linspace(0, 1, count // 2 + 1)
    both = [
        np.quantile(x, shares, method="nearest") for x in (values, np.unique(values))
    ]
    return np.unique(both)


def _ramps(X: np.ndarray, columns: np.ndarray) -> dict[str, np.ndarray]:
    """Cut up columns with ties or a long tail, whose steps a network is slow to find."""
    if len(X) < _FEWEST_FOR_RAMPS or not len(columns):
        return {}
    count = min(len(X) // _ROWS_PER_RAMP, _RAMPS_A_COLUMN, _MOST_RAMPS // len(columns))
    knots = {}
    for column in columns if count >= 4 else ():
        values = X[:, column]
        is_skewed = abs(np.mean((values - values.mean()) ** 3)) > 2 * values.std() ** 3
        if (n := len(np.unique(values))) > 2 and (is_skewed or n < len(X) / 10):
            knots[column] = knots_of(values, 2 * count if n <= 4 * count else count)
    if not knots:
        return {}
    return {
        "ramp_columns": np.repeat(list(knots), [len(x) - 1 for x in knots.values()]),
        "ramp_lows": np.concatenate([x[:-1] for x in knots.values()]),
        "ramp_highs": np.concatenate([x[1:] for x in knots.values()]),
    }
