"""The samples and the answers of a classifier that is not one of ours."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import torch

from ._columns import Columns
from ._tables import Table


class GivenSamples(Table):
    """Rows whose X only rules read, so it may be anything."""

    def __init__(self, X: Any, n_rows: int, names: Any = None) -> None:
        columns = Columns.of_raw(X)
        if (
            names is not None
            and not hasattr(X, "columns")
            and len(names) == len(columns)
        ):
            columns = Columns(columns.X, names)
        super().__init__(
            np.empty((n_rows, 0)), None, columns, np.arange(n_rows), torch.float64
        )

    def set_targets(self, codes: Any) -> None:
        if codes.shape[0] != len(self.rows):
            raise ValueError(
                f"Got {len(self.rows)} predictions, but {codes.shape[0]} rows of y."
            )
        self.targets = codes

    def context(self, name: Hashable, rows: np.ndarray) -> np.ndarray:
        values = self.context_names.read(name)
        if len(self.rows) and len(values) != len(self.features):
            raise ValueError(
                f"Got {len(self.features)} predictions, but {len(values)} rows of X."
            )
        return values[rows]

    def inputs_of(self, rows: np.ndarray, device: Any) -> Any:
        raise ValueError("p.inputs exists only for neural estimators. Read p.context.")
