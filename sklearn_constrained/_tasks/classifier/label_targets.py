"""Any number of labels for each sample, as 0/1 columns or as sets."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.structures.structure import Structure
from sklearn_constrained._logic.structures.label_sets import LabelSets
from sklearn_constrained._tasks.classifier.arranging import arranged
from sklearn_constrained._tasks.classifier.targets import TableTargets, read_columns
from sklearn_constrained._utils.arrays import dense
from sklearn_constrained._utils.names import plain
from sklearn_constrained._utils.types import Codes


@dataclass(frozen=True, kw_only=True)
class LabelTargets(TableTargets):
    """0/1 columns."""

    names: list[Hashable]
    # The names of y's columns in the order of `names`, if it had any.
    columns: list[Hashable] | None = None
    dtype: str = "|i1"
    is_sparse: bool = False

    @property
    def classes_(self) -> np.ndarray:
        return np.arange(len(self.names))

    def _labels(self) -> LabelIndex:
        return LabelIndex({None: self.names}, exclusive=False)

    def _space(self) -> Structure:
        return LabelSets(len(self.labels))

    def by_part(
        self,
        answer: object,
        classes: Sequence[object],
        order: Sequence[int] | None,
        never: float,
    ) -> np.ndarray:
        if isinstance(answer, list):
            pairs = zip(answer, classes, strict=True)
            answer = np.column_stack([arranged(*x, [0, 1], never)[:, 1] for x in pairs])
        values = np.array(dense(answer), np.float64)
        # skorch gives (sample, absent or present, label).
        values = values[:, 1] if values.ndim == 3 else values
        n_labels = len(self.names)
        if values.shape[1:] != (n_labels,):
            raise ValueError(
                f"The estimator gave values of the shape {values.shape}, but y has "
                f"{n_labels} labels."
            )
        return values if order is None else values[:, order]

    def encode(
        self, y: object, missing_label: Hashable, *, unseen: int | None
    ) -> Codes:
        raw = read_columns(y, missing_label, self.names, self.columns)
        values = raw.values
        if sparse.issparse(values):
            codes = values.copy()
            is_known = np.isin(codes.data, (0, 1))
            codes.data = np.where(is_known, codes.data, np.int8(-1)).astype(np.int8)
            return codes
        known = raw.known()
        if not ((known == 0) | (known == 1)).all():
            raise ValueError(
                "The model is multilabel, so y must hold 0, 1 or missing_label."
            )
        codes = np.full(values.shape, -1, np.int8)
        codes.ravel()[... if raw.missing is None else ~raw.missing.ravel()] = known
        return codes

    def decode(self, codes: np.ndarray) -> object:
        values = codes[:, : len(self.names)].astype(self.dtype)
        return sparse.csr_array(values) if self.is_sparse else values

    def thresholds(self, threshold: Any) -> float | np.ndarray:
        if isinstance(threshold, float | np.floating):
            return float(threshold)
        n_labels = len(self.labels)
        if hasattr(threshold, "keys"):
            values = np.full(n_labels, 0.5)
            for label, value in threshold.items():
                values[self.labels.column(plain(label))] = value
        else:
            values = np.array(threshold, float)
        if values.shape != (n_labels,) or not ((values > 0) & (values < 1)).all():
            raise ValueError(
                f"threshold must give each of the {n_labels} labels a value "
                "between 0 and 1."
            )
        return values
