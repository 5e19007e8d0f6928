"""What all targets of a classifier have in common. They own the labels and their order."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._data.tables.raw_targets import RawTargets
from sklearn_constrained._features.taxonomy.taxonomy import Taxonomy
from sklearn_constrained._utils.types import Codes


@dataclass(frozen=True, kw_only=True)
class TableTargets(ABC):
    """Codes are positions of classes, or 0/1 for labels, with -1 for an unknown entry."""

    # Set where y names places in a taxonomy, each of which implies its ancestors.
    taxonomy: Taxonomy | None = None

    @cached_property
    def labels(self) -> LabelIndex:
        """The names by which rules know the network's scores."""
        if self.taxonomy is not None:
            return LabelIndex({None: self.taxonomy.nodes}, exclusive=False)
        return self._labels()

    @abstractmethod
    def _labels(self) -> LabelIndex: ...

    @property
    @abstractmethod
    def classes_(self) -> Any:
        """What scikit-learn expects of a classifier's attribute of this name."""

    @abstractmethod
    def encode(self, y: Any, missing_label: Hashable, *, unseen: int | None) -> Codes:
        """A class that training lacked becomes `unseen`; None makes it an error."""

    @abstractmethod
    def decode(self, codes: np.ndarray) -> object:
        """Return codes in the form of the y of the fit."""

    def completed(self, codes: Codes, hierarchies: Taxonomy | None) -> Codes:
        """Add the ancestors that gold lacks."""
        return codes

    def shown(self, codes: np.ndarray) -> np.ndarray:
        """Keep of a prediction's codes what `decode` shows."""
        return codes

    def by_output(self, values: np.ndarray) -> object:
        """Lay out a value for each class or label as `predict_proba` does."""
        return values[:, : len(self.classes_)]

    def thresholds(self, threshold: object) -> float | np.ndarray:
        if not np.isscalar(threshold):
            raise ValueError("threshold can differ by label only for a multilabel y.")
        if threshold != 0.5:
            raise ValueError(
                f"threshold={threshold!r} needs two classes, or a multilabel y. Among more, "
                "the likeliest class is predicted; class_weight can favour one."
            )
        return 0.5

    def _checked(
        self, y: Any, missing_label: Hashable, shape: tuple[int, ...]
    ) -> RawTargets:
        raw = RawTargets.read(y, missing_label)
        if raw.values.shape[1:] != shape:
            expected = f"{shape[0]} columns" if shape else "one column"
            raise ValueError(
                f"y has the shape {raw.values.shape}, but the model has {expected}."
            )
        return raw


def join_chunks(chunks: list[Any]) -> object:
    if sparse.issparse(chunks[0]):
        return sparse.vstack(chunks, "csr")
    return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
