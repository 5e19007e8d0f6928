"""One or several numbers for each sample. NaN marks an unknown one."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.utils import check_array

from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._data.tables.raw_targets import RawTargets
from sklearn_constrained._utils.frames import column_names
from sklearn_constrained._utils.missing import find_missing
from sklearn_constrained._utils.names import names_in_order


@dataclass(frozen=True)
class NumberTargets:
    """Codes are the numbers themselves. A network learns `(y - centre) / spread`."""

    names: list[Hashable]
    # Whether the names are those of y's columns, and whether y had one axis.
    is_named: bool
    is_flat: bool
    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def learn(
        cls, y: object, label_names: object, weights: np.ndarray | None = None
    ) -> "NumberTargets":
        values, is_flat = _as_table(y)
        n_columns = values.shape[1]
        columns = column_names(y)
        name = getattr(y, "name", None)
        if is_flat and isinstance(name, str) and name:
            columns = [name]
        names = columns or list(range(n_columns))
        if label_names is not None:
            names = names_in_order(label_names)
            if len(names) != n_columns:
                raise ValueError(
                    f"label_names has {len(names)} names, but y has {n_columns} columns."
                )
            raw = RawTargets(values, None, columns)
            values = raw.in_order(names, is_named=False).values
        is_named = columns is not None and set(columns) == set(names) and not is_flat
        centre, spread = _centre_and_spread(values, weights)
        return cls(names, is_named, is_flat, centre, spread)

    @cached_property
    def labels(self) -> LabelIndex:
        return LabelIndex({None: self.names}, exclusive=False)

    def encode(self, y: object) -> np.ndarray:
        values, _ = _as_table(y)
        n_columns = values.shape[1]
        n_outputs = len(self.names)
        if n_columns != n_outputs:
            raise ValueError(
                f"y has {n_columns} columns, but the model has {n_outputs} outputs."
            )
        raw = RawTargets(values, None, column_names(y))
        return raw.in_order(self.names, is_named=self.is_named).values

    def decode(self, codes: np.ndarray) -> np.ndarray:
        return codes[:, 0] if self.is_flat else codes


def _as_table(y: object) -> tuple[np.ndarray, bool]:
    """Return y as floats of shape (samples, outputs), and whether it had one axis."""
    if not hasattr(y, "toarray"):
        values = np.asarray(y)
        if values.dtype == object:
            y = np.where(find_missing(values), np.nan, values)
    try:
        values = check_array(
            y,
            dtype=np.float64,
            ensure_2d=False,
            ensure_all_finite="allow-nan",
            input_name="y",
        )
    except ValueError as error:
        raise ValueError(
            f"y must hold numbers, or NaN where unknown: {error}"
        ) from None
    return values.reshape(len(values), -1), values.ndim == 1


def _centre_and_spread(
    values: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted mean and standard deviation of each output's known values."""
    counted = ~np.isnan(values) * (1.0 if weights is None else weights[:, None])
    shares = counted / counted.sum(0).clip(min=1e-300)
    values = np.nan_to_num(values)
    centre = (shares * values).sum(0)
    spread = np.sqrt((shares * (values - centre) ** 2).sum(0))
    sizes = abs(centre)
    # An output that is constant or never known borrows the spread of the others, up to
    # its own size.
    varies = spread > 1e-12 * sizes
    usual = np.median(spread[varies]) if varies.any() else sizes.max() or 1.0
    borrowed = np.where(sizes > 0, sizes.clip(max=usual), usual)
    return centre, np.where(varies, spread, borrowed)
