"""Choose how to bring the columns of X to one scale. `modules._Preparation` applies it."""

import itertools
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_constrained._data.tables.preparation import _Preparation

# So many columns of about one size are taken for an embedding, pixels or word counts.
_WIDE = 32
# The spread of such columns at which a network learns well, and how far one may stand out.
_LEAST_SPREAD = 0.02
_MOST_SPREAD = 3.0
_STANDS_OUT = 10
# The most numbers that the statistics read.
_MOST_CELLS = 2**22
# A ramp needs this many rows to be learned. A column has at most so many, and all together.
_ROWS_PER_RAMP = 400
_FEWEST_FOR_RAMPS = 2000
_RAMPS_A_COLUMN = 48
_MOST_RAMPS = 1000
# Fewer ramps than this are of no use to a column.
_FEWEST_RAMPS = 4
# Beyond this ratio of centre to spread, float32 would blur a column.
_NEEDS_FLOAT64 = 1e4
# A value is an outlier this many median deviations from the median: 10 standard ones.
_OUTLIER = 15


def _none() -> np.ndarray:
    return np.zeros(0, int)


@dataclass(frozen=True)
class Scaling:
    """How X becomes what the network reads.

    That is `(x - centre) * factor`, then flags, ramps and one-hot codes.
    """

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
        # Pixels and embeddings are not bounded, though a dead one has a factor of its own.
        is_rescaled = self.centre is not None and np.ptp(self.factor) > 0
        return len(self.codes) > 0 or (is_rescaled and self.is_bounded)

    @property
    def needs_float64(self) -> bool:
        return (
            self.centre is not None
            and abs(self.centre * self.factor).max() > _NEEDS_FLOAT64
        )

    def module(self) -> _Preparation:
        arrays = asdict(self)
        del arrays["idle"]
        is_bounded = arrays.pop("is_bounded")
        return _Preparation(arrays, is_bounded=is_bounded)


def learn_scaling(
    X: np.ndarray | sparse.csr_array,
    weights: np.ndarray | None,
    n_codes: np.ndarray,
    *,
    may_be_missing: bool,
) -> Scaling | None:
    """Choose a scaling for X, or None if X suits the network as it is.

    `n_codes` is 0 for a column of amounts.
    """
    if sparse.issparse(X):
        return _sparse_scaling(X, weights)
    X = X.astype(np.float64)
    width = X.shape[1]
    is_amount = n_codes == 0
    is_missing = np.isnan(X)
    has_missing = is_missing.any(0)
    fill = np.zeros(width)
    for column in np.flatnonzero(has_missing & ~is_missing.all(0)):
        fill[column] = np.nanmedian(X[:, column])
    X = np.where(is_missing, fill, X)

    is_usual = np.column_stack(list(map(_are_usual, X.T)))
    has_outliers = not is_usual.all()
    shares = is_usual * (1.0 if weights is None else weights[:, None])
    is_constant = np.ptp(X, axis=0) == 0
    mean = np.where(is_constant, X[0], np.average(X, 0, shares))
    distance = abs(mean)
    spread = np.sqrt(np.average((X - mean) ** 2, 0, shares))
    is_free = is_amount & ~((X == 0) | (X == 1)).all(0)

    is_centred = is_constant & is_amount
    factor = is_amount.astype(float)
    shared = _shared_spread((X * is_usual)[:, is_free], spread[is_free])
    if shared is None:
        target = 1.0
        is_odd = (spread < 0.5) | (spread > 2) | (distance > 1)
    else:
        target = _target_spread(shared)
        if target != shared:
            is_centred |= is_free
            factor[is_free] = 1 / shared
        # The rim of a picture hardly varies, and must not be blown up.
        is_faint = (
            (spread < shared / _STANDS_OUT**2)
            & ((X != 0).mean(0) > 0.5)
            & (spread > shared * 1e-9)
        )
        is_odd = is_faint | (np.maximum(spread, distance / 3) > _STANDS_OUT * shared)
    is_odd &= is_free
    sizes = np.where(spread > 0, spread, np.maximum(distance, 1))
    factor[is_odd] = target / sizes[is_odd]
    centre = np.where(is_centred | is_odd, mean, 0.0)
    is_shifted = centre.any()

    ramps = _ramps(X, np.flatnonzero(is_free)) if shared is None else {}
    is_changed = is_shifted or (factor != 1).any() or is_constant.any()
    if not (may_be_missing or ramps or is_changed or has_outliers):
        return None
    code_columns = np.arange(width).repeat(n_codes)
    codes = np.concatenate([np.arange(n) for n in n_codes])
    scaling = Scaling(
        factor,
        centre if is_shifted else None,
        np.where(has_missing, fill, mean) if may_be_missing else None,
        np.flatnonzero(has_missing),
        **ramps,
        code_columns=code_columns,
        codes=codes,
        is_bounded=shared is None or has_outliers,
    )
    # Only the code of a missing value can be absent from all rows.
    is_absent = (codes == 0) & np.all(X, 0)[code_columns]
    absent = scaling.width - len(codes) + np.flatnonzero(is_absent)
    return replace(scaling, idle=np.r_[np.flatnonzero(is_constant), absent])


