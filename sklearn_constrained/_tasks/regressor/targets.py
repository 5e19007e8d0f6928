"""One or several numbers for each sample. NaN marks an unknown one."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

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
        cls, y: Any, label_names: object, weights: np.ndarray | None = None
    ) -> "NumberTargets":
        values = _as_numbers(y)
        columns = column_names(y)
        is_flat = values.ndim == 1
        values = values.reshape(len(values), -1)
        if is_flat and isinstance(name := getattr(y, "name", None), str) and name:
            columns = [name]
        names = columns or list(range(values.shape[1]))
        if label_names is not None:
            names = names_in_order(label_names)
            if len(names) != values.shape[1]:
                raise ValueError(
                    f"label_names has {len(names)} names, but y has {values.shape[1]} columns."
                )
            values = (
                RawTargets(values, None, columns).in_order(names, is_named=False).values
            )
        is_named = columns is not None and set(columns) == set(names) and not is_flat
        return cls(names, is_named, is_flat, *_centre_and_spread(values, weights))

    @cached_property
    def labels(self) -> LabelIndex:
        return LabelIndex({None: self.names}, exclusive=False)

    def encode(self, y: Any) -> np.ndarray:
        values = _as_numbers(y)
        values = values.reshape(len(values), -1)
        if values.shape[1] != len(self.names):
            raise ValueError(
                f"y has {values.shape[1]} columns, but the model has {len(self.names)} outputs."
            )
        raw = RawTargets(values, None, column_names(y))
        return raw.in_order(self.names, is_named=self.is_named).values

    def decode(self, codes: np.ndarray) -> np.ndarray:
        return codes[:, 0] if self.is_flat else codes


def _as_numbers(y: Any) -> np.ndarray:
    if not hasattr(y, "toarray") and (values := np.asarray(y)).dtype == object:
        y = np.where(find_missing(values), np.nan, values)
    try:
        return check_array(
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


def _centre_and_spread(
    values: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    counted = ~np.isnan(values) * (1.0 if weights is None else weights[:, None])
    shares = counted / counted.sum(0).clip(min=1e-300)
    values = np.nan_to_num(values)
    centre = (shares * values).sum(0)
    spread = np.sqrt((shares * (values - centre) ** 2).sum(0))
    # An output that is constant or never known borrows the spread of the others.
    varies = spread > 1e-12 * abs(centre)
    usual = np.median(spread[varies]) if varies.any() else abs(centre).max() or 1.0
    return centre, np.where(varies, spread, usual)
