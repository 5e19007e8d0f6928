"""The samples of a classifier that is not one of ours."""

from collections.abc import Hashable, Iterable
from typing import Any, NoReturn

import numpy as np
import torch

from sklearn_constrained._data.columns import Columns, ColumnTypes
from sklearn_constrained._data.tables.table import Table
from sklearn_constrained._utils.types import Codes, Device


class GivenSamples(Table):
    """Rows whose X only rules read, so it may be anything."""

    def __init__(
        self,
        X: Any,
        n_rows: int,
        names: Iterable[Hashable] | None = None,
        types: ColumnTypes | None = None,
    ) -> None:
        columns = Columns.of_table(X, None if names is None else list(names), types)
        if columns:
            n_given = X.shape[0] if hasattr(X, "shape") else len(X)
            if n_given != n_rows:
                raise ValueError(f"Got {n_rows} predictions, but {n_given} rows of X.")
        super().__init__(
            np.empty((n_rows, 0)), None, columns, np.arange(n_rows), torch.float64
        )

    def set_targets(self, codes: Codes) -> None:
        n_rows = len(self.rows)
        n_given = codes.shape[0]
        if n_given != n_rows:
            raise ValueError(f"Got {n_rows} predictions, but {n_given} rows of y.")
        self.targets = codes

    def inputs_of(self, rows: np.ndarray, device: Device) -> NoReturn:
        raise ValueError("p.inputs exists only for neural estimators. Read p.context.")