def _target_spread(spread: float) -> float:
    """Keep a spread at which a network learns well, and replace any other by 1."""
    return spread if _LEAST_SPREAD <= spread <= _MOST_SPREAD else 1.0


def _are_usual(values: np.ndarray) -> np.ndarray:
    """Mark the values that are no outliers.

    Each distinct value counts once, so that even a common code such as -999 stands out.
    """
    distinct = np.unique(values)
    median = np.median(distinct)
    return abs(values - median) <= _OUTLIER * np.median(abs(distinct - median))


def rows_for_statistics(rows: np.ndarray, X: Any) -> np.ndarray:
    """Return `rows`, or a fixed sample of them if they hold too many numbers."""
    width = X.nnz / X.shape[0] if sparse.issparse(X) else X.shape[1]
    most = max(int(_MOST_CELLS / max(width, 1)), 1000)
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def _shared_spread(X: np.ndarray, spread: np.ndarray) -> float | None:
    """Return the usual spread of many columns that are on one scale already."""
    varies = spread > 0
    if varies.sum() < _WIDE:
        return None
    sizes = abs(X[:, varies]).max(0)
    low, high = np.quantile(sizes, [0.25, 0.75])
    return float(np.quantile(spread[varies], 0.75)) if high <= 4 * low else None


def _sparse_scaling(X: sparse.csr_array, weights: np.ndarray | None) -> Scaling | None:
    """Scale each column by the size of its stored values, and never centre it."""
    values = X.data
    columns = X.indices
    width = X.shape[1]
    by_value = values != 0
    if weights is not None:
        by_value = by_value * weights.repeat(np.diff(X.indptr))
    counts = np.bincount(columns, by_value, width)
    # Unlike a mean square, a mean of logs is hardly moved by one wrong value.
    logs = np.log(abs(values.astype(float)) + (values == 0))
    totals = np.bincount(columns, by_value * logs, width)
    used = np.flatnonzero(counts > 0)
    sizes = np.exp(totals[used] / counts[used])
    if len(sizes) >= _WIDE:
        usual = float(np.median(sizes))
        is_odd = (sizes < usual / _STANDS_OUT**2) | (sizes > usual * _STANDS_OUT)
    else:
        usual = 1.0
        is_odd = (sizes < 1 / 3) | (sizes > 3)
    target = _target_spread(usual)
    factor = np.full(width, target / usual)
    factor[used[is_odd]] = target / sizes[is_odd]
    is_far = abs(values * factor[columns]).max(initial=0) > _STANDS_OUT**2
    is_needed = is_far or (factor != 1).any()
    return Scaling(factor, is_bounded=bool(is_far)) if is_needed else None


def knots_of(values: np.ndarray, count: int) -> np.ndarray:
    """Return quantiles of the values, and of the distinct ones, which ties would hide."""
    shares = np.linspace(0, 1, count // 2 + 1)
    both = [
        np.quantile(x, shares, method="nearest") for x in (values, np.unique(values))
    ]
    return np.unique(both)


def _ramps(X: np.ndarray, columns: np.ndarray) -> dict[str, np.ndarray]:
    """Cut up columns with ties or a long tail, whose steps a network is slow to find."""
    n_rows = len(X)
    if (
        n_rows < _FEWEST_FOR_RAMPS
        or not 0 < len(columns) <= _MOST_RAMPS // _FEWEST_RAMPS
    ):
        return {}
    count = min(n_rows // _ROWS_PER_RAMP, _RAMPS_A_COLUMN, _MOST_RAMPS // len(columns))
    ramps: list[tuple[int, float, float]] = []
    for column in columns:
        values = X[:, column]
        is_skewed = abs(np.mean((values - values.mean()) ** 3)) > 2 * values.std() ** 3
        n_distinct = len(np.unique(values))
        if n_distinct > 2 and (is_skewed or n_distinct < n_rows / 10):
            knots = knots_of(values, 2 * count if n_distinct <= 4 * count else count)
            ramps += [(column, low, high) for low, high in itertools.pairwise(knots)]
    if not ramps:
        return {}
    ramp_columns, lows, highs = map(np.array, zip(*ramps, strict=True))
    return {"ramp_columns": ramp_columns, "ramp_lows": lows, "ramp_highs": highs}
