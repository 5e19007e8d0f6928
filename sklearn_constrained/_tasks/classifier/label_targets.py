"""Any number of labels for each sample, as 0/1 columns or as sets."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._data.tables.raw_targets import known_items
from sklearn_constrained._features.taxonomy.hierarchy import Hierarchy
from sklearn_constrained._features.taxonomy.taxonomy import Taxonomy
from sklearn_constrained._tasks.classifier.targets import TableTargets
from sklearn_constrained._utils.arrays import dense, object_array
from sklearn_constrained._utils.names import plain
from sklearn_constrained._utils.types import Codes


@dataclass(frozen=True, kw_only=True)
class LabelTargets(TableTargets):
    """0/1 columns. Under a `taxonomy` they are its leaves, and its other nodes follow them."""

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

    def encode(self, y: Any, missing_label: Hashable, *, unseen: int | None) -> Codes:
        raw = self._checked(y, missing_label, (len(self.names),))
        raw = raw.in_order(self.columns or self.names, is_named=bool(self.columns))
        if sparse.issparse(raw.values):
            codes = raw.values.copy()
            is_known = np.isin(codes.data, (0, 1))
            codes.data = np.where(is_known, codes.data, np.int8(-1)).astype(np.int8)
        else:
            known = raw.known()
            if not ((known == 0) | (known == 1)).all():
                raise ValueError(
                    "The model is multilabel, so y must hold 0, 1 or missing_label."
                )
            codes = np.full(raw.values.shape, -1, np.int8)
            codes.ravel()[... if raw.missing is None else ~raw.missing.ravel()] = known
        if self.taxonomy is None:
            return codes
        codes = dense(codes)
        ancestry = self.taxonomy.ancestry[: len(self.names)]
        is_open = ((codes < 0) @ ancestry).view(np.int8)
        return np.where((codes == 1) @ ancestry, 1, -is_open).astype(np.int8)

    def decode(self, codes: np.ndarray) -> object:
        values = codes[:, : len(self.names)].astype(self.dtype)
        return sparse.csr_array(values) if self.is_sparse else values

    def completed(self, codes: Codes, hierarchies: Taxonomy | None) -> Codes:
        if hierarchies is None or not hierarchies.edges:
            return codes
        return Hierarchy(hierarchies.edges).close(codes, self.labels.keys)

    def shown(self, codes: np.ndarray) -> np.ndarray:
        if self.taxonomy is None:
            return codes
        return self.encode(self.decode(codes), None, unseen=None)

    def thresholds(self, threshold: Any) -> float | np.ndarray:
        if isinstance(threshold, float | np.floating):
            return float(threshold)
        if hasattr(threshold, "keys"):
            values = np.full(len(self.labels), 0.5)
            for label, value in threshold.items():
                values[self.labels.column(plain(label))] = value
        else:
            values = np.array(threshold, float)
        if (
            values.shape != (len(self.labels),)
            or not ((values > 0) & (values < 1)).all()
        ):
            raise ValueError(
                f"threshold must give each of the {len(self.labels)} labels a value "
                "between 0 and 1."
            )
        return values


@dataclass(frozen=True, kw_only=True)
class SetTargets(LabelTargets):
    """Sets or lists of the nodes of a taxonomy, which `names` spells as y did."""

    taxonomy: Taxonomy
    with_ancestors: bool
    as_lists: bool
    # A node above all others that y never names, and that predictions leave out too.
    unnamed_root: int | None = None

    def encode(
        self, y: Any, missing_label: Hashable, *, unseen: int | None
    ) -> np.ndarray:
        items, is_known = known_items(y, missing_label)
        pairs = zip(items, is_known, strict=True)
        marks = self.taxonomy.marks(
            [item if known else () for item, known in pairs], "y"
        )
        codes = self.taxonomy.closed(marks).toarray().astype(np.int8)
        codes[~is_known] = -1
        return codes

    def decode(self, codes: np.ndarray) -> np.ndarray:
        marks = sparse.csr_array((codes == 1) & (self.classes_ != self.unnamed_root))
        marks = marks if self.with_ancestors else self.taxonomy.most_specific(marks)
        make = list if self.as_lists else set
        sets = np.split(marks.sorted_indices().indices, marks.indptr[1:-1])
        return object_array(
            [make(self.names[node] for node in nodes) for nodes in sets]
        )
